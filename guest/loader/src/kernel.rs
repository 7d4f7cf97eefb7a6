//! Calls into the guest kernel and back, with no knowledge of how it was built.

use core::arch::{asm, naked_asm};
use core::ffi::CStr;
use core::sync::atomic::Ordering::SeqCst;

use grapnel_abi::boot::{Import, Parameters};
use grapnel_abi::window::Window;

use crate::boot::image_address;

pub const EIO: i32 = -5;
pub const ENOMEM: i32 = -12;
pub const ANY_NUMA_NODE: isize = -1;

pub fn parameters() -> &'static Parameters {
    // SAFETY: the image starts with them, and the backend filled them in.
    unsafe { &*(image_address() as *const Parameters) }
}

pub fn window() -> &'static Window {
    // SAFETY: the backend keeps the window mapped there until our farewell.
    unsafe { &*(parameters().window as *const Window) }
}

pub fn address_of(import: Import) -> usize {
    parameters().imports[import as usize] as usize
}

pub fn log(line: &'static CStr) {
    // SAFETY: our lines hold no format specifiers.
    unsafe { kernel!(Printk, line.as_ptr()) };
}

/// Calls an [`Import`] with up to six integers or pointers, and gives its [`Returned`].
macro_rules! kernel {
    ($import:ident $(, $argument:expr)*) => {
        $crate::kernel::call(grapnel_abi::boot::Import::$import, [$($argument as usize),*])
    };
}
pub(crate) use kernel;

/// # Safety
/// The arguments must be what that kernel function expects, in a context where it may be called.
#[inline(always)]
pub unsafe fn call<const N: usize>(import: Import, arguments: [usize; N]) -> Returned {
    let [a, b, c, d, e, f] = core::array::from_fn(|index| arguments.get(index).copied().unwrap_or(0));
    // SAFETY: passed on to the caller.
    let value = unsafe { enter(a, b, c, d, e, f, address_of(import)) };
    Returned { import, value }
}

/// Enters `function` by a return, because under IBT an indirect call faults unless the kernel
/// itself makes one to that function.
#[unsafe(naked)]
unsafe extern "C" fn enter(
    a: usize,
    b: usize,
    c: usize,
    d: usize,
    e: usize,
    f: usize,
    function: usize,
) -> usize {
    naked_asm!("xor eax, eax", "push qword ptr [rsp + 8]", "ret", "int3")
}

pub struct Returned {
    import: Import,
    pub value: usize,
}

impl Returned {
    /// For a function that returns an `int`, negative on failure.
    pub fn int(self) -> Result<u32> {
        u32::try_from(self.value as i32).map_err(|_| Failure(self.import, self.value as i32))
    }

    /// For a function that returns a pointer, null or an `ERR_PTR` on failure.
    pub fn pointer(self) -> Result<usize> {
        match self.value as isize {
            0 => Err(Failure(self.import, ENOMEM)),
            error @ -4095..0 => Err(Failure(self.import, error as i32)),
            _ => Ok(self.value),
        }
    }
}

pub type Result<T = ()> = core::result::Result<T, Failure>;

/// The function that failed, and its negated error number.
pub struct Failure(pub Import, pub i32);

impl Failure {
    pub fn report(&self) {
        window().control.failed_import.store(self.0 as u32, SeqCst);
        window().control.error.store(self.1, SeqCst);
    }
}

/// How a [`callback`] ends. A tail call lets the kernel do the last thing on our behalf, so that
/// no CPU is still in our code once others may free it.
#[repr(C)]
pub struct TailCall {
    value: usize,
    function: usize,
}

impl TailCall {
    /// Calls `import` with `argument` as both its first and second argument.
    pub fn new(import: Import, argument: usize) -> Self {
        Self { value: argument, function: address_of(import) }
    }

    /// Just returns `value`.
    pub const fn returning(value: i32) -> Self {
        Self { value: value as usize, function: 0 }
    }
}

/// Defines a function that the kernel can call through a pointer.
macro_rules! callback {
    ($(#[$attribute:meta])* $visibility:vis fn $name:ident($($argument:ident: $type:ty)?) -> TailCall $body:block) => {
        $(#[$attribute])*
        #[unsafe(naked)]
        $visibility extern "C" fn $name() {
            extern "C" fn body($($argument: $type)?) -> TailCall $body
            core::arch::naked_asm!(
                "endbr64",
                "call {body}",
                "test rdx, rdx",
                "jz 2f",
                "mov rdi, rax",
                "mov rsi, rax",
                "push rdx",
                "2: ret",
                "int3",
                body = sym body,
            )
        }
    };
}
pub(crate) use callback;

pub type Callback = extern "C" fn();

/// Runs `function` while no CPU is in an interrupt handler or holds a spinlock.
pub fn exclusively(function: Callback, argument: usize) {
    if address_of(Import::StopMachine) == 0 {
        // SAFETY: our callbacks take that argument.
        let function = unsafe { core::mem::transmute::<Callback, extern "C" fn(usize)>(function) };
        return without_interrupts(|| function(argument));
    }
    // SAFETY: our callbacks take that argument, and do not sleep.
    unsafe { kernel!(StopMachine, function, argument, 0) };
}

/// For our threads, which run with interrupts on.
pub fn without_interrupts(action: impl FnOnce()) {
    // SAFETY: only delays interrupts, and the action does not sleep.
    unsafe { asm!("cli") };
    action();
    // SAFETY: they were on before.
    unsafe { asm!("sti") };
}

/// Runs `undo` when dropped.
pub struct Undo<F: FnMut()>(pub F);

impl<F: FnMut()> Drop for Undo<F> {
    fn drop(&mut self) {
        self.0();
    }
}

/// A reference to a `struct file`.
pub struct File(pub usize);

impl File {
    /// The end to read, and the end to write.
    pub fn pipe() -> Result<(Self, Self)> {
        let mut ends = [0usize; 2];
        // SAFETY: it stores two file pointers.
        unsafe { kernel!(CreatePipeFiles, ends.as_mut_ptr(), 0) }.int()?;
        Ok((Self(ends[0]), Self(ends[1])))
    }

    /// # Safety
    /// `into` must be writable.
    pub unsafe fn read(&self, into: *mut [u8]) -> Result<u32> {
        let mut position = 0u64;
        // SAFETY: the file is open, and the caller vouches for the buffer.
        unsafe { kernel!(KernelRead, self.0, into.cast::<u8>(), into.len(), &raw mut position) }.int()
    }

    /// Writes at the file's start, or to the pipe's end.
    ///
    /// # Safety
    /// `bytes` must be readable.
    pub unsafe fn write(&self, bytes: *const [u8]) -> Result<u32> {
        let mut position = 0u64;
        // SAFETY: the file is open, and the caller vouches for the buffer.
        unsafe { kernel!(KernelWrite, self.0, bytes.cast::<u8>(), bytes.len(), &raw mut position) }.int()
    }
}

impl Drop for File {
    fn drop(&mut self) {
        // SAFETY: we own this reference.
        unsafe { kernel!(Fput, self.0) };
    }
}
