//! Snapshot points, through our agent in `guest/tools/parts/java`. It takes a line of words for each
//! command, and reports in lines of JSON.

mod snapshot;

use std::collections::{BTreeSet, HashMap, HashSet};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::time::timeout;

use self::snapshot::{Album, Snapshot};
use super::breakpoint::{self, Breakpoint, NO_LINES, Verdict};
use super::expression::Path;
use super::source_files::SourceFiles;
use crate::dap::{CATCH_FAILURE, INVOCATION_EVENT, Request, THREAD_DUMP};
use crate::debuggee::Debuggee;
use crate::editor::Editor;
use crate::guest::Pipe;

const MEMORY_INSIDE_MIB: u64 = 12;
const MAX_REPORT: usize = 8 << 20;
const COMMAND_LIMIT: Duration = Duration::from_secs(120);
/// In place of a source's path and line.
const FAILURE: &str = "failure";

const NEVER_STOPS: &str = "snapshot points never stop the function; to stop it, deploy it with -agentlib:jdwp=transport=dt_socket,server=y,suspend=n,address=127.0.0.1:5005";

#[derive(Deserialize)]
#[serde(tag = "kind", rename_all = "camelCase")]
enum Report {
    /// The agent has started, or has carried out a command.
    Done,
    Failed {
        cause: String,
    },
    Placed(Placed),
    Snapshot(Snapshot),
}

/// What one class has taken.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Placed {
    path: String,
    lines: BTreeSet<i32>,
    lacks_lines: bool,
    lacks_names: bool,
    problem: Option<String>,
}

pub async fn debug(debuggee: &Debuggee<'_>, editor: &Editor<'_>, files: &SourceFiles) -> Result<()> {
    debuggee.require_memory("the snapshot agent", 1, MEMORY_INSIDE_MIB)?;
    debuggee.require_lenient_seccomp().await?;
    let agent = BufReader::new(debuggee.start_usher("java-snapshots", &[]).await?);
    let mut session = Session { debuggee, editor, files, agent, state: State::default() };
    session.until_done().await?;
    editor.attached(super::capabilities()).await;
    editor.say("Breakpoints here are snapshot points: each hit shows its stack and locals below, and nothing stops.").await;
    loop {
        tokio::select! {
            request = editor.request() => {
                let outcome = session.answer(&request).await?;
                editor.respond(&request, outcome.map_err(|error| format!("{error:#}"))).await;
            }
            report = session.report() => session.take(report?).await?,
        }
        session.tell_changes().await;
    }
}

struct Session<'a> {
    debuggee: &'a Debuggee<'a>,
    editor: &'a Editor<'a>,
    files: &'a SourceFiles,
    agent: BufReader<Pipe>,
    state: State,
}

#[derive(Default)]
struct State {
    partial_report: Vec<u8>,
    points: HashMap<String, Vec<Breakpoint>>,
    last_id: u64,
    /// The `breakpoint` events that are yet to be sent, by id.
    changes: HashMap<u64, Value>,
    warned_of_names: HashSet<String>,
    watches_failures: bool,
    album: Album,
    latest: Option<Snapshot>,
    failed_event: Option<String>,
}

