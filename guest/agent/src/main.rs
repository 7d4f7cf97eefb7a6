//! The agent: a static program that the loader starts with the channel as its stdin and stdout.
//!
//! It builds the [`overlay`], runs one [`session`] for each command, and when its input ends leaves
//! nothing of its own behind. It has one thread, so its children may run Rust after `fork`.

mod children;
mod container;
mod guardian;
mod launch;
mod overlay;
mod processes;
mod serve;
mod session;
mod tools;

use std::io::Write;

use anyhow::Result;
use grapnel_wire::{ToHost, encode};

use crate::overlay::Overlay;

fn main() -> Result<()> {
    if std::env::args_os().next().is_some_and(|name| std::path::Path::new(&name).ends_with("gdb")) {
        return launch::guarded_gdb();
    }
    // The loader gave us our own program as descriptor 3.
    // SAFETY: nothing here owns it.
    unsafe { rustix::io::close(3) };
    rustix::thread::set_name(c"grapnel-agent")?;
    rustix::process::setsid()?;

    let overlay = Overlay::enter().and_then(|overlay| launch::install_gdb_shim().map(|()| overlay));
    let started = ToHost::Started(overlay.as_ref().map(drop).map_err(|error| format!("{error:#}")));
    let mut channel = std::io::stdout();
    channel.write_all(&encode(&started)?)?;
    channel.flush()?;
    if overlay.is_err() {
        // Leave only when told to, so that the host hears the reason first.
        std::io::copy(&mut std::io::stdin(), &mut std::io::sink())?;
        return Ok(());
    }

    let mut children = children::Children::adopt()?;
    let served = serve::serve(&mut children);
    children.end_all();
    served
}
