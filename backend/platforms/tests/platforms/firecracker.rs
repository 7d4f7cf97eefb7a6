use std::time::Duration;

use rustix::fs::{CWD, Mode, mkfifoat};

use crate::tree::{Tree, UPTIME_SECONDS, assert_aliases, summary};

const JAILED: &str =
    "/firecracker --id cart-7f3a9c --start-time-us 5 --start-time-cpu-us 0 --parent-cpu-time-us 9";

/// firecracker-containerd's shim for a VM, and that shim's directory.
pub fn shim(tree: &Tree, pid: u32, namespace: &str, vm_id: &str) -> String {
    let directory = format!("/var/lib/firecracker-containerd/shim-base/{namespace}#{vm_id}");
    tree.write(&format!("{directory}/address"), "unix:///run/containerd/s/1");
    for fifo in ["log", "fc-logs.fifo", "fc-metrics.fifo"] {
        mkfifoat(CWD, tree.path(&format!("{directory}/{fifo}")), Mode::RWXU).unwrap();
    }
    let command = format!("/usr/local/bin/containerd-shim-aws-firecracker -namespace {namespace}");
    tree.process(pid, 1, &command).works_in(&directory);
    directory
}

#[test]
fn plain() {
    let tree = Tree::new();
    tree.write("/tmp/out", "booted");
    let vm = tree.process(10, 1, "/bin/firecracker --id cart-2");
    vm.writes_to(1, "/tmp/out").writes_to(2, "/tmp/out").started_at(UPTIME_SECONDS);
    let identity = tree.identify(10);
    assert_eq!(summary(&identity), ["", "cart-2", "cart"]);
    assert_aliases(&identity, &[]);
    assert_eq!((identity.pod_uid, identity.recheck_after), (None, None));
    assert_eq!(tree.logs(10), ["console booted"]);
}

#[test]
fn an_unnamed_vm_is_a_function_of_its_own() {
    let tree = Tree::new();
    tree.process(10, 1, "/bin/firecracker --no-api");
    assert_eq!(summary(&tree.identify(10)), ["", "firecracker-10", "firecracker-10"]);
}

#[test]
fn a_daemonized_jail_has_no_console() {
    let tree = Tree::new();
    let vm = tree.process(10, 1, JAILED);
    vm.unprivileged().in_container().cgroup("/firecracker/cart-7f3a9c");
    vm.link("fd/1", "/dev/null").write("fdinfo/1", "flags:\t02\n");
    assert_eq!(summary(&tree.identify(10)), ["jailer", "cart-7f3a9c", "cart"]);
    assert_eq!(tree.logs(10), [""; 0]);
}

#[test]
fn a_young_vm_is_rechecked_at_doubling_intervals() {
    let tree = Tree::new();
    let vm = tree.process(10, 1, JAILED);
    for (age, wait) in [(0, Some(1)), (8, Some(8)), (120, None)] {
        vm.started_at(UPTIME_SECONDS - age);
        assert_eq!(tree.identify(10).recheck_after, wait.map(Duration::from_secs));
    }
}

#[test]
fn containerd_names_the_vm_and_its_containers_and_keeps_its_fifos() {
    let tree = Tree::new();
    let directory = shim(&tree, 9, "default", "cart-1");
    tree.link(&format!("{directory}/web"), "/run/firecracker-containerd/default/web");
    let vm = tree.process(10, 9, "/usr/local/bin/firecracker --api-sock firecracker.sock --id cart-1");
    vm.writes_to(1, &format!("{directory}/fc-logs.fifo"));
    let identity = tree.identify(10);
    assert_eq!(summary(&identity), ["firecracker-containerd", "cart-1", "cart"]);
    assert_aliases(&identity, &["default/cart-1", "web"]);
    assert_eq!(tree.logs(10), [""; 0]);
}

#[test]
fn containerds_runc_jailer() {
    let tree = Tree::new();
    shim(&tree, 8, "default", "cart-1");
    tree.process(9, 8, "/usr/bin/runc run cart-1");
    let vm = tree.process(10, 9, "/firecracker --api-sock api.socket --id cart-1");
    vm.unprivileged().in_container().cgroup("/firecracker-containerd/cart-1");
    assert_eq!(summary(&tree.identify(10)), ["firecracker-containerd", "cart-1", "cart"]);
}
