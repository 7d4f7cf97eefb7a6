//! Terminals that outlast their connection, with their recent output.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Mutex};

use anyhow::{Result, bail};
use grapnel_attachment::{Channel, Events, Sender};
use grapnel_wire::Event;
use tokio::sync::mpsc;
use tokio::time::timeout;
use tonic::{Status, Streaming};

use super::exec::{SILENCE_LIMIT, action_of, forward_pauses};
use crate::api::{
    ExecInput, ExecOutput, Outbox, TERMINAL_PATIENCE, exec_input::Input, exec_output::Output, failed,
};

const RECENT_BYTES: usize = 256 << 10;

/// The user, the VM's id, and the session's name.
pub type Key = (String, String, String);

#[derive(Clone, Default)]
pub struct Terminals(Arc<Mutex<HashMap<Key, mpsc::Sender<Viewer>>>>);

/// The call through which a terminal is used.
pub struct Viewer {
    pub inputs: Streaming<ExecInput>,
    pub outputs: Outbox<ExecOutput>,
    /// How much of the output it has had.
    pub seen: u64,
}

pub struct Terminal {
    channel: Arc<Channel>,
    sender: Sender,
    screen: Screen,
}

struct Screen {
    events: Events,
    recent: VecDeque<u8>,
    /// Of all the output so far.
    length: u64,
    exit_status: Option<u8>,
}

impl Terminals {
    pub fn keep(&self, key: Key, mut terminal: Terminal, first: Viewer) {
        let (door, mut viewers) = mpsc::channel(1);
        self.lock().insert(key, door);
        let terminals = self.clone();
        tokio::spawn(async move {
            let mut next = Some(first);
            while let Some(mut viewer) = next {
                next = tokio::select! {
                    // We may not have noticed yet that the old one is gone.
                    newer = viewers.recv() => {
                        let _ = viewer.outputs.try_send(Err(Status::aborted("the terminal was taken up elsewhere")));
                        newer
                    }
                    end = terminal.show(&mut viewer) => match end {
                        Ok(End::Over) => None,
                        Ok(End::ViewerLost) => terminal.screen.run_unseen(&mut viewers).await,
                        Err(error) => {
                            let _ = viewer.outputs.send(Err(failed(error))).await;
                            None
                        }
                    },
                };
            }
            drop(viewers);
            terminals.lock().retain(|_, door| !door.is_closed());
        });
    }

    pub fn has(&self, key: &Key) -> bool {
        self.lock().contains_key(key)
    }

    pub async fn resume(&self, key: &Key, viewer: Viewer) -> Result<(), Status> {
        let gone = || Status::not_found("that terminal has ended");
        let door = self.lock().get(key).cloned().ok_or_else(gone)?;
        door.send(viewer).await.map_err(|_| gone())
    }

    fn lock(&self) -> std::sync::MutexGuard<'_, HashMap<Key, mpsc::Sender<Viewer>>> {
        self.0.lock().expect("nothing panics while holding the terminals")
    }
}

enum End {
    Over,
    ViewerLost,
}

impl Terminal {
    pub fn new(channel: Arc<Channel>, sender: Sender, events: Events) -> Self {
        Self {
            channel,
            sender,
            screen: Screen { events, recent: VecDeque::new(), length: 0, exit_status: None },
        }
    }

    async fn show(&mut self, Viewer { inputs, outputs, seen }: &mut Viewer) -> Result<End> {
        let type_in = async {
            while let Ok(Ok(Some(ExecInput { input }))) = timeout(SILENCE_LIMIT, inputs.message()).await {
                match input {
                    Some(Input::HangUp(_)) => return Ok(End::Over),
                    input => self.sender.send(action_of(input)?).await?,
                }
            }
            Ok(End::ViewerLost)
        };
        tokio::select! {
            end = type_in => end,
            end = self.screen.show(outputs, *seen) => end,
            _ = forward_pauses(&self.channel, outputs) => Ok(End::ViewerLost),
            () = outputs.closed() => Ok(End::ViewerLost),
        }
    }
}

impl Screen {
    async fn show(&mut self, outputs: &Outbox<ExecOutput>, seen: u64) -> Result<End> {
        let send = async |output| outputs.send(Ok(ExecOutput { output: Some(output) })).await.is_ok();
        let unseen = self.length.saturating_sub(seen).min(self.recent.len() as u64);
        let mut is_there = send(Output::Position(self.length - unseen)).await
            && send(Output::Stdout(
                self.recent.range(self.recent.len() - unseen as usize..).copied().collect(),
            ))
            .await;
        while is_there {
            if let Some(status) = self.exit_status {
                return Ok(if send(Output::ExitStatus(status.into())).await {
                    End::Over
                } else {
                    End::ViewerLost
                });
            }
            if let Some(bytes) = self.read().await? {
                is_there = send(Output::Stdout(bytes)).await;
            }
        }
        Ok(End::ViewerLost)
    }

    /// Waits for the next viewer. A full pty would stop a tracer such as strace, and the function with it.
    async fn run_unseen(&mut self, viewers: &mut mpsc::Receiver<Viewer>) -> Option<Viewer> {
        let mut next = std::pin::pin!(timeout(TERMINAL_PATIENCE, viewers.recv()));
        loop {
            tokio::select! {
                viewer = &mut next => return viewer.ok()?,
                read = self.read(), if self.exit_status.is_none() => drop(read.ok()?),
            }
        }
    }

    async fn read(&mut self) -> Result<Option<Vec<u8>>> {
        match self.events.next().await? {
            Event::Exited(status) => self.exit_status = Some(status),
            Event::Stdout(bytes) => {
                self.length += bytes.len() as u64;
                self.recent.extend(&bytes);
                self.recent.drain(..self.recent.len().saturating_sub(RECENT_BYTES));
                return Ok(Some(bytes));
            }
            _ => bail!("the guest answered out of turn"),
        }
        Ok(None)
    }
}
