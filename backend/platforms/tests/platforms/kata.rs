use serde_json::json;

use crate::tree::{BUNDLES, OTHER_UID, Process, Tree, UID, assert_aliases, summary, systemd_cgroup};

const SANDBOX: &str = "5f2b9c0d1e3a4b5c6d7e8f90a1b2c3d45f2b9c0d1e3a4b5c6d7e8f90a1b2c3d4";
const JAILED: &str = "/firecracker --id 5f2b9c0d1e3a4b5c6d7e8f90a1b2c3d4 --parent-cpu-time-us 9";

/// Process 9. Its bundle has annotations that a tenant has aimed at another pod.
fn shim<'a>(tree: &'a Tree, id: &str, bundle: &str, cgroup: &str) -> Process<'a> {
    let annotations =
        json!({ "io.kubernetes.pod.uid": OTHER_UID, "io.kubernetes.cri.sandbox-uid": OTHER_UID });
    tree.bundle(bundle, cgroup, annotations, &[]);
    let shim =
        tree.process(9, 1, &format!("/opt/kata/bin/containerd-shim-kata-v2 -namespace k8s.io -id {id}"));
    shim.works_in(bundle);
    shim
}

fn containerd_shim(tree: &Tree) -> Process<'_> {
    shim(tree, SANDBOX, &format!("{BUNDLES}/{SANDBOX}"), &systemd_cgroup(UID, SANDBOX).1)
}

fn tree_with_pod() -> Tree {
    let tree = Tree::new();
    tree.pod("cart-0", UID, &[("web", "0a1b")]);
    tree
}

fn persist(tree: &Tree, pid: u32) {
    let state = json!({
        "SandboxContainer": SANDBOX,
        "SandboxCgroupPath": format!("/kubepods/besteffort/pod{UID}/kata_{SANDBOX}"),
        "HypervisorState": { "Type": "firecracker", "Pid": pid },
    });
    tree.write(&format!("/run/vc/sbs/{SANDBOX}/persist.json"), state.to_string());
}

#[track_caller]
fn assert_in_pod(tree: &Tree, pid: u32, hypervisor: &str, own_names: &[&str]) {
    let identity = tree.identify(pid);
    assert_eq!(summary(&identity), ["kata", "cart-0", "cart"]);
    assert_eq!((&*identity.hypervisor, identity.pod_uid.as_deref()), (hypervisor, Some(UID)));
    assert_aliases(
        &identity,
        &[&[SANDBOX, UID, "shop/cart-0", "shop/cart-0/web", "0a1b"], own_names].concat(),
    );
    assert_eq!(tree.logs(pid), [format!("pod /var/log/pods/shop_cart-0_{UID}")]);
}

#[test]
fn qemu_in_the_overhead_cgroup() {
    let tree = tree_with_pod();
    containerd_shim(&tree);
    let name = format!("sandbox-{SANDBOX}");
    let vm = tree.process(10, 9, &format!("/opt/kata/bin/qemu-system-x86_64 -name {name},debug-threads=on"));
    vm.cgroup(&format!("/kata_overhead/{SANDBOX}"));
    assert_in_pod(&tree, 10, "qemu", &[&name]);
}

#[test]
fn cloud_hypervisor_under_crio() {
    let tree = tree_with_pod();
    let bundle = format!("/run/containers/storage/overlay-containers/{SANDBOX}/userdata");
    shim(&tree, SANDBOX, &bundle, &format!("/kubepods/pod{UID}/crio-{SANDBOX}"));
    let vm = tree.process(10, 9, "/opt/kata/bin/cloud-hypervisor --api-socket ch-api.sock");
    vm.unprivileged().cgroup(&format!("/kata.slice/kata-overhead.slice/runtime-rs-{SANDBOX}.scope"));
    assert_in_pod(&tree, 10, "cloud-hypervisor", &[]);
}

#[test]
fn dragonball_inside_the_shim() {
    let tree = tree_with_pod();
    containerd_shim(&tree).cgroup(&systemd_cgroup(UID, SANDBOX).0);
    assert_in_pod(&tree, 9, "dragonball", &[]);
}

#[test]
fn a_daemonized_firecracker_in_any_of_its_cgroups() {
    let tree = tree_with_pod();
    persist(&tree, 10);
    let vm = tree.process(10, 1, JAILED);
    for cgroup in [
        format!("/kata_overhead/{SANDBOX}"),
        format!("/kubepods/besteffort/pod{UID}/kata_{SANDBOX}"),
        format!("/kubepods/besteffort/pod{UID}/kata_crio-{SANDBOX}"),
        systemd_cgroup(UID, SANDBOX).0,
    ] {
        vm.cgroup(&cgroup);
        assert_in_pod(&tree, 10, "firecracker", &[&SANDBOX[..32]]);
    }
}

#[test]
fn outside_kubernetes_it_is_named_after_its_container() {
    let tree = Tree::new();
    shim(&tree, "cart-1", "/run/containerd/io.containerd.runtime.v2.task/default/cart-1", "/default/cart-1");
    tree.process(10, 9, "/opt/kata/bin/qemu-system-x86_64 -name sandbox-cart-1");
    let identity = tree.identify(10);
    assert_eq!(summary(&identity), ["kata", "cart-1", "cart"]);
    assert_eq!(identity.pod_uid, None);
}

#[test]
fn a_shim_that_is_not_the_hosts_root_is_not_believed() {
    for demote in [|shim: &Process| _ = shim.unprivileged(), |shim: &Process| _ = shim.in_container()] {
        let tree = tree_with_pod();
        demote(&containerd_shim(&tree));
        tree.process(10, 9, "/bin/qemu");
        assert_eq!(tree.identify(10).pod_uid, None);
    }
}

#[test]
fn a_sandboxs_state_counts_only_for_its_own_process() {
    let tree = tree_with_pod();
    persist(&tree, 11);
    let cgroup = format!("/user.slice/user-1000.slice/user@1000.service/{SANDBOX}");
    tree.process(10, 1, JAILED).cgroup(&cgroup);
    tree.process(11, 1, JAILED).cgroup(&cgroup).unprivileged();
    assert_eq!([10, 11].map(|pid| tree.identify(pid).pod_uid), [None, None]);
}
