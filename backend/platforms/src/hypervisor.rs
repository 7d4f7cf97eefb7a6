//! What a hypervisor says of itself.

use crate::command_line::{CommandLine, fields};
use crate::identity::printable;
use crate::process::Process;

/// How each hypervisor's program name begins, and what we call it.
const HYPERVISORS: [(&str, &str); 9] = [
    ("firecracker", "firecracker"),
    ("qemu", "qemu"),
    // `comm` holds only 15 bytes.
    ("cloud-hyperviso", "cloud-hypervisor"),
    ("crosvm", "crosvm"),
    ("lkvm", "kvmtool"),
    ("kvmtool", "kvmtool"),
    ("alioth", "alioth"),
    ("kvm", "qemu"),
    // It runs inside Kata's shim.
    ("containerd-shim-kata", "dragonball"),
];

/// A short lower-case word, such as `qemu`.
pub fn of(vm: &Process, command: &CommandLine) -> String {
    // Only the process's owner and root may see its executable.
    let program = vm.program().unwrap_or_default();
    recognise(&[&program, command.program(), &vm.read("comm").unwrap_or_default()])
}

fn recognise(programs: &[&str]) -> String {
    let mut words = programs.iter().map(|path| {
        let file = path.rsplit('/').next().unwrap_or(path);
        let word = file.split_whitespace().next().unwrap_or_default();
        printable(word).to_lowercase()
    });
    let known = words.clone().find_map(|word| {
        let (_, name) = HYPERVISORS.iter().find(|(start, _)| word.starts_with(start))?;
        Some((*name).to_owned())
    });
    known.or_else(|| words.find(|word| !word.is_empty())).unwrap_or_else(|| "unknown".to_owned())
}

/// The name that the VM was started with.
pub fn vm_name(hypervisor: &str, command: &CommandLine) -> Option<String> {
    let name = match hypervisor {
        "firecracker" => command.values("id").last()?.to_owned(),
        "qemu" => {
            let fields = fields(command.values("name").last()?);
            let guest = fields.iter().find_map(|field| field.strip_prefix("guest="));
            let bare = fields.first().filter(|field| !field.contains('='));
            guest.or(bare.map(String::as_str))?.to_owned()
        }
        _ => command.values("name").last()?.to_owned(),
    };
    Some(printable(&name)).filter(|name| !name.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_each_hypervisors_name_option() {
        for (line, expected_hypervisor, expected_name) in [
            ("/firecracker-v1.15 --id cart", "firecracker", Some("cart")),
            ("firecracker --id=cart", "firecracker", Some("cart")),
            ("firecracker --no-api", "firecracker", None),
            ("qemu-system-x86_64 -name cart", "qemu", Some("cart")),
            ("qemu-kvm -name guest=a,,b,debug-threads=on", "qemu", Some("a,b")),
            ("kvm --name cart,process=x", "qemu", Some("cart")),
            ("qemu-system-x86_64 -name debug-threads=on", "qemu", None),
            ("qemu-system-x86_64 -name", "qemu", None),
            ("lkvm run --name cart", "kvmtool", Some("cart")),
            ("crosvm run --name c\x1bart", "crosvm", Some("cart")),
            ("cloud-hypervisor --names x", "cloud-hypervisor", None),
            ("/opt/MyVmm", "myvmm", None),
        ] {
            let command: CommandLine = line.split(' ').collect();
            let hypervisor = recognise(&["", command.program()]);
            assert_eq!(hypervisor, expected_hypervisor, "{line}");
            assert_eq!(vm_name(&hypervisor, &command).as_deref(), expected_name, "{line}");
        }
    }
}
