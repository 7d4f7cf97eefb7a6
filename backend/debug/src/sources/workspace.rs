//! Lists the user's files.

use std::collections::VecDeque;
use std::fs;
use std::path::PathBuf;

/// The workspace may be a home directory. The walk is breadth-first, so it is the depths that a
/// huge one loses.
const MAX_ENTRIES: usize = 200_000;

/// The regular files under `folders`. Hidden ones, and those called `skipped`, are left out.
/// Links are not followed, so each file is really inside.
pub fn files(folders: &[PathBuf], skipped: &[&str]) -> impl Iterator<Item = PathBuf> + use<> {
    let mut files = Vec::new();
    let mut directories: VecDeque<_> = folders.iter().cloned().collect();
    let mut budget = MAX_ENTRIES;
    while budget > 0
        && let Some(directory) = directories.pop_front()
    {
        for entry in fs::read_dir(directory).into_iter().flatten().flatten().take(budget) {
            budget -= 1;
            let name = entry.file_name();
            let skipped = name.as_encoded_bytes().starts_with(b".") || skipped.iter().any(|own| name == *own);
            match entry.file_type() {
                Ok(kind) if kind.is_dir() && !skipped => directories.push_back(entry.path()),
                Ok(kind) if kind.is_file() && !skipped => files.push(entry.path()),
                _ => {}
            }
        }
    }
    files.into_iter()
}
