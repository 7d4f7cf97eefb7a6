//! Follows the journal with one `journalctl` for all VMs, while any of them needs it.
//!
//! It has a thread of its own, because queries for past entries can be slow.

mod journalctl;
mod process;
mod subscription;

use std::process::ChildStdout;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender, SyncSender};
use std::time::{Duration, Instant, SystemTime};
use std::{io, thread};

use journalctl::{Entry, Journalctl, read_entries};
use subscription::Subscription;

use crate::outlet::{Done, Outlet, Request};

/// How long after `journalctl` has ended by itself it is started again.
const RESTART_DELAY: Duration = Duration::from_secs(2);
/// How many entries may wait for the thread.
const MAX_QUEUED: usize = 16;

/// A VM is named by its outlet.
pub enum Command {
    Add(Arc<Outlet>, &'static str, String, Done),
    Read(Arc<Outlet>, Request),
    End(Arc<Outlet>),
}

enum Message {
    Command(Command),
    /// The child with this number has printed something, or has ended.
    Output(u64),
    Stop,
}

/// The thread ends when this is dropped.
pub struct Journal(Sender<Message>);

impl Journal {
    pub fn start() -> io::Result<Self> {
        let (sender, messages) = mpsc::channel();
        let (subscriptions, child, children_started, restart, read_until) = Default::default();
        let worker =
            Worker { sender: sender.clone(), subscriptions, child, children_started, restart, read_until };
        thread::Builder::new().name("log-journal".into()).spawn(move || worker.run(&messages))?;
        Ok(Self(sender))
    }

    pub fn send(&self, command: Command) {
        // The thread outlives this sender.
        let _ = self.0.send(Message::Command(command));
    }
}

impl Drop for Journal {
    fn drop(&mut self) {
        let _ = self.0.send(Message::Stop);
    }
}

struct Worker {
    sender: Sender<Message>,
    subscriptions: Vec<Subscription>,
    child: Option<(Journalctl, Receiver<Entry>)>,
    children_started: u64,
    restart: Option<Instant>,
    /// The journal's time, in microseconds, at which a new child has to start.
    read_until: u64,
}

impl Worker {
    fn run(mut self, messages: &Receiver<Message>) {
        loop {
            let wait =
                self.restart.map_or(Duration::MAX, |time| time.saturating_duration_since(Instant::now()));
            match messages.recv_timeout(wait) {
                Ok(Message::Command(command)) => self.obey(command),
                Ok(Message::Output(child)) if child == self.children_started => self.take_output(),
                Ok(Message::Output(_)) => {}
                Err(RecvTimeoutError::Timeout) => self.start_child(),
                Ok(Message::Stop) | Err(RecvTimeoutError::Disconnected) => return,
            }
        }
    }

    fn obey(&mut self, command: Command) {
        match command {
            Command::Add(outlet, field, value, _done) => {
                if self.subscriptions.is_empty() {
                    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
                    self.read_until = now.as_secs() * 1_000_000;
                    self.start_child();
                }
                if !self.subscriptions_of(&outlet).any(|known| known.field == field && known.value == value) {
                    self.subscriptions.push(Subscription::new(outlet, field, value));
                }
            }
            Command::Read(outlet, request) => {
                self.subscriptions_of(&outlet).for_each(|subscription| subscription.send_tail(&request));
                outlet.admit(&request);
            }
            Command::End(outlet) => {
                let ended = self.subscriptions.extract_if(.., |known| Arc::ptr_eq(&known.outlet, &outlet));
                ended.for_each(Subscription::finish);
                if self.subscriptions.is_empty() {
                    (self.child, self.restart) = (None, None);
                }
            }
        }
    }

    fn subscriptions_of(&self, outlet: &Arc<Outlet>) -> impl Iterator<Item = &Subscription> {
        self.subscriptions.iter().filter(|subscription| Arc::ptr_eq(&subscription.outlet, outlet))
    }

    fn start_child(&mut self) {
        self.restart = None;
        self.children_started += 1;
        self.subscriptions.iter_mut().for_each(Subscription::rewind);
        let (queue, entries) = mpsc::sync_channel(MAX_QUEUED);
        let (sender, number) = (self.sender.clone(), self.children_started);
        let started = Journalctl::follow(self.read_until).and_then(|(child, output)| {
            thread::Builder::new()
                .name("journalctl".into())
                .spawn(move || relay(output, queue, &sender, number))?;
            Ok((child, entries))
        });
        self.child = started.inspect_err(|error| tracing::warn!("cannot run journalctl: {error}")).ok();
    }

    fn take_output(&mut self) {
        let Some((_, entries)) = &self.child else { return };
        if let Ok(entry) = entries.try_recv() {
            self.read_until = entry.position.micros;
            self.subscriptions.iter_mut().for_each(|subscription| subscription.offer(&entry));
        } else {
            (self.child, self.restart) = (None, Some(Instant::now() + RESTART_DELAY));
        }
    }
}

/// Announces each entry, and then the end. The queue's bound keeps a flood in the child's pipe.
fn relay(output: ChildStdout, queue: SyncSender<Entry>, worker: &Sender<Message>, child: u64) {
    // Sending fails only once the child is no longer wanted.
    read_entries(output, |entry| {
        let _ = queue.send(entry);
        let _ = worker.send(Message::Output(child));
    });
    let _ = worker.send(Message::Output(child));
}
