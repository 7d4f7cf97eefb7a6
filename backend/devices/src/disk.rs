//! The tools image, as a read-only virtio-blk device (virtio 1.2, sections 4.2 and 5.2).

use std::fs::File;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::FileExt;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use anyhow::{Result, anyhow, bail, ensure};
use grapnel_abi::ring::{Corrupt, Writer};
use grapnel_abi::virtqueue::{Buffer, Malformed, Memory, QUEUE_SIZE, Queue};
use grapnel_abi::window::{DISK_REGISTERS, Window};
use virtio_bindings::virtio_blk::*;
use virtio_bindings::virtio_config::{VIRTIO_F_RING_PACKED, VIRTIO_F_VERSION_1};
use virtio_bindings::virtio_ids::VIRTIO_ID_BLOCK;
use virtio_bindings::virtio_mmio::*;
use virtio_bindings::virtio_ring::VIRTIO_RING_F_INDIRECT_DESC;

use crate::Event;

const SECTOR_SIZE: u64 = 512;
const SERIAL: &[u8] = b"grapnel-tools";

/// The register cannot tell which half of the features is asked for, so both halves are this.
/// Each bit means something that we support in one half, and that or nothing in the other.
const FEATURES: u32 = 1 << (VIRTIO_F_VERSION_1 - 32)
    | 1 << (VIRTIO_F_RING_PACKED - 32)
    | 1 << VIRTIO_BLK_F_SEG_MAX
    | 1 << VIRTIO_BLK_F_RO
    | 1 << VIRTIO_RING_F_INDIRECT_DESC;

/// How often we look for requests while the driver starts.
const PROBE_INTERVAL: Duration = Duration::from_micros(500);

pub struct Image {
    file: File,
    size: u64,
}

/// The bytes that answer a request.
#[derive(Debug, PartialEq)]
struct Reply {
    source: Source,
    length: u64,
    status: u32,
}

#[derive(Debug, PartialEq)]
enum Source {
    Image {
        offset: u64,
    },
    /// These bytes, and then zeros.
    Text(&'static [u8]),
}

impl Image {
    pub fn open(file: File) -> Result<Self> {
        const MAGIC_OFFSET: u64 = 0x438;
        let mut magic = [0; 2];
        let is_ext4 = file.read_exact_at(&mut magic, MAGIC_OFFSET).is_ok() && magic == [0x53, 0xef];
        ensure!(
            is_ext4,
            "the tools image is not an ext4 file system; make one with `mke2fs -t ext4 -d FOLDER`"
        );
        Ok(Self { size: file.metadata()?.len(), file })
    }

    /// Sets the registers that the driver reads.
    pub fn announce(&self, window: &Window) {
        let sectors = self.size / SECTOR_SIZE;
        let config = |field: usize| VIRTIO_MMIO_CONFIG + field as u32;
        for (register, value) in [
            (VIRTIO_MMIO_MAGIC_VALUE, u32::from_le_bytes(*b"virt")),
            (VIRTIO_MMIO_VERSION, 2),
            (VIRTIO_MMIO_DEVICE_ID, VIRTIO_ID_BLOCK),
            (VIRTIO_MMIO_DEVICE_FEATURES, FEATURES),
            (VIRTIO_MMIO_QUEUE_NUM_MAX, QUEUE_SIZE.into()),
            (VIRTIO_MMIO_INTERRUPT_STATUS, VIRTIO_MMIO_INT_VRING),
            (config(0), sectors as u32),
            (config(4), (sectors >> 32) as u32),
            // The header and the status take a buffer each.
            (config(std::mem::offset_of!(virtio_blk_config, seg_max)), u32::from(QUEUE_SIZE) - 2),
        ] {
            window.register(DISK_REGISTERS + register as usize).store(value, SeqCst);
        }
    }

    /// Serves requests for as long as the guest keeps to the rules. It never writes guest RAM.
    pub fn serve(
        &self,
        window: &Window,
        memory: &impl Memory,
        doorbell: &Event,
        interrupt: &Event,
    ) -> Result<()> {
        let mut replies = Replies { ring: Writer::new(&window.disk_replies), doorbell, interrupt };
        let mut queue = None;
        loop {
            let settled = window.control.disk_settled.load(SeqCst) != 0;
            if queue.is_none() {
                queue = window.queue_address().map(Queue::new);
            }
            let next = queue.as_mut().map_or(Ok(None), |queue| next_reply(queue, memory, self.size));
            // A driver that has reset the device may have freed the ring under us.
            match next.map(|reply| reply.filter(|_| window.queue_address().is_some())) {
                Ok(Some(reply)) => self.send(reply, &mut replies)?,
                Err(Malformed) if window.queue_address().is_some() => {
                    bail!("the guest has corrupted the tools disk's queue")
                }
                _ => doorbell.wait((!settled).then_some(PROBE_INTERVAL))?,
            }
        }
    }

