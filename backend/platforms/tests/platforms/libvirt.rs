use rustix::fs::{CWD, Mode, mkfifoat};

use crate::tree::{Process, Tree, UID, assert_aliases, summary};

const FILE_CONSOLE: &str = "<devices>
    <disk type='file'><source file='/var/lib/libvirt/images/disk'/></disk>
    <serial type='file'><source path='/var/log/serial.log'/></serial>
    <console type='file'><source path='/var/log/serial.log'/></console>
    <console type='pty'><source path='/dev/pts/3'/></console>
  </devices>";

fn status(tree: &Tree, pid: u32, name: &str, rest: &str) {
    let xml = format!(
        "<!-- generated -->
        <domstatus state='running' reason='booted' pid='{pid}'>
          <devices><device alias='serial0'/></devices>
          <domain type='kvm' id='7'><name>{name}</name><uuid>{UID}</uuid>{rest}</domain>
        </domstatus>"
    );
    tree.write(&format!("/run/libvirt/qemu/{name}.xml"), xml);
}

fn qemu<'a>(tree: &'a Tree, pid: u32, name: &str) -> Process<'a> {
    let command = format!("/usr/bin/qemu-system-x86_64 -name guest={name},debug-threads=on -uuid {UID}");
    let vm = tree.process(pid, 1, &command);
    vm.unprivileged();
    vm
}

#[test]
fn a_domain_has_its_log_and_its_serial_file_once_each() {
    let tree = Tree::new();
    status(&tree, 10, "cart-1", FILE_CONSOLE);
    // Without virtlogd, QEMU has the domain's log open itself.
    tree.write("/var/log/libvirt/qemu/cart-1.log", "");
    qemu(&tree, 10, "cart-1").writes_to(2, "/var/log/libvirt/qemu/cart-1.log");
    let identity = tree.identify(10);
    assert_eq!(summary(&identity), ["libvirt", "cart-1", "cart"]);
    assert_aliases(&identity, &[UID, "domain-7"]);
    assert_eq!(tree.logs(10), ["path /var/log/libvirt/qemu/cart-1.log", "path /var/log/serial.log"]);
}

#[test]
fn nova_names_the_function() {
    let tree = Tree::new();
    let nova = "<metadata>
        <nova:instance xmlns:nova='http://openstack.org/xmlns/libvirt/nova/1.1'>
          <nova:name>r&amp;d-2</nova:name>
        </nova:instance>
      </metadata>
      <devices>
        <serial type='pty'><source path='/dev/pts/0'/><log file='/var/lib/nova/console.log'/></serial>
      </devices>";
    status(&tree, 10, "instance-0000001a", nova);
    qemu(&tree, 10, "instance-0000001a");
    let identity = tree.identify(10);
    assert_eq!(summary(&identity), ["libvirt", "instance-0000001a", "r&d"]);
    assert_aliases(&identity, &[UID, "domain-7", "r&d-2"]);
    assert_eq!(tree.logs(10)[0], "path /var/lib/nova/console.log");
}

#[test]
fn a_name_alone_gets_no_domains_logs() {
    let tree = Tree::new();
    status(&tree, 9, "cart", FILE_CONSOLE);
    qemu(&tree, 10, "cart");
    status(&tree, 11, "../../../tmp/mine", FILE_CONSOLE);
    qemu(&tree, 11, "../../../tmp/mine");
    status(&tree, 12, "stale", FILE_CONSOLE);
    qemu(&tree, 12, "stale").in_container();
    for pid in [10, 11, 12] {
        assert_eq!(tree.identify(pid).platform, "");
        assert_eq!(tree.logs(pid), [""; 0]);
    }
}

#[test]
fn a_status_that_is_cut_or_a_pipe_leaves_the_vm_its_name() {
    let tree = Tree::new();
    tree.write("/run/libvirt/qemu/cut.xml", b"<domstatus pid='10'><domain>\xff");
    mkfifoat(CWD, tree.path("/run/libvirt/qemu/pipe.xml"), Mode::RWXU).unwrap();
    for (pid, name) in [(10, "cut"), (11, "pipe")] {
        qemu(&tree, pid, name);
        assert_eq!(summary(&tree.identify(pid)), ["", name, name]);
    }
}
