//! The Debug Adapter Protocol, towards the client and towards a debugger that speaks it.

pub mod client;
pub mod debugger;
mod framing;

use serde::Deserialize;
use serde_json::{Value, json};

/// Stops the next invocation that fails, where it fails. It works once.
pub const CATCH_FAILURE: &str = "grapnel/catchFailure";
/// Gives the event of the stopped invocation, as `{ "text": … }`.
pub const INVOCATION_EVENT: &str = "grapnel/invocationEvent";
/// Gives the stacks of all threads, as `{ "text": … }`.
pub const THREAD_DUMP: &str = "grapnel/threadDump";
/// Saves a core dump as the local directory `path`.
pub const SAVE_CORE: &str = "grapnel/saveCore";

/// Lambda's own limit is 6 MB.
pub const MAX_EVENT: usize = 32 << 20;

#[derive(Clone, Debug, Deserialize)]
pub struct Request {
    pub seq: i64,
    pub command: String,
    #[serde(default)]
    pub arguments: Value,
}

impl Request {
    /// Whether this is the Stop button, in either of its forms.
    pub fn is_stop(&self) -> bool {
        matches!(&*self.command, "disconnect" | "terminate")
    }
}

/// The body of a response, or why the request failed.
pub type Outcome = Result<Value, String>;

pub fn refusal(command: &str) -> String {
    match command {
        "launch" | "restart" => {
            "Grapnel never starts or restarts a function; use an \"attach\" request".to_owned()
        }
        THREAD_DUMP => {
            "this debugger makes no thread dumps; pause, and open the threads in the call stack".to_owned()
        }
        _ => format!("the request {command:?} is not supported here"),
    }
}

/// The objects in the array at `key`, if there is one. Writing to a field of anything else would panic.
pub fn items<'a>(parent: &'a mut Value, key: &str) -> impl Iterator<Item = &'a mut Value> {
    parent.get_mut(key).and_then(Value::as_array_mut).into_iter().flatten().filter(|item| item.is_object())
}

/// The hit at which a breakpoint first stops, if its `hitCondition` is written as `3` or `>= 3`.
pub fn first_hit(breakpoint: &Value) -> Option<u32> {
    breakpoint["hitCondition"].as_str()?.trim().trim_start_matches(">=").trim().parse().ok()
}

/// The response that refuses each of the breakpoints in `arguments`.
pub fn unverified(arguments: &Value, cause: &str) -> Value {
    let refused = json!({ "verified": false, "reason": "failed", "message": cause });
    json!({ "breakpoints": vec![refused; arguments["breakpoints"].as_array().map_or(0, Vec::len)] })
}
