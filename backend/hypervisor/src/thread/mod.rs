//! Borrows one thread of another process, to make system calls in it.
//!
//! No code is patched, and none of the process's own runs. While we have the thread, it is always
//! about to return from a signal ([`crate::lifeline`]), and we swap that call for ours as it starts.
//! So if we are killed, the thread puts itself back.

#[cfg(test)]
mod tests;

use std::io;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use libc::user_regs_struct;
use nix::errno::Errno;
use nix::sys::ptrace::{self, Options};
use nix::sys::signal::Signal;
use nix::unistd::Pid;

use crate::lifeline::{ERESTARTNOHAND, Lifeline};
use crate::memory::{read_process, write_process};
use crate::seccomp;

const SYSCALL_INSTRUCTION: [u8; 2] = [0x0f, 0x05];
const CATCH_LIMIT: Duration = Duration::from_secs(5);

enum Stop {
    /// By us, or by job control, which takes hold again when we let go.
    Interrupted,
    Syscall,
    Cloned,
    Signal(i32),
}

pub struct Thread {
    id: Pid,
    own_registers: user_regs_struct,
    lifeline: Lifeline,
    /// Cleared once we have let go.
    held: bool,
    /// A process of our own making, which we end where we would let go.
    is_twin: bool,
    last_clone: Option<Pid>,
}

impl Thread {
    /// `sigreturn` is the address that [`crate::lifeline::find_sigreturn`] gave.
    pub fn borrow(id: u32, sigreturn: u64) -> Result<Self> {
        let id = Pid::from_raw(id as i32);
        let deadline = Instant::now() + CATCH_LIMIT;
        loop {
            if let Some(own_registers) = catch(id)? {
                let tied = Lifeline::tie(id, &own_registers, sigreturn).inspect_err(|_| release(id, 0));
                return Ok(Self {
                    id,
                    own_registers,
                    lifeline: tied?,
                    held: true,
                    is_twin: false,
                    last_clone: None,
                });
            }
            ensure!(Instant::now() < deadline, "thread {id} of the hypervisor makes no system calls");
            std::thread::sleep(Duration::from_micros(200));
        }
    }

    /// Whether the thread's seccomp filter would let it use its lifeline. Changes nothing.
    pub fn can_restore_itself(id: u32) -> bool {
        let id = Pid::from_raw(id as i32);
        let Ok(stop) = stop(id) else { return false };
        let allowed = seccomp::allows(id, libc::SYS_rt_sigreturn);
        let _ = restart_epoll(id);
        release(id, if let Stop::Signal(signal) = stop { signal } else { 0 });
        allowed
    }

    /// The outer error is ours, and the inner one the system call's.
    pub fn call(&mut self, number: i64, arguments: &[u64]) -> Result<io::Result<u64>> {
        self.call_with(number, &mut [], |_| arguments.to_vec())
    }

    /// Lends `buffer` to the call, on the thread's stack. `arguments` learns its address there.
    pub fn call_with(
        &mut self,
        number: i64,
        buffer: &mut [u8],
        arguments: impl Fn(u64) -> Vec<u64>,
    ) -> Result<io::Result<u64>> {
        let pid = self.id.as_raw() as u32;
        ensure!(self.held, "the hypervisor's thread was lost");
        // A handler is the hypervisor's code, so it runs untraced and under its filter.
        while let Some(signal) = self.run_to_syscall_stop()? {
            self.give_back(signal);
            *self = Self::borrow(pid, self.lifeline.registers.rip)?;
        }
        let address = (self.lifeline.free_below - buffer.len() as u64) & !15;
        write_process(pid, address, buffer)?;
        let mut registers = user_regs_struct { orig_rax: number as u64, ..self.lifeline.registers };
        let user_regs_struct { rdi, rsi, rdx, r10, r8, r9, .. } = &mut registers;
        [rdi, rsi, rdx, r10, r8, r9]
            .into_iter()
            .zip(arguments(address))
            .for_each(|(register, value)| *register = value);

        // From here until the call starts, our death would put it before the process's seccomp filter.
        ptrace::setregs(self.id, registers)?;
        ensure!(
            self.run_to_syscall_stop()?.is_none(),
            "the hypervisor's thread took a signal inside a system call"
        );
        match ptrace::getregs(self.id)?.rax as i64 {
            error @ -4095..0 => Ok(Err(io::Error::from_raw_os_error(-error as i32))),
            result => read_process(pid, address, buffer).map(|()| Ok(result as u64)).map_err(Into::into),
        }
    }

    /// Starts a process that shares the thread's memory and descriptors, with its stack below `stack`.
    pub fn spawn_twin(&mut self, stack: u64) -> Result<Self> {
        let lifeline = self.lifeline.to_exit(self.id, &self.own_registers, stack)?;
        let flags = (libc::CLONE_VM | libc::CLONE_FILES) as u64;
        self.call(libc::SYS_clone, &[flags, lifeline.registers.rsp, 0, 0, 0])?
            .context("the hypervisor may start no more processes")?;
        let id = self.last_clone.take().context("the new process got away")?;
        let twin = Self {
            id,
            own_registers: lifeline.registers,
            lifeline,
            held: true,
            is_twin: true,
            last_clone: None,
        };
        wait(id)?;
        set_options(id, Options::PTRACE_O_EXITKILL)?;
        let every_signal = u64::MAX;
        // SAFETY: it reads the eight bytes that we say there are.
        Errno::result(unsafe {
            libc::ptrace(libc::PTRACE_SETSIGMASK, id.as_raw(), size_of::<u64>(), &raw const every_signal)
        })?;
        Ok(twin)
    }

