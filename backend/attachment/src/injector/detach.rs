//! Undoes an attachment, ours or one that was left behind, however far it got.

use std::os::fd::AsFd;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use anyhow::Result;
use grapnel_abi::boot::INTERRUPT_VECTOR;
use grapnel_abi::window::{order, stage};
use grapnel_hypervisor::GuestMemory;
use grapnel_sideload::Launch;

use super::attach::CHECK_INTERVAL;
use super::plug::Plug;
use super::services::Services;
use super::target::{Target, revert};

const LONGEST_PATIENCE: Duration = Duration::from_secs(30);

/// Returns whether there was an attachment. Waits for as long as the guest may be using it, which
/// for a paused VM is until it runs again.
pub fn detach(target: &Target, services: Services) -> Result<bool> {
    let Some(mut plug) = Plug::find(&target.hypervisor)? else { return Ok(false) };
    if let Some(launch) = plug.ledger.launch {
        // After a reboot the words are not ours. And if that verdict were wrong, the loader could
        // do without the window, but not without its mapping.
        if see_guest_off(target, &plug, launch, services)? == Parting::Left {
            let memory = GuestMemory::new(&target.vm()?);
            [launch.hook, launch.code_mapping, launch.data_mapping]
                .into_iter()
                .for_each(|patch| revert(&memory, patch));
        }
        plug.record(|ledger| ledger.launch = None)?;
    }
    // Somebody's strace must not cost the VM its clean-up, but we cannot work beside it.
    target.hypervisor.ensure_untraced()?;
    let vm = target.vm()?;
    plug.remove(&target.hypervisor, &mut target.calls(&vm)?, &vm).map(|()| true)
}

#[derive(PartialEq)]
enum Parting {
    Left,
    Rebooted,
}

fn see_guest_off(target: &Target, plug: &Plug, launch: Launch, mut services: Services) -> Result<Parting> {
    let (events, control) = (plug.events(&target.hypervisor)?, &plug.window.control);
    let mut patience = CHECK_INTERVAL;
    loop {
        control.order.store(if services.disk.is_some() { order::LEAVE } else { order::ABANDON }, SeqCst);
        events.interrupt.signal();
        if recall(target, plug, launch)? {
            return Ok(Parting::Left);
        }
        let pulse = control.guest_pulse.load(SeqCst);
        match services.wait(
            &events.interrupt,
            &[target.hypervisor.as_fd(), events.farewell.as_fd()],
            patience,
        ) {
            Ok(Some(0 | 1)) => return Ok(Parting::Left),
            Ok(Some(_)) | Err(_) => services.disk = None,
            Ok(None) if control.guest_pulse.load(SeqCst) == pulse && target.has_rebooted(launch)? => {
                return Ok(Parting::Rebooted);
            }
            Ok(None) => patience = (2 * patience).min(LONGEST_PATIENCE),
        }
    }
}

/// Takes back a launch that the guest has not acted on, and says whether it now never will.
fn recall(target: &Target, plug: &Plug, launch: Launch) -> Result<bool> {
    let not_started = || plug.window.control.stage.load(SeqCst) == stage::NOT_STARTED;
    if !not_started() {
        return Ok(false);
    }
    let vm = target.vm()?;
    let mut cpu = target.stop_boot_cpu(&vm)?;
    revert(&GuestMemory::new(&vm), launch.hook);
    Ok(not_started() && !cpu.may_be_handling(INTERRUPT_VECTOR)?)
}
