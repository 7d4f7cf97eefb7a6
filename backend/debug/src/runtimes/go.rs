//! Go, under delve.

use std::cell::{Cell, RefCell};

use anyhow::{Result, anyhow, ensure};
use futures_util::FutureExt;
use serde_json::{Value, json};

use super::Runtime;
use crate::dap::debugger::{Debugger, Dialect};
use crate::dap::{CATCH_FAILURE, INVOCATION_EVENT, MAX_EVENT, Outcome, THREAD_DUMP, items, refusal};
use crate::debuggee::Debuggee;
use crate::editor::Editor;
use crate::symbols::{self, Appetite};

pub const RUNTIME: Runtime = Runtime {
    name: "go",
    debugger: "delve",
    recognises: |facts| facts.has_section(".go.buildinfo"),
    debug: |debuggee, editor| debug(debuggee, editor).boxed_local(),
};

const APPETITE: Appetite = Appetite { debugger: "delve", base_mib: 25, times_debug_information: 7 };
const CLIENT: &str = "github.com/aws/aws-lambda-go/lambda";
/// The runtime client's functions that report a failure, and where its cause is. It calls the first
/// on top of the frames that panicked. Delve stops at other fatal panics by itself.
const FAILURES: [(&str, &str); 2] =
    [("lambdaPanicResponse", "runtime.curg._panic.arg"), ("lambdaErrorResponse", "invokeError")];
/// Where its newer and its older versions keep the event.
const PAYLOADS: [&str; 2] = ["invoke.payload.buf", "invoke.payload"];

async fn debug(debuggee: &Debuggee<'_>, editor: &Editor<'_>) -> Result<()> {
    debuggee.require_untraced()?;
    let supplied = symbols::supply(debuggee, editor, &APPETITE).await?;
    ensure!(
        supplied.is_some() || !symbols::is_stripped(debuggee),
        "the program is stripped, and no file in the workspace has its build id. Deploy a build without -ldflags=\"-s -w\", or keep the unstripped build and use `strip` on the copy that you deploy"
    );
    let delve = Debugger::new(debuggee.start_usher("delve", &[]).await?);
    let (functions, catchers, stopped) = Default::default();
    delve.relay(editor, &Delve { delve: &delve, debuggee, editor, functions, catchers, stopped }).await
}

struct Delve<'a> {
    delve: &'a Debugger,
    debuggee: &'a Debuggee<'a>,
    editor: &'a Editor<'a>,
    /// The user's function breakpoints. Ours are set in the same request.
    functions: RefCell<Vec<Value>>,
    /// The ids of our breakpoints on [`FAILURES`], while we wait for one.
    catchers: RefCell<Option<Vec<Value>>>,
    /// The goroutine of the last stop.
    stopped: Cell<i64>,
}

impl Dialect for Delve<'_> {
    /// Takes one round trip, since the function is stopped meanwhile.
    async fn attach(&self) -> Result<Value> {
        let mut client = json!({ "pathFormat": "path", "linesStartAt1": true, "columnsStartAt1": true });
        client["supportsVariableType"] = (self.debuggee.client["supportsVariableType"] == true).into();
        let target = json!({ "processId": self.debuggee.process.pid, "hideSystemGoroutines": true });
        let (_, _, sources, _) = tokio::try_join!(
            biased;
            self.delve.call("initialize", client),
            self.delve.call("attach", target),
            self.evaluate("dlv sources", &Value::Null),
            self.delve.call("configurationDone", json!({})),
        )
        .map_err(|cause| anyhow!(cause))?;
        self.editor.learn_sources(sources.lines()).await;
        Ok(json!({ "supportsDisassembleRequest": true, "supportsSteppingGranularity": true }))
    }

    async fn request(&self, command: &str, mut arguments: Value) -> Outcome {
        let first_word = arguments["expression"].as_str().and_then(|line| line.split_whitespace().next());
        // Delve makes a call to allocate a string.
        let may_call =
            arguments["value"].as_str().is_some_and(|value| value.contains(['"', '`', '(', '+', '{']));
        match command {
            CATCH_FAILURE => self.catch_failure().await,
            INVOCATION_EVENT => self.invocation_event().await,
            THREAD_DUMP => Err(refusal(command)),
            "setFunctionBreakpoints" => {
                self.functions.replace(items(&mut arguments, "breakpoints").map(Value::take).collect());
                self.set_functions().await
            }
            "evaluate" | "setVariable" if first_word == Some("call") || may_call => Err(
                "calls, which setting a string takes too, are refused: the function would crash if delve died during one".to_owned(),
            ),
            _ => self.call(command, arguments).await,
        }
    }

    async fn event(&self, event: &str, mut body: Value) -> Option<Value> {
        match event {
            // The rest is about delve itself, and names its own commands and settings.
            "output" => return (body["category"] == "stdout").then_some(body),
            "stopped" => self.on_stop(&mut body).await,
            _ => {}
        }
        Some(body)
    }
}

