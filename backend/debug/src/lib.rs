//! The bridge between a Debug Adapter Protocol client and a debugger in the guest.
//!
//! A [`session`] does what all languages have in common. One module in [`runtimes`] does the rest,
//! between the [`debuggee`] and the [`editor`].

mod attach;
mod cores;
mod dap;
mod debuggee;
mod editor;
mod guest;
mod profile;
mod runtimes;
mod session;
mod sources;
mod symbols;
mod target;
mod untrusted;

use std::time::Duration;

use anyhow::Result;
use serde_json::{Value, json};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::time::timeout;

pub use crate::cores::{SavedCore, save_core};
use crate::dap::client::Client;
use crate::dap::{Request, refusal};
pub use crate::guest::{Guest, Overview, Pipe, Process};
pub use crate::profile::profile;
use crate::session::End;
pub use crate::sources::locate;
pub use crate::target::choose as choose_process;

/// How long a client has to say `disconnect`, once it has been told that the session is over.
const FAREWELL_LIMIT: Duration = Duration::from_secs(5);

/// Serves one debug session to the client on `input` and `output`. However the session ends, the
/// debugger detaches. An error has been shown to the client already, if it is still there.
pub async fn bridge(
    input: impl AsyncRead + Unpin + Send + 'static,
    output: impl AsyncWrite + Unpin,
    guest: &dyn Guest,
) -> Result<()> {
    let (client, writing) = Client::new(input, output);
    let serving = async move {
        let end = serve(&client, guest).await;
        match &end {
            Ok(None) => {}
            Ok(Some(stop)) => {
                client.respond(stop, Ok(Value::Null)).await;
                if stop.command == "terminate" {
                    farewell(&client).await;
                }
            }
            Err(error) => {
                client.alert(&format!("Debugging is over: {error:#}.")).await;
                farewell(&client).await;
            }
        }
        end.map(drop)
    };
    // A client that has gone needs no answer.
    tokio::join!(serving, writing).0
}

/// Returns the client's Stop request, unanswered, or `None` at the end of its input.
async fn serve(client: &Client, guest: &dyn Guest) -> Result<Option<Request>> {
    let mut about_client = Value::Null;
    while let Some(request) = client.request().await? {
        match &*request.command {
            _ if request.is_stop() => return Ok(Some(request)),
            "initialize" => {
                about_client = request.arguments.clone();
                client.respond(&request, Ok(usual_capabilities())).await;
            }
            "attach" => {
                if let End::Stopped(stop) = attach(client, guest, &about_client, &request).await? {
                    return Ok(stop);
                }
            }
            command => client.respond(&request, Err(refusal(command))).await,
        }
    }
    Ok(None)
}

async fn attach(client: &Client, guest: &dyn Guest, about_client: &Value, request: &Request) -> Result<End> {
    let mut backlog = Vec::new();
    let (cause, end) = tokio::select! {
        plan = attach::plan(guest, about_client, &request.arguments) => match plan {
            Ok(plan) => return session::run(client, request, plan, backlog).await,
            Err(error) => (format!("{error:#}"), End::Refused),
        },
        stop = stop_request(client, &mut backlog) => ("cancelled".to_owned(), End::Stopped(stop?)),
    };
    client.respond(request, Err(cause)).await;
    Ok(end)
}

/// Waits for Stop or the end of input, and keeps other requests for later.
async fn stop_request(client: &Client, backlog: &mut Vec<Request>) -> Result<Option<Request>> {
    loop {
        match client.request().await? {
            Some(request) if !request.is_stop() => backlog.push(request),
            stop => return Ok(stop),
        }
    }
}

async fn farewell(client: &Client) {
    client.event("terminated", json!({})).await;
    if let Ok(Ok(Some(stop))) = timeout(FAREWELL_LIMIT, stop_request(client, &mut Vec::new())).await {
        client.respond(&stop, Ok(Value::Null)).await;
    }
}

/// The client asks before it has said which process to debug. A runtime amends these later.
fn usual_capabilities() -> Value {
    json!({
        "supportsConfigurationDoneRequest": true,
        "supportsConditionalBreakpoints": true,
        "supportsHitConditionalBreakpoints": true,
        "supportsFunctionBreakpoints": true,
        "supportsLogPoints": true,
        "supportsEvaluateForHovers": true,
        "supportsSetVariable": true,
        "supportsDelayedStackTraceLoading": true,
    })
}

/// The same cases in every run.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    proptest::test_runner::Config {
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    }
}
