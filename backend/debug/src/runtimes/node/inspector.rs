//! The connection to the inspector, which we share with the JavaScript debugger.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use futures_util::stream::{SplitSink, SplitStream};
use futures_util::{FutureExt, SinkExt, StreamExt};
use serde_json::{Value, json};
use tokio::sync::{Mutex, mpsc, oneshot};
use tokio::time::timeout;
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::protocol::Role;
use tokio_tungstenite::tungstenite::protocol::WebSocketConfig;
use tokio_tungstenite::tungstenite::{Error, Message};

use crate::dap::Outcome;
use crate::guest::Pipe;

/// A large bundle's source, or its inline map, is one message.
pub const MAX_MESSAGE: usize = 64 << 20;
/// We go on reading while the debugger does not, since a stop must be noticed.
const MAX_BACKLOG: usize = 2 * MAX_MESSAGE;
/// Longer than the usher waits for the inspector to open.
const ANSWER_LIMIT: Duration = Duration::from_secs(60);

type Socket = WebSocketStream<Pipe>;

/// What is meant for the JavaScript debugger, in the inspector's order.
pub enum Incoming {
    Event { method: String, params: Value },
    Response { id: Value, method: String, outcome: Outcome },
}

enum Caller {
    Bridge(oneshot::Sender<Outcome>),
    Debugger { id: Value, method: String },
}

/// Dropping it ends the usher's input.
pub struct Inspector {
    socket: Mutex<(SplitSink<Socket, Message>, SplitStream<Socket>)>,
    last_id: Cell<u64>,
    callers: RefCell<HashMap<u64, Caller>>,
    outgoing: Queue<String>,
    /// Each with its size.
    incoming: Queue<(Incoming, usize)>,
    backlog: Cell<usize>,
}

impl Inspector {
    /// Waits for the answer to the usher's own call.
    pub async fn open(usher: Pipe) -> Result<Self> {
        let limits =
            WebSocketConfig::default().max_message_size(Some(MAX_MESSAGE)).max_frame_size(Some(MAX_MESSAGE));
        let (sink, mut stream) = Socket::from_raw_socket(usher, Role::Client, Some(limits)).await.split();
        let (answer, _) = timeout(ANSWER_LIMIT, receive(&mut stream)).await.ok().context(
            "its main thread is blocked outside JavaScript; try again when it runs, or use \"runtime\": \"native\"",
        )??;
        if let Err(cause) = outcome(answer).and_then(completion) {
            bail!("our script failed in it: {cause}");
        }
        let (last_id, callers, outgoing, incoming, backlog) = Default::default();
        let inspector =
            Self { socket: Mutex::new((sink, stream)), last_id, callers, outgoing, incoming, backlog };
        inspector.tell("NodeRuntime.notifyWhenWaitingForDisconnect", json!({ "enabled": true }));
        Ok(inspector)
    }

    /// Sends the call at once. Its answer comes only while [`Self::run`] runs.
    pub fn call(&self, method: &str, params: Value) -> impl Future<Output = Outcome> + use<> {
        let (responder, answer) = oneshot::channel();
        self.send(method, params, Caller::Bridge(responder));
        answer.map(|outcome| outcome.unwrap_or_else(|_| Err("cancelled".to_owned())))
    }

    /// A call whose answer does not matter.
    pub fn tell(&self, method: &str, params: Value) {
        drop(self.call(method, params));
    }

    /// Gives the value of `expression` in the global scope.
    pub fn evaluate(&self, expression: &str) -> impl Future<Output = Outcome> + use<> {
        let params = json!({ "expression": expression, "returnByValue": true, "silent": true });
        self.call("Runtime.evaluate", params).map(|outcome| outcome.and_then(completion))
    }

    /// Makes a call of the debugger's, whose answer comes from [`Self::next`].
    pub fn forward(&self, id: Value, method: &str, params: Value) {
        self.send(method, params, Caller::Debugger { id, method: method.to_owned() });
    }

    /// Gives its size too.
    pub async fn next(&self) -> (Incoming, usize) {
        let (incoming, size) = self.incoming.pop().await;
        self.backlog.update(|backlog| backlog - size);
        (incoming, size)
    }

    pub fn has_backlog(&self) -> bool {
        self.backlog.get() > 0
    }

