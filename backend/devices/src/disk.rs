//! The tools image, as a read-only virtio-blk device (virtio 1.2, sections 4.2 and 5.2).

use std::fs::File;
use std::os::fd::AsFd;
use std::sync::atomic::Ordering::SeqCst;

use anyhow::{Context, Result, anyhow, ensure};
use grapnel_abi::virtqueue::{Buffer, Malformed, Memory, QUEUE_SIZE, Queue};
use grapnel_abi::window::{DISK_REGISTERS, Window};
use grapnel_hypervisor::GuestMemory;
use memmap2::{Mmap, MmapOptions};
use virtio_bindings::virtio_blk::*;
use virtio_bindings::virtio_config::{VIRTIO_F_RING_PACKED, VIRTIO_F_VERSION_1};
use virtio_bindings::virtio_ids::VIRTIO_ID_BLOCK;
use virtio_bindings::virtio_mmio::*;
use virtio_bindings::virtio_ring::VIRTIO_RING_F_INDIRECT_DESC;

use crate::{Event, wait_readable};

const SECTOR_SIZE: u64 = 512;
const SERIAL: &[u8; VIRTIO_BLK_ID_BYTES as usize] = b"grapnel-tools\0\0\0\0\0\0\0";

/// The register cannot tell which half of the features is asked for, so both halves are this.
/// Each bit means something that we support in one half, and that or nothing in the other.
const FEATURES: u32 = 1 << (VIRTIO_F_VERSION_1 - 32)
    | 1 << (VIRTIO_F_RING_PACKED - 32)
    | 1 << VIRTIO_BLK_F_SEG_MAX
    | 1 << VIRTIO_BLK_F_RO
    | 1 << VIRTIO_RING_F_INDIRECT_DESC;

/// Where in the window the driver writes to the read-only page. Each needs a doorbell, or the
/// write would reach the hypervisor.
pub fn doorbells() -> [usize; 7] {
    [
        VIRTIO_MMIO_DEVICE_FEATURES_SEL,
        VIRTIO_MMIO_DRIVER_FEATURES,
        VIRTIO_MMIO_DRIVER_FEATURES_SEL,
        VIRTIO_MMIO_QUEUE_SEL,
        VIRTIO_MMIO_QUEUE_NUM,
        VIRTIO_MMIO_QUEUE_READY,
        VIRTIO_MMIO_QUEUE_NOTIFY,
    ]
    .map(|register| DISK_REGISTERS + register as usize)
}

pub struct Image(Mmap);

impl Image {
    pub fn map(file: &File) -> Result<Self> {
        use std::os::unix::fs::FileExt;
        const MAGIC_OFFSET: u64 = 0x438;
        let mut magic = [0; 2];
        let is_ext4 = file.read_exact_at(&mut magic, MAGIC_OFFSET).is_ok() && magic == [0x53, 0xef];
        ensure!(
            is_ext4,
            "the tools image is not an ext4 file system; make one with `mke2fs -t ext4 -d FOLDER`"
        );
        // SAFETY: only the kernel reads through the mapping, so a change to the file gives the guest
        // other bytes or an error, and cannot hurt us.
        unsafe { MmapOptions::new().map_copy_read_only(file) }.map(Self).context("cannot map the tools image")
    }

