//! Reads a guest's kernel, and fits the loader to it.
//!
//! [`Survey::take`] parses guest memory, and so runs in a sandbox. [`Launch`] only does arithmetic
//! on its result.

mod kallsyms;
mod launch;
mod survey;
pub mod x86;

pub use launch::{Launch, Patch};
pub use survey::Survey;

/// Why we cannot attach to a guest. It has not been changed.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unsupported {
    #[error("the guest is not in 64-bit mode; if it is a Linux guest that is still booting, try again")]
    NotLongMode,
    #[error(
        "no running Linux kernel was found in the guest; it is another system, encrypted, or still booting"
    )]
    NoKernel,
    #[error("the guest kernel has no symbol table; it needs CONFIG_KALLSYMS")]
    NoSymbols,
    #[error(
        "the guest kernel lacks the function {0}; it must be Linux 5.10 or later, with proc, tmpfs and a local APIC"
    )]
    MissingFunction(&'static str),
    #[error(
        "the guest kernel checks the types of indirect calls, which our code would fail; boot one without CONFIG_CFI"
    )]
    ControlFlowIntegrity,
    #[error(
        "the guest kernel's platform interrupt handler has a form that we do not know; please report its version"
    )]
    UnknownHandler,
    #[error("the guest kernel's page tables have no room for our mapping")]
    NoRoom,
}
