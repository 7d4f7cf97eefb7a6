//! Real processes that stand in for a hypervisor.

use std::fs;
use std::io::{ErrorKind, Read, read_to_string};
use std::os::fd::OwnedFd;
use std::os::unix::fs::symlink;
use std::os::unix::net::{UnixListener, UnixStream};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use grapnel_logs::Source;
use grapnel_platforms::{FunctionPattern, Host, identify};
use tempfile::TempDir;

/// A shell that holds files open until it is dropped.
struct Hypervisor {
    shell: Child,
    directory: TempDir,
}

impl Hypervisor {
    /// Its directory is also the root of a host that has the real `/proc`, and nothing else.
    fn start(directory: TempDir, stdout: Stdio, script: &str, arguments: &[&str]) -> Self {
        symlink("/proc", directory.path().join("proc")).unwrap();
        let mut shell = Command::new("sh")
            .args(["-c", &format!("{script}; (printf . >&2); read _"), "vmm"])
            .args(arguments)
            .current_dir(&directory)
            .stdin(Stdio::piped())
            .stdout(stdout)
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        // The dot says that the script has run.
        shell.stderr.as_mut().unwrap().read_exact(&mut [0]).unwrap();
        Self { shell, directory }
    }

    fn piped(script: &str, arguments: &[&str]) -> Self {
        Self::start(TempDir::new().unwrap(), Stdio::piped(), script, arguments)
    }

    fn sources(&self) -> Vec<Source> {
        let host = Host::at(self.directory.path());
        let identity = host.identify(self.shell.id(), &FunctionPattern::default()).unwrap();
        host.log_sources(self.shell.id(), &identity)
    }

    fn consoles(&self) -> Vec<String> {
        let text = |source| match source {
            Source::Console(file) => read_to_string(file).unwrap(),
            other => panic!("{other:?}"),
        };
        self.sources().into_iter().map(text).collect()
    }
}

impl Drop for Hypervisor {
    fn drop(&mut self) {
        // This closes its input first, which ends `read`.
        self.shell.wait().unwrap();
    }
}

fn writing_to_socket(path: &str) -> (Hypervisor, UnixStream) {
    let directory = TempDir::new().unwrap();
    let path = directory.path().join(path);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    let listener = UnixListener::bind(&path).unwrap();
    let stdout = OwnedFd::from(UnixStream::connect(path).unwrap());
    (Hypervisor::start(directory, stdout.into(), "printf line", &[]), listener.accept().unwrap().0)
}

#[test]
fn a_missing_process_is_an_error() {
    assert_eq!(identify(u32::MAX, &FunctionPattern::default()).unwrap_err().kind(), ErrorKind::NotFound);
}

#[test]
fn a_real_process_has_a_name_and_an_age() {
    let vm = Hypervisor::piped(":", &["--name", "cart-2", "--parent-cpu-time-us", "9"]);
    let identity = identify(vm.shell.id(), &FunctionPattern::default()).unwrap();
    assert!(identity.name == "cart-2" || identity.aliases.contains(&"cart-2".to_owned()), "{identity:?}");
    assert!(identity.recheck_after.unwrap() < Duration::from_secs(60));
}

#[test]
fn finds_stdout_even_after_it_is_unlinked() {
    assert_eq!(Hypervisor::piped("exec >>out; printf booted; rm out", &[]).consoles(), ["booted"]);
}

#[test]
fn finds_a_serial_file_but_no_disk_image() {
    let script = "mkdir disk; exec 3>serial 4<>disk/serial 5>other 1<other; printf booted >&3";
    assert_eq!(Hypervisor::piped(script, &["-serial", "file:serial"]).consoles(), ["booted"]);
}

#[test]
fn a_file_that_is_named_but_not_open_is_no_source() {
    assert_eq!(Hypervisor::piped("echo secret >serial", &["-serial", "file:serial"]).consoles(), [""; 0]);
}

#[test]
fn leaves_a_pipe_to_its_reader() {
    let mut vm = Hypervisor::piped("printf line", &[]);
    assert_eq!(vm.consoles(), [""; 0]);
    let mut line = [0; 4];
    vm.shell.stdout.as_mut().unwrap().read_exact(&mut line).unwrap();
    assert_eq!(&line, b"line");
}

#[test]
fn a_stream_to_journald_is_followed_by_pid() {
    let (vm, journald) = writing_to_socket("run/systemd/journal/stdout");
    let sources = vm.sources();
    let [Source::Journal { field: "_PID", value }] = &sources[..] else { panic!("{sources:?}") };
    assert_eq!(*value, vm.shell.id().to_string());
    drop(vm);
    // It ends, so no copy of the socket was kept.
    assert_eq!(read_to_string(journald).unwrap(), "line");
}

#[test]
fn another_socket_is_not_the_journal() {
    let (vm, _server) = writing_to_socket("run/other/stdout");
    assert_eq!(vm.consoles(), [""; 0]);
}
