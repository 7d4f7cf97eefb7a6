//! What may pass between the JavaScript debugger and the inspector.
//!
//! js-debug trusts its target: it opens the files and fetches the maps that scripts name, attaches
//! to the targets that events announce, and on Terminate kills the local process with the target's pid.

use serde_json::{Map, Value};

use crate::untrusted;

const DOMAINS: [&str; 2] = ["Debugger.", "Runtime."];

/// `Debugger.scriptParsed` passes as [`script`] makes it.
const EVENTS: [&str; 8] = [
    "Debugger.breakpointResolved",
    "Debugger.paused",
    "Debugger.resumed",
    "Runtime.consoleAPICalled",
    "Runtime.exceptionRevoked",
    "Runtime.exceptionThrown",
    "Runtime.executionContextCreated",
    "Runtime.executionContextDestroyed",
];

const SCRIPT_FIELDS: [&str; 9] = [
    "scriptId",
    "startLine",
    "startColumn",
    "endLine",
    "endColumn",
    "executionContextId",
    "hash",
    "isModule",
    "length",
];

/// In js-debug's expressions that ask for the pid, and that put its bootloader into child processes.
const UNWANTED_EXPRESSIONS: [&str; 2] = ["processId: process.pid", "VSCODE_INSPECTOR_OPTIONS"];

pub fn allows_call(method: &str, params: &Value) -> bool {
    let expression = params["expression"].as_str().unwrap_or_default();
    DOMAINS.iter().any(|domain| method.starts_with(domain))
        && !UNWANTED_EXPRESSIONS.iter().any(|unwanted| expression.contains(unwanted))
}

pub fn allows_event(method: &str) -> bool {
    EVENTS.contains(&method)
}

/// The parameters of `Debugger.scriptParsed`, with a URL and a map of our making.
pub fn script(parsed: &Value, url: String, map_url: Option<String>) -> Value {
    let field = |name: &&str| Some(((*name).to_owned(), parsed.get(name)?.clone()));
    let mut fields: Map<_, _> = SCRIPT_FIELDS.iter().filter_map(field).collect();
    fields.insert("url".to_owned(), url.into());
    fields.insert("sourceMapURL".to_owned(), map_url.unwrap_or_default().into());
    fields.into()
}

/// Replaces each URL in a result or an event by what `show` makes of it.
pub fn scrub(body: &mut Value, show: &impl Fn(&str) -> String) {
    match body {
        Value::Array(items) => items.iter_mut().for_each(|item| scrub(item, show)),
        Value::Object(fields) => fields.retain(|key, value| {
            match (key.as_str(), &mut *value) {
                ("sourceMapURL", _) => return false,
                ("url", url) => *url = show(url.as_str().unwrap_or_default()).into(),
                // The program's own data, where a URL is only text.
                ("value", Value::Object(data)) => drop(data.remove("processId")),
                ("value", _) => {}
                ("exceptionDetails", details) => {
                    defuse(details);
                    scrub(details, show);
                }
                (_, other) => scrub(other, show),
            }
            true
        }),
        _ => {}
    }
}

/// js-debug shows some exceptions as notifications.
fn defuse(details: &mut Value) {
    match details {
        Value::String(text) => *text = untrusted::message(text),
        Value::Array(items) => items.iter_mut().for_each(defuse),
        Value::Object(fields) => fields.values_mut().for_each(defuse),
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn other_targets_and_local_effects_are_kept_out() {
        for event in ["Target.targetCreated", "NodeWorker.attachedToWorker", "Runtime.inspectRequested"] {
            assert!(!allows_event(event));
        }
        assert!(!allows_event("Debugger.scriptFailedToParse"));
        assert!(!allows_call("NodeWorker.enable", &json!({})));
        assert!(!allows_call("Runtime.evaluate", &json!({ "expression": "({ processId: process.pid })" })));
        assert!(allows_call("Runtime.evaluate", &json!({ "expression": "process.pid" })));
    }

    #[test]
    fn a_script_keeps_nothing_that_names_a_place() {
        let parsed = json!({
            "scriptId": "7",
            "url": "file:///home/u/secret",
            "embedderName": "/home/u/secret",
            "sourceMapURL": "http://example.invalid/map",
            "scriptLanguage": "WebAssembly",
            "debugSymbols": { "externalURL": "http://example.invalid/dwarf" },
        });
        let expected = json!({ "scriptId": "7", "url": "ours", "sourceMapURL": "" });
        assert_eq!(script(&parsed, "ours".into(), None), expected);
    }

    #[test]
    fn urls_are_replaced_except_in_the_programs_data() {
        let mut body = json!({
            "callFrames": [{ "url": "a" }, { "url": ["b"] }],
            "data": { "sourceMapURL": "c" },
            "exceptionDetails": { "exception": { "description": "[x](command:y)" } },
            "result": { "value": { "url": "d", "processId": 1 } },
        });
        scrub(&mut body, &|url| format!("<{url}>"));
        let expected = json!({
            "callFrames": [{ "url": "<a>" }, { "url": "<>" }],
            "data": {},
            "exceptionDetails": { "exception": { "description": "[x] (command:y)" } },
            "result": { "value": { "url": "d" } },
        });
        assert_eq!(body, expected);
    }
}
