//! Runs a function in a child process that can do almost nothing else.

use std::collections::BTreeMap;
use std::io::{PipeReader, Write};
use std::marker::PhantomData;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};

use anyhow::{Context, Result, anyhow, ensure};
use grapnel_wire::{Decoder, encode};
use nix::sys::signal::{Signal, kill};
use nix::unistd::{ForkResult, Gid, Pid, Uid, fork, getppid, setgroups, setresgid, setresuid};
use rustix::thread::{CapabilitySet, CapabilitySets, set_capabilities, set_keep_capabilities};
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter, SeccompRule,
};
use serde::{Serialize, de::DeserializeOwned};

const NOBODY: u32 = 65534;
/// Enough to compute, and to use the descriptors that it is given.
const ALWAYS_ALLOWED: [i64; 14] = {
    use libc::*;
    [
        SYS_read,
        SYS_pread64,
        SYS_write,
        SYS_recvfrom,
        SYS_sendto,
        SYS_ppoll,
        SYS_restart_syscall,
        SYS_close,
        SYS_brk,
        SYS_mmap,
        SYS_mremap,
        SYS_munmap,
        SYS_madvise,
        SYS_exit_group,
    ]
};

/// What the child may do to the hypervisor with this pid.
#[derive(Clone, Copy)]
pub enum Reach {
    Nothing,
    ReadMemory(u32),
}

/// Readable, as a descriptor, once the child has ended. Dropping it ends the child.
pub struct Sandboxed<T> {
    name: &'static str,
    pid: Pid,
    result: PipeReader,
    output: PhantomData<T>,
}

impl<T: Serialize + DeserializeOwned> Sandboxed<T> {
    /// Of our descriptors, `work` may use only `fds`. The caller must have no other thread.
    pub fn spawn(
        name: &'static str,
        reach: Reach,
        fds: &[BorrowedFd],
        work: impl FnOnce() -> Result<T>,
    ) -> Result<Self> {
        let (result, mut report) = std::io::pipe()?;
        let parent = Pid::this();
        // SAFETY: the injector has one thread, so the child may go on running Rust.
        if let ForkResult::Parent { child } = unsafe { fork() }? {
            return Ok(Self { name, pid: child, result, output: PhantomData });
        }
        close_all_but(fds.iter().chain([&report.as_fd()]).map(|fd| fd.as_raw_fd() as u32).collect());
        // Unwinding would run the parent's clean-up here.
        std::panic::set_hook(Box::new(|_| std::process::abort()));
        let outcome = confine(name, reach, parent).context("cannot enter the sandbox").and_then(|()| work());
        if let Ok(frame) = encode(&outcome.map_err(|error| format!("{error:#}"))) {
            let _ = report.write_all(&frame);
        }
        // SAFETY: ends the child without the parent's destructors.
        unsafe { libc::_exit(0) }
    }

    pub fn join(self) -> Result<T> {
        let outcome: Option<Result<T, String>> = Decoder::default().read(&self.result)?;
        outcome
            .with_context(|| format!("the backend's process {} was killed", self.name))?
            .map_err(|message| anyhow!(message))
    }
}

impl<T> AsFd for Sandboxed<T> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.result.as_fd()
    }
}

impl<T> Drop for Sandboxed<T> {
    fn drop(&mut self) {
        let _ = kill(self.pid, Signal::SIGKILL);
        let _ = nix::sys::wait::waitpid(self.pid, None);
    }
}

fn close_all_but(mut kept: Vec<u32>) {
    kept.sort_unstable();
    let mut first = 0;
    for next_kept in kept.into_iter().chain([u32::MAX]) {
        if first < next_kept {
            // SAFETY: the child never returns to the owners of these descriptors.
            unsafe { libc::syscall(libc::SYS_close_range, first, next_kept - 1, 0) };
        }
        first = next_kept.saturating_add(1);
    }
}

fn confine(name: &str, reach: Reach, parent: Pid) -> Result<()> {
    rustix::thread::set_name(&std::ffi::CString::new(name)?)?;
    set_keep_capabilities(true)?;
    setgroups(&[])?;
    let (user, group) = (Uid::from_raw(NOBODY), Gid::from_raw(NOBODY));
    setresgid(group, group, group)?;
    setresuid(user, user, user)?;
    // The filter below leaves this capability no use but to read that one process.
    let capabilities =
        if let Reach::Nothing = reach { CapabilitySet::empty() } else { CapabilitySet::SYS_PTRACE };
    set_capabilities(
        None,
        CapabilitySets {
            effective: capabilities,
            permitted: capabilities,
            inheritable: CapabilitySet::empty(),
        },
    )?;
    nix::sys::prctl::set_dumpable(false)?;
    nix::sys::prctl::set_pdeathsig(Signal::SIGKILL)?;
    ensure!(getppid() == parent, "the injector has gone");

    let mut rules: BTreeMap<i64, Vec<SeccompRule>> = ALWAYS_ALLOWED.map(|call| (call, vec![])).into();
    if let Reach::ReadMemory(pid) = reach {
        let on_target = SeccompCondition::new(0, SeccompCmpArgLen::Dword, SeccompCmpOp::Eq, pid.into())?;
        rules.insert(libc::SYS_process_vm_readv, vec![SeccompRule::new(vec![on_target])?]);
    }
    let filter = SeccompFilter::new(
        rules,
        SeccompAction::KillProcess,
        SeccompAction::Allow,
        std::env::consts::ARCH.try_into()?,
    )?;
    Ok(seccompiler::apply_filter(&BpfProgram::try_from(filter)?)?)
}
