//! Follows invocations through AWS's runtime client, to give their events and catch their failures.

use std::cell::{Cell, RefCell};
use std::time::Duration;

use futures_util::future::join_all;
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio::time::timeout;

use super::inspector::Inspector;
use crate::dap::{Outcome, items};
use crate::editor::Editor;

/// The usher's lifeline makes it.
const SESSION: &str = r#"globalThis[Symbol.for("grapnel")]"#;
const SCRIPT_URL: &str = "grapnel/invocations.js";
const CLIENTS: [&str; 3] =
    ["/var/runtime/index.mjs", "/aws-lambda-ric/index.mjs", "/aws-lambda-ric/dist/index.mjs"];
const HANDLER_CALL: &str = "this.handler(";
/// Version 4 of the client has parsed the event by then.
const EVENT: &str = r#"typeof bodyJson === "string" ? bodyJson : JSON.stringify(event)"#;
const CONNECT_LIMIT: Duration = Duration::from_secs(120);
const MAX_CALLS: usize = 4;

pub struct Invocations<'a> {
    inspector: &'a Inspector,
    editor: &'a Editor<'a>,
    /// Whether the debugger has connected, and the scripts have been seen.
    is_enabled: watch::Sender<bool>,
    is_watching: Cell<bool>,
    is_catching: Cell<bool>,
    /// The exceptions at which the debugger itself wants to stop.
    wanted: RefCell<Value>,
}

impl<'a> Invocations<'a> {
    pub fn new(inspector: &'a Inspector, editor: &'a Editor<'a>) -> Self {
        drop(inspector.evaluate(&format!("{}//# sourceURL={SCRIPT_URL}", include_str!("invocations.js"))));
        let (is_enabled, is_watching, is_catching) = Default::default();
        Self { inspector, editor, is_enabled, is_watching, is_catching, wanted: json!("none").into() }
    }

    /// If the runtime client is among these scripts, has it tell us of each invocation.
    pub async fn watch(&self, parsed: &[Value]) {
        let is_client = |url: &str| !self.is_watching.get() && CLIENTS.iter().any(|name| url.ends_with(name));
        let client = parsed.iter().find(|script| script["url"].as_str().is_some_and(is_client));
        let Some(client) = client.map(|script| &script["scriptId"]) else { return };
        let search = json!({ "scriptId": client, "query": HANDLER_CALL, "caseSensitive": true });
        let mut found = self.inspector.call("Debugger.searchInContent", search).await.unwrap_or_default();
        let setting = items(&mut found, "result").take(MAX_CALLS).map(|line| {
            let is_awaited = line["lineContent"].as_str().is_some_and(|text| text.contains("await "));
            let breakpoint = json!({
                "location": { "scriptId": client, "lineNumber": line["lineNumber"] },
                "condition": format!("void {SESSION}.enter(this, {EVENT}, {is_awaited})"),
            });
            self.inspector.call("Debugger.setBreakpoint", breakpoint)
        });
        self.is_watching.set(join_all(setting).await.iter().any(Result::is_ok));
    }

    pub fn note_enabled(&self) {
        self.is_enabled.send_replace(true);
    }

    pub async fn catch_failure(&self) -> Outcome {
        let mut is_enabled = self.is_enabled.subscribe();
        let connected = timeout(CONNECT_LIMIT, is_enabled.wait_for(|is_enabled| *is_enabled)).await.is_ok();
        connected
            .then_some(())
            .ok_or("connect a JavaScript debugger to the address in the debug console first")?;
        self.require_client()?;
        self.set_catching(true).await.map(|_| Value::Null)
    }

    pub async fn event(&self) -> Outcome {
        self.require_client()?;
        match self.inspector.evaluate(&format!("{SESSION}.event")).await? {
            Value::String(text) => Ok(json!({ "text": text })),
            _ => Err("no invocation has begun since the debugger attached; wait for the next".to_owned()),
        }
    }

    /// Amends `Debugger.setPauseOnExceptions`, whose one setting we share with the debugger.
    pub fn merge_exception_state(&self, params: &mut Value) {
        self.wanted.replace(params["state"].take());
        params["state"] = self.exception_state();
    }

    /// Takes the parameters of `Debugger.paused`, which may be the failure that we wait for.
    pub async fn note_stop(&self, stop: &mut Value) {
        let is_exception = stop["reason"] == "exception" || stop["reason"] == "promiseRejection";
        let is_thrown = is_exception && stop["data"]["uncaught"] == true;
        let is_late = stop["callFrames"][0]["functionName"] == "stopLate";
        if !self.is_catching.get() || !(is_thrown || is_late) {
            return;
        }
        drop(self.set_catching(false));
        let error =
            [&stop["data"]["description"], &stop["data"]["value"]].into_iter().find_map(Value::as_str);
        let text = match error.and_then(|error| error.lines().next()) {
            Some(error) => format!("An invocation is failing here: {error}"),
            None if is_late => {
                "An invocation has failed, and V8 did not stop at the cause. `error.stack` says where to set a breakpoint.".into()
            }
            None => "An invocation is failing here.".into(),
        };
        self.editor.say(&text).await;
        // js-debug resumes at once from an exception that it did not ask for, and steps out of any
        // other stop in a skipped file, unless it takes that for a breakpoint.
        if is_late || *self.wanted.borrow() == "none" {
            stop["reason"] = "other".into();
            stop["data"] = json!({ "__rewriteAs": "breakpoint" });
        }
    }

    fn set_catching(&self, is_catching: bool) -> impl Future<Output = Outcome> + use<> {
        self.is_catching.set(is_catching);
        self.inspector.tell("Debugger.setPauseOnExceptions", json!({ "state": self.exception_state() }));
        self.inspector.evaluate(&format!("{SESSION}.isCatching = {is_catching}"))
    }

    fn exception_state(&self) -> Value {
        let wanted = self.wanted.borrow().clone();
        match wanted.as_str() {
            Some("none") if self.is_catching.get() => "uncaught".into(),
            Some("caught") if self.is_catching.get() => "all".into(),
            _ => wanted,
        }
    }

    fn require_client(&self) -> Result<(), String> {
        let cause = "its main thread does not run AWS's runtime client, so its invocations are unknown; set a breakpoint, or stop at caught exceptions";
        if self.is_watching.get() { Ok(()) } else { Err(cause.to_owned()) }
    }
}
