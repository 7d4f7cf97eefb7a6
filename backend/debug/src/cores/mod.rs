//! Core dumps. Each is a directory that is enough, by itself, to debug from.

mod local_gdb;
mod open;
mod save;

pub use open::SavedCore;
pub use save::{answer, save_core};

const CORE: &str = "core";
/// The program and its libraries, at their paths in the function's root.
pub const ROOT: &str = "root";
/// The [`grapnel_wire::Facts`] of the process.
const FACTS: &str = "process.json";
