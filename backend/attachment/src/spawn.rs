//! Starts an injector, and talks to it.

use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream as StdUnixStream;
use std::process::Stdio;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use command_fds::{CommandFdExt, FdMapping};
use grapnel_hypervisor::Inventory;
use grapnel_wire::{Decoder, encode};
use serde::de::DeserializeOwned;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;
use tokio::net::unix::{OwnedReadHalf, OwnedWriteHalf};
use tokio::process::{Child, Command};

use crate::injector::{self, INVENTORY_FD, Job, Report, SERVER_FD, Task};
use crate::lock::{Role, VmLock};

/// A child that a dead backend had just forked holds its locks until it has run a little.
const CLAIM_PATIENCE: Duration = Duration::from_secs(3);

/// Says why we could not attach to this VM, without changing it.
pub async fn check(inventory: &Inventory, pid: u32, id: &str) -> Result<()> {
    Injector::run(inventory, Job { pid, id: id.to_owned(), task: Task::Check }).await.map(drop)
}

/// Undoes what a backend that died has left in this VM, and says whether there was anything.
pub async fn reclaim(inventory: &Inventory, pid: u32, id: &str) -> Result<bool> {
    Injector::run(inventory, Job { pid, id: id.to_owned(), task: Task::Reclaim }).await
}

/// Keeps other backends from the VM until it is dropped, or this one dies.
pub async fn claim(pid: u32) -> Result<VmLock> {
    let (lock, deadline) = (VmLock::open(pid, Role::Backend)?, Instant::now() + CLAIM_PATIENCE);
    while !lock.take() {
        ensure!(
            Instant::now() < deadline,
            "another backend is attached to the VM; use that one, or detach there"
        );
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    Ok(lock)
}

pub struct Injector {
    pub process: Child,
    pub requests: OwnedWriteHalf,
    pub reports: Messages,
}

impl Injector {
    pub async fn spawn(inventory: &Inventory, job: Job, mut fds: Vec<FdMapping>) -> Result<Self> {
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
        drop(claim(job.pid).await?);
        let mut injector = Self::spawn(inventory, job, Vec::new()).await?;
        let report = injector.reports.next().await?;
        injector.process.wait().await?;
        match report {
            Some(Report::Done(outcome)) => outcome.map_err(|error| anyhow!(error)),
            _ => bail!("the backend's injector was killed; try again"),
        }
    }
}

pub fn socket_pair() -> Result<(UnixStream, OwnedFd)> {
    let (ours, theirs) = StdUnixStream::pair()?;
    ours.set_nonblocking(true)?;
    Ok((UnixStream::from_std(ours)?, theirs.into()))
}

pub struct Messages {
    socket: OwnedReadHalf,
    decoder: Decoder,
    buffer: Vec<u8>,
}

impl Messages {
    pub fn new(socket: OwnedReadHalf) -> Self {
        Self { socket, decoder: Decoder::default(), buffer: Vec::with_capacity(64 << 10) }
    }

    pub async fn next<T: DeserializeOwned>(&mut self) -> Result<Option<T>> {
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
