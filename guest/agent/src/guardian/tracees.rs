//! The threads that we trace for a debugger, and all that it takes to let them go unharmed.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::os::unix::fs::FileExt;
use std::time::{Duration, Instant};

use libc::*;
use nix::errno::Errno;
use nix::sys::ptrace;
use nix::unistd::Pid;

use super::code::{BREAKPOINT, open_memory, remove_breakpoints};
use super::wait_for_signal;
use crate::processes::Status;

pub const MAX_REGISTER_SET: usize = 16 << 10;
const NT_X86_XSTATE: u64 = 0x202;
/// A thread that takes longer to stop is deep in the kernel, and so past any breakpoint.
const STOP_PATIENCE: Duration = Duration::from_secs(5);
/// Longer than a debugger lets a call take.
const CALL_PATIENCE: Duration = Duration::from_secs(15);

#[derive(Default)]
pub struct Tracees {
    threads: BTreeMap<Pid, Thread>,
    /// The wait statuses that the debugger has yet to ask for.
    events: VecDeque<(Pid, i32)>,
}

#[derive(Default)]
struct Thread {
    stop: Option<Stop>,
    /// The stop from which the debugger has sent it off to call a function.
    call: Option<Stop>,
}

struct Stop {
    since: Instant,
    /// The signal that it was about to get, unless that is a debugger's doing.
    signal: i32,
    /// Where it would go on, if it has just run an `int3`.
    after_trap: Option<u64>,
    /// Saved before the debugger first changes them.
    registers: Option<(user_regs_struct, Vec<u8>)>,
}

/// Gives the result as the kernel does, with an error as a negative number.
pub fn raw_ptrace(request: u32, pid: Pid, address: u64, data: u64) -> i64 {
    // SAFETY: callers pass a buffer of the size that the request takes, where it takes one.
    let result = unsafe { syscall(SYS_ptrace, u64::from(request), i64::from(pid.as_raw()), address, data) };
    if result < 0 { -i64::from(Errno::last_raw()) } else { result }
}

pub fn next_event() -> Option<(Pid, i32)> {
    let mut status = 0;
    // SAFETY: `status` is ours to write.
    let pid = unsafe { waitpid(-1, &mut status, WNOHANG | __WALL) };
    (pid > 0).then_some((Pid::from_raw(pid), status))
}

impl Tracees {
    /// Whether we trace this thread or, with `None`, any.
    pub fn has(&self, pid: Option<Pid>) -> bool {
        pid.map_or(!self.threads.is_empty(), |pid| self.threads.contains_key(&pid))
    }

    fn is_in_call(&self) -> bool {
        self.threads.values().any(|thread| thread.call.is_some() && thread.stop.is_none())
    }

    pub fn stopped_since(&self) -> Option<Instant> {
        self.threads.values().filter_map(|thread| Some(thread.stop.as_ref()?.since)).min()
    }

    pub fn take_event(&mut self, wanted: Option<Pid>) -> Option<(Pid, i32)> {
        let index = self.events.iter().position(|(pid, _)| wanted.is_none_or(|wanted| wanted == *pid))?;
        self.events.remove(index)
    }

    pub fn note(&mut self, pid: Pid, status: i32) {
        self.events.push_back((pid, status));
        if !WIFSTOPPED(status) {
            self.threads.remove(&pid);
            return;
        }
        let (signal, event) = (WSTOPSIG(status), status >> 16);
        if [PTRACE_EVENT_CLONE, PTRACE_EVENT_FORK, PTRACE_EVENT_VFORK].contains(&event)
            && let Ok(child) = ptrace::getevent(pid)
        {
            self.threads.entry(Pid::from_raw(child as i32)).or_default();
        }
        let is_int3 =
            signal == SIGTRAP && ptrace::getsiginfo(pid).is_ok_and(|info| info.si_code == SI_KERNEL);
        self.threads.entry(pid).or_default().stop = Some(Stop {
            since: Instant::now(),
            signal: if event != 0 || [SIGTRAP, SIGTRAP | 0x80, SIGSTOP].contains(&signal) {
                0
            } else {
                signal
            },
            after_trap: is_int3.then(|| ptrace::getregs(pid).ok()).flatten().map(|registers| registers.rip),
            registers: None,
        });
    }

    /// Makes a request for the debugger, and keeps track of what it does.
    pub fn request(&mut self, request: u32, pid: Pid, address: u64, data: u64) -> i64 {
        let resumes = [PTRACE_CONT, PTRACE_SINGLESTEP, PTRACE_SYSCALL].contains(&request);
        if let Some(thread) = self.threads.get_mut(&pid) {
            match request {
                PTRACE_SETREGS | PTRACE_SETFPREGS | PTRACE_SETREGSET => thread.save_registers(pid),
                _ if resumes => thread.resume(pid),
                _ => {}
            }
        }
        if request == PTRACE_DETACH {
            self.take_back_trap();
        }
        let result = raw_ptrace(request, pid, address, data);
        match request {
            PTRACE_ATTACH | PTRACE_SEIZE if result == 0 => _ = self.threads.insert(pid, Thread::default()),
            PTRACE_DETACH if result == 0 => _ = self.threads.remove(&pid),
            _ => {}
        }
        result
    }

    /// Lets go of whatever the debugger did not.
    pub fn release(mut self) {
        self.finish_calls();
        self.stop_all();
        self.take_back_trap();
        let leader = |pid: &Pid| Some(Status::read(pid.as_raw() as u32).ok()?.number("Tgid"));
        for process in self.threads.keys().filter_map(leader).collect::<BTreeSet<u32>>() {
            let _ = remove_breakpoints(process);
            // SAFETY: takes no pointer. This drops each SIGSTOP that is still on its way.
            unsafe { kill(process as i32, SIGCONT) };
        }
        // All are mended before any runs.
        let signals: Vec<(Pid, i32)> =
            self.threads.into_iter().map(|(pid, thread)| (pid, thread.mend(pid))).collect();
        for (pid, signal) in signals {
            raw_ptrace(PTRACE_DETACH, pid, 0, signal as u64);
        }
    }

