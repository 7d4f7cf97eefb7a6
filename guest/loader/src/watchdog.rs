//! Notices that the host is gone, which nothing announces after a snapshot or a SIGKILL, and then
//! sees to it that nothing in the guest waits for it.

use core::sync::atomic::{AtomicBool, Ordering::SeqCst};

use grapnel_abi::window::PULSE_MILLISECONDS;

use crate::host::{self, Host};
use crate::kernel::{Result, TailCall, callback, window};
use crate::thread::{Helper, Running};
use crate::{channel, disk};

/// Counted, not timed, so that a pause of the VM is no reason to give up.
const MISSED_PULSES: u32 = 10;

pub static WATCHDOG: Helper = Helper::new();

/// Set by the interrupt handler.
pub static INTERRUPTED: AtomicBool = AtomicBool::new(false);

pub fn start() -> Result<Running> {
    callback!(
        fn run() -> TailCall {
            watch();
            stand_in();
            WATCHDOG.exit()
        }
    );
    WATCHDOG.start(run, 0, c"grapnel-watch")
}

fn watch() {
    let control = &window().control;
    let (mut last_pulse, mut missed) = (0, 0);
    while !WATCHDOG.is_dismissed() {
        let state = host::state();
        if state != Host::Stays {
            channel::INBOUND.bell.ring();
            channel::OUTBOUND.ring();
        }
        if state >= Host::Lost {
            return;
        }
        // Somebody may load the driver at any time.
        disk::connect_doorbell();
        control.guest_pulse.fetch_add(1, SeqCst);
        if !WATCHDOG.bell.sleep(PULSE_MILLISECONDS as isize) {
            let pulse = control.host_pulse.load(SeqCst);
            // If a driver takes our pin, the host lives but we hear no more of it.
            let deaf = window().to_guest.has_bytes() && !INTERRUPTED.swap(false, SeqCst);
            (last_pulse, missed) = (pulse, if pulse == last_pulse || deaf { missed + 1 } else { 0 });
        }
        if missed == MISSED_PULSES {
            host::conclude(Host::Lost);
        }
    }
}

/// The driver has no time-out, so a request left open would block its reader, and our leaving,
/// for ever. Its doorbell rings on the host, so we have to keep looking.
fn stand_in() {
    let mut has_registers = false;
    while !WATCHDOG.is_dismissed() {
        if host::state() == Host::Vanished && !core::mem::replace(&mut has_registers, true) {
            disk::replace_registers();
        }
        disk::fail_requests();
        WATCHDOG.bell.sleep(1);
    }
}
