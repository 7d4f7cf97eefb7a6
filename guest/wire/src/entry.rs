//! What the usher reports of a file.

use serde::{Deserialize, Serialize};

/// Of a link, all but the name is its target's.
#[derive(Debug, Serialize, Deserialize)]
pub struct Entry {
    pub name: String,
    pub kind: Kind,
    pub is_link: bool,
    /// In /proc, /sys or the like.
    pub is_kernels: bool,
    pub size: u64,
    pub mode: u32,
    pub modified_ms: i64,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    File,
    Directory,
    /// Such as a device, a pipe or a broken link.
    Other,
}
