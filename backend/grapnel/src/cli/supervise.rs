//! `supervise`: a container's first process.
//!
//! When that exits, the runtime kills all the others, and an injector must not be killed while it
//! detaches. So this one outlives the server, until what the server has left behind is done.

use std::ffi::OsString;
use std::os::unix::process::ExitStatusExt;
use std::time::Duration;

use anyhow::Result;
use rustix::process::{Pid, Signal, WaitOptions, getpid, kill_process, set_child_subreaper, wait};
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::{Instant, timeout_at};

/// An injector that is left by then only waits for a guest that is paused or hung.
const LINGER_LIMIT: Duration = Duration::from_secs(70);

/// Runs `grapnel` with these arguments, and gives its exit status.
pub async fn run(arguments: Vec<OsString>) -> Result<u8> {
    set_child_subreaper(Some(getpid()))?;
    let (mut exits, mut terminate) = (signal(SignalKind::child())?, signal(SignalKind::terminate())?);
    let server =
        Pid::from_child(&std::process::Command::new(std::env::current_exe()?).args(arguments).spawn()?);
    let status = loop {
        match wait(WaitOptions::NOHANG)? {
            Some((pid, status)) if pid == server => {
                break std::process::ExitStatus::from_raw(status.as_raw());
            }
            Some(_) => {}
            None => tokio::select! {
                _ = exits.recv() => {}
                _ = terminate.recv() => kill_process(server, Signal::TERM)?,
            },
        }
    };
    let deadline = Instant::now() + LINGER_LIMIT;
    while let Ok(ended) = wait(WaitOptions::NOHANG)
        && (ended.is_some() || timeout_at(deadline, exits.recv()).await.is_ok())
    {}
    Ok(status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1) as u8)
}