impl Session<'_> {
    /// The outer error ends the session, and the inner one only the request.
    async fn answer(&mut self, request: &Request) -> Result<Result<Value>> {
        let arguments = &request.arguments;
        Ok(match &*request.command {
            "setBreakpoints" => Ok(self.set_points(arguments).await?),
            CATCH_FAILURE => self.catch_failure().await?,
            THREAD_DUMP => {
                let dump = self.debuggee.ask("java-threads", &[], MAX_REPORT).await;
                dump.map(|text| json!({ "text": String::from_utf8_lossy(&text) }))
            }
            command => self.state.look_up(command, arguments),
        })
    }

    async fn set_points(&mut self, arguments: &Value) -> Result<Value> {
        let path = arguments["source"]["path"].as_str().unwrap_or_default();
        let points = breakpoint::requested(arguments, &mut self.state.last_id);
        let classes = Vec::from_iter(self.files.top_level_classes(path));
        let lines = Vec::from_iter(breakpoint::lines(&points).iter().map(i32::to_string));
        self.state.points.insert(path.to_owned(), points);
        self.command(&["lines", path, &classes.join(","), &lines.join(",")]).await?;
        let points = &self.state.points[path];
        // The answer says as much.
        points.iter().for_each(|point| _ = self.state.changes.remove(&point.id));
        Ok(breakpoint::statuses(points))
    }

    async fn catch_failure(&mut self) -> Result<Result<Value>> {
        self.state.watches_failures = false;
        self.command(&[FAILURE, "true"]).await?;
        if !self.state.watches_failures {
            self.command(&[FAILURE, "false"]).await?;
        }
        let refusal = "AWS's runtime client is not in this JVM, so a failure cannot be told from any other exception; set a snapshot point instead";
        Ok(self.state.watches_failures.then_some(Value::Null).context(refusal))
    }

    async fn command(&mut self, words: &[&str]) -> Result<()> {
        // If the agent is gone, reading says why.
        let _ = self.agent.write_all((words.join("\t") + "\n").as_bytes()).await;
        let done = timeout(COMMAND_LIMIT, self.until_done()).await;
        done.with_context(|| format!("the JVM did not answer within {COMMAND_LIMIT:?}"))?
    }

    async fn until_done(&mut self) -> Result<()> {
        loop {
            match self.report().await? {
                Report::Done => return Ok(()),
                report => self.take(report).await?,
            }
        }
    }

    /// Cancel-safe.
    async fn report(&mut self) -> Result<Report> {
        let line = &mut self.state.partial_report;
        let room = MAX_REPORT.saturating_sub(line.len()) as u64;
        (&mut self.agent).take(room).read_until(b'\n', line).await?;
        ensure!(line.len() < MAX_REPORT, "the agent sent a report of more than {} MiB", MAX_REPORT >> 20);
        ensure!(line.ends_with(b"\n"), "the JVM has exited");
        serde_json::from_slice(&std::mem::take(line)).context("the agent sent something that is no report")
    }

    async fn take(&mut self, report: Report) -> Result<()> {
        match report {
            Report::Done => {}
            Report::Failed { cause } => bail!("our agent in the JVM failed: {cause}"),
            Report::Placed(placed) => self.note_placed(placed).await,
            Report::Snapshot(snapshot) if snapshot.site == FAILURE => self.show_failure(snapshot).await,
            Report::Snapshot(snapshot) => self.show_hit(snapshot).await,
        }
        Ok(())
    }

    async fn note_placed(&mut self, placed: Placed) {
        let state = &mut self.state;
        state.watches_failures |= placed.path == FAILURE && !placed.lines.is_empty();
        let Some(points) = state.points.get_mut(&placed.path) else { return };
        let problem = placed.problem.as_deref().or(placed.lacks_lines.then_some(NO_LINES));
        for change in breakpoint::note_placed(points, &placed.lines, problem) {
            state.changes.insert(change["breakpoint"]["id"].as_u64().unwrap_or_default(), change);
        }
        if placed.lacks_names && state.warned_of_names.insert(placed.path.clone()) {
            self.editor.alert(&breakpoint::no_names(&placed.path)).await;
        }
    }

    async fn tell_changes(&mut self) {
        for (_, change) in self.state.changes.drain() {
            self.editor.event("breakpoint", change).await;
        }
    }

    async fn show_hit(&mut self, snapshot: Snapshot) {
        let Some((path, line)) = snapshot.site.rsplit_once(':') else { return };
        let mut points = self.state.points.get_mut(path).into_iter().flatten();
        let Some(point) = points.find(|point| point.line.to_string() == line) else { return };
        let (line, verdict) = (point.line, point.hit(&snapshot).await);
        if snapshot.skipped > 0 {
            let (count, site) = (snapshot.skipped, &snapshot.site);
            self.editor.say(&format!("{count} hits of {site} came too fast, and were skipped.")).await;
        }
        match verdict {
            Verdict::Pass => {}
            Verdict::Log(text) => self.output(&text, path, line, 0).await,
            Verdict::Fire(complaint) => {
                if let Some(complaint) = complaint {
                    self.editor.say(&complaint).await;
                }
                let place = snapshot.stack.first().map(|frame| frame.describe()).unwrap_or_default();
                let path = path.to_owned();
                self.show(snapshot, &format!("Snapshot at {place}"), &path, line).await;
            }
        }
    }

    async fn show_failure(&mut self, mut snapshot: Snapshot) {
        self.state.failed_event = snapshot.event.take();
        let part = |path| Some(snapshot.find(&Path::parse(path).ok()?).ok()?.value.clone());
        let [kind, message] =
            ["exception", "exception.detailMessage"].map(part).map(Option::unwrap_or_default);
        let is_users = |path: &str| self.debuggee.sources.borrow().local(path).is_some();
        let origin = snapshot.stack.iter().find(|frame| is_users(&frame.path())).or(snapshot.stack.first());
        let (place, path, line) =
            origin.map(|frame| (frame.describe(), frame.path(), frame.line)).unwrap_or_default();
        self.show(snapshot, &format!("Failure at {place}: {kind} {message}"), &path, line).await;
        self.editor.alert("An invocation has failed; the debug console has its exception. For the locals, set a snapshot point where it was thrown.").await;
    }

    async fn show(&mut self, snapshot: Snapshot, heading: &str, path: &str, line: i32) {
        let reference = self.state.album.add(&[snapshot.tree(heading)]);
        self.state.latest = Some(snapshot);
        self.output(heading, path, line, reference).await;
    }

    async fn output(&self, text: &str, path: &str, line: i32, reference: u64) {
        let mut body = json!({ "output": format!("{text}\n"), "source": { "path": path }, "line": line });
        if reference != 0 {
            body["variablesReference"] = reference.into();
        }
        self.editor.event("output", body).await;
    }
}

impl State {
    /// Answers what needs no agent.
    fn look_up(&mut self, command: &str, arguments: &Value) -> Result<Value> {
        Ok(match command {
            "setFunctionBreakpoints" => super::no_function_breakpoints(arguments),
            "threads" => json!({ "threads": [] }),
            "variables" => {
                let reference = arguments["variablesReference"].as_u64().unwrap_or_default();
                json!({ "variables": self.album.list(reference)? })
            }
            "evaluate" => {
                let latest = self.latest.as_ref().context("there is no snapshot yet to look in")?;
                let found =
                    latest.find(&Path::parse(arguments["expression"].as_str().unwrap_or_default())?)?;
                json!({ "result": found.value, "variablesReference": self.album.add_children(found) })
            }
            INVOCATION_EVENT => {
                let cause =
                    "without JDWP, only an event of up to 1 MiB can be saved, after its failure was caught";
                json!({ "text": self.failed_event.as_ref().context(cause)? })
            }
            _ => bail!(NEVER_STOPS),
        })
    }
}
