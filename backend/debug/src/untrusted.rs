//! Makes what comes from the guest safe to hand to an editor.

use serde_json::{Value, json};

use crate::sources::Sources;

const MAX_MESSAGE_CHARS: usize = 4000;

/// Editors show some messages as notifications, where a Markdown link can run a command.
pub fn message(text: &str) -> String {
    let printable = text.chars().filter(|&c| c == '\n' || !c.is_control());
    printable.take(MAX_MESSAGE_CHARS).collect::<String>().replace("](", "] (")
}

/// Replaces each source in `body` by its local file, and removes those that have none.
pub fn localise(body: &mut Value, sources: &Sources) {
    match body {
        Value::Array(items) => items.iter_mut().for_each(|item| localise(item, sources)),
        Value::Object(fields) => fields.retain(|key, value| match (key.as_str(), &*value) {
            ("source" | "location", _) => {
                let local = value["path"].as_str().and_then(|path| sources.local(path));
                let Some(path) = local else { return false };
                let name = path.file_name().unwrap_or_default().to_string_lossy();
                *value = json!({ "name": name, "path": path.to_string_lossy() });
                true
            }
            ("message", Value::String(text)) => {
                *value = message(text).into();
                true
            }
            // An error record can carry a URL.
            ("path" | "sources" | "error", _) => false,
            _ => {
                localise(value, sources);
                true
            }
        }),
        _ => {}
    }
}
