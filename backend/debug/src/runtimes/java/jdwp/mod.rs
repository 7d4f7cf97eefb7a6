//! A debug adapter that speaks JDWP to the agent that the JVM was started with.

mod breakpoints;
mod commands;
mod connection;
mod events;
mod inspector;
mod invocation;
mod mirror;
mod objects;
mod packet;
mod values;

use anyhow::{Context, Result, bail};
use serde_json::{Value, json};
use tokio::sync::mpsc::Receiver;

use self::breakpoints::Breakpoints;
use self::commands::LoadedClass;
use self::events::{Depth, Event, EventSet, Subscription};
use self::inspector::{Inspector, NOT_STOPPED};
use self::mirror::Mirror;
use self::packet::{Datum, Id};
use self::values::Top;
use super::breakpoint::Verdict;
use super::source_files::SourceFiles;
use crate::dap::{CATCH_FAILURE, INVOCATION_EVENT, Request, THREAD_DUMP, refusal};
use crate::debuggee::Debuggee;
use crate::editor::Editor;

const MEMORY_INSIDE_MIB: u64 = 5;

pub async fn debug(debuggee: &Debuggee<'_>, editor: &Editor<'_>, files: &SourceFiles) -> Result<()> {
    debuggee.require_memory("JDWP", 1, MEMORY_INSIDE_MIB)?;
    let (jvm, wire, events) = connection::connect(debuggee.start_usher("jdwp", &[]).await?).await?;
    let mirror = &Mirror::new(jvm);
    let (breakpoints, inspector) = (Breakpoints::new(mirror, editor, files), Inspector::new(mirror));
    let adapter = Adapter { mirror, editor, breakpoints, inspector, stop: None, step: None, failures: None };
    tokio::select! {
        end = wire.carry(&mirror.jvm) => end,
        end = adapter.serve(events) => end,
    }
}

struct Adapter<'a> {
    mirror: &'a Mirror,
    editor: &'a Editor<'a>,
    breakpoints: Breakpoints<'a>,
    inspector: Inspector<'a>,
    /// While there is one, we hold the whole JVM suspended once.
    stop: Option<Stop>,
    step: Option<Subscription>,
    failures: Option<Subscription>,
}

#[derive(Default)]
struct Stop {
    reason: &'static str,
    thread: Id,
    breakpoint: Option<u64>,
    exception: Option<Exception>,
}

struct Exception {
    id: Id,
    class: String,
    message: String,
}

