//! The server's end of the channel: many streams, each with flow control of its own.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard};

use anyhow::{Context, Result, anyhow, bail, ensure};
use grapnel_wire::{
    Action, CHUNKS_PER_ACKNOWLEDGEMENT, Event, MAX_CHUNK, MAX_STREAMS, Receipts, StreamId, ToAgent, WINDOW,
    encode,
};
use tokio::io::{AsyncWrite, AsyncWriteExt};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, watch};

const BROKEN_FLOW: &str = "the guest has broken the channel's flow control";
const MAX_LARGE_FRAMES: usize = 16;
/// Far more than all streams together can be owed.
const MAX_FRAMES: usize = 1 << 16;

/// A large one holds its room in the outbox until it is written.
type Frame = (Vec<u8>, Option<OwnedSemaphorePermit>);

pub struct Channel {
    outbox: mpsc::Sender<Frame>,
    /// Bounds the large frames in the outbox, whatever the guest acknowledges.
    room: Arc<Semaphore>,
    /// Apart from that, since the reader of the channel must never wait for its writer.
    image_room: Arc<Semaphore>,
    paused: watch::Sender<bool>,
    streams: Mutex<Streams>,
    /// The number of open streams.
    busy: watch::Sender<usize>,
}

#[derive(Default)]
struct Streams {
    last_id: StreamId,
    open: HashMap<StreamId, Stream>,
    /// Why the channel has closed.
    end: Option<String>,
}

struct Stream {
    events: mpsc::Sender<Event>,
    credit: Arc<Semaphore>,
    /// Whether its last event has come.
    ended: bool,
}

impl Drop for Stream {
    fn drop(&mut self) {
        self.credit.close();
    }
}

impl Channel {
    pub(crate) fn new(mut socket: impl AsyncWrite + Unpin + Send + 'static) -> Arc<Self> {
        let (outbox, mut frames) = mpsc::channel::<Frame>(MAX_FRAMES);
        tokio::spawn(async move {
            while let Some((frame, _room)) = frames.recv().await {
                if socket.write_all(&frame).await.is_err() {
                    break;
                }
            }
        });
        Arc::new(Self {
            outbox,
            room: Arc::new(Semaphore::new(MAX_LARGE_FRAMES)),
            image_room: Arc::new(Semaphore::new(2)),
            paused: watch::Sender::new(false),
            streams: Mutex::default(),
            busy: watch::Sender::new(0),
        })
    }

    /// Starts a stream with `request`. Dropping its events hangs it up.
    pub fn open(self: &Arc<Self>, request: Action) -> Result<(Sender, Events)> {
        let mut streams = self.streams();
        if let Some(end) = &streams.end {
            bail!("{end}");
        }
        ensure!(
            streams.open.len() < MAX_STREAMS,
            "{MAX_STREAMS} commands are running in this VM already; end some first"
        );
        streams.last_id = streams.last_id.wrapping_add(1);
        let id = streams.last_id;
        self.send(id, request)?;
        // A window of chunks, and the event that ends the stream.
        let (events, receiver) = mpsc::channel(WINDOW as usize + 1);
        let credit = Arc::new(Semaphore::new(WINDOW as usize));
        streams.open.insert(id, Stream { events, credit: credit.clone(), ended: false });
        self.busy.send_replace(streams.open.len());
        let sender = Sender { channel: self.clone(), id, credit };
        Ok((sender, Events { channel: self.clone(), id, receiver, receipts: Receipts::default() }))
    }

    pub(crate) fn busy(&self) -> watch::Receiver<usize> {
        self.busy.subscribe()
    }

    pub(crate) fn deliver(&self, id: StreamId, event: Event) -> Result<()> {
        let mut streams = self.streams();
        // Events may cross with our hanging up.
        let Some(stream) = streams.open.get_mut(&id) else { return Ok(()) };
        let is_last = matches!(event, Event::Exited(_) | Event::Processes(_) | Event::Refused(_));
        let within_limits = match event {
            _ if std::mem::replace(&mut stream.ended, is_last) => false,
            Event::Acknowledge => {
                stream.credit.add_permits(CHUNKS_PER_ACKNOWLEDGEMENT as usize);
                stream.credit.available_permits() <= WINDOW as usize
            }
            Event::Stdout(ref bytes) | Event::Stderr(ref bytes) if bytes.len() > MAX_CHUNK => false,
            event => stream.events.try_send(event).is_ok(),
        };
        ensure!(within_limits, BROKEN_FLOW);
        Ok(())
    }

