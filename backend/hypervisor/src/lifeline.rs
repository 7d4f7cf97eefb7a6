//! A signal frame on a borrowed thread's stack, from which it can restore itself without us.

use std::arch::x86_64::__cpuid_count;

use anyhow::{Context, Result};
use libc::user_regs_struct;
use memchr::memmem;
use nix::errno::Errno;
use nix::sys::ptrace;
use nix::unistd::Pid;
use procfs::process::{MMPermissions, MMapPath, MemoryMap, Process};

use crate::memory::{read_process, write_process};

const ERESTARTSYS: i64 = 512;
pub const ERESTARTNOHAND: i64 = 514;
const ERESTART_RESTARTBLOCK: i64 = 516;
const RED_ZONE: u64 = 128;
/// `mov $SYS_rt_sigreturn, %rax; syscall`, and the same with `%eax`. Every C library has one.
const SIGRETURNS: [&[u8]; 2] = [b"\x48\xc7\xc0\x0f\0\0\0\x0f\x05", b"\xb8\x0f\0\0\0\x0f\x05"];

pub struct Lifeline {
    /// With these the thread returns from the frame.
    pub registers: user_regs_struct,
    /// The stack below this is ours to use.
    pub free_below: u64,
}

impl Lifeline {
    /// Leaves the stopped thread about to return to `own` registers.
    pub fn tie(thread: Pid, own: &user_regs_struct, sigreturn: u64) -> Result<Self> {
        let pid = thread.as_raw() as u32;
        let vector_state = vector_state(thread)?;
        let vector_address = (own.rsp - RED_ZONE - vector_state.len() as u64) & !63;
        let context = context(&restarted(*own), vector_address, signal_mask(thread)?);
        // The kernel checks the whole frame's address, with its `siginfo` after the context.
        let context_address = (vector_address - context.len() as u64 - 128) & !15;
        write_process(pid, vector_address, &vector_state)?;
        write_process(pid, context_address, &context)?;
        // With no call number, the kernel does not restart the interrupted call.
        let registers = user_regs_struct { rip: sigreturn, rsp: context_address, orig_rax: u64::MAX, ..*own };
        ptrace::setregs(thread, registers)?;
        Ok(Self { registers, free_below: context_address - RED_ZONE })
    }

    /// A lifeline below `stack` for a copy of the thread, which leads to its exit.
    pub fn to_exit(&self, thread: Pid, own: &user_regs_struct, stack: u64) -> Result<Self> {
        let exiting = user_regs_struct { rip: own.rip - 2, rax: libc::SYS_exit as u64, ..*own };
        let context = context(&exiting, 0, u64::MAX);
        let address = (stack - context.len() as u64 - 128) & !15;
        write_process(thread.as_raw() as u32, address, &context)?;
        Ok(Self {
            registers: user_regs_struct { rsp: address, ..self.registers },
            free_below: address - RED_ZONE,
        })
    }
}

pub fn find_sigreturn(process: &Process) -> Result<u64> {
    let is_code = |map: &MemoryMap| {
        map.perms.contains(MMPermissions::READ | MMPermissions::EXECUTE)
            && matches!(map.pathname, MMapPath::Path(_))
    };
    let is_libc = |map: &MemoryMap| matches!(&map.pathname, MMapPath::Path(path) if path.to_string_lossy().contains("/libc."));
    let mut code: Vec<MemoryMap> = process.maps()?.into_iter().filter(is_code).collect();
    code.sort_by_key(|map| !is_libc(map));
    // Overlapping pieces, so that we fault in no more of the hypervisor than we must.
    const PIECE: u64 = 128 << 10;
    let mut pieces = code.iter().flat_map(|map| {
        (map.address.0..map.address.1)
            .step_by(PIECE as usize - 16)
            .map(|start| (start, PIECE.min(map.address.1 - start)))
    });
    let found = pieces.find_map(|(start, length)| {
        let mut bytes = vec![0; length as usize];
        read_process(process.pid as u32, start, &mut bytes).ok()?;
        SIGRETURNS.iter().find_map(|code| memmem::find(&bytes, code)).map(|offset| start + offset as u64)
    });
    found.context(
        "the hypervisor has no code to return from a signal, without which we cannot borrow a thread safely",
    )
}

