//! Node's options that bear on its inspector.

use anyhow::{Result, ensure};

use crate::process::Process;

const PORT_OPTIONS: [&str; 5] =
    ["--inspect-port", "--debug-port", "--inspect", "--inspect-brk", "--inspect-wait"];

pub struct Options {
    /// 0 lets the kernel choose.
    pub port: u16,
    words: Vec<String>,
}

impl Options {
    pub fn of(process: &Process) -> Result<Self> {
        let (environment, command) = (process.text("environ")?, process.text("cmdline")?);
        let variable = environment.split('\0').find_map(|entry| entry.strip_prefix("NODE_OPTIONS="));
        let options = Self::parse(variable.unwrap_or_default().split_whitespace().chain(command.split('\0')));
        ensure!(
            options.values("--inspect-publish-uid").last().is_none_or(|places| places.contains("http")),
            "--inspect-publish-uid hides its inspector's address; deploy without that option"
        );
        Ok(options)
    }

    /// Refuses a process that has been told to ignore SIGUSR1.
    pub fn require_signal(&self) -> Result<()> {
        let has = |name: &str| self.words.iter().any(|word| word == name);
        ensure!(
            !has("--disable-sigusr1"),
            "--disable-sigusr1 keeps its inspector shut; deploy without that option"
        );
        ensure!(
            !(has("--permission") || has("--experimental-permission")) || has("--allow-inspector"),
            "Node's permission model keeps its inspector shut; deploy without it, or with --allow-inspector"
        );
        Ok(())
    }

    fn parse<'a>(words: impl Iterator<Item = &'a str>) -> Self {
        let words = words.map(|word| word.replace('"', "").replace('_', "-")).collect();
        let mut options = Self { port: 9229, words };
        let addresses = PORT_OPTIONS.iter().flat_map(|name| options.values(name));
        let port = addresses.filter_map(|address| address.rsplit(':').next()?.parse().ok()).last();
        options.port = port.unwrap_or(options.port);
        options
    }

    /// Written as `name=value` or `name value`.
    fn values(&self, name: &str) -> impl Iterator<Item = &str> {
        self.words.iter().enumerate().filter_map(move |(index, word)| match word.strip_prefix(name)? {
            "" => self.words.get(index + 1).map(String::as_str),
            rest => rest.strip_prefix('='),
        })
    }
}

#[test]
fn the_last_port_counts() {
    let port = |line: &str| Options::parse(line.split(' ')).port;
    assert_eq!(port("node --inspect index.js"), 9229);
    assert_eq!(port("--inspect-port=1 node --inspect_port [::1]:7000 index.js"), 7000);
    assert_eq!(port("node --inspect=0.0.0.0:7001"), 7001);
}
