//! The verbs for a HotSpot JVM.

mod agent;
mod attach;
mod jdwp;
mod options;

use std::io::Write;

use anyhow::Result;

pub use self::agent::snapshots;
use self::attach::Jvm;
pub use self::jdwp::jdwp;
use crate::process::Process;

pub fn thread_dump(process: &Process) -> Result<()> {
    let dump = Jvm::examine(process)?.call("threaddump", &["-l"])?;
    Ok(std::io::stdout().write_all(dump.as_bytes())?)
}
