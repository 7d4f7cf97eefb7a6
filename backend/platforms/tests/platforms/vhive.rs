use serde_json::json;

use crate::firecracker::shim;
use crate::tree::{BUNDLES, OTHER_UID, Process, Tree, UID, summary, systemd_cgroup};

const VM_ID: &str = "12-3f2a9c1e-77b0-4d";
const POD: &str = "cart-00001-deployment-6d4cf56db6-x2x7z";
const VM_START: u64 = 500;
/// Network 255's.
const ADDRESS: &str = "GUEST_ADDR=172.18.1.2";

/// The VM is process 10.
fn tree_with_vm() -> Tree {
    let tree = Tree::new();
    shim(&tree, 9, "firecracker-containerd", VM_ID);
    let vm = tree.process(10, 9, &format!("/usr/local/bin/firecracker --id {VM_ID}"));
    let devices = "Inter-| Receive\n face |bytes\n    lo: 0 0\n  tap0: 9 1\nveth255-0: 9 1\n";
    vm.write("net/dev", devices).started_at(VM_START);
    tree
}

/// A container whose id is its pid, and which started after the VM.
fn container<'a>(tree: &'a Tree, pid: u32, uid: &str, name: &str, env: &[&str]) -> Process<'a> {
    let (cgroup, configured) = systemd_cgroup(uid, &pid.to_string());
    let bundle = format!("{BUNDLES}/{pid}");
    tree.bundle(&bundle, &configured, json!({ "io.kubernetes.cri.container-name": name }), env);
    tree.write(&format!("{bundle}/init.pid"), pid.to_string());
    let process = tree.process(pid, 1, "/ko-app/queue");
    process.in_container().cgroup(&cgroup).started_at(VM_START + 2);
    process
}

#[test]
fn the_queue_proxys_address_ties_the_vm_to_its_pod() {
    let tree = tree_with_vm();
    tree.pod(POD, UID, &[("queue-proxy", "20"), ("user-container", "0a1b")]);
    container(
        &tree,
        20,
        UID,
        "queue-proxy",
        &["SERVING_SERVICE=cart", "SERVING_REVISION=cart-00001", ADDRESS],
    );
    container(&tree, 21, OTHER_UID, "queue-proxy", &["GUEST_ADDR=172.18.1.1"]);
    let identity = tree.identify(10);
    assert_eq!(summary(&identity), ["vhive", POD, "cart"]);
    assert_eq!(identity.pod_uid.as_deref(), Some(UID));
    for alias in [VM_ID, "cart-00001", "0a1b", "172.18.1.2"] {
        assert!(identity.aliases.contains(&alias.to_owned()), "{alias}");
    }
}

#[test]
fn only_vhives_own_word_on_this_vm_counts() {
    let tree = tree_with_vm();
    container(&tree, 20, OTHER_UID, "sidecar", &[ADDRESS]);
    container(&tree, 21, OTHER_UID, "queue-proxy", &[ADDRESS, "GUEST_ADDR=172.18.0.9"]);
    // One was meant for the network's last VM, and one has ended and lost its pid.
    container(&tree, 22, OTHER_UID, "queue-proxy", &[ADDRESS]).started_at(VM_START - 1);
    container(&tree, 23, OTHER_UID, "queue-proxy", &[ADDRESS]).cgroup("/user.slice");
    let identity = tree.identify(10);
    assert_eq!(summary(&identity), ["vhive", VM_ID, VM_ID]);
    assert_eq!(identity.pod_uid, None);
}

#[test]
fn a_vm_that_two_pods_claim_belongs_to_neither() {
    let tree = tree_with_vm();
    container(&tree, 20, UID, "queue-proxy", &[ADDRESS]);
    container(&tree, 21, OTHER_UID, "queue-proxy", &[ADDRESS]);
    assert_eq!(tree.identify(10).pod_uid, None);
}

#[test]
fn the_log_is_the_daemons_stdout() {
    let tree = tree_with_vm();
    tree.write("/var/log/vhive", "real");
    tree.process(30, 1, "/opt/vhive").writes_to(1, "/var/log/vhive");
    assert_eq!(tree.logs(10), [format!("vhive {VM_ID} real")]);
}

#[test]
fn the_log_is_behind_the_daemons_tee() {
    let tree = tree_with_vm();
    tree.write("/tmp/vhive.stdout", "real");
    tree.write("/tmp/other", "other");
    tree.process(30, 1, "/opt/vhive").link("fd/1", "pipe:[77]");
    tree.process(31, 1, "/usr/bin/tee -a").link("fd/0", "pipe:[78]").writes_to(3, "/tmp/other");
    let tee = tree.process(32, 1, "/usr/bin/tee -a");
    tee.unprivileged().link("fd/0", "pipe:[77]").writes_to(1, "/tmp/other").writes_to(3, "/tmp/vhive.stdout");
    assert_eq!(tree.logs(10), [format!("vhive {VM_ID} real")]);
}

#[test]
fn a_users_program_of_that_name_is_not_the_daemon() {
    let tree = tree_with_vm();
    tree.write("/tmp/other", "other");
    tree.process(30, 1, "/home/user/vhive").unprivileged().writes_to(1, "/tmp/other");
    assert_eq!(tree.logs(10), [""; 0]);
}
