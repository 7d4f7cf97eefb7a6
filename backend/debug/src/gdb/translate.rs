//! Which requests and events pass between the client and gdb, and how they change on the way.

use std::path::Path;

use serde_json::{Value, json};

use super::console;
use crate::client::{Outcome, Request};
use crate::sources::Sources;

pub enum Action {
    /// Send the request to gdb, with these arguments.
    Forward(Value),
    Answer(Outcome),
}

pub fn request(request: &Request, sources: &Sources) -> Action {
    let mut arguments = request.arguments.clone();
    match &*request.command {
        "configurationDone" => return Action::Answer(Ok(Value::Null)),
        "setExceptionBreakpoints" => return Action::Answer(Ok(json!({ "breakpoints": [] }))),
        "setBreakpoints" => {
            let local = arguments["source"]["path"].as_str().unwrap_or_default();
            match sources.guest(Path::new(local)) {
                Ok(path) => arguments["source"] = json!({ "path": path }),
                Err(cause) => {
                    let unbound = json!({ "verified": false, "reason": "failed", "message": cause });
                    let all: Vec<_> = items(&mut arguments, "breakpoints").map(|_| &unbound).collect();
                    return Action::Answer(Ok(json!({ "breakpoints": all })));
                }
            }
            items(&mut arguments, "breakpoints").for_each(count_hits);
        }
        "setFunctionBreakpoints" | "setInstructionBreakpoints" => {
            items(&mut arguments, "breakpoints").for_each(count_hits);
        }
        "evaluate" if arguments.is_object() => {
            let line = arguments["expression"].as_str().unwrap_or_default();
            arguments["context"] = json!(match arguments["context"].as_str() {
                Some("repl") if console::is_command(line) => "repl",
                Some("hover") => "hover",
                _ => "watch",
            });
        }
        "continue" | "next" | "stepIn" | "stepOut" | "pause" | "threads" | "stackTrace" | "scopes"
        | "variables" | "setVariable" | "setExpression" | "disassemble" | "readMemory" => {}
        command => return Action::Answer(Err(crate::refusal(command))),
    }
    Action::Forward(arguments)
}

/// To the user, a hit count is the first hit to stop at; to gdb, the number of hits to ignore.
fn count_hits(breakpoint: &mut Value) {
    let Some(fields) = breakpoint.as_object_mut() else {
        return;
    };
    fields.retain(|_, value| *value != "");
    if let Some(Value::String(count)) = fields.get_mut("hitCondition")
        && let Ok(first) = count.trim().trim_start_matches(">=").trim().parse::<u32>()
    {
        *count = first.saturating_sub(1).to_string();
    }
}

pub fn response(command: &str, outcome: Outcome) -> Outcome {
    let mut body = match outcome {
        // A client's requests about a stop can cross with the resume that ends it.
        Err(message) if message == "notStopped" => match command {
            "stackTrace" => json!({ "stackFrames": [] }),
            "scopes" => json!({ "scopes": [] }),
            "variables" => json!({ "variables": [] }),
            "continue" => json!({ "allThreadsContinued": true }),
            _ => return Err("the function is running; pause it first".to_owned()),
        },
        outcome => outcome?,
    };
    // Clients open only the first scope.
    if let Some(scopes) = body.get_mut("scopes").and_then(Value::as_array_mut) {
        scopes.sort_by_key(|scope| scope["presentationHint"] != "locals");
    }
    // Clients fetch every cheap scope at each stop.
    for scope in items(&mut body, "scopes") {
        if matches!(scope["presentationHint"].as_str(), Some("registers" | "globals")) {
            scope["expensive"] = true.into();
        }
    }
    // Libraries keep no names for their private functions, so say which library it is.
    for frame in items(&mut body, "stackFrames").filter(|frame| frame["name"] == "???") {
        if let Some((_, library)) = frame["moduleId"].as_str().and_then(|id| id.rsplit_once('/')) {
            frame["name"] = format!("[{library}]").into();
        }
    }
    for breakpoint in items(&mut body, "breakpoints") {
        if breakpoint["reason"] == "pending" {
            breakpoint["message"] = "The program has no code for this, so far.".into();
        }
    }
    Ok(body)
}

/// The body that the client gets, if it gets the event at all.
pub fn event(event: &str, mut body: Value) -> Option<Value> {
    match event {
        "stopped" => match body["reason"].as_str()? {
            // A watch that calls a function would be evaluated again after this stop, for ever.
            "function call" => return None,
            "SIGSTOP" => body["reason"] = "pause".into(),
            signal if signal.starts_with("SIG") => {
                body["text"] = signal.to_owned().into();
                body["reason"] = "exception".into();
            }
            _ => {}
        },
        "output" => {
            let text = body["output"].as_str()?.trim_end();
            // The rest of what gdb prints repeats what the editor shows.
            let wanted = body["category"] == "console" || text.starts_with("Error in testing");
            return wanted.then(|| json!({ "category": "console", "output": format!("{text}\n") }));
        }
        "breakpoint" if body["reason"] == "changed" => {}
        "thread" | "exited" => {}
        // Its body could ask for a restart.
        "terminated" => body = json!({}),
        _ => return None,
    }
    Some(body)
}

fn items<'a>(parent: &'a mut Value, key: &str) -> impl Iterator<Item = &'a mut Value> {
    parent.get_mut(key).and_then(Value::as_array_mut).into_iter().flatten()
}
