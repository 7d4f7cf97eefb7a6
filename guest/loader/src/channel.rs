//! Copies bytes between the window's rings and the agent's pipes, so the channel needs no driver.

use core::mem::ManuallyDrop;
use core::ptr::slice_from_raw_parts;
use core::sync::atomic::Ordering::SeqCst;

use grapnel_abi::ring::{Reader, Writer};
use grapnel_abi::window::CHANNEL_DOORBELL;

use crate::disk;
use crate::host::{self, Host};
use crate::kernel::{File, Result, TailCall, callback, window};
use crate::thread::{Bell, Helper, Running};

const BATCH: usize = 32 << 10;

pub static INBOUND: Helper = Helper::new();
pub static OUTBOUND: Bell = Bell::new();

/// Feeds the agent until we are told to leave. The end of its input then tells it too.
pub fn start_inbound(to_agent: File) -> Result<Running> {
    callback!(
        fn run(to_agent: usize) -> TailCall {
            pump_inbound(File(to_agent));
            INBOUND.exit()
        }
    );
    let running = INBOUND.start(run, to_agent.0, c"grapnel-in")?;
    // The thread owns it now.
    let _ = ManuallyDrop::new(to_agent);
    Ok(running)
}

fn pump_inbound(to_agent: File) {
    static mut COPY: [u8; BATCH] = [0; BATCH];
    let copy = (&raw mut COPY).cast::<u8>();
    let mut ring = Reader::new(&window().to_guest);
    while host::state() == Host::Stays && !INBOUND.is_dismissed() {
        let Ok(bytes) = ring.bytes() else { return };
        if bytes.is_empty() {
            INBOUND.bell.sleep(Bell::FOR_EVER);
            continue;
        }
        let length = bytes.len().min(BATCH);
        // SAFETY: the span lies in the window, and only this thread uses the copy.
        unsafe { copy.copy_from_nonoverlapping(bytes.cast(), length) };
        // If the window vanished meanwhile we have copied noise, which no command must get.
        if host::state() != Host::Stays {
            return;
        }
        // SAFETY: that much of the copy is filled.
        let Ok(count) = (unsafe { to_agent.write(slice_from_raw_parts(copy, length)) }) else { return };
        if ring.consume(count as usize) {
            host::ring(CHANNEL_DOORBELL);
        }
    }
}

/// Passes the agent's output to the host, and returns when the agent has ended.
pub fn pump_outbound(from_agent: File) {
    let mut ring = Writer::new(&window().to_host);
    while host::state() == Host::Stays {
        let Ok(room) = ring.room() else { break };
        if room.is_empty() {
            OUTBOUND.sleep(Bell::FOR_EVER);
            continue;
        }
        // SAFETY: the span lies in the window.
        let Ok(count @ 1..) = (unsafe { from_agent.read(room) }) else { return };
        // The agent speaks once it has its tools, for which it may have loaded the driver.
        if window().control.disk_settled.load(SeqCst) == 0 {
            disk::connect_doorbell();
            window().control.disk_settled.store(1, SeqCst);
        }
        ring.commit(count as usize);
        host::ring(CHANNEL_DOORBELL);
    }
    let mut unheard = [0u8; 256];
    // SAFETY: the buffer is ours.
    while let Ok(1..) = unsafe { from_agent.read(&raw mut unheard) } {}
}
