//! Kata Containers, with either runtime. Unless `sandbox_cgroup_only` is set, the hypervisor is in
//! an overhead cgroup outside its pod's, so the pod comes from the runtime.

use serde::Deserialize;

use super::Names;
use crate::bundle::Bundle;
use crate::cgroup;
use crate::host::read_json;
use crate::process::Process;

const SANDBOXES: &str = "/run/vc/sbs";
/// What may come before a sandbox's id in its cgroup's name.
const CGROUP_PREFIXES: [&str; 3] = ["kata_", "cri-containerd-", "crio-"];

/// The Go runtime's `persist.json`.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Sandbox {
    sandbox_cgroup_path: String,
    hypervisor_state: Hypervisor,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Hypervisor {
    pid: u32,
}

/// Outside Kubernetes, the sandbox's id is its container's.
pub fn names(vm: &Process) -> Option<Names> {
    from_shim(vm).or_else(|| vm.cgroups().iter().find_map(|cgroup| from_state(vm, cgroup)))
}

/// The shim works in the sandbox's bundle, under containerd and under CRI-O.
fn from_shim(vm: &Process) -> Option<Names> {
    let shim = vm.shim("containerd-shim-kata")?;
    let id = shim.command_line().ok()?.values("id").next()?.to_owned();
    let pod_uid = Bundle::read(&shim.path("cwd")).and_then(|bundle| bundle.pod_uid());
    Some(Names { name: Some(id), pod_uid, ..Names::default() })
}

/// The Go runtime has the jailer daemonize Firecracker, which is then no child of the shim. Its
/// cgroup suggests a sandbox, whose state must name this very process.
fn from_state(vm: &Process, cgroup: &str) -> Option<Names> {
    let leaf = cgroup.rsplit(['/', ':']).next()?.trim_end_matches(".scope");
    let id = CGROUP_PREFIXES.iter().fold(leaf, |id, prefix| id.strip_prefix(prefix).unwrap_or(id));
    let sandbox: Sandbox = read_json(&vm.host.path(format!("{SANDBOXES}/{id}/persist.json")))?;
    // A crash can leave the state behind, and its pid to anyone. Kata jails Firecracker as root.
    (sandbox.hypervisor_state.pid == vm.pid && vm.is_host_root()).then(|| Names {
        name: Some(id.to_owned()),
        pod_uid: cgroup::pod_uid(&sandbox.sandbox_cgroup_path),
        ..Names::default()
    })
}
