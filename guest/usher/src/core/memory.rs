//! Which of a process's memory goes into its core. The choice is the kernel's default one.

use std::fs::File;
use std::os::unix::fs::FileExt;

use anyhow::{Context, Result};

use super::{Output, PAGE, PIECE};
use crate::process::{Mapping, Process, field};

const PRESENT_OR_SWAPPED: u64 = 3 << 62;

pub struct Segment {
    pub mapping: Mapping,
    /// How many of its first bytes the core holds.
    pub saved: u64,
}

pub fn segments(process: &Process) -> Result<Vec<Segment>> {
    let report = process.text("smaps")?;
    // The flags are the last line of each mapping's report.
    let mut details = vec![String::new()];
    for line in report.lines() {
        details.last_mut().into_iter().for_each(|detail| detail.extend([line, "\n"]));
        details.extend(line.starts_with("VmFlags:").then(String::new));
    }
    let segment = |(mapping, detail): (Mapping, String)| Segment { saved: saved(&mapping, &detail), mapping };
    Ok(process.mappings()?.into_iter().zip(details).map(segment).collect())
}

fn saved(mapping: &Mapping, detail: &str) -> u64 {
    let has = |name: &str| field(detail, name).is_some_and(|size| size != "0 kB");
    // Memory of devices, and memory that the program has asked to keep out of dumps.
    let is_barred = field(detail, "VmFlags")
        .unwrap_or_default()
        .split(' ')
        .any(|flag| ["dd", "io", "pf"].contains(&flag));
    let is_shared_memory =
        ["/dev/zero", "/memfd:", "/SYSV"].iter().any(|name| mapping.name.starts_with(name));
    if is_barred || !mapping.permissions.starts_with('r') {
        0
    } else if has("Anonymous") || has("Swap") || is_shared_memory || mapping.name == "[vdso]" {
        mapping.end - mapping.start
    } else if mapping.is_file() && mapping.offset == 0 {
        // It may be an ELF header, with a build id.
        PAGE
    } else {
        0
    }
}

/// Sends the segments one after another, from `offset` in the core on.
pub fn send(process: &Process, segments: &[Segment], mut offset: u64, output: &Output) -> Result<()> {
    let memory = File::open(process.path("mem"))?;
    let page_map = File::open(process.path("pagemap")).context("the guest kernel has no page maps")?;
    let (mut buffer, mut entries) = (vec![0; PIECE], [0; PIECE / PAGE as usize * 8]);
    for Segment { mapping, saved } in segments {
        // Reading an untouched page would cost the guest memory.
        let is_backed = mapping.name == "[vdso]" || mapping.is_file() && !mapping.is_shared();
        for start in (0..*saved).step_by(PIECE) {
            let pages = (PIECE as u64).min(saved - start) / PAGE;
            let entries = &mut entries[..pages as usize * 8];
            page_map.read_exact_at(entries, (mapping.start + start) / PAGE * 8)?;
            let is_used = |entry: &[u8; 8]| is_backed || u64::from_le_bytes(*entry) & PRESENT_OR_SWAPPED != 0;
            let mut at = start;
            for run in entries.as_chunks().0.chunk_by(|a, b| is_used(a) == is_used(b)) {
                let bytes = &mut buffer[..run.len() * PAGE as usize];
                // A mapping may reach past the end of its file.
                if is_used(&run[0])
                    && let Ok(count) = memory.read_at(bytes, mapping.start + at)
                {
                    output.data(offset + at, &bytes[..count])?;
                }
                at += bytes.len() as u64;
            }
        }
        offset += saved;
    }
    Ok(())
}
