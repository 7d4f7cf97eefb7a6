//! One session, from the client's `attach` until one side ends it.

use std::time::Duration;

use anyhow::{Result, anyhow};
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use serde_json::{Value, json};
use tokio::time::{sleep, sleep_until};

use crate::attach::Plan;
use crate::cores;
use crate::dap::client::Client;
use crate::dap::{
    CATCH_FAILURE, INVOCATION_EVENT, Request, SAVE_CORE, THREAD_DUMP, first_hit, items, refusal, unverified,
};
use crate::editor::{Editor, State};

/// Reading a large program's symbols takes minutes in an emulated guest.
const ATTACH_LIMIT: Duration = Duration::from_secs(300);

const FOR_THE_RUNTIME: &[&str] = &[
    "setFunctionBreakpoints",
    "setInstructionBreakpoints",
    "continue",
    "next",
    "stepIn",
    "stepOut",
    "pause",
    "threads",
    "stackTrace",
    "scopes",
    "variables",
    "setVariable",
    "setExpression",
    "evaluate",
    "completions",
    "exceptionInfo",
    "disassemble",
    "readMemory",
    CATCH_FAILURE,
    INVOCATION_EVENT,
    THREAD_DUMP,
    SAVE_CORE,
];

pub enum End {
    /// With the client's Stop request, unanswered, or `None` at the end of its input.
    Stopped(Option<Request>),
    /// The client's `attach` has been refused, and it may try another.
    Refused,
}

/// `backlog` holds the requests that came after `attach`. However this ends, the debugger detaches.
pub async fn run(client: &Client, attach: &Request, plan: Plan<'_>, backlog: Vec<Request>) -> Result<End> {
    let Plan { debuggee, runtime } = plan;
    let editor = Editor::new(client, &debuggee, attach, runtime.debugger);
    // Dropping the runtime's future is what detaches, so a Stop and a crash take the same path.
    let end = tokio::select! {
        stop = serve(client, &editor, backlog) => stop,
        over = (runtime.debug)(&debuggee, &editor) => over.and(Err(anyhow!("the debugger has ended"))),
        late = watch_the_clock(&editor, debuggee.stop_limit) => Err(late),
    };
    editor.cancel_unanswered().await;
    let detached = debuggee.detached().await;
    let was_attached = *editor.state.borrow() != State::Attaching;
    match end {
        Ok(stop) => {
            if !was_attached {
                client.respond(attach, Err("cancelled".to_owned())).await;
            }
            detached.map(|()| End::Stopped(stop))
        }
        Err(error) if was_attached => Err(error),
        Err(error) => {
            let cause = format!("cannot debug {debuggee}: {error:#}");
            client.respond(attach, Err(cause)).map(|()| Ok(End::Refused)).await
        }
    }
}

/// Answers what needs no debugger, and hands the rest to the runtime.
async fn serve(client: &Client, editor: &Editor<'_>, mut backlog: Vec<Request>) -> Result<Option<Request>> {
    let (mut errands, mut states) = (FuturesUnordered::new(), editor.state.subscribe());
    loop {
        // Sources are not known before then.
        let is_attached = *states.borrow_and_update() != State::Attaching;
        if is_attached {
            errands.extend(backlog.drain(..).map(|request| dispatch(editor, request)));
        }
        tokio::select! {
            biased;
            Some(()) = errands.next() => {}
            _ = states.changed(), if !is_attached => {}
            () = client.gone() => return Ok(None),
            request = client.request() => match request? {
                Some(request) if !request.is_stop() => backlog.push(request),
                stop => return Ok(stop),
            },
        }
    }
}

async fn dispatch(editor: &Editor<'_>, mut request: Request) {
    editor.expect_answer(&request);
    let outcome = match &*request.command {
        "configurationDone" => Ok(Value::Null),
        "setExceptionBreakpoints" => Ok(json!({ "breakpoints": [] })),
        SAVE_CORE if !editor.debuggee.has_core_saver.get() => {
            cores::answer(editor.debuggee, None, &request.arguments).await
        }
        "source" => editor.deployed.content(&request.arguments).await,
        "setBreakpoints" => match editor.deployed.guest_path(&request.arguments["source"]) {
            Ok(path) => {
                request.arguments["source"] = json!({ "path": path });
                tidy_breakpoints(&mut request.arguments);
                let is_set = items(&mut request.arguments, "breakpoints").next().is_some();
                editor.enqueue(request);
                if is_set && let Some(warning) = editor.deployed.difference(&path).await {
                    editor.alert(&warning).await;
                }
                return;
            }
            Err(cause) => Ok(unverified(&request.arguments, &cause)),
        },
        command if FOR_THE_RUNTIME.contains(&command) => {
            if !request.arguments.is_object() {
                request.arguments = json!({});
            }
            tidy_breakpoints(&mut request.arguments);
            return editor.enqueue(request);
        }
        command => Err(refusal(command)),
    };
    editor.respond(&request, outcome).await;
}

fn tidy_breakpoints(arguments: &mut Value) {
    for breakpoint in items(arguments, "breakpoints") {
        // Debuggers disagree on what a bare number means.
        if let Some(first) = first_hit(breakpoint) {
            breakpoint["hitCondition"] = format!(">= {first}").into();
        }
        // Editors send a condition that the user has cleared as an empty one.
        breakpoint.as_object_mut().into_iter().for_each(|fields| fields.retain(|_, value| *value != ""));
    }
}

/// Returns when the attach, or a stop, has taken too long.
async fn watch_the_clock(editor: &Editor<'_>, stop_limit: Option<Duration>) -> anyhow::Error {
    let mut states = editor.state.subscribe();
    loop {
        let state = *states.borrow_and_update();
        let overdue = async {
            match (state, stop_limit) {
                (State::Attaching, _) => {
                    sleep(ATTACH_LIMIT).await;
                    anyhow!("the debugger did not answer within {ATTACH_LIMIT:?}")
                }
                (State::StoppedSince(since), Some(limit)) if let Some(end) = since.checked_add(limit) => {
                    sleep_until(end.into()).await;
                    anyhow!("the function was stopped for {limit:?}, the operator's limit, so it was resumed")
                }
                _ => std::future::pending().await,
            }
        };
        tokio::select! {
            late = overdue => return late,
            _ = states.changed() => {}
        }
    }
}
