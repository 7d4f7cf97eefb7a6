//! Saves a core dump from the guest.

use std::fs::{self, File};
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::path::{Component, Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use grapnel_wire::{Decoder, Piece, ThreadRegisters};
use object::elf::ELFMAG;
use serde_json::Value;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};

use super::{CORE, FACTS, ROOT};
use crate::dap::Outcome;
use crate::debuggee::Debuggee;
use crate::sources::Sources;
use crate::{Guest, target};

/// The guest chooses how much it sends.
const MAX_BYTES: u64 = 32 << 30;
const MAX_FILES: usize = 4096;
/// Most of a file this long must be holes.
const MAX_LENGTH: u64 = 1 << 40;

/// Saves the process with `pid`, or else the function. Gives how long it was stopped.
pub async fn save_core(guest: &dyn Guest, pid: Option<u32>, directory: &Path) -> Result<Duration> {
    let processes = guest.overview().await?.processes;
    let process = target::choose(&processes, pid, None, "--pid")?;
    let mut debuggee = Debuggee::new(guest, process.clone(), Sources::default(), Value::Null);
    debuggee.examine().await?;
    save(&debuggee, None, directory).await
}

/// Answers the request to save one. `held` has the registers, if a debugger keeps the threads stopped.
pub async fn answer(
    debuggee: &Debuggee<'_>,
    held: Option<Vec<ThreadRegisters>>,
    arguments: &Value,
) -> Outcome {
    let path = arguments["path"].as_str().ok_or("\"path\" must name the directory to create")?;
    save(debuggee, held, Path::new(path)).await.map(|_| Value::Null).map_err(|error| format!("{error:#}"))
}

/// The directory appears whole or not at all.
async fn save(
    debuggee: &Debuggee<'_>,
    held: Option<Vec<ThreadRegisters>>,
    directory: &Path,
) -> Result<Duration> {
    let directory = std::path::absolute(directory)?;
    let shown = directory.display();
    ensure!(directory.symlink_metadata().is_err(), "{shown} exists already; give a new name");
    // A core holds the function's secrets.
    let partial = tempfile::Builder::new()
        .prefix(".grapnel-core-")
        .permissions(fs::Permissions::from_mode(0o700))
        .tempdir_in(directory.parent().unwrap_or(&directory))
        .with_context(|| format!("cannot create {shown}"))?;
    fs::write(partial.path().join(FACTS), serde_json::to_vec_pretty(&debuggee.facts)?)?;

    let mut usher = debuggee.start_usher("core", &[]).await?;
    usher.write_all(format!("{}\n", serde_json::to_string(&held)?).as_bytes()).await?;
    let stopped = receive(usher, partial.path()).await.context("cannot save the core")?;
    fs::rename(partial.path(), &directory).with_context(|| format!("cannot create {shown}"))?;
    let _ = partial.keep();
    Ok(stopped)
}

async fn receive(mut input: impl AsyncRead + Unpin, directory: &Path) -> Result<Duration> {
    let (mut decoder, mut buffer) = (Decoder::default(), vec![0; 128 << 10]);
    let (mut current, mut files, mut total) = (None::<(File, u64)>, 0, 0);
    loop {
        let (path, size) = match decoder.pop()? {
            None => {
                let count = input.read(&mut buffer).await?;
                ensure!(count > 0, "it was cut short");
                decoder.push(&buffer[..count]);
                continue;
            }
            Some(Piece::Data { offset, bytes }) => {
                let (file, size) = current.as_ref().context("the guest sent data out of turn")?;
                // Even one byte takes a block.
                total += (bytes.len() as u64).next_multiple_of(4096);
                ensure!(total <= MAX_BYTES, "it is over {} GiB", MAX_BYTES >> 30);
                ensure!(
                    offset.saturating_add(bytes.len() as u64) <= *size,
                    "the guest sent data out of place"
                );
                // Nothing but ELF files, since tools run what they find under certain names.
                let magic = ELFMAG.get(offset as usize..).unwrap_or_default();
                ensure!(
                    bytes.iter().zip(magic).all(|(a, b)| a == b),
                    "the guest sent a file that is not ELF"
                );
                file.write_all_at(&bytes, offset)?;
                continue;
            }
            Some(Piece::Done(stopped)) => return Ok(stopped),
            Some(Piece::Core { size }) => (directory.join(CORE), size),
            Some(Piece::Code { path, size }) => (in_root(directory, &path)?, size),
        };
        files += 1;
        ensure!(files <= MAX_FILES && size <= MAX_LENGTH, "it has too many libraries, or too much memory");
        fs::create_dir_all(path.parent().unwrap_or(directory))?;
        let file = File::create_new(path)?;
        file.write_all_at(&ELFMAG, 0)?;
        file.set_len(size)?;
        current = Some((file, size));
    }
}

/// Where the core in `directory` keeps the guest's file.
pub fn in_root(directory: &Path, guest: &str) -> Result<PathBuf> {
    let mut path = directory.join(ROOT);
    for component in Path::new(guest).components() {
        match component {
            Component::RootDir => {}
            Component::Normal(name) => path.push(name),
            _ => bail!("the guest named a file {guest:?}"),
        }
    }
    Ok(path)
}

#[cfg(test)]
mod tests {
    use grapnel_wire::encode;

    use super::*;

    #[tokio::test]
    async fn a_guest_writes_nothing_outside_its_files() {
        let code = |path: &str| Piece::Code { path: path.into(), size: 4 };
        for (pieces, fault) in [
            (vec![code("/lib/../../../escape")], "named a file"),
            (vec![code("/a"), Piece::Data { offset: u64::MAX, bytes: vec![1] }], "out of place"),
            (vec![Piece::Data { offset: 0, bytes: vec![1] }], "out of turn"),
            (vec![Piece::Core { size: u64::MAX }], "too much memory"),
            (vec![code("/a.py"), Piece::Data { offset: 1, bytes: vec![1] }], "not ELF"),
            (vec![code("/a")], "cut short"),
        ] {
            let directory = tempfile::tempdir().unwrap();
            let bytes: Vec<u8> = pieces.iter().flat_map(|piece| encode(piece).unwrap()).collect();
            let error = receive(&bytes[..], directory.path()).await.unwrap_err().to_string();
            assert!(error.contains(fault), "{error}");
        }
    }
}
