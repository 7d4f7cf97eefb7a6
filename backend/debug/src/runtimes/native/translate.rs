//! Which requests and events pass between the client and gdb, and how they change on the way.

use serde_json::{Value, json};

use super::console;
use crate::dap::{INVOCATION_EVENT, Outcome, THREAD_DUMP, first_hit, items, refusal};

/// The arguments that gdb gets.
pub fn request(command: &str, mut arguments: Value) -> Outcome {
    match command {
        "setBreakpoints" | "setFunctionBreakpoints" | "setInstructionBreakpoints" => {
            for breakpoint in items(&mut arguments, "breakpoints") {
                // gdb takes the number of hits to ignore.
                if let Some(first) = first_hit(breakpoint) {
                    breakpoint["hitCondition"] = first.saturating_sub(1).to_string().into();
                }
            }
        }
        "evaluate" => {
            let line = arguments["expression"].as_str().unwrap_or_default();
            arguments["context"] = json!(match arguments["context"].as_str() {
                Some("repl") if console::is_command(line) => "repl",
                Some("hover") => "hover",
                _ => "watch",
            });
        }
        "completions" | "exceptionInfo" | THREAD_DUMP => return Err(refusal(command)),
        INVOCATION_EVENT => {
            return Err(
                "gdb knows of no runtime client that keeps the event; look at the handler's arguments"
                    .to_owned(),
            );
        }
        _ => {}
    }
    Ok(arguments)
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
    // gdb lists the newest first.
    if let Some(threads) = body.get_mut("threads").and_then(Value::as_array_mut) {
        threads.sort_by_key(|thread| thread["id"].as_u64());
    }
    // A core's have none.
    for thread in items(&mut body, "threads").filter(|thread| thread["name"].is_null()) {
        thread["name"] = format!("Thread {}", thread["id"]).into();
    }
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
            reason if let Some(cause) = reason.strip_prefix("failure: ") => {
                body["text"] = cause.to_owned().into();
                body["reason"] = "exception".into();
            }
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
        // gdb also resumes to call a function in an expression, and would clear the editor's stack.
        "continued" | "invalidated" => return None,
        _ => {}
    }
    Some(body)
}
