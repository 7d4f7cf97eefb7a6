//! Carries out the `attach` request.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use serde::Deserialize;
use serde_json::Value;
use tokio::task::spawn_blocking;
use tokio::time::timeout;

use crate::debugger::Debugger;
use crate::sources::Sources;
use crate::{Guest, gdb, target};

/// Reading a large program's symbols takes minutes in an emulated guest.
const ATTACH_LIMIT: Duration = Duration::from_secs(300);

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Arguments {
    pid: Value,
    process: Option<String>,
    source_map: Option<BTreeMap<String, PathBuf>>,
    workspace_folders: Option<Vec<PathBuf>>,
}

pub struct Attached {
    /// Says which process it is.
    pub greeting: String,
    pub sources: Sources,
    pub early_events: Vec<(String, Value)>,
}

/// Puts the debugger in `slot` as soon as it runs, so that the caller can end it even if this
/// fails or is cancelled. `client` holds the arguments of `initialize`.
pub async fn attach(
    guest: &impl Guest,
    client: &Value,
    arguments: &Value,
    slot: &mut Option<Debugger>,
) -> Result<Attached> {
    let arguments = Option::<Arguments>::deserialize(arguments)
        .context("\"process\" takes a name, \"sourceMap\" an object of paths, and \"workspaceFolders\" a list of paths")?
        .unwrap_or_default();
    let pid = parse_pid(&arguments.pid)?;
    let processes = guest.processes().await?;
    let process = target::choose(&processes, pid, arguments.process.as_deref())?;

    let folders = arguments.workspace_folders.unwrap_or_else(|| vec![".".into()]);
    let source_map = arguments.source_map.unwrap_or_default();
    let program = process.name.clone();
    let sources = spawn_blocking(move || Sources::new(&folders, source_map, program));

    let stream = guest.start_debugger(&gdb::COMMAND, process.pid).await?;
    let debugger = slot.insert(Debugger::new(stream));
    let described = format!("{} (pid {})", process.name, process.pid);
    let early_events = timeout(ATTACH_LIMIT, gdb::attach(debugger, client, process.pid))
        .await
        .context("the debugger did not answer in time")
        .flatten()
        .with_context(|| format!("cannot debug {described}"))?;
    Ok(Attached {
        greeting: format!("Attached to {described}. It runs on until it hits a breakpoint."),
        sources: sources.await?,
        early_events,
    })
}

/// An editor's variables and pickers can only produce strings.
fn parse_pid(pid: &Value) -> Result<Option<u32>> {
    let text = match pid {
        Value::Null => return Ok(None),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    };
    text.parse().ok().map(Some).with_context(|| format!("\"pid\" must be a process id, not {pid}"))
}
