//! The device's side of a packed virtqueue (virtio 1.2, section 2.8), served in order.
//!
//! The backend and the loader each walk the queue with it. The backend only reads, to learn what to
//! send. The loader fills the buffers and completes the requests, so that the guest's RAM is written
//! by the guest alone, as snapshots assume, and it can fail them if the backend is lost.

pub const QUEUE_SIZE: u16 = 128;

const DESCRIPTOR_SIZE: usize = 16;
const NEXT: u16 = 1;
const WRITE: u16 = 2;
const INDIRECT: u16 = 4;
const AVAILABLE: u16 = 1 << 7;
const USED: u16 = 1 << 15;

/// Guest-physical memory.
pub trait Memory {
    /// Returns `None` if any of the range is not RAM.
    fn read(&self, address: u64, into: &mut [u8]) -> Option<()>;
}

/// The driver broke the queue's rules, or pointed outside its RAM.
#[derive(Debug, PartialEq, Eq)]
pub struct Malformed;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Buffer {
    pub address: u64,
    pub length: u32,
    pub writable: bool,
}

/// A request that has been taken from the queue. They must be completed in that order.
#[derive(Debug)]
pub struct Request {
    descriptor: u64,
    id: u16,
    position: u16,
}

impl Request {
    /// The address and value of the one store that hands the request back.
    pub fn completion(&self, written: u32) -> (u64, u64) {
        let flags = if is_first_lap(self.position) { AVAILABLE | USED } else { 0 };
        let value = u64::from(written) | u64::from(self.id) << 32 | u64::from(flags | WRITE) << 48;
        (self.descriptor.wrapping_add(8), value)
    }
}

pub struct Queue {
    ring: u64,
    /// Counts descriptors over two laps of the ring, and so holds the wrap counter too.
    position: u16,
}

impl Queue {
    pub fn new(ring: u64) -> Self {
        Self { ring, position: 0 }
    }

    /// Takes the next request, showing each of its buffers to `visit`: at most [`QUEUE_SIZE`].
    pub fn pop(
        &mut self,
        memory: &impl Memory,
        mut visit: impl FnMut(Buffer),
    ) -> Result<Option<Request>, Malformed> {
        // The flags are read first and alone, since the driver writes them last.
        if !self.is_available(memory)? {
            return Ok(None);
        }
        let (descriptor, position) = (self.descriptor(), self.position);
        for _ in 0..QUEUE_SIZE {
            let mut bytes = [0; DESCRIPTOR_SIZE];
            memory.read(self.descriptor(), &mut bytes).ok_or(Malformed)?;
            let (buffer, id, flags) = parse(bytes);
            let is_head = self.position == position;
            self.position = (self.position + 1) % (2 * QUEUE_SIZE);
            match flags & (INDIRECT | NEXT) {
                0 | NEXT => visit(buffer),
                INDIRECT if is_head => visit_table(memory, buffer, &mut visit)?,
                _ => break,
            }
            if flags & NEXT == 0 {
                return Ok(Some(Request { descriptor, id, position }));
            }
        }
        Err(Malformed)
    }

    fn descriptor(&self) -> u64 {
        self.ring.wrapping_add(u64::from(self.position % QUEUE_SIZE) * DESCRIPTOR_SIZE as u64)
    }

    fn is_available(&self, memory: &impl Memory) -> Result<bool, Malformed> {
        let mut flags = [0; 2];
        memory.read(self.descriptor().wrapping_add(14), &mut flags).ok_or(Malformed)?;
        let expected = if is_first_lap(self.position) { AVAILABLE } else { USED };
        Ok(u16::from_le_bytes(flags) & (AVAILABLE | USED) == expected)
    }
}

fn is_first_lap(position: u16) -> bool {
    position < QUEUE_SIZE
}

fn parse(bytes: [u8; DESCRIPTOR_SIZE]) -> (Buffer, u16, u16) {
    let bits = u128::from_le_bytes(bytes);
    let (id, flags) = ((bits >> 96) as u16, (bits >> 112) as u16);
    let buffer = Buffer { address: bits as u64, length: (bits >> 64) as u32, writable: flags & WRITE != 0 };
    (buffer, id, flags)
}

