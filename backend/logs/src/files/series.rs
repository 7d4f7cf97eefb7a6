//! One log, which rotation spreads over a series of files.

use std::collections::VecDeque;

use super::tail::{Identity, Read, Tail};
use super::watches::Watch;
use crate::board::Written;
use crate::formats::Decoder;
use crate::outlet::TAIL_BYTES;

/// A writer goes on with the rotated file until it is told to reopen, so that one is kept too.
const FILES_KEPT: usize = 2;
/// If rotation outruns us, files that are not yet read to their end are kept up to this number.
const MAX_FILES: usize = 8;
/// Small enough that a read takes milliseconds even if every line is a failure.
const ONE_VM_BYTES: usize = 16 << 10;

pub struct Series {
    /// Oldest first.
    files: VecDeque<(Tail, Option<Watch>)>,
    pub decoder: Decoder,
}

impl Series {
    pub fn new(decoder: Decoder) -> Self {
        Self { files: VecDeque::new(), decoder }
    }

    pub fn has(&self, identity: Identity) -> bool {
        self.files.iter().any(|(tail, _)| tail.identity == identity)
    }

    /// Adds a file that is new, to be read from its start.
    pub fn push(&mut self, tail: Tail, watch: Option<Watch>) {
        if self.files.len() == MAX_FILES {
            self.files.pop_front();
        }
        self.files.push_back((tail, watch));
    }

    /// Adds a file that was there before we looked, and reads only its end.
    pub fn push_existing(&mut self, mut tail: Tail, watch: Option<Watch>) {
        let recent = tail.skip_to_end(TAIL_BYTES).unwrap_or_default();
        self.decoder.write(&recent, tail.last_written());
        self.push(tail, watch);
    }

    /// Reads once, from the oldest file that has more. Returns false if none has.
    pub fn read(&mut self, buffer: &mut [u8]) -> bool {
        let is_shared = matches!(self.decoder, Decoder::Vhive(_));
        let buffer = if is_shared { buffer } else { &mut buffer[..ONE_VM_BYTES] };
        for (tail, _) in &mut self.files {
            match tail.read(buffer) {
                Ok(Read::Bytes(bytes)) => self.decoder.write(bytes, Written::Now),
                Ok(Read::Truncated) => self.decoder.interrupt(),
                Ok(Read::End) => continue,
                Err(error) => {
                    tracing::debug!("cannot read a log: {error}");
                    continue;
                }
            }
            return true;
        }
        self.files.drain(..self.files.len().saturating_sub(FILES_KEPT));
        false
    }

    /// Reads again about the last `limit` bytes that were read, and dates them.
    pub fn recent(&self, limit: usize) -> (Vec<u8>, Written) {
        let mut recent = Vec::new();
        for (tail, _) in self.files.iter().rev() {
            if recent.len() < limit {
                recent.splice(..0, tail.recent(limit - recent.len()).unwrap_or_default());
            }
        }
        (recent, self.files.back().map_or(Written::Now, |(tail, _)| tail.last_written()))
    }
}
