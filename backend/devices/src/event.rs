//! The eventfds through which KVM joins us to the guest.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};

/// A non-blocking eventfd.
pub struct Event(File);

impl Event {
    pub fn signal(&self) {
        self.add(1);
    }

    pub fn set(&self, count: u64) {
        self.clear();
        self.add(count);
    }

    fn add(&self, count: u64) {
        // Fails only if the counter is full, and so signalled already.
        let _ = (&self.0).write(&count.to_ne_bytes());
    }

    /// Sleeps until it is signalled or time is up, and clears it.
    pub fn wait(&self, limit: Option<Duration>) -> io::Result<()> {
        wait_readable(&[self.as_fd()], limit).map(|_| self.clear())
    }

    pub fn clear(&self) {
        // Fails only if it is clear already.
        let _ = (&self.0).read(&mut [0; 8]);
    }
}

impl From<File> for Event {
    fn from(file: File) -> Self {
        Self(file)
    }
}

impl AsFd for Event {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// The index of the first of `fds` that is readable or closed; `None` if time ran out.
pub fn wait_readable(fds: &[BorrowedFd], limit: Option<Duration>) -> io::Result<Option<usize>> {
    let mut polled: Vec<PollFd> = fds.iter().map(|fd| PollFd::new(fd, PollFlags::IN)).collect();
    let limit = limit.map(Timespec::try_from).transpose().map_err(io::Error::other)?;
    rustix::io::retry_on_intr(|| poll(&mut polled, limit.as_ref()))?;
    Ok(polled.iter().position(|fd| !fd.revents().is_empty()))
}
