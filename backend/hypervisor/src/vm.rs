//! What the host kernel knows of a VM at one moment.

use std::os::fd::RawFd;

use procfs::process::Process;

#[derive(Clone, Debug, Default)]
pub struct Vm {
    pub pid: u32,
    /// The VM's descriptor in the hypervisor.
    pub fd: RawFd,
    /// In order of id, so the boot CPU is first.
    pub vcpus: Vec<Vcpu>,
    pub slots: Vec<Slot>,
    /// The slots were changing while we read them, or are too many.
    pub slots_incomplete: bool,
    pub routes: Vec<Route>,
}

#[derive(Clone, Debug)]
pub struct Vcpu {
    pub id: u32,
    pub fd: RawFd,
    /// The thread that ran it last; 0 if none has.
    pub thread: u32,
    pub exits: u64,
    pub physical_address_bits: u32,
    /// A thread is in an ioctl on it, as one is while the guest runs or halts.
    pub in_use: bool,
    pub encrypted: bool,
}

#[derive(Clone, Debug)]
pub struct Slot {
    pub id: u32,
    pub guest_address: u64,
    pub size: u64,
    pub host_address: u64,
    pub read_only: bool,
}

/// Where KVM sends an interrupt line.
#[derive(Clone, Copy, Debug)]
pub enum Route {
    /// To a pin of KVM's own I/O APIC.
    Pin { gsi: u32, pin: u32 },
    /// Straight to a CPU. A hypervisor with an I/O APIC of its own keeps one for each live pin.
    Message { gsi: u32, vector: u32 },
}

impl Vm {
    /// Whether a vCPU is running or about to. A running VM can look otherwise for a moment.
    pub fn looks_running(&self) -> bool {
        let is_runnable = |vcpu: &Vcpu| {
            let task =
                Process::new(self.pid as i32).and_then(|process| process.task_from_tid(vcpu.thread as i32));
            task.and_then(|task| task.stat()).is_ok_and(|stat| stat.state == 'R')
        };
        self.vcpus.iter().any(|vcpu| vcpu.in_use) || self.vcpus.iter().any(is_runnable)
    }

    pub(crate) fn exits(&self) -> u64 {
        self.vcpus.iter().map(|vcpu| vcpu.exits).sum()
    }
}
