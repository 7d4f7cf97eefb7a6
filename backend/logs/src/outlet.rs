//! Where streams deliver their lines.
//!
//! A VM has one outlet for its files, one for the journal and one for feeders. Each of those can
//! then send a new reader its tail and admit it in one step, so no line is lost or sent twice.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::mpsc;

use crate::board::Board;
use crate::clock::Clock;
use crate::lines::{Backlog, Reader};

/// How much of a source's past is read.
pub const TAIL_BYTES: usize = 64 << 10;

pub struct Outlet {
    /// Absent if only the lines are wanted.
    pub detection: Option<(Arc<Board>, Clock)>,
    audience: Mutex<Audience>,
}

struct Audience {
    readers: Vec<Reader>,
    tail: Option<Backlog>,
}

/// Somebody's request for lines.
#[derive(Clone)]
pub struct Request {
    pub reader: Reader,
    pub follow: bool,
    /// Dropped when the tail has been sent.
    pub _served: mpsc::Sender<()>,
}

/// Tells whoever waits for some work that it is done, by being dropped.
pub type Done = std::sync::mpsc::Sender<()>;

impl Request {
    /// Sends the tail of a log, which `replay` decodes anew into the outlet that it is given. It
    /// returns its decoder.
    pub fn send_tail<T>(&self, replay: impl FnOnce(&Arc<Outlet>) -> T) {
        let transcript = Outlet::with_tail(None);
        let decoder = replay(&transcript);
        // Dropping the decoder ends an unfinished line, which a follower will get once it is whole.
        let _unfinished = self.follow.then_some(decoder);
        transcript.admit(&Self { follow: false, ..self.clone() });
    }
}

impl Outlet {
    pub fn new(board: Arc<Board>, clock: Clock) -> Arc<Self> {
        let audience = Audience { readers: Vec::new(), tail: None };
        Arc::new(Self { detection: Some((board, clock)), audience: audience.into() })
    }

    /// One that keeps its recent lines, for output that cannot be read again.
    pub fn with_tail(detection: Option<(Arc<Board>, Clock)>) -> Arc<Self> {
        let audience = Audience { readers: Vec::new(), tail: Some(Backlog::new(TAIL_BYTES)) };
        Arc::new(Self { detection, audience: audience.into() })
    }

    pub fn admit(&self, request: &Request) {
        let mut audience = self.audience.lock();
        audience.readers.retain(|reader| !reader.has_left());
        if let Some(tail) = &mut audience.tail {
            request.reader.send(&tail.text());
        }
        if request.follow {
            audience.readers.push(request.reader.clone());
        }
    }

    /// Each of `lines` ends with a newline.
    pub fn deliver(&self, lines: &str) {
        let mut audience = self.audience.lock();
        audience.readers.retain(|reader| !reader.has_left());
        audience.readers.iter().for_each(|reader| reader.send(lines));
        if let Some(tail) = &mut audience.tail {
            tail.push(lines);
        }
    }
}
