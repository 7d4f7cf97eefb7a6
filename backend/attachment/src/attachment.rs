//! The server's hold on an injector.

use std::fs::File;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream as StdUnixStream;
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use command_fds::{CommandFdExt, FdMapping};
use grapnel_hypervisor::Inventory;
use grapnel_wire::{Decoder, ToHost, encode, printable};
use serde::de::DeserializeOwned;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;
use tokio::net::unix::{OwnedReadHalf, OwnedWriteHalf};
use tokio::process::{Child, Command};
use tokio::sync::watch;

use crate::Channel;
use crate::injector::{self, CHANNEL_FD, IMAGE_FD, INVENTORY_FD, Job, Report, SERVER_FD, Task};

const READY_LIMIT: Duration = Duration::from_secs(120);

#[derive(Clone)]
enum Phase {
    Starting(String),
    Ready,
    /// The channel has closed, and knows why.
    Leaving,
    /// Holds what kept the attachment from being undone, if anything.
    Gone(Result<(), String>),
}

#[derive(Clone)]
pub struct Attachment {
    channel: Arc<Channel>,
    phase: watch::Sender<Phase>,
}

impl Attachment {
    /// Starts to attach to the VM with this pid and id. It detaches after `idle_limit` with no stream.
    pub fn start(
        inventory: Arc<Inventory>,
        pid: u32,
        id: &str,
        image: File,
        idle_limit: Duration,
    ) -> Result<Self> {
        let (socket, injectors_end) = socket_pair()?;
        let fds = vec![
            FdMapping { parent_fd: image.into(), child_fd: IMAGE_FD },
            FdMapping { parent_fd: injectors_end, child_fd: CHANNEL_FD },
        ];
        let (from_guest, to_guest) = socket.into_split();
        let attachment = Self {
            channel: Channel::new(to_guest),
            phase: watch::Sender::new(Phase::Starting("Checking the VM".into())),
        };
        let (this, id) = (attachment.clone(), id.to_owned());
        tokio::spawn(async move {
            let outcome = async {
                let injector =
                    Injector::spawn(&inventory, Job { pid, id: id.clone(), task: Task::Attach }, fds).await?;
                if let Some(outcome) = this.supervise(injector, Messages::new(from_guest), idle_limit).await {
                    return outcome;
                }
                this.leave("the backend's injector was killed; attach again");
                reclaim(&inventory, pid, &id).await.map(drop)
            };
            let outcome = outcome.await.map_err(|error| format!("{error:#}"));
            this.leave(outcome.as_ref().err().map_or("the VM was detached", String::as_str));
            this.phase.send_replace(Phase::Gone(outcome));
        });
        Ok(attachment)
    }

    /// Waits until the tools can be used, telling `progress` of each stage.
    pub async fn ready(&self, mut progress: impl FnMut(&str)) -> Result<Arc<Channel>> {
        let mut phases = self.phase.subscribe();
        loop {
            let phase = phases.borrow_and_update().clone();
            match phase {
                Phase::Starting(stage) => progress(&stage),
                Phase::Ready => return Ok(self.channel.clone()),
                Phase::Leaving | Phase::Gone(_) => bail!(self.channel.end().unwrap_or_default()),
            }
            phases.changed().await?;
        }
    }

    pub fn is_ready(&self) -> bool {
        matches!(*self.phase.borrow(), Phase::Ready)
    }

    pub fn is_leaving(&self) -> bool {
        matches!(*self.phase.borrow(), Phase::Leaving | Phase::Gone(_))
    }

    pub fn is_gone(&self) -> bool {
        matches!(*self.phase.borrow(), Phase::Gone(_))
    }

    /// Ends every stream with `reason`, and starts to detach.
    pub fn leave(&self, reason: &str) {
        self.channel.close(reason);
        self.advance(Phase::Leaving);
    }

    /// Waits until nothing of the attachment is left, and gives the reason that it ended.
    pub async fn gone(&self) -> Result<String> {
        match &*self.phase.subscribe().wait_for(|phase| matches!(phase, Phase::Gone(_))).await? {
            Phase::Gone(Err(error)) => bail!(error.clone()),
            _ => Ok(self.channel.end().unwrap_or_default()),
        }
    }

    fn advance(&self, next: Phase) {
        self.phase.send_if_modified(|phase| {
            let allowed =
                matches!((&*phase, &next), (Phase::Starting(_), _) | (Phase::Ready, Phase::Leaving));
            if allowed {
                *phase = next;
            }
            allowed
        });
    }