    /// Ends every stream with this reason, unless the channel has closed already.
    pub(crate) fn close(&self, reason: &str) {
        let mut streams = self.streams();
        streams.end.get_or_insert_with(|| reason.to_owned());
        streams.open.clear();
    }

    pub(crate) fn end(&self) -> Option<String> {
        self.streams().end.clone()
    }

    /// Tells whether the VM is paused, as far as we have noticed.
    pub fn paused(&self) -> watch::Receiver<bool> {
        self.paused.subscribe()
    }

    pub(crate) fn set_paused(&self, paused: bool) {
        self.paused.send_replace(paused);
    }

    /// An honest guest asks for one block at a time.
    pub(crate) fn send_image_block(&self, block: Vec<u8>) -> Result<()> {
        let room = self.image_room.clone().try_acquire_owned().ok().context(BROKEN_FLOW)?;
        self.post(0, Action::ImageBlock(block), Some(room))
    }

    async fn send_large(&self, id: StreamId, action: Action) -> Result<()> {
        let room = self.room.clone().acquire_owned().await?;
        self.post(id, action, Some(room))
    }

    fn send(&self, id: StreamId, action: Action) -> Result<()> {
        self.post(id, action, None)
    }

    fn post(&self, id: StreamId, action: Action, room: Option<OwnedSemaphorePermit>) -> Result<()> {
        // If the socket has closed, the streams soon learn why.
        let posted = self.outbox.try_send((encode(&ToAgent(id, action))?, room));
        ensure!(
            !matches!(posted, Err(mpsc::error::TrySendError::Full(_))),
            "the guest has stopped reading the channel"
        );
        Ok(())
    }

    fn streams(&self) -> MutexGuard<'_, Streams> {
        self.streams.lock().expect("nothing panics while holding the streams")
    }
}

pub struct Sender {
    channel: Arc<Channel>,
    id: StreamId,
    credit: Arc<Semaphore>,
}

impl Sender {
    /// Waits while the command is slow to read. Does nothing once the stream has ended.
    pub async fn send(&self, action: Action) -> Result<()> {
        let Action::Input(bytes) = action else { return self.channel.send(self.id, action) };
        for chunk in bytes.chunks(MAX_CHUNK) {
            let Ok(permit) = self.credit.acquire().await else { break };
            permit.forget();
            self.channel.send_large(self.id, Action::Input(chunk.to_vec())).await?;
        }
        Ok(())
    }
}

pub struct Events {
    channel: Arc<Channel>,
    id: StreamId,
    receiver: mpsc::Receiver<Event>,
    receipts: Receipts,
}

impl Events {
    /// A refusal, or the end of the attachment, is an error.
    pub async fn next(&mut self) -> Result<Event> {
        match self.receiver.recv().await {
            None => Err(anyhow!(self.channel.end().unwrap_or_default())),
            Some(Event::Refused(reason)) => Err(anyhow!(grapnel_wire::printable(&reason))),
            Some(event) => {
                if self.receipts.note() {
                    self.channel.send(self.id, Action::Acknowledge)?;
                }
                Ok(event)
            }
        }
    }
}

impl Drop for Events {
    fn drop(&mut self) {
        let mut streams = self.channel.streams();
        streams.open.remove(&self.id);
        self.channel.busy.send_replace(streams.open.len());
        let _ = self.channel.send(self.id, Action::HangUp);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_flood_is_refused_and_a_stalled_stream_holds_up_no_other() {
        let channel = Channel::new(tokio::io::sink());
        let (_, _stalled) = channel.open(Action::ListProcesses).unwrap();
        let (_, mut lively) = channel.open(Action::ListProcesses).unwrap();
        let accepted = (0..100).take_while(|_| channel.deliver(1, Event::Stdout(vec![0])).is_ok()).count();
        assert_eq!(accepted, WINDOW as usize + 1);
        assert!(channel.deliver(2, Event::Stdout(vec![0; MAX_CHUNK + 1])).is_err());
        assert!(channel.deliver(2, Event::Acknowledge).is_err());
        channel.deliver(2, Event::Exited(3)).unwrap();
        assert_eq!(lively.next().await.unwrap(), Event::Exited(3));
    }

    #[tokio::test]
    async fn streams_end_with_the_first_reason() {
        let channel = Channel::new(tokio::io::sink());
        let (sender, mut events) = channel.open(Action::ListProcesses).unwrap();
        channel.close("the VM has exited");
        channel.close("detached");
        sender.send(Action::Input(vec![0; 100 * MAX_CHUNK])).await.unwrap();
        assert_eq!(events.next().await.unwrap_err().to_string(), "the VM has exited");
        assert!(channel.open(Action::ListProcesses).is_err());
    }
}
