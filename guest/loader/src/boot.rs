//! The way in. This part runs from the window, where the loader has no variables.

use core::arch::asm;
use core::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use grapnel_abi::boot::{ENTRY_OFFSET, Import};
use grapnel_abi::window::{FAREWELL_DOORBELL, LOADER_SIZE, PAGE_SIZE, stage};

use crate::host::{self, Host};
use crate::kernel::{Callback, Result, TailCall, callback, kernel, parameters, window};
use crate::thread;

/// Checked by `image.ld`.
const VARIABLES_SIZE: usize = 48 << 10;
/// Makes `vfree` restore the permissions of the pages' other mapping.
const VM_FLUSH_RESET_PERMS: usize = 0x100;

/// The start of the kernel's structure, unchanged since Linux 2.6.
#[repr(C)]
struct VmStruct {
    next: usize,
    address: usize,
    size: usize,
    flags: AtomicUsize,
}

callback!(
    /// Called by the kernel's own interrupt handler, so the CPU is at a point where the kernel
    /// expects to be interrupted, whatever it was doing.
    #[unsafe(link_section = ".entry")]
    #[unsafe(export_name = "grapnel_entry")]
    fn entry() -> TailCall {
        let control = &window().control;
        if control.stage.compare_exchange(stage::NOT_STARTED, stage::STARTED, SeqCst, SeqCst).is_ok() {
            // SAFETY: in an interrupt this only queues the work item, which is otherwise unused.
            unsafe { kernel!(ExecuteInProcessContext, move_in as Callback, control.boot_work.get()) };
        }
        TailCall::returning(0)
    }
);

callback!(
    fn move_in() -> TailCall {
        let Err(failure) = start_copy() else {
            return TailCall::returning(0);
        };
        failure.report();
        TailCall::new(Import::Iowrite32, window().register(FAREWELL_DOORBELL).as_ptr() as usize)
    }
);

/// Copies the loader into the guest's own RAM, and starts its main thread there.
fn start_copy() -> Result {
    const CODE_PAGES: usize = LOADER_SIZE / PAGE_SIZE;
    // SAFETY: a work item may sleep. The copy has room for the code and its variables, is
    // never writable and executable at once, and is freed only if no thread runs in it.
    unsafe {
        let copy = kernel!(Vzalloc, LOADER_SIZE + VARIABLES_SIZE).pointer()?;
        let start = || {
            (copy as *mut u8).copy_from_nonoverlapping(image_address() as *const u8, LOADER_SIZE);
            let area = &*(kernel!(FindVmArea, copy).pointer()? as *const VmStruct);
            area.flags.fetch_or(VM_FLUSH_RESET_PERMS, SeqCst);
            kernel!(SetMemoryRo, copy, CODE_PAGES).int()?;
            kernel!(SetMemoryX, copy, CODE_PAGES).int()?;
            thread::spawn(crate::main as Callback as usize - image_address() + copy, 0, c"grapnel")
        };
        start().inspect_err(|_| _ = kernel!(Vfree, copy))
    }
}

/// Where the running copy of the image starts.
pub fn image_address() -> usize {
    let entry_address: usize;
    // SAFETY: only computes an address.
    unsafe { asm!("lea {}, [rip + {}]", out(reg) entry_address, sym entry, options(pure, nomem, nostack)) };
    entry_address - ENTRY_OFFSET
}

/// Call once no CPU can be running in the window.
pub fn unmap_window_code() {
    clear_entry(0);
}

/// Our last use of the window. Nothing of it may be touched afterwards.
pub fn say_farewell() {
    let window_is_there = host::state() != Host::Vanished;
    // SAFETY: maps our own doorbell page for one write.
    unsafe {
        match kernel!(Ioremap, parameters().window_physical, PAGE_SIZE).pointer() {
            // The entry goes first, since after the doorbell another attachment may take it.
            Ok(doorbells) => {
                clear_entry(1);
                if window_is_there {
                    ((doorbells + FAREWELL_DOORBELL) as *mut u32).write_volatile(0);
                }
                kernel!(Iounmap, doorbells);
            }
            Err(_) => host::ring(FAREWELL_DOORBELL),
        }
    }
}

fn clear_entry(index: usize) {
    // SAFETY: the backend borrowed both entries for us. Nothing else uses their addresses, so a stale
    // TLB entry is harmless, and KVM drops any when the window goes.
    unsafe { (parameters().entries as *mut u64).add(index).write_volatile(0) };
}