impl Delve<'_> {
    fn call(&self, command: &str, arguments: Value) -> impl Future<Output = Outcome> + use<> {
        let empty = match command {
            "stackTrace" => Some(json!({ "stackFrames": [] })),
            _ => None,
        };
        self.delve.call(command, arguments).map(move |outcome| match outcome {
            Err(cause) if cause.ends_with("debuggee is running") => {
                empty.ok_or_else(|| "the function is running; pause it first".to_owned())
            }
            outcome => outcome,
        })
    }

    fn evaluate(
        &self,
        expression: &str,
        frame: &Value,
    ) -> impl Future<Output = Result<String, String>> + use<> {
        let arguments = json!({ "expression": expression, "frameId": frame["id"], "context": "repl" });
        self.call("evaluate", arguments)
            .map(|body| Ok(body?["result"].as_str().unwrap_or_default().to_owned()))
    }

    async fn stack(&self) -> Result<Vec<Value>, String> {
        let mut body =
            self.call("stackTrace", json!({ "threadId": self.stopped.get(), "levels": 500 })).await?;
        Ok(items(&mut body, "stackFrames").map(Value::take).collect())
    }

    /// Gives the response for the user's own.
    async fn set_functions(&self) -> Outcome {
        let (mut all, own) = (self.functions.borrow().clone(), self.functions.borrow().len());
        if self.catchers.borrow().is_some() {
            all.extend(FAILURES.map(|(name, _)| json!({ "name": format!("{CLIENT}.{name}") })));
        }
        let mut body = self.call("setFunctionBreakpoints", json!({ "breakpoints": all })).await?;
        let mut set = items(&mut body, "breakpoints").map(Value::take);
        let users: Vec<_> = set.by_ref().take(own).collect();
        if let Some(catchers) = &mut *self.catchers.borrow_mut() {
            *catchers = set.map(|mut breakpoint| breakpoint["id"].take()).collect();
        }
        Ok(json!({ "breakpoints": users }))
    }

    async fn catch_failure(&self) -> Outcome {
        self.catchers.replace(Some(Vec::new()));
        self.set_functions().await?;
        if !self.catchers.borrow().iter().flatten().any(Value::is_number) {
            self.editor
                .say("The program does not use aws-lambda-go, so only a fatal panic will stop it.")
                .await;
        }
        Ok(Value::Null)
    }

    async fn on_stop(&self, stop: &mut Value) {
        self.stopped.set(stop["threadId"].as_i64().unwrap_or_default());
        let hit = &stop["hitBreakpointIds"][0];
        let caught = self.catchers.borrow().iter().flatten().position(|id| id.is_number() && id == hit);
        let Some((_, cause)) = caught.and_then(|index| FAILURES.get(index)) else { return };
        self.catchers.take();
        let _ = self.set_functions().await;
        let top = self.stack().await.unwrap_or_default().into_iter().next().unwrap_or_default();
        stop["text"] = self.evaluate(cause, &top).await.unwrap_or_default().into();
        stop["reason"] = "exception".into();
        stop["hitBreakpointIds"] = json!([]);
    }

    async fn invocation_event(&self) -> Outcome {
        let stack = self.stack().await?;
        let frame = stack.iter().find(|frame| frame["name"] == "lambda.handleInvoke");
        let frame = frame.ok_or("stop in the goroutine of an aws-lambda-go handler first")?;
        // Delve cuts a long string short, so only the place comes from it.
        let number = async |expression: String| {
            self.evaluate(&expression, frame).await.ok()?.split(' ').next().map(str::to_owned)
        };
        for bytes in PAYLOADS {
            let address = number(format!("int(uintptr(&{bytes}[0]))")).await;
            if let Some((address, length)) = address.zip(number(format!("len({bytes})")).await) {
                let event = self.debuggee.ask("memory", &[&address, &length], MAX_EVENT).await;
                return Ok(
                    json!({ "text": String::from_utf8_lossy(&event.map_err(|error| format!("{error:#}"))?) }),
                );
            }
        }
        Err("the event is empty, or the runtime client no longer holds it".to_owned())
    }
}
