//! Finds a script's source map, in the guest or the workspace, and rewrites it for the debugger.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use percent_encoding::percent_decode_str;
use serde::Deserialize;
use serde_json::json;

use super::inspector::MAX_MESSAGE;
use super::urls;
use crate::debuggee::Debuggee;
use crate::sources::warn_of_difference;

const MAX_SOURCES: usize = 20_000;
const MAX_LOCAL_MAPS: usize = 20;

/// The fields that we pass on.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Written {
    mappings: String,
    sources: Vec<Option<String>>,
    source_root: Option<String>,
    sources_content: Option<Vec<Option<String>>>,
    names: Option<Vec<String>>,
}

pub struct SourceMap {
    /// In bytes, as it was written.
    pub size: usize,
    pub sources: Vec<Source>,
    mappings: String,
    names: Vec<String>,
}

pub struct Source {
    /// Where it would be in the guest.
    pub path: String,
    pub content: Option<String>,
}

impl SourceMap {
    /// The map that the script's closing comment names, or else one that is named after the script.
    pub async fn find(
        debuggee: &Debuggee<'_>,
        script: &str,
        comment: &str,
        is_deployed: impl Fn(&str) -> bool,
    ) -> Result<Option<Self>> {
        if let Some(inline) = comment.strip_prefix("data:") {
            return Self::parse(&decode(inline)?, script).map(Some);
        }
        let is_named = !comment.is_empty();
        let path = if is_named { urls::resolve(script, comment) } else { format!("{script}.map") };
        if (is_named || is_deployed(&path))
            && let Ok(bytes) = debuggee.read(&path, MAX_MESSAGE).await
        {
            return Self::parse(&bytes, &path).map(Some);
        }
        match local_map(debuggee, script, &path, is_named).await? {
            Some(local) => Self::parse(&std::fs::read(local)?, &path).map(Some),
            None if is_named => bail!("neither the guest nor the workspace has {path}"),
            None => Ok(None),
        }
    }

    /// A `data:` URL, with each source at the URL that `show` gives its path.
    pub fn inline(&self, show: impl Fn(&str) -> String) -> String {
        let (sources, contents): (Vec<_>, Vec<_>) =
            self.sources.iter().map(|source| (show(&source.path), &source.content)).unzip();
        let map = json!({
            "version": 3,
            "sources": sources,
            "sourcesContent": contents,
            "names": self.names,
            "mappings": self.mappings,
        });
        format!("data:application/json;base64,{}", BASE64_STANDARD.encode(map.to_string()))
    }

    fn parse(bytes: &[u8], place: &str) -> Result<Self> {
        let map: Written = serde_json::from_slice(bytes).context("it is no source map, or an indexed one")?;
        ensure!(map.sources.len() <= MAX_SOURCES, "it has more than {MAX_SOURCES} sources");
        let root = map.source_root.filter(|root| !root.is_empty()).map(|root| urls::name(&root) + "/");
        let mut contents = map.sources_content.into_iter().flatten();
        let source = |name: Option<String>| Source {
            path: urls::resolve(place, &(root.clone().unwrap_or_default() + &name.unwrap_or_default())),
            content: contents.next().flatten(),
        };
        let sources = map.sources.into_iter().map(source).collect();
        Ok(Self { size: bytes.len(), sources, mappings: map.mappings, names: map.names.unwrap_or_default() })
    }
}

fn decode(data_url: &str) -> Result<Vec<u8>> {
    let (kind, data) = data_url.split_once(',').context("its data: URL is cut off")?;
    Ok(if kind.ends_with(";base64") {
        BASE64_STANDARD.decode(data)?
    } else {
        percent_decode_str(data).collect()
    })
}

/// A map of another build would put breakpoints on the wrong lines. So one is taken if the script
/// beside it is the deployed one, or if it stands alone and has no rival.
async fn local_map(
    debuggee: &Debuggee<'_>,
    script: &str,
    map: &str,
    is_named: bool,
) -> Result<Option<PathBuf>> {
    let (namesakes, is_source): (Vec<_>, _) = {
        let sources = debuggee.sources.borrow();
        let is_namesake = |file: &&PathBuf| file.file_name() == Path::new(map).file_name();
        let namesakes = sources.workspace().iter().filter(is_namesake).take(MAX_LOCAL_MAPS);
        (namesakes.cloned().collect(), !is_named && sources.local(script).is_some())
    };
    let beside = |map: &PathBuf| map.with_file_name(Path::new(script).file_name().unwrap_or_default());
    match &namesakes[..] {
        [] => return Ok(None),
        [only] if !beside(only).is_file() => return Ok((!is_source).then(|| only.clone())),
        _ => {}
    }
    let deployed = debuggee.read(script, MAX_MESSAGE).await?;
    let fits = |map: &PathBuf| beside(map).is_file() && warn_of_difference(&beside(map), &deployed).is_none();
    let fitting = namesakes.into_iter().find(fits);
    ensure!(
        fitting.is_some() || is_source,
        "the workspace's map is of another build; build what was deployed"
    );
    Ok(fitting)
}

#[test]
fn a_rewritten_map_names_only_what_we_chose() {
    let written = json!({
        "mappings": "AAAA",
        "sourceRoot": "../src",
        "sources": ["a.ts", "../../../../home/u/secret"],
        "sourcesContent": ["let a"],
        "file": "/home/u/secret",
        "sections": [{ "url": "http://example.invalid/map" }],
    });
    let map = SourceMap::parse(written.to_string().as_bytes(), "/var/task/dist/a.js.map").unwrap();
    let rewritten = decode(&map.inline(urls::harmless)).unwrap();
    let expected = json!({
        "version": 3,
        "mappings": "AAAA",
        "names": [],
        "sources": ["file:///proc/guest/var/task/src/a.ts", "file:///proc/guest/home/u/secret"],
        "sourcesContent": ["let a", null],
    });
    assert_eq!(serde_json::from_slice::<serde_json::Value>(&rewritten).unwrap(), expected);
}
