//! Reads every VM's vCPUs, memory slots and interrupt routes from the host kernel, through BPF.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::time::Duration;

use anyhow::{Context, Result};
use bytemuck::{AnyBitPattern, pod_read_unaligned};
use grapnel_abi::window::PAGE_SIZE;
use kvm_bindings::KVM_MEM_READONLY;
use libbpf_rs::ObjectBuilder;

use crate::{Route, Slot, Vcpu, Vm};

const PROGRAM: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/inventory.bpf.o"));
/// A VM is paused if its vCPUs do nothing over this many further looks.
const PAUSE_LOOKS: u32 = 4;
const PAUSE_LOOK_INTERVAL: Duration = Duration::from_millis(15);

/// `struct record` of the BPF program.
#[repr(C)]
#[derive(Clone, Copy, AnyBitPattern)]
struct Record {
    vm: u64,
    kind: u32,
    id: u32,
    values: [u64; 5],
}

/// The loaded program. It is one descriptor, so a child process can inherit it and skip the loading.
pub struct Inventory(OwnedFd);

impl Inventory {
    pub fn load() -> Result<Self> {
        let load = || -> Result<OwnedFd> {
            libbpf_rs::set_print(Some((libbpf_rs::PrintLevel::Warn, |_, line| eprint!("{line}"))));
            // The ELF reader wants aligned bytes, which the allocator's are.
            let program = PROGRAM.to_vec();
            let object = ObjectBuilder::default().open_memory(&program)?.load()?;
            let link = object.progs_mut().next().context("the BPF object is empty")?.attach()?;
            Ok(link.as_fd().try_clone_to_owned()?)
        };
        load().map(Self).context(
            "cannot load the BPF program that finds VMs; it needs root, the kvm module loaded, \
             and a host kernel with BTF for it (/sys/kernel/btf)",
        )
    }

    /// Every VM on the host, in order of pid.
    pub fn vms(&self) -> Result<Vec<Vm>> {
        let bytes = self.run().context("cannot read the host's VMs")?;
        let mut vms = BTreeMap::<u64, Vm>::new();
        for record in bytes.chunks_exact(size_of::<Record>()).map(pod_read_unaligned::<Record>) {
            add(vms.entry(record.vm).or_default(), record);
        }
        let mut vms: Vec<Vm> = vms.into_values().filter(|vm| vm.pid != 0).collect();
        for vm in &mut vms {
            vm.vcpus.sort_by_key(|vcpu| vcpu.id);
            vm.vcpus.dedup_by_key(|vcpu| vcpu.id);
        }
        vms.sort_by_key(|vm| (vm.pid, vm.vcpus.is_empty()));
        vms.dedup_by_key(|vm| vm.pid);
        Ok(vms)
    }

    pub fn vm(&self, pid: u32) -> Result<Vm> {
        self.vms()?.into_iter().find(|vm| vm.pid == pid).context("the VM has exited")
    }

    /// The pids of those of `vms` that are paused.
    pub fn paused(&self, vms: &[Vm]) -> Result<Vec<u32>> {
        let mut still: Vec<&Vm> = vms.iter().filter(|vm| !vm.looks_running()).collect();
        for _ in 0..PAUSE_LOOKS {
            if still.is_empty() {
                break;
            }
            std::thread::sleep(PAUSE_LOOK_INTERVAL);
            let later = self.vms()?;
            still.retain(|before| {
                let now = later.binary_search_by_key(&before.pid, |vm| vm.pid).map(|index| &later[index]);
                now.is_ok_and(|now| now.exits() == before.exits() && !now.looks_running())
            });
        }
        Ok(still.iter().map(|vm| vm.pid).collect())
    }

    fn run(&self) -> io::Result<Vec<u8>> {
        // SAFETY: takes any descriptor, and returns a new one or a negated error number.
        let fd = unsafe { libbpf_sys::bpf_iter_create(self.0.as_raw_fd()) };
        if fd < 0 {
            return Err(io::Error::from_raw_os_error(-fd));
        }
        // SAFETY: nothing else owns the new descriptor.
        let mut iterator = unsafe { File::from_raw_fd(fd) };
        let mut bytes = Vec::with_capacity(32 << 10);
        loop {
            match iterator.read_to_end(&mut bytes) {
                // The kernel pauses like this after each million files.
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                result => return result.map(|_| bytes),
            }
        }
    }
}

fn add(vm: &mut Vm, Record { kind, id, values, .. }: Record) {
    let [a, b, c, d, e] = values;
    match kind {
        0 => {
            // A second descriptor of the same VM repeats what follows.
            *vm = Vm { pid: a as u32, fd: id as i32, vcpus: std::mem::take(&mut vm.vcpus), ..Vm::default() };
        }
        1 => vm.vcpus.push(Vcpu {
            id,
            fd: a as i32,
            thread: b as u32,
            exits: c,
            physical_address_bits: d as u32,
            in_use: e & 1 != 0,
            encrypted: e & 2 != 0,
        }),
        2 => vm.slots.push(Slot {
            id,
            guest_address: a * PAGE_SIZE as u64,
            size: b * PAGE_SIZE as u64,
            host_address: c,
            read_only: d as u32 & KVM_MEM_READONLY != 0,
        }),
        3 => vm.routes.push(Route::Pin { gsi: id, pin: a as u32 }),
        4 => vm.routes.push(Route::Message { gsi: id, vector: a as u32 & 0xff }),
        _ => vm.slots_incomplete = true,
    }
}

impl AsFd for Inventory {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl From<OwnedFd> for Inventory {
    fn from(fd: OwnedFd) -> Self {
        Self(fd)
    }
}
