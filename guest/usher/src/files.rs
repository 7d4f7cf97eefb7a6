//! `read`, `find` and `memory`: the files in a process's root, and its memory.

use std::collections::VecDeque;
use std::fs::{self, File};
use std::io::{Read, Seek, SeekFrom};
use std::os::fd::AsRawFd;

use anyhow::{Result, ensure};
use rustix::fs::OFlags;

use crate::process::Process;
use crate::relay::raw_stdout;

/// The walk is breadth-first, so it is the depths that a huge tree loses.
const MAX_ENTRIES: usize = 50_000;
const DRAINED_BY_READING: [&str; 3] = ["kmsg", "trace_pipe", "trace_pipe_raw"];
const SKIPPED: [&str; 6] = ["proc", "sys", "dev", "node_modules", "site-packages", "__pycache__"];

pub fn read(process: &Process, path: &str) -> Result<()> {
    // Merely opening a device or a pipe can disturb its owner.
    let place = process.open_file(path, OFlags::PATH)?;
    ensure!(place.metadata()?.is_file(), "it is not a regular file");
    let real = fs::read_link(by_descriptor(&place))?;
    let is_drained = is_kernels(&place)? && DRAINED_BY_READING.iter().any(|name| real.ends_with(name));
    ensure!(!is_drained, "to read it would take the messages from the guest's own reader");
    std::io::copy(&mut File::open(by_descriptor(&place))?, &mut raw_stdout()?)?;
    Ok(())
}

pub fn read_memory(process: &Process, address: u64, length: u64) -> Result<()> {
    let mut memory = File::open(process.path("mem"))?;
    memory.seek(SeekFrom::Start(address))?;
    std::io::copy(&mut memory.take(length), &mut raw_stdout()?)?;
    Ok(())
}

/// Prints the regular files among and under `paths` whose names end in `suffix`, as a JSON array.
pub fn find(process: &Process, suffix: &str, paths: &[&str]) -> Result<()> {
    Ok(serde_json::to_writer(std::io::stdout().lock(), &walk(process, suffix, paths)?)?)
}

pub fn walk(process: &Process, suffix: &str, paths: &[&str]) -> Result<Vec<String>> {
    let mut queue: VecDeque<String> = paths.iter().map(|path| (*path).to_owned()).collect();
    let (mut found, mut budget) = (Vec::new(), MAX_ENTRIES);
    while let Some(path) = queue.pop_front() {
        let Ok(place) = process.open_file(&path, OFlags::PATH) else { continue };
        if place.metadata()?.is_file() && path.ends_with(suffix) {
            found.push(path.clone());
        }
        for entry in fs::read_dir(by_descriptor(&place)).into_iter().flatten().flatten().take(budget) {
            budget -= 1;
            let (Ok(name), Ok(kind)) = (entry.file_name().into_string(), entry.file_type()) else { continue };
            let child = format!("{}/{name}", path.trim_end_matches('/'));
            if kind.is_dir() && !name.starts_with('.') && !SKIPPED.contains(&&*name) {
                queue.push_back(child);
            } else if kind.is_file() && name.ends_with(suffix) {
                found.push(child);
            }
        }
    }
    Ok(found)
}

/// Whether it is in /proc, /sys or the like.
pub fn is_kernels(file: &File) -> Result<bool> {
    use libc::{DEBUGFS_MAGIC, PROC_SUPER_MAGIC, SYSFS_MAGIC, TRACEFS_MAGIC};
    Ok([PROC_SUPER_MAGIC, SYSFS_MAGIC, DEBUGFS_MAGIC, TRACEFS_MAGIC]
        .contains(&rustix::fs::fstatfs(file)?.f_type))
}

pub fn by_descriptor(file: &File) -> String {
    format!("/proc/self/fd/{}", file.as_raw_fd())
}
