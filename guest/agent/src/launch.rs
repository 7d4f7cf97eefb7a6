//! Turns a fork of the agent into a command.

use std::convert::Infallible;
use std::ffi::{OsStr, OsString};
use std::io::ErrorKind;
use std::os::fd::OwnedFd;
use std::os::unix::{ffi::OsStrExt, process::CommandExt};

use anyhow::{Context, Result, ensure};
use grapnel_wire::Command;
use nix::sys::signal::SigSet;
use nix::unistd::{ForkResult, Pid, fork};
use rustix::stdio::{dup2_stderr, dup2_stdin, dup2_stdout, stdin};

use crate::container::Container;
use crate::guardian;
use crate::processes::Status;

const SHIMS: &str = "/dev/shims";
const PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

/// `stdio` becomes its stdin, stdout and stderr. Later failures are told there, as a shell would.
pub fn launch(command: &Command, stdio: [OwnedFd; 3]) -> Result<Pid> {
    for pid in command.container.iter().chain(&command.debuggee) {
        Status::read(*pid)?;
    }
    ensure!(
        command.container.is_none() || command.debuggee.is_none(),
        "a debugger runs outside the container; give only one of the two"
    );
    // SAFETY: the agent has one thread.
    let forked = unsafe { fork() };
    if let ForkResult::Parent { child } = forked.context("the guest cannot start another process")? {
        return Ok(child);
    }
    let Err(error) = become_command(command, stdio);
    let _ = rustix::io::write(rustix::stdio::stderr(), format!("grapnel: {error:#}\n").as_bytes());
    let not_found =
        error.downcast_ref::<std::io::Error>().is_some_and(|error| error.kind() == ErrorKind::NotFound);
    std::process::exit(if not_found { 127 } else { 126 })
}

fn become_command(command: &Command, stdio: [OwnedFd; 3]) -> Result<Infallible> {
    dup2_stdin(&stdio[0])?;
    dup2_stdout(&stdio[1])?;
    dup2_stderr(&stdio[2])?;
    // A process that stays between us and the command must not keep other sessions' pipes open.
    // SAFETY: this child never returns to their owners.
    unsafe { libc::syscall(libc::SYS_close_range, 3, u32::MAX, 0) };
    std::mem::forget(stdio);
    rustix::process::setsid()?;
    if command.terminal.is_some() {
        rustix::process::ioctl_tiocsctty(stdin())?;
    }
    if command.debuggee.is_some() {
        guardian::stand_guard(command.stop_limit)?;
    }
    step_down()?;

    let mut program = program(&command.arguments);
    program.env_clear().envs([("HOME", "/root"), ("LANG", "C.UTF-8")]);
    if let Some(pid) = command.container {
        program.env("HOME", "/tmp").envs(Container::open(pid)?.join(command.terminal.is_some())?);
    }
    // A debugger that we start has a guardian already, and in a container our pid may be another's.
    let path = if command.debuggee.or(command.container).is_some() {
        PATH.into()
    } else {
        format!("{SHIMS}:{PATH}")
    };
    program.env("PATH", path).envs(command.terminal.iter().map(|terminal| ("TERM", &terminal.term)));
    let name: OsString = program.get_program().into();
    Err(program.exec()).with_context(|| format!("cannot run {}", name.display()))
}

/// Ends the privileges that a command would inherit from us.
fn step_down() -> Result<()> {
    // When memory runs out, the kernel must choose us over the function.
    std::fs::write("/proc/self/oom_score_adj", "1000")?;
    Ok(SigSet::empty().thread_set_mask()?)
}

/// Makes `gdb`, when typed in a shell, run this program, which then runs [`guarded_gdb`].
pub fn install_gdb_shim() -> Result<()> {
    std::fs::create_dir(SHIMS)?;
    Ok(std::os::unix::fs::symlink(format!("/proc/{}/exe", std::process::id()), format!("{SHIMS}/gdb"))?)
}

pub fn guarded_gdb() -> Result<()> {
    guardian::stand_guard(None)?;
    step_down()?;
    let arguments: Vec<OsString> = std::env::args_os().skip(1).collect();
    // Left to itself, gdb cannot find the program of a process in another PID namespace.
    let pid = arguments.windows(2).find(|pair| ["-p", "-pid", "--pid"].iter().any(|flag| pair[0] == *flag));
    let program = pid.map(|pair| format!("--se=/proc/{}/exe", pair[1].display()));
    let error = std::process::Command::new("gdb").args(program).args(arguments).env("PATH", PATH).exec();
    Err(error).context("cannot run gdb")
}

fn program(arguments: &[Vec<u8>]) -> std::process::Command {
    let mut arguments = arguments.iter().map(|argument| OsStr::from_bytes(argument));
    let Some(name) = arguments.next() else {
        let mut shell = std::process::Command::new(if std::fs::exists("/bin/bash").unwrap_or(false) {
            "/bin/bash"
        } else {
            "/bin/sh"
        });
        shell.arg("-l");
        return shell;
    };
    let mut program = std::process::Command::new(name);
    program.args(arguments);
    program
}
