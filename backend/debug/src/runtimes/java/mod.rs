//! Java on HotSpot: breakpoints where the JVM was started with JDWP, and snapshot points elsewhere.

mod breakpoint;
mod expression;
mod jdwp;
mod snapshots;
mod source_files;

use anyhow::{Result, ensure};
use futures_util::FutureExt;
use grapnel_wire::Facts;
use serde_json::{Value, json};

use self::source_files::SourceFiles;
use super::Runtime;
use crate::debuggee::Debuggee;
use crate::editor::Editor;

pub const RUNTIME: Runtime = Runtime {
    name: "java",
    debugger: "the Java debugger",
    recognises: is_jvm,
    debug: |debuggee, editor| debug(debuggee, editor, has(&debuggee.facts, "libjdwp.so")).boxed_local(),
};

/// For a user who must not stop the function, even though JDWP could.
pub const SNAPSHOTS: Runtime = Runtime {
    name: "snapshots",
    debug: |debuggee, editor| debug(debuggee, editor, false).boxed_local(),
    ..RUNTIME
};

fn is_jvm(facts: &Facts) -> bool {
    has(facts, "libjvm.so")
}

fn has(facts: &Facts, library: &str) -> bool {
    facts.file_names().any(|name| name.starts_with(library))
}

async fn debug(debuggee: &Debuggee<'_>, editor: &Editor<'_>, with_jdwp: bool) -> Result<()> {
    ensure!(
        !has(&debuggee.facts, "libj9vm"),
        "it runs on OpenJ9, and only HotSpot is supported; deploy it on OpenJDK, Corretto or Temurin"
    );
    let files = SourceFiles::find(debuggee).await?;
    if files.is_empty() {
        editor.say("The workspace has no Java file. Open the function's folder, or set \"sourceMap\".").await;
    }
    if with_jdwp {
        jdwp::debug(debuggee, editor, &files).await
    } else {
        snapshots::debug(debuggee, editor, &files).await
    }
}

fn capabilities() -> Value {
    json!({ "supportsFunctionBreakpoints": false, "supportsSetVariable": false })
}

/// The answer to `setFunctionBreakpoints`, which an editor may send before it hears of our capabilities.
fn no_function_breakpoints(arguments: &Value) -> Value {
    crate::dap::unverified(arguments, "Java has line breakpoints only.")
}

/// `com.example.Cart$Item` gives `Cart$Item`.
fn simple_name(class: &str) -> &str {
    class.rsplit('.').next().unwrap_or(class)
}
