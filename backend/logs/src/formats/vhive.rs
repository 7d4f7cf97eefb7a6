//! Sorts the records of vHive's log by VM.
//!
//! vHive splits each write of a VM at its newlines, and logs every piece. So an empty record
//! follows a write that ends a line. Between two other records there may have been a newline, or
//! only the end of a write, and nothing says which.

use std::collections::HashMap;
use std::sync::Arc;

use super::logrus::Record;
use super::{Records, after_hole, date};
use crate::board::Written;
use crate::outlet::Outlet;
use crate::recognise::{find_clue, opening};
use crate::stream::Stream;
use crate::text::printable;

/// How much on each side of a possible cut is looked at.
const SEAM_BYTES: usize = 256;

#[derive(Default)]
pub struct Vhive {
    records: Records,
    /// An id has several members while a VM that has ended overlaps with one that reuses it.
    members: HashMap<Vec<u8>, Vec<Member>>,
    /// Where the output of a VM that is no member goes.
    others: Option<Arc<Outlet>>,
}

struct Member {
    outlet: Arc<Outlet>,
    stream: Stream,
    /// The lines of this read, which go to the stream together.
    batch: Vec<u8>,
    /// The end of the last record, unless that was empty.
    last_piece: Vec<u8>,
}

impl Vhive {
    pub fn for_all(outlet: &Arc<Outlet>) -> Self {
        Self { others: Some(outlet.clone()), ..Self::default() }
    }

    /// One that has read a single VM's part of `tail`.
    pub fn replay(vm_id: &[u8], outlet: &Arc<Outlet>, tail: &[u8], written: Written) -> Self {
        let mut vhive = Self::default();
        vhive.members.insert(vm_id.to_vec(), vec![Member::new(outlet)]);
        vhive.write(tail, written);
        vhive.streams().for_each(Stream::settle);
        vhive
    }

    /// Carries on with the members of `other`.
    pub fn adopt(&mut self, other: Self) {
        for (vm_id, members) in other.members {
            self.members.entry(vm_id).or_default().extend(members);
        }
    }

    pub fn remove(&mut self, vm_id: &[u8], outlet: &Arc<Outlet>) {
        if let Some(members) = self.members.get_mut(vm_id) {
            members.retain(|member| !Arc::ptr_eq(&member.outlet, outlet));
            if members.is_empty() {
                self.members.remove(vm_id);
            }
        }
    }

    pub fn is_empty(&self) -> bool {
        self.members.is_empty()
    }

    pub fn write(&mut self, bytes: &[u8], written: Written) {
        let mut piece = Vec::new();
        self.records.write(bytes, |line| {
            let Some(record) = Record::parse(after_hole(line)) else { return };
            let members = match (self.members.get_mut(record.vm_id), &self.others) {
                (Some(members), _) => members,
                (None, Some(outlet)) => {
                    self.members.entry(record.vm_id.to_vec()).or_insert(vec![Member::new(outlet)])
                }
                (None, None) => return,
            };
            piece.clear();
            record.write_message(&mut piece);
            for member in members {
                member.take(&piece);
                if written != Written::Now {
                    member.flush(date(record.time, written));
                }
            }
        });
        self.members.values_mut().flatten().for_each(|member| member.flush(written));
    }

    pub fn forget_record(&mut self) {
        self.records = Records::default();
    }

    pub fn streams(&self) -> impl Iterator<Item = &Stream> {
        self.members.values().flatten().map(|member| &member.stream)
    }
}

impl Member {
    fn new(outlet: &Arc<Outlet>) -> Self {
        Self {
            outlet: outlet.clone(),
            stream: Stream::new(outlet),
            batch: Vec::new(),
            last_piece: Vec::new(),
        }
    }

    fn take(&mut self, piece: &[u8]) {
        let follows_piece = !self.last_piece.is_empty();
        if follows_piece && piece.is_empty() {
            return self.last_piece.clear();
        }
        // The first half is joined on, or repeated if it has gone to the stream.
        if follows_piece && self.is_cut_before(piece) && self.batch.pop().is_none() {
            self.batch.extend_from_slice(&self.last_piece);
        }
        self.batch.extend_from_slice(piece);
        self.batch.push(b'\n');
        self.last_piece.clear();
        self.last_piece.extend_from_slice(&piece[piece.len().saturating_sub(SEAM_BYTES)..]);
    }

    /// Whether the last piece and `piece` show a failure only when they are joined.
    fn is_cut_before(&self, piece: &[u8]) -> bool {
        let board = self.outlet.detection.as_ref().map(|(board, _)| board);
        let is_failure = |bytes: &[u8]| {
            printable(bytes).lines().any(|line| {
                find_clue(line, 0).is_some() && opening(line.trim_end()).is_some()
                    || board.is_some_and(|board| board.find_pattern(line, Written::Now).is_some())
            })
        };
        let piece = &piece[..piece.len().min(SEAM_BYTES)];
        is_failure(&[&self.last_piece, piece].concat()) && !is_failure(&self.last_piece) && !is_failure(piece)
    }

    fn flush(&mut self, written: Written) {
        if !self.batch.is_empty() {
            self.stream.write(&std::mem::take(&mut self.batch), written);
        }
    }
}
