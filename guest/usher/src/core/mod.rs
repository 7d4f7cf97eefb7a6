//! `core`: streams a core dump, with the program and its libraries. It takes none of the guest's
//! disk and next to none of its memory.

mod elf;
mod memory;
mod threads;

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::FileExt;
use std::time::Instant;

use anyhow::Result;
use grapnel_wire::{Piece, ThreadRegisters, encode};
use object::elf::ELFMAG;

use self::threads::Stopped;
use crate::process::Process;
use crate::relay::raw_stdout;

const PAGE: u64 = 4096;
const PIECE: usize = 128 << 10;

/// A line on stdin holds the threads' registers as JSON, if a debugger keeps them stopped, or else `null`.
pub fn dump(process: &Process) -> Result<()> {
    let held: Option<Vec<ThreadRegisters>> =
        serde_json::from_str(&std::io::stdin().lines().next().unwrap_or(Ok(String::new()))?)?;
    let output = Output(raw_stdout()?);
    send_code(process, &output)?;

    let start = Instant::now();
    let stopped = held.map_or_else(|| Stopped::stop(process), |held| Ok(Stopped::by_another(held)))?;
    let segments = memory::segments(process)?;
    let head = elf::head(process.pid, &stopped.threads, &fs::read(process.path("auxv"))?, &segments);
    output.send(&Piece::Core {
        size: head.len() as u64 + segments.iter().map(|segment| segment.saved).sum::<u64>(),
    })?;
    output.data(0, &head)?;
    memory::send(process, &segments, head.len() as u64, &output)?;
    drop(stopped);
    output.send(&Piece::Done(start.elapsed()))
}

fn send_code(process: &Process, output: &Output) -> Result<()> {
    let mappings = process.mappings()?;
    let code = mappings.iter().filter(|mapping| mapping.is_file() && mapping.is_code());
    for (path, mapping) in code.map(|mapping| (&mapping.name, mapping)).collect::<BTreeMap<_, _>>() {
        // Shared memory can hold code too, and is in the core itself.
        if mapping.is_shared() {
            continue;
        }
        let file = process.mapped_file(mapping)?;
        let (size, mut buffer) = (file.metadata()?.len(), vec![0; PIECE]);
        if file.read_at(&mut buffer[..ELFMAG.len()], 0).is_err() || !buffer.starts_with(&ELFMAG) {
            continue;
        }
        output.send(&Piece::Code { path: path.clone(), size })?;
        for offset in (0..size).step_by(PIECE) {
            let part = &mut buffer[..PIECE.min((size - offset) as usize)];
            file.read_exact_at(part, offset)?;
            output.data(offset, part)?;
        }
    }
    Ok(())
}

struct Output(File);

impl Output {
    fn send(&self, piece: &Piece) -> Result<()> {
        Ok((&self.0).write_all(&encode(piece)?)?)
    }

    /// Zeros are left as holes.
    fn data(&self, offset: u64, bytes: &[u8]) -> Result<()> {
        let pieces = (offset..).step_by(PIECE).zip(bytes.chunks(PIECE));
        pieces
            .filter(|(_, bytes)| bytes.iter().any(|byte| *byte != 0))
            .try_for_each(|(offset, bytes)| self.send(&Piece::Data { offset, bytes: bytes.to_vec() }))
    }
}
