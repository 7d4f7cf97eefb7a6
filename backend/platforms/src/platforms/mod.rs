//! The platforms that start VMs. Each is a module and a row of [`PLATFORMS`].

mod firecracker_containerd;
mod jailer;
mod kata;
mod libvirt;
mod pod;
pub mod vhive;

use grapnel_logs::Source;

use crate::process::Process;

pub struct Platform {
    pub name: &'static str,
    /// What it calls the VM, if the VM is one of its own.
    pub names: fn(&Process) -> Option<Names>,
    /// The logs that it keeps, besides the hypervisor's own and the pod's.
    pub logs: fn(&Process) -> Vec<Source>,
}

/// The first that knows a VM has it, so each comes before those that it builds on.
pub const PLATFORMS: [Platform; 6] = [
    Platform { name: "vhive", names: vhive::names, logs: vhive::logs },
    Platform { name: "firecracker-containerd", names: firecracker_containerd::names, logs: no_logs },
    Platform { name: "kata", names: kata::names, logs: no_logs },
    Platform { name: "libvirt", names: libvirt::names, logs: libvirt::logs },
    Platform { name: "jailer", names: jailer::names, logs: no_logs },
    Platform { name: "pod", names: pod::names, logs: no_logs },
];

#[derive(Default)]
pub struct Names {
    /// Replaces the name on the command line.
    pub name: Option<String>,
    /// The name to find the function in, if that is another one.
    pub replica: Option<String>,
    pub function: Option<String>,
    pub aliases: Vec<String>,
    /// For a hypervisor that may be outside its pod's cgroup.
    pub pod_uid: Option<String>,
}

fn no_logs(_: &Process) -> Vec<Source> {
    Vec::new()
}
