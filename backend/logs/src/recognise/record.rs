//! Lays out Lambda's error records, and the stack traces in JSON log lines, for reading.

use std::fmt::Write;

use serde_json::Value;

use crate::text::printable;

/// How many of a line's braces are tried as the start of the JSON.
const MAX_STARTS: usize = 3;
const STACK_KEYS: [&str; 6] = ["stackTrace", "trace", "stack", "stacktrace", "stack_trace", "exc_info"];

pub struct Layout {
    /// Only a Lambda record has one.
    pub headline: Option<String>,
    pub text: String,
}

pub fn lay_out(line: &str) -> Option<Layout> {
    let (before, json) = line.match_indices('{').take(MAX_STARTS).find_map(|(start, _)| {
        let json = serde_json::Deserializer::from_str(&line[start..]).into_iter::<Value>().next()?.ok()?;
        Some((line[..start].trim(), json))
    })?;
    // A logger may have wrapped the error in an entry of its own.
    let mut candidates = [&json].into_iter().chain(json.as_object()?.values());
    let Some((record, title)) = candidates.clone().find_map(|value| Some((value, title(value)?))) else {
        let stack = candidates.find_map(stack)?;
        return Some(Layout { headline: None, text: printable(format!("{line}\n{stack}")) });
    };

    let mut text = format!("{before}\n");
    let mut errors = std::iter::successors(Some(record), |error| error.get("cause"));
    write_error(&mut text, errors.next()?);
    for cause in errors.filter(|cause| self::title(cause).is_some()) {
        text.push_str("Caused by: ");
        write_error(&mut text, cause);
    }
    if let Some(id) = json["requestId"].as_str().filter(|id| !id.is_empty()) {
        let _ = writeln!(text, "Request {id}");
    }
    let headline = printable(&title).trim().lines().next().map(String::from);
    Some(Layout { headline, text: printable(text.trim()) })
}

fn title(record: &Value) -> Option<String> {
    let parts = ["errorType", "errorMessage"].map(|key| record[key].as_str().filter(|part| !part.is_empty()));
    parts.into_iter().flatten().map(String::from).reduce(|class, message| format!("{class}: {message}"))
}

fn write_error(text: &mut String, error: &Value) {
    let (title, stack) = (title(error).unwrap_or_default(), stack(error).unwrap_or_default());
    // Node's stack starts with the title.
    if !stack.starts_with(&title) {
        let _ = writeln!(text, "{title}");
    }
    text.push_str(&stack);
}

fn stack(error: &Value) -> Option<String> {
    STACK_KEYS.iter().find_map(|key| match &error[key] {
        Value::String(lines) if lines.contains('\n') => Some(format!("{}\n", lines.trim_end())),
        Value::Array(frames) => Some(frames.iter().filter_map(frame).map(|line| line + "\n").collect()),
        _ => None,
    })
}

fn frame(frame: &Value) -> Option<String> {
    match frame.as_str().map(str::trim_end) {
        // Java's are bare.
        Some(call) if call.ends_with(')') && call.split(['(', ' ']).next()?.contains('.') => {
            Some(format!("    at {call}"))
        }
        Some(lines) => Some(lines.to_owned()),
        // Go's are objects.
        None => Some(format!(
            "    at {} ({}:{})",
            frame["label"].as_str()?,
            frame["path"].as_str()?,
            frame["line"]
        )),
    }
}
