//! Calls functions of the C library on a thread of the process, and gives the thread back unchanged.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use libc::*;
use nix::errno::Errno;
use nix::sys::ptrace::{self, Options};
use nix::sys::signal::{SigSet, SigmaskHow};
use nix::unistd::Pid;

use crate::process::{Mapping, Process, field};

const PATIENCE: Duration = Duration::from_secs(10);
const POLL: Duration = Duration::from_micros(500);
const NT_X86_XSTATE: c_int = 0x202;
/// Past the red zone, which belongs to the interrupted function.
const STACK_GAP: u64 = 256;
const DIRECTION_FLAG: u64 = 1 << 10;

/// The C library holds no lock of its allocator or its threads while it waits in one of these.
const WAITS: [c_long; 19] = [
    SYS_read,
    SYS_readv,
    SYS_recvfrom,
    SYS_recvmsg,
    SYS_accept,
    SYS_accept4,
    SYS_poll,
    SYS_ppoll,
    SYS_select,
    SYS_pselect6,
    SYS_epoll_wait,
    SYS_epoll_pwait,
    SYS_nanosleep,
    SYS_clock_nanosleep,
    SYS_pause,
    SYS_wait4,
    SYS_waitid,
    SYS_restart_syscall,
    SYS_futex,
];

/// Dropping it lets the thread go on. If we are killed before that, the guardian restores it.
pub struct Borrowed<'a> {
    process: &'a Process,
    thread: Pid,
    registers: user_regs_struct,
    vectors: (c_int, Vec<u8>),
    memory: Vec<(u64, Vec<u8>)>,
    own_signals: SigSet,
}

impl<'a> Borrowed<'a> {
    /// Takes a thread that waits, or that runs `safe_code`, which the C library never calls under a lock.
    pub fn take(process: &'a Process, safe_code: &[Mapping]) -> Result<Self> {
        let deadline = Instant::now() + PATIENCE;
        while Instant::now() < deadline {
            for thread in candidates(process)? {
                let Some(registers) = stop(thread)? else { continue };
                let runs = |code: &Mapping| (code.start..code.end).contains(&registers.rip);
                if is_waiting(&registers) || safe_code.iter().any(runs) {
                    let vectors = [NT_X86_XSTATE, NT_PRFPREG].into_iter().find_map(|set| {
                        let mut area = vec![0; 16 << 10];
                        transfer(PTRACE_GETREGSET, thread, set, &mut area).then_some((set, area))
                    });
                    let vectors = vectors.context("cannot read a thread's registers")?;
                    // A hang-up must not cut a call short.
                    let own_signals = SigSet::all().thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
                    return Ok(Self { process, thread, registers, vectors, memory: Vec::new(), own_signals });
                }
                resume(PTRACE_DETACH, thread, 0);
            }
            std::thread::sleep(10 * POLL);
        }
        bail!(
            "none of its threads came to a safe place within {PATIENCE:?}; it is stopped, or busy in native code"
        )
    }

    /// A word on the thread's stack, for a result.
    pub fn scratch(&self) -> u64 {
        self.registers.rsp.wrapping_sub(STACK_GAP) & !15
    }

    /// Puts these bytes back at the end.
    pub fn preserve<const N: usize>(&mut self, address: u64) -> Result<()> {
        self.memory.push((address, self.process.peek::<N>(address)?.into()));
        Ok(())
    }

    /// The function returns to address 0, and we take the fault.
    pub fn call(&mut self, function: u64, arguments: &[u64]) -> Result<u64> {
        let mut call = self.registers;
        let slots = [&mut call.rdi, &mut call.rsi, &mut call.rdx, &mut call.rcx, &mut call.r8, &mut call.r9];
        slots.into_iter().zip(arguments).for_each(|(slot, argument)| *slot = *argument);
        (call.rip, call.rsp, call.rax) = (function, self.scratch().wrapping_sub(8), 0);
        call.eflags &= !DIRECTION_FLAG;
        // Or the kernel would restart the interrupted system call now.
        call.orig_rax = u64::MAX;
        self.process.poke(call.rsp, &[0; 8])?;
        ptrace::setregs(self.thread, call)?;

        let (mut signal, deadline) = (0, Instant::now() + PATIENCE);
        loop {
            resume(PTRACE_CONT, self.thread, signal);
            let Some(stop) = next_stop(self.thread, deadline)? else {
                ptrace::interrupt(self.thread)?;
                next_stop(self.thread, Instant::now() + PATIENCE)?;
                bail!("a call in the process did not return within {PATIENCE:?}");
            };
            signal = stop;
            if signal == SIGSEGV {
                let now = ptrace::getregs(self.thread)?;
                ensure!(now.rip == 0, "a call in the process faulted at {:#x}, and was taken back", now.rip);
                return Ok(now.rax);
            }
        }
    }
}

