//! The connection to a debugger in the guest that speaks DAP, and the relay between it and the editor.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;

use anyhow::{Context, Result, ensure};
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use serde_json::{Value, json};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::sync::{Mutex, mpsc, oneshot};

use super::{Outcome, framing};
use crate::editor::Editor;

/// With events of this weight in hand we read no more, unless we wait for a response.
const BUSY: usize = 1 << 20;
const FLOODED: usize = 32 << 20;
/// What even an empty event weighs.
const EVENT_BYTES: usize = 4 << 10;

/// What is particular to one debugger. Calls overlap, and start in the order of their messages.
pub trait Dialect {
    /// Leaves the function running, and gives the capabilities that differ from the usual.
    async fn attach(&self) -> Result<Value>;

    async fn request(&self, command: &str, arguments: Value) -> Outcome;

    /// Gives the body that the editor gets, if it gets the event at all.
    async fn event(&self, event: &str, body: Value) -> Option<Value>;
}

/// Dropping it ends the debugger's input.
pub struct Debugger {
    messages: Mutex<mpsc::Receiver<Result<Value>>>,
    requests: mpsc::UnboundedSender<Vec<u8>>,
    seq: Cell<u64>,
    waiting: RefCell<HashMap<u64, oneshot::Sender<Outcome>>>,
}

impl Debugger {
    pub fn new(stream: impl AsyncRead + AsyncWrite + Send + 'static) -> Self {
        let (input, mut output) = tokio::io::split(stream);
        let (requests, mut queue) = mpsc::unbounded_channel::<Vec<u8>>();
        tokio::spawn(async move {
            while let Some(request) = queue.recv().await {
                output.write_all(&request).await?;
            }
            output.shutdown().await
        });
        let messages = Mutex::new(framing::messages(input));
        Self { messages, requests, seq: Cell::new(0), waiting: RefCell::default() }
    }

    /// Sends the request at once. Its response comes only while [`Self::relay`] runs.
    pub fn call(&self, command: &str, arguments: Value) -> impl Future<Output = Outcome> + use<> {
        self.seq.update(|seq| seq + 1);
        let mut request = json!({ "type": "request", "seq": self.seq.get(), "command": command });
        if arguments.is_object() {
            request["arguments"] = arguments;
        }
        let (responder, response) = oneshot::channel();
        self.waiting.borrow_mut().insert(self.seq.get(), responder);
        // If the debugger is gone, `relay` says so.
        let _ = self.requests.send(framing::encode(&request));
        response.map(|outcome| outcome.unwrap_or_else(|_| Err("cancelled".to_owned())))
    }

    /// Attaches, and then passes messages along. Returns only with an error.
    pub async fn relay(&self, editor: &Editor<'_>, dialect: &impl Dialect) -> Result<()> {
        let mut messages = self.messages.lock().await;
        let in_hand = &Cell::new(0);
        let mut work = FuturesUnordered::new();
        work.push(async { editor.attached(dialect.attach().await?).map(Ok).await }.boxed_local());
        loop {
            ensure!(in_hand.get() < FLOODED, "the debugger sends more than the editor can take");
            let has_room = in_hand.get() < BUSY || !self.waiting.borrow().is_empty();
            tokio::select! {
                // So that a response is passed on before the event that follows it.
                biased;
                Some(done) = work.next() => done?,
                request = editor.request() => work.push(async move {
                    let outcome = dialect.request(&request.command, request.arguments.clone()).await;
                    editor.respond(&request, outcome).map(Ok).await
                }.boxed_local()),
                message = messages.recv(), if has_room => {
                    let message = message.context("the debugger has ended")??;
                    let Some((event, body)) = self.sort(message) else { continue };
                    let weight = EVENT_BYTES + event.len() + body.to_string().len();
                    in_hand.update(|bytes| bytes + weight);
                    work.push(async move {
                        if let Some(body) = dialect.event(&event, body).await {
                            editor.event(&event, body).await;
                        }
                        in_hand.update(|bytes| bytes - weight);
                        anyhow::Ok(())
                    }.boxed_local());
                }
            }
        }
    }

    /// Delivers a response, and gives back an event. Requests, such as `runInTerminal`, are dropped.
    fn sort(&self, mut message: Value) -> Option<(String, Value)> {
        let body = message["body"].take();
        if let Some(event) = message["event"].as_str() {
            return Some((event.to_owned(), if body.is_object() { body } else { json!({}) }));
        }
        let responder = self.waiting.borrow_mut().remove(&message["request_seq"].as_u64()?)?;
        let cause = || body["error"]["format"].as_str().or(message["message"].as_str());
        let _ = responder.send(match message["success"].as_bool() {
            Some(true) if body.is_object() => Ok(body),
            Some(true) => Ok(Value::Null),
            _ => Err(cause().unwrap_or("failed").to_owned()),
        });
        None
    }
}
