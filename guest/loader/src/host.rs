//! What has become of the host.

use core::sync::atomic::{AtomicU8, Ordering::SeqCst};

use grapnel_abi::window::order;

use crate::kernel::window;

/// It only ever moves down this list.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Host {
    Stays,
    SaysLeave,
    /// Nobody serves the disk.
    Lost,
    /// Nor is the window there: what we read from it is noise.
    Vanished,
}

static WORST: AtomicU8 = AtomicU8::new(Host::Stays as u8);

/// Anything but `Vanished` also vouches for what we read from the window before.
pub fn state() -> Host {
    if WORST.load(SeqCst) != Host::Vanished as u8 {
        conclude(match window().control.order.load(SeqCst) {
            order::STAY => Host::Stays,
            order::LEAVE => Host::SaysLeave,
            order::ABANDON => Host::Lost,
            _ => Host::Vanished,
        });
    }
    match WORST.load(SeqCst) {
        0 => Host::Stays,
        1 => Host::SaysLeave,
        2 => Host::Lost,
        _ => Host::Vanished,
    }
}

pub fn conclude(state: Host) {
    if WORST.load(SeqCst) < state as u8 {
        WORST.fetch_max(state as u8, SeqCst);
    }
}

pub fn ring(doorbell: usize) {
    if state() != Host::Vanished {
        // SAFETY: KVM takes this store as a signal. Volatile keeps it a plain `mov`, which KVM can decode.
        unsafe { window().register(doorbell).as_ptr().write_volatile(0) };
    }
}
