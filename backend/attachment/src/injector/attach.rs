//! Side-loads the guest code, and stands by while it runs.

use std::fs::File;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use anyhow::{Error, Result, anyhow, bail, ensure};
use grapnel_abi::boot::{INTERRUPT_VECTOR, Import};
use grapnel_abi::window::{PULSE_MILLISECONDS, Window, order, stage};
use grapnel_devices::{channel, disk::Image};
use grapnel_hypervisor::{GuestMemory, slot_limit};
use grapnel_sideload::Launch;

use super::placement::{Placement, line_of};
use super::plug::{Events, Plug};
use super::sandbox::{Reach, Sandboxed};
use super::services::Services;
use super::target::{PAUSED, Target, apply};
use super::{Report, Server};

/// Longer than the guest's pulse, so that a guest that runs has one in each.
pub const CHECK_INTERVAL: Duration = Duration::from_millis(PULSE_MILLISECONDS as u64 * 3 / 2);
/// Until the guest has entered the loader, we look this often whether it has been paused.
const LAUNCH_INTERVAL: Duration = Duration::from_millis(20);
const SILENCE_LIMIT: Duration = Duration::from_secs(60);

/// Returns when the server asks us to leave, or with the reason that the attachment ended.
/// It leaves `services` running, since the guest needs them in order to leave gracefully.
pub fn attach(
    target: &Target,
    server: &Server,
    image: File,
    socket: &UnixStream,
    services: &mut Services,
) -> Result<()> {
    let image = Image::open(image)?;
    server.report(Report::stage("Reading the guest kernel"));
    let vm = target.admit()?;
    let survey = target.survey(&vm)?;
    // The survey takes a while, and the rest should work on fresh facts.
    let vm = target.admit()?;
    let placement = Placement::choose(&vm, slot_limit()?)?;

    server.report(Report::stage("Side-loading the agent"));
    let mut plug = Plug::add(&target.hypervisor, &mut target.calls(&vm)?, &placement)?;
    let events = plug.events(&target.hypervisor)?;
    let memory = GuestMemory::new(&vm);
    image.announce(&plug.window);
    let fds = [events.disk.as_fd(), events.interrupt.as_fd(), image.as_fd()];
    let serve_disk = || image.serve(&plug.window, &memory, &events.disk, &events.interrupt);
    services.disk = Some(Sandboxed::spawn("grapnel-disk", Reach::ReadMemory(vm.pid), &fds, serve_disk)?);

    let launch = Launch::prepare(&survey, &plug.window, placement.address, placement.pins);
    plug.window.control.order.store(order::STAY, SeqCst);
    plug.record(|ledger| ledger.launch = Some(launch))?;
    {
        let mut calls = target.calls(&vm)?;
        ensure!(!target.is_paused(&vm)?, PAUSED);
        [launch.code_mapping, launch.data_mapping, launch.hook]
            .into_iter()
            .try_for_each(|patch| apply(&memory, patch))?;
        ensure!(
            calls.interrupt_boot_cpu(INTERRUPT_VECTOR)?,
            "the guest's boot CPU takes no interrupts from KVM; it needs a local APIC in the host kernel"
        );
    }
    let watch = Watch { target, server, events: &events, launch };
    while plug.window.control.stage.load(SeqCst) != stage::ROUTED {
        if !watch.until(events.channel.as_fd(), &plug.window, services)? {
            return Ok(());
        }
        events.channel.clear();
    }
    let vm = target.vm()?;
    match line_of(&vm, plug.window.control.pin.load(SeqCst)) {
        Some(line) => plug.connect_interrupt(&mut target.calls(&vm)?, line)?,
        None => services.messenger = Some(plug.start_messenger(&target.hypervisor, &mut target.calls(&vm)?)?),
    }
    events.interrupt.signal();

    server.report(Report::stage("Mounting the tools"));
    let fds = [events.channel.as_fd(), events.interrupt.as_fd(), socket.as_fd()];
    let serve_channel = || channel::serve(&plug.window, &events.channel, &events.interrupt, socket);
    let channel_worker = Sandboxed::spawn("grapnel-channel", Reach::Nothing, &fds, serve_channel)?;
    if watch.until(channel_worker.as_fd(), &plug.window, services)? { channel_worker.join() } else { Ok(()) }
}

/// Looks out for each thing that ends an attachment.
struct Watch<'a> {
    target: &'a Target,
    server: &'a Server,
    events: &'a Events,
    launch: Launch,
}

impl Watch<'_> {
    /// Waits until `fd` is readable. Returns false if the server dismisses us first.
    fn until(&self, fd: BorrowedFd, window: &Window, services: &mut Services) -> Result<bool> {
        let fds = [self.target.hypervisor.as_fd(), self.server.as_fd(), self.events.farewell.as_fd(), fd];
        let (mut last_heard, mut was_paused) = (Instant::now(), false);
        loop {
            window.control.host_pulse.fetch_add(1, SeqCst);
            let pulse = window.control.guest_pulse.load(SeqCst);
            let is_launching = || window.control.stage.load(SeqCst) == stage::NOT_STARTED;
            let is_urgent = is_launching() && last_heard.elapsed() < CHECK_INTERVAL;
            let interval = if is_urgent { LAUNCH_INTERVAL } else { CHECK_INTERVAL };
            match services.wait(&self.events.interrupt, &fds, interval)? {
                Some(0) => bail!("the VM has exited"),
                Some(1) => return Ok(false),
                Some(2) => return Err(why_the_guest_left(window)),
                Some(3) => return Ok(true),
                Some(_) => services.disk.take().map_or(Ok(()), Sandboxed::join)?,
                None => {}
            }
            let silent = window.control.guest_pulse.load(SeqCst) == pulse;
            let paused = silent && self.target.is_paused(&self.target.vm()?)?;
            if std::mem::replace(&mut was_paused, paused) != paused {
                self.server.report(Report::Paused(paused));
            }
            // A snapshot of a guest that has yet to enter the loader must not hold the way in.
            ensure!(!(paused && is_launching()), PAUSED);
            if !silent || paused {
                last_heard = Instant::now();
            }
            let silence = last_heard.elapsed();
            ensure!(
                silence < CHECK_INTERVAL || !self.target.has_rebooted(self.launch)?,
                "the guest has rebooted; attach again"
            );
            ensure!(
                silence < SILENCE_LIMIT,
                "the guest kernel has stopped answering; it has hung or panicked"
            );
        }
    }
}

fn why_the_guest_left(window: &Window) -> Error {
    let cause = std::io::Error::from_raw_os_error(window.control.error.load(SeqCst).wrapping_neg());
    match Import::ALL.get(window.control.failed_import.load(SeqCst) as usize) {
        _ if cause.raw_os_error() == Some(0) => anyhow!("the agent in the guest has ended; attach again"),
        Some(Import::UsermodehelperExec) => anyhow!("the guest kernel would not start the agent: {cause}"),
        import => anyhow!(
            "the guest kernel's {} failed: {cause}",
            import.map_or("function", |import| import.symbols()[0])
        ),
    }
}
