//! Side-loads the guest code, and stands by while it runs.

use std::fs::File;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use anyhow::{Context, Error, Result, anyhow, bail, ensure};
use grapnel_abi::boot::{INTERRUPT_VECTOR, Import};
use grapnel_abi::window::{Window, stage};
use grapnel_devices::{channel, disk::Image, wait_readable};
use grapnel_hypervisor::{GuestMemory, slot_limit};
use grapnel_sideload::Launch;

use super::placement::{Placement, line_of};
use super::plug::{Events, Plug};
use super::sandbox::{Reach, Sandboxed};
use super::target::{Target, apply};
use super::{Report, Server};

const START_LIMIT: Duration = Duration::from_secs(20);

/// Returns when the server asks us to leave, or with the reason that the attachment ended.
/// The disk's worker is left in `disk`, since the guest needs it in order to leave gracefully.
pub fn attach(
    target: &Target,
    server: &Server,
    image: &File,
    socket: &UnixStream,
    disk: &mut Option<Sandboxed<()>>,
) -> Result<()> {
    let image = Image::map(image)?;
    server.report(Report::stage("Reading the guest kernel"));
    let vm = target.admit()?;
    let placement = Placement::choose(&vm, slot_limit()?)?;
    let survey = target.survey(&vm)?;

    server.report(Report::stage("Side-loading the agent"));
    let mut plug = Plug::add(&target.hypervisor, &mut target.calls(&vm)?, &placement)?;
    let events = plug.events(&target.hypervisor)?;
    let memory = GuestMemory::new(&vm);
    image.announce(&plug.window);
    let fds = [events.disk.as_fd(), events.interrupt.as_fd(), target.lock.as_fd()];
    let serve_disk = || image.serve(&plug.window, &memory, &events.disk, &events.interrupt);
    let disk_worker =
        disk.insert(Sandboxed::spawn("grapnel-disk", Reach::WriteMemory(vm.pid), &fds, serve_disk)?);

    let launch = Launch::prepare(&survey, &plug.window, placement.address, placement.pins);
    plug.record(|ledger| ledger.launch = Some(launch))?;
    {
        let mut calls = target.calls(&vm)?;
        [launch.code_mapping, launch.data_mapping, launch.hook]
            .into_iter()
            .try_for_each(|patch| apply(&memory, patch))?;
        ensure!(
            calls.interrupt_boot_cpu(INTERRUPT_VECTOR)?,
            "the guest's boot CPU takes no interrupts from KVM; it needs a local APIC in the host kernel"
        );
    }
    let Some(pin) = wait_for_route(target, server, &plug.window, &events)? else { return Ok(()) };
    let vm = target.vm()?;
    let line = line_of(&vm, pin).context("the hypervisor does not pass on the interrupt that we need")?;
    plug.connect_interrupt(&mut target.calls(&vm)?, line)?;
    events.interrupt.signal();

    server.report(Report::stage("Mounting the tools"));
    let fds = [events.channel.as_fd(), events.interrupt.as_fd(), socket.as_fd()];
    let serve_channel = || channel::serve(&plug.window, &events.channel, &events.interrupt, socket);
    let channel_worker = Sandboxed::spawn("grapnel-channel", Reach::Nothing, &fds, serve_channel)?;

    match watch(target, server, &plug.window, &events, &[channel_worker.as_fd(), disk_worker.as_fd()], None)?
    {
        Wake::Other(0) => channel_worker.join(),
        Wake::Other(_) => disk.take().map_or(Ok(()), Sandboxed::join),
        Wake::Dismissed | Wake::TimeUp => Ok(()),
    }
}

/// The pin that the loader has claimed; `None` if the server has lost interest.
fn wait_for_route(target: &Target, server: &Server, window: &Window, events: &Events) -> Result<Option<u32>> {
    let deadline = Instant::now() + START_LIMIT;
    while window.control.stage.load(SeqCst) != stage::ROUTED {
        let limit = deadline.checked_duration_since(Instant::now());
        let limit = limit.with_context(|| {
            format!(
                "the guest kernel did not answer within {START_LIMIT:?}; it is hung, or the VM was paused"
            )
        })?;
        if let Wake::Dismissed =
            watch(target, server, window, events, &[events.channel.as_fd()], Some(limit))?
        {
            return Ok(None);
        }
        events.channel.clear();
    }
    Ok(Some(window.control.pin.load(SeqCst)))
}

enum Wake {
    Dismissed,
    Other(usize),
    TimeUp,
}

/// Waits for `others`, and for each thing that ends an attachment.
fn watch(
    target: &Target,
    server: &Server,
    window: &Window,
    events: &Events,
    others: &[BorrowedFd],
    limit: Option<Duration>,
) -> Result<Wake> {
    let ends = [target.hypervisor.as_fd(), server.as_fd(), events.farewell.as_fd()];
    Ok(match wait_readable(&[&ends, others].concat(), limit)? {
        Some(0) => bail!("the VM has exited"),
        Some(1) => Wake::Dismissed,
        Some(2) => return Err(why_the_guest_left(window)),
        Some(index) => Wake::Other(index - ends.len()),
        None => Wake::TimeUp,
    })
}

fn why_the_guest_left(window: &Window) -> Error {
    let cause = std::io::Error::from_raw_os_error(window.control.error.load(SeqCst).wrapping_neg());
    match Import::ALL.get(window.control.failed_import.load(SeqCst) as usize) {
        _ if cause.raw_os_error() == Some(0) => anyhow!("the agent in the guest has ended; attach again"),
        Some(Import::StopMachine) => anyhow!("the guest has no spare interrupt pin"),
        Some(Import::UsermodehelperExec) => anyhow!("the guest kernel would not start the agent: {cause}"),
        import => anyhow!(
            "the guest kernel's {} failed: {cause}",
            import.map_or("function", |import| import.symbols()[0])
        ),
    }
}
