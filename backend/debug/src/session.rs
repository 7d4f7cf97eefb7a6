//! An attached session: passes requests, responses and events along until one side ends.

use std::collections::HashMap;

use anyhow::Result;
use serde_json::{Value, json};
use tokio::io::AsyncWrite;

use crate::client::{Client, Request};
use crate::debugger::{Debugger, Message};
use crate::gdb::{self, Action};
use crate::sources::Sources;
use crate::untrusted;

pub struct Session<'a, W> {
    client: &'a mut Client<W>,
    debugger: &'a mut Debugger,
    sources: Sources,
    /// The client's requests, by the number that the debugger knows them by.
    pending: HashMap<u64, Request>,
}

impl<'a, W: AsyncWrite + Unpin> Session<'a, W> {
    pub fn new(client: &'a mut Client<W>, debugger: &'a mut Debugger, sources: Sources) -> Self {
        Self { client, debugger, sources, pending: HashMap::new() }
    }

    /// Starts with the events from `early`. Returns the client's Stop request, unanswered, or
    /// `None` at the end of its input.
    pub async fn run(mut self, early: Vec<(String, Value)>) -> Result<Option<Request>> {
        let end = self.relay(early).await;
        for request in self.pending.values() {
            // The client may be the side that has gone.
            let _ = self.client.respond(request, Err("cancelled".to_owned())).await;
        }
        end
    }

    async fn relay(&mut self, early: Vec<(String, Value)>) -> Result<Option<Request>> {
        for (event, body) in early {
            self.on_event(&event, body).await?;
        }
        loop {
            tokio::select! {
                request = self.client.request() => match request? {
                    Some(request) if !request.is_stop() => self.on_request(request).await?,
                    stop => return Ok(stop),
                },
                message = self.debugger.receive() => self.on_message(message?).await?,
            }
        }
    }

    async fn on_request(&mut self, request: Request) -> Result<()> {
        match gdb::request(&request, &self.sources) {
            Action::Answer(outcome) => self.client.respond(&request, outcome).await,
            Action::Forward(arguments) => {
                let seq = self.debugger.send(&request.command, &arguments);
                self.pending.insert(seq, request);
                Ok(())
            }
        }
    }

    async fn on_message(&mut self, message: Message) -> Result<()> {
        match message {
            Message::Event { event, body } => self.on_event(&event, body).await,
            Message::Response { request, outcome } => {
                let Some(request) = self.pending.remove(&request) else {
                    return Ok(());
                };
                let mut outcome = gdb::response(&request.command, outcome);
                if let Ok(body) = &mut outcome {
                    untrusted::localise(body, &self.sources);
                }
                let was_typed = request.command == "evaluate" && request.arguments["context"] == "repl";
                if was_typed
                    && let Err(cause) = &mut outcome
                    && cause.starts_with("No symbol")
                {
                    cause.push_str(" To step or set breakpoints, use the editor's controls.");
                }
                self.client.respond(&request, outcome).await?;
                // It may have been an assignment.
                if was_typed
                    && request.arguments["expression"].as_str().is_some_and(|line| line.contains('='))
                {
                    self.client.event("invalidated", json!({ "areas": ["variables"] })).await?;
                }
                Ok(())
            }
        }
    }

    async fn on_event(&mut self, event: &str, body: Value) -> Result<()> {
        if event == gdb::SOURCES_EVENT {
            let paths = body["paths"].as_array().into_iter().flatten();
            self.sources.learn(paths.filter_map(Value::as_str));
            if let Some(warning) = self.sources.warning() {
                self.client.say(warning).await?;
            }
        } else if let Some(mut body) = gdb::event(event, body) {
            untrusted::localise(&mut body, &self.sources);
            self.client.event(event, body).await?;
        }
        Ok(())
    }
}
