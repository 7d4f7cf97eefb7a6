//! Borrows threads of real processes, which need be no hypervisors.

use std::arch::asm;
use std::io::{PipeWriter, Read, Write};
use std::os::fd::AsRawFd;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::{Duration, Instant};

use nix::sys::signal::{SigSet, Signal, kill};
use nix::sys::wait::{WaitStatus, waitpid};
use nix::unistd::{ForkResult, Pid, fork};

use super::Thread;
use crate::lifeline::find_sigreturn;

static SIGNALS: AtomicU64 = AtomicU64::new(0);
const CANARY: u64 = 0x0123_4567_89ab_cdef;

fn spawn(work: impl FnOnce() -> i32) -> Pid {
    // SAFETY: the children take no lock but malloc's, which glibc makes safe across a fork.
    match unsafe { fork() }.unwrap() {
        ForkResult::Parent { child } => child,
        // SAFETY: ends the child.
        ForkResult::Child => unsafe { libc::_exit(work()) },
    }
}

/// Sleeps in `read` with values in its registers. Once fed, it exits with its count of signals if
/// they, its signal mask and the read are all intact, and else with 255.
struct Sleeper(Pid, PipeWriter);

impl Sleeper {
    fn start() -> Self {
        extern "C" fn count(_: i32) {
            SIGNALS.fetch_add(1, SeqCst);
        }
        let ((food, feed), (mut ready, mut say_ready)) = (std::io::pipe().unwrap(), std::io::pipe().unwrap());
        let pid = spawn(|| {
            let (mut byte, mut result, mut general, mut vector) =
                (0u8, libc::SYS_read, CANARY, CANARY as i64);
            SigSet::from(Signal::SIGUSR2).thread_set_mask().unwrap();
            // SAFETY: the handler only counts, and the read is of one byte that is ours.
            unsafe {
                libc::prctl(libc::PR_SET_PTRACER, libc::PR_SET_PTRACER_ANY);
                libc::signal(libc::SIGRTMIN(), count as extern "C" fn(i32) as usize);
                say_ready.write_all(&[0]).unwrap();
                asm!("syscall", inout("rax") result, in("rdi") food.as_raw_fd(), in("rsi") &raw mut byte, in("rdx") 1,
                    inout("r9") general, inout("xmm7") vector, out("rcx") _, out("r11") _);
            }
            let mask = SigSet::thread_get_mask().unwrap();
            let intact = (result, byte, general, vector as u64) == (1, 7, CANARY, CANARY)
                && mask.iter().eq([Signal::SIGUSR2]);
            if intact { SIGNALS.load(SeqCst) as i32 } else { 255 }
        });
        ready.read_exact(&mut [0]).unwrap();
        Self(pid, feed)
    }

    fn borrow(&self) -> Thread {
        let sigreturn = find_sigreturn(&procfs::process::Process::new(self.0.as_raw()).unwrap()).unwrap();
        Thread::borrow(self.0.as_raw() as u32, sigreturn).unwrap()
    }

    fn assert_ends_with(mut self, signals: i32) {
        self.1.write_all(&[7]).unwrap();
        assert_eq!(waitpid(self.0, None).unwrap(), WaitStatus::Exited(self.0, signals));
    }
}

#[test]
fn calls_run_in_the_thread_and_lose_no_signal() {
    let sleeper = Sleeper::start();
    let mut thread = sleeper.borrow();
    for _ in 0..50 {
        // SAFETY: takes no pointer.
        unsafe { libc::kill(sleeper.0.as_raw(), libc::SIGRTMIN()) };
        assert_eq!(thread.call(libc::SYS_getpid, &[]).unwrap().unwrap(), sleeper.0.as_raw() as u64);
    }
    assert_eq!(thread.call(libc::SYS_close, &[9999]).unwrap().unwrap_err().raw_os_error(), Some(libc::EBADF));

    let start = Instant::now();
    (0..1000).for_each(|_| _ = thread.call(libc::SYS_getpid, &[]).unwrap());
    println!("one injected call takes {:?}", start.elapsed() / 1000);
    drop(thread);
    sleeper.assert_ends_with(50);
}

#[test]
fn the_thread_restores_itself_whenever_its_borrower_is_killed() {
    let sleeper = Sleeper::start();
    for round in 0..300 {
        let (mut borrowing, mut say_borrowing) = std::io::pipe().unwrap();
        let borrower = spawn(|| {
            let mut thread = sleeper.borrow();
            say_borrowing.write_all(&[0]).unwrap();
            loop {
                thread.call(libc::SYS_getpid, &[1, 2, 3, 4, 5, 6]).unwrap().unwrap();
            }
        });
        drop(say_borrowing);
        borrowing.read_exact(&mut [0]).unwrap();
        std::thread::sleep(Duration::from_micros(round));
        kill(borrower, Signal::SIGKILL).unwrap();
        waitpid(borrower, None).unwrap();
    }
    sleeper.assert_ends_with(0);
}
