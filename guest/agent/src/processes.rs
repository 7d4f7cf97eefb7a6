//! The guest's processes, and which of them is the function.

use std::fs;
use std::os::unix::fs::MetadataExt;

use anyhow::{Context, Result};
use grapnel_wire::{MAX_PROCESSES, Process};

use crate::tools;

/// What platforms tell a function in its environment.
const FUNCTION_VARIABLES: [&str; 6] = [
    "AWS_LAMBDA_RUNTIME_API=",
    "LAMBDA_TASK_ROOT=",
    "_HANDLER=",
    "K_SERVICE=",
    "FUNCTION_TARGET=",
    "fprocess=",
];
const MAX_COMMAND: usize = 512;

/// `/proc/PID/status`.
pub struct Status(String);

impl Status {
    pub fn read(pid: u32) -> Result<Self> {
        let bytes = fs::read(format!("/proc/{pid}/status"))
            .ok()
            .with_context(|| format!("the guest has no process {pid}; see `grapnel ps`"))?;
        Ok(Self(String::from_utf8_lossy(&bytes).into_owned()))
    }

    pub fn field(&self, name: &str) -> &str {
        self.0.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':')).unwrap_or_default().trim()
    }

    pub fn numbers(&self, name: &str) -> Vec<u32> {
        self.field(name).split_whitespace().flat_map(str::parse).collect()
    }

    pub fn number(&self, name: &str) -> u32 {
        self.numbers(name).first().copied().unwrap_or(0)
    }
}

/// The names in `directory` that are numbers.
pub fn ids(directory: &str) -> Vec<u32> {
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect()
}

pub fn namespace(pid: u32, kind: &str) -> Option<u64> {
    fs::metadata(format!("/proc/{pid}/ns/{kind}")).ok().map(|metadata| metadata.ino())
}

pub fn environment(pid: u32) -> Vec<Vec<u8>> {
    let bytes = fs::read(format!("/proc/{pid}/environ")).unwrap_or_default();
    bytes
        .split_inclusive(|byte| *byte == 0)
        .map(|text| text.strip_suffix(&[0]).unwrap_or(text).to_vec())
        .collect()
}

/// How much a process looks like the function.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Evidence {
    None,
    InContainer,
    FunctionEnvironment,
}

/// All but the kernel's threads and our own processes.
pub fn list() -> Vec<Process> {
    let is_theirs = |pid: &u32| !is_agent(*pid) && !is_in_overlay(*pid);
    mark_functions(
        ids("/proc").into_iter().filter(is_theirs).filter_map(describe).take(MAX_PROCESSES).collect(),
    )
}

/// Whether it runs the program of this agent or an earlier one.
pub fn is_agent(pid: u32) -> bool {
    executable(pid) == executable(std::process::id())
}

/// Whether its root is the tools image of this attachment or an earlier one.
pub fn is_in_overlay(pid: u32) -> bool {
    let has_own_mounts = namespace(pid, "mnt").is_some_and(|own| Some(own) != namespace(1, "mnt"));
    let is_tools = |mount: &str| mount.split(' ').take(2).eq([tools::SOURCE, "/"]);
    has_own_mounts
        && fs::read(format!("/proc/{pid}/mounts"))
            .is_ok_and(|mounts| String::from_utf8_lossy(&mounts).lines().any(is_tools))
}

fn executable(pid: u32) -> Option<String> {
    Some(fs::read_link(format!("/proc/{pid}/exe")).ok()?.to_string_lossy().into_owned())
}

fn describe(pid: u32) -> Option<(Process, Evidence)> {
    let executable = executable(pid)?;
    let status = Status::read(pid).ok()?;
    let mut command = fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default();
    command.truncate(MAX_COMMAND);
    let names_a_function =
        |variable: &Vec<u8>| FUNCTION_VARIABLES.iter().any(|name| variable.starts_with(name.as_bytes()));
    let container = (namespace(pid, "pid") != namespace(1, "pid")).then(|| container_name(pid));
    let evidence = if environment(pid).iter().any(names_a_function) {
        Evidence::FunctionEnvironment
    } else if container.is_some() {
        Evidence::InContainer
    } else {
        Evidence::None
    };
    let (name, command) = (status.field("Name").to_owned(), String::from_utf8_lossy(&command).into_owned());
    Some((
        Process {
            pid,
            parent_pid: status.number("PPid"),
            uid: status.number("Uid"),
            name,
            command,
            executable,
            function: false,
            container: container.unwrap_or_default(),
            cpu_ms: cpu_ms(pid)?,
            resident_kib: status.number("VmRSS").into(),
        },
        evidence,
    ))
}

/// Runtimes name a container's cgroup after it.
fn container_name(pid: u32) -> String {
    let cgroups = fs::read_to_string(format!("/proc/{pid}/cgroup")).unwrap_or_default();
    let name = cgroups.lines().filter_map(|line| line.rsplit('/').next()).find(|name| !name.is_empty());
    name.map_or_else(
        || format!("pid:{}", namespace(pid, "pid").unwrap_or_default()),
        |name| name.chars().take(80).collect(),
    )
}

fn cpu_ms(pid: u32) -> Option<u64> {
    const MS_PER_TICK: u64 = 10;
    let statistics = fs::read(format!("/proc/{pid}/stat")).ok()?;
    let after_name = String::from_utf8_lossy(statistics.rsplit(|byte| *byte == b')').next()?).into_owned();
    // In user mode, and in the kernel.
    Some(
        MS_PER_TICK * after_name.split_whitespace().skip(11).take(2).flat_map(str::parse::<u64>).sum::<u64>(),
    )
}

/// Marks those with the best evidence, but not the wrappers and supervisors that started them.
fn mark_functions(found: Vec<(Process, Evidence)>) -> Vec<Process> {
    let best = found.iter().map(|(_, evidence)| *evidence).max();
    let is_candidate = |evidence: &Evidence| Some(*evidence) == best;
    let parents: Vec<u32> = found
        .iter()
        .filter(|(_, evidence)| is_candidate(evidence))
        .map(|(process, _)| process.parent_pid)
        .collect();
    let mark = |(process, evidence): (Process, Evidence)| Process {
        function: is_candidate(&evidence) && !parents.contains(&process.pid),
        ..process
    };
    found.into_iter().map(mark).collect()
}

#[cfg(test)]
mod tests {
    use super::{Evidence::*, *};

    fn functions(tree: &[(u32, u32, Evidence)]) -> Vec<u32> {
        let found = tree.iter().map(|&(pid, parent_pid, evidence)| {
            (Process { pid, parent_pid, ..Process::default() }, evidence)
        });
        mark_functions(found.collect())
            .iter()
            .filter(|process| process.function)
            .map(|process| process.pid)
            .collect()
    }

    #[test]
    fn the_innermost_with_the_best_evidence_are_functions() {
        assert_eq!(
            functions(&[
                (1, 0, None),
                (2, 1, InContainer),
                (3, 1, FunctionEnvironment),
                (4, 3, FunctionEnvironment)
            ]),
            [4]
        );
        assert_eq!(
            functions(&[(1, 0, None), (2, 1, InContainer), (3, 1, InContainer), (4, 1, None)]),
            [2, 3]
        );
        assert_eq!(functions(&[(1, 0, None)]), [1]);
    }
}
