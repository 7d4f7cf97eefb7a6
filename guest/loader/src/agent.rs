//! Starts the agent from memory, so the guest needs no writable or executable directory.

use core::ptr::{null, slice_from_raw_parts};
use core::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use grapnel_abi::boot::Import;

use crate::host::{self, Host};
use crate::kernel::{
    Callback, EIO, ENOMEM, Failure, File, Result, TailCall, Undo, callback, kernel, parameters, window,
};

const GFP_KERNEL: usize = 0xcc0;
const UMH_WAIT_EXEC: usize = 1;
const CLONE_NEWNS: usize = 0x2_0000;
const MS_REC_PRIVATE: usize = 0x4000 | 0x4_0000;

/// The files that become the agent's descriptors 0 to 3.
static FILES: [AtomicUsize; 4] = [const { AtomicUsize::new(0) }; 4];

pub fn start(input: File, output: File) -> Result {
    let program = load_program()?;
    // Its stderr is the read end, so that a stray write fails instead of corrupting the channel.
    for (slot, file) in FILES.iter().zip([&input, &output, &input, &program]) {
        slot.store(file.0, SeqCst);
    }
    let arguments = [c"grapnel-agent".as_ptr(), null()];
    let environment = [null::<u8>()];
    // `prepare` mounts proc on top of the root, which is where ".." then leads.
    let path = c"/../self/fd/3".as_ptr();
    // SAFETY: everything passed outlives the wait for the exec, by when `prepare` has returned.
    unsafe {
        let helper = kernel!(
            UsermodehelperSetup,
            path,
            arguments.as_ptr(),
            environment.as_ptr(),
            GFP_KERNEL,
            prepare as Callback,
            0
        )
        .pointer()?;
        kernel!(UsermodehelperExec, helper, UMH_WAIT_EXEC).int()?;
    }
    Ok(())
}

fn load_program() -> Result<File> {
    let size = parameters().agent_size as usize;
    // SAFETY: makes a file with no name in any directory, and fills it from the window.
    unsafe {
        let file = File(kernel!(ShmemFileSetup, c"grapnel-agent".as_ptr(), size, 0).pointer()?);
        let written = file.write(slice_from_raw_parts(window().agent.get().cast(), size))?;
        if host::state() == Host::Vanished {
            return Err(Failure(Import::KernelWrite, EIO));
        }
        if written as usize == size { Ok(file) } else { Err(Failure(Import::KernelWrite, ENOMEM)) }
    }
}

callback!(
    /// Runs in the new process, before its exec.
    fn prepare() -> TailCall {
        TailCall::returning(
            install_files().and_then(|()| mount_proc()).map_or_else(|failure| failure.1, |()| 0),
        )
    }
);

fn install_files() -> Result {
    for (descriptor, file) in FILES.iter().enumerate() {
        // SAFETY: `start` holds the file, and this takes a reference of its own.
        unsafe { kernel!(ReplaceFd, descriptor, file.load(SeqCst), 0) }.int()?;
    }
    Ok(())
}

/// Gives the process a proc of its own, the only way to name a file that has just a descriptor.
fn mount_proc() -> Result {
    let mut root = [0usize; 2];
    let root = root.as_mut_ptr();
    // SAFETY: `root` is a `struct path`. The namespace is ours alone, and passes no mount on,
    // before anything is mounted in it.
    unsafe {
        kernel!(Unshare, CLONE_NEWNS).int()?;
        kernel!(KernPath, c"/".as_ptr(), 0, root).int()?;
        let _put = Undo(|| _ = kernel!(PathPut, root));
        kernel!(PathMount, 0, root, 0, MS_REC_PRIVATE, 0).int()?;
        kernel!(PathMount, c"proc".as_ptr(), root, c"proc".as_ptr(), 0, 0).int()?;
    }
    Ok(())
}
