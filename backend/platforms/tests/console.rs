//! Follows the logs of real processes that stand in for a hypervisor.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, SystemTime};

use grapnel_platforms::ConsoleLog;
use tempfile::TempDir;

/// A shell that holds files open until it is dropped.
struct Hypervisor {
    shell: Child,
    directory: TempDir,
}

impl Hypervisor {
    fn start(script: &str, arguments: &[&str]) -> Self {
        let directory = TempDir::new().unwrap();
        let mut shell = Command::new("sh")
            .args(["-c", &format!("{script}; (printf . >&2); read _"), "vmm"])
            .args(arguments)
            .current_dir(&directory)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        // The dot says that the script has run.
        shell.stderr.as_mut().unwrap().read_exact(&mut [0]).unwrap();
        Self { shell, directory }
    }

    fn log(&self) -> ConsoleLog {
        ConsoleLog::find(self.shell.id())
    }

    fn append(&self, name: &str, text: &str) -> File {
        let mut file = File::options().append(true).open(self.directory.path().join(name)).unwrap();
        file.write_all(text.as_bytes()).unwrap();
        file
    }
}

impl Drop for Hypervisor {
    fn drop(&mut self) {
        // This closes its input first, which ends `read`.
        self.shell.wait().unwrap();
    }
}

fn poll(log: &mut ConsoleLog) -> Option<&str> {
    log.poll();
    log.last_error()
}

#[test]
fn follows_stdout_through_pieces_and_truncation() {
    let vm = Hypervisor::start("exec >>out", &[]);
    let mut log = vm.log();
    vm.append("out", "booted\r\n\x1b[31mERR");
    assert_eq!(poll(&mut log), None);
    vm.append("out", "OR\x1b[0m first\r\nINFO fine\r\n");
    assert_eq!(poll(&mut log), Some("ERROR first"));
    fs::write(vm.directory.path().join("out"), "ERROR second\n").unwrap();
    assert_eq!(poll(&mut log), Some("ERROR second"));
}

#[test]
fn reads_a_serial_file_but_no_disk_image() {
    let script = "mkdir disk; exec 3>serial 4<>disk/serial 5>other 1<other";
    let vm = Hypervisor::start(script, &["-serial", "file:serial"]);
    let mut log = vm.log();
    vm.append("disk/serial", "ERROR on a disk\n");
    vm.append("other", "ERROR in a file that is no log\n");
    assert_eq!(poll(&mut log), None);
    vm.append("serial", "ERROR on the console\n");
    assert_eq!(poll(&mut log), Some("ERROR on the console"));
}

#[test]
fn leaves_a_pipe_to_its_reader() {
    let mut vm = Hypervisor::start("echo ERROR piped", &[]);
    assert_eq!(poll(&mut vm.log()), None);
    let mut line = [0; 12];
    vm.shell.stdout.as_mut().unwrap().read_exact(&mut line).unwrap();
    assert_eq!(&line, b"ERROR piped\n");
}

#[test]
fn starts_from_the_tail_and_bounds_each_poll() {
    let vm = Hypervisor::start("exec >>out", &[]);
    vm.append("out", &format!("ERROR old\nINFO {}\n", "ERROR ".repeat(20_000)));
    let mut log = vm.log();
    assert_eq!(poll(&mut log), None);
    vm.append("out", &format!("{}\nERROR new\n", "x".repeat(3 << 19)));
    assert_eq!(poll(&mut log), None);
    assert_eq!(poll(&mut log), Some("ERROR new"));
}

#[test]
fn an_old_failure_has_aged_out() {
    let vm = Hypervisor::start("exec >>out", &[]);
    let file = vm.append("out", "ERROR once\n");
    assert_eq!(poll(&mut vm.log()), Some("ERROR once"));
    file.set_modified(SystemTime::now() - Duration::from_secs(3600)).unwrap();
    assert_eq!(poll(&mut vm.log()), None);
}
