//! PID 1 of the lab's guests. It knows nothing of Grapnel.

mod boot;
mod container;
mod http;
mod network;
mod platform;
mod state;

use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};
use nix::errno::Errno;
use nix::sys::wait::{WaitStatus, wait};

use platform::Platform;

/// Present only in some guests. Each returns once its service is up.
const SERVICES: [&str; 2] = ["/usr/sbin/sshd", "/etc/rc"];

fn main() -> Result<()> {
    boot::leave_initramfs().context("leaving the initramfs")?;
    boot::mount_system().context("mounting the kernel's file systems")?;

    // The kernel passes on the arguments that it does not know as variables.
    let address = std::env::var("lab_address").context("reading lab_address")?;
    network::bring_up("lo", "127.0.0.1".parse()?).context("configuring lo")?;
    network::bring_up("eth0", address.parse()?).context("configuring eth0")?;

    for service in SERVICES.into_iter().filter(|path| Path::new(path).exists()) {
        let status = Command::new(service).status().context(service)?;
        anyhow::ensure!(status.success(), "{service}: {status}");
    }
    if let Ok(state) = std::env::var("lab_state") {
        state::enter(&state).context("entering lab_state")?;
    }

    let platform = Platform::start().context("starting the platform")?;
    let function = container::start().context("starting the function")?;

    // The function is never restarted, so that a test cannot overlook its death.
    loop {
        match wait() {
            Ok(status @ (WaitStatus::Exited(pid, _) | WaitStatus::Signaled(pid, ..))) if pid == function => {
                println!("init: ERROR the function ended: {status:?}");
                platform.close();
            }
            Err(Errno::ECHILD) => std::thread::park(),
            _ => {}
        }
    }
}
