//! Maps the paths that the program was built from to the user's files, and back.

mod deployed;
mod matching;
pub mod workspace;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::{Component, Path, PathBuf};

pub use deployed::{Deployed, warn_of_difference};

const MAX_PATH_BYTES: usize = 1024;
const MAX_NAMESAKES: usize = 3;

#[derive(Default)]
pub struct Sources {
    /// The function's name, which its directory in the workspace may have too.
    pub program: String,
    folders: Vec<PathBuf>,
    workspace: BTreeSet<PathBuf>,
    /// The user's `sourceMap`, from guest to local paths.
    rules: BTreeMap<PathBuf, PathBuf>,
    /// Each source as the debugger spells it, and its local file.
    files: BTreeMap<String, Option<PathBuf>>,
    /// The other way, by canonical path, since the editor may reach a file through a link.
    by_local: HashMap<PathBuf, String>,
    warned: bool,
}

/// The local file of each of a function's `paths` that has one. This blocks.
pub fn locate(folders: &[PathBuf], program: String, paths: &[String]) -> BTreeMap<String, PathBuf> {
    let mut sources = Sources { program, ..Sources::new(folders, BTreeMap::new()) };
    sources.learn(paths.iter().map(String::as_str));
    sources.files.into_iter().filter_map(|(guest, local)| Some((guest, local?))).collect()
}

impl Sources {
    /// Walks the workspace, so this blocks.
    pub fn new(folders: &[PathBuf], source_map: BTreeMap<String, PathBuf>) -> Self {
        let absolute = |path: &Path| std::path::absolute(path).ok().map(|path| normalise(&path));
        let folders: Vec<_> = folders.iter().filter_map(|folder| absolute(folder)).collect();
        let base = folders.first().cloned().unwrap_or_default();
        let rule = |(guest, local): (String, PathBuf)| {
            Some((normalise(Path::new(&guest)), absolute(&base.join(local))?))
        };
        Self {
            program: String::new(),
            workspace: workspace::files(&folders, &["target", "node_modules"]).collect(),
            folders,
            rules: source_map.into_iter().filter_map(rule).collect(),
            files: BTreeMap::new(),
            by_local: HashMap::new(),
            warned: false,
        }
    }

