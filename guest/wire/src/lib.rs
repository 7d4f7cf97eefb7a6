//! The channel's messages. Many streams share the one channel, and each stream is one request.

mod dump;
mod entry;
mod facts;
mod frame;

pub use dump::{Piece, ThreadRegisters};
pub use entry::{Entry, Kind};
pub use facts::{Facts, USHER};
pub use frame::{Decoder, MAX_FRAME, encode};
use serde::{Deserialize, Serialize};

pub type StreamId = u32;

/// The most bytes in one chunk of input or output.
pub const MAX_CHUNK: usize = 32 << 10;
/// The chunks that a stream may have on their way in each direction, so that a stalled stream
/// takes bounded memory and holds up no other.
pub const WINDOW: u32 = 16;
/// An `Acknowledge` stands for this many chunks.
pub const CHUNKS_PER_ACKNOWLEDGEMENT: u32 = WINDOW / 2;
pub const IMAGE_BLOCK: u64 = 64 << 10;
pub const MAX_PROCESSES: usize = 8192;
pub const MAX_STREAMS: usize = 128;

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct ToAgent(pub StreamId, pub Action);

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub enum Action {
    ListProcesses,
    Run(Command),
    Input(#[serde(with = "serde_bytes")] Vec<u8>),
    EndInput,
    Resize(TerminalSize),
    Acknowledge,
    /// The client has gone.
    HangUp,
    /// Answers [`ToHost::ReadImage`], on no stream. It is short at the image's end.
    ImageBlock(#[serde(with = "serde_bytes")] Vec<u8>),
}

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Command {
    /// Empty for a login shell.
    pub arguments: Vec<Vec<u8>>,
    pub terminal: Option<Terminal>,
    /// The process whose container to join.
    pub container: Option<u32>,
    /// The process that the command debugs.
    pub debuggee: Option<u32>,
    /// The longest that it may keep a thread of that process stopped.
    pub stop_limit: Option<std::time::Duration>,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Terminal {
    pub size: TerminalSize,
    pub term: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct TerminalSize {
    pub rows: u16,
    pub columns: u16,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub enum ToHost {
    /// The agent's first message: the overlay is up, or why it is not.
    Started(Result<(), String>),
    Stream(StreamId, Event),
    /// Asks for the block of the tools image with this number, in a guest that cannot use the disk.
    ReadImage(u64),
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub enum Event {
    Stdout(#[serde(with = "serde_bytes")] Vec<u8>),
    Stderr(#[serde(with = "serde_bytes")] Vec<u8>),
    Acknowledge,
    /// Each of the rest ends its stream.
    Exited(u8),
    Processes(Vec<Process>),
    Refused(String),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Process {
    pub pid: u32,
    pub parent_pid: u32,
    pub uid: u32,
    pub name: String,
    /// Its arguments, each ended by a NUL.
    pub command: String,
    pub executable: String,
    pub function: bool,
    pub container: String,
    pub cpu_ms: u64,
    pub resident_kib: u64,
}

/// Counts the chunks that a receiver has passed on.
#[derive(Default)]
pub struct Receipts(u32);

impl Receipts {
    /// Notes one more chunk, and says whether an `Acknowledge` is now due.
    pub fn note(&mut self) -> bool {
        self.0 = (self.0 + 1) % CHUNKS_PER_ACKNOWLEDGEMENT;
        self.0 == 0
    }
}

/// Guest text, made safe for one line of a terminal or a log.
pub fn printable(text: &str) -> String {
    const LIMIT: usize = 1000;
    text.chars().take(LIMIT).map(|letter| if letter.is_control() { ' ' } else { letter }).collect()
}
