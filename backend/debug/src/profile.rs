//! Samples a running process's stacks.

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::debuggee::Debuggee;
use crate::sources::Sources;
use crate::{Guest, runtimes, target};

const MAX_PROFILE: usize = 16 << 20;
/// Beside a quarter of the size of the debug information, of which only parts are parsed.
const NEEDED_MIB: u64 = 16;

/// Folded stacks of the process with `pid`, or else the function: `outer;inner (file:line) COUNT`.
pub async fn profile(guest: &dyn Guest, pid: Option<u32>, seconds: u64) -> Result<String> {
    let processes = guest.overview().await?.processes;
    let process = target::choose(&processes, pid, None, "--pid")?;
    let mut debuggee = Debuggee::new(guest, process.clone(), Sources::default(), Value::Null);
    debuggee.examine().await?;
    debuggee.require_memory("the profiler", NEEDED_MIB + debuggee.facts.debug_mib / 4, 0)?;
    let verb =
        if runtimes::choose(&debuggee.facts, None)?.name == "python" { "profile-python" } else { "profile" };
    let stacks = debuggee.ask(verb, &[&seconds.to_string()], MAX_PROFILE).await;
    let stacks = stacks.with_context(|| format!("cannot profile {debuggee}"))?;
    ensure!(!stacks.is_empty(), "{debuggee} used no CPU in {seconds} s; profile it while it gets requests");
    Ok(String::from_utf8_lossy(&stacks).into_owned())
}
