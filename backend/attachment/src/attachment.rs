//! The server's hold on an injector.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use command_fds::FdMapping;
use grapnel_hypervisor::Inventory;
use grapnel_wire::{IMAGE_BLOCK, ToHost, printable};
use tokio::io::AsyncWriteExt;
use tokio::sync::watch;

use crate::Channel;
use crate::injector::{CHANNEL_FD, IMAGE_FD, Job, Report, Task};
use crate::lock::VmLock;
use crate::spawn::{Injector, Messages, claim, reclaim, socket_pair};

const READY_LIMIT: Duration = Duration::from_secs(60);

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
            FdMapping { parent_fd: image.try_clone()?.into(), child_fd: IMAGE_FD },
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
                let claim = claim(pid).await?;
                let injector =
                    Injector::spawn(&inventory, Job { pid, id: id.clone(), task: Task::Attach }, fds).await?;
                if let Some(outcome) =
                    this.supervise(injector, claim, Messages::new(from_guest), image, idle_limit).await
                {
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
        claim: VmLock,
        from_guest: Messages,
        image: File,
        idle_limit: Duration,
    ) -> Option<Result<()>> {
        let dismissal = async {
            let mut phases = self.phase.subscribe();
            tokio::select! {
                _ = phases.wait_for(|phase| matches!(phase, Phase::Leaving)) => {}
                Err(error) = self.listen(from_guest, Arc::new(image)) => self.leave(&format!("{error:#}")),
                reason = self.time_out(idle_limit) => self.leave(&reason),
            }
            drop(claim);
            let _ = injector.requests.shutdown().await;
            std::future::pending().await
        };
        let reports = async {
            loop {
                match injector.reports.next().await.ok()?? {
                    Report::Stage(stage) => self.advance(Phase::Starting(stage)),
                    Report::Paused(paused) => self.channel.set_paused(paused),
                    Report::Broken(reason) => self.leave(&reason),
                    Report::Done(outcome) => return Some(outcome.map(drop).map_err(|error| anyhow!(error))),
                }
            }
        };
        let verdict = tokio::select! { verdict = reports => verdict, never = dismissal => never };
        let _ = injector.process.wait().await;
        verdict
    }

    async fn listen(&self, mut from_guest: Messages, image: Arc<File>) -> Result<()> {
        // If the socket ends or breaks, the injector says why.
        while let Ok(Some(message)) = from_guest.next().await {
            match message {
                ToHost::Started(Ok(())) => self.advance(Phase::Ready),
                ToHost::Started(Err(reason)) => bail!(printable(&reason)),
                ToHost::Stream(id, event) => self.channel.deliver(id, event)?,
                ToHost::ReadImage(number) => {
                    let image = image.clone();
                    let block = tokio::task::spawn_blocking(move || read_block(&image, number)).await?;
                    self.channel.send_image_block(block)?;
                }
            }
        }
        Ok(())
    }

    async fn time_out(&self, idle_limit: Duration) -> String {
        while tokio::time::timeout(READY_LIMIT, self.ready(|_| ())).await.is_err() {
            if !*self.channel.paused().borrow() {
                return format!("the guest did not start the agent within {READY_LIMIT:?}; it is overloaded");
            }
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

/// Empty if it cannot be read.
fn read_block(image: &File, number: u64) -> Vec<u8> {
    let mut block = vec![0; IMAGE_BLOCK as usize];
    let length = image.read_at(&mut block, number.saturating_mul(IMAGE_BLOCK)).unwrap_or(0);
    block.truncate(length);
    block
}
