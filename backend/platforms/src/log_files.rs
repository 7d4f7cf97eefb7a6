//! Finds the files that a hypervisor writes its output to.

use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use crate::command_line::{CommandLine, fields};

const MAX_FILES: usize = 8;

/// Opens them through `/proc/PID/fd`, which also reaches into a chroot.
pub fn open(pid: u32) -> Vec<File> {
    let named = CommandLine::of(pid).map_or(Vec::new(), |command| named_paths(&command));
    let mut files = Vec::new();
    let mut inodes = Vec::new();
    for fd in descriptors(pid) {
        let link = format!("/proc/{pid}/fd/{fd}");
        let is_log = if fd == 1 || fd == 2 {
            matches!(access_mode(pid, fd), Some(libc::O_WRONLY | libc::O_RDWR))
        } else {
            // A disk image is never write-only, even if it shares a log's name.
            fs::read_link(&link).is_ok_and(|target| named.iter().any(|end| target.ends_with(end)))
                && access_mode(pid, fd) == Some(libc::O_WRONLY)
        };
        if is_log
            && files.len() < MAX_FILES
            && let Some((file, inode)) = open_regular(&link)
            && !inodes.contains(&inode)
        {
            inodes.push(inode);
            files.push(file);
        }
    }
    files
}

fn descriptors(pid: u32) -> impl Iterator<Item = u32> {
    let entries = fs::read_dir(format!("/proc/{pid}/fd")).into_iter().flatten();
    entries.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok())
}

fn access_mode(pid: u32, fd: u32) -> Option<i32> {
    let info = fs::read_to_string(format!("/proc/{pid}/fdinfo/{fd}")).ok()?;
    let flags = info.lines().find_map(|line| line.strip_prefix("flags:"))?;
    Some(i32::from_str_radix(flags.trim(), 8).ok()? & libc::O_ACCMODE)
}

/// Merely opening a pipe or a tty can disturb its owner, so look first, through `O_PATH`.
fn open_regular(link: &str) -> Option<(File, (u64, u64))> {
    let path = File::options().read(true).custom_flags(libc::O_PATH).open(link).ok()?;
    let metadata = path.metadata().ok().filter(fs::Metadata::is_file)?;
    let file = File::open(format!("/proc/self/fd/{}", path.as_raw_fd())).ok()?;
    Some((file, (metadata.dev(), metadata.ino())))
}

/// The file names of the logs that the command line asks for. Their directories are left out,
/// since those may be relative, symbolic links, or inside a chroot.
fn named_paths(command: &CommandLine) -> Vec<PathBuf> {
    let mut paths: Vec<String> = Vec::new();
    for value in ["serial", "console", "chardev"].iter().flat_map(|option| command.values(option)) {
        if let Some(path) = value.strip_prefix("file:") {
            paths.push(path.to_owned());
            continue;
        }
        let fields = fields(value);
        let is_file = |field: &String| matches!(&**field, "file" | "type=file" | "backend=file");
        let to_file = fields.iter().any(is_file);
        paths.extend(fields.iter().filter_map(|field| match field.split_once('=')? {
            ("file" | "logfile", path) => Some(path.to_owned()),
            ("path", path) if to_file => Some(path.to_owned()),
            _ => None,
        }));
    }
    let file_name = |path: &String| Path::new(path).file_name().map(PathBuf::from);
    paths.iter().filter_map(file_name).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_the_logs_on_a_command_line() {
        let command: CommandLine = "vmm -drive file=disk.img -serial file:/logs/a \
            -chardev socket,id=s,path=socket,logfile=b -chardev file,id=f,path=../c,,d \
            --serial file=e --serial type=file,path=f -serial stdio -serial file:"
            .split(' ')
            .collect();
        assert_eq!(named_paths(&command), ["a", "e", "f", "b", "c,d"].map(PathBuf::from));
    }
}
