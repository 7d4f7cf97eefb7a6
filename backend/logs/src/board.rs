//! Where one VM's failures are posted, and who waits for the next.

use std::sync::Arc;
use std::time::SystemTime;

use parking_lot::Mutex;
use tokio::sync::{oneshot, watch};

use crate::groups::{Groups, Receipt};
use crate::{Failure, Pattern};

/// When output was written.
#[derive(Clone, Copy, PartialEq)]
pub enum Written {
    Now,
    /// It was in the log when we first looked.
    Earlier(SystemTime),
}

impl Written {
    pub fn time(self) -> SystemTime {
        match self {
            Self::Now => SystemTime::now(),
            Self::Earlier(time) => time.min(SystemTime::now()),
        }
    }
}

pub struct Waiter {
    pattern: Option<Pattern>,
    since: SystemTime,
    answer: oneshot::Sender<Arc<Failure>>,
}

impl Waiter {
    fn is_in_time_for(&self, written: Written) -> bool {
        !matches!(written, Written::Earlier(time) if time < self.since)
    }
}

/// Dropping it tells the waiters that following has ended.
pub struct Board {
    operator_patterns: Arc<[Pattern]>,
    changes: watch::Sender<()>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    groups: Groups,
    waiters: Vec<Waiter>,
    total: u64,
}

impl Board {
    pub fn new(operator_patterns: Arc<[Pattern]>, changes: watch::Sender<()>) -> Self {
        Self { operator_patterns, changes, state: Mutex::default() }
    }

    pub fn failures(&self) -> Vec<Arc<Failure>> {
        self.state.lock().groups.live().to_vec()
    }

    /// The newest failure, or the newest with a line that matches `pattern`.
    pub fn find_failure(&self, pattern: Option<&Pattern>) -> Option<Arc<Failure>> {
        self.failures().into_iter().find(|failure| {
            pattern.is_none_or(|pattern| failure.text.lines().any(|line| pattern.find(line).is_some()))
        })
    }

    /// How many events were ever posted.
    pub fn total(&self) -> u64 {
        self.state.lock().total
    }

    pub fn dismiss(&self, id: Option<&str>) -> bool {
        let found = self.state.lock().groups.dismiss(id);
        if found {
            self.changes.send_replace(());
        }
        found
    }

    pub fn wait(&self, pattern: Option<Pattern>, since: SystemTime) -> oneshot::Receiver<Arc<Failure>> {
        let (answer, receiver) = oneshot::channel();
        let waiters = &mut self.state.lock().waiters;
        waiters.retain(|waiter| !waiter.answer.is_closed());
        waiters.push(Waiter { pattern, since, answer });
        receiver
    }

    /// Where a pattern of the operator or of a waiter matches `line`.
    pub fn find_pattern(&self, line: &str, written: Written) -> Option<usize> {
        let state = self.state.lock();
        let waiters = state.waiters.iter();
        let waiting = waiters.filter(|waiter| waiter.is_in_time_for(written) && !waiter.answer.is_closed());
        let patterns = waiting.filter_map(|waiter| waiter.pattern.as_ref());
        self.operator_patterns.iter().chain(patterns).find_map(|pattern| pattern.find(line))
    }

    pub fn has_patterns(&self) -> bool {
        let is_waiting = |waiter: &Waiter| waiter.pattern.is_some() && !waiter.answer.is_closed();
        !self.operator_patterns.is_empty() || self.state.lock().waiters.iter().any(is_waiting)
    }

    /// Takes the waiters whose pattern matches `line`, to be answered with the event that it is in.
    pub fn claim(&self, line: &str, written: Written) -> Vec<Waiter> {
        let matches = |waiter: &mut Waiter| {
            waiter.is_in_time_for(written)
                && waiter.pattern.as_ref().is_some_and(|pattern| pattern.find(line).is_some())
        };
        self.state.lock().waiters.extract_if(.., matches).collect()
    }

    /// Counts `failure`, in place of an `earlier` and shorter version of the same event.
    pub fn post(
        &self,
        failure: Failure,
        written: Written,
        earlier: Option<Receipt>,
        mut claimed: Vec<Waiter>,
    ) -> Option<Receipt> {
        let mut state = self.state.lock();
        if !failure.is_live(SystemTime::now()) {
            state.waiters.append(&mut claimed);
            return None;
        }
        if let Some(earlier) = earlier {
            state.groups.undo(earlier);
        } else {
            state.total += 1;
            let wants_any = |waiter: &mut Waiter| waiter.pattern.is_none() && waiter.is_in_time_for(written);
            claimed.extend(state.waiters.extract_if(.., wants_any));
        }
        let receipt = state.groups.count(failure);
        drop(state);
        self.changes.send_replace(());
        for waiter in claimed {
            // The waiter may have given up.
            let _ = waiter.answer.send(receipt.group.clone());
        }
        Some(receipt)
    }
}
