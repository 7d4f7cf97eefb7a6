//! Works out from the `attach` request which process to debug, and how.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Context, Result};
use serde::Deserialize;
use serde_json::Value;
use tokio::task::spawn_blocking;

use crate::debuggee::Debuggee;
use crate::runtimes::{self, Runtime};
use crate::sources::Sources;
use crate::{Guest, target};

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Arguments {
    pid: Value,
    process: Option<String>,
    runtime: Option<String>,
    symbols: Option<PathBuf>,
    trust_seccomp: bool,
    source_map: Option<BTreeMap<String, PathBuf>>,
    workspace_folders: Option<Vec<PathBuf>>,
}

pub struct Plan<'a> {
    pub debuggee: Debuggee<'a>,
    pub runtime: &'static Runtime,
}

/// Leaves the process untouched. `client` holds the arguments of `initialize`.
pub async fn plan<'a>(guest: &'a dyn Guest, client: &Value, arguments: &Value) -> Result<Plan<'a>> {
    let arguments = Option::<Arguments>::deserialize(arguments)
        .context("\"process\" and \"runtime\" take a name, \"symbols\" a path, \"trustSeccomp\" true or false, \"sourceMap\" an object of paths, and \"workspaceFolders\" a list of paths")?
        .unwrap_or_default();
    let pid = parse_pid(&arguments.pid)?;
    let chosen = guest
        .as_core()
        .map(|_| "native")
        .or(arguments.runtime.as_deref())
        .map(runtimes::named)
        .transpose()?;
    let folders = arguments.workspace_folders.unwrap_or_else(|| vec![".".into()]);
    let source_map = arguments.source_map.unwrap_or_default();
    let sources = spawn_blocking(move || Sources::new(&folders, source_map));

    let overview = guest.overview().await?;
    let process = target::choose(&overview.processes, pid, arguments.process.as_deref(), "\"pid\"")?;
    let mut debuggee = Debuggee::new(guest, process.clone(), sources.await?, client.clone());
    debuggee.trusts_seccomp = arguments.trust_seccomp;
    debuggee.symbols = arguments.symbols;
    debuggee.stop_limit = overview.stop_limit;
    debuggee.examine().await.with_context(|| format!("cannot debug {debuggee}"))?;
    debuggee.sources.get_mut().program =
        debuggee.facts.variable("AWS_LAMBDA_FUNCTION_NAME").unwrap_or(&process.name).to_owned();
    let runtime =
        runtimes::choose(&debuggee.facts, chosen).with_context(|| format!("cannot debug {debuggee}"))?;
    Ok(Plan { debuggee, runtime })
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
