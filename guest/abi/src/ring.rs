//! A ring of bytes from one writer to one reader, neither of which trusts the other.
//!
//! Each side keeps its own position privately and only publishes it, so whatever the peer stores,
//! every span stays inside the ring.

use core::cell::UnsafeCell;
use core::sync::atomic::{AtomicU32, Ordering::SeqCst};

pub const CAPACITY: u32 = 128 << 10;

#[repr(C)]
pub struct Ring {
    written: CacheLine,
    read: CacheLine,
    writer_waits: CacheLine,
    bytes: UnsafeCell<[u8; CAPACITY as usize]>,
}

#[repr(C, align(64))]
struct CacheLine(AtomicU32);

// SAFETY: the bytes are only handed out as raw spans, to the side whose turn it is.
unsafe impl Sync for Ring {}

/// The peer published a position that no honest peer could have reached.
#[derive(Debug, PartialEq, Eq)]
pub struct Corrupt;

impl Ring {
    /// Whether there is something to read.
    pub fn has_bytes(&self) -> bool {
        self.written.0.load(SeqCst) != self.read.0.load(SeqCst)
    }

    /// Whether a writer that found the ring full can go on.
    pub fn has_room_for_waiting_writer(&self) -> bool {
        let used = (self.written.0.load(SeqCst)).wrapping_sub(self.read.0.load(SeqCst));
        self.writer_waits.0.load(SeqCst) != 0 && used < CAPACITY
    }

    /// At most `length` bytes from `position`, up to the ring's end.
    fn span(&self, position: u32, length: u32) -> Result<*mut [u8], Corrupt> {
        if length > CAPACITY {
            return Err(Corrupt);
        }
        let offset = position % CAPACITY;
        let start = self.bytes.get().cast::<u8>().wrapping_add(offset as usize);
        let length = length.min(CAPACITY - offset) as usize;
        Ok(core::ptr::slice_from_raw_parts_mut(start, length))
    }
}

pub struct Writer<'a> {
    ring: &'a Ring,
    position: u32,
}

impl<'a> Writer<'a> {
    pub fn new(ring: &'a Ring) -> Self {
        Self { ring, position: 0 }
    }

    /// Where to write next. If that is empty, the reader will ask for a wake-up when it makes room.
    pub fn room(&self) -> Result<*mut [u8], Corrupt> {
        // Set before looking, so that the reader cannot make room unnoticed in between.
        self.ring.writer_waits.0.store(1, SeqCst);
        let used = self.position.wrapping_sub(self.ring.read.0.load(SeqCst));
        if used != CAPACITY {
            self.ring.writer_waits.0.store(0, SeqCst);
        }
        self.ring.span(self.position, CAPACITY.wrapping_sub(used))
    }

    /// Publishes `count` bytes of [`Self::room`]. The caller then wakes the reader.
    pub fn commit(&mut self, count: usize) {
        self.position = self.position.wrapping_add(count as u32);
        self.ring.written.0.store(self.position, SeqCst);
    }
}

pub struct Reader<'a> {
    ring: &'a Ring,
    position: u32,
}

impl<'a> Reader<'a> {
    pub fn new(ring: &'a Ring) -> Self {
        Self { ring, position: 0 }
    }

    /// What to read next.
    pub fn bytes(&self) -> Result<*mut [u8], Corrupt> {
        let length = self.ring.written.0.load(SeqCst).wrapping_sub(self.position);
        self.ring.span(self.position, length)
    }

    /// Frees `count` bytes of [`Self::bytes`], and says whether the caller must wake the writer.
    #[must_use]
    pub fn consume(&mut self, count: usize) -> bool {
        self.position = self.position.wrapping_add(count as u32);
        self.ring.read.0.store(self.position, SeqCst);
        self.ring.writer_waits.0.load(SeqCst) != 0
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use std::sync::mpsc::channel;
    use std::time::Duration;

    fn empty_ring() -> Box<Ring> {
        // SAFETY: all zeros is an empty ring.
        Box::new(unsafe { std::mem::zeroed() })
    }

    #[test]
    fn real_threads_lose_no_byte_and_no_wake_up() {
        const TOTAL: usize = 16 << 20;
        const LOST: Duration = Duration::from_secs(60);
        let ring = &*empty_ring();
        let (wake_reader, reader_bell) = channel();
        let (wake_writer, writer_bell) = channel();
        std::thread::scope(|scope| {
            scope.spawn(move || {
                let (mut writer, mut sent) = (Writer::new(ring), 0);
                while sent < TOTAL {
                    // SAFETY: the room is the writer's until it commits.
                    let room = unsafe { &mut *writer.room().unwrap() };
                    if room.is_empty() {
                        writer_bell.recv_timeout(LOST).unwrap();
                        continue;
                    }
                    let count = room.len().min(TOTAL - sent).min(sent % 50_021 + 1);
                    (0..count).for_each(|index| room[index] = ((sent + index) % 251) as u8);
                    writer.commit(count);
                    sent += count;
                    wake_reader.send(()).ok();
                }
            });
            let (mut reader, mut received) = (Reader::new(ring), 0);
            while received < TOTAL {
                // SAFETY: the bytes are the reader's until it consumes them.
                let bytes = unsafe { &*reader.bytes().unwrap() };
                if bytes.is_empty() {
                    reader_bell.recv_timeout(LOST).unwrap();
                }
                for byte in bytes {
                    assert_eq!(*byte, (received % 251) as u8);
                    received += 1;
                }
                if reader.consume(bytes.len()) {
                    wake_writer.send(()).ok();
                }
            }
        });
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn a_lying_peer_cannot_move_a_span_outside(position: u32, lead in -300_000..300_000i32) {
            let ring = &*empty_ring();
            ring.written.0.store(position.wrapping_add_signed(lead), SeqCst);
            ring.read.0.store(position.wrapping_add_signed(-lead), SeqCst);
            for span in [Reader { ring, position }.bytes(), Writer { ring, position }.room()] {
                prop_assert_eq!(span.is_ok(), (0..=CAPACITY as i32).contains(&lead));
                if let Ok(span) = span {
                    let offset = span.addr() - ring.bytes.get().addr();
                    prop_assert!(offset + span.len() <= CAPACITY as usize);
                }
            }
        }
    }
}
