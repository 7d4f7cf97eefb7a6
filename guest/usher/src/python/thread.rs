//! Starts a thread in the process that runs a script.
//!
//! That thread takes and drops the GIL by itself, untraced, so our death can never leave it held.

use std::ffi::c_int;

use anyhow::{Result, ensure};
use libc::{MAP_ANONYMOUS, MAP_PRIVATE, PR_SET_NAME, PROT_EXEC, PROT_READ, PROT_WRITE};

use super::interpreter::Interpreter;
use crate::borrowed::Borrowed;
use crate::process::Process;

/// debugpy's threads inherit it.
const NAME: &[u8] = b"grapnel-python";

/// What [`run`] needs, at the process's addresses.
#[repr(C)]
struct Errand {
    prctl: extern "C" fn(c_int, u64) -> c_int,
    pthread_self: extern "C" fn() -> u64,
    pthread_detach: extern "C" fn(u64) -> c_int,
    is_initialized: extern "C" fn() -> c_int,
    take_gil: extern "C" fn() -> c_int,
    run_string: extern "C" fn(u64, u64) -> c_int,
    drop_gil: extern "C" fn(c_int),
    name: u64,
    script: u64,
}

/// In the order of [`Errand`]'s fields.
const FUNCTIONS: [&str; 7] = [
    "prctl",
    "pthread_self",
    "pthread_detach",
    "Py_IsInitialized",
    "PyGILState_Ensure",
    "PyRun_SimpleStringFlags",
    "PyGILState_Release",
];

/// This is copied into the process, so it may refer to nothing but its argument.
// SAFETY: the section holds only this function, and nothing runs it by being there.
#[unsafe(link_section = "grapnel_thread")]
extern "C" fn run(errand: &Errand) -> u64 {
    (errand.prctl)(PR_SET_NAME, errand.name);
    (errand.pthread_detach)((errand.pthread_self)());
    if (errand.is_initialized)() != 0 {
        let state = (errand.take_gil)();
        (errand.run_string)(errand.script, 0);
        (errand.drop_gil)(state);
    }
    0
}

fn machine_code() -> &'static [u8] {
    unsafe extern "C" {
        static __stop_grapnel_thread: u8;
    }
    let start = std::hint::black_box(run as *const u8);
    // SAFETY: the linker defines that symbol at the end of the function's section, which is readable.
    unsafe { std::slice::from_raw_parts(start, (&raw const __stop_grapnel_thread).addr() - start.addr()) }
}

pub fn start(process: &Process, interpreter: &Interpreter, script: &str) -> Result<()> {
    let find = |name| interpreter.address(name);
    let functions = FUNCTIONS.into_iter().map(find).collect::<Result<Vec<_>>>()?;
    let (mmap, mprotect, create) = (find("mmap")?, find("mprotect")?, find("pthread_create")?);
    let errno_location = find("__errno_location")?;

    // The new memory holds the code, the errand, the name and the script.
    let errand = machine_code().len().next_multiple_of(8) as u64;
    let name = errand + size_of::<Errand>() as u64;
    let text = [NAME, b"\0", script.as_bytes(), b"\0"].concat();
    let size = name + text.len() as u64;

    let mut thread = Borrowed::take(process, &interpreter.code)?;
    let errno = thread.call(errno_location, &[])?;
    thread.preserve::<4>(errno)?;
    let (writable, flags) = ((PROT_READ | PROT_WRITE) as u64, (MAP_PRIVATE | MAP_ANONYMOUS) as u64);
    let base = thread.call(mmap, &[0, size, writable, flags, u64::MAX, 0])?;
    ensure!(base != u64::MAX, "it has no memory left to map");

    let mut image = machine_code().to_vec();
    image.resize(errand as usize, 0);
    let words = functions.into_iter().chain([base + name, base + name + NAME.len() as u64 + 1]);
    image.extend(words.flat_map(u64::to_ne_bytes).chain(text));
    process.poke(base, &image)?;
    let refused = thread.call(mprotect, &[base, size, (PROT_READ | PROT_EXEC) as u64])? as c_int;
    ensure!(refused == 0, "its security policy forbids new executable memory");
    let error = thread.call(create, &[thread.scratch(), 0, base, base + errand])? as c_int;
    ensure!(error == 0, "it cannot start another thread: {}", std::io::Error::from_raw_os_error(error));
    Ok(())
}

/// Whether such a thread, or one that it started, is in the process.
pub fn is_running(process: &Process) -> bool {
    let mut names = process
        .threads()
        .into_iter()
        .flatten()
        .flat_map(|thread| process.text(&format!("task/{thread}/comm")));
    names.any(|name| name.trim_end().as_bytes() == NAME)
}
