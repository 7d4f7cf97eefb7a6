//! Runs `journalctl`, and parses its JSON.

use std::io::{self, Read};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::{Duration, SystemTime};

use serde_json::Value;

use crate::formats::Records;

/// How many of a VM's past entries are read.
const TAIL_ENTRIES: &str = "--lines=1000";

/// A place in the journal. Entries that were read together share a time, but not a cursor.
#[derive(Clone)]
pub struct Position {
    pub micros: u64,
    pub cursor: String,
}

pub struct Entry {
    pub position: Position,
    fields: Value,
}

impl Entry {
    fn parse(json: &[u8]) -> Option<Self> {
        let fields: Value = serde_json::from_slice(json).ok()?;
        let micros = fields["__REALTIME_TIMESTAMP"].as_str()?.parse().ok()?;
        Some(Self { position: Position { micros, cursor: fields["__CURSOR"].as_str()?.to_owned() }, fields })
    }

    pub fn field(&self, name: &str) -> Option<&str> {
        self.fields[name].as_str()
    }

    pub fn time(&self) -> SystemTime {
        SystemTime::UNIX_EPOCH + Duration::from_micros(self.position.micros)
    }

    /// When it was received, on this boot's monotonic clock.
    pub fn uptime(&self) -> Option<Duration> {
        self.field("__MONOTONIC_TIMESTAMP")?.parse().ok().map(Duration::from_micros)
    }

    /// The message, as its writer sent it.
    pub fn output(&self) -> Vec<u8> {
        let mut output = match &self.fields["MESSAGE"] {
            Value::String(text) => text.clone().into_bytes(),
            // One that has control characters, or is not UTF-8.
            Value::Array(bytes) => {
                bytes.iter().filter_map(|byte| u8::try_from(byte.as_u64()?).ok()).collect()
            }
            _ => Vec::new(),
        };
        if self.field("_LINE_BREAK") != Some("line-max") && !output.ends_with(b"\n") {
            output.push(b'\n');
        }
        output
    }
}

/// A child that is ended when this is dropped. If we are killed, it ends when its pipe closes.
pub struct Journalctl(Child);

impl Journalctl {
    /// Prints every entry of this boot from `micros` on, as it comes.
    pub fn follow(micros: u64) -> io::Result<(Self, ChildStdout)> {
        Self::start(&["--follow", "--no-tail", &format!("--since=@{}", micros / 1_000_000)])
    }

    /// Calls `each` with the last entries of this boot whose `field` has `value`.
    pub fn recent(field: &str, value: &str, each: impl FnMut(Entry)) {
        match Self::start(&[TAIL_ENTRIES, "--", &format!("{field}={value}")]) {
            Ok((_child, output)) => read_entries(output, each),
            Err(error) => tracing::debug!("cannot run journalctl: {error}"),
        }
    }

    fn start(arguments: &[&str]) -> io::Result<(Self, ChildStdout)> {
        let mut child = Command::new("journalctl")
            // Without --all, a long message is printed as null.
            .args(["--output=json", "--all", "--quiet", "--no-pager"])
            // A process id means nothing in another boot, whose clock may have been ahead.
            .arg("--boot")
            .args(arguments)
            .env("SYSTEMD_COLORS", "0")
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()?;
        let output = child.stdout.take().expect("it is piped");
        Ok((Self(child), output))
    }
}

impl Drop for Journalctl {
    fn drop(&mut self) {
        // It may have ended by itself.
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

pub fn read_entries(mut output: ChildStdout, mut each: impl FnMut(Entry)) {
    let (mut records, mut buffer) = (Records::default(), vec![0; 64 << 10]);
    loop {
        match output.read(&mut buffer) {
            Ok(length @ 1..) => {
                records.write(&buffer[..length], |json| Entry::parse(json).into_iter().for_each(&mut each))
            }
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            _ => return,
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use serde_json::json;

    use super::Entry;

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn an_entry_gives_back_its_message_unless_it_is_cut(mut message: Vec<u8>, cut: prop::sample::Index) {
            message.push(b'\n');
            let field = str::from_utf8(&message).map_or(json!(message), |text| json!(text));
            let entry = json!({ "__CURSOR": "c", "__REALTIME_TIMESTAMP": "1", "MESSAGE": field }).to_string();
            prop_assert_eq!(Entry::parse(entry.as_bytes()).unwrap().output(), message);
            prop_assert!(Entry::parse(&entry.as_bytes()[..cut.index(entry.len())]).is_none());
        }
    }
}
