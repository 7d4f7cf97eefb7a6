//! Kernel threads, and the bells that they sleep on.

use core::cell::UnsafeCell;
use core::ffi::CStr;
use core::sync::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst};

use grapnel_abi::boot::Import;

use crate::kernel::{ANY_NUMA_NODE, Callback, Result, TailCall, kernel};

/// # Safety
/// `function` must be the address of a callback that takes `argument`, and outlive the thread.
pub unsafe fn spawn(function: usize, argument: usize, name: &'static CStr) -> Result {
    // SAFETY: the caller vouches for the function, and our names hold no format specifiers.
    unsafe {
        let task = kernel!(KthreadCreate, function, argument, ANY_NUMA_NODE, name.as_ptr()).pointer()?;
        kernel!(WakeUpProcess, task);
    }
    Ok(())
}

/// A `struct completion`, with room for a kernel's debugging fields.
#[repr(C)]
pub struct Bell {
    rings: AtomicU32,
    queue: UnsafeCell<[u64; 24]>,
}

// SAFETY: only the kernel touches the queue, under its lock.
unsafe impl Sync for Bell {}

impl Bell {
    pub const FOR_EVER: isize = -1;

    pub const fn new() -> Self {
        Self { rings: AtomicU32::new(0), queue: UnsafeCell::new([0; 24]) }
    }

    /// Must come before any other use.
    pub fn prepare(&self) {
        // SAFETY: the queue has room, and nobody uses it yet.
        unsafe { kernel!(InitSwaitQueueHead, self.queue.get(), c"grapnel".as_ptr(), 0) };
    }

    /// Wakes the sleeper, or cuts its next sleep short. Safe in an interrupt.
    pub fn ring(&self) {
        // SAFETY: the bell is prepared.
        unsafe { kernel!(Complete, &raw const *self) };
    }

    /// Sleeps interruptibly, so as to count neither as load nor as a hung task. Says whether the
    /// bell rang in time.
    pub fn sleep(&self, milliseconds: isize) -> bool {
        // SAFETY: the bell is prepared, and only threads sleep.
        unsafe {
            let jiffies = if milliseconds == Self::FOR_EVER {
                isize::MAX as usize
            } else {
                kernel!(MsecsToJiffies, milliseconds).value
            };
            kernel!(WaitForCompletion, &raw const *self, jiffies).value != 0
        }
    }
}

/// A thread that helps the main one.
pub struct Helper {
    pub bell: Bell,
    dismissed: AtomicBool,
    exited: Bell,
}

impl Helper {
    pub const fn new() -> Self {
        Self { bell: Bell::new(), dismissed: AtomicBool::new(false), exited: Bell::new() }
    }

    /// Starts `function`, which must end with [`Self::exit`].
    pub fn start(&'static self, function: Callback, argument: usize, name: &'static CStr) -> Result<Running> {
        self.exited.prepare();
        // SAFETY: `Running` waits for the thread before the main one frees our code.
        unsafe { spawn(function as usize, argument, name) }?;
        Ok(Running(self))
    }

    pub fn is_dismissed(&self) -> bool {
        self.dismissed.load(SeqCst)
    }

    pub fn exit(&self) -> TailCall {
        TailCall::new(Import::Complete, &raw const self.exited as usize)
    }
}

/// Dismisses the helper when dropped, and waits until it has left our code.
pub struct Running(&'static Helper);

impl Drop for Running {
    fn drop(&mut self) {
        self.0.dismissed.store(true, SeqCst);
        self.0.bell.ring();
        // Kernel threads ignore every signal, so nothing else ends this sleep.
        self.0.exited.sleep(Bell::FOR_EVER);
    }
}
