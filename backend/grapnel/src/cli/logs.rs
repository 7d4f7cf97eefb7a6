//! `logs` and `failures`.

use std::io::{Write, stdout};

use anyhow::Result;

use super::json::{FailureRow, timestamp};
use super::reports::print_json;
use super::terminal::harmless;
use crate::api;
use crate::client::Host;

pub async fn print(host: &Host, vm: String, follow: bool) -> Result<()> {
    let mut batches = host.client().await?.logs(api::LogsRequest { vm, follow }).await?.into_inner();
    while let Some(api::LogLines { lines }) = batches.message().await? {
        stdout()
            .write_all(harmless(&String::from_iter(lines.iter().flat_map(|line| [line, "\n"]))).as_bytes())?;
    }
    Ok(())
}

pub async fn failures(host: &Host, vm: String, json: bool) -> Result<()> {
    let failures = host.client().await?.list_failures(api::VmRequest::of(&vm)).await?.into_inner().failures;
    if json {
        return print_json(&Vec::from_iter(failures.iter().map(FailureRow::from)));
    }
    if failures.is_empty() {
        eprintln!("{vm} has not failed lately.");
    }
    Ok(write!(stdout(), "{}", Vec::from_iter(failures.iter().map(describe)).join("\n"))?)
}

pub fn describe(failure: &api::Failure) -> String {
    let times =
        if failure.count == 1 { "once, at".into() } else { format!("{} times, last at", failure.count) };
    let text = String::from_iter(failure.text.lines().flat_map(|line| ["    ", line, "\n"]));
    harmless(&format!("Failure {}, {times} {}:\n{text}", failure.id, timestamp(failure.last_seen_ms)))
}
