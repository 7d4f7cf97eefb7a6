//! Whether a process's seccomp filters could end it for a system call that we make it run.

use std::collections::BTreeSet;

use anyhow::{Context, Result, bail, ensure};
use libc::*;
use nix::errno::Errno;
use nix::sys::ptrace;
use nix::unistd::Pid;

use crate::borrowed;
use crate::process::{Process, field};

const PTRACE_SECCOMP_GET_FILTER: c_uint = 0x420c;
const AUDIT_ARCH_X86_64: u32 = 0xc000_003e;
const USE_GDB: &str = "set \"runtime\" to \"native\" to debug it with gdb, which runs nothing in it";

/// What a debugger inside a process asks of the kernel: threads, memory, sockets and a few files.
const SYSTEM_CALLS: &[i64] = &[
    SYS_clone,
    SYS_clone3,
    SYS_exit,
    SYS_rseq,
    SYS_set_robust_list,
    SYS_futex,
    SYS_gettid,
    SYS_getpid,
    SYS_prctl,
    SYS_mmap,
    SYS_mprotect,
    SYS_munmap,
    SYS_madvise,
    SYS_rt_sigprocmask,
    SYS_socket,
    SYS_connect,
    SYS_bind,
    SYS_listen,
    SYS_accept,
    SYS_accept4,
    SYS_getsockopt,
    SYS_setsockopt,
    SYS_getsockname,
    SYS_ioctl,
    SYS_sendto,
    SYS_recvfrom,
    SYS_shutdown,
    SYS_openat,
    SYS_getdents64,
    SYS_getcwd,
    SYS_readlink,
    SYS_uname,
    SYS_clock_nanosleep,
    SYS_pselect6,
    SYS_epoll_create1,
];

/// `seccomp`. It runs without a guardian, which cannot read filters.
///
/// A filter that only makes calls fail, as container engines' do, passes.
pub fn require_survivable(process: &Process) -> Result<()> {
    for thread in filtered_threads(process)? {
        let filters =
            filters(thread).with_context(|| {
                format!("it has a seccomp filter that could end it. If that only makes calls fail, as container engines' default ones do, set \"trustSeccomp\" to true; or else {USE_GDB}. The filter cannot be read")
            })?;
        if let Some(call) =
            SYSTEM_CALLS.iter().find(|call| filters.iter().any(|filter| may_kill(filter, **call as u32)))
        {
            bail!(
                "its seccomp filter could end it for system call {call}, which the debugger makes; {USE_GDB}"
            );
        }
    }
    Ok(())
}

pub fn filtered_threads(process: &Process) -> Result<Vec<Pid>> {
    let is_filtered = |thread: &Pid| {
        let status = process.text(&format!("task/{thread}/status")).unwrap_or_default();
        field(&status, "Seccomp").is_some_and(|mode| mode != "0")
    };
    Ok(process.threads()?.into_iter().filter(is_filtered).collect())
}

fn filters(thread: Pid) -> Result<Vec<Vec<sock_filter>>> {
    ensure!(borrowed::stop(thread)?.is_some(), "a thread was busy with a signal, so try again");
    let read = |index: usize| {
        let mut filter = vec![sock_filter { code: 0, jt: 0, jf: 0, k: 0 }; BPF_MAXINSNS as usize];
        // SAFETY: no filter is longer than the buffer.
        let length =
            unsafe { libc::ptrace(PTRACE_SECCOMP_GET_FILTER, thread.as_raw(), index, filter.as_mut_ptr()) };
        filter.truncate(Errno::result(length)? as usize);
        Ok(filter)
    };
    let filters: Result<_, Errno> =
        (0..).map(read).take_while(|filter| !matches!(filter, Err(Errno::ENOENT))).collect();
    ptrace::detach(thread, None)?;
    filters.context("that takes a guest kernel with CONFIG_CHECKPOINT_RESTORE")
}

/// Follows every path that the call could take, whatever its arguments.
fn may_kill(filter: &[sock_filter], call: u32) -> bool {
    const LOAD: u32 = BPF_LD | BPF_W | BPF_ABS;
    // The place, and the accumulator if it is known. Jumps go only forwards, so this ends.
    let mut paths: BTreeSet<(usize, Option<u32>)> = [(0, None)].into();
    while let Some((at, value)) = paths.pop_first() {
        let Some(&sock_filter { code, jt, jf, k }) = filter.get(at) else { return true };
        let mut go = |skip: usize, value| _ = paths.insert((at + 1 + skip, value));
        match u32::from(code) {
            LOAD if k == 0 => go(0, Some(call)),
            LOAD if k == 4 => go(0, Some(AUDIT_ARCH_X86_64)),
            BPF_JMP => go(k as usize, value),
            BPF_RET
                if [SECCOMP_RET_ALLOW, SECCOMP_RET_LOG, SECCOMP_RET_ERRNO]
                    .contains(&(k & SECCOMP_RET_ACTION_FULL)) => {}
            code if code & 7 == BPF_RET => return true,
            code if code & 7 == BPF_JMP => {
                let holds = value.and_then(|value| match code & !7 {
                    BPF_JEQ => Some(value == k),
                    BPF_JGT => Some(value > k),
                    BPF_JGE => Some(value >= k),
                    BPF_JSET => Some(value & k != 0),
                    _ => None,
                });
                for (outcome, skip) in [(true, jt), (false, jf)] {
                    if holds != Some(!outcome) {
                        go(skip.into(), value);
                    }
                }
            }
            _ => go(0, None),
        }
    }
    false
}

#[test]
fn only_a_path_that_the_call_can_take_counts() {
    let step = |code: u32, k, jt, jf| sock_filter { code: code as u16, jt, jf, k };
    let load = |offset| step(BPF_LD | BPF_W | BPF_ABS, offset, 0, 0);
    let equals = |k, jt, jf| step(BPF_JMP | BPF_JEQ, k, jt, jf);
    let end = |action| step(BPF_RET, action, 0, 0);
    // Call 1 is allowed, call 2 only with one argument, and the others fail.
    let filter = [
        load(4),
        equals(AUDIT_ARCH_X86_64, 0, 7),
        load(0),
        equals(1, 3, 0),
        equals(2, 0, 3),
        load(16),
        equals(0, 0, 2),
        end(SECCOMP_RET_ALLOW),
        end(SECCOMP_RET_ERRNO | 1),
        end(SECCOMP_RET_KILL_PROCESS),
    ];
    assert_eq!([1, 2, 3].map(|call| may_kill(&filter, call)), [false, true, false]);
    assert!(may_kill(&[end(SECCOMP_RET_TRAP)], 1));
}
