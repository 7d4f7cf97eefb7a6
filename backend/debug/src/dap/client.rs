//! The connection to the client.

use anyhow::{Context, Result};
use serde_json::{Value, json};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::sync::{Mutex, mpsc};

use super::{Outcome, Request, framing};
use crate::untrusted;

/// Each method is cancel-safe.
pub struct Client {
    incoming: Mutex<mpsc::Receiver<Result<Value>>>,
    outgoing: mpsc::Sender<Value>,
}

impl Client {
    /// The future does the writing, and ends after the client has been dropped.
    pub fn new(
        input: impl AsyncRead + Unpin + Send + 'static,
        mut output: impl AsyncWrite + Unpin,
    ) -> (Self, impl Future<Output = Result<()>>) {
        let (outgoing, mut queue) = mpsc::channel::<Value>(1);
        let writing = async move {
            for seq in 1u64.. {
                let Some(mut message) = queue.recv().await else { break };
                message["seq"] = seq.into();
                output.write_all(&framing::encode(&message)).await?;
                output.flush().await?;
            }
            Ok(())
        };
        (Self { incoming: Mutex::new(framing::messages(input)), outgoing }, writing)
    }

    /// The next request, or `None` at the end of input.
    pub async fn request(&self) -> Result<Option<Request>> {
        let message = self.incoming.lock().await.recv().await;
        let request = message.map(|message| anyhow::Ok(serde_json::from_value(message?)?));
        request.transpose().context("the client sent something that is no DAP request")
    }

    pub async fn respond(&self, request: &Request, outcome: Outcome) {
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
        self.send(response).await;
    }

    pub async fn event(&self, event: &str, body: Value) {
        self.send(json!({ "type": "event", "event": event, "body": body })).await;
    }

    /// Shows a line in the debug console.
    pub async fn say(&self, text: &str) {
        self.output("console", text).await;
    }

    /// Shows a line where the user will see it.
    pub async fn alert(&self, text: &str) {
        self.output("important", text).await;
    }

    async fn output(&self, category: &str, line: &str) {
        let output = format!("{}\n", untrusted::message(line));
        self.event("output", json!({ "category": category, "output": output })).await;
    }

    /// Completes when nobody reads our output any more.
    pub async fn gone(&self) {
        self.outgoing.closed().await;
    }

    async fn send(&self, message: Value) {
        let _ = self.outgoing.send(message).await;
    }
}
