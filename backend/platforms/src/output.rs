//! Finds where a VM's output goes.

use std::collections::HashSet;
use std::fs::{self, File, Metadata};
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};

use grapnel_logs::Source;
use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags, pidfd_getfd, pidfd_open};

use crate::command_line::{CommandLine, fields};
use crate::host::{Host, open_regular};
use crate::identity::Identity;
use crate::kubelet;
use crate::platforms::PLATFORMS;
use crate::process::Process;

const MAX_FILES: usize = 8;
const STDOUT_AND_STDERR: [u32; 2] = [1, 2];
const JOURNAL_SOCKET: &str = "/run/systemd/journal/stdout";

impl Host {
    /// As [`crate::log_sources`], on this host.
    pub fn log_sources(&self, pid: u32, identity: &Identity) -> Vec<Source> {
        let vm = self.process(pid);
        let platform = PLATFORMS.iter().find(|platform| platform.name == identity.platform);
        let mut seen = HashSet::new();
        // The platform's come first: a path, unlike an open file, can be followed through rotation.
        let files = platform.map_or(Vec::new(), |platform| (platform.logs)(&vm)).into_iter();
        let mut sources: Vec<_> = files
            .chain(console_files(&vm).map(Source::Console))
            .filter(|source| metadata(source).is_none_or(|file| seen.insert((file.dev(), file.ino()))))
            .take(MAX_FILES)
            .collect();
        if STDOUT_AND_STDERR.iter().any(|&fd| peer(&vm, fd) == Some(self.path(JOURNAL_SOCKET))) {
            // Not the unit or the stream, which all the VMs that one service starts have in common.
            sources.push(Source::Journal { field: "_PID", value: pid.to_string() });
        }
        if let Some(uid) = &identity.pod_uid
            && let Some(pod) = kubelet::pod(&vm, uid)
        {
            sources.push(Source::Pod(kubelet::log_directory(self, &pod.namespace, &pod.name, uid)));
        }
        sources
    }
}

fn metadata(source: &Source) -> Option<Metadata> {
    match source {
        Source::Console(file) => file.metadata().ok(),
        Source::Path(path) => fs::metadata(path).ok(),
        _ => None,
    }
}

/// Opens them through `/proc/PID/fd`, which also reaches into a chroot.
fn console_files(vm: &Process) -> impl Iterator<Item = File> {
    let named = named_paths(&vm.command_line().unwrap_or_default());
    vm.descriptors().filter_map(move |fd| {
        let link = format!("fd/{fd}");
        let is_log = if STDOUT_AND_STDERR.contains(&fd) {
            matches!(vm.access_mode(fd), Some(libc::O_WRONLY | libc::O_RDWR))
        } else {
            // A disk image is never write-only, even if it shares a log's name.
            vm.link(&link).is_some_and(|target| named.iter().any(|end| target.ends_with(end)))
                && vm.access_mode(fd) == Some(libc::O_WRONLY)
        };
        is_log.then(|| open_regular(&vm.path(&link)))?
    })
}

/// The path that a socket is connected to. `/proc` does not say, so ask a copy of the descriptor.
fn peer(vm: &Process, fd: u32) -> Option<PathBuf> {
    vm.link(&format!("fd/{fd}")).filter(|target| target.to_string_lossy().starts_with("socket:"))?;
    let process = pidfd_open(Pid::from_raw(vm.pid.try_into().ok()?)?, PidfdFlags::empty()).ok()?;
    let socket = pidfd_getfd(process, fd.try_into().ok()?, PidfdGetfdFlags::empty()).ok()?;
    UnixStream::from(socket).peer_addr().ok()?.as_pathname().map(Path::to_owned)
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
