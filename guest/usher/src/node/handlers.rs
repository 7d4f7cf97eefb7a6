//! Finds out, without stopping the process, what SIGUSR1 would do to it.
//!
//! `process.on("SIGUSR1")` replaces Node's handler, and the kernel does not say whose it has. But it
//! also puts a signal handle on libuv's default loop, and libuv 1 keeps its structures' layout.

use std::fs::File;
use std::os::unix::fs::FileExt;

use anyhow::{Context, Result, ensure};

use crate::process::Process;

/// Offsets in `uv_loop_t`, and its greatest size.
const LOOP_HANDLES: u64 = 16;
const LOOP_SIZE: u64 = 1024;
/// Offsets in `uv_signal_t`. All handles start alike.
const HANDLE_LOOP: u64 = 8;
const HANDLE_TYPE: u64 = 16;
const HANDLE_NEXT: u64 = 32;
const HANDLE_SIGNAL: u64 = 104;
const UV_ASYNC: u32 = 1;
const UV_SIGNAL: u32 = 16;

const MAX_STATIC_DATA: u64 = 4 << 20;
const MAX_HANDLES: usize = 100_000;
/// The list may change under us.
const WALKS: usize = 5;

pub fn require_nodes_own(process: &Process) -> Result<()> {
    ensure!(!process.status("State")?.starts_with('T'), "it is stopped; send it SIGCONT first");
    let caught = u64::from_str_radix(&process.status("SigCgt")?, 16)?;
    ensure!(
        caught & (1 << (libc::SIGUSR1 - 1)) != 0,
        "SIGUSR1, which opens the inspector, has no handler and could end it. This Node was built without an inspector, or the program has removed the handler. Deploy another, or use \"runtime\": \"native\""
    );
    let memory = File::open(process.path("mem"))?;
    let signals = static_loops(process, &memory)?
        .into_iter()
        .find_map(|address| (0..WALKS).find_map(|_| watched_signals(&memory, address)))
        .context(
            "cannot find Node's event loop in it, so SIGUSR1 may not be safe; use \"runtime\": \"native\"",
        )?;
    ensure!(
        !signals.contains(&libc::SIGUSR1.cast_unsigned()),
        "the program handles SIGUSR1 itself, so that signal cannot open its inspector; deploy it without that handler, or with --inspect in NODE_OPTIONS"
    );
    Ok(())
}

/// The default loop is a static variable, and gives itself away by an async handle inside it.
fn static_loops(process: &Process, memory: &File) -> Result<Vec<u64>> {
    let (mappings, executable) = (process.mappings()?, process.link("exe")?);
    let may_hold_libuv =
        |name: &str| name == executable || name.contains("/libuv") || name.contains("/libnode");
    let mut loops = Vec::new();
    for (index, data) in mappings.iter().enumerate() {
        if !data.permissions.starts_with("rw") || !may_hold_libuv(&data.name) {
            continue;
        }
        let bss = mappings.get(index + 1).filter(|next| next.start == data.end && !next.is_file());
        let mut bytes = vec![0; (bss.unwrap_or(data).end - data.start).min(MAX_STATIC_DATA) as usize];
        let count = memory.read_at(&mut bytes, data.start)?;
        for (pair, address) in bytes[..count].as_chunks::<8>().0.windows(2).zip((data.start..).step_by(8)) {
            let (owner, kind) = (u64::from_ne_bytes(pair[0]), u64::from_ne_bytes(pair[1]) as u32);
            if kind == UV_ASYNC && (1..LOOP_SIZE).contains(&address.wrapping_sub(owner)) {
                loops.push(owner);
            }
        }
    }
    Ok(loops)
}

/// `None` unless the loop has a whole ring of handles.
fn watched_signals(memory: &File, event_loop: u64) -> Option<Vec<u32>> {
    let word = |address: u64| {
        let mut bytes = [0; 8];
        memory.read_exact_at(&mut bytes, address).ok().map(|()| u64::from_ne_bytes(bytes))
    };
    let head = event_loop + LOOP_HANDLES;
    let (mut link, mut signals) = (word(head)?, Vec::new());
    for _ in 0..MAX_HANDLES {
        let handle = link.checked_sub(HANDLE_NEXT)?;
        (word(handle + HANDLE_LOOP)? == event_loop).then_some(())?;
        if word(handle + HANDLE_TYPE)? as u32 == UV_SIGNAL {
            signals.push(word(handle + HANDLE_SIGNAL)? as u32);
        }
        link = word(link)?;
        if link == head {
            return Some(signals);
        }
    }
    None
}

#[test]
fn tells_nodes_handler_from_the_programs_and_from_none() {
    use std::io::Read;
    use std::process::{Command, Stdio};

    let verdict = |script: &str| {
        let script = format!("{script}; console.log(); process.stdin.resume()");
        let mut node = Command::new("node");
        let mut node =
            node.args(["-e", &script]).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        node.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
        let verdict = require_nodes_own(&Process::open(node.id()).unwrap());
        assert!(node.wait().unwrap().success());
        verdict.map_err(|error| error.to_string())
    };
    assert_eq!(verdict("process.on('SIGUSR2', Date)"), Ok(()));
    assert!(verdict("process.on('SIGUSR1', Date)").unwrap_err().contains("handles SIGUSR1 itself"));
    assert!(verdict("process.on('SIGUSR1', Date).off('SIGUSR1', Date)").unwrap_err().contains("no handler"));
}
