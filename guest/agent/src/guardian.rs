//! Keeps a function safe from the death of its debugger.
//!
//! A debugger that is killed leaves its breakpoints in the function's code, and the next one to be
//! hit would end the function. So we trace the debugger, and the kernel holds it at the start of
//! its exit, while the function is still its tracee, until we have put the code back.

use std::fs::{self, File};
use std::io::Read;
use std::os::unix::fs::FileExt;

use anyhow::{Context, Result};
use grapnel_abi::window::PAGE_SIZE;
use nix::sys::ptrace::{self, Options};
use nix::sys::signal::{SigSet, Signal, kill};
use nix::unistd::{ForkResult, Pid, alarm, fork};
use rustix::process::{WaitOptions, waitpid};

use crate::children::exit_code;
use crate::processes::Status;

const BREAKPOINT: u8 = 0xcc;
/// How long a debugger whose client has gone may take to detach by itself.
const DETACH_SECONDS: u32 = 15;

/// Returns in a child process, which is to become the debugger. The parent is its guardian.
pub fn stand_guard(debuggee: u32) -> Result<()> {
    fs::write("/proc/self/oom_score_adj", "-1000")?;
    let signals = SigSet::from_iter([Signal::SIGCHLD, Signal::SIGHUP, Signal::SIGALRM]);
    SigSet::all().thread_block()?;
    let (mut traced, tell_traced) = std::io::pipe()?;
    // SAFETY: this process has one thread.
    let ForkResult::Parent { child: debugger } = (unsafe { fork() })? else {
        drop(tell_traced);
        // A hang-up must reach the debugger only as the end of its input.
        rustix::process::setsid()?;
        return traced.read(&mut [0]).map(drop).map_err(Into::into);
    };
    let seized = ptrace::seize(debugger, Options::PTRACE_O_TRACEEXIT);
    seized
        .inspect_err(|_| _ = kill(debugger, Signal::SIGKILL))
        .context("the guest does not allow tracing")?;
    drop(tell_traced);
    rustix::thread::set_name(c"grapnel-guard")?;

    loop {
        match signals.wait()? {
            Signal::SIGHUP => _ = alarm::set(DETACH_SECONDS),
            Signal::SIGALRM => _ = kill(debugger, Signal::SIGKILL),
            _ => follow(debugger, debuggee)?,
        }
    }
}

/// Lets the debugger go on from each stop, and exits as it does.
fn follow(debugger: Pid, debuggee: u32) -> Result<()> {
    while let Some((_, status)) =
        waitpid(rustix::process::Pid::from_raw(debugger.as_raw()), WaitOptions::NOHANG)?
    {
        let Some(signal) = status.stopping_signal() else { std::process::exit(exit_code(status).into()) };
        let event = status.as_raw() >> 16;
        let still_attached = || {
            Status::read(debuggee).is_ok_and(|status| status.number("TracerPid") == debugger.as_raw() as u32)
        };
        if event == libc::PTRACE_EVENT_EXIT && still_attached() {
            let _ = remove_breakpoints(debuggee);
        }
        // SAFETY: takes no pointer. It fails only if the debugger was killed meanwhile.
        unsafe {
            libc::ptrace(
                libc::PTRACE_CONT,
                debugger.as_raw(),
                0usize,
                if event == 0 { signal as usize } else { 0 },
            )
        };
    }
    Ok(())
}

/// Compares the code that has been written to with its file.
fn remove_breakpoints(pid: u32) -> Result<()> {
    const PRESENT_OR_SWAPPED: u64 = 3 << 62;
    const FILE_PAGE: u64 = 1 << 61;
    let memory = File::options().read(true).write(true).open(format!("/proc/{pid}/mem"))?;
    let page_map = File::open(format!("/proc/{pid}/pagemap")).ok();
    let was_written = |address: u64| {
        let mut entry = [0; 8];
        let known = page_map
            .as_ref()
            .is_some_and(|map| map.read_exact_at(&mut entry, address / PAGE_SIZE as u64 * 8).is_ok());
        let entry = u64::from_le_bytes(entry);
        !known || entry & PRESENT_OR_SWAPPED != 0 && entry & FILE_PAGE == 0
    };
    for (start, end, offset) in
        String::from_utf8_lossy(&fs::read(format!("/proc/{pid}/maps"))?).lines().filter_map(code_mapping)
    {
        let Ok(file) = File::open(format!("/proc/{pid}/map_files/{start:x}-{end:x}")) else { continue };
        for address in (start..end).step_by(PAGE_SIZE).filter(|address| was_written(*address)) {
            let (mut now, mut original) = ([0; PAGE_SIZE], [0; PAGE_SIZE]);
            let length = memory
                .read_at(&mut now, address)
                .and(file.read_at(&mut original, offset + address - start))
                .unwrap_or(0);
            for index in
                (0..length).filter(|index| now[*index] == BREAKPOINT && original[*index] != BREAKPOINT)
            {
                memory.write_all_at(&original[index..=index], address + index as u64)?;
            }
        }
    }
    Ok(())
}

/// The start, end and file offset in a line of `/proc/PID/maps`, if it is code.
fn code_mapping(line: &str) -> Option<(u64, u64, u64)> {
    let [start, end, "r", "xp", offset, ..] = line.split([' ', '-']).collect::<Vec<_>>()[..] else {
        return None;
    };
    let hex = |text: &str| u64::from_str_radix(text, 16).ok();
    Some((hex(start)?, hex(end)?, hex(offset)?))
}
