//! `delve`: becomes delve, whose DAP server takes only a socket, with stdin and stdout joined to it.

use std::fs;
use std::os::unix::net::UnixListener;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use anyhow::{Context, Result};
use nix::unistd::{ForkResult, fork};
use rustix::process::{Signal, set_parent_process_death_signal};

use crate::relay::relay;

pub fn run() -> Result<()> {
    // Only the overlay sees this /run.
    let path = format!("/run/delve-{}", std::process::id());
    let _ = fs::remove_file(&path);
    let listener = UnixListener::bind(&path)?;
    // The guardian serves its own child, so that must be delve.
    // SAFETY: this process has one thread.
    if let ForkResult::Child = unsafe { fork() }? {
        set_parent_process_death_signal(Some(Signal::KILL))?;
        let (socket, _) = listener.accept()?;
        set_parent_process_death_signal(None)?;
        fs::remove_file(&path)?;
        return relay(socket, None);
    }
    let error = Command::new("dlv")
        .args(["dap", "--check-go-version=false", &format!("--client-addr=unix:{path}")])
        // With a home, it would start a second process for Go's telemetry.
        .env_remove("HOME")
        // Each of its signals would have to pass through the guardian.
        .env("GODEBUG", "asyncpreemptoff=1")
        .stdin(Stdio::null())
        .stdout(std::io::stderr())
        .exec();
    Err(error).context("cannot run delve")
}
