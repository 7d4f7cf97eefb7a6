//! The function's scripts, under the URLs that the debugger knows them by: a file of the
//! workspace, or else a [harmless](urls::harmless) one.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::hash::{DefaultHasher, Hash, Hasher};

use anyhow::{Result, ensure};
use regex_lite::Regex;
use serde_json::{Value, json};

use super::inspector::MAX_MESSAGE;
use super::source_maps::SourceMap;
use super::{guard, urls};
use crate::dap::Outcome;
use crate::debuggee::Debuggee;
use crate::editor::Editor;
use crate::sources::warn_of_difference;

const EXTENSIONS: [&str; 8] = [".js", ".cjs", ".mjs", ".jsx", ".ts", ".cts", ".mts", ".tsx"];
const MAX_NAMES: usize = 100_000;
const MAX_SOURCE: usize = 8 << 20;
/// For the whole session.
const MAX_MAP_BYTES: usize = 512 << 20;
const LARGE_SCRIPT: u64 = 256 << 10;
/// For each map.
const MAX_WARNINGS: usize = 3;

pub struct Scripts<'a> {
    debuggee: &'a Debuggee<'a>,
    editor: &'a Editor<'a>,
    /// The files of the task root, loaded or not.
    deployed: BTreeSet<String>,
    /// The guest paths that may have a local file.
    sources: RefCell<BTreeSet<String>>,
    /// Each loaded script's name and URL.
    loaded: RefCell<BTreeMap<String, String>>,
    /// The paths of the large ones, by their ids.
    large: RefCell<BTreeMap<u64, String>>,
    map_bytes: Cell<usize>,
}

impl<'a> Scripts<'a> {
    pub fn new(debuggee: &'a Debuggee<'a>, editor: &'a Editor<'a>, deployed: BTreeSet<String>) -> Self {
        let is_script = |path: &&String| EXTENSIONS.iter().any(|extension| path.ends_with(extension));
        let sources: BTreeSet<_> = deployed.iter().filter(is_script).cloned().collect();
        debuggee.sources.borrow_mut().learn(sources.iter().map(String::as_str));
        let (loaded, large, map_bytes) = Default::default();
        Self { debuggee, editor, deployed, sources: sources.into(), loaded, large, map_bytes }
    }

    /// Rewrites `Debugger.scriptParsed` events. Sources are matched best when many come together.
    pub async fn announce(&self, batch: &[Value]) -> Result<Vec<Value>> {
        let (mut scripts, mut is_news) = (Vec::new(), self.loaded.borrow().is_empty());
        for parsed in batch {
            let name = urls::name(parsed["url"].as_str().unwrap_or_default());
            let map = self.map_of(&name, parsed["sourceMapURL"].as_str().unwrap_or_default()).await;
            let mut sources = self.sources.borrow_mut();
            if let Some(map) = &map {
                self.count(map.size)?;
                // A bundle often has the name of one of its sources.
                sources.remove(&name);
                sources.extend(map.sources.iter().map(|source| source.path.clone()));
                is_news = true;
            } else if name.starts_with('/') {
                is_news |= sources.insert(name.clone());
            }
            ensure!(
                sources.len() + self.loaded.borrow().len() <= MAX_NAMES,
                "it has over {MAX_NAMES} scripts"
            );
            scripts.push((parsed, name, map));
        }
        if is_news {
            let sources = self.sources.borrow().clone();
            self.editor.learn_sources(sources.iter().map(String::as_str)).await;
        }

        let mut events = Vec::new();
        for (parsed, name, mut map) in scripts {
            if let Some(map) = &mut map {
                self.complete_and_compare(map).await?;
            }
            let url = if map.is_some() { urls::harmless(&name) } else { self.url_of(&name) };
            if name.starts_with('/') && parsed["length"].as_u64() > Some(LARGE_SCRIPT) {
                let mut large = self.large.borrow_mut();
                ensure!(large.len() < MAX_NAMES, "it has over {MAX_NAMES} scripts");
                large.extend(id_of(parsed).map(|id| (id, name.clone())));
            }
            self.loaded.borrow_mut().insert(name, url.clone());
            events.push(guard::script(parsed, url, map.map(|map| map.inline(|path| self.url_of(path)))));
        }
        Ok(events)
    }

    /// The debugger's URL for one of the inspector's.
    pub fn show(&self, url: &str) -> String {
        let name = urls::name(url);
        self.loaded.borrow().get(&name).cloned().unwrap_or_else(|| urls::harmless(&name))
    }

