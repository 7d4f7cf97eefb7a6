//! CPython, under the debugger of debugpy, which the usher starts inside the process.

use std::cell::Cell;

use anyhow::{Result, anyhow};
use futures_util::FutureExt;
use futures_util::future::try_join3;
use grapnel_wire::Facts;
use serde_json::{Value, json};

use super::Runtime;
use crate::dap::debugger::{Debugger, Dialect};
use crate::dap::{Outcome, items, refusal};
use crate::debuggee::Debuggee;
use crate::editor::Editor;

pub const RUNTIME: Runtime = Runtime {
    name: "python",
    debugger: "debugpy",
    recognises,
    debug: |debuggee, editor| debug(debuggee, editor).boxed_local(),
};

const USHER_MIB: u64 = 2;
const DEBUGPY_MIB: u64 = 24;
/// Where Lambda puts the modules of layers.
const LAYERS: &str = "/opt/python";

fn recognises(facts: &Facts) -> bool {
    let is_python = |name: &str| {
        let version = name.trim_start_matches("lib").strip_prefix("python");
        version.is_some_and(|version| version.is_empty() || version.starts_with(['2', '3']))
    };
    facts.has_section(".PyRuntime") || facts.file_names().any(is_python)
}

async fn debug(debuggee: &Debuggee<'_>, editor: &Editor<'_>) -> Result<()> {
    debuggee.require_untraced()?;
    debuggee.require_memory("debugpy", USHER_MIB, DEBUGPY_MIB)?;
    debuggee.require_lenient_seccomp().await?;
    let pydevd = Debugger::new(debuggee.start_usher("python", &[]).await?);
    pydevd.relay(editor, &Pydevd { pydevd: &pydevd, debuggee, editor, is_waiting: Cell::new(false) }).await
}

struct Pydevd<'a> {
    pydevd: &'a Debugger,
    debuggee: &'a Debuggee<'a>,
    editor: &'a Editor<'a>,
    /// Paused while it waits in native code. It really stops at its next line of Python.
    is_waiting: Cell<bool>,
}

impl Pydevd<'_> {
    /// The function's files, also those that it has yet to import.
    async fn deployed_files(&self) -> Vec<String> {
        let facts = &self.debuggee.facts;
        let python_path = facts.variable("PYTHONPATH").unwrap_or_default().split(':');
        let places = [facts.task_root(), LAYERS].into_iter().chain(python_path);
        let places: Vec<_> = places.filter(|place| place.starts_with('/') && *place != "/").collect();
        self.debuggee.find(".py", &places).await.unwrap_or_default()
    }
}

impl Dialect for Pydevd<'_> {
    /// Takes one round trip.
    async fn attach(&self) -> Result<Value> {
        // A little late, so that we end the session, and say why, if we still can.
        let limit = self.debuggee.stop_limit.map(|limit| limit.as_secs_f64() + 1.0);
        let options = json!({ "justMyCode": false, "showReturnValue": true, "stopLimit": limit });
        let attaching = try_join3(
            self.pydevd.call("attach", options),
            self.pydevd.call("configurationDone", json!({})),
            self.pydevd.call("grapnel/sources", Value::Null),
        );
        let (attached, deployed) = tokio::join!(attaching, self.deployed_files());
        let (_, _, loaded) = attached.map_err(|cause| anyhow!(cause))?;
        let loaded = loaded["paths"].as_array().into_iter().flatten().filter_map(Value::as_str);
        self.editor.learn_sources(loaded.chain(deployed.iter().map(String::as_str))).await;
        Ok(json!({
            "supportsCompletionsRequest": true,
            "supportsExceptionInfoRequest": true,
            "supportsSetExpression": true,
            "supportsValueFormattingOptions": true,
        }))
    }

    async fn request(&self, command: &str, mut arguments: Value) -> Outcome {
        match command {
            "scopes" if self.is_waiting.get() => return Ok(json!({ "scopes": [] })),
            "evaluate" if self.is_waiting.get() => arguments["frameId"] = Value::Null,
            // The pause is still due, and is the end of this step.
            "next" | "stepIn" | "stepOut" if self.is_waiting.take() => return Ok(Value::Null),
            "continue" => self.is_waiting.set(false),
            "setInstructionBreakpoints" | "disassemble" | "readMemory" => return Err(refusal(command)),
            _ => {}
        }
        let mut body = self.pydevd.call(command, arguments).await?;
        // Clients fetch every cheap scope at each stop.
        for scope in items(&mut body, "scopes") {
            scope["expensive"] = (scope["presentationHint"] != "locals").into();
        }
        Ok(body)
    }

    async fn event(&self, event: &str, mut body: Value) -> Option<Value> {
        if event == "stopped" {
            self.is_waiting.set(body["reason"] == "waiting");
            match body["reason"].as_str()? {
                "waiting" => {
                    body["reason"] = "pause".into();
                    body["description"] = "Paused in native code".into();
                }
                "exception" => {
                    let [kind, message] =
                        ["text", "description"].map(|key| body[key].as_str().unwrap_or_default());
                    body["text"] = format!("{kind}: {message}").into();
                    body["description"] = "Paused on exception".into();
                }
                _ => {}
            }
            // With this hint, an editor would not show where a pause has stopped.
            body["preserveFocusHint"] = false.into();
        }
        Some(body)
    }
}

#[test]
fn recognises_an_interpreter_by_any_of_its_signs() {
    let facts = |executable: &str, library: &str, section: &str| Facts {
        executable: executable.to_owned(),
        libraries: vec![library.to_owned()],
        sections: vec![section.to_owned()],
        ..Facts::default()
    };
    assert!(recognises(&facts("/usr/bin/python3.9", "/lib/libc.so.6", ".text")));
    assert!(recognises(&facts("/usr/bin/uwsgi", "/lib/libpython3.11.so.1.0", ".text")));
    assert!(recognises(&facts("/var/task/bootstrap", "/lib/libc.so.6", ".PyRuntime")));
    assert!(!recognises(&facts("/opt/python3/pythonic", "/lib/libc.so.6", ".text")));
}
