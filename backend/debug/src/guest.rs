//! The way into the VM under debug.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use anyhow::Result;
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, LocalBoxFuture, Shared};
use tokio::io::{AsyncRead, AsyncWrite, DuplexStream, ReadBuf};

use crate::cores::SavedCore;

/// A process of the guest.
#[derive(Clone, Debug, Default)]
pub struct Process {
    /// As the guest's first PID namespace sees it.
    pub pid: u32,
    pub name: String,
    pub command: Vec<String>,
    /// The program's path in the process's own root.
    pub executable: String,
    /// Whether this looks like the VM's function. Several processes may.
    pub function: bool,
}

pub struct Overview {
    pub processes: Vec<Process>,
    /// The longest that the operator lets a function stay stopped.
    pub stop_limit: Option<Duration>,
}

/// Both calls attach to the VM if need be, and their errors are fit to show.
pub trait Guest {
    fn overview(&self) -> LocalBoxFuture<'_, Result<Overview>>;

    /// Runs `command` in the overlay; with `debuggee`, as a debugger of that process.
    fn spawn(&self, command: Vec<String>, debuggee: Option<u32>) -> LocalBoxFuture<'_, Result<Pipe>>;

    fn as_core(&self) -> Option<&SavedCore> {
        None
    }
}

/// Completes when a command has exited, with the cause if it failed.
pub type Exit = Shared<BoxFuture<'static, Result<(), String>>>;

/// A command's stdin and stdout. Shutting it down, or dropping it, ends the command's input. If the
/// command fails, reading ends in an error that says why.
pub struct Pipe {
    stream: DuplexStream,
    exit: Exit,
}

impl Pipe {
    pub fn new(
        stream: DuplexStream,
        exit: impl Future<Output = Result<(), String>> + Send + 'static,
    ) -> Self {
        Self { stream, exit: exit.boxed().shared() }
    }

    pub fn exit(&self) -> Exit {
        self.exit.clone()
    }
}

impl AsyncRead for Pipe {
    fn poll_read(mut self: Pin<&mut Self>, task: &mut Context, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        let room = buffer.remaining();
        ready!(Pin::new(&mut self.stream).poll_read(task, buffer))?;
        if room == 0 || buffer.remaining() < room {
            return Poll::Ready(Ok(()));
        }
        let outcome = ready!(self.exit.poll_unpin(task));
        // A future may not be polled past its end, but a stream may.
        self.exit = std::future::ready(outcome.clone()).boxed().shared();
        Poll::Ready(outcome.map_err(io::Error::other))
    }
}

impl AsyncWrite for Pipe {
    fn poll_write(mut self: Pin<&mut Self>, task: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(task, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, task: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(task)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, task: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(task)
    }
}
