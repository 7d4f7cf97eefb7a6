use std::fs;
use std::os::unix::fs::symlink;

use proptest::prelude::*;
use tempfile::TempDir;

use super::*;

fn tree(files: &[&str]) -> TempDir {
    let root = TempDir::new().unwrap();
    for file in files {
        let path = root.path().join(file);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, "").unwrap();
    }
    root
}

fn sources(folder: PathBuf, rules: &[(&str, &str)], guest: &[&str]) -> Sources {
    let rules = rules.iter().map(|&(guest, local)| (guest.into(), local.into()));
    let mut sources = Sources::new(&[folder], rules.collect());
    sources.learn(guest.iter().copied());
    sources
}

#[test]
fn maps_both_ways_and_keeps_each_sides_spelling() {
    let root = tree(&["real/my \"src\"/main.c", "real/tools/main.c"]);
    let at = |path| root.path().join(path);
    symlink("real", at("link")).unwrap();
    let guest = "/b/out/../my \"src\"/./main.c";
    let mut sources = sources(at("link"), &[], &[guest]);
    assert_eq!(sources.local(guest), Some(&*at("link/my \"src\"/main.c")));
    assert_eq!(sources.guest(&at("real/my \"src\"/main.c")), Ok(guest));
    assert!(sources.guest(&at("link/tools/main.c")).unwrap_err().contains("sourceMap"));
    assert_eq!(sources.warning(), None);
}

#[test]
fn build_output_and_hidden_directories_are_skipped() {
    let root = tree(&["target/a.c", "node_modules/b.c", ".git/c.c"]);
    let mut sources = sources(root.path().into(), &[], &["/x/a.c", "/y/b.c", "/z/c.c"]);
    assert!(sources.warning().unwrap().starts_with("None of the program's sources"));
    assert_eq!(sources.warning(), None);
}

#[test]
fn the_longest_rule_beats_shorter_ones_and_guesses() {
    let root = tree(&["ws/src/main.c", "ws/other/main.c", "lib/util.c"]);
    let at = |path| root.path().join(path);
    let rules = [("/b", "nowhere"), ("/b/src/", "other"), ("/l/u.c", "../lib/util.c")];
    let guest = ["/b/src/main.c", "/l/u.c", "/z/other/main.c"];
    let sources = sources(at("ws"), &rules, &guest);
    assert_eq!(sources.local("/b/src/main.c"), Some(&*at("ws/other/main.c")));
    assert_eq!(sources.guest(&at("ws/other/main.c")), Ok("/b/src/main.c"));
    assert_eq!(sources.guest(&at("lib/util.c")), Ok("/l/u.c"));
    assert!(sources.guest(&at("ws/src/main.c")).is_err());
}

#[test]
fn a_stripped_program_is_explained() {
    let root = tree(&["main.c"]);
    let sources = sources(root.path().into(), &[], &[]);
    assert_eq!(sources.guest(&root.path().join("main.c")).unwrap_err(), NO_DEBUG_INFORMATION);
}

#[test]
fn no_guest_path_leads_out_of_the_workspace() {
    let root = tree(&["ws/src/main.c", "secret"]);
    symlink("..", root.path().join("ws/up")).unwrap();
    let secret = root.path().join("secret").display().to_string();
    proptest!(crate::seeded(), |(path in "/?((b|src|up|ws|\\.|\\.\\.|)/){0,5}(secret|main\\.c)")| {
        let guest = [&*path, &secret];
        let sources = sources(root.path().join("ws"), &[("/b", "."), (".", ".")], &guest);
        for local in guest.iter().filter_map(|path| sources.local(path)) {
            prop_assert!(local.canonicalize().unwrap().ends_with("ws/src/main.c"));
        }
    });
}
