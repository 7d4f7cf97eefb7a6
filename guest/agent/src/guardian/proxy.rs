//! Makes a debugger's `ptrace` and `wait4` calls in its place.

use std::fs::File;
use std::os::unix::fs::FileExt;

use anyhow::Result;
use libc::*;
use nix::sys::ptrace;
use nix::unistd::Pid;
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter, SeccompRule,
};

use super::code::open_memory;
use super::tracees::{MAX_REGISTER_SET, Tracees};

const PTRACE_GET_THREAD_AREA: u32 = 25;

/// Makes the calling process stop for its tracer at each of those calls.
pub fn divert_tracing() -> Result<()> {
    let rule = |argument: u8, test: SeccompCmpOp, value: u64| -> Result<Vec<SeccompRule>> {
        Ok(vec![SeccompRule::new(vec![SeccompCondition::new(
            argument,
            SeccompCmpArgLen::Dword,
            test,
            value,
        )?])?])
    };
    // A debugger tries ptrace out on children of its own, which is no business of ours.
    let rules = [
        (SYS_ptrace, rule(0, SeccompCmpOp::Ne, PTRACE_TRACEME.into())?),
        (SYS_wait4, rule(2, SeccompCmpOp::MaskedEq(__WALL as u64), __WALL as u64)?),
    ];
    let filter = SeccompFilter::new(
        rules.into(),
        SeccompAction::Allow,
        SeccompAction::Trace(0),
        std::env::consts::ARCH.try_into()?,
    )?;
    Ok(seccompiler::apply_filter(&BpfProgram::try_from(filter)?)?)
}

enum Answer {
    Result(i64),
    /// The call concerns no tracee of ours, so the debugger makes it itself.
    NotOurs,
    NotYet,
}

pub struct Proxy {
    debugger: Pid,
    /// Opened late, since it must come after the exec.
    memory: Option<File>,
}

impl Proxy {
    pub fn new(debugger: Pid) -> Self {
        Self { debugger, memory: None }
    }

    /// Deals with the call that this thread of the debugger is stopped in. Returns false if it must wait on.
    pub fn answer(&mut self, thread: Pid, tracees: &mut Tracees) -> bool {
        let Ok(call) = ptrace::getregs(thread) else { return true };
        if self.memory.is_none() {
            self.memory = open_memory(self.debugger.as_raw() as u32).ok();
        }
        let answer = if call.orig_rax == SYS_ptrace as u64 {
            self.ptrace(tracees, call.rdi as u32, Pid::from_raw(call.rsi as i32), call.rdx, call.r10)
        } else {
            self.wait(tracees, call.rdi as i32, call.rsi, call.rdx as i32)
        };
        match answer.unwrap_or(Answer::Result(-i64::from(EFAULT))) {
            Answer::NotYet => return false,
            Answer::NotOurs => {}
            // With no call number, the kernel skips the call and returns what we set.
            Answer::Result(result) => {
                _ = ptrace::setregs(
                    thread,
                    user_regs_struct { orig_rax: u64::MAX, rax: result as u64, ..call },
                )
            }
        }
        true
    }

    fn wait(&self, tracees: &mut Tracees, wanted: i32, status_address: u64, options: i32) -> Option<Answer> {
        let wanted = (wanted > 0).then_some(Pid::from_raw(wanted));
        Some(match tracees.take_event(wanted) {
            Some((pid, status)) => {
                if status_address != 0 {
                    self.write(status_address, &status.to_ne_bytes())?;
                }
                Answer::Result(pid.as_raw().into())
            }
            None if !tracees.has(wanted) => Answer::NotOurs,
            None if options & WNOHANG != 0 => Answer::Result(0),
            None => Answer::NotYet,
        })
    }

    fn ptrace(
        &self,
        tracees: &mut Tracees,
        request: u32,
        pid: Pid,
        address: u64,
        data: u64,
    ) -> Option<Answer> {
        if ![PTRACE_ATTACH, PTRACE_SEIZE].contains(&request) && !tracees.has(Some(pid)) {
            return Some(Answer::NotOurs);
        }
        let mut call = |data: u64| tracees.request(request, pid, address, data);
        let mut lend = |size: usize| {
            let mut buffer = self.read(data, size)?;
            let result = call(buffer.as_mut_ptr() as u64);
            let is_filled = ![PTRACE_SETREGS, PTRACE_SETFPREGS, PTRACE_SETSIGINFO].contains(&request);
            if is_filled { self.write(data, &buffer).map(|()| result) } else { Some(result) }
        };
        Some(Answer::Result(match request {
            PTRACE_ATTACH | PTRACE_DETACH | PTRACE_INTERRUPT | PTRACE_CONT | PTRACE_SINGLESTEP
            | PTRACE_SYSCALL => call(data),
            PTRACE_POKETEXT | PTRACE_POKEDATA | PTRACE_POKEUSER => call(data),
            PTRACE_SEIZE | PTRACE_SETOPTIONS => call(data & !(PTRACE_O_EXITKILL as u64)),
            PTRACE_PEEKTEXT | PTRACE_PEEKDATA | PTRACE_PEEKUSER | PTRACE_GETEVENTMSG => {
                lend(size_of::<u64>())?
            }
            PTRACE_GET_THREAD_AREA => lend(16)?,
            PTRACE_GETREGS | PTRACE_SETREGS => lend(size_of::<user_regs_struct>())?,
            PTRACE_GETFPREGS | PTRACE_SETFPREGS => lend(size_of::<user_fpregs_struct>())?,
            PTRACE_GETSIGINFO | PTRACE_SETSIGINFO => lend(size_of::<siginfo_t>())?,
            PTRACE_GETREGSET | PTRACE_SETREGSET => {
                let word = |at: u64| Some(u64::from_ne_bytes(self.read(at, 8)?.try_into().ok()?));
                let (theirs, size) = (word(data)?, word(data + 8)? as usize);
                let mut buffer = self.read(theirs, size.min(MAX_REGISTER_SET))?;
                let mut span = iovec { iov_base: buffer.as_mut_ptr().cast(), iov_len: buffer.len() };
                let result = call(&raw mut span as u64);
                self.write(theirs, &buffer)?;
                self.write(data + 8, &span.iov_len.to_ne_bytes())?;
                result
            }
            // PTRACE_KILL among them.
            _ => -i64::from(EIO),
        }))
    }

    fn read(&self, address: u64, size: usize) -> Option<Vec<u8>> {
        let mut bytes = vec![0; size];
        self.memory.as_ref()?.read_exact_at(&mut bytes, address).ok().map(|()| bytes)
    }

    fn write(&self, address: u64, bytes: &[u8]) -> Option<()> {
        self.memory.as_ref()?.write_all_at(bytes, address).ok()
    }
}
