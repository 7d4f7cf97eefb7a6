//! Keeps line breakpoints set in the classes of their files, also in those that are loaded later.

use std::collections::{BTreeSet, HashMap, HashSet};

use anyhow::{Result, ensure};
use futures_util::future::{join_all, try_join_all};
use futures_util::join;
use serde_json::Value;

use super::commands::LoadedClass;
use super::events::Subscription;
use super::mirror::{Mirror, type_name};
use super::packet::Location;
use crate::editor::Editor;
use crate::runtimes::java::breakpoint::{self, Breakpoint, NO_LINES};
use crate::runtimes::java::source_files::SourceFiles;

const MAX_CLASSES: usize = 4096;

pub struct Breakpoints<'a> {
    mirror: &'a Mirror,
    editor: &'a Editor<'a>,
    sources: &'a SourceFiles,
    files: HashMap<String, File>,
    last_id: u64,
    warned_of_names: HashSet<String>,
}

#[derive(Default)]
struct File {
    breakpoints: Vec<Breakpoint>,
    /// For the loading of its classes.
    watches: Vec<Subscription>,
    classes: Vec<LoadedClass>,
    placed: HashMap<Subscription, (i32, Location)>,
}

impl<'a> Breakpoints<'a> {
    pub fn new(mirror: &'a Mirror, editor: &'a Editor<'a>, sources: &'a SourceFiles) -> Self {
        Self { mirror, editor, sources, files: HashMap::new(), last_id: 0, warned_of_names: HashSet::new() }
    }

    /// Answers `setBreakpoints`. Those that stay are never lifted, so no hit is missed.
    pub async fn set(&mut self, arguments: &Value) -> Result<Value> {
        let (jvm, path) = (&self.mirror.jvm, arguments["source"]["path"].as_str().unwrap_or_default());
        let file = self.files.entry(path.to_owned()).or_default();
        file.breakpoints = breakpoint::requested(arguments, &mut self.last_id);
        let lines = breakpoint::lines(&file.breakpoints);
        let mut stale: Vec<_> =
            file.placed.extract_if(|_, (line, _)| !lines.contains(line)).map(|(id, _)| id).collect();
        if lines.is_empty() {
            stale.append(&mut file.watches);
            file.classes.clear();
        } else if file.watches.is_empty() {
            // In this order, so that no class falls between the two.
            let watches = self.sources.top_level_classes(path).map(|class| jvm.on_class_prepare(class));
            file.watches = try_join_all(watches).await?;
            file.classes = jvm.prepared_classes().await?;
            file.classes.retain(|class| self.sources.declares(path, &type_name(&class.signature)));
        }
        try_join_all(stale.into_iter().map(|subscription| jvm.unsubscribe(subscription))).await?;
        self.place(path).await?;
        Ok(breakpoint::statuses(&self.files[path].breakpoints))
    }

    pub async fn class_prepared(&mut self, watch: Subscription, class: LoadedClass) -> Result<()> {
        let Some((path, file)) = self.files.iter_mut().find(|(_, file)| file.watches.contains(&watch)) else {
            return Ok(());
        };
        if self.sources.declares(path, &type_name(&class.signature)) {
            file.classes.retain(|known| known.id != class.id);
            file.classes.push(class);
            let path = path.clone();
            for change in self.place(&path).await? {
                self.editor.event("breakpoint", change).await;
            }
        }
        Ok(())
    }

    /// The breakpoint and its file, unless it has been removed since the event was sent.
    pub fn find(&mut self, subscription: Subscription) -> Option<(&str, &mut Breakpoint)> {
        self.files.iter_mut().find_map(|(path, file)| {
            let (line, _) = file.placed.get(&subscription)?;
            Some((path.as_str(), file.breakpoints.iter_mut().find(|breakpoint| breakpoint.line == *line)?))
        })
    }

    /// Sets what is not yet set, and gives the changes of status.
    async fn place(&mut self, path: &str) -> Result<Vec<Value>> {
        let (mirror, jvm) = (self.mirror, &self.mirror.jvm);
        let file = self.files.entry(path.to_owned()).or_default();
        ensure!(file.classes.len() <= MAX_CLASSES, "more than {MAX_CLASSES} classes come from {path}");
        let lines = breakpoint::lines(&file.breakpoints);
        let mut changes = Vec::new();
        let all = file.classes.iter().map(|class| locate(mirror, class, &lines));
        // A class that cannot be asked, or take a breakpoint, has been unloaded.
        for found in join_all(all).await.into_iter().flatten() {
            let problem = found.is_none().then_some(NO_LINES);
            let found = found.unwrap_or_default();
            for &(line, at) in &found {
                if file.placed.values().any(|placed| *placed == (line, at)) {
                    continue;
                }
                let (subscription, names) =
                    join!(jvm.on_location(at), jvm.variable_table(at.class, at.method));
                let Ok(subscription) = subscription else { continue };
                file.placed.insert(subscription, (line, at));
                if matches!(names, Ok(None)) && self.warned_of_names.insert(path.to_owned()) {
                    self.editor.alert(&breakpoint::no_names(path)).await;
                }
            }
            let placed = file.placed.values().map(|(line, _)| *line).collect();
            changes.extend(breakpoint::note_placed(&mut file.breakpoints, &placed, problem));
        }
        Ok(changes)
    }
}

/// Where each of the lines first has code in each method, or `None` if the class has no line numbers.
async fn locate(
    mirror: &Mirror,
    class: &LoadedClass,
    lines: &BTreeSet<i32>,
) -> Result<Option<Vec<(i32, Location)>>> {
    let code = mirror.code(class.id).await?;
    let methods: Vec<_> = code.methods.iter().filter(|method| method.has_own_code()).collect();
    let tables = try_join_all(methods.iter().map(|method| mirror.lines(class.id, method.id))).await?;
    let mut found = Vec::new();
    for (method, table) in methods.iter().zip(&tables) {
        found.extend(lines.iter().filter_map(|wanted| {
            let (index, _) = *table.iter().filter(|(_, line)| line == wanted).min()?;
            Some((*wanted, Location { class_kind: class.kind, class: class.id, method: method.id, index }))
        }));
    }
    // The classes that the JVM makes for lambdas never have lines.
    let is_made = class.signature.contains("$$Lambda");
    Ok((is_made || tables.is_empty() || tables.iter().any(|table| !table.is_empty())).then_some(found))
}
