//! What the compiler expects of a C library.

use core::arch::global_asm;

global_asm!(
    ".globl memcpy, memset",
    ".hidden memcpy, memset",
    "memcpy: mov rax, rdi; mov rcx, rdx; rep movsb; ret; int3",
    "memset: mov r8, rdi; mov eax, esi; mov rcx, rdx; rep stosb; mov rax, r8; ret; int3",
);

/// Nothing defines the function called here, so a loader that could panic does not link.
#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    unsafe extern "C" {
        safe fn the_loader_must_not_be_able_to_panic() -> !;
    }
    the_loader_must_not_be_able_to_panic()
}
