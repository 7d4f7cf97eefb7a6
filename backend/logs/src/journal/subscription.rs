//! One VM's entries in the journal, each taken once although several queries may yield it.

use std::cmp::Ordering;
use std::sync::Arc;

use super::journalctl::{Entry, Journalctl, Position};
use crate::board::Written;
use crate::outlet::{Outlet, Request};
use crate::stream::Stream;

pub struct Subscription {
    pub outlet: Arc<Outlet>,
    pub field: &'static str,
    pub value: String,
    stream: Stream,
    last: Option<Position>,
    /// The entries now coming may start before `last`.
    rewound: bool,
}

impl Subscription {
    /// Reads the VM's past entries.
    pub fn new(outlet: Arc<Outlet>, field: &'static str, value: String) -> Self {
        let (stream, mut last) = (Stream::new(&outlet), None);
        Journalctl::recent(field, &value, |entry| {
            stream.write(&entry.output(), Written::Earlier(entry.time()));
            last = Some(entry.position);
        });
        stream.settle();
        Self { outlet, field, value, stream, last, rewound: true }
    }

    pub fn rewind(&mut self) {
        self.rewound = true;
    }

    pub fn offer(&mut self, entry: &Entry) {
        if entry.field(self.field) != Some(&self.value) {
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
            Journalctl::recent(self.field, &self.value, |entry| {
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
