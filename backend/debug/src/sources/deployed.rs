//! The guest's own copies of sources: shown where the workspace has none, and compared where it has.

use std::cell::RefCell;
use std::collections::{BTreeSet, HashSet};
use std::path::Path;

use serde_json::{Value, json};

use crate::dap::Outcome;
use crate::debuggee::Debuggee;
use crate::untrusted;

const MAX_SOURCE: usize = 8 << 20;
/// The guest chooses how many sources its frames name.
const MAX_SOUGHT: usize = 10_000;
const MAX_SOUGHT_AT_ONCE: usize = 200;

pub struct Deployed<'a> {
    debuggee: &'a Debuggee<'a>,
    sought: RefCell<HashSet<String>>,
    /// A `sourceReference` counts these from 1.
    copies: RefCell<Vec<String>>,
    compared: RefCell<HashSet<String>>,
}

impl<'a> Deployed<'a> {
    pub fn new(debuggee: &'a Debuggee) -> Self {
        let (sought, copies, compared) = Default::default();
        Self { debuggee, sought, copies, compared }
    }

    /// Finds out which of those with no local file the guest has.
    pub async fn look_for(&self, paths: BTreeSet<String>) {
        let is_new = |path: &&str| {
            path.starts_with('/')
                && path.len() <= super::MAX_PATH_BYTES
                && !path.contains('\0')
                && self.debuggee.sources.borrow().local(path).is_none()
                && !self.sought.borrow().contains(*path)
        };
        let new: Vec<_> = paths.iter().map(String::as_str).filter(is_new).take(MAX_SOUGHT_AT_ONCE).collect();
        if new.is_empty() || self.sought.borrow().len() >= MAX_SOUGHT {
            return;
        }
        let found = self.debuggee.find("", &new).await.unwrap_or_default();
        for path in new.into_iter().map(str::to_owned) {
            if self.sought.borrow_mut().insert(path.clone()) && found.contains(&path) {
                self.copies.borrow_mut().push(path);
            }
        }
    }

    /// How the editor can open the file that the debugger knows by `path`.
    pub fn source(&self, path: &str) -> Option<Value> {
        let name = |path: &Path| path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        if let Some(local) = self.debuggee.sources.borrow().local(path) {
            return Some(json!({ "name": name(local), "path": local.to_string_lossy() }));
        }
        let index = self.copies.borrow().iter().position(|copy| copy == path)?;
        let origin = untrusted::message(&format!("{path} in the guest"));
        Some(json!({ "name": name(Path::new(path)), "sourceReference": index + 1, "origin": origin }))
    }

    /// The debugger's path for a source of the editor's, or what to tell the user.
    pub fn guest_path(&self, source: &Value) -> Result<String, String> {
        if let Some(copy) = self.copy(source) {
            return Ok(copy);
        }
        let local = Path::new(source["path"].as_str().unwrap_or_default());
        self.debuggee.sources.borrow().guest(local).map(str::to_owned)
    }

    /// Answers a `source` request.
    pub async fn content(&self, arguments: &Value) -> Outcome {
        let path = self.copy(arguments).or_else(|| self.copy(&arguments["source"]));
        let path = path.ok_or("neither the workspace nor the guest has this source")?;
        let bytes = self.debuggee.read(&path, MAX_SOURCE).await.map_err(|error| format!("{error:#}"))?;
        Ok(json!({ "content": String::from_utf8_lossy(&bytes) }))
    }

    /// A warning, once for each file, if the guest has a copy that is not the local one.
    pub async fn difference(&self, path: &str) -> Option<String> {
        let local = self.debuggee.sources.borrow().local(path).filter(|_| path.starts_with('/'))?.to_owned();
        self.compared.borrow_mut().insert(path.to_owned()).then_some(())?;
        warn_of_difference(&local, &self.debuggee.read(path, MAX_SOURCE).await.ok()?)
    }

    fn copy(&self, source: &Value) -> Option<String> {
        let index = usize::try_from(source["sourceReference"].as_u64()?).ok()?.checked_sub(1)?;
        self.copies.borrow().get(index).cloned()
    }
}

/// What to tell the user, if the local file is not the deployed text.
pub fn warn_of_difference(local: &Path, deployed: &[u8]) -> Option<String> {
    let line = first_difference(&std::fs::read(local).ok()?, deployed)?;
    Some(format!(
        "{} differs from the deployed file, from line {line} on, so breakpoints and frames may be on the wrong lines. Check out the revision that was deployed.",
        local.file_name()?.display()
    ))
}

/// A checkout may differ in its line endings and byte order mark, which move no line.
fn first_difference(local: &[u8], deployed: &[u8]) -> Option<usize> {
    let lines = |bytes: &[u8]| -> Vec<String> {
        let text = String::from_utf8_lossy(bytes);
        text.trim_start_matches('\u{feff}')
            .trim_end()
            .lines()
            .map(|line| line.trim_end().to_owned())
            .collect()
    };
    let (local, deployed) = (lines(local), lines(deployed));
    (local != deployed).then(|| 1 + local.iter().zip(&deployed).take_while(|(a, b)| a == b).count())
}

#[test]
fn only_a_change_of_text_is_a_difference() {
    assert_eq!(first_difference(b"\xef\xbb\xbfa \r\nb\r\n\r\n", b"a\nb"), None);
    assert_eq!(first_difference(b"a\n\nb\n", b"a\nb\n"), Some(2));
    assert_eq!(first_difference(b"a\n", b"a\nb\n"), Some(2));
}
