//! The editor, as a runtime's module sees it: it speaks in the guest's paths, and cannot be harmed.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::time::Instant;

use futures_util::future::OptionFuture;
use serde_json::{Value, json};
use tokio::sync::{Mutex, mpsc, watch};

use crate::dap::client::Client;
use crate::dap::{CATCH_FAILURE, Outcome, Request};
use crate::debuggee::Debuggee;
use crate::sources::Deployed;
use crate::untrusted;

const MAX_EARLY_EVENTS: usize = 16;
const RESUMES: [&str; 4] = ["continue", "next", "stepIn", "stepOut"];

#[derive(Clone, Copy, PartialEq)]
pub enum State {
    Attaching,
    Running,
    StoppedSince(Instant),
}

pub struct Editor<'a> {
    client: &'a Client,
    pub(crate) debuggee: &'a Debuggee<'a>,
    attach: &'a Request,
    debugger: &'a str,
    pub(crate) deployed: Deployed<'a>,
    pub(crate) state: watch::Sender<State>,
    queue: mpsc::UnboundedSender<Request>,
    queued: Mutex<mpsc::UnboundedReceiver<Request>>,
    unanswered: RefCell<BTreeMap<i64, Request>>,
    /// What happened before the client could be told.
    early: RefCell<Vec<(String, Value)>>,
}

impl<'a> Editor<'a> {
    pub fn new(client: &'a Client, debuggee: &'a Debuggee, attach: &'a Request, debugger: &'a str) -> Self {
        let (queue, queued) = mpsc::unbounded_channel();
        Self {
            client,
            debuggee,
            attach,
            debugger,
            deployed: Deployed::new(debuggee),
            state: watch::Sender::new(State::Attaching),
            queue,
            queued: Mutex::new(queued),
            unanswered: RefCell::default(),
            early: RefCell::default(),
        }
    }

    /// Answers the client's `attach`. `capabilities` are those that differ from the usual.
    pub async fn attached(&self, capabilities: Value) {
        let runs_on = if self.debuggee.core().is_some() { "" } else { " It runs on." };
        self.say(&format!("Attached to {} with {}.{runs_on}", self.debuggee, self.debugger)).await;
        self.client.event("capabilities", json!({ "capabilities": capabilities })).await;
        self.state.send_replace(State::Running);
        self.client.respond(self.attach, Ok(Value::Null)).await;
        self.client.event("initialized", json!({})).await;
        for (event, body) in self.early.take() {
            self.event(&event, body).await;
        }
    }

    /// The next request that is the runtime's to answer. Cancel-safe.
    pub async fn request(&self) -> Request {
        let _ = self.state.subscribe().wait_for(|state| *state != State::Attaching).await;
        self.queued.lock().await.recv().await.expect("we hold the sender")
    }

    pub async fn respond(&self, request: &Request, mut outcome: Outcome) {
        if let Ok(body) = &mut outcome {
            if RESUMES.contains(&&*request.command) {
                self.note_stopped(false);
            }
            if request.command == CATCH_FAILURE {
                self.say("Waiting for the next invocation that fails.").await;
            }
            self.localise(body).await;
        }
        let Some(request) = self.unanswered.borrow_mut().remove(&request.seq) else { return };
        self.client.respond(&request, outcome).await;
        let line =
            request.arguments["expression"].as_str().filter(|_| request.arguments["context"] == "repl");
        // It may have been an assignment.
        if line.is_some_and(|line| line.contains('=')) {
            self.client.event("invalidated", json!({ "areas": ["variables"] })).await;
        }
    }

    /// Passes on an event from the guest, if it is of a harmless kind.
    pub async fn event(&self, event: &str, body: Value) {
        let Some(mut body) = untrusted::event(event, body) else { return };
        if *self.state.borrow() == State::Attaching {
            let mut early = self.early.borrow_mut();
            if matches!(event, "stopped" | "exited" | "terminated") && early.len() < MAX_EARLY_EVENTS {
                early.push((event.to_owned(), body));
            }
            return;
        }
        if let "stopped" | "continued" = event {
            self.note_stopped(event == "stopped");
        }
        self.localise(&mut body).await;
        self.client.event(event, body).await;
    }

    /// Sends an event as it is, so the guest must have had no say in it.
    pub async fn announce(&self, event: &str, body: Value) {
        self.client.event(event, body).await;
    }

    /// Shows a line in the debug console.
    pub async fn say(&self, text: &str) {
        self.client.say(text).await;
    }

    /// Shows a line where the user will see it.
    pub async fn alert(&self, text: &str) {
        self.client.alert(text).await;
    }

    /// Takes the full list of the program's source files, and warns if none is in the workspace.
    pub async fn learn_sources<'p>(&self, paths: impl Iterator<Item = &'p str>) {
        self.debuggee.sources.borrow_mut().learn(paths);
        let warning = self.debuggee.sources.borrow_mut().warning();
        OptionFuture::from(warning.map(|warning| self.say(warning))).await;
    }

    /// Runs the clock of the operator's limit. Events and responses that pass through here do so.
    pub fn note_stopped(&self, stopped: bool) {
        self.state.send_modify(|state| match (*state, stopped) {
            (State::Running, true) => *state = State::StoppedSince(Instant::now()),
            (State::StoppedSince(_), false) => *state = State::Running,
            _ => {}
        });
    }

    /// Hands a request to the runtime.
    pub(crate) fn enqueue(&self, request: Request) {
        self.expect_answer(&request);
        let _ = self.queue.send(request);
    }

    pub(crate) fn expect_answer(&self, request: &Request) {
        self.unanswered.borrow_mut().insert(request.seq, request.clone());
    }

    pub(crate) async fn cancel_unanswered(&self) {
        for request in self.unanswered.take().values() {
            self.client.respond(request, Err("cancelled".to_owned())).await;
        }
    }

    async fn localise(&self, body: &mut Value) {
        self.deployed.look_for(untrusted::source_paths(body)).await;
        untrusted::localise(body, &|path| self.deployed.source(path));
    }
}
