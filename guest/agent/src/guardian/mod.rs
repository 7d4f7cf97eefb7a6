//! Keeps a function safe from the death of its debugger.
//!
//! A tracer that is killed leaves breakpoints in the code, and traps on their way to the threads,
//! and either ends the function. Nobody else can step in fast enough. So the debugger is not the
//! tracer: the guardian makes its ptrace calls for it ([`proxy`]), and however the debugger ends,
//! lets the function go in good order ([`tracees`]). It is small, and the OOM killer passes it over.

mod code;
mod proxy;
mod tracees;

use std::collections::BTreeSet;
use std::ffi::CStr;
use std::io::Read;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use nix::sys::ptrace::{self, Options};
use nix::sys::signal::{SigSet, Signal, kill};
use nix::unistd::{ForkResult, Pid, fork};

use self::proxy::Proxy;
use self::tracees::{Tracees, next_event, raw_ptrace};
use crate::processes::{Status, is_agent};

const NAME: &CStr = c"grapnel-guard";
/// How long a debugger whose client has gone may take to detach by itself.
const DETACH_PATIENCE: Duration = Duration::from_secs(5);

/// A guardian must be left to finish.
pub fn is_guardian(pid: u32) -> bool {
    is_agent(pid) && Status::read(pid).is_ok_and(|status| status.field("Name").as_bytes() == NAME.to_bytes())
}

/// Returns in a child process, which is to become the debugger. The parent is its guardian.
pub fn stand_guard(stop_limit: Option<Duration>) -> Result<()> {
    std::fs::write("/proc/self/oom_score_adj", "-1000")?;
    rustix::thread::set_name(NAME)?;
    SigSet::all().thread_block()?;
    let (mut traced, tell_traced) = std::io::pipe()?;
    // SAFETY: this process has one thread.
    let ForkResult::Parent { child: debugger } = (unsafe { fork() })? else {
        drop(tell_traced);
        traced.read_to_end(&mut Vec::new())?;
        return proxy::divert_tracing()
            .context("the guest kernel needs seccomp filters for a debugger to be safe");
    };
    let seized = ptrace::seize(
        debugger,
        Options::PTRACE_O_TRACESECCOMP | Options::PTRACE_O_TRACECLONE | Options::PTRACE_O_EXITKILL,
    );
    seized
        .inspect_err(|_| _ = kill(debugger, Signal::SIGKILL))
        .context("the guest does not allow tracing")?;
    drop(tell_traced);

    let mut tracees = Tracees::default();
    let code = supervise(debugger, &mut tracees, stop_limit);
    tracees.release();
    std::process::exit(code)
}

/// Returns the debugger's exit code.
fn supervise(debugger: Pid, tracees: &mut Tracees, stop_limit: Option<Duration>) -> i32 {
    let (mut proxy, mut hung_up, mut killed) = (Proxy::new(debugger), None, false);
    // The debugger's threads, and those of them that wait for us to make a call.
    let (mut threads, mut callers) = (BTreeSet::from([debugger]), Vec::new());
    loop {
        while let Some((pid, status)) = next_event() {
            // A new thread may stop before its parent tells of it.
            if !threads.contains(&pid) && !tracees.has(Some(pid)) && is_thread_of(debugger, pid) {
                threads.insert(pid);
            }
            if !threads.contains(&pid) {
                tracees.note(pid, status);
                let _ = kill(debugger, Signal::SIGCHLD);
            } else if status >> 16 == libc::PTRACE_EVENT_SECCOMP {
                callers.push(pid);
            } else if libc::WIFSTOPPED(status) {
                let signal = if status >> 16 == 0 { libc::WSTOPSIG(status) } else { 0 };
                raw_ptrace(libc::PTRACE_CONT, pid, 0, signal as u64);
            } else if pid != debugger {
                threads.remove(&pid);
            } else if libc::WIFEXITED(status) {
                return libc::WEXITSTATUS(status);
            } else {
                return 128 + libc::WTERMSIG(status);
            }
        }
        callers.retain(|caller| {
            let is_answered = proxy.answer(*caller, tracees);
            if is_answered {
                raw_ptrace(libc::PTRACE_CONT, *caller, 0, 0);
            }
            !is_answered
        });

        let overstay =
            tracees.stopped_since().zip(stop_limit).and_then(|(since, limit)| since.checked_add(limit));
        let deadline = overstay.into_iter().chain(hung_up).min().filter(|_| !killed);
        let is_overstay = deadline == overstay;
        if deadline.is_some_and(|deadline| deadline <= Instant::now()) {
            if let Some(limit) = stop_limit.filter(|_| is_overstay) {
                let line = format!(
                    "grapnel: the function was stopped for {limit:?}, the operator's limit, so it was resumed\n"
                );
                let _ = rustix::io::write(rustix::stdio::stderr(), line.as_bytes());
            }
            killed = kill(debugger, Signal::SIGKILL).is_ok();
        } else if wait_for_signal(deadline) == libc::SIGHUP {
            hung_up.get_or_insert(Instant::now() + DETACH_PATIENCE);
        }
    }
}

fn is_thread_of(process: Pid, thread: Pid) -> bool {
    std::fs::exists(format!("/proc/{process}/task/{thread}")).unwrap_or(false)
}

/// Gives SIGCHLD, SIGHUP, or -1 at the deadline.
fn wait_for_signal(deadline: Option<Instant>) -> i32 {
    let left = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
    let limit = left
        .map(|left| libc::timespec { tv_sec: left.as_secs() as i64, tv_nsec: left.subsec_nanos().into() });
    let limit = limit.as_ref().map_or(std::ptr::null(), std::ptr::from_ref);
    // SAFETY: each pointer is live or, where that is allowed, null.
    unsafe {
        libc::sigtimedwait(
            SigSet::from_iter([Signal::SIGCHLD, Signal::SIGHUP]).as_ref(),
            std::ptr::null_mut(),
            limit,
        )
    }
}
