//! The options that a JVM was started with.

use std::io::Read;

use anyhow::Result;
use rustix::fs::OFlags;

use crate::process::Process;

const MAX_FILE_BYTES: u64 = 1 << 20;

/// In the order in which the JVM reads them, so the last one wins.
pub struct Options(Vec<String>);

impl Options {
    pub fn of(process: &Process) -> Result<Self> {
        let (environment, command) = (process.text("environ")?, process.text("cmdline")?);
        let variable = |name: &str| {
            let value = environment.split('\0').find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='));
            words(value.unwrap_or_default())
        };
        let mut all = [variable("JAVA_TOOL_OPTIONS"), variable("JDK_JAVA_OPTIONS")].concat();
        all.extend(command.split('\0').map(str::to_owned));
        all.extend(variable("_JAVA_OPTIONS"));
        let expand = |word: String| {
            let path = word.strip_prefix('@').or_else(|| word.strip_prefix("-XX:VMOptionsFile="));
            path.and_then(|path| read(process, path)).map_or(vec![word], |text| words(&text))
        };
        Ok(Self(all.into_iter().flat_map(expand).collect()))
    }

    /// `-XX:+name` or `-XX:-name`, if either is given.
    pub fn flag(&self, name: &str) -> Option<bool> {
        self.0.iter().rev().find_map(|word| match word.strip_prefix("-XX:")?.strip_suffix(name)? {
            "+" => Some(true),
            "-" => Some(false),
            _ => None,
        })
    }
}

fn read(process: &Process, path: &str) -> Option<String> {
    let path = std::path::Path::new(&process.link("cwd").ok()?).join(path);
    process.open_file(&path, OFlags::PATH).ok()?.metadata().ok()?.is_file().then_some(())?;
    let mut text = String::new();
    process.open_file(&path, OFlags::RDONLY).ok()?.take(MAX_FILE_BYTES).read_to_string(&mut text).ok()?;
    Some(text)
}

fn words(text: &str) -> Vec<String> {
    let code = text.lines().filter(|line| !line.trim_start().starts_with('#'));
    code.flat_map(str::split_whitespace).map(|word| word.replace(['"', '\''], "")).collect()
}

#[test]
fn the_last_flag_wins() {
    let options = Options(words("-XX:+One '-XX:+Two' -XX:-One -XX:+NotThree\n# -XX:+One"));
    assert_eq!(["One", "Two", "Three"].map(|name| options.flag(name)), [Some(false), Some(true), None]);
}