    /// Rewrites `Debugger.setBreakpointByUrl` for the inspector, and gives the names that it is for.
    pub fn aim(&self, params: &mut Value) -> Vec<String> {
        let mut take = |key| Some(params.as_object_mut()?.remove(key)?.as_str()?.to_owned());
        let exact = take("url").map(|url| format!("^{}$", regex_lite::escape(&url)));
        let Some(wanted) = take("urlRegex").or(exact) else { return Vec::new() };
        let regex = Regex::new(&wanted).ok();
        let fits =
            |url: &str| regex.iter().any(|regex| regex.is_match(url) || regex.is_match(&urls::name(url)));

        let (loaded, sources) = (self.loaded.borrow(), self.sources.borrow());
        let later =
            sources.iter().filter(|path| self.deployed.contains(*path) && !loaded.contains_key(*path));
        let names = loaded.iter().filter(|(_, url)| fits(url)).map(|(name, _)| name);
        let names: Vec<_> = names.chain(later.filter(|path| fits(&self.url_of(path)))).cloned().collect();

        // The inspector tells breakpoints apart by their patterns, and the guest need not see local paths.
        let mut hasher = DefaultHasher::new();
        wanted.hash(&mut hasher);
        let patterns = names.iter().map(|name| urls::pattern(name));
        params["urlRegex"] =
            Vec::from_iter(patterns.chain([format!("^{:x}$", hasher.finish())])).join("|").into();
        names
    }

    /// Answers `Debugger.getScriptSource` from the script's file, if it is a large one. The
    /// inspector would take ten times its size from the function's memory.
    pub fn large_source(&self, params: &Value) -> Option<impl Future<Output = Outcome> + use<'a>> {
        let (debuggee, path) = (self.debuggee, self.large.borrow().get(&id_of(params)?)?.clone());
        Some(async move {
            let bytes = debuggee.read(&path, MAX_MESSAGE).await.map_err(|error| format!("{error:#}"))?;
            Ok(json!({ "scriptSource": String::from_utf8_lossy(&bytes) }))
        })
    }

    /// Warns if the local file of a deployed script is another text.
    pub async fn compare(&self, name: &str) {
        if let Some(warning) = self.editor.deployed.difference(name).await {
            self.editor.alert(&warning).await;
        }
    }

    fn count(&self, map_bytes: usize) -> Result<()> {
        self.map_bytes.update(|bytes| bytes + map_bytes);
        ensure!(self.map_bytes.get() <= MAX_MAP_BYTES, "its source maps exceed {} MiB", MAX_MAP_BYTES >> 20);
        Ok(())
    }

    fn url_of(&self, name: &str) -> String {
        self.debuggee.sources.borrow().local(name).map_or_else(|| urls::harmless(name), urls::of_local_file)
    }

    /// Dependencies' maps are left out, since each would cost a read in the guest.
    async fn map_of(&self, name: &str, comment: &str) -> Option<SourceMap> {
        (name.starts_with('/') && !name.contains("/node_modules/")).then_some(())?;
        (self.deployed.contains(name) || !comment.is_empty()).then_some(())?;
        match SourceMap::find(self.debuggee, name, comment, |path| self.deployed.contains(path)).await {
            Ok(map) => map,
            Err(error) => {
                self.editor.say(&format!("{name} is shown without its source map: {error:#}.")).await;
                None
            }
        }
    }

    /// Takes from the guest the texts that the map lacks, and warns of local files that differ.
    async fn complete_and_compare(&self, map: &mut SourceMap) -> Result<()> {
        let mut warnings = Vec::new();
        for source in &mut map.sources {
            if source.content.is_none() && self.deployed.contains(&source.path) {
                let bytes = self.debuggee.read(&source.path, MAX_SOURCE).await;
                source.content = bytes.ok().map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
                self.count(source.content.as_ref().map_or(0, String::len))?;
            }
            let sources = self.debuggee.sources.borrow();
            if let (Some(local), Some(content)) = (sources.local(&source.path), &source.content) {
                warnings.extend(warn_of_difference(local, content.as_bytes()));
            }
        }
        for warning in warnings.iter().take(MAX_WARNINGS) {
            self.editor.alert(warning).await;
        }
        Ok(())
    }
}

fn id_of(script: &Value) -> Option<u64> {
    script["scriptId"].as_str()?.parse().ok()
}