    fn send(&self, Reply { source, length, mut status }: Reply, replies: &mut Replies) -> Result<()> {
        replies.write(length, |done, room| match source {
            Source::Image { offset } => {
                if self.file.read_exact_at(room, offset + done).is_err() {
                    status = VIRTIO_BLK_S_IOERR;
                }
            }
            Source::Text(text) => {
                let mut rest = text.iter().skip(done as usize).copied();
                room.fill_with(|| rest.next().unwrap_or(0));
            }
        })?;
        replies.write(1, |_, room| room.fill(status as u8))?;
        replies.interrupt.signal();
        Ok(())
    }
}

impl AsFd for Image {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }
}

struct Replies<'a> {
    ring: Writer<'a>,
    doorbell: &'a Event,
    interrupt: &'a Event,
}

impl Replies<'_> {
    /// `fill` gets the count of bytes so far, and room for the next ones.
    fn write(&mut self, length: u64, mut fill: impl FnMut(u64, &mut [u8])) -> Result<()> {
        let mut done = 0;
        while done < length {
            let room = self
                .ring
                .room()
                .map_err(|Corrupt| anyhow!("the guest has corrupted the tools disk's replies"))?;
            let count = room.len().min((length - done) as usize);
            if count == 0 {
                self.interrupt.signal();
                self.doorbell.wait(None)?;
                continue;
            }
            // SAFETY: the span lies in the window, and we only write through it.
            fill(done, unsafe { std::slice::from_raw_parts_mut(room.cast(), count) });
            self.ring.commit(count);
            done += count as u64;
        }
        Ok(())
    }
}

fn next_reply(queue: &mut Queue, memory: &impl Memory, image_size: u64) -> Result<Option<Reply>, Malformed> {
    let mut buffers = Vec::new();
    if queue.pop(memory, |buffer| buffers.push(buffer))?.is_none() {
        return Ok(None);
    }
    let [header @ Buffer { writable: false, .. }, data @ .., Buffer { writable: true, length: 1, .. }] =
        &buffers[..]
    else {
        return Err(Malformed);
    };
    let mut header_bytes = [0; 16];
    memory.read(header.address, &mut header_bytes).ok_or(Malformed)?;
    let length = data.iter().filter(|buffer| buffer.writable).map(|buffer| u64::from(buffer.length)).sum();
    Ok(Some(reply(header_bytes, length, image_size)))
}

fn reply(header: [u8; 16], length: u64, image_size: u64) -> Reply {
    let header = u128::from_le_bytes(header);
    let (kind, offset) = (header as u32, ((header >> 64) as u64).saturating_mul(SECTOR_SIZE));
    let (source, status) = match kind {
        VIRTIO_BLK_T_IN if offset.saturating_add(length) <= image_size => {
            (Source::Image { offset }, VIRTIO_BLK_S_OK)
        }
        VIRTIO_BLK_T_GET_ID => (Source::Text(SERIAL), VIRTIO_BLK_S_OK),
        VIRTIO_BLK_T_IN | VIRTIO_BLK_T_OUT => (Source::Text(b""), VIRTIO_BLK_S_IOERR),
        _ => (Source::Text(b""), VIRTIO_BLK_S_UNSUPP),
    };
    Reply { source, length, status }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ask(kind: u32, sector: u64) -> Reply {
        reply((u128::from(sector) << 64 | u128::from(kind)).to_le_bytes(), 1024, 1536)
    }

    #[test]
    fn reads_up_to_the_end() {
        let expected = Reply { source: Source::Image { offset: 512 }, length: 1024, status: VIRTIO_BLK_S_OK };
        assert_eq!(ask(VIRTIO_BLK_T_IN, 1), expected);
    }

    #[test]
    fn fails_writes_and_reads_past_the_end() {
        for (kind, sector) in [(VIRTIO_BLK_T_OUT, 0), (VIRTIO_BLK_T_IN, 2), (VIRTIO_BLK_T_IN, 1 << 55)] {
            assert_eq!(
                ask(kind, sector),
                Reply { source: Source::Text(b""), length: 1024, status: VIRTIO_BLK_S_IOERR }
            );
        }
        assert_eq!(ask(VIRTIO_BLK_T_DISCARD, 0).status, VIRTIO_BLK_S_UNSUPP);
    }
}