    /// Sets the registers that the driver reads.
    pub fn announce(&self, window: &Window) {
        let sectors = self.0.len() as u64 / SECTOR_SIZE;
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

    /// Serves requests for as long as the guest keeps to the rules.
    pub fn serve(
        &self,
        window: &Window,
        memory: &GuestMemory,
        doorbell: &Event,
        interrupt: &Event,
    ) -> Result<()> {
        let mut queue = None;
        loop {
            wait_readable(&[doorbell.as_fd()], None)?;
            doorbell.clear();
            let Some(ring) = window.queue_address() else {
                queue = None;
                continue;
            };
            let queue = queue.get_or_insert_with(|| Queue::new(ring));
            while self
                .serve_one(queue, window, memory)
                .map_err(|Malformed| anyhow!("the guest has corrupted the tools disk's queue"))?
            {
                window.control.disk_completions.fetch_add(1, SeqCst);
                interrupt.signal();
            }
        }
    }

    /// Returns whether there was a request.
    fn serve_one(&self, queue: &mut Queue, window: &Window, memory: &GuestMemory) -> Result<bool, Malformed> {
        let mut buffers = Vec::new();
        let popped = queue.pop(memory, |buffer| buffers.push(buffer));
        // A driver that has reset the device may have freed the ring under us.
        if window.queue_address().is_none() {
            return Ok(false);
        }
        let Some(request) = popped? else { return Ok(false) };
        let [header, data @ .., status @ Buffer { writable: true, length: 1, .. }] = &buffers[..] else {
            return Err(Malformed);
        };
        let mut header_bytes = [0; 16];
        memory.read(header.address, &mut header_bytes).ok_or(Malformed)?;
        let (outcome, mut writes) = match answer(&self.0, header_bytes, data) {
            Ok(writes) => ([VIRTIO_BLK_S_OK as u8], writes),
            Err(status) => ([status as u8], Vec::new()),
        };
        writes.push((status.address, &outcome));
        let completion =
            request.completion(writes.iter().map(|(_, bytes)| bytes.len() as u32).fold(0, u32::wrapping_add));
        writes.extend(completion.iter().map(|(address, bytes)| (*address, &bytes[..])));
        window.control.disk_bookmark.store(request.bookmark().0, SeqCst);
        memory.write(&writes).ok_or(Malformed).map(|()| true)
    }
}

/// What to write to a request's data buffers, or else its status.
fn answer<'a>(image: &'a [u8], header: [u8; 16], data: &[Buffer]) -> Result<Vec<(u64, &'a [u8])>, u32> {
    let header = u128::from_le_bytes(header);
    let (kind, sector) = (header as u32, (header >> 64) as u64);
    let mut source = match kind {
        VIRTIO_BLK_T_IN => sector
            .checked_mul(SECTOR_SIZE)
            .and_then(|offset| image.get(offset as usize..))
            .ok_or(VIRTIO_BLK_S_IOERR)?,
        VIRTIO_BLK_T_GET_ID => SERIAL,
        VIRTIO_BLK_T_OUT => return Err(VIRTIO_BLK_S_IOERR),
        _ => return Err(VIRTIO_BLK_S_UNSUPP),
    };
    let fill = |buffer: &Buffer| {
        Some((buffer.address, source.split_off(..buffer.length as usize).filter(|_| buffer.writable)?))
    };
    data.iter().map(fill).collect::<Option<_>>().ok_or(VIRTIO_BLK_S_IOERR)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ask(kind: u32, sector: u64, lengths: &[u32], writable: bool) -> Result<Vec<Vec<u8>>, u32> {
        let image = [[1; 512], [2; 512], [3; 512]].concat();
        let data: Vec<_> = lengths.iter().map(|&length| Buffer { address: 0, length, writable }).collect();
        let writes = answer(&image, (u128::from(sector) << 64 | u128::from(kind)).to_le_bytes(), &data)?;
        Ok(writes.into_iter().map(|(_, bytes)| bytes.to_vec()).collect())
    }

    #[test]
    fn scatters_a_read_over_its_buffers() {
        assert_eq!(ask(VIRTIO_BLK_T_IN, 1, &[512, 512], true), Ok(vec![vec![2; 512], vec![3; 512]]));
    }

    #[test]
    fn fails_writes_and_reads_past_the_end() {
        for (kind, sector, writable) in [
            (VIRTIO_BLK_T_OUT, 0, false),
            (VIRTIO_BLK_T_IN, 0, false),
            (VIRTIO_BLK_T_IN, 3, true),
            (VIRTIO_BLK_T_IN, 1 << 55, true),
        ] {
            assert_eq!(ask(kind, sector, &[512], writable), Err(VIRTIO_BLK_S_IOERR));
        }
        assert_eq!(ask(VIRTIO_BLK_T_DISCARD, 0, &[16], false), Err(VIRTIO_BLK_S_UNSUPP));
    }
}
