//! The bridge between a Debug Adapter Protocol client and the debugger in a guest's overlay.

mod attach;
mod client;
mod debugger;
mod framing;
mod gdb;
mod session;
mod sources;
mod target;
mod untrusted;

use std::time::Duration;

use anyhow::Result;
use serde_json::{Value, json};
use tokio::io::{AsyncRead, AsyncWrite, DuplexStream};
use tokio::time::timeout;

use crate::client::{Client, Request};
use crate::debugger::Debugger;
pub use crate::debugger::last_words;
use crate::session::Session;

/// How long a client has to say `disconnect`, once it has been told that the session is over.
const FAREWELL_LIMIT: Duration = Duration::from_secs(5);

/// A process of the guest.
#[derive(Clone, Debug)]
pub struct Process {
    /// As the guest's first PID namespace sees it.
    pub pid: u32,
    pub name: String,
    pub command: Vec<String>,
    /// The program's path in the process's own root.
    pub executable: String,
    /// Whether this looks like the VM's function. Several processes may.
    pub function: bool,
}

/// The VM under debug. Both calls attach to it if need be, and their errors are fit to show.
pub trait Guest {
    fn processes(&self) -> impl Future<Output = Result<Vec<Process>>>;

    /// Runs `command` in the overlay, and returns its stdin and stdout. Shutting the stream down
    /// is end of input; the stream ends when the command has exited.
    fn start_debugger(&self, command: &[&str], debuggee: u32) -> impl Future<Output = Result<DuplexStream>>;
}

/// Serves one debug session to the client on `input` and `output`. However the session ends, the
/// debugger is told to detach. An error has been shown to the client already, if it is still there.
pub async fn bridge(
    input: impl AsyncRead + Unpin + Send + 'static,
    output: impl AsyncWrite + Unpin,
    guest: impl Guest,
) -> Result<()> {
    let mut client = Client::new(input, output);
    let mut debugger = None;
    let end = serve(&mut client, &guest, &mut debugger).await;
    let detached = detach(&mut debugger).await;
    match end {
        Ok(None) => detached,
        Ok(Some(stop)) => {
            let outcome = detached.as_ref().map(|()| Value::Null).map_err(|error| format!("{error:#}"));
            client.respond(&stop, outcome).await?;
            if stop.command == "terminate" {
                farewell(&mut client).await?;
            }
            detached
        }
        Err(error) => {
            // The first error is the one to report, also if the client has gone since.
            let _ = client.alert(&format!("Debugging is over: {error:#}.")).await;
            let _ = farewell(&mut client).await;
            Err(error)
        }
    }
}

/// Returns the client's Stop request, unanswered, or `None` at the end of its input.
async fn serve(
    client: &mut Client<impl AsyncWrite + Unpin>,
    guest: &impl Guest,
    slot: &mut Option<Debugger>,
) -> Result<Option<Request>> {
    let mut about_client = Value::Null;
    while let Some(request) = client.request().await? {
        let outcome = match &*request.command {
            _ if request.is_stop() => return Ok(Some(request)),
            "initialize" => {
                about_client = request.arguments.clone();
                Ok(gdb::capabilities())
            }
            "attach" => {
                let attached = tokio::select! {
                    attached = attach::attach(guest, &about_client, &request.arguments, slot) => attached,
                    stop = client.stop_request() => {
                        if let Ok(Some(_)) = stop {
                            client.respond(&request, Err("cancelled".to_owned())).await?;
                        }
                        return stop;
                    }
                };
                match (attached, slot.as_mut()) {
                    (Ok(attached), Some(debugger)) => {
                        client.say(&attached.greeting).await?;
                        client.respond(&request, Ok(Value::Null)).await?;
                        client.event("initialized", json!({})).await?;
                        let session = Session::new(client, debugger, attached.sources);
                        return session.run(attached.early_events).await;
                    }
                    (failed, _) => {
                        // Why the attach failed says more than a debugger that hangs on.
                        let _ = detach(slot).await;
                        failed.map(|_| Value::Null).map_err(|error| format!("{error:#}"))
                    }
                }
            }
            command => Err(refusal(command)),
        };
        client.respond(&request, outcome).await?;
    }
    Ok(None)
}

async fn detach(slot: &mut Option<Debugger>) -> Result<()> {
    match slot.take() {
        Some(debugger) => debugger.detach().await,
        None => Ok(()),
    }
}

async fn farewell(client: &mut Client<impl AsyncWrite + Unpin>) -> Result<()> {
    client.event("terminated", json!({})).await?;
    match timeout(FAREWELL_LIMIT, client.stop_request()).await {
        Ok(Ok(Some(stop))) => client.respond(&stop, Ok(Value::Null)).await,
        _ => Ok(()),
    }
}

fn refusal(command: &str) -> String {
    match command {
        "launch" | "restart" => {
            "Grapnel never starts or restarts a function; use an \"attach\" request".to_owned()
        }
        _ => format!("the request {command:?} is not supported here"),
    }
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
