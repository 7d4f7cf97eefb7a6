//! What all of a backend's logs share.

use std::io;
use std::sync::Arc;

use tokio::sync::watch;

use crate::board::Board;
use crate::clock::Clock;
use crate::files::Files;
use crate::journal::Journal;
use crate::{Log, Pattern, Source};

pub struct Follower {
    threads: Arc<Threads>,
    patterns: Arc<[Pattern]>,
    changes: watch::Sender<()>,
}

/// They end when the follower and all its logs are dropped.
pub struct Threads {
    pub files: Files,
    pub journal: Journal,
    pub clock: Clock,
}

impl Follower {
    /// A line that matches one of `patterns` is a failure in any VM.
    pub fn start(patterns: Vec<Pattern>) -> io::Result<Self> {
        let threads = Threads { files: Files::start()?, journal: Journal::start()?, clock: Clock::start()? };
        Ok(Self { threads: threads.into(), patterns: patterns.into(), changes: watch::Sender::new(()) })
    }

    /// Follows one VM. Blocks until the failures in the recent tail of `sources` are known.
    pub fn follow(&self, sources: Vec<Source>) -> Log {
        let log = Log::new(self.threads.clone(), Board::new(self.patterns.clone(), self.changes.clone()));
        // Unlike tokio's `blocking_recv`, this is allowed on a runtime's thread.
        let _ = log.start_adding(sources).recv();
        log
    }

    /// Signals when the failures of some log have changed, other than by ageing out.
    pub fn changes(&self) -> watch::Receiver<()> {
        self.changes.subscribe()
    }
}
