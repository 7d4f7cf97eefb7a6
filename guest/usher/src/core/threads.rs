//! Holds all the threads of a process still.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use grapnel_wire::ThreadRegisters;
use nix::errno::Errno;
use nix::sys::ptrace::{self, Options, regset::NT_PRFPREG};
use nix::unistd::Pid;

use crate::process::Process;

pub struct Thread {
    pub id: u32,
    pub general: [u64; 27],
    pub vectors: Option<[u8; 512]>,
}

/// Dropping it lets them go.
pub struct Stopped {
    pub threads: Vec<Thread>,
    /// With the signal that each was about to get.
    traced: BTreeMap<Pid, i32>,
}

impl Stopped {
    pub fn by_another(threads: Vec<ThreadRegisters>) -> Self {
        let thread = |(id, general)| Thread { id, general, vectors: None };
        Self { threads: threads.into_iter().map(thread).collect(), traced: BTreeMap::new() }
    }

    pub fn stop(process: &Process) -> Result<Self> {
        let tracer = process.status("TracerPid")?;
        ensure!(
            tracer == "0",
            "process {tracer} is tracing it; end that debug session first or, if it is gdb's, save the core from there"
        );
        let (mut stopped, mut tried) = (Self::by_another(Vec::new()), Vec::new());
        // A thread may start another before it stops.
        loop {
            let new: Vec<Pid> = process.threads()?.into_iter().filter(|id| !tried.contains(id)).collect();
            if new.is_empty() {
                ensure!(!stopped.threads.is_empty(), "the guest does not let us trace it");
                return Ok(stopped);
            }
            for id in new {
                tried.push(id);
                match stopped.add(id) {
                    // It is exiting.
                    Ok(()) | Err(Errno::ESRCH | Errno::EPERM) => {}
                    Err(error) => return Err(error).context("cannot stop the process"),
                }
            }
        }
    }

    fn add(&mut self, id: Pid) -> nix::Result<()> {
        ptrace::seize(id, Options::empty())?;
        ptrace::interrupt(id)?;
        let mut status = 0;
        // SAFETY: `status` is ours to write. nix's own call knows no real-time signal.
        Errno::result(unsafe { libc::waitpid(id.as_raw(), &mut status, libc::__WALL) })?;
        self.traced.insert(id, if status >> 16 == 0 { libc::WSTOPSIG(status) } else { 0 });
        let (general, vectors) = (ptrace::getregs(id)?, ptrace::getregset::<NT_PRFPREG>(id)?);
        // SAFETY: both are integers with no padding, and of these sizes.
        let (general, vectors) = unsafe {
            use std::mem::transmute;
            (
                transmute::<libc::user_regs_struct, [u64; 27]>(general),
                transmute::<libc::user_fpregs_struct, [u8; 512]>(vectors),
            )
        };
        self.threads.push(Thread { id: id.as_raw() as u32, general, vectors: Some(vectors) });
        Ok(())
    }
}

impl Drop for Stopped {
    fn drop(&mut self) {
        for (id, signal) in &self.traced {
            // SAFETY: this request takes no pointer.
            unsafe { libc::ptrace(libc::PTRACE_DETACH, id.as_raw(), 0usize, *signal as usize) };
        }
    }
}