fn visit_table(memory: &impl Memory, table: Buffer, visit: &mut impl FnMut(Buffer)) -> Result<(), Malformed> {
    let mut room = [0; QUEUE_SIZE as usize * DESCRIPTOR_SIZE];
    let bytes = room.get_mut(..table.length as usize).ok_or(Malformed)?;
    memory.read(table.address, bytes).ok_or(Malformed)?;
    let (descriptors @ [_, ..], []) = bytes.as_chunks() else {
        return Err(Malformed);
    };
    descriptors.iter().for_each(|descriptor| visit(parse(*descriptor).0));
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    const TABLE: u64 = 0x800;

    /// A driver whose ring is at address 0.
    struct Driver {
        ram: Vec<u8>,
        position: u16,
    }

    impl Memory for Driver {
        fn read(&self, address: u64, into: &mut [u8]) -> Option<()> {
            into.copy_from_slice(self.ram.get(address as usize..)?.get(..into.len())?);
            Some(())
        }
    }

    impl Driver {
        fn new() -> Self {
            Self { ram: vec![0; 0x1000], position: 0 }
        }

        fn write(&mut self, at: u64, address: u64, length: u32, id: u16, flags: u16) {
            let bits = u128::from(address)
                | u128::from(length) << 64
                | u128::from(id) << 96
                | u128::from(flags) << 112;
            self.ram[at as usize..][..16].copy_from_slice(&bits.to_le_bytes());
        }

        fn offer(&mut self, address: u64, length: u32, id: u16, flags: u16) {
            let lap = if self.position < QUEUE_SIZE { AVAILABLE } else { USED };
            self.write(u64::from(self.position % QUEUE_SIZE) * 16, address, length, id, flags | lap);
            self.position = (self.position + 1) % (2 * QUEUE_SIZE);
        }

        fn complete(&mut self, request: &Request) {
            let (address, value) = request.completion(0x1_0002);
            self.ram[address as usize..][..8].copy_from_slice(&value.to_le_bytes());
        }
    }

    #[test]
    fn serves_chains_and_tables_over_many_laps() {
        let (mut driver, mut queue) = (Driver::new(), Queue::new(0));
        for id in 0..1000 {
            let (head, first_lap) =
                (usize::from(driver.position % QUEUE_SIZE) * 16, driver.position < QUEUE_SIZE);
            if id % 2 == 0 {
                driver.offer(1, 16, id, NEXT);
                driver.offer(2, 512, id, WRITE);
            } else {
                driver.write(TABLE, 1, 16, 0, 0);
                driver.write(TABLE + 16, 2, 512, 0, WRITE);
                driver.offer(TABLE, 32, id, INDIRECT);
            }
            let mut buffers = vec![];
            let request =
                queue.pop(&driver, |buffer| buffers.push((buffer.address, buffer.length, buffer.writable)));
            assert_eq!(buffers, [(1, 16, false), (2, 512, true)]);
            driver.complete(&request.unwrap().unwrap());
            let (used, used_id, flags) = parse(driver.ram[head..][..16].try_into().unwrap());
            assert_eq!((used.length, used_id), (0x1_0002, id));
            assert_eq!(flags & 0x8080, if first_lap { 0x8080 } else { 0 });
            assert!(queue.pop(&driver, |_| ()).unwrap().is_none());
        }
    }

    #[test]
    fn refuses_an_endless_chain_and_a_ragged_table() {
        let mut driver = Driver::new();
        (0..QUEUE_SIZE).for_each(|_| driver.offer(1, 1, 0, NEXT));
        assert_eq!(Queue::new(0).pop(&driver, |_| ()).unwrap_err(), Malformed);
        for length in [0, 17, 16 * 129] {
            let mut driver = Driver::new();
            driver.offer(0, length, 0, INDIRECT);
            assert_eq!(Queue::new(0).pop(&driver, |_| ()).unwrap_err(), Malformed);
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn any_ring_yields_bounded_requests(
            descriptors in prop::collection::vec((0..0x1100u64, 0..0x900u32, 0..8u16), 0..200),
        ) {
            let (mut driver, mut queue) = (Driver::new(), Queue::new(0));
            descriptors.iter().for_each(|&(address, length, flags)| driver.offer(address, length & !7, 0, flags));
            for _ in 0..descriptors.len() {
                let mut buffers = 0;
                let popped = queue.pop(&driver, |_| buffers += 1);
                prop_assert!(buffers <= QUEUE_SIZE);
                prop_assert!(buffers > 0 || !matches!(popped, Ok(Some(_))));
            }
        }
    }
}