    /// Gives the injector's verdict; `None` if it died without one.
    async fn supervise(
        &self,
        mut injector: Injector,
        from_guest: Messages,
        idle_limit: Duration,
    ) -> Option<Result<()>> {
        let dismissal = async {
            let mut phases = self.phase.subscribe();
            tokio::select! {
                _ = phases.wait_for(|phase| matches!(phase, Phase::Leaving)) => {}
                Err(error) = self.listen(from_guest) => self.leave(&format!("{error:#}")),
                reason = self.time_out(idle_limit) => self.leave(&reason),
            }
            let _ = injector.requests.shutdown().await;
            std::future::pending().await
        };
        let reports = async {
            loop {
                match injector.reports.next().await.ok()?? {
                    Report::Stage(stage) => self.advance(Phase::Starting(stage)),
                    Report::Broken(reason) => self.leave(&reason),
                    Report::Done(outcome) => return Some(outcome.map(drop).map_err(|error| anyhow!(error))),
                }
            }
        };
        let verdict = tokio::select! { verdict = reports => verdict, never = dismissal => never };
        let _ = injector.process.wait().await;
        verdict
    }

    async fn listen(&self, mut from_guest: Messages) -> Result<()> {
        // If the socket ends or breaks, the injector says why.
        while let Ok(Some(message)) = from_guest.next().await {
            match message {
                ToHost::Started(Ok(())) => self.advance(Phase::Ready),
                ToHost::Started(Err(reason)) => bail!(printable(&reason)),
                ToHost::Stream(id, event) => self.channel.deliver(id, event)?,
            }
        }
        Ok(())
    }

    async fn time_out(&self, idle_limit: Duration) -> String {
        if tokio::time::timeout(READY_LIMIT, self.ready(|_| ())).await.is_err() {
            return format!(
                "the guest did not start the agent within {READY_LIMIT:?}; it is hung or overloaded, or the VM was paused"
            );
        }
        let mut busy = self.channel.busy();
        loop {
            let _ = busy.wait_for(|streams| *streams == 0).await;
            if tokio::time::timeout(idle_limit, busy.changed()).await.is_err() {
                return format!("the VM was detached after {idle_limit:?} with no client");
            }
        }
    }
}

/// Says why we could not attach to this VM, without changing it.
pub async fn check(inventory: &Inventory, pid: u32, id: &str) -> Result<()> {
    Injector::run(inventory, Job { pid, id: id.to_owned(), task: Task::Check }).await.map(drop)
}

/// Undoes what a backend that died has left in this VM, and says whether there was anything.
pub async fn reclaim(inventory: &Inventory, pid: u32, id: &str) -> Result<bool> {
    Injector::run(inventory, Job { pid, id: id.to_owned(), task: Task::Reclaim }).await
}

struct Injector {
    process: Child,
    requests: OwnedWriteHalf,
    reports: Messages,
}

impl Injector {
    async fn spawn(inventory: &Inventory, job: Job, mut fds: Vec<FdMapping>) -> Result<Self> {
        let (socket, injectors_end) = socket_pair()?;
        fds.push(FdMapping { parent_fd: injectors_end, child_fd: SERVER_FD });
        fds.push(FdMapping { parent_fd: inventory.as_fd().try_clone_to_owned()?, child_fd: INVENTORY_FD });
        let process = Command::new("/proc/self/exe")
            .arg0("grapnel")
            .args([injector::COMMAND, &job.pid.to_string()])
            .env_clear()
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .fd_mappings(fds)?
            .spawn()
            .context("cannot start the injector")?;
        let (reports, mut requests) = socket.into_split();
        requests.write_all(&encode(&job)?).await?;
        Ok(Self { process, requests, reports: Messages::new(reports) })
    }

    async fn run(inventory: &Inventory, job: Job) -> Result<bool> {
        let mut injector = Self::spawn(inventory, job, Vec::new()).await?;
        let report = injector.reports.next().await?;
        injector.process.wait().await?;
        match report {
            Some(Report::Done(outcome)) => outcome.map_err(|error| anyhow!(error)),
            _ => bail!("the backend's injector was killed; try again"),
        }
    }
}

fn socket_pair() -> Result<(UnixStream, OwnedFd)> {
    let (ours, theirs) = StdUnixStream::pair()?;
    ours.set_nonblocking(true)?;
    Ok((UnixStream::from_std(ours)?, theirs.into()))
}

struct Messages {
    socket: OwnedReadHalf,
    decoder: Decoder,
    buffer: Vec<u8>,
}

impl Messages {
    fn new(socket: OwnedReadHalf) -> Self {
        Self { socket, decoder: Decoder::default(), buffer: Vec::with_capacity(64 << 10) }
    }

    async fn next<T: DeserializeOwned>(&mut self) -> Result<Option<T>> {
        loop {
            if let Some(message) = self.decoder.pop()? {
                return Ok(Some(message));
            }
            self.buffer.clear();
            if self.socket.read_buf(&mut self.buffer).await? == 0 {
                return Ok(None);
            }
            self.decoder.push(&self.buffer);
        }
    }
}
