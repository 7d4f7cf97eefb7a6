//! Asks a stopped thread's seccomp filters what they would do with a call.

use libc::*;
use nix::unistd::Pid;

const AUDIT_ARCH_X86_64: u32 = 0xc000_003e;
const PTRACE_SECCOMP_GET_FILTER: u32 = 0x420c;

/// Whether every filter lets the call through, as far as its number decides that.
pub fn allows(thread: Pid, number: i64) -> bool {
    let filter = |index: usize| {
        let mut program = vec![sock_filter { code: 0, jt: 0, jf: 0, k: 0 }; BPF_MAXINSNS as usize];
        // SAFETY: no filter is longer than the buffer.
        let length =
            unsafe { ptrace(PTRACE_SECCOMP_GET_FILTER, thread.as_raw(), index, program.as_mut_ptr()) };
        program.truncate(length.try_into().ok()?);
        Some(program)
    };
    (0..)
        .map_while(filter)
        .all(|program| matches!(verdict(&program, number as u32), Some(SECCOMP_RET_ALLOW | SECCOMP_RET_LOG)))
}

/// `None` if the filter goes on to look at anything but the call's number and architecture.
fn verdict(program: &[sock_filter], number: u32) -> Option<u32> {
    let (mut next, mut accumulator) = (0, 0);
    loop {
        let sock_filter { code, jt, jf, k } = *program.get(next)?;
        let branch = |taken: bool| usize::from(if taken { jt } else { jf });
        next += 1 + match (u32::from(code) & 7, u32::from(code) & !7) {
            (BPF_RET, BPF_K) => return Some(k),
            (BPF_LD, BPF_ABS) => {
                accumulator = *[number, AUDIT_ARCH_X86_64].get(k as usize / 4)?;
                0
            }
            (BPF_JMP, BPF_JA) => k as usize,
            (BPF_JMP, BPF_JEQ) => branch(accumulator == k),
            (BPF_JMP, BPF_JGT) => branch(accumulator > k),
            (BPF_JMP, BPF_JGE) => branch(accumulator >= k),
            (BPF_JMP, BPF_JSET) => branch(accumulator & k != 0),
            _ => return None,
        };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn follows_an_allow_list_and_does_not_guess_at_arguments() {
        let (load, equals) = (BPF_LD | BPF_ABS, BPF_JMP | BPF_JEQ);
        let program = [
            (load, 0, 0, 4),
            (equals, 0, 5, AUDIT_ARCH_X86_64),
            (load, 0, 0, 0),
            (equals, 2, 0, 15),
            (equals, 0, 2, 16),
            (load, 0, 0, 24),
            (BPF_RET, 0, 0, SECCOMP_RET_ALLOW),
            (BPF_RET, 0, 0, SECCOMP_RET_TRAP),
        ];
        let program = program.map(|(code, jt, jf, k)| sock_filter { code: code as u16, jt, jf, k });
        assert_eq!(
            [15, 16, 17].map(|number| verdict(&program, number)),
            [Some(SECCOMP_RET_ALLOW), None, Some(SECCOMP_RET_TRAP)]
        );
    }
}
