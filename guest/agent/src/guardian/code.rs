//! Takes a debugger's breakpoints out of a process, with no help from the debugger.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;

use anyhow::Result;
use grapnel_abi::window::PAGE_SIZE;

pub const BREAKPOINT: u8 = 0xcc;

pub fn open_memory(pid: u32) -> Result<File> {
    Ok(File::options().read(true).write(true).open(format!("/proc/{pid}/mem"))?)
}

/// Compares the code that has been written to with its file.
pub fn remove_breakpoints(pid: u32) -> Result<()> {
    const PRESENT_OR_SWAPPED: u64 = 3 << 62;
    const FILE_PAGE: u64 = 1 << 61;
    let memory = open_memory(pid)?;
    let page_map = File::open(format!("/proc/{pid}/pagemap")).ok();
    let was_written = |address: u64| {
        let mut entry = [0; 8];
        let known = page_map
            .as_ref()
            .is_some_and(|map| map.read_exact_at(&mut entry, address / PAGE_SIZE as u64 * 8).is_ok());
        let entry = u64::from_le_bytes(entry);
        !known || entry & PRESENT_OR_SWAPPED != 0 && entry & FILE_PAGE == 0
    };
    for (start, end, offset) in
        String::from_utf8_lossy(&fs::read(format!("/proc/{pid}/maps"))?).lines().filter_map(code_mapping)
    {
        let Ok(file) = File::open(format!("/proc/{pid}/map_files/{start:x}-{end:x}")) else { continue };
        for address in (start..end).step_by(PAGE_SIZE).filter(|address| was_written(*address)) {
            let (mut now, mut original) = ([0; PAGE_SIZE], [0; PAGE_SIZE]);
            let length = memory
                .read_at(&mut now, address)
                .and(file.read_at(&mut original, offset + address - start))
                .unwrap_or(0);
            for index in
                (0..length).filter(|index| now[*index] == BREAKPOINT && original[*index] != BREAKPOINT)
            {
                memory.write_all_at(&original[index..=index], address + index as u64)?;
            }
        }
    }
    Ok(())
}

/// The start, end and file offset in a line of `/proc/PID/maps`, if it is code.
fn code_mapping(line: &str) -> Option<(u64, u64, u64)> {
    let [start, end, "r", "xp", offset, ..] = line.split([' ', '-']).collect::<Vec<_>>()[..] else {
        return None;
    };
    let hex = |text: &str| u64::from_str_radix(text, 16).ok();
    Some((hex(start)?, hex(end)?, hex(offset)?))
}
