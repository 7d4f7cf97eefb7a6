//! The thread that follows all log files. It sleeps until inotify or a command wakes it.

mod engine;
mod input;
mod place;
mod series;
mod tail;
mod watches;

use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::mpsc::{self, Sender};
use std::{io, thread};

use engine::Engine;
use rustix::event::{EventfdFlags, eventfd};
pub use series::Series;
pub use tail::Tail;

use crate::Source;
use crate::outlet::{Done, Outlet, Request};

/// The most that is read at once.
pub const BUFFER_BYTES: usize = 128 << 10;

/// A VM is named by its outlet.
pub enum Command {
    Add(Arc<Outlet>, Source, Done),
    Read(Arc<Outlet>, Request),
    End(Arc<Outlet>),
    Stop,
}

/// The thread ends when this is dropped.
pub struct Files {
    commands: Sender<Command>,
    doorbell: Arc<OwnedFd>,
}

impl Files {
    pub fn start() -> io::Result<Self> {
        let inotify = watches::new_inotify()?;
        let doorbell = Arc::new(eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?);
        let (commands, inbox) = mpsc::channel();
        let bell = doorbell.clone();
        thread::Builder::new()
            .name("log-files".into())
            .spawn(move || Engine::new(inotify).run(&inbox, &bell))?;
        Ok(Self { commands, doorbell })
    }

    pub fn send(&self, command: Command) {
        // The thread outlives this sender, and a full counter wakes it as well.
        let _ = self.commands.send(command);
        let _ = rustix::io::write(&self.doorbell, &1u64.to_ne_bytes());
    }
}

impl Drop for Files {
    fn drop(&mut self) {
        self.send(Command::Stop);
    }
}
