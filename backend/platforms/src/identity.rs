//! Names a VM and its hypervisor.

use std::{fs, io};

use crate::command_line::{CommandLine, fields};

const MAX_NAME_CHARS: usize = 128;

/// How each hypervisor's program name begins, and what we call it.
const HYPERVISORS: [(&str, &str); 8] = [
    ("firecracker", "firecracker"),
    ("qemu", "qemu"),
    // `comm` holds only 15 bytes.
    ("cloud-hyperviso", "cloud-hypervisor"),
    ("crosvm", "crosvm"),
    ("lkvm", "kvmtool"),
    ("kvmtool", "kvmtool"),
    ("alioth", "alioth"),
    ("kvm", "qemu"),
];

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Identity {
    /// The name that the VM was started with, or else `<hypervisor>-<pid>`.
    pub name: String,
    /// A short lower-case word, such as `qemu`.
    pub hypervisor: String,
}

/// Names the VM that the process `pid` runs. Fails only if the process is gone.
pub fn identify(pid: u32) -> io::Result<Identity> {
    let command = CommandLine::of(pid)?;
    let comm = fs::read(format!("/proc/{pid}/comm"))?;
    // Only the process's owner and root may read this link.
    let exe = fs::read_link(format!("/proc/{pid}/exe")).unwrap_or_default();
    let comm = String::from_utf8_lossy(&comm);
    let hypervisor = hypervisor(&[&exe.to_string_lossy(), command.program(), &comm]);
    let name = name(&hypervisor, &command).unwrap_or_else(|| format!("{hypervisor}-{pid}"));
    Ok(Identity { name, hypervisor })
}

fn hypervisor(programs: &[&str]) -> String {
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

fn name(hypervisor: &str, command: &CommandLine) -> Option<String> {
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

/// Any user can start a VM, and its name ends up on other users' terminals.
fn printable(text: &str) -> String {
    text.chars().filter(|c| !c.is_control()).take(MAX_NAME_CHARS).collect()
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
            let hypervisor = hypervisor(&["", command.program()]);
            assert_eq!(hypervisor, expected_hypervisor, "{line}");
            assert_eq!(name(&hypervisor, &command).as_deref(), expected_name, "{line}");
        }
    }

    #[test]
    fn an_unnamed_vm_is_named_after_its_pid() {
        let pid = std::process::id();
        let Identity { name, hypervisor } = identify(pid).unwrap();
        assert_eq!(name, format!("{hypervisor}-{pid}"));
    }

    #[test]
    fn a_missing_process_is_an_error() {
        assert_eq!(identify(u32::MAX).unwrap_err().kind(), io::ErrorKind::NotFound);
    }
}
