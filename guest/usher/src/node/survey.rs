//! `scripts`: the deployed files, and the size of the largest source map inside one of them.

use std::fs::File;
use std::os::unix::fs::FileExt;

use anyhow::Result;
use rustix::fs::OFlags;

use crate::files;
use crate::process::Process;

const BLOCK: u64 = 64 << 10;

/// Prints them as a JSON pair.
pub fn survey(process: &Process, root: &str) -> Result<()> {
    let paths = files::walk(process, "", &[root])?;
    let scripts = paths.iter().filter(|path| path.ends_with("js"));
    let scripts = scripts.flat_map(|path| process.open_file(path, OFlags::RDONLY | OFlags::NONBLOCK));
    let largest = scripts.flat_map(|script| inline_map_size(&script)).max().unwrap_or(0);
    Ok(serde_json::to_writer(std::io::stdout().lock(), &(paths, largest))?)
}

/// An inline map is a run of base64 at the end. This counts its whole blocks.
fn inline_map_size(script: &File) -> Result<u64> {
    let (length, mut block) = (script.metadata()?.len(), vec![0; BLOCK as usize]);
    let is_base64 = |byte: &u8| byte.is_ascii_alphanumeric() || b"+/=\r\n".contains(byte);
    let mut size = 0;
    while let Some(start) = length.checked_sub(size + BLOCK) {
        script.read_exact_at(&mut block, start)?;
        if !block.iter().all(is_base64) {
            break;
        }
        size += BLOCK;
    }
    Ok(size)
}
