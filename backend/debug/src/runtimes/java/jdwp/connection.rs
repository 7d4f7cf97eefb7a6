//! The connection to the JVM's JDWP agent. When it ends, the agent clears every breakpoint and
//! resumes every thread, so there is nothing for us to undo.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::fmt;
use std::io::ErrorKind;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use tokio::io::{AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::sync::{mpsc, oneshot};
use tokio::time::timeout;

use super::events::{COMPOSITE, EventSet};
use super::packet::{Command, Packet, Reader};
use crate::guest::Pipe;

const HANDSHAKE: &[u8; 14] = b"JDWP-Handshake";
const REPLY_LIMIT: Duration = Duration::from_secs(120);
/// Each holds a thread, so an honest JVM has few on their way.
const MAX_WAITING_EVENTS: usize = 10_000;
const MAX_EVENT_BYTES: usize = 16 << 10;
/// Bounds what its replies can cost us, however many we wait for or remember.
const MAX_RECEIVED: usize = 128 << 20;

/// The JVM's error code for a command.
#[derive(Debug, PartialEq)]
pub struct Refusal(pub u16);

pub const ABSENT_INFORMATION: Refusal = Refusal(101);
pub const NATIVE_METHOD: Refusal = Refusal(511);

impl std::error::Error for Refusal {}

impl fmt::Display for Refusal {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self.0 {
            10 => write!(out, "that thread has ended"),
            13 | 30 => write!(out, "that thread is running; pause it first"),
            20 => write!(out, "that object has been collected"),
            112 => write!(out, "the JVM is exiting"),
            code => write!(out, "the JVM answered with JDWP's error {code}"),
        }
    }
}

pub struct Jvm {
    outgoing: mpsc::UnboundedSender<Vec<u8>>,
    last_id: Cell<u32>,
    /// The bytes of the replies that we may still hold.
    pub received: Cell<usize>,
    waiting: RefCell<HashMap<u32, oneshot::Sender<Result<Reader, Refusal>>>>,
}

/// Carries the packets of a [`Jvm`].
pub struct Wire {
    pipe: Pipe,
    outgoing: mpsc::UnboundedReceiver<Vec<u8>>,
    events: mpsc::Sender<EventSet>,
}

pub async fn connect(mut pipe: Pipe) -> Result<(Jvm, Wire, mpsc::Receiver<EventSet>)> {
    let mut answer = [0; HANDSHAKE.len()];
    // If the usher has given up, reading says why.
    let _ = pipe.write_all(HANDSHAKE).await;
    let greeting = timeout(REPLY_LIMIT, pipe.read_exact(&mut answer)).await;
    match greeting.context("its JDWP agent did not answer; the JVM may be stopped")? {
        Err(error) if error.kind() != ErrorKind::UnexpectedEof => return Err(error.into()),
        _ => ensure!(
            answer == *HANDSHAKE,
            "its JDWP agent turned us away; its option allow= must admit loopback"
        ),
    }
    let ((sender, outgoing), (events, receiver)) =
        (mpsc::unbounded_channel(), mpsc::channel(MAX_WAITING_EVENTS));
    let jvm =
        Jvm { outgoing: sender, last_id: Cell::new(0), received: Cell::new(0), waiting: RefCell::default() };
    Ok((jvm, Wire { pipe, outgoing, events }, receiver))
}

impl Jvm {
    /// Calls may overlap. They are answered only while [`Wire::carry`] runs.
    pub async fn call(&self, command: Command) -> Result<Reader> {
        self.last_id.update(|id| id.wrapping_add(1));
        let (responder, reply) = oneshot::channel();
        self.waiting.borrow_mut().insert(self.last_id.get(), responder);
        // If the JVM is gone, `carry` says so.
        let _ = self.outgoing.send(command.finish(self.last_id.get()));
        let reply = timeout(REPLY_LIMIT, reply).await;
        Ok(reply.with_context(|| format!("the JVM did not answer within {REPLY_LIMIT:?}"))???)
    }
}

impl Wire {
    /// Returns only with an error.
    pub async fn carry(mut self, jvm: &Jvm) -> Result<()> {
        let (input, mut output) = tokio::io::split(self.pipe);
        let writing = async {
            while let Some(bytes) = self.outgoing.recv().await
                && output.write_all(&bytes).await.is_ok()
            {}
            std::future::pending().await
        };
        let reading = async {
            let mut input = BufReader::new(input);
            loop {
                match Packet::read(&mut input).await.map_err(explain_end)? {
                    Packet::Reply { id, error, body } => {
                        jvm.received.update(|bytes| bytes + body.len());
                        ensure!(jvm.received.get() <= MAX_RECEIVED, "the JVM floods us with replies");
                        let reply = if error == 0 { Ok(Reader::new(body)) } else { Err(Refusal(error)) };
                        jvm.waiting.borrow_mut().remove(&id).map(|responder| responder.send(reply));
                    }
                    Packet::Command { command, body } => {
                        ensure!(
                            command == COMPOSITE && body.len() <= MAX_EVENT_BYTES,
                            "the JVM sent a false event"
                        );
                        let events = EventSet::parse(&mut Reader::new(body))?;
                        ensure!(self.events.try_send(events).is_ok(), "the JVM floods us with events");
                    }
                }
            }
        };
        tokio::select! {
            never = writing => never,
            end = reading => end,
        }
    }
}

fn explain_end(error: anyhow::Error) -> anyhow::Error {
    match error.downcast_ref::<std::io::Error>() {
        Some(cause) if cause.kind() == ErrorKind::UnexpectedEof => anyhow!("the JVM has exited"),
        _ => error,
    }
}
