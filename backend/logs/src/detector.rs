//! Finds the events in one stream's lines, and decides when to post them.
//!
//! Nothing marks the end of an event. So it is posted soon after it starts, and posted anew, in
//! place of that, if more of it arrives.

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use crate::Failure;
use crate::board::{Board, Waiter, Written};
use crate::groups::Receipt;
use crate::recognise::{self, Event, Fit, Form, Opening};

/// How long new lines of an event wait for others before they are posted.
const SETTLING: Duration = Duration::from_millis(30);
/// The silence after which nothing more is expected of a line or an event.
pub const PATIENCE: Duration = Duration::from_millis(1500);

pub struct Detector {
    board: Arc<Board>,
    current: Option<Box<Current>>,
    /// The current overlong line began with a level, so later ones are part of its message.
    has_level: bool,
}

struct Current {
    event: Event,
    written: Written,
    last_written: Written,
    time: SystemTime,
    waiters: Vec<Waiter>,
    receipt: Option<Receipt>,
    unposted_since: Option<Instant>,
    last_line: Instant,
}

impl Detector {
    pub fn new(board: Arc<Board>) -> Self {
        Self { board, current: None, has_level: false }
    }

    /// Examines only the lines that hold a clue, match a pattern or may continue an event.
    pub fn lines(&mut self, text: &str, written: Written) {
        let has_patterns = self.board.has_patterns();
        let mut clue = recognise::find_clue(text, 0);
        let mut start = 0;
        for end in memchr::memchr_iter(b'\n', text.as_bytes()) {
            if clue.is_none() && self.current.is_none() && !has_patterns {
                return;
            }
            let line = &text[std::mem::replace(&mut start, end + 1)..end];
            let mut opening = None;
            if clue.is_some_and(|clue| clue < end) {
                opening = recognise::opening(line.trim_end());
                clue = recognise::find_clue(text, end);
            }
            if has_patterns && opening.is_none() {
                opening = self.match_patterns(line.trim_end(), written);
            }
            if opening.is_some() || self.current.is_some() {
                self.line(line.trim_end(), opening, written);
            }
        }
    }

    /// Examines a part of an overlong line, for a failure that starts in its first `own` bytes.
    pub fn window(&mut self, text: &str, own: usize, first: bool, written: Written) -> bool {
        if first {
            let head = &text[..text.floor_char_boundary(own)];
            self.has_level = recognise::has_level(head);
            let opening = recognise::opening(head);
            self.line(head, opening, written);
            if opening.is_some() {
                return true;
            }
        }
        let buried = recognise::buried_opening(text, self.has_level);
        let opening = buried.or_else(|| self.match_patterns(text, written));
        let Some(opening) = opening.filter(|opening| opening.at < own) else { return false };
        if opening.form == Form::Matched {
            self.line(text, Some(opening), written);
        } else {
            self.line(text[opening.at..].trim_end(), Some(Opening { at: 0, ..opening }), written);
        }
        true
    }

    /// Takes a line whose end is overdue, if it is a failure as it stands.
    pub fn unfinished(&mut self, line: &str, overlong: bool, written: Written) -> bool {
        if overlong {
            return self.window(line, line.len(), false, written);
        }
        let line = line.trim_end();
        let opening = recognise::opening(line).or_else(|| self.match_patterns(line, written));
        if opening.is_some() {
            self.line(line, opening, written);
        }
        opening.is_some()
    }

    fn match_patterns(&self, line: &str, written: Written) -> Option<Opening> {
        self.board.find_pattern(line, written).map(|at| Opening { form: Form::Matched, at })
    }

    fn line(&mut self, line: &str, opening: Option<Opening>, written: Written) {
        if self.current.as_ref().is_some_and(|current| current.ended_before(written)) {
            self.close();
        }
        match self.current.as_mut().map(|current| current.event.offer(line, opening)) {
            Some(Fit::Part) => {}
            Some(Fit::Undecided) => return,
            Some(Fit::Foreign) | None => {
                self.close();
                self.current = opening.map(|opening| {
                    Box::new(Current {
                        event: Event::open(line, opening),
                        written,
                        last_written: written,
                        time: written.time(),
                        waiters: Vec::new(),
                        receipt: None,
                        unposted_since: None,
                        last_line: Instant::now(),
                    })
                });
            }
        }
        if let Some(current) = &mut self.current {
            current.waiters.extend(self.board.claim(line, written));
            (current.last_line, current.last_written) = (Instant::now(), written);
            current.unposted_since.get_or_insert(current.last_line);
        }
    }

    /// Does what is due, and returns when there will next be something to do.
    pub fn advance(&mut self, is_mid_line: bool) -> Option<Instant> {
        let current = self.current.as_mut()?;
        let now = Instant::now();
        let end = current.last_line + if is_mid_line { 4 * PATIENCE } else { PATIENCE };
        if end <= now {
            self.close();
            return None;
        }
        match current.unposted_since.filter(|_| current.event.has_headline()) {
            Some(since) if now < since + SETTLING => return Some(since + SETTLING),
            _ => self.settle(),
        }
        Some(end)
    }

    pub fn settle(&mut self) {
        if let Some(current) = self.current.as_mut().filter(|current| current.event.has_headline()) {
            current.post(&self.board);
        }
    }

    pub fn close(&mut self) {
        if let Some(mut current) = self.current.take()
            && (current.event.is_failure() || current.is_wanted(&self.board))
        {
            current.post(&self.board);
        }
    }
}

impl Current {
    /// A log's past is read at once, so its silences show only in its times.
    fn ended_before(&self, written: Written) -> bool {
        matches!(self.last_written, Written::Earlier(last) if last + PATIENCE < written.time())
    }

    fn is_wanted(&self, board: &Board) -> bool {
        !self.waiters.is_empty() || board.find_pattern(self.event.headline(), self.written).is_some()
    }

    fn post(&mut self, board: &Board) {
        if self.unposted_since.take().is_some() {
            let failure = Failure::new(&self.event, self.time);
            let waiters = std::mem::take(&mut self.waiters);
            self.receipt = board.post(failure, self.written, self.receipt.take(), waiters);
        }
    }
}
