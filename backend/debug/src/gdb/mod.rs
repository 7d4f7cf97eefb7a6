//! All that is particular to gdb.

mod console;
mod translate;

use anyhow::{Result, bail};
use serde_json::{Value, json};

use crate::debugger::{Debugger, Message};
pub use translate::{Action, event, request, response};

/// The event in which `adapter.py` lists the program's source files.
pub const SOURCES_EVENT: &str = "grapnel/sources";

const MAX_EARLY_EVENTS: usize = 16;

const SETTINGS: &[&str] = &[
    "set confirm off",
    "set charset UTF-8",
    // Run none of the guest's scripts or libraries, and fetch nothing.
    "set auto-load off",
    "set libthread-db-search-path /nonexistent",
    "set debuginfod enabled off",
    // The guest is small, and its processors are the function's.
    "set index-cache enabled off",
    "maint set worker-threads 0",
    "set exec-file-mismatch off",
    "set print thread-events off",
    // If gdb died during a displaced step, the thread would be left outside its own code.
    "set displaced-stepping off",
    // A call in an expression must neither hang the session nor crash the function.
    "set unwind-on-signal on",
    "set unwind-on-timeout on",
    "set direct-call-timeout 10",
    "set indirect-call-timeout 10",
    "handle all nostop noprint pass",
    "handle SIGINT nostop noprint pass",
    "handle SIGSTOP nostop noprint nopass",
    "handle SIGSEGV SIGBUS SIGFPE SIGILL SIGABRT SIGSYS stop print",
    // Step Into passes over Rust's standard library, whose sources are not in the workspace.
    "skip -rfunction ^(core|alloc|std)::",
    "set print null-stop on",
    "set width unlimited",
];

pub const COMMAND: [&str; 4] = ["gdb", "--quiet", "--nx", "--interpreter=dap"];

/// What the bridge offers. The client asks before it has said which process to debug.
pub fn capabilities() -> Value {
    json!({
        "supportsConfigurationDoneRequest": true,
        "supportsConditionalBreakpoints": true,
        "supportsHitConditionalBreakpoints": true,
        "supportsFunctionBreakpoints": true,
        "supportsInstructionBreakpoints": true,
        "supportsLogPoints": true,
        "supportsEvaluateForHovers": true,
        "supportsSetVariable": true,
        "supportsSetExpression": true,
        "supportsValueFormattingOptions": true,
        "supportsDelayedStackTraceLoading": true,
        "supportsSteppingGranularity": true,
        "supportsDisassembleRequest": true,
        "supportsReadMemoryRequest": true,
    })
}

/// Attaches in one round trip, and leaves the process running. `client` is what the client said
/// of itself in `initialize`. Returns the events that came meanwhile and still matter.
pub async fn attach(gdb: &mut Debugger, client: &Value, pid: u32) -> Result<Vec<(String, Value)>> {
    gdb.send("initialize", client);
    let scripts = [include_str!("values.py"), include_str!("adapter.py")];
    // A JSON string is a Python string too.
    let scripts = scripts.map(|script| format!("python exec({}, {{}})", json!(script)));
    for commands in [SETTINGS.join("\n")].iter().chain(&scripts) {
        gdb.send("evaluate", &json!({ "context": "repl", "expression": commands }));
    }
    let attach = gdb.send("grapnel/attach", &json!({ "pid": pid }));

    let mut events = Vec::new();
    loop {
        match gdb.receive().await? {
            Message::Response { request, outcome } => match outcome {
                Ok(_) if request == attach => return Ok(events),
                Ok(_) => {}
                Err(cause) if request == attach => bail!("{cause}"),
                Err(cause) => bail!("the tools image needs gdb 16 or later, with Python: {cause}"),
            },
            Message::Event { event, body } => {
                let matters = matches!(&*event, SOURCES_EVENT | "stopped" | "exited" | "terminated");
                if matters && events.len() < MAX_EARLY_EVENTS {
                    events.push((event, body));
                }
            }
        }
    }
}
