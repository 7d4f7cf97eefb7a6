//! `core`: saves a core dump.

use std::path::Path;

use anyhow::{Result, bail};
use grapnel_debug::{Guest, save_core};
use tokio::signal::unix::{SignalKind, signal};

pub async fn save(guest: &dyn Guest, pid: Option<u32>, directory: &Path) -> Result<()> {
    let (mut interrupt, mut termination) =
        (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    // Returning removes what has been written so far.
    let stopped = tokio::select! {
        stopped = save_core(guest, pid, directory) => stopped?,
        _ = interrupt.recv() => bail!("interrupted; nothing was saved"),
        _ = termination.recv() => bail!("terminated; nothing was saved"),
    };
    eprintln!(
        "Saved {}. The process was stopped for {:.2} s, and runs on.\nOpen it with \"Grapnel: Open Core Dump\" in VS Code, or with `grapnel dap --core`.",
        directory.display(),
        stopped.as_secs_f64()
    );
    Ok(())
}