    /// Gives the signal that came first, if one did.
    fn run_to_syscall_stop(&mut self) -> Result<Option<i32>> {
        loop {
            ptrace::syscall(self.id, None).context("the VM has exited")?;
            match wait(self.id)? {
                Stop::Syscall => return Ok(None),
                Stop::Signal(_) if self.is_twin => {}
                Stop::Signal(signal) => return Ok(Some(signal)),
                Stop::Cloned => self.last_clone = Some(Pid::from_raw(ptrace::getevent(self.id)? as i32)),
                Stop::Interrupted => {}
            }
        }
    }

    fn give_back(&mut self, signal: i32) {
        if std::mem::take(&mut self.held) {
            // Where it is about to enter a call, only its lifeline can take it back.
            if !ptrace::syscall_info(self.id).is_ok_and(|info| info.op == libc::PTRACE_SYSCALL_INFO_ENTRY) {
                let _ = ptrace::setregs(self.id, self.own_registers);
            }
            release(self.id, signal);
        }
    }
}

impl Drop for Thread {
    fn drop(&mut self) {
        if !self.is_twin {
            return self.give_back(0);
        }
        // If it has ended, this fails, and its pid may be another's.
        if ptrace::getregs(self.id).is_ok() {
            let _ = nix::sys::signal::kill(self.id, Signal::SIGKILL);
        }
        while wait(self.id).is_ok() && ptrace::kill(self.id).is_ok() {}
    }
}

fn stop(id: Pid) -> Result<Stop> {
    ptrace::seize(id, Options::PTRACE_O_TRACESYSGOOD)
        .with_context(|| format!("cannot trace thread {id} of the hypervisor; run `grapnel doctor`"))?;
    ptrace::interrupt(id)?;
    wait(id)
}

/// Stops the thread. Gives its registers if it is in a system call, and else lets it go again.
fn catch(id: Pid) -> Result<Option<user_regs_struct>> {
    let (signal, caught) = match stop(id)? {
        Stop::Signal(signal) => (signal, Ok(None)),
        _ => (0, prepare(id)),
    };
    if !matches!(caught, Ok(Some(_))) {
        release(id, signal);
    }
    caught
}

fn prepare(id: Pid) -> Result<Option<user_regs_struct>> {
    let registers = restart_epoll(id)?;
    if (registers.orig_rax as i64) < 0 {
        return Ok(None);
    }
    let mut instruction = [0; 2];
    read_process(id.as_raw() as u32, registers.rip - 2, &mut instruction)?;
    if instruction != SYSCALL_INSTRUCTION {
        return Ok(None);
    }
    set_options(id, Options::PTRACE_O_TRACECLONE).map(|()| Some(registers))
}

/// These calls fail where others restart, and the hypervisor should not notice us. Gives the registers.
fn restart_epoll(id: Pid) -> Result<user_regs_struct> {
    let mut registers = ptrace::getregs(id)?;
    let is_epoll = [libc::SYS_epoll_wait, libc::SYS_epoll_pwait, libc::SYS_epoll_pwait2]
        .contains(&(registers.orig_rax as i64));
    if is_epoll && registers.rax as i64 == -i64::from(libc::EINTR) {
        registers.rax = -ERESTARTNOHAND as u64;
        ptrace::setregs(id, registers)?;
    }
    Ok(registers)
}

fn set_options(id: Pid, more: Options) -> Result<()> {
    let options = Options::PTRACE_O_TRACESYSGOOD | more;
    // A filter would answer our calls by ending the VM.
    if procfs::process::Process::new(id.as_raw())?.status()?.seccomp.is_some_and(|mode| mode != 0) {
        let suspend = Options::from_bits_retain(libc::PTRACE_O_SUSPEND_SECCOMP);
        return ptrace::setoptions(id, options | suspend).context(
            "cannot suspend the hypervisor's seccomp filter; the backend needs CAP_SYS_ADMIN, no \
             filter of its own, and a host kernel with CONFIG_CHECKPOINT_RESTORE",
        );
    }
    Ok(ptrace::setoptions(id, options)?)
}

/// The kernel then restarts the call that the thread was caught in.
fn release(id: Pid, signal: i32) {
    // SAFETY: takes no pointer. It fails only if the thread is gone. (nix lacks real-time signals.)
    unsafe { libc::ptrace(libc::PTRACE_DETACH, id.as_raw(), 0usize, signal as usize) };
}

/// Has no time limit: a thread that we gave up on would stop later, with nobody to let it go.
fn wait(id: Pid) -> Result<Stop> {
    let mut status = 0;
    // SAFETY: `status` is ours to write.
    Errno::result(unsafe { libc::waitpid(id.as_raw(), &mut status, libc::__WALL) })?;
    ensure!(libc::WIFSTOPPED(status), "the VM has exited");
    Ok(match (libc::WSTOPSIG(status), status >> 16) {
        (_, libc::PTRACE_EVENT_STOP) => Stop::Interrupted,
        (_, libc::PTRACE_EVENT_CLONE) => Stop::Cloned,
        (signal, _) if signal == libc::SIGTRAP | 0x80 => Stop::Syscall,
        (signal, _) => Stop::Signal(signal),
    })
}