    /// Takes the full list of the program's sources.
    pub fn learn<'a>(&mut self, paths: impl Iterator<Item = &'a str>) {
        let paths = paths.filter(|path| path.len() <= MAX_PATH_BYTES);
        let paths: Vec<_> = paths.map(|path| (path, normalise(Path::new(path)))).collect();
        let unruled = paths.iter().map(|(_, path)| path).filter(|path| self.rule(path).is_none());
        let unruled = unruled.cloned().collect();
        let hints = matching::Hints { program: &self.program, folders: &self.folders };
        let guessed = matching::pair(&unruled, &self.workspace, &hints);

        let local = |path: &Path| match self.rule(path) {
            Some((root, rest)) => file_inside(root, rest),
            None => guessed.get(path).map(|local| local.to_path_buf()),
        };
        self.files = paths.iter().map(|(spelt, path)| ((*spelt).to_owned(), local(path))).collect();
        let mut mapped: Vec<_> =
            self.files.iter().filter_map(|(guest, local)| Some((guest, local.as_ref()?))).collect();
        // The last entry for a file wins, and that must be the user's rule rather than a guess.
        mapped.sort_by_key(|(guest, _)| self.rule(&normalise(Path::new(guest))).is_some());
        let entry = |(guest, local): (&String, &PathBuf)| Some((local.canonicalize().ok()?, guest.clone()));
        self.by_local = mapped.into_iter().filter_map(entry).collect();
    }

    pub fn folders(&self) -> &[PathBuf] {
        &self.folders
    }

    /// In place of [`Self::learn`], where each local file says what the debugger calls it. Of several
    /// that say the same, frames show the one that `sourceMap` names, else one in a directory with
    /// the program's name.
    pub fn learn_declared(&mut self, mut declared: Vec<(String, PathBuf)>) {
        declared.sort_by_cached_key(|(_, local)| {
            let is_named = self.rules.values().any(|root| local.starts_with(root));
            (is_named, local.iter().any(|part| *part == *self.program))
        });
        let entry = |(guest, local): &(String, PathBuf)| Some((local.canonicalize().ok()?, guest.clone()));
        self.by_local = declared.iter().filter_map(entry).collect();
        self.files = declared.into_iter().map(|(guest, local)| (guest, Some(local))).collect();
    }

    /// The user's files, and those under the directories that `sourceMap` names. This blocks.
    pub fn workspace_and_mapped(&self) -> BTreeSet<PathBuf> {
        let mapped = workspace::files(&Vec::from_iter(self.rules.values().cloned()), &[]);
        self.workspace.iter().cloned().chain(mapped).collect()
    }

    /// The user's files.
    pub fn workspace(&self) -> &BTreeSet<PathBuf> {
        &self.workspace
    }

    /// The longest rule that covers `guest`: its local path, and the rest of `guest`.
    fn rule<'a>(&self, guest: &'a Path) -> Option<(&Path, &'a Path)> {
        guest
            .ancestors()
            .find_map(|prefix| Some((self.rules.get(prefix)?.as_path(), guest.strip_prefix(prefix).ok()?)))
    }

    /// The local file for a path from the debugger. It lies in the workspace or under `sourceMap`.
    pub fn local(&self, guest: &str) -> Option<&Path> {
        self.files.get(guest)?.as_deref()
    }

    /// The debugger's path for a local file, or what to tell the user.
    pub fn guest(&self, local: &Path) -> Result<&str, String> {
        if let Some(guest) = local.canonicalize().ok().and_then(|path| self.by_local.get(&path)) {
            return Ok(guest);
        }
        let is_namesake = |guest: &&String| Path::new(guest).file_name() == local.file_name();
        let mut namesakes: Vec<_> = self.files.keys().filter(is_namesake).map(String::as_str).collect();
        // The program's own paths tend to be shorter than those of its dependencies.
        namesakes.sort_by_key(|path| path.len());
        namesakes.truncate(MAX_NAMESAKES);
        Err(match &namesakes[..] {
            _ if self.files.is_empty() => NO_DEBUG_INFORMATION.to_owned(),
            [] => "This file is not part of the program.".to_owned(),
            _ => crate::untrusted::message(&format!(
                "This file does not seem to be part of the program. If it was built as {}, say so in \"sourceMap\".",
                namesakes.join(" or ")
            )),
        })
    }

    /// Why no line breakpoint can work, if so. It is said once.
    pub fn warning(&mut self) -> Option<&'static str> {
        if !self.by_local.is_empty() || std::mem::replace(&mut self.warned, true) {
            None
        } else if self.files.is_empty() {
            Some(NO_DEBUG_INFORMATION)
        } else {
            Some(
                "None of the program's sources was found in the workspace. Open their folder, or set \"sourceMap\".",
            )
        }
    }
}

const NO_DEBUG_INFORMATION: &str = "The program has no debug information. Deploy a build that has it, or put the unstripped file in the workspace.";

/// Resolves `.` and `..` without looking at any file.
fn normalise(path: &Path) -> PathBuf {
    let mut normal = PathBuf::new();
    for component in path.components() {
        match component {
            Component::CurDir => {}
            Component::ParentDir if normal.file_name().is_some() => drop(normal.pop()),
            other => normal.push(other),
        }
    }
    normal
}

/// `root/rest`, if that is a file and neither `..` nor a link leads out of `root`.
fn file_inside(root: &Path, rest: &Path) -> Option<PathBuf> {
    let path = normalise(&root.join(rest));
    let real = path.canonicalize().ok()?;
    (real.starts_with(root.canonicalize().ok()?) && real.is_file()).then_some(path)
}

#[cfg(test)]
mod tests;
