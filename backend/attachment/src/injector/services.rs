//! What the guest needs of us until it has left.

use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, Instant};

use anyhow::Result;
use grapnel_abi::boot::INTERRUPT_VECTOR;
use grapnel_devices::{Event, wait_readable};
use grapnel_hypervisor::Messenger;

use super::sandbox::Sandboxed;

#[derive(Default)]
pub struct Services {
    pub disk: Option<Sandboxed<()>>,
    /// Only where KVM has no line that could deliver our interrupts.
    pub messenger: Option<Messenger>,
}

impl Services {
    /// Like [`wait_readable`], on `fds` and then the disk's worker, and passes on interrupts meanwhile.
    pub fn wait(&mut self, interrupt: &Event, fds: &[BorrowedFd], limit: Duration) -> Result<Option<usize>> {
        let deadline = Instant::now() + limit;
        let mut fds: Vec<BorrowedFd> =
            fds.iter().copied().chain(self.disk.as_ref().map(AsFd::as_fd)).collect();
        let interrupt_index = fds.len();
        fds.extend(self.messenger.is_some().then(|| interrupt.as_fd()));
        while let Some(left) = deadline.checked_duration_since(Instant::now()) {
            match (wait_readable(&fds, Some(left))?, &mut self.messenger) {
                (Some(index), Some(messenger)) if index == interrupt_index => {
                    interrupt.clear();
                    messenger.interrupt_boot_cpu(INTERRUPT_VECTOR).inspect_err(|_| self.messenger = None)?;
                }
                (ready, _) => return Ok(ready),
            }
        }
        Ok(None)
    }
}
