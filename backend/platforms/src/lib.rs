//! What a VM is called and what its console log says, learnt from `/proc` alone.

mod command_line;
mod console;
mod failure;
mod identity;
mod lines;
mod log_files;

pub use console::ConsoleLog;
pub use identity::{Identity, identify};
