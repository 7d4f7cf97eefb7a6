//! A core dump on its way from the usher to the bridge: some sparse files, one after another.

use std::time::Duration;

use serde::{Deserialize, Serialize};

#[derive(Debug, Serialize, Deserialize)]
pub enum Piece {
    /// Begins the program or a library, which has this path in the process's root.
    Code { path: String, size: u64 },
    /// Begins the core file.
    Core { size: u64 },
    Data {
        offset: u64,
        #[serde(with = "serde_bytes")]
        bytes: Vec<u8>,
    },
    /// The last piece, with how long the process was stopped.
    Done(Duration),
}

/// A thread's id, and its registers in the order of `user_regs_struct`.
pub type ThreadRegisters = (u32, [u64; 27]);
