//! `stat` and `list`: what is at a path in a process's root, as JSON.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Result, ensure};
use grapnel_wire::{Entry, Kind};
use rustix::fs::OFlags;

use crate::files::{by_descriptor, is_kernels};
use crate::process::Process;

const MAX_ENTRIES: usize = 100_000;

pub fn stat(process: &Process, path: &str) -> Result<()> {
    Ok(serde_json::to_writer(std::io::stdout().lock(), &entry(process, Path::new(path))?)?)
}

pub fn list(process: &Process, path: &str) -> Result<()> {
    let directory = process.open_file(path, OFlags::PATH)?;
    let children: Vec<_> =
        fs::read_dir(by_descriptor(&directory))?.take(MAX_ENTRIES + 1).collect::<Result<_, _>>()?;
    ensure!(children.len() <= MAX_ENTRIES, "it has over {MAX_ENTRIES} entries; look at it in a shell");
    // One that is gone by now is left out.
    let entries = children.iter().flat_map(|child| entry(process, &Path::new(path).join(child.file_name())));
    Ok(serde_json::to_writer(std::io::BufWriter::new(std::io::stdout()), &Vec::from_iter(entries))?)
}

fn entry(process: &Process, path: &Path) -> Result<Entry> {
    let place = process.open_file(path, OFlags::PATH | OFlags::NOFOLLOW)?;
    let own = place.metadata()?;
    let target = own.is_symlink().then(|| process.open_file(path, OFlags::PATH)?.metadata());
    let metadata = target.and_then(Result::ok).unwrap_or_else(|| own.clone());
    let name = path.file_name().unwrap_or_default();
    let kind = match () {
        // JSON cannot carry its name back to us.
        () if name.to_str().is_none() => Kind::Other,
        () if metadata.is_dir() => Kind::Directory,
        () if metadata.is_file() => Kind::File,
        () => Kind::Other,
    };
    Ok(Entry {
        name: name.to_string_lossy().into(),
        kind,
        is_link: own.is_symlink(),
        is_kernels: is_kernels(&place)?,
        size: metadata.len(),
        mode: metadata.mode() & 0o7777,
        modified_ms: metadata.mtime().saturating_mul(1000).saturating_add(metadata.mtime_nsec() / 1_000_000),
    })
}
