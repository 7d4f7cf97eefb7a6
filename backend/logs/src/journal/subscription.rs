//! One VM's entries in the journal, each taken once although several queries may yield it.

use std::cmp::Ordering;
use std::sync::Arc;
use std::time::Duration;

use super::journalctl::{Entry, Journalctl, Position};
use super::process;
use crate::board::Written;
use crate::outlet::{Outlet, Request};
use crate::stream::Stream;

pub struct Subscription {
    pub outlet: Arc<Outlet>,
    pub field: &'static str,
    pub value: String,
    /// Entries from before this uptime are another process's.
    start: Option<Duration>,
    stream: Stream,
    last: Option<Position>,
    /// The entries now coming may start before `last`.
    rewound: bool,
}

impl Subscription {
    /// Reads the VM's past entries.
    pub fn new(outlet: Arc<Outlet>, field: &'static str, value: String) -> Self {
        let start = (field == "_PID").then(|| process::start_time(&value)).flatten();
        let (stream, mut last) = (Stream::new(&outlet), None);
        let new = Self { outlet, field, value, start, stream, last: None, rewound: true };
        new.recent(|entry| {
            new.stream.write(&entry.output(), Written::Earlier(entry.time()));
            last = Some(entry.position);
        });
        new.stream.settle();
        Self { last, ..new }
    }

    fn owns(&self, entry: &Entry) -> bool {
        entry.field(self.field) == Some(&self.value) && self.start <= entry.uptime()
    }

    fn recent(&self, mut each: impl FnMut(Entry)) {
        Journalctl::recent(self.field, &self.value, |entry| {
            if self.owns(&entry) {
                each(entry);
            }
        });
    }

    pub fn rewind(&mut self) {
        self.rewound = true;
    }

    pub fn offer(&mut self, entry: &Entry) {
        if !self.owns(entry) {
            return;
        }
        if self.rewound {
            let order = self.compare(entry);
            self.rewound = order == Ordering::Less;
            if order != Ordering::Greater {
                return;
            }
        }
        self.stream.write(&entry.output(), Written::Now);
        self.last = Some(entry.position.clone());
    }

    /// Sends the entries that were taken so far.
    pub fn send_tail(&self, request: &Request) {
        request.send_tail(|transcript| {
            let (stream, mut order) = (Stream::new(transcript), Ordering::Less);
            self.recent(|entry| {
                order = if order == Ordering::Less { self.compare(&entry) } else { Ordering::Greater };
                if order != Ordering::Greater {
                    stream.write(&entry.output(), Written::Now);
                }
            });
            stream
        });
    }

    /// Reads the entries that were still on their way.
    pub fn finish(mut self) {
        self.rewind();
        Journalctl::recent(self.field, &self.value.clone(), |entry| self.offer(&entry));
    }

    /// Compares with the last entry taken. Another of the same time counts as earlier.
    fn compare(&self, entry: &Entry) -> Ordering {
        match &self.last {
            Some(last) if last.cursor == entry.position.cursor => Ordering::Equal,
            Some(last) if last.micros >= entry.position.micros => Ordering::Less,
            _ => Ordering::Greater,
        }
    }
}
