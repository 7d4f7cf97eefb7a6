use std::time::Instant;

use serde_json::json;

use crate::tree::{OTHER_UID, Tree, UID, UPTIME_SECONDS, assert_aliases, summary, systemd_cgroup};

#[test]
fn a_hypervisor_in_a_pod_takes_its_name() {
    let tree = Tree::new();
    tree.pod("cart-6d4cf56db6-x2x7z", UID, &[("vmm", "0a1b")]);
    tree.pod("other", OTHER_UID, &[("vmm", "2c3d")]);
    let v1 = format!("4:cpu,cpuacct:/kubepods/burstable/pod{UID}/0a1b\n1:name=systemd:/\n0::/\n");
    tree.process(10, 1, "/bin/firecracker --id vm").in_container().write("cgroup", &v1);
    let identity = tree.identify(10);
    assert_eq!(summary(&identity), ["pod", "cart-6d4cf56db6-x2x7z", "cart"]);
    let pod = "shop/cart-6d4cf56db6-x2x7z";
    assert_aliases(&identity, &["vm", UID, pod, &format!("{pod}/vmm"), "0a1b"]);
    assert_eq!(identity.pod_uid.as_deref(), Some(UID));
    assert_eq!(tree.logs(10), [format!("pod /var/log/pods/shop_cart-6d4cf56db6-x2x7z_{UID}")]);
}

#[test]
fn a_pod_without_a_log_directory_still_has_its_uid() {
    let tree = Tree::new();
    tree.process(10, 1, "/bin/firecracker --id cart-1").cgroup(&systemd_cgroup(UID, "0a1b").0);
    let identity = tree.identify(10);
    assert_eq!(summary(&identity), ["pod", "cart-1", "cart"]);
    assert_eq!(identity.pod_uid.as_deref(), Some(UID));
    assert_eq!(tree.logs(10), [""; 0]);
}

#[test]
fn a_pod_that_came_after_the_last_scan_is_found() {
    let tree = Tree::new();
    for (pid, name, uid) in [(10, "first", UID), (11, "second", OTHER_UID)] {
        tree.pod(name, uid, &[]);
        tree.process(pid, 1, "/bin/qemu").cgroup(&format!("/kubepods/pod{uid}")).started_at(UPTIME_SECONDS);
        assert_eq!(tree.identify(pid).name, name);
    }
}

#[test]
fn knative_under_crio_names_the_service_and_the_revision() {
    let tree = Tree::new();
    tree.pod("blue-deployment-6d4cf56db6-x2x7z", UID, &[("queue-proxy", "0a1b")]);
    let env = ["SERVING_SERVICE=cart", "SERVING_CONFIGURATION=other", "SERVING_REVISION=blue"];
    tree.bundle("/run/containers/storage/overlay-containers/0a1b/userdata", "", json!({}), &env);
    tree.process(10, 1, "/bin/qemu").cgroup(&format!("/kubepods/pod{UID}/crio-2c3d"));
    let identity = tree.identify(10);
    assert_eq!(identity.function, "cart");
    assert!(identity.aliases.contains(&"blue".to_owned()));
}

#[test]
fn kubevirt_names_the_instance() {
    let tree = Tree::new();
    tree.pod("virt-launcher-db-0-x2x7z", UID, &[]);
    let vm = tree.process(10, 1, "/usr/libexec/qemu-kvm -name guest=shop_db-0,debug-threads=on");
    vm.in_container().cgroup(&systemd_cgroup(UID, "0a1b").0);
    let identity = tree.identify(10);
    assert_eq!(summary(&identity), ["pod", "virt-launcher-db-0-x2x7z", "db"]);
    assert_aliases(&identity, &["shop_db-0", "db-0", "shop/db-0", UID, "shop/virt-launcher-db-0-x2x7z"]);
}

#[test]
fn names_are_printable_and_bounded() {
    let tree = Tree::new();
    let uuids: String = (0..500).map(|n| format!(" -uuid \x1b[2J{n}{}", "x".repeat(500))).collect();
    tree.process(10, 1, &format!("/bin/qemu -name \x07\n{uuids}"));
    let identity = tree.identify(10);
    assert_eq!(identity.name, "qemu-10");
    assert_eq!(identity.aliases.len(), 64);
    assert!(identity.aliases.iter().all(|alias| alias.len() == 128 && alias.starts_with("[2J")));
}

#[test]
fn a_vm_costs_no_more_among_a_thousand() {
    let [few, many] = [50, 1000].map(|count| {
        let tree = Tree::new();
        for pid in 0..count {
            let uid = format!("{pid:032x}");
            tree.pod(&format!("cart-{pid}"), &uid, &[("vmm", &uid)]);
            tree.process(pid, pid, "/bin/firecracker").cgroup(&format!("/kubepods/pod{uid}"));
        }
        let time = |pid| {
            let start = Instant::now();
            assert_eq!(tree.identify(pid).name, format!("cart-{pid}"));
            start.elapsed()
        };
        let mut times: Vec<_> = (0..count).map(time).collect();
        times.sort();
        // A busy machine leaves the median alone. A scan for each VM would make it 20 times longer.
        times[times.len() / 2]
    });
    assert!(many < few * 5, "{few:?} for each of 50, {many:?} for each of 1,000");
}