    /// A call that is cut short may leave a lock held. One ends in a trap or a fault at its return address.
    fn finish_calls(&mut self) {
        let deadline = Instant::now() + CALL_PATIENCE;
        while self.is_in_call() && Instant::now() < deadline {
            let Some((pid, status)) = next_event() else {
                wait_for_signal(Some(deadline));
                continue;
            };
            self.note(pid, status);
            if let Some(Thread { call: Some(_), stop: Some(Stop { signal, after_trap: None, .. }) }) =
                self.threads.get(&pid)
                && ![SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGABRT, SIGSYS].contains(signal)
            {
                self.request(PTRACE_CONT, pid, 0, *signal as u64);
            }
        }
    }

    /// Delve interrupts a process with SIGTRAP. One that is still on its way would end it.
    fn take_back_trap(&self) {
        let has_trap = |pid: Pid, set: &str| {
            let signals =
                Status::read(pid.as_raw() as u32).map(|status| u64::from_str_radix(status.field(set), 16));
            matches!(signals, Ok(Ok(signals)) if signals & 1 << (SIGTRAP - 1) != 0)
        };
        // With all stopped, the one that we resume takes a signal before it runs any code.
        if self.threads.values().any(|thread| thread.stop.is_none()) {
            return;
        }
        let Some(&pid) = self.threads.keys().find(|pid| !has_trap(**pid, "SigBlk")) else { return };
        let (mut status, mut others) = (0, Vec::new());
        while has_trap(pid, "ShdPnd") && raw_ptrace(PTRACE_CONT, pid, 0, 0) == 0 {
            // SAFETY: `status` is ours to write.
            unsafe { waitpid(pid.as_raw(), &mut status, __WALL) };
            others.extend(Some(WSTOPSIG(status)).filter(|signal| ![SIGTRAP, SIGSTOP].contains(signal)));
        }
        for signal in others {
            // SAFETY: takes no pointer.
            unsafe { syscall(SYS_tkill, pid.as_raw(), signal) };
        }
    }

    fn stop_all(&mut self) {
        // SAFETY: takes no pointer. Failure means that the thread is gone.
        let ask_to_stop = |pid: &Pid| unsafe { syscall(SYS_tkill, pid.as_raw(), SIGSTOP) } == 0;
        self.threads.retain(|pid, thread| thread.stop.is_some() || ask_to_stop(pid));
        let deadline = Instant::now() + STOP_PATIENCE;
        while self.threads.values().any(|thread| thread.stop.is_none()) && Instant::now() < deadline {
            match next_event() {
                Some((pid, status)) => self.note(pid, status),
                None => _ = wait_for_signal(Some(deadline)),
            }
        }
    }
}

impl Thread {
    fn save_registers(&mut self, pid: Pid) {
        if let Some(stop @ Stop { registers: None, .. }) = &mut self.stop {
            let mut vectors = vec![0; MAX_REGISTER_SET];
            transfer_vectors(PTRACE_GETREGSET, pid, &mut vectors);
            stop.registers = ptrace::getregs(pid).ok().map(|general| (general, vectors));
        }
    }

    /// A debugger moves the stack pointer to call a function, and puts it back afterwards.
    fn resume(&mut self, pid: Pid) {
        let Some(stop) = self.stop.take() else { return };
        let Some((saved, _)) = self.call.as_ref().unwrap_or(&stop).registers else { return };
        let in_call = ptrace::getregs(pid).is_ok_and(|now| now.rsp != saved.rsp);
        self.call = in_call.then(|| self.call.take().unwrap_or(stop));
    }

    /// Undoes what the debugger left half done, and gives the signal that the thread is due.
    fn mend(self, pid: Pid) -> i32 {
        const DEBUG_CONTROL: usize = std::mem::offset_of!(user, u_debugreg) + 7 * size_of::<u64>();
        raw_ptrace(PTRACE_POKEUSER, pid, DEBUG_CONTROL as u64, 0);
        let (Some(stop), Ok(mut registers)) = (self.call.or(self.stop), ptrace::getregs(pid)) else {
            return 0;
        };
        if let Some((general, mut vectors)) = stop.registers {
            transfer_vectors(PTRACE_SETREGSET, pid, &mut vectors);
            registers = general;
        }
        // An `int3` that is still there is the program's own.
        let was_breakpoint = |address: u64| {
            let mut byte = [BREAKPOINT];
            open_memory(pid.as_raw() as u32)
                .is_ok_and(|memory| memory.read_exact_at(&mut byte, address).is_ok())
                && byte != [BREAKPOINT]
        };
        if stop.after_trap == Some(registers.rip) && was_breakpoint(registers.rip - 1) {
            registers.rip -= 1;
        }
        let _ = ptrace::setregs(pid, registers);
        stop.signal
    }
}

/// Also cuts `area` to the size that the kernel uses.
fn transfer_vectors(request: u32, pid: Pid, area: &mut Vec<u8>) {
    let mut span = iovec { iov_base: area.as_mut_ptr().cast(), iov_len: area.len() };
    // A CPU without XSAVE has only the older set.
    if raw_ptrace(request, pid, NT_X86_XSTATE, &raw mut span as u64) < 0 {
        raw_ptrace(request, pid, NT_PRFPREG as u64, &raw mut span as u64);
    }
    area.truncate(span.iov_len);
}
