//! The editor's end of the session.

use std::collections::VecDeque;

use anyhow::{Context, Result};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::sync::mpsc;

use crate::{framing, untrusted};

#[derive(Debug, Deserialize)]
pub struct Request {
    pub seq: i64,
    pub command: String,
    #[serde(default)]
    pub arguments: Value,
}

impl Request {
    /// Whether this is the Stop button, in either of its forms.
    pub fn is_stop(&self) -> bool {
        matches!(&*self.command, "disconnect" | "terminate")
    }
}

/// The body of a response, or why the request failed.
pub type Outcome = Result<Value, String>;

pub struct Client<W> {
    messages: mpsc::Receiver<Result<Value>>,
    backlog: VecDeque<Request>,
    output: W,
    seq: u64,
}

impl<W: AsyncWrite + Unpin> Client<W> {
    pub fn new(input: impl AsyncRead + Unpin + Send + 'static, output: W) -> Self {
        Self { messages: framing::messages(input), backlog: VecDeque::new(), output, seq: 0 }
    }

    /// The next request, or `None` at the end of input. Cancel-safe.
    pub async fn request(&mut self) -> Result<Option<Request>> {
        match self.backlog.pop_front() {
            Some(request) => Ok(Some(request)),
            None => self.receive().await,
        }
    }

    /// Waits for Stop or the end of input, and keeps other requests for later. Cancel-safe.
    pub async fn stop_request(&mut self) -> Result<Option<Request>> {
        loop {
            match self.receive().await? {
                Some(request) if !request.is_stop() => self.backlog.push_back(request),
                stop => return Ok(stop),
            }
        }
    }

    async fn receive(&mut self) -> Result<Option<Request>> {
        let message = self.messages.recv().await;
        let request = message.map(|message| anyhow::Ok(serde_json::from_value(message?)?));
        request.transpose().context("the client sent something that is no DAP request")
    }

    pub async fn respond(&mut self, request: &Request, outcome: Outcome) -> Result<()> {
        let mut response = json!({
            "type": "response",
            "request_seq": request.seq,
            "command": request.command,
            "success": outcome.is_ok(),
        });
        match outcome {
            Ok(Value::Null) => {}
            Ok(body) => response["body"] = body,
            Err(message) => response["message"] = untrusted::message(&message).into(),
        }
        self.send(response).await
    }

    pub async fn event(&mut self, event: &str, body: Value) -> Result<()> {
        self.send(json!({ "type": "event", "event": event, "body": body })).await
    }

    /// Shows a line in the debug console.
    pub async fn say(&mut self, text: &str) -> Result<()> {
        self.output("console", text).await
    }

    /// Shows a line where the user will see it.
    pub async fn alert(&mut self, text: &str) -> Result<()> {
        self.output("important", text).await
    }

    async fn output(&mut self, category: &str, line: &str) -> Result<()> {
        let output = format!("{}\n", untrusted::message(line));
        self.event("output", json!({ "category": category, "output": output })).await
    }

    async fn send(&mut self, mut message: Value) -> Result<()> {
        self.seq += 1;
        message["seq"] = self.seq.into();
        self.output.write_all(&framing::encode(&message)).await?;
        Ok(self.output.flush().await?)
    }
}
