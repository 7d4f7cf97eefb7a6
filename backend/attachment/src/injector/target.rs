//! The VM that an injector works on, and the checks that come before any change.

use std::fs::File;
use std::os::fd::AsFd;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use grapnel_abi::virtqueue::Memory;
use grapnel_devices::wait_readable;
use grapnel_hypervisor::{GuestMemory, Hypervisor, Inventory, VcpuCalls, Vm, VmCalls, check_tracing};
use grapnel_sideload::x86::PagingRoot;
use grapnel_sideload::{Patch, Survey};
use serde::{Serialize, de::DeserializeOwned};

use super::sandbox::{Reach, Sandboxed};

const LOCK_PATIENCE: Duration = Duration::from_secs(3);
const READING_LIMIT: Duration = Duration::from_secs(60);

pub struct Target {
    pub hypervisor: Hypervisor,
    inventory: Inventory,
    /// The disk's worker holds it too, so the next injector knows that nobody serves the disk.
    pub lock: File,
}

impl Target {
    pub fn open(pid: u32, id: &str, inventory: Inventory) -> Result<Self> {
        check_tracing()?;
        let hypervisor = Hypervisor::open(pid)?;
        let lock = hypervisor.lock(LOCK_PATIENCE)?;
        ensure!(hypervisor.id()? == id, "the VM has exited");
        Ok(Self { hypervisor, inventory, lock })
    }

    /// The VM as it is now.
    pub fn vm(&self) -> Result<Vm> {
        let vm = self.inventory.vm(self.hypervisor.pid())?;
        ensure!(!vm.slots_incomplete, "the VM's memory is being changed, or has over 256 slots; try again");
        Ok(vm)
    }

    pub fn has_exited(&self) -> bool {
        matches!(wait_readable(&[self.hypervisor.as_fd()], Some(Duration::ZERO)), Ok(Some(_)))
    }

    pub fn is_paused(&self, vm: &Vm) -> Result<bool> {
        Ok(!self.inventory.paused(std::slice::from_ref(vm))?.is_empty())
    }

    /// The VM, if nothing that the host can see stands in our way.
    pub fn admit(&self) -> Result<Vm> {
        self.hypervisor.ensure_untraced()?;
        let vm = self.vm()?;
        ensure!(
            !vm.vcpus.iter().any(|vcpu| vcpu.encrypted),
            "the guest's memory is encrypted (SEV or TDX), so the host cannot attach to it"
        );
        ensure!(!self.is_paused(&vm)?, "the VM is paused; resume it, then attach");
        Ok(vm)
    }

    pub fn calls(&self, vm: &Vm) -> Result<VmCalls> {
        self.hypervisor.borrow_idle_thread(vm)
    }

    pub fn stop_boot_cpu(&self, vm: &Vm) -> Result<VcpuCalls> {
        self.hypervisor.borrow_vcpu(vm.vcpus.first().context("the VM has no vCPU yet")?)
    }

    pub fn survey(&self, vm: &Vm) -> Result<Survey> {
        self.read_kernel(vm, |root, memory| Ok(Survey::take(root, memory)?))
    }

    /// Runs `read` in a sandbox, on the kernel that the boot CPU runs.
    pub fn read_kernel<T: Serialize + DeserializeOwned>(
        &self,
        vm: &Vm,
        read: impl FnOnce(&PagingRoot, &GuestMemory) -> Result<T>,
    ) -> Result<T> {
        let memory = GuestMemory::new(vm);
        let root = {
            let mut cpu = self.stop_boot_cpu(vm)?;
            PagingRoot::capture(&cpu.special_registers()?, &memory)?
        };
        let reader =
            Sandboxed::spawn("grapnel-survey", Reach::ReadMemory(vm.pid), &[], || read(&root, &memory))?;
        if wait_readable(&[reader.as_fd()], Some(READING_LIMIT))?.is_none() {
            bail!("reading the guest kernel took over {READING_LIMIT:?}; the host may be overloaded");
        }
        reader.join()
    }
}

pub fn apply(memory: &GuestMemory, patch: Patch) -> Result<()> {
    ensure!(
        replace(memory, patch.address, 0, patch.value),
        "the guest kernel changed while we read it; try again"
    );
    Ok(())
}

/// Leaves alone a word that the guest has cleared, or has put to another use since a reboot.
pub fn revert(memory: &GuestMemory, patch: Patch) {
    replace(memory, patch.address, patch.value, 0);
}

fn replace(memory: &GuestMemory, address: u64, old: u64, new: u64) -> bool {
    let mut found = [0; 8];
    memory.read(address, &mut found).is_some()
        && found == old.to_le_bytes()
        && memory.write(&[(address, &new.to_le_bytes())]).is_some()
}
