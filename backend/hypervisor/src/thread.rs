//! Borrows one thread of another process, to make system calls in it.
//!
//! The thread is caught in a system call, and repeats that very `syscall` instruction for us. So no
//! code is patched and none of the process's own runs. Its registers are put back after each call.

use std::io;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use libc::user_regs_struct;
use nix::errno::Errno;
use nix::sys::ptrace::{self, Options};
use nix::sys::signal::{SigSet, Signal};
use nix::unistd::Pid;

use crate::memory::{read_process, write_process};

const SYSCALL_INSTRUCTION: [u8; 2] = [0x0f, 0x05];
const RED_ZONE: u64 = 128;
const ERESTARTNOHAND: i64 = 514;
const CATCH_LIMIT: Duration = Duration::from_secs(5);

enum Stop {
    /// By us, or by job control, which takes hold again when we let go.
    Interrupted,
    Syscall,
    Signal(i32),
}

pub struct Thread {
    id: Pid,
    own_registers: user_regs_struct,
}

impl Thread {
    pub fn borrow(id: u32) -> Result<Self> {
        let id = Pid::from_raw(id as i32);
        let deadline = Instant::now() + CATCH_LIMIT;
        loop {
            if let Some(own_registers) = catch(id, deadline)? {
                return Ok(Self { id, own_registers });
            }
            ensure!(Instant::now() < deadline, "thread {id} of the hypervisor makes no system calls");
            std::thread::sleep(Duration::from_micros(200));
        }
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
        loop {
            let pid = self.id.as_raw() as u32;
            let address = (self.own_registers.rsp - RED_ZONE - buffer.len() as u64) & !15;
            write_process(pid, address, buffer)?;
            let outcome = self.run(number, &arguments(address));
            ptrace::setregs(self.id, self.own_registers).context("the VM has exited")?;
            match outcome? {
                Ok(result @ -4095..0) => return Ok(Err(io::Error::from_raw_os_error(-result as i32))),
                Ok(result) => {
                    read_process(pid, address, buffer)?;
                    return Ok(Ok(result as u64));
                }
                // The handler is the hypervisor's code, so it runs untraced and under its filter.
                Err(signal) => {
                    release(self.id, signal);
                    let again = std::mem::ManuallyDrop::new(Self::borrow(pid)?);
                    self.own_registers = again.own_registers;
                }
            }
        }
    }

    /// Gives the call's result, or the signal that came before it could start.
    fn run(&self, number: i64, arguments: &[u64]) -> Result<Result<i64, i32>> {
        let mut registers = self.own_registers;
        registers.rip -= SYSCALL_INSTRUCTION.len() as u64;
        registers.rax = number as u64;
        // Keeps the kernel from restarting the interrupted call just yet.
        registers.orig_rax = u64::MAX;
        let user_regs_struct { rdi, rsi, rdx, r10, r8, r9, .. } = &mut registers;
        [rdi, rsi, rdx, r10, r8, r9]
            .into_iter()
            .zip(arguments)
            .for_each(|(register, value)| *register = *value);
        ptrace::setregs(self.id, registers)?;
        let mut stops_to_go = ["entry", "exit"].len();
        while stops_to_go > 0 {
            ptrace::syscall(self.id, None)?;
            match wait(self.id, None)? {
                Stop::Syscall => stops_to_go -= 1,
                Stop::Signal(signal) => return Ok(Err(signal)),
                Stop::Interrupted => {}
            }
        }
        Ok(Ok(ptrace::getregs(self.id)?.rax as i64))
    }
}

impl Drop for Thread {
    fn drop(&mut self) {
        release(self.id, 0);
    }
}

/// Stops the thread. Gives its registers if it is in a system call, and else lets it go again.
fn catch(id: Pid, deadline: Instant) -> Result<Option<user_regs_struct>> {
    // `wait` takes this signal as its cue.
    SigSet::from(Signal::SIGCHLD).thread_block()?;
    ptrace::seize(id, Options::PTRACE_O_TRACESYSGOOD)
        .with_context(|| format!("cannot trace thread {id} of the hypervisor; run `grapnel doctor`"))?;
    ptrace::interrupt(id)?;
    let (signal, caught) = match wait(id, Some(deadline))? {
        Stop::Signal(signal) => (signal, Ok(None)),
        _ => (0, prepare(id)),
    };
    if !matches!(caught, Ok(Some(_))) {
        release(id, signal);
    }
    caught
}

fn prepare(id: Pid) -> Result<Option<user_regs_struct>> {
    let mut registers = ptrace::getregs(id)?;
    if (registers.orig_rax as i64) < 0 {
        return Ok(None);
    }
    let mut instruction = [0; 2];
    read_process(id.as_raw() as u32, registers.rip - 2, &mut instruction)?;
    if instruction != SYSCALL_INSTRUCTION {
        return Ok(None);
    }
    // These calls fail where others restart, and the hypervisor should not notice us.
    let is_epoll = [libc::SYS_epoll_wait, libc::SYS_epoll_pwait, libc::SYS_epoll_pwait2]
        .contains(&(registers.orig_rax as i64));
    if is_epoll && registers.rax as i64 == -i64::from(libc::EINTR) {
        registers.rax = -ERESTARTNOHAND as u64;
        ptrace::setregs(id, registers)?;
    }
    // A filter would answer our calls by ending the VM.
    if procfs::process::Process::new(id.as_raw())?.status()?.seccomp.is_some_and(|mode| mode != 0) {
        let suspend = Options::from_bits_retain(libc::PTRACE_O_SUSPEND_SECCOMP);
        ptrace::setoptions(id, Options::PTRACE_O_TRACESYSGOOD | suspend).context(
            "cannot suspend the hypervisor's seccomp filter; the backend needs CAP_SYS_ADMIN, no \
             filter of its own, and a host kernel with CONFIG_CHECKPOINT_RESTORE",
        )?;
    }
    Ok(Some(registers))
}

/// The kernel then restarts the call that the thread was caught in.
fn release(id: Pid, signal: i32) {
    // SAFETY: takes no pointer. It fails only if the thread is gone. (nix lacks real-time signals.)
    unsafe { libc::ptrace(libc::PTRACE_DETACH, id.as_raw(), 0usize, signal as usize) };
}

fn wait(id: Pid, deadline: Option<Instant>) -> Result<Stop> {
    let flags = libc::__WALL | if deadline.is_some() { libc::WNOHANG } else { 0 };
    let mut status = 0;
    // SAFETY: `status` is ours to write.
    while Errno::result(unsafe { libc::waitpid(id.as_raw(), &mut status, flags) })? == 0 {
        if deadline.is_some_and(|deadline| Instant::now() > deadline) {
            bail!("thread {id} of the hypervisor is stuck in the host kernel; try again later");
        }
        let nap = libc::timespec { tv_sec: 0, tv_nsec: 50_000_000 };
        // SAFETY: both pointers are live, and the signal's details are not wanted.
        unsafe { libc::sigtimedwait(SigSet::from(Signal::SIGCHLD).as_ref(), std::ptr::null_mut(), &nap) };
    }
    ensure!(libc::WIFSTOPPED(status), "the VM has exited");
    Ok(match (libc::WSTOPSIG(status), status >> 16) {
        (_, libc::PTRACE_EVENT_STOP) => Stop::Interrupted,
        (signal, _) if signal == libc::SIGTRAP | 0x80 => Stop::Syscall,
        (signal, _) => Stop::Signal(signal),
    })
}