impl Drop for Borrowed<'_> {
    /// The kernel then restarts the system call that we interrupted.
    fn drop(&mut self) {
        for (address, bytes) in &self.memory {
            let _ = self.process.poke(*address, bytes);
        }
        transfer(PTRACE_SETREGSET, self.thread, self.vectors.0, &mut self.vectors.1);
        let _ = ptrace::setregs(self.thread, self.registers);
        resume(PTRACE_DETACH, self.thread, 0);
        let _ = self.own_signals.thread_set_mask();
    }
}

/// The threads that a call and its closing fault leave as they are.
fn candidates(process: &Process) -> Result<Vec<Pid>> {
    let suits = |status: &str| {
        let masks =
            ["SigBlk", "SigIgn"].map(|name| u64::from_str_radix(field(status, name).unwrap_or("0"), 16));
        // The kernel resets the action of a fault that is blocked or ignored.
        masks.iter().flatten().all(|mask| mask & 1 << (SIGSEGV - 1) == 0)
            && field(status, "State").is_some_and(|state| state.starts_with(['R', 'S']))
            && !field(status, "x86_Thread_features").is_some_and(|features| features.contains("shstk"))
    };
    let is_fit =
        |thread: &Pid| process.text(&format!("task/{thread}/status")).is_ok_and(|status| suits(&status));
    Ok(process.threads()?.into_iter().filter(is_fit).collect())
}

/// Leaves the thread stopped, unless it has exited or has a signal to deal with first.
pub fn stop(thread: Pid) -> Result<Option<user_regs_struct>> {
    match ptrace::seize(thread, Options::empty()).and_then(|()| ptrace::interrupt(thread)) {
        Err(Errno::ESRCH) => return Ok(None),
        seized => seized.context("cannot trace it; stop any other debugger first")?,
    }
    match next_stop(thread, Instant::now() + PATIENCE) {
        Ok(Some(0)) => return Ok(Some(ptrace::getregs(thread)?)),
        Ok(Some(signal)) => resume(PTRACE_DETACH, thread, signal),
        Ok(None) => bail!("a thread did not stop within {PATIENCE:?}"),
        Err(_exited) => {}
    }
    Ok(None)
}

fn is_waiting(registers: &user_regs_struct) -> bool {
    // EINTR, and the kernel's four ways to ask for a restart.
    let was_interrupted = [-4, -512, -513, -514, -516].contains(&(registers.rax as i64));
    let call = registers.orig_rax as c_long;
    // That is how the C library waits for a lock of its own, and it may hold another.
    let wants_lock = call == SYS_futex && registers.rsi as c_int == FUTEX_WAIT | FUTEX_PRIVATE_FLAG;
    was_interrupted && WAITS.contains(&call) && !wants_lock
}

/// The signal that the thread is about to get, or 0 for a mere stop. `None` at the deadline.
fn next_stop(thread: Pid, deadline: Instant) -> Result<Option<c_int>> {
    while Instant::now() < deadline {
        let mut status = 0;
        // SAFETY: `status` is ours to write. nix cannot name the real-time signals.
        if Errno::result(unsafe { waitpid(thread.as_raw(), &mut status, WNOHANG | __WALL) })? > 0 {
            ensure!(WIFSTOPPED(status), "the process has exited");
            return Ok(Some(if status >> 16 == 0 { WSTOPSIG(status) } else { 0 }));
        }
        std::thread::sleep(POLL);
    }
    Ok(None)
}

/// It fails only if the thread is gone.
fn resume(request: c_uint, thread: Pid, signal: c_int) {
    // SAFETY: these requests take no pointer.
    unsafe { libc::ptrace(request, thread.as_raw(), 0usize, signal as usize) };
}

/// Also cuts `area` to the size that the kernel uses.
fn transfer(request: c_uint, thread: Pid, set: c_int, area: &mut Vec<u8>) -> bool {
    let mut span = iovec { iov_base: area.as_mut_ptr().cast(), iov_len: area.len() };
    // SAFETY: the kernel stays within the span, which is all ours.
    let result = unsafe { libc::ptrace(request, thread.as_raw(), set as usize, &raw mut span) };
    area.truncate(span.iov_len);
    result == 0
}