/// What the kernel would do to the registers on the way back to user space.
fn restarted(registers: user_regs_struct) -> user_regs_struct {
    match (registers.rax as i64).wrapping_neg() {
        ERESTARTSYS..=ERESTARTNOHAND => {
            user_regs_struct { rax: registers.orig_rax, rip: registers.rip - 2, ..registers }
        }
        // Returning from a signal forgets how to go on with a timed wait.
        ERESTART_RESTARTBLOCK => user_regs_struct { rax: -i64::from(libc::EINTR) as u64, ..registers },
        _ => registers,
    }
}

/// The kernel's `struct ucontext`.
fn context(own: &user_regs_struct, vector_address: u64, signal_mask: u64) -> Vec<u8> {
    /// `UC_FP_XSTATE | UC_SIGCONTEXT_SS`
    const FLAGS: u64 = 3;
    /// An invalid mode, so that the thread keeps the signal stack that it has.
    const SIGNAL_STACK: [u64; 3] = [0, 0xff, 0];
    let numbered = [own.r8, own.r9, own.r10, own.r11, own.r12, own.r13, own.r14, own.r15];
    let named = [own.rdi, own.rsi, own.rbp, own.rbx, own.rdx, own.rax, own.rcx, own.rsp, own.rip];
    let general = [&numbered[..], &named, &[own.eflags, own.cs | own.ss << 48]].concat();
    let words =
        [&[FLAGS, 0][..], &SIGNAL_STACK, &general, &[0; 4], &[vector_address], &[0; 8], &[signal_mask]]
            .concat();
    bytemuck::cast_slice(&words).to_vec()
}

fn signal_mask(thread: Pid) -> Result<u64> {
    let mut mask = 0u64;
    // SAFETY: it writes the eight bytes that we say there are.
    Errno::result(unsafe {
        libc::ptrace(libc::PTRACE_GETSIGMASK, thread.as_raw(), size_of::<u64>(), &raw mut mask)
    })?;
    Ok(mask)
}

/// The thread's XSAVE area, marked as a signal frame's is (`arch/x86/include/uapi/asm/sigcontext.h`).
fn vector_state(thread: Pid) -> Result<Vec<u8>> {
    const NT_X86_XSTATE: usize = 0x202;
    const SOFTWARE_BYTES: usize = 464;
    const HEADER: usize = 512;
    const MAGIC: [u32; 2] = [0x4650_5853, 0x4650_5845];
    let mut area = vec![0u8; 16 << 10];
    let mut span = libc::iovec { iov_base: area.as_mut_ptr().cast(), iov_len: area.len() };
    // SAFETY: it writes no more than the span.
    Errno::result(unsafe {
        libc::ptrace(libc::PTRACE_GETREGSET, thread.as_raw(), NT_X86_XSTATE, &raw mut span)
    })
    .context("the host's CPU needs XSAVE")?;

    // Only the parts in use, since the process may not be allowed the larger ones.
    let parts = bytemuck::pod_read_unaligned::<u64>(&area[HEADER..][..8]) | 3;
    let ends = (2..64)
        .filter(|part| parts >> part & 1 == 1)
        .map(|part| __cpuid_count(0xd, part))
        .map(|part| part.ebx + part.eax);
    let size = ends.max().unwrap_or(HEADER as u32 + 64);
    let software = [MAGIC[0], size + 4, parts as u32, (parts >> 32) as u32, size];
    area[SOFTWARE_BYTES..][..size_of_val(&software)].copy_from_slice(bytemuck::cast_slice(&software));
    area.truncate(size as usize);
    area.extend(MAGIC[1].to_le_bytes());
    Ok(area)
}
