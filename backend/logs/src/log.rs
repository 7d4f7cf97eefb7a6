//! One VM's output and failures.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Weak, mpsc};
use std::time::SystemTime;

use parking_lot::Mutex;

use crate::board::{Board, Written};
use crate::follower::Threads;
use crate::outlet::{Outlet, Request};
use crate::recognise::{Event, Form, Opening};
use crate::stream::Stream;
use crate::{Failure, Lines, Pattern, Source, files, journal};

/// Following ends when the last clone is dropped, after what is left has been read.
#[derive(Clone)]
pub struct Log(Arc<Followed>);

struct Followed {
    threads: Arc<Threads>,
    board: Arc<Board>,
    from_files: Arc<Outlet>,
    from_journal: Arc<Outlet>,
    from_feeders: Arc<Outlet>,
    /// They are kept here so that a feeder does not prolong the following.
    fed_streams: Mutex<HashMap<u64, Stream>>,
    feeders_made: AtomicU64,
    has_source: AtomicBool,
    uses_journal: AtomicBool,
}

impl Log {
    pub(crate) fn new(threads: Arc<Threads>, board: Board) -> Self {
        let (board, clock) = (Arc::new(board), threads.clock.clone());
        Self(Arc::new(Followed {
            from_files: Outlet::new(board.clone(), clock.clone()),
            from_journal: Outlet::new(board.clone(), clock.clone()),
            from_feeders: Outlet::with_tail(Some((board.clone(), clock))),
            threads,
            board,
            fed_streams: Mutex::default(),
            feeders_made: AtomicU64::new(0),
            has_source: AtomicBool::new(false),
            uses_journal: AtomicBool::new(false),
        }))
    }

    /// The channel closes when the tails have been read. A source that is given twice is followed once.
    pub(crate) fn start_adding(&self, sources: Vec<Source>) -> mpsc::Receiver<()> {
        let (done, finished) = mpsc::channel();
        let Followed { threads, from_files, from_journal, has_source, uses_journal, .. } = &*self.0;
        for source in sources {
            has_source.store(true, Ordering::Relaxed);
            if let Source::Journal { field, value } = source {
                uses_journal.store(true, Ordering::Relaxed);
                threads.journal.send(journal::Command::Add(from_journal.clone(), field, value, done.clone()));
            } else {
                threads.files.send(files::Command::Add(from_files.clone(), source, done.clone()));
            }
        }
        finished
    }

    /// Whether it has a source, or has been fed.
    pub fn has_source(&self) -> bool {
        self.0.has_source.load(Ordering::Relaxed)
    }

    /// The groups that have neither aged out nor been dismissed, newest first.
    pub fn failures(&self) -> Vec<Arc<Failure>> {
        self.0.board.failures()
    }

    /// Dismisses one group or all, until their next repeat. Returns false if there is no such.
    pub fn dismiss(&self, id: Option<&str>) -> bool {
        self.0.board.dismiss(id)
    }

    /// Records `text` as one failure, whatever it looks like.
    pub fn report(&self, text: &str) {
        let (event, board) = (Event::reported(text), &self.0.board);
        let claimed = event.text().lines().flat_map(|line| board.claim(line, Written::Now)).collect();
        board.post(Failure::new(&event, SystemTime::now()), Written::Now, None, claimed);
    }

    pub fn feeder(&self) -> Feeder {
        let id = self.0.feeders_made.fetch_add(1, Ordering::Relaxed);
        self.0.fed_streams.lock().insert(id, Stream::new(&self.0.from_feeders));
        self.0.has_source.store(true, Ordering::Relaxed);
        Feeder { log: Arc::downgrade(&self.0), id }
    }

    /// The recent tail of each source and, with `follow`, every later line until following ends.
    pub async fn lines(&self, follow: bool) -> Lines {
        let (lines, mut served) = self.request_lines(follow);
        served.recv().await;
        lines
    }

