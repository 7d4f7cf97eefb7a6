//! The loader: our code in the guest kernel.
//!
//! It enters through an interrupt ([`boot`]), moves into the guest's own RAM, and lives as a kernel
//! thread until the agent ends. It joins the agent's stdin and stdout to the window's rings
//! ([`channel`]), and announces the tools disk ([`disk`]). Whatever fails, and also if the host is
//! lost ([`watchdog`]), it undoes all it did.
#![no_std]

mod agent;
mod boot;
mod channel;
mod disk;
#[cfg(feature = "image")]
mod freestanding;
mod host;
mod interrupt;
mod kernel;
mod thread;
mod watchdog;

use core::sync::atomic::Ordering::SeqCst;

use grapnel_abi::boot::Import;
use grapnel_abi::window::{CHANNEL_DOORBELL, stage};

use crate::kernel::{File, Result, TailCall, callback, kernel, window};

callback!(
    pub(crate) fn main() -> TailCall {
        kernel::log(c"\x016grapnel: a debugger on the host has attached\n");
        if let Err(failure) = run() {
            failure.report();
        }
        kernel::log(c"\x016grapnel: detached\n");
        boot::say_farewell();
        TailCall::new(Import::Vfree, boot::image_address())
    }
);

/// Each step's guard undoes it, in reverse order.
fn run() -> Result {
    channel::INBOUND.bell.prepare();
    channel::OUTBOUND.prepare();
    watchdog::WATCHDOG.bell.prepare();
    let _hook = interrupt::Hook::install();
    // SAFETY: the work item is the one that `boot` queued.
    unsafe { kernel!(FlushWork, window().control.boot_work.get()) };
    boot::unmap_window_code();

    let route = interrupt::Route::find()?;
    let courier = disk::Courier::hire()?;
    let _watchdog = watchdog::start()?;
    window().control.pin.store(route.pin(), SeqCst);
    window().control.stage.store(stage::ROUTED, SeqCst);
    host::ring(CHANNEL_DOORBELL);

    let _disk = disk::Device::add(courier.irq())?;
    let (agent_input, to_agent) = File::pipe()?;
    let (from_agent, agent_output) = File::pipe()?;
    let _inbound = channel::start_inbound(to_agent)?;
    agent::start(agent_input, agent_output)?;
    channel::pump_outbound(from_agent);
    Ok(())
}
