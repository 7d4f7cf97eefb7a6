//! `describe`: the facts of a process, read without stopping it.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::Result;
use grapnel_wire::Facts;
use object::read::elf::ElfFile64;
use object::{Endianness, Object, ObjectSection, ReadCache};

use crate::process::{Process, field};
use crate::seccomp;

/// The rest of the environment holds the function's secrets.
const VARIABLES: [&str; 5] =
    ["AWS_LAMBDA_FUNCTION_NAME", "AWS_LAMBDA_RUNTIME_API", "LAMBDA_TASK_ROOT", "PORT", "PYTHONPATH"];

pub fn describe(process: &Process) -> Result<()> {
    Ok(serde_json::to_writer(std::io::stdout().lock(), &facts(process)?)?)
}

pub fn facts(process: &Process) -> Result<Facts> {
    let executable = process.link("exe")?;
    let code = process.mappings()?.into_iter().filter(|mapping| mapping.is_file() && mapping.is_code());
    let libraries: BTreeSet<_> =
        code.map(|mapping| mapping.name).filter(|name| *name != executable).collect();
    let environment = process.text("environ")?;
    let variables = environment.split('\0').filter_map(|variable| variable.split_once('='));
    let variables = variables.filter(|(name, _)| VARIABLES.contains(name));

    let file = ReadCache::new(File::open(process.path("exe"))?);
    let elf = ElfFile64::<Endianness, _>::parse(&file).ok();
    let sections = elf.iter().flat_map(|elf| elf.sections()).flat_map(|section| section.name());
    let debug = elf
        .iter()
        .flat_map(|elf| elf.sections())
        .filter(|section| section.name().is_ok_and(|name| name.contains("debug_")));
    let debug_bytes: u64 =
        debug.flat_map(|section| section.compressed_file_range()).map(|range| range.uncompressed_size).sum();
    let build_id = elf.as_ref().and_then(|elf| elf.build_id().ok()?);
    Ok(Facts {
        executable,
        sections: sections.map(str::to_owned).collect(),
        debug_mib: debug_bytes >> 20,
        build_id: build_id.map(hex::encode),
        libraries: libraries.into_iter().collect(),
        directory: process.link("cwd")?,
        environment: variables.map(|(name, value)| (name.to_owned(), value.to_owned())).collect(),
        tracer: process.status("TracerPid")?.parse()?,
        has_seccomp: !seccomp::filtered_threads(process)?.is_empty(),
        guest_free_mib: guest_free_bytes()? >> 20,
        cgroup_free_mib: cgroup_free_bytes(process).map(|bytes| bytes >> 20),
    })
}

pub fn guest_free_bytes() -> Result<u64> {
    let memory = fs::read_to_string("/proc/meminfo")?;
    Ok(field(&memory, "MemAvailable").unwrap_or_default().trim_end_matches(" kB").parse::<u64>()? << 10)
}

/// The least that the process's memory cgroup, or one above it, has left.
fn cgroup_free_bytes(process: &Process) -> Option<u64> {
    let (cgroups, mounts) = (process.text("cgroup").ok()?, fs::read_to_string("/proc/self/mounts").ok()?);
    let has_memory = |list: &str| list.split(',').any(|item| item == "memory");
    let directory = |line: &str| -> Option<PathBuf> {
        let [_, controllers, path] = line.splitn(3, ':').collect::<Vec<_>>()[..] else { return None };
        mounts.lines().find_map(|mount| match mount.split(' ').collect::<Vec<_>>()[..] {
            [_, point, "cgroup2", ..] if controllers.is_empty() => Some(format!("{point}{path}").into()),
            [_, point, "cgroup", options, ..] if has_memory(controllers) && has_memory(options) => {
                Some(format!("{point}{path}").into())
            }
            _ => None,
        })
    };
    cgroups.lines().filter_map(directory).filter_map(|own| own.ancestors().filter_map(headroom).min()).min()
}

/// Page cache does not count as used, since the kernel takes it back.
fn headroom(cgroup: &Path) -> Option<u64> {
    let read = |name: &str| fs::read_to_string(cgroup.join(name)).ok();
    let limit: u64 = read("memory.max").or_else(|| read("memory.limit_in_bytes"))?.trim().parse().ok()?;
    let statistics = read("memory.stat")?;
    let counts = statistics.lines().filter_map(|line| line.split_once(' '));
    let used = counts.filter(|(name, _)| ["anon", "shmem", "kernel", "total_rss"].contains(name));
    Some(limit.saturating_sub(used.flat_map(|(_, bytes)| bytes.parse::<u64>()).sum()))
}
