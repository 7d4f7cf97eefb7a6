//! A hypervisor's process.

use std::fs::{self, File};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::sync::OnceLock;

use anyhow::{Context, Result, ensure};
use procfs::process::{FDTarget, MMapPath, Process, Task};
use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags, pidfd_getfd, pidfd_open};

use crate::lifeline::find_sigreturn;
use crate::thread::Thread;
use crate::{Vcpu, VcpuCalls, Vm, VmCalls};

/// `PF_IO_WORKER | PF_USER_WORKER`: listed as threads, but never in user space.
const KERNEL_WORKER: u32 = 0x10 | 0x4000;

/// Readable, as a descriptor, once the process has exited.
pub struct Hypervisor {
    process: Process,
    pidfd: OwnedFd,
    sigreturn: OnceLock<u64>,
}

impl Hypervisor {
    pub fn open(pid: u32) -> Result<Self> {
        let open = || -> Result<Self> {
            let pidfd = pidfd_open(Pid::from_raw(pid as i32).context("no such pid")?, PidfdFlags::empty())?;
            Ok(Self { pidfd, sigreturn: OnceLock::new(), process: Process::new(pid as i32)? })
        };
        open().context("the VM has exited")
    }

    pub fn pid(&self) -> u32 {
        self.process.pid as u32
    }

    /// Tells this process from any other that has or had its pid.
    pub fn id(&self) -> Result<String> {
        Ok(format!("{}-{:x}", self.pid(), self.process.stat().context("the VM has exited")?.starttime))
    }

    pub fn ensure_untraced(&self) -> Result<()> {
        for status in self.process.tasks()?.flatten().flat_map(|task| task.status()) {
            let tracer = status.tracerpid;
            let name = || fs::read_to_string(format!("/proc/{tracer}/comm")).unwrap_or_default();
            ensure!(
                tracer == 0,
                "the hypervisor is already traced by {} (pid {tracer}); end that first",
                name().trim()
            );
        }
        Ok(())
    }

    /// A copy of one of its descriptors.
    pub fn copy_fd(&self, fd: RawFd) -> Result<File> {
        Ok(pidfd_getfd(&self.pidfd, fd, PidfdGetfdFlags::empty())
            .context("cannot copy a descriptor of the hypervisor")?
            .into())
    }

    /// The number may come from memory that the hypervisor can write, so we check what it is.
    pub fn copy_eventfd(&self, fd: RawFd) -> Result<File> {
        let copy = self.copy_fd(fd)?;
        let kind = fs::read_link(format!("/proc/self/fd/{}", copy.as_raw_fd()))?;
        ensure!(kind.as_os_str() == "anon_inode:[eventfd]", "the hypervisor has closed a descriptor of ours");
        Ok(copy)
    }

    /// The descriptor of its memfd with this name.
    pub fn find_memfd(&self, name: &str) -> Result<Option<RawFd>> {
        let is_it = |target: &FDTarget| matches!(target, FDTarget::MemFD(found) if found.trim_end_matches(" (deleted)") == name);
        Ok(self
            .process
            .fd()
            .context("the VM has exited")?
            .flatten()
            .find(|fd| is_it(&fd.target))
            .map(|fd| fd.fd))
    }

    /// Where it has mapped its memfd with this name.
    pub fn find_mapping(&self, name: &str) -> Result<Option<u64>> {
        let path = MMapPath::Path(format!("/memfd:{name} (deleted)").into());
        Ok(self.process.maps()?.iter().find(|map| map.pathname == path).map(|map| map.address.0))
    }

    /// The descriptors of its eventfds that hold this count.
    pub fn find_eventfds(&self, count: u64) -> Result<Vec<RawFd>> {
        let holds_it = |fd: &RawFd| {
            let details = fs::read_to_string(format!("/proc/{}/fdinfo/{fd}", self.pid())).unwrap_or_default();
            details
                .lines()
                .filter_map(|line| line.strip_prefix("eventfd-count:"))
                .any(|found| u64::from_str_radix(found.trim(), 16) == Ok(count))
        };
        let eventfds = self
            .process
            .fd()?
            .flatten()
            .filter(|fd| matches!(&fd.target, FDTarget::AnonInode(kind) if kind == "[eventfd]"));
        Ok(eventfds.map(|fd| fd.fd).filter(holds_it).collect())
    }

    /// Borrows the thread that the guest will miss least: one asleep, and neither a vCPU's nor the
    /// main one, which often runs the devices. But above all, one that would survive our death.
    pub fn borrow_idle_thread(&self, vm: &Vm) -> Result<VmCalls> {
        let cost = |task: &Task| {
            let stat =
                task.stat().ok().filter(|stat| stat.flags & KERNEL_WORKER == 0 && stat.state != 'Z')?;
            let is_vcpu = vm.vcpus.iter().any(|vcpu| vcpu.thread == task.tid as u32);
            Some((is_vcpu, stat.state != 'S', task.tid == task.pid, task.tid))
        };
        let mut threads: Vec<_> = self.process.tasks()?.flatten().filter_map(|task| cost(&task)).collect();
        threads.sort_unstable();
        let mut threads = threads.into_iter().map(|(.., thread)| thread as u32);
        let cheapest = threads.clone().next();
        let thread = threads
            .find(|thread| Thread::can_restore_itself(*thread))
            .or(cheapest)
            .context("the VM has exited")?;
        Ok(VmCalls::new(self.borrow(thread)?, vm.fd))
    }

    /// Stops this vCPU until the result is dropped.
    pub fn borrow_vcpu(&self, vcpu: &Vcpu) -> Result<VcpuCalls> {
        self.process.task_from_tid(vcpu.thread as i32).context("the VM has not started")?;
        Ok(VcpuCalls::new(self.borrow(vcpu.thread)?, vcpu.fd))
    }

    fn borrow(&self, thread: u32) -> Result<Thread> {
        let sigreturn = self.sigreturn.get().copied().map_or_else(|| find_sigreturn(&self.process), Ok)?;
        Thread::borrow(thread, *self.sigreturn.get_or_init(|| sigreturn))
    }
}

impl AsFd for Hypervisor {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.pidfd.as_fd()
    }
}
