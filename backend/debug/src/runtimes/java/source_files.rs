//! The user's Java files. A class knows only its package and its file's name, so each file is known
//! by those, as in `com/example/Cart.java`, wherever it lies.

use std::collections::{BTreeSet, HashMap};
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;
use tokio::task::spawn_blocking;

use crate::debuggee::Debuggee;

/// The top-level classes of each file.
pub struct SourceFiles(HashMap<String, BTreeSet<String>>);

impl SourceFiles {
    pub async fn find(debuggee: &Debuggee<'_>) -> Result<Self> {
        let all = debuggee.sources.borrow().workspace_and_mapped();
        let read = |local: PathBuf| {
            local.extension().filter(|extension| *extension == "java")?;
            Some((declarations(&local, &String::from_utf8_lossy(&fs::read(&local).ok()?))?, local))
        };
        let found: Vec<_> = spawn_blocking(move || all.into_iter().filter_map(read).collect()).await?;
        let (mut files, mut declared) = (HashMap::<_, BTreeSet<_>>::new(), Vec::new());
        for ((path, classes), local) in found {
            files.entry(path.clone()).or_default().extend(classes);
            declared.push((path, local));
        }
        debuggee.sources.borrow_mut().learn_declared(declared);
        Ok(Self(files))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn top_level_classes(&self, path: &str) -> impl Iterator<Item = &str> {
        self.0.get(path).into_iter().flatten().map(String::as_str)
    }

    /// Whether the file declares the class, or one around it.
    pub fn declares(&self, path: &str, class: &str) -> bool {
        let mut rests = self.top_level_classes(path).filter_map(|outer| class.strip_prefix(outer));
        rests.any(|rest| rest.is_empty() || rest.starts_with('$'))
    }
}

/// The path of the file that a class says it was compiled from.
pub fn path_of(class: &str, file_name: &str) -> String {
    match class.rsplit_once('.') {
        Some((package, _)) => format!("{}/{file_name}", package.replace('.', "/")),
        None => file_name.to_owned(),
    }
}

/// The file's path and its top-level classes, which are taken to start in the first column.
fn declarations(local: &Path, text: &str) -> Option<(String, BTreeSet<String>)> {
    let text = without_comments(text.trim_start_matches('\u{feff}'));
    let package = text.lines().find_map(|line| line.trim().strip_prefix("package ")?.split(';').next());
    let qualify =
        |name: &str| package.map_or(name.to_owned(), |package| format!("{}.{name}", package.trim()));
    let declared = text.lines().filter(|line| line.starts_with(char::is_alphabetic)).filter_map(|line| {
        let words = line.split(|c: char| !c.is_alphanumeric() && c != '_').filter(|word| !word.is_empty());
        words.skip_while(|word| !["class", "interface", "enum", "record"].contains(word)).nth(1)
    });
    let stem = local.file_stem()?.to_str()?;
    let path = path_of(&qualify(stem), local.file_name()?.to_str()?);
    // They become words of a command to the agent.
    let is_plain = !path.contains(|c: char| c.is_control() || c == ',');
    is_plain.then(|| (path, declared.chain([stem]).map(qualify).collect()))
}

/// Only those that open a line, since any other `/*` may be inside a string.
fn without_comments(text: &str) -> String {
    let mut in_comment = false;
    let code = text.lines().map(|line| {
        in_comment |= line.trim_start().starts_with("/*");
        if !in_comment {
            return line;
        }
        let rest = line.split_once("*/").map(|(_, rest)| rest);
        in_comment = rest.is_none();
        rest.unwrap_or_default()
    });
    code.collect::<Vec<_>>().join("\n")
}

#[test]
fn a_file_is_known_by_its_package() {
    let text =
        "/*\npackage no;\n*/ package a.b;\npublic class Cart {\n  class Inner {}\n}\nrecord Item<T>() {}";
    let (path, classes) = declarations(Path::new("/any/where/Cart.java"), text).unwrap();
    assert_eq!(path, "a/b/Cart.java");
    assert_eq!(Vec::from_iter(&classes), ["a.b.Cart", "a.b.Item"]);
    let files = SourceFiles([(path.clone(), classes)].into());
    assert!(files.declares(&path, "a.b.Cart$Inner") && !files.declares(&path, "a.b.Carton"));
    assert_eq!(declarations(Path::new("Main.java"), "class Main {}").unwrap().0, "Main.java");
}
