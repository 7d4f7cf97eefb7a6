//! Makes what comes from the guest safe to hand to an editor.

use std::collections::BTreeSet;

use serde_json::{Value, json};

const MAX_MESSAGE_CHARS: usize = 4000;

/// Editors show some messages as notifications, where a Markdown link can run a command.
pub fn message(text: &str) -> String {
    let printable = text.chars().filter(|&c| c == '\n' || !c.is_control());
    printable.take(MAX_MESSAGE_CHARS).collect::<String>().replace("](", "] (")
}

/// The body that the editor gets, if it gets the event at all.
pub fn event(event: &str, mut body: Value) -> Option<Value> {
    let fields = body.as_object_mut()?;
    match event {
        "stopped" => _ = fields.get("reason")?.as_str()?,
        // The other categories make notifications and telemetry.
        "output" => _ = fields.insert("category".to_owned(), "console".into()),
        "breakpoint" if fields.get("reason")? == "changed" => {}
        "continued" | "thread" | "exited" | "invalidated" => {}
        // Its body could ask for a restart.
        "terminated" => fields.clear(),
        _ => return None,
    }
    Some(body)
}

/// The path of each source in `body`.
pub fn source_paths(body: &Value) -> BTreeSet<String> {
    let in_field = |(key, value): (&String, &Value)| match (key.as_str(), value["path"].as_str()) {
        ("source" | "location", path) => path.map(str::to_owned).into_iter().collect(),
        _ => source_paths(value),
    };
    match body {
        Value::Array(items) => items.iter().flat_map(source_paths).collect(),
        Value::Object(fields) => fields.iter().flat_map(in_field).collect(),
        _ => BTreeSet::new(),
    }
}

/// Replaces each source in `body` by what `source` makes of its path, or else removes it.
pub fn localise(body: &mut Value, source: &impl Fn(&str) -> Option<Value>) {
    match body {
        Value::Array(items) => items.iter_mut().for_each(|item| localise(item, source)),
        Value::Object(fields) => fields.retain(|key, value| match (key.as_str(), &*value) {
            ("source" | "location", _) => {
                value["path"].as_str().and_then(source).map(|known| *value = known).is_some()
            }
            ("message", Value::String(text)) => {
                *value = json!(message(text));
                true
            }
            // An error record can carry a URL.
            ("path" | "sources" | "error", _) => false,
            _ => {
                localise(value, source);
                true
            }
        }),
        _ => {}
    }
}
