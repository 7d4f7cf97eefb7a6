//! The agent's child processes, and the orphans that they leave.

use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, Instant};

use anyhow::Result;
use nix::sys::signal::{SigSet, Signal, kill};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::Pid;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{WaitOptions, WaitStatus, getpid, set_child_subreaper, wait};

use crate::guardian::is_guardian;
use crate::processes::{Status, ids, is_agent, is_in_overlay};

/// How long a command has to act on its hang-up.
const GRACE: Duration = Duration::from_secs(2);

/// Readable, as a descriptor, when one has ended.
pub struct Children {
    signals: SignalFd,
}

/// A status as a shell reports it.
pub fn exit_code(status: WaitStatus) -> u8 {
    status.exit_status().or(status.terminating_signal().map(|signal| 128 + signal)).unwrap_or(0) as u8
}

impl Children {
    pub fn adopt() -> Result<Self> {
        // An agent that was killed has left its commands behind. Guardians end by themselves.
        for stray in ids("/proc").into_iter().filter(|pid| !is_agent(*pid) && is_in_overlay(*pid)) {
            let _ = kill(Pid::from_raw(stray as i32), Signal::SIGKILL);
        }
        set_child_subreaper(Some(getpid()))?;
        let signals = SigSet::from(Signal::SIGCHLD);
        signals.thread_block()?;
        Ok(Self { signals: SignalFd::with_flags(&signals, SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK)? })
    }

    /// One that has ended, with its exit code.
    pub fn reap(&mut self) -> Option<(Pid, u8)> {
        let _ = self.signals.read_signal();
        let (pid, status) = wait(WaitOptions::NOHANG).ok()??;
        Some((Pid::from_raw(pid.as_raw_pid()), exit_code(status)))
    }

    /// Returns when none is left.
    pub fn end_all(&mut self) {
        let deadline = Instant::now() + GRACE;
        loop {
            while self.reap().is_some() {}
            let is_child =
                |pid: u32| Status::read(pid).is_ok_and(|status| status.number("PPid") == std::process::id());
            // An orphan in a container's PID namespace goes to the init there, and not to us.
            let is_ours = |pid: &u32| *pid != std::process::id() && (is_child(*pid) || is_in_overlay(*pid));
            let left: Vec<Pid> =
                ids("/proc").into_iter().filter(is_ours).map(|pid| Pid::from_raw(pid as i32)).collect();
            if left.is_empty() {
                return;
            }
            if Instant::now() >= deadline {
                left.into_iter()
                    .filter(|pid| !is_guardian(pid.as_raw() as u32))
                    .for_each(|pid| _ = kill(pid, Signal::SIGKILL));
            }
            let _ =
                poll(&mut [PollFd::new(self, PollFlags::IN)], Timespec::try_from(GRACE / 40).ok().as_ref());
        }
    }
}

impl AsFd for Children {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.signals.as_fd()
    }
}
