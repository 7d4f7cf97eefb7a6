//! What we need of the host.

use anyhow::{Context, Result, ensure};
use kvm_ioctls::{Cap, Kvm};

use crate::Inventory;

fn open_kvm() -> Result<Kvm> {
    Kvm::new().context("cannot open /dev/kvm; run the backend on the KVM host, with the kvm module loaded")
}

/// The hypervisor's memory slots have ids below this.
pub fn slot_limit() -> Result<u32> {
    Ok(open_kvm()?.get_nr_memslots() as u32)
}

/// Checks KVM's features, and that the inventory sees a VM made for the purpose.
pub fn check_kvm(inventory: &Inventory) -> Result<()> {
    let kvm = open_kvm()?;
    for capability in [Cap::IoeventfdNoLength, Cap::Irqfd, Cap::SignalMsi] {
        ensure!(kvm.check_extension(capability), "KVM lacks {capability:?}; use a newer host kernel");
    }
    let _probe = kvm.create_vm().context("KVM cannot create a VM; enable virtualisation in the firmware")?;
    let seen = inventory.vm(std::process::id());
    seen.map(drop).context("pids here are not the host's; run the backend in the host's PID namespace")
}

/// Checks that we may trace hypervisors, and suspend their seccomp filters.
pub fn check_tracing() -> Result<()> {
    const CAP_SYS_PTRACE: u64 = 1 << 19;
    const CAP_SYS_ADMIN: u64 = 1 << 21;
    let status = procfs::process::Process::myself()?.status()?;
    let needed = CAP_SYS_PTRACE | CAP_SYS_ADMIN;
    ensure!(
        status.capeff & needed == needed,
        "the backend lacks CAP_SYS_PTRACE or CAP_SYS_ADMIN; start it with `sudo grapnel serve`"
    );
    ensure!(
        status.seccomp.unwrap_or(0) == 0,
        "the backend runs under a seccomp filter, so it may not suspend a hypervisor's; start it without one"
    );
    let scope = std::fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope").unwrap_or_default();
    ensure!(
        scope.trim() != "3",
        "kernel.yama.ptrace_scope is 3, which forbids all tracing; lower it and reboot"
    );
    Ok(())
}
