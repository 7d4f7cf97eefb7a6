//! The connection to the debugger in the guest.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use serde_json::{Value, json};
use tokio::io::{AsyncWriteExt, DuplexStream};
use tokio::sync::mpsc;
use tokio::time::timeout;

use crate::client::Outcome;
use crate::framing;

const EXIT_LIMIT: Duration = Duration::from_secs(120);

const LAST_WORDS: &str = "lastWords";

/// What a [`crate::Guest`] may write at the end of a debugger's output, to tell the user why it ended.
pub fn last_words(reason: &str) -> Vec<u8> {
    framing::encode(&json!({ "type": "event", "event": LAST_WORDS, "body": reason }))
}

/// What a debugger may say. Its requests, such as `runInTerminal`, are not among them.
pub enum Message {
    Response { request: u64, outcome: Outcome },
    Event { event: String, body: Value },
}

pub struct Debugger {
    messages: mpsc::Receiver<Result<Value>>,
    requests: mpsc::UnboundedSender<Vec<u8>>,
    seq: u64,
}

impl Debugger {
    pub fn new(stream: DuplexStream) -> Self {
        let (input, mut output) = tokio::io::split(stream);
        // A task does the writing, so a debugger that stops reading cannot block Stop.
        let (requests, mut queue) = mpsc::unbounded_channel::<Vec<u8>>();
        tokio::spawn(async move {
            while let Some(request) = queue.recv().await {
                output.write_all(&request).await?;
            }
            output.shutdown().await
        });
        Self { messages: framing::messages(input), requests, seq: 0 }
    }

    /// Returns the number that the response will carry.
    pub fn send(&mut self, command: &str, arguments: &Value) -> u64 {
        self.seq += 1;
        let mut request = json!({ "type": "request", "seq": self.seq, "command": command });
        if arguments.is_object() {
            request["arguments"] = arguments.clone();
        }
        // If the debugger is gone, `receive` says so.
        let _ = self.requests.send(framing::encode(&request));
        self.seq
    }

    /// Fails when the debugger has gone. Cancel-safe.
    pub async fn receive(&mut self) -> Result<Message> {
        loop {
            let message =
                self.messages.recv().await.context(
                    "the debugger ended unexpectedly; the guest may be out of memory, or the VM gone",
                )?;
            let mut message = message.context("the debugger broke the protocol")?;
            let body = message["body"].take();
            if message["event"] == LAST_WORDS {
                bail!("the debugger has ended: {}", body.as_str().unwrap_or_default());
            }
            if let Some(event) = message["event"].as_str() {
                return Ok(Message::Event { event: event.to_owned(), body });
            }
            if let Some(request) = message["request_seq"].as_u64() {
                let outcome = match message["success"].as_bool() {
                    Some(true) => Ok(body),
                    _ => Err(message["message"].as_str().unwrap_or("failed").to_owned()),
                };
                return Ok(Message::Response { request, outcome });
            }
        }
    }

    /// Ends the debugger's input, at which it detaches, and waits until it has exited.
    pub async fn detach(self) -> Result<()> {
        let Self { mut messages, requests, .. } = self;
        drop(requests);
        let exit = async { while messages.recv().await.is_some() {} };
        timeout(EXIT_LIMIT, exit).await.context("the debugger did not detach in time")
    }
}
