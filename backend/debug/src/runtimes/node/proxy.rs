//! Passes messages between the JavaScript debugger and the inspector, through the [`guard`].

use std::cell::Cell;

use anyhow::{Context, Result};
use futures_util::stream::{FuturesUnordered, SplitSink};
use futures_util::{FutureExt, SinkExt, Stream, StreamExt};
use serde_json::{Value, json};
use tokio::net::TcpStream;
use tokio::sync::Mutex;
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::{self, Message};

use super::guard;
use super::inspector::{Incoming, Inspector, MAX_MESSAGE, object, parse};
use super::invocations::Invocations;
use super::scripts::Scripts;
use crate::dap::Outcome;
use crate::untrusted;

/// JSON-RPC's code for a server's own errors.
const SERVER_ERROR: i32 = -32000;

pub struct Proxy<'a> {
    pub inspector: &'a Inspector,
    pub scripts: &'a Scripts<'a>,
    pub invocations: &'a Invocations<'a>,
}

struct Debugger {
    sink: Mutex<SplitSink<WebSocketStream<TcpStream>, Message>>,
    /// The inspector is listing the scripts that it has.
    is_enabling: Cell<bool>,
}

impl Proxy<'_> {
    /// Returns when the debugger leaves.
    pub async fn serve(&self, socket: WebSocketStream<TcpStream>) -> Result<()> {
        let (sink, calls) = socket.split();
        let debugger = Debugger { sink: Mutex::new(sink), is_enabling: Cell::new(false) };
        tokio::select! {
            end = self.pass_calls(calls, &debugger) => end,
            end = self.pass_answers(&debugger) => end,
        }
    }

    async fn pass_calls(
        &self,
        mut calls: impl Stream<Item = tungstenite::Result<Message>> + Unpin,
        debugger: &Debugger,
    ) -> Result<()> {
        let mut errands = FuturesUnordered::new();
        loop {
            let text = tokio::select! {
                Some(()) = errands.next() => continue,
                message = calls.next() => match message {
                    Some(Ok(Message::Text(text))) => text,
                    Some(Ok(_)) => continue,
                    _ => return Ok(()),
                },
            };
            let mut call = object(parse(&text).context("the JavaScript debugger sent no JSON")?);
            let (id, mut params) = (call["id"].take(), object(call["params"].take()));
            let method = call["method"].as_str().unwrap_or_default();
            match method {
                _ if !guard::allows_call(method, &params) => {
                    debugger.respond(id, Err(format!("Grapnel does not pass on this {method}"))).await;
                    continue;
                }
                "Debugger.enable" => debugger.is_enabling.set(true),
                "Debugger.setPauseOnExceptions" => self.invocations.merge_exception_state(&mut params),
                "Debugger.setBreakpointByUrl" => {
                    let compare =
                        |name: String| async move { self.scripts.compare(&name).await }.boxed_local();
                    errands.extend(self.scripts.aim(&mut params).into_iter().map(compare));
                }
                "Debugger.getScriptSource" if let Some(source) = self.scripts.large_source(&params) => {
                    errands.push(source.then(|source| debugger.respond(id, source)).boxed_local());
                    continue;
                }
                _ => {}
            }
            self.inspector.forward(id, method, params);
        }
    }

    async fn pass_answers(&self, debugger: &Debugger) -> Result<()> {
        let show = |url: &str| self.scripts.show(url);
        let (mut batch, mut batch_bytes) = (Vec::new(), 0);
        loop {
            let incoming = match self.inspector.next().await {
                (Incoming::Event { method, params }, size) if method == "Debugger.scriptParsed" => {
                    batch.push(params);
                    batch_bytes += size;
                    let more_follow = debugger.is_enabling.get() || self.inspector.has_backlog();
                    if more_follow && batch_bytes < MAX_MESSAGE {
                        continue;
                    }
                    None
                }
                (other, _) => Some(other),
            };
            self.announce(&std::mem::take(&mut batch), debugger).await?;
            batch_bytes = 0;
            match incoming {
                Some(Incoming::Event { method, mut params }) if guard::allows_event(&method) => {
                    if method == "Debugger.paused" {
                        self.invocations.note_stop(&mut params).await;
                    }
                    guard::scrub(&mut params, &show);
                    debugger.send(json!({ "method": method, "params": params })).await;
                }
                Some(Incoming::Response { id, method, mut outcome }) => {
                    if method == "Debugger.enable" {
                        debugger.is_enabling.set(false);
                        self.invocations.note_enabled();
                    }
                    outcome.iter_mut().for_each(|result| guard::scrub(result, &show));
                    debugger.respond(id, outcome).await;
                }
                _ => {}
            }
        }
    }

    async fn announce(&self, batch: &[Value], debugger: &Debugger) -> Result<()> {
        if !batch.is_empty() {
            let (scripts, ()) = tokio::join!(self.scripts.announce(batch), self.invocations.watch(batch));
            for params in scripts? {
                debugger.send(json!({ "method": "Debugger.scriptParsed", "params": params })).await;
            }
        }
        Ok(())
    }
}

impl Debugger {
    async fn respond(&self, id: Value, outcome: Outcome) {
        let error = |cause: String| json!({ "code": SERVER_ERROR, "message": untrusted::message(&cause) });
        self.send(match outcome {
            Ok(result) => json!({ "id": id, "result": result }),
            Err(cause) => json!({ "id": id, "error": error(cause) }),
        })
        .await;
    }

    /// If the debugger has left, reading says so.
    async fn send(&self, message: Value) {
        let _ = self.sink.lock().await.send(message.to_string().into()).await;
    }
}
