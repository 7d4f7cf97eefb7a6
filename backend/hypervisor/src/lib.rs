//! Finds KVM VMs, and acts inside their hypervisors. Nothing here knows one hypervisor from another.

mod host;
mod inventory;
mod kvm;
mod lifeline;
mod memory;
mod process;
mod seccomp;
mod thread;
mod vm;

pub use host::{check_kvm, check_tracing, slot_limit};
pub use inventory::Inventory;
pub use kvm::{Messenger, VcpuCalls, VmCalls};
pub use memory::GuestMemory;
pub use process::Hypervisor;
pub use vm::{Route, Slot, Vcpu, Vm};
