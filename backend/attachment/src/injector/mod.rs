//! The injector: the one process that traces a hypervisor, and only to attach and to detach.
//!
//! It has a session of its own and ignores the polite signals, so that whatever ends the server
//! leaves it to undo the attachment. It has one thread, and parses nothing from the guest.

mod attach;
mod detach;
mod placement;
mod plug;
mod sandbox;
mod services;
mod target;

use std::fs::File;
use std::io::Write;
use std::os::fd::{AsFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::net::UnixStream;

use anyhow::{Context, Result, anyhow};
use grapnel_hypervisor::slot_limit;
use grapnel_wire::{Decoder, encode};
use nix::sys::signal::{SigHandler, Signal, signal};
use serde::{Deserialize, Serialize};

use self::attach::attach;
use self::detach::detach;
use self::placement::Placement;
pub use self::placement::is_window;
use self::services::Services;
pub use self::target::PAUSED;
use self::target::Target;

/// The hidden subcommand that must call [`main`].
pub const COMMAND: &str = "injector";

// The descriptors that it inherits. The last two come only with `Task::Attach`.
pub(crate) const SERVER_FD: RawFd = 3;
pub(crate) const INVENTORY_FD: RawFd = 4;
pub(crate) const IMAGE_FD: RawFd = 5;
pub(crate) const CHANNEL_FD: RawFd = 6;

/// The server's one message. The end of its output then means "detach".
#[derive(Serialize, Deserialize)]
pub(crate) struct Job {
    pub pid: u32,
    pub id: String,
    pub task: Task,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Task {
    Check,
    Attach,
    Reclaim,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Report {
    Stage(String),
    /// The VM has been paused, or runs again.
    Paused(bool),
    /// The attachment failed or broke for this reason, and is being undone.
    Broken(String),
    /// The last report: whether an attachment was undone, or why the task could not be finished.
    Done(Result<bool, String>),
}

impl Report {
    fn stage(stage: &str) -> Self {
        Self::Stage(stage.to_owned())
    }
}

struct Server(UnixStream);

impl Server {
    /// Our work is the same if nobody listens.
    fn report(&self, report: Report) {
        let _ = encode(&report).and_then(|frame| (&self.0).write_all(&frame));
    }
}

impl AsFd for Server {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

pub fn main() -> Result<()> {
    let server = Server(inherited(SERVER_FD)?.into());
    nix::unistd::setsid()?;
    for polite in [Signal::SIGHUP, Signal::SIGINT, Signal::SIGQUIT, Signal::SIGTERM] {
        // SAFETY: installs no handler.
        unsafe { signal(polite, SigHandler::SigIgn) }?;
    }
    // The OOM killer must not strike while a hypervisor's registers are ours.
    let _ = std::fs::write("/proc/self/oom_score_adj", "-1000");
    rustix::thread::set_name(c"grapnel-inject")?;
    let job = Decoder::default().read(&server.0)?.context("the server has gone")?;
    server.report(Report::Done(run(job, &server).map_err(|error| format!("{error:#}"))));
    Ok(())
}

fn run(job: Job, server: &Server) -> Result<bool> {
    let target = Target::open(job.pid, &job.id, inherited(INVENTORY_FD)?.into())?;
    let explain = |error| if target.has_exited() { anyhow!("the VM has exited") } else { error };
    let mut services = Services::default();
    match job.task {
        Task::Check => return check(&target).map_err(explain),
        Task::Reclaim => {}
        Task::Attach => {
            let (image, channel) =
                (File::from(inherited(IMAGE_FD)?), UnixStream::from(inherited(CHANNEL_FD)?));
            reclaim_first(&target, server).map_err(explain)?;
            if let Err(error) = attach(&target, server, image, &channel, &mut services) {
                server.report(Report::Broken(format!("{:#}", explain(error))));
            }
        }
    }
    detach(&target, services).or_else(|error| if target.has_exited() { Ok(true) } else { Err(error) })
}

fn check(target: &Target) -> Result<bool> {
    let vm = target.admit()?;
    if plug::Plug::find(&target.hypervisor)?.is_none() {
        Placement::choose(&vm, slot_limit()?)?;
        target.survey(&vm)?;
    }
    Ok(false)
}

fn reclaim_first(target: &Target, server: &Server) -> Result<()> {
    if plug::Plug::find(&target.hypervisor)?.is_some() {
        server.report(Report::stage("Removing an earlier attachment"));
        target.admit()?;
        detach(target, Services::default())?;
    }
    Ok(())
}

fn inherited(fd: RawFd) -> Result<OwnedFd> {
    // SAFETY: only asks whether the descriptor is open.
    let is_open = unsafe { libc::fcntl(fd, libc::F_GETFD) } >= 0;
    anyhow::ensure!(is_open, "only `grapnel serve` can start the injector");
    // SAFETY: the server opened it for us, and each is taken once.
    Ok(unsafe { OwnedFd::from_raw_fd(fd) })
}
