//! Native code, such as C and Rust, under gdb.

mod console;
mod translate;

use anyhow::{Result, anyhow};
use futures_util::FutureExt;
use futures_util::future::try_join_all;
use serde_json::{Value, json};
use tokio::sync::Mutex;

use super::Runtime;
use crate::cores;
use crate::dap::debugger::{Debugger, Dialect};
use crate::dap::{Outcome, SAVE_CORE};
use crate::debuggee::Debuggee;
use crate::editor::Editor;
use crate::symbols::{self, Appetite};

pub const RUNTIME: Runtime = Runtime {
    name: "native",
    debugger: "gdb",
    recognises: |_| true,
    debug: |debuggee, editor| debug(debuggee, editor).boxed_local(),
};

const COMMAND: [&str; 4] = ["gdb", "--quiet", "--nx", "--interpreter=dap"];
const FOR_A_CORE: [&str; 7] =
    ["threads", "stackTrace", "scopes", "variables", "evaluate", "disassemble", "readMemory"];
const APPETITE: Appetite = Appetite { debugger: "gdb", base_mib: 25, times_debug_information: 3 };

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

const SCRIPTS: [&str; 4] = [
    include_str!("values.py"),
    include_str!("adapter.py"),
    include_str!("failures.py"),
    include_str!("cores.py"),
];

async fn debug(debuggee: &Debuggee<'_>, editor: &Editor<'_>) -> Result<()> {
    let (pipe, target, _symbols) = match debuggee.core() {
        Some(core) => {
            let (pipe, files) = core.start_gdb(&COMMAND[1..], symbols::find(debuggee).await?).await?;
            (pipe, ("grapnel/openCore", files), None)
        }
        None => {
            debuggee.require_untraced()?;
            let symbols = symbols::supply(debuggee, editor, &APPETITE).await?;
            let target = ("grapnel/attach", json!({ "pid": debuggee.process.pid }));
            (debuggee.start_debugger(&COMMAND).await?, target, symbols)
        }
    };
    let gdb = Debugger::new(pipe);
    debuggee.has_core_saver.set(true);
    gdb.relay(editor, &Gdb { gdb: &gdb, debuggee, editor, target, saving: Mutex::default() }).await
}

struct Gdb<'a> {
    gdb: &'a Debugger,
    debuggee: &'a Debuggee<'a>,
    editor: &'a Editor<'a>,
    /// The request that gives gdb its process.
    target: (&'static str, Value),
    /// Held while a core is read, which the function must not outrun.
    saving: Mutex<()>,
}

impl Gdb<'_> {
    async fn save_core(&self, arguments: &Value) -> Outcome {
        let _saving = self.saving.lock().await;
        let mut registers =
            translate::response(SAVE_CORE, self.gdb.call("grapnel/registers", json!({})).await)?;
        let held =
            registers.get_mut("threads").and_then(|threads| serde_json::from_value(threads.take()).ok());
        cores::answer(self.debuggee, held, arguments).await
    }
}

impl Dialect for Gdb<'_> {
    /// Takes one round trip.
    async fn attach(&self) -> Result<Value> {
        // A JSON string is a Python string too.
        let scripts = SCRIPTS.map(|script| format!("python exec({}, {{}})", json!(script)));
        let mut setting_up = vec![self.gdb.call("initialize", self.debuggee.client.clone())];
        for commands in [SETTINGS.join("\n")].iter().chain(&scripts) {
            setting_up.push(self.gdb.call("evaluate", json!({ "context": "repl", "expression": commands })));
        }
        let attaching = self.gdb.call(self.target.0, self.target.1.clone());
        let listing = self.gdb.call("grapnel/sources", json!({}));
        try_join_all(setting_up)
            .await
            .map_err(|cause| anyhow!("the tools image needs gdb 16 or later, with Python: {cause}"))?;
        attaching.await.and(listing.await).map_err(|cause| anyhow!(cause))?;
        Ok(json!({
            "supportsInstructionBreakpoints": true,
            "supportsSetExpression": true,
            "supportsValueFormattingOptions": true,
            "supportsSteppingGranularity": true,
            "supportsDisassembleRequest": true,
            "supportsReadMemoryRequest": true,
        }))
    }

    async fn request(&self, command: &str, arguments: Value) -> Outcome {
        if self.debuggee.core().is_some() && !FOR_A_CORE.contains(&command) {
            return match command.ends_with("Breakpoints") {
                true => Ok(json!({ "breakpoints": [] })),
                false => Err("this is a core dump, which cannot run or change".to_owned()),
            };
        }
        if command == SAVE_CORE {
            return self.save_core(&arguments).await;
        }
        drop(self.saving.lock().await);
        let was_typed = arguments["context"] == "repl";
        let outcome = self.gdb.call(command, translate::request(command, arguments)?).await;
        translate::response(command, outcome).map_err(|cause| match cause.starts_with("No symbol") {
            true if was_typed => format!("{cause} To step or set breakpoints, use the editor's controls."),
            _ => cause,
        })
    }

    async fn event(&self, event: &str, body: Value) -> Option<Value> {
        if event == "grapnel/sources" {
            self.editor.learn_sources(body["paths"].as_array()?.iter().filter_map(Value::as_str)).await;
        }
        translate::event(event, body)
    }
}