    /// Carries the messages. Returns only with an error.
    pub async fn run(&self, note_stopped: impl Fn(bool)) -> Result<()> {
        let (sink, stream) = &mut *self.socket.lock().await;
        // If the usher is gone, reading says why.
        let writing = async { while sink.send(self.outgoing.pop().await.into()).await.is_ok() {} };
        let reading = async {
            loop {
                let (message, size) = receive(stream).await?;
                match message["method"].as_str() {
                    Some("Debugger.paused") => note_stopped(true),
                    Some("Debugger.resumed") => note_stopped(false),
                    // Node would wait for us.
                    Some("NodeRuntime.waitingForDisconnect") => bail!("the function is exiting"),
                    _ => {}
                }
                let Some(incoming) = self.sort(message) else { continue };
                self.backlog.update(|backlog| backlog + size);
                ensure!(self.backlog.get() <= MAX_BACKLOG, "the function sends more than the debugger takes");
                self.incoming.push((incoming, size));
            }
        };
        tokio::select! {
            end = reading => end,
            end = writing.then(|()| std::future::pending()) => end,
        }
    }

    fn send(&self, method: &str, params: Value, caller: Caller) {
        self.last_id.update(|id| id + 1);
        self.callers.borrow_mut().insert(self.last_id.get(), caller);
        self.outgoing
            .push(json!({ "id": self.last_id.get(), "method": method, "params": params }).to_string());
    }

    /// Delivers the answers to our own calls, and gives back the rest.
    fn sort(&self, mut message: Value) -> Option<Incoming> {
        if let Value::String(method) = message["method"].take() {
            return Some(Incoming::Event { method, params: object(message["params"].take()) });
        }
        match self.callers.borrow_mut().remove(&message["id"].as_u64()?)? {
            Caller::Bridge(responder) => responder.send(outcome(message)).ok().and(None),
            Caller::Debugger { id, method } => {
                Some(Incoming::Response { id, method, outcome: outcome(message) })
            }
        }
    }
}

/// The next message, which is an object, and its size.
async fn receive(stream: &mut SplitStream<Socket>) -> Result<(Value, usize)> {
    match stream.next().await {
        Some(Ok(Message::Text(text))) => {
            Ok((object(parse(&text).context("the inspector sent something that is no JSON")?), text.len()))
        }
        // The usher's own words.
        Some(Err(Error::Io(error))) => Err(error.into()),
        Some(Err(Error::Capacity(_))) => bail!("the inspector sent over {} MiB at once", MAX_MESSAGE >> 20),
        _ => bail!("the function has exited, or has closed its inspector"),
    }
}

/// JavaScript's strings can hold half a surrogate pair, as where V8 has cut one short. Rust's cannot.
pub fn parse(text: &str) -> serde_json::Result<Value> {
    serde_json::from_str(text).or_else(|_| {
        let escapes = r"(?i)\\\\|\\ud[89ab]..\\ud[c-f]..|(\\ud[89a-f]..)";
        let escapes = regex_lite::Regex::new(escapes).expect("it is a valid pattern");
        serde_json::from_str(&escapes.replace_all(text, |found: &regex_lite::Captures| match found.get(1) {
            Some(_half) => r"\ufffd".to_owned(),
            None => found[0].to_owned(),
        }))
    })
}

/// Only an object can be indexed for writing.
pub fn object(value: Value) -> Value {
    if value.is_object() { value } else { json!({}) }
}

fn outcome(mut response: Value) -> Outcome {
    match response.get("error") {
        Some(error) => Err(error["message"].as_str().unwrap_or("failed").to_owned()),
        None => Ok(object(response["result"].take())),
    }
}

fn completion(evaluated: Value) -> Outcome {
    match evaluated.get("exceptionDetails") {
        Some(_) => Err(evaluated["result"]["description"].as_str().unwrap_or("it threw").to_owned()),
        None => Ok(evaluated["result"]["value"].clone()),
    }
}

struct Queue<T>(mpsc::UnboundedSender<T>, Mutex<mpsc::UnboundedReceiver<T>>);

impl<T> Default for Queue<T> {
    fn default() -> Self {
        let (sender, receiver) = mpsc::unbounded_channel();
        Self(sender, Mutex::new(receiver))
    }
}

impl<T> Queue<T> {
    fn push(&self, item: T) {
        let _ = self.0.send(item);
    }

    async fn pop(&self) -> T {
        self.1.lock().await.recv().await.expect("we hold the sender")
    }
}

#[test]
fn half_a_surrogate_pair_is_replaced() {
    assert_eq!(parse(r#""\ud83d\ude00 \ud83d \\ud83d""#).unwrap(), "😀 \u{fffd} \\ud83d");
}
