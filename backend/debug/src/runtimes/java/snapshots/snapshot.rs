//! What the agent captured at one hit, and the latest of those as trees of variables.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::runtimes::java::expression::{Path, Scope};
use crate::runtimes::java::{simple_name, source_files};

/// Older snapshots are forgotten beyond this many bytes.
const MAX_KEPT_BYTES: usize = 32 << 20;
/// What a variable costs beside its text.
const OVERHEAD_BYTES: usize = 128;

#[derive(Deserialize)]
pub struct Snapshot {
    /// `path:line`, or `failure`.
    pub site: String,
    pub thread: String,
    /// The hits since the last snapshot that came too fast.
    pub skipped: u64,
    pub stack: Vec<Frame>,
    pub locals: Vec<Variable>,
    pub event: Option<String>,
}

#[derive(Deserialize)]
pub struct Frame {
    class: String,
    method: String,
    file: Option<String>,
    pub line: i32,
}

#[derive(Clone, Deserialize)]
pub struct Variable {
    name: String,
    pub value: String,
    #[serde(default)]
    children: Vec<Variable>,
}

impl Frame {
    pub fn path(&self) -> String {
        source_files::path_of(&self.class, self.file.as_deref().unwrap_or_default())
    }

    /// As Java prints it.
    pub fn describe(&self) -> String {
        let place = match &self.file {
            Some(file) if self.line > 0 => format!("{file}:{}", self.line),
            _ => "Unknown Source".to_owned(),
        };
        format!("{}.{}({place})", simple_name(&self.class), self.method)
    }
}

impl Snapshot {
    pub fn find(&self, path: &Path) -> Result<&Variable> {
        fn child<'a>(among: &'a [Variable], name: &str) -> Option<&'a Variable> {
            among.iter().find(|variable| variable.name == name)
        }
        let field = || child(&child(&self.locals, "this")?.children, &path.0[0]);
        let mut found = child(&self.locals, &path.0[0]).or_else(field);
        for step in &path.0[1..] {
            found = found.and_then(|parent| child(&parent.children, step));
        }
        found.with_context(|| format!("the snapshot does not hold {}", path.0.join(".").replace(".[", "[")))
    }

    /// A tree under the given heading. VS Code shows that in place of the event's text.
    pub fn tree(&self, heading: &str) -> Variable {
        let frame = |(depth, frame): (usize, &Frame)| Variable {
            name: depth.to_string(),
            value: frame.describe(),
            children: Vec::new(),
        };
        let stack = Variable {
            name: "[stack]".to_owned(),
            value: format!("thread {:?}", self.thread),
            children: self.stack.iter().enumerate().map(frame).collect(),
        };
        let children = self.locals.iter().cloned().chain([stack]).collect();
        Variable { name: "snapshot".to_owned(), value: heading.to_owned(), children }
    }
}

impl Scope for Snapshot {
    async fn show(&self, path: &Path) -> Result<String> {
        Ok(self.find(path)?.value.clone())
    }
}

/// The lists of variables that the editor can ask for.
#[derive(Default)]
pub struct Album {
    lists: BTreeMap<u64, (Vec<Value>, usize)>,
    last_reference: u64,
    bytes: usize,
}

impl Album {
    /// Gives the `variablesReference` of the list. JSON's parser has bounded its depth.
    pub fn add(&mut self, variables: &[Variable]) -> u64 {
        if variables.is_empty() {
            return 0;
        }
        let show = |Variable { name, value, children }: &Variable| json!({ "name": name, "value": value, "variablesReference": self.add(children) });
        let list = variables.iter().map(show).collect();
        let bytes = variables.iter().map(|each| OVERHEAD_BYTES + each.name.len() + each.value.len()).sum();
        self.bytes += bytes;
        while self.bytes > MAX_KEPT_BYTES
            && let Some((_, (_, freed))) = self.lists.pop_first()
        {
            self.bytes -= freed;
        }
        self.last_reference += 1;
        self.lists.insert(self.last_reference, (list, bytes));
        self.last_reference
    }

    pub fn add_children(&mut self, parent: &Variable) -> u64 {
        self.add(&parent.children)
    }

    pub fn list(&self, reference: u64) -> Result<&[Value]> {
        Ok(&self.lists.get(&reference).context("this snapshot has made room for newer ones")?.0)
    }
}
