//! Bounded queues of lines, and their readers.

use std::collections::VecDeque;
use std::sync::Arc;

use bstr::ByteSlice;
use parking_lot::Mutex;
use tokio::sync::mpsc;

/// How far a reader may fall behind.
const MAX_UNREAD_BYTES: usize = 1 << 20;

/// The newest whole lines that fit in a limit.
pub struct Backlog {
    text: VecDeque<u8>,
    limit: usize,
    missed_bytes: usize,
}

impl Backlog {
    pub fn new(limit: usize) -> Self {
        Self { text: VecDeque::new(), limit, missed_bytes: 0 }
    }

    /// Each of `lines` ends with a newline, and together they are within the limit.
    pub fn push(&mut self, lines: &str) {
        if let Some(excess) = (self.text.len() + lines.len()).checked_sub(self.limit + 1) {
            let kept = self.text.iter().skip(excess).position(|&byte| byte == b'\n');
            let dropped = kept.map_or(self.text.len(), |end| excess + end + 1);
            self.text.drain(..dropped);
            self.missed_bytes += dropped;
        }
        self.text.extend(lines.as_bytes());
    }

    pub fn text(&mut self) -> String {
        self.text.make_contiguous().to_str_lossy().into_owned()
    }
}

/// A VM's output, as printable lines.
pub struct Lines {
    unread: Arc<Mutex<Backlog>>,
    bell: mpsc::Receiver<()>,
}

/// The writing end of a `Lines`, which ends when all of these are dropped.
#[derive(Clone)]
pub struct Reader {
    unread: Arc<Mutex<Backlog>>,
    bell: mpsc::Sender<()>,
}

impl Lines {
    pub(crate) fn channel() -> (Reader, Self) {
        let unread = Arc::new(Mutex::new(Backlog::new(MAX_UNREAD_BYTES)));
        let (ringer, bell) = mpsc::channel(1);
        (Reader { unread: unread.clone(), bell: ringer }, Self { unread, bell })
    }

    /// At least one line, or `None` at the end. Cancelling it loses nothing.
    pub async fn next(&mut self) -> Option<Vec<String>> {
        loop {
            self.bell.recv().await?;
            let mut unread = std::mem::replace(&mut *self.unread.lock(), Backlog::new(MAX_UNREAD_BYTES));
            let missed = unread.missed_bytes;
            let notice =
                (missed > 0).then(|| format!("[grapnel: {missed} bytes came too fast, and were skipped]"));
            let lines: Vec<_> = notice.into_iter().chain(unread.text().lines().map(String::from)).collect();
            if !lines.is_empty() {
                return Some(lines);
            }
        }
    }
}

impl Reader {
    pub fn send(&self, lines: &str) {
        self.unread.lock().push(lines);
        // If this fails, the bell has rung already, or nobody listens.
        let _ = self.bell.try_send(());
    }

    pub fn has_left(&self) -> bool {
        self.bell.is_closed()
    }
}