    fn request_lines(&self, follow: bool) -> (Lines, tokio::sync::mpsc::Receiver<()>) {
        let (reader, lines) = Lines::channel();
        let (_served, served) = tokio::sync::mpsc::channel(1);
        let request = Request { reader, follow, _served };
        let Followed { threads, from_files, from_journal, from_feeders, uses_journal, .. } = &*self.0;
        from_feeders.admit(&request);
        // The journal's thread may be busy with a slow query for another VM.
        if uses_journal.load(Ordering::Relaxed) {
            threads.journal.send(journal::Command::Read(from_journal.clone(), request.clone()));
        } else {
            from_journal.admit(&request);
        }
        threads.files.send(files::Command::Read(from_files.clone(), request));
        (lines, served)
    }

    /// The next failure or, with `pattern`, the failure of the next line that matches it. With
    /// `include_past`, the recent tail counts too. `None` if following ends first.
    ///
    /// The wait begins with this call, not with the first poll.
    pub fn next_failure(
        &self,
        pattern: Option<Pattern>,
        include_past: bool,
    ) -> impl Future<Output = Option<Arc<Failure>>> + Send + 'static + use<> {
        let since = if include_past { SystemTime::UNIX_EPOCH } else { SystemTime::now() };
        let mut next = self.0.board.wait(pattern.clone(), since);
        let known = include_past.then(|| self.0.board.find_failure(pattern.as_ref())).flatten();
        let search = pattern.filter(|_| include_past && known.is_none());
        let search = search.map(|pattern| (pattern, self.request_lines(false).0));
        let board = Arc::downgrade(&self.0.board);
        async move {
            if let Some((pattern, tail)) = search
                && let Some((line, at)) = last_match(&pattern, tail).await
            {
                // The line may also have been read since this call.
                next.close();
                return next.try_recv().ok().or_else(|| record_match(&board, &pattern, &line, at));
            }
            if known.is_some() { known } else { next.await.ok() }
        }
    }
}

async fn last_match(pattern: &Pattern, mut tail: Lines) -> Option<(String, usize)> {
    let mut found = None;
    while let Some(lines) = tail.next().await {
        found = lines
            .into_iter()
            .rev()
            .find_map(|line| pattern.find(line.trim_end()).map(|at| (line, at)))
            .or(found);
    }
    found
}

fn record_match(board: &Weak<Board>, pattern: &Pattern, line: &str, at: usize) -> Option<Arc<Failure>> {
    let failure = Failure::new(&Event::open(line, Opening { form: Form::Matched, at }), SystemTime::now());
    let Some(board) = board.upgrade() else { return Some(failure.into()) };
    let post = || board.post(failure, Written::Now, None, Vec::new()).map(|receipt| receipt.group);
    board.find_failure(Some(pattern)).or_else(post)
}

impl Drop for Followed {
    fn drop(&mut self) {
        self.threads.files.send(files::Command::End(self.from_files.clone()));
        if *self.uses_journal.get_mut() {
            self.threads.journal.send(journal::Command::End(self.from_journal.clone()));
        }
    }
}

/// Takes plain output that a platform pipes to us. Dropping it ends the last line and event.
pub struct Feeder {
    log: Weak<Followed>,
    id: u64,
}

impl Feeder {
    /// Scans `bytes` on the caller's thread. Does nothing once following has ended.
    pub fn write(&mut self, bytes: &[u8]) {
        let stream = self.log.upgrade().and_then(|log| log.fed_streams.lock().get(&self.id).cloned());
        if let Some(stream) = stream {
            stream.write(bytes, Written::Now);
        }
    }
}

impl Drop for Feeder {
    fn drop(&mut self) {
        // The clock may hold the stream for a moment longer.
        if let Some(stream) = self.log.upgrade().and_then(|log| log.fed_streams.lock().remove(&self.id)) {
            stream.interrupt();
        }
    }
}
