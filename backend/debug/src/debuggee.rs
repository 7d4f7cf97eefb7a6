//! The process under debug, as a runtime's module sees it.

use std::cell::{Cell, RefCell};
use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures_util::future::join_all;
use grapnel_wire::{Facts, USHER};
use serde_json::Value;
use tokio::io::AsyncReadExt;
use tokio::time::timeout;

use crate::cores::SavedCore;
use crate::guest::{Exit, Guest, Pipe, Process};
use crate::sources::Sources;

const MAX_REPORT: usize = 8 << 20;
const DETACH_LIMIT: Duration = Duration::from_secs(120);

pub struct Debuggee<'a> {
    guest: &'a dyn Guest,
    debuggers: RefCell<Vec<Exit>>,
    pub process: Process,
    /// The guest wrote these.
    pub facts: Facts,
    pub sources: RefCell<Sources>,
    /// The arguments of the client's `initialize`.
    pub client: Value,
    /// The local file that the user named for the program's debug information.
    pub symbols: Option<PathBuf>,
    /// The user's word that its filter ends no process.
    pub trusts_seccomp: bool,
    /// Set by a runtime that traces the process, and so has to take the request to save a core.
    pub has_core_saver: Cell<bool>,
    /// The operator's limit on a stop. The guardian enforces it only on stops that ptrace makes.
    pub stop_limit: Option<Duration>,
}

impl<'a> Debuggee<'a> {
    pub fn new(guest: &'a dyn Guest, process: Process, sources: Sources, client: Value) -> Self {
        let (debuggers, facts, has_core_saver) = Default::default();
        Self {
            guest,
            debuggers,
            process,
            facts,
            sources: sources.into(),
            client,
            symbols: None,
            trusts_seccomp: false,
            has_core_saver,
            stop_limit: None,
        }
    }

    /// The dump, if it is one and not a live process.
    pub fn core(&self) -> Option<&SavedCore> {
        self.guest.as_core()
    }

    pub async fn examine(&mut self) -> Result<()> {
        let report = self.ask("describe", &[], MAX_REPORT).await?;
        self.facts = serde_json::from_slice(&report).context("the tools image is of another version")?;
        Ok(())
    }

    /// Starts a command that has to detach and exit at the end of its input. A guardian makes its
    /// ptrace calls, and mends the process if it dies.
    pub async fn start_debugger(&self, command: &[&str]) -> Result<Pipe> {
        let command = command.iter().map(|word| (*word).to_owned()).collect();
        let pipe = self.guest.spawn(command, Some(self.process.pid)).await?;
        self.debuggers.borrow_mut().push(pipe.exit());
        Ok(pipe)
    }

    /// Starts `grapnel-usher VERB PID ARGUMENTS…` as a debugger.
    pub async fn start_usher(&self, verb: &str, arguments: &[&str]) -> Result<Pipe> {
        self.start_debugger(&[&[USHER, verb, &self.process.pid.to_string()], arguments].concat()).await
    }

    /// Starts `grapnel-usher VERB PID ARGUMENTS…`, for a verb that changes nothing in the process.
    pub async fn start_errand(&self, verb: &str, arguments: &[&str]) -> Result<Pipe> {
        let pid = self.process.pid.to_string();
        let command = [USHER, verb, &pid].into_iter().chain(arguments.iter().copied());
        self.guest.spawn(command.map(str::to_owned).collect(), None).await
    }

    /// The output of such an errand, which must be at most `limit` bytes.
    pub async fn ask(&self, verb: &str, arguments: &[&str], limit: usize) -> Result<Vec<u8>> {
        let mut output = Vec::new();
        self.start_errand(verb, arguments).await?.take(limit as u64 + 1).read_to_end(&mut output).await?;
        ensure!(output.len() <= limit, "it is larger than {} MiB", limit >> 20);
        Ok(output)
    }

    /// A file in the process's own root.
    pub async fn read(&self, path: &str, limit: usize) -> Result<Vec<u8>> {
        self.ask("read", &[path], limit).await.with_context(|| format!("cannot read {path} in the guest"))
    }

    /// The regular files among and under `paths`, in the process's own root, whose names end in `suffix`.
    pub async fn find(&self, suffix: &str, paths: &[&str]) -> Result<Vec<String>> {
        Ok(serde_json::from_slice(&self.ask("find", &[&[suffix], paths].concat(), MAX_REPORT).await?)?)
    }

    /// Refuses a debugger that needs more MiB than there are, `beside` the process and `inside` it.
    pub fn require_memory(&self, debugger: &str, beside: u64, inside: u64) -> Result<()> {
        let (needed, free) = (beside.saturating_add(inside), self.facts.guest_free_mib);
        ensure!(
            needed <= free,
            "{debugger} needs about {needed} MiB, and the guest has {free} MiB free; give the VM more memory"
        );
        let free = self.facts.cgroup_free_mib.unwrap_or(u64::MAX);
        ensure!(
            inside <= free,
            "{debugger} needs about {inside} MiB in the process, whose memory limit leaves {free} MiB; raise the limit"
        );
        Ok(())
    }

    /// Refuses to run a debugger inside a process whose seccomp filter could end it for that.
    pub async fn require_lenient_seccomp(&self) -> Result<()> {
        if self.facts.has_seccomp && !self.trusts_seccomp {
            self.ask("seccomp", &[], 0).await?;
        }
        Ok(())
    }

    pub fn require_untraced(&self) -> Result<()> {
        let tracer = self.facts.tracer;
        ensure!(tracer == 0, "process {tracer} is tracing it already; stop that one first");
        Ok(())
    }

    /// Waits for the debuggers, whose pipes must have been dropped.
    pub async fn detached(&self) -> Result<()> {
        let exits = join_all(self.debuggers.take());
        timeout(DETACH_LIMIT, exits).await.map(drop).context("the debugger did not detach in time")
    }
}

impl fmt::Display for Debuggee<'_> {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let Process { name, pid, .. } = &self.process;
        match self.core() {
            Some(_) => write!(out, "a core dump of {name}"),
            None => write!(out, "{name} (pid {pid})"),
        }
    }
}
