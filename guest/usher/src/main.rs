//! The usher: a static program in the tools image that does for the bridge what takes a process in
//! the guest. It is called as `grapnel-usher VERB PID ARGUMENTS…`, and talks on stdin and stdout.

mod borrowed;
mod browse;
mod core;
mod delve;
mod describe;
mod edit;
mod files;
mod java;
mod node;
mod ports;
mod process;
mod profile;
mod python;
mod relay;
mod seccomp;
mod symbols;

use std::process::ExitCode;

use anyhow::{Context, Result, bail};

use crate::process::Process;

fn main() -> ExitCode {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let Err(error) = run(&arguments.iter().map(String::as_str).collect::<Vec<_>>()) else {
        return ExitCode::SUCCESS;
    };
    // The bridge shows the user the last line that starts like this, if it comes in one piece.
    let line = format!("grapnel: {error:#}\n");
    eprint!("{line}");
    ExitCode::FAILURE
}

fn run(arguments: &[&str]) -> Result<()> {
    let [verb, pid, arguments @ ..] = arguments else { bail!("usage: grapnel-usher VERB PID ARGUMENTS…") };
    let process = Process::open(pid.parse().context("that is no pid")?)?;
    match (*verb, arguments) {
        ("describe", []) => describe::describe(&process),
        ("read", [path]) => files::read(&process, path),
        ("find", [suffix, paths @ ..]) => files::find(&process, suffix, paths),
        ("stat", [path]) => browse::stat(&process, path),
        ("list", [path]) => browse::list(&process, path),
        ("write", [path, size, mode]) => edit::write(&process, path, size.parse()?, mode.parse()?),
        ("room", [path, size]) => edit::check_room(&process, path, size.parse()?),
        ("mkdir", [path]) => edit::make_directory(&process, path),
        ("profile", [seconds]) => profile::native(&process, seconds.parse()?),
        ("profile-python", [seconds]) => profile::python(&process, seconds.parse()?),
        ("memory", [address, length]) => files::read_memory(&process, address.parse()?, length.parse()?),
        ("symbols", [build_id, size]) => symbols::hold(build_id, size.parse()?),
        ("core", []) => core::dump(&process),
        ("delve", []) => delve::run(),
        ("connect", [port]) => relay::relay(ports::connect(&process, port.parse()?)?, None),
        ("scripts", [root]) => node::survey(&process, root),
        ("inspect", []) => node::inspect(&process),
        ("seccomp", []) => seccomp::require_survivable(&process),
        ("python", []) => python::debug(&process),
        ("jdwp", []) => java::jdwp(&process),
        ("java-snapshots", []) => java::snapshots(&process),
        ("java-threads", []) => java::thread_dump(&process),
        _ => bail!(
            "the tools image is of another version, and cannot {verb:?}; use the one that came with this program"
        ),
    }
}
