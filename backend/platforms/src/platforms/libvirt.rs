//! The host's own libvirt, with QEMU, and OpenStack Nova on top of it.

use std::collections::BTreeSet;

use grapnel_logs::Source;
use roxmltree::{Document, Node};

use super::Names;
use crate::host::read_text;
use crate::hypervisor;
use crate::process::Process;

const STATUS: &str = "/run/libvirt/qemu";
const LOGS: &str = "/var/log/libvirt/qemu";

pub fn names(vm: &Process) -> Option<Names> {
    with_domain(vm, |domain| {
        let nova = child(domain, "metadata").and_then(|metadata| text(child(metadata, "instance")?, "name"));
        // A bare id could be taken for another VM's pid.
        let id = domain.attribute("id").map(|id| format!("domain-{id}"));
        let aliases = [text(domain, "uuid"), id, nova.clone()].into_iter().flatten().collect();
        Some(Names { replica: nova, aliases, ..Names::default() })
    })
}

/// QEMU writes these through pipes to virtlogd, so only the domain's status says where they are.
pub fn logs(vm: &Process) -> Vec<Source> {
    let paths = with_domain(vm, |domain| {
        let devices = child(domain, "devices").into_iter().flat_map(|devices| devices.children());
        let consoles = devices.filter(|device| matches!(device.tag_name().name(), "serial" | "console"));
        let mut paths: BTreeSet<_> = consoles.filter_map(console_log).map(str::to_owned).collect();
        paths.insert(format!("{LOGS}/{}.log", text(domain, "name")?));
        Some(paths)
    });
    paths.into_iter().flatten().map(|path| Source::Path(vm.host.path(path))).collect()
}

fn console_log<'a>(console: Node<'a, '_>) -> Option<&'a str> {
    match console.attribute("type")? {
        "file" => child(console, "source")?.attribute("path"),
        _ => child(console, "log")?.attribute("file"),
    }
}

/// The command line suggests a domain, whose status must name this very process.
fn with_domain<T>(vm: &Process, read: impl FnOnce(Node) -> Option<T>) -> Option<T> {
    let name = hypervisor::vm_name("qemu", &vm.command_line().ok()?).filter(|name| !name.contains('/'))?;
    let xml = read_text(&vm.host.path(format!("{STATUS}/{name}.xml")))?;
    let document = Document::parse(&xml).ok()?;
    let status = document.root_element();
    // A crash can leave the status behind, and its pid to a container.
    status.attribute("pid").filter(|pid| pid.parse() == Ok(vm.pid) && vm.is_on_host())?;
    read(child(status, "domain")?)
}

fn child<'a, 'xml>(parent: Node<'a, 'xml>, name: &str) -> Option<Node<'a, 'xml>> {
    parent.children().find(|node| node.tag_name().name() == name)
}

fn text(parent: Node, name: &str) -> Option<String> {
    child(parent, name)?.text().map(str::to_owned)
}
