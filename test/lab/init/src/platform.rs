//! Turns each HTTP request to the guest into an invocation on the Lambda runtime API.
//!
//! <https://docs.aws.amazon.com/lambda/latest/dg/runtimes-api.html>

use std::collections::{HashMap, VecDeque};
use std::io;
use std::sync::mpsc::{Sender, channel};
use std::sync::{Condvar, Mutex, Once};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use crate::http::{Request, Response, serve};

pub const RUNTIME_API: &str = "127.0.0.1:9001";
/// The guest's only link is a tap device on the lab's host.
const INVOKE_API: &str = "0.0.0.0:8080";
const INVOCATION: &str = "/2018-06-01/runtime/invocation/";
const ARN: &str = "arn:aws:lambda:local:000000000000:function:lab";
/// Stated to the function but not enforced: it may be stopped at a breakpoint.
const TIME_LIMIT: Duration = Duration::from_secs(900);

/// Completes when the function first asks for an event.
pub static READY: Once = Once::new();

#[derive(Default)]
pub struct Platform {
    state: Mutex<State>,
    event_queued: Condvar,
}

#[derive(Default)]
struct State {
    invocations: u64,
    events: VecDeque<(String, Vec<u8>)>,
    callers: HashMap<String, Sender<Response>>,
    closed: bool,
}

impl Platform {
    pub fn start() -> io::Result<&'static Self> {
        let platform: &Self = Box::leak(Box::default());
        serve(INVOKE_API, |request| platform.invoke(request.body))?;
        serve(RUNTIME_API, |request| platform.route(request))?;
        Ok(platform)
    }

    /// Fails every invocation, waiting or yet to come.
    pub fn close(&self) {
        let mut state = self.state.lock().unwrap();
        state.closed = true;
        state.callers.clear();
    }

    fn invoke(&self, event: Vec<u8>) -> Response {
        let answer = {
            let (caller, answer) = channel();
            let mut state = self.state.lock().unwrap();
            if !state.closed {
                state.invocations += 1;
                let id = format!("request-{}", state.invocations);
                state.callers.insert(id.clone(), caller);
                state.events.push_back((id, event));
                self.event_queued.notify_one();
            }
            answer
        };
        answer.recv().unwrap_or_else(|_| Response::new(502, r#"{"errorType":"Runtime.ExitError"}"#))
    }

    fn route(&self, request: Request) -> Response {
        let path = request.path.strip_prefix(INVOCATION).unwrap_or_default();
        match path.split_once('/') {
            None if path == "next" => self.next(),
            Some((id, "response")) => self.answer(id, Response::new(200, request.body)),
            Some((id, "error")) => self.answer(id, Response::new(500, request.body)),
            _ => Response::new(404, ""),
        }
    }

    fn next(&self) -> Response {
        // The lab waits for this line.
        READY.call_once(|| println!("init: the function is ready"));

        let state = self.state.lock().unwrap();
        let idle = |state: &mut State| state.events.is_empty();
        let mut state = self.event_queued.wait_while(state, idle).unwrap();
        let (id, body) = state.events.pop_front().unwrap();
        let now = SystemTime::now().duration_since(UNIX_EPOCH);
        let deadline = (now.unwrap_or_default() + TIME_LIMIT).as_millis();
        Response {
            status: 200,
            headers: vec![
                // The C++ client under those for Node and Python crashes without it.
                ("Content-Type", "application/json".to_owned()),
                ("Lambda-Runtime-Aws-Request-Id", id),
                ("Lambda-Runtime-Deadline-Ms", deadline.to_string()),
                ("Lambda-Runtime-Invoked-Function-Arn", ARN.to_owned()),
            ],
            body,
        }
    }

    fn answer(&self, id: &str, response: Response) -> Response {
        let caller = self.state.lock().unwrap().callers.remove(id);
        match caller.map(|caller| caller.send(response)) {
            Some(Ok(())) => Response::new(202, ""),
            _ => Response::new(404, ""),
        }
    }
}