impl Adapter<'_> {
    async fn serve(mut self, mut events: Receiver<EventSet>) -> Result<()> {
        self.mirror.jvm.check_id_sizes().await?;
        let mut capabilities = super::capabilities();
        capabilities["supportsExceptionInfoRequest"] = true.into();
        self.editor.attached(capabilities).await;
        loop {
            self.mirror.make_room();
            tokio::select! {
                request = self.editor.request() => {
                    let was_running = self.stop.is_none();
                    let outcome = self.answer(&request).await.map_err(|error| format!("{error:#}"));
                    self.editor.respond(&request, outcome).await;
                    if was_running {
                        self.tell_of_stop().await;
                    }
                }
                // During a stop, other threads' events wait their turn, and so do those threads.
                Some(set) = events.recv(), if self.stop.is_none() => {
                    // Its thread waits meanwhile, also for an editor that is slow to take a logpoint.
                    self.editor.note_stopped(true);
                    self.take(set).await?;
                    self.editor.note_stopped(self.stop.is_some());
                    self.tell_of_stop().await;
                }
            }
        }
    }

    async fn answer(&mut self, request: &Request) -> Result<Value> {
        let arguments = &request.arguments;
        let thread = arguments["threadId"].as_u64();
        match &*request.command {
            "setBreakpoints" => self.breakpoints.set(arguments).await,
            "setFunctionBreakpoints" => Ok(super::no_function_breakpoints(arguments)),
            "threads" => self.inspector.threads(self.stop.as_ref().map(|stop| stop.thread)).await,
            "stackTrace" => self.inspector.stack_trace(arguments).await,
            "scopes" => self.inspector.scopes(arguments),
            "variables" => {
                let thrown =
                    self.stop.as_ref().and_then(|stop| Some((stop.thread, stop.exception.as_ref()?.id)));
                self.inspector.variables(arguments, thrown).await
            }
            "evaluate" => self.inspector.evaluate(arguments).await,
            "exceptionInfo" => {
                let exception = self.stopped()?.exception.as_ref().context("no exception has stopped it")?;
                Ok(
                    json!({ "exceptionId": exception.class, "description": exception.message, "breakMode": "userUnhandled" }),
                )
            }
            "continue" => self.resume().await.map(|()| json!({ "allThreadsContinued": true })),
            "next" => self.step(thread, Depth::Over).await,
            "stepIn" => self.step(thread, Depth::Into).await,
            "stepOut" => self.step(thread, Depth::Out).await,
            "pause" => self.pause(thread).await,
            CATCH_FAILURE => {
                if self.failures.is_none() {
                    self.failures = Some(self.mirror.jvm.on_exception().await?);
                }
                Ok(Value::Null)
            }
            INVOCATION_EVENT => {
                let thread = thread.unwrap_or(self.stopped()?.thread);
                Ok(json!({ "text": self.mirror.invocation_event(thread).await? }))
            }
            THREAD_DUMP => Ok(json!({ "text": self.inspector.thread_dump().await? })),
            command => bail!(refusal(command)),
        }
    }

    fn stopped(&self) -> Result<&Stop> {
        self.stop.as_ref().context(NOT_STOPPED)
    }

    async fn step(&mut self, thread: Option<Id>, depth: Depth) -> Result<Value> {
        let thread = thread.unwrap_or(self.stopped()?.thread);
        self.step = Some(self.mirror.jvm.on_step(thread, depth).await?);
        self.resume().await.map(|()| Value::Null)
    }

    async fn resume(&mut self) -> Result<()> {
        if self.stop.take().is_some() {
            self.inspector.forget();
            self.mirror.jvm.resume().await?;
        }
        Ok(())
    }

    async fn pause(&mut self, thread: Option<Id>) -> Result<Value> {
        if self.stop.is_none() {
            let all = self.mirror.jvm.threads().await?;
            let thread = thread.filter(|id| all.contains(id)).or(all.first().copied()).unwrap_or_default();
            self.halt(Stop { reason: "pause", thread, ..Stop::default() }).await?;
        }
        Ok(Value::Null)
    }

    async fn halt(&mut self, stop: Stop) -> Result<()> {
        self.mirror.jvm.suspend().await?;
        self.stop = Some(stop);
        match self.step.take() {
            Some(step) => self.mirror.jvm.unsubscribe(step).await,
            None => Ok(()),
        }
    }

    async fn take(&mut self, mut set: EventSet) -> Result<()> {
        let mut stop = None;
        for (subscription, event) in std::mem::take(&mut set.events) {
            // The JVM lists a step before a breakpoint at the same place, and the latter says more.
            stop = self.consider(set.thread, subscription, event).await?.or(stop);
        }
        if let Some(stop) = stop {
            self.halt(stop).await?;
        }
        set.release(&self.mirror.jvm).await
    }

    async fn consider(
        &mut self,
        thread: Id,
        subscription: Subscription,
        event: Event,
    ) -> Result<Option<Stop>> {
        let stop = |reason| Stop { reason, thread, ..Stop::default() };
        Ok(match event {
            Event::Death => bail!("the JVM has exited"),
            Event::Step if self.step == Some(subscription) => Some(stop("step")),
            Event::Breakpoint => self
                .hit(thread, subscription)
                .await
                .map(|id| Stop { breakpoint: Some(id), ..stop("breakpoint") }),
            Event::Exception { exception, caught_at }
                if self.failures == Some(subscription)
                    && self.mirror.is_failure(thread, caught_at).await? =>
            {
                self.failures = None;
                self.mirror.jvm.unsubscribe(subscription).await?;
                Some(Stop { exception: Some(self.describe(exception).await?), ..stop("exception") })
            }
            Event::ClassPrepare { class_kind, class, signature } => {
                let class = LoadedClass { kind: class_kind, id: class, signature };
                self.breakpoints.class_prepared(subscription, class).await.map(|()| None)?
            }
            _ => None,
        })
    }

    /// The breakpoint's id, if the function is to stop.
    async fn hit(&mut self, thread: Id, subscription: Subscription) -> Option<u64> {
        let (path, breakpoint) = self.breakpoints.find(subscription)?;
        match breakpoint.hit(&Top(self.mirror, thread)).await {
            Verdict::Pass => None,
            Verdict::Log(text) => {
                let body =
                    json!({ "output": text + "\n", "source": { "path": path }, "line": breakpoint.line });
                self.editor.event("output", body).await;
                None
            }
            Verdict::Fire(complaint) => {
                if let Some(complaint) = complaint {
                    self.editor.say(&complaint).await;
                }
                Some(breakpoint.id)
            }
        }
    }

    async fn describe(&self, id: Id) -> Result<Exception> {
        let mirror = self.mirror;
        let class = mirror.name(mirror.jvm.class_of(id).await?).await?.to_string();
        let message = mirror.fields_of(id).await?.get("detailMessage").unwrap_or(Datum::Null);
        // It is shown as a literal, or as null.
        let message = serde_json::from_str(&mirror.show(message).await?.text).unwrap_or_default();
        Ok(Exception { id, class, message })
    }

    async fn tell_of_stop(&self) {
        let Some(stop) = &self.stop else { return };
        let mut body = json!({
            "reason": stop.reason,
            "threadId": stop.thread,
            "allThreadsStopped": true,
            "hitBreakpointIds": Vec::from_iter(stop.breakpoint),
        });
        if let Some(Exception { class, message, .. }) = &stop.exception {
            body["text"] = crate::untrusted::message(&format!("{class}: {message}")).into();
        }
        self.editor.event("stopped", body).await;
    }
}
