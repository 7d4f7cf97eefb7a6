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

/// A filter that only makes calls fail, as container engines' do, passes.
pub fn require_survivable(process: &Process, calls: &[i64]) -> Result<()> {
    for entry in std::fs::read_dir(process.path("task"))?.flatten() {
        let Ok(status) = std::fs::read_to_string(entry.path().join("status")) else { continue };
        if field(&status, "Seccomp").is_none_or(|mode| mode == "0") {
            continue;
        }
        let filters =
            filters(Pid::from_raw(entry.file_name().to_string_lossy().parse()?)).with_context(|| {
                format!("it has a seccomp filter that could end it; {USE_GDB}. The filter cannot be read")
            })?;
        if let Some(call) =
            calls.iter().find(|call| filters.iter().any(|filter| may_kill(filter, **call as u32)))
        {
            bail!(
                "its seccomp filter could end it for system call {call}, which the debugger makes; {USE_GDB}"
            );
        }
    }
    Ok(())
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
