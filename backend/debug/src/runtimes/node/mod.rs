//! JavaScript and TypeScript, under Node's own inspector.
//!
//! The inspector speaks the Chrome DevTools Protocol, so the editor needs a second client, such as
//! js-debug. That connects to our [`proxy`], and the DAP session only owns the attachment.

mod door;
mod guard;
mod inspector;
mod invocations;
mod proxy;
mod scripts;
mod source_maps;
mod urls;

use anyhow::{Context, Result};
use futures_util::{FutureExt, StreamExt, stream};
use serde_json::json;

use self::door::Door;
use self::inspector::Inspector;
use self::invocations::Invocations;
use self::proxy::Proxy;
use self::scripts::Scripts;
use super::Runtime;
use crate::dap::{CATCH_FAILURE, INVOCATION_EVENT, Outcome, Request, refusal, unverified};
use crate::debuggee::Debuggee;
use crate::editor::Editor;

pub const RUNTIME: Runtime = Runtime {
    name: "node",
    debugger: "inspector",
    recognises: |facts| facts.file_names().any(is_node),
    debug: |debuggee, editor| debug(debuggee, editor).boxed_local(),
};

/// The usher's, and the inspector's in the process.
const MEMORY_MIB: (u64, u64) = (2, 8);
/// The inspector sends an inline map as one message, and holds this many copies' worth to do so.
const INLINE_MAP_FACTOR: u64 = 11;
const MAX_SURVEY: usize = 8 << 20;

fn is_node(file: &str) -> bool {
    let unversioned = file.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.' || c == '-');
    matches!(unversioned, "node" | "nodejs" | "libnode.so")
}

async fn debug(debuggee: &Debuggee<'_>, editor: &Editor<'_>) -> Result<()> {
    debuggee.require_untraced()?;
    debuggee.require_lenient_seccomp().await?;
    let survey = debuggee.ask("scripts", &[debuggee.facts.task_root()], MAX_SURVEY).await?;
    let (deployed, inline_map_bytes) = serde_json::from_slice(&survey)?;
    require_memory(debuggee, inline_map_bytes)?;
    let scripts = Scripts::new(debuggee, editor, deployed);
    let door = Door::open().await?;
    let inspector = Inspector::open(debuggee.start_usher("inspect", &[]).await?).await?;
    let invocations = Invocations::new(&inspector, editor);

    editor.attached(json!({ "supportsFunctionBreakpoints": false })).await;
    editor.announce("grapnel/inspector", json!({ "url": door.url })).await;
    editor.say(&format!("One JavaScript debugger can connect to {}", door.url)).await;

    let requests = stream::repeat(()).then(|()| editor.request());
    let answering = requests.for_each_concurrent(None, async |request| {
        editor.respond(&request, answer(&request, &invocations).await).await;
    });
    let proxy = Proxy { inspector: &inspector, scripts: &scripts, invocations: &invocations };
    tokio::select! {
        end = inspector.run(|is_stopped| editor.note_stopped(is_stopped)) => end,
        end = async { proxy.serve(door.admit().await?).await } => end,
        () = answering => Ok(()),
    }
}

fn require_memory(debuggee: &Debuggee, inline_map_bytes: u64) -> Result<()> {
    let (beside, inside) = MEMORY_MIB;
    debuggee.require_memory("the inspector", beside, inside)?;
    let for_map = inline_map_bytes.saturating_mul(INLINE_MAP_FACTOR) >> 20;
    debuggee.require_memory("the inspector", beside, inside + for_map).with_context(|| {
        format!(
            "a script has {} MiB of source map inline, which a file beside it would spare",
            inline_map_bytes >> 20
        )
    })
}

async fn answer(request: &Request, invocations: &Invocations<'_>) -> Outcome {
    match &*request.command {
        CATCH_FAILURE => invocations.catch_failure().await,
        INVOCATION_EVENT => invocations.event().await,
        "threads" => Ok(json!({ "threads": [] })),
        "setBreakpoints" | "setFunctionBreakpoints" => {
            Ok(unverified(&request.arguments, "The JavaScript debugger sets this one."))
        }
        command => Err(refusal(command)),
    }
}

#[test]
fn knows_node_by_its_file_names() {
    assert!(["node", "nodejs", "node-22", "libnode.so.115"].into_iter().all(is_node));
    assert!(!["node_exporter", "rapid-client.node"].into_iter().any(is_node));
}
