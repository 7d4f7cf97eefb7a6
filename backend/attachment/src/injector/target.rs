//! The VM that an injector works on, and the checks that come before any change.

use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use grapnel_abi::virtqueue::Memory;
use grapnel_devices::wait_readable;
use grapnel_hypervisor::{GuestMemory, Hypervisor, Inventory, VcpuCalls, Vm, VmCalls, check_tracing};
use grapnel_sideload::x86::PagingRoot;
use grapnel_sideload::{Launch, Patch, Survey, Unsupported};
use serde::{Serialize, de::DeserializeOwned};

use super::sandbox::{Reach, Sandboxed};
use crate::lock::{Role, VmLock};

pub const PAUSED: &str = "the VM is paused; resume it, or give --wait to attach when it next runs";
/// A VM restored from a snapshot holds the loader of that time until it has noticed, and left.
const HOOK_PATIENCE: Duration = Duration::from_secs(20);
/// The injector of a backend that has died may still be detaching.
const LOCK_PATIENCE: Duration = Duration::from_secs(60);
const READING_LIMIT: Duration = Duration::from_secs(60);

pub struct Target {
    pub hypervisor: Hypervisor,
    inventory: Inventory,
    lock: VmLock,
}

impl Target {
    pub fn open(pid: u32, id: &str, inventory: Inventory) -> Result<Self> {
        check_tracing()?;
        let hypervisor = Hypervisor::open(pid)?;
        let target = Self { hypervisor, inventory, lock: VmLock::open(pid, Role::Injector)? };
        let deadline = Instant::now() + LOCK_PATIENCE;
        while !target.lock.take() {
            ensure!(
                Instant::now() < deadline && !target.is_paused(&target.vm()?)?,
                "an earlier detach is waiting for the guest, which is paused or hung; try again when it runs"
            );
            std::thread::sleep(Duration::from_millis(100));
        }
        ensure!(target.hypervisor.id()? == id, "the VM has exited");
        Ok(target)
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
        ensure!(!self.is_paused(&vm)?, PAUSED);
        Ok(vm)
    }

    pub fn calls(&self, vm: &Vm) -> Result<VmCalls> {
        self.hypervisor.borrow_idle_thread(vm)
    }

    pub fn stop_boot_cpu(&self, vm: &Vm) -> Result<VcpuCalls> {
        self.hypervisor.borrow_vcpu(vm.vcpus.first().context("the VM has no vCPU yet")?)
    }

    pub fn survey(&self, vm: &Vm) -> Result<Survey> {
        self.read_kernel(vm, |root, memory| Ok(Survey::take(root, memory)?)).and_then(|survey| {
            let (memory, deadline) = (GuestMemory::new(vm), Instant::now() + HOOK_PATIENCE);
            while !survey.hook_is_free(&memory) {
                ensure!(
                    Instant::now() < deadline,
                    "the guest kernel's platform interrupt is in use by a driver or another tool"
                );
                std::thread::sleep(Duration::from_millis(50));
            }
            Ok(survey)
        })
    }

    /// Whether a kernel runs that never had our mapping. A paused VM cannot tell.
    pub fn has_rebooted(&self, launch: Launch) -> Result<bool> {
        let (vm, mapping) = (self.vm()?, launch.data_mapping);
        if self.is_paused(&vm)? {
            return Ok(false);
        }
        match self
            .read_kernel(&vm, |root, memory| Ok(!root.has_entry(memory, mapping.address, mapping.value)))
        {
            Err(error) if error.downcast_ref() == Some(&Unsupported::NotLongMode) => Ok(true),
            verdict => verdict,
        }
    }

    /// Runs `read` in a sandbox, on the kernel that the boot CPU runs.
    fn read_kernel<T: Serialize + DeserializeOwned>(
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
        && memory.write(address, &new.to_le_bytes()).is_some()
}
