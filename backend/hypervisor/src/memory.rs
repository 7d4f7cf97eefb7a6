//! Guest RAM. It is usually private to the hypervisor, so the kernel copies it for us.

use std::io;

use grapnel_abi::virtqueue::Memory;
use libc::iovec;

use crate::{Slot, Vm};

pub struct GuestMemory {
    pid: u32,
    slots: Vec<Slot>,
}

impl GuestMemory {
    pub fn new(vm: &Vm) -> Self {
        Self { pid: vm.pid, slots: vm.slots.iter().filter(|slot| !slot.read_only).cloned().collect() }
    }

    /// Writes nothing unless all of the range is RAM.
    pub fn write(&self, address: u64, bytes: &[u8]) -> Option<()> {
        let local = span(bytes.as_ptr() as u64, bytes.len());
        // SAFETY: the local span is a live slice, and is only read.
        unsafe { copy(libc::process_vm_writev, self.pid, local, &self.translate(address, bytes.len())?) }.ok()
    }

    /// The hypervisor's spans for a range, which may cross from one slot into the next.
    fn translate(&self, mut address: u64, length: usize) -> Option<Vec<iovec>> {
        let (end, mut spans) = (address.checked_add(length as u64)?, Vec::new());
        while address < end {
            let slot = self.slots.iter().find(|slot| address.wrapping_sub(slot.guest_address) < slot.size)?;
            let offset = address - slot.guest_address;
            let length = (slot.size - offset).min(end - address);
            spans.push(span(slot.host_address + offset, length as usize));
            address += length;
        }
        Some(spans)
    }
}

impl Memory for GuestMemory {
    fn read(&self, address: u64, into: &mut [u8]) -> Option<()> {
        let local = span(into.as_mut_ptr() as u64, into.len());
        // SAFETY: the local span is a slice that we may write.
        unsafe { copy(libc::process_vm_readv, self.pid, local, &self.translate(address, into.len())?) }.ok()
    }
}

pub(crate) fn read_process(pid: u32, address: u64, into: &mut [u8]) -> io::Result<()> {
    let (local, remote) = (span(into.as_mut_ptr() as u64, into.len()), span(address, into.len()));
    // SAFETY: the local span is a slice that we may write.
    unsafe { copy(libc::process_vm_readv, pid, local, &[remote]) }
}

pub(crate) fn write_process(pid: u32, address: u64, bytes: &[u8]) -> io::Result<()> {
    let (local, remote) = (span(bytes.as_ptr() as u64, bytes.len()), span(address, bytes.len()));
    // SAFETY: the local span is a live slice, and is only read.
    unsafe { copy(libc::process_vm_writev, pid, local, &[remote]) }
}

fn span(address: u64, length: usize) -> iovec {
    iovec { iov_base: address as *mut _, iov_len: length }
}

type Copier = unsafe extern "C" fn(i32, *const iovec, u64, *const iovec, u64, u64) -> isize;

/// # Safety
/// `local` must be memory that `copier` may read or write.
unsafe fn copy(copier: Copier, pid: u32, local: iovec, remote: &[iovec]) -> io::Result<()> {
    // SAFETY: passed on to the caller. The kernel checks the remote spans.
    let copied = unsafe { copier(pid as i32, &local, 1, remote.as_ptr(), remote.len() as u64, 0) };
    match usize::try_from(copied) {
        Err(_) => Err(io::Error::last_os_error()),
        Ok(copied) if copied == local.iov_len => Ok(()),
        Ok(_) => Err(io::Error::from_raw_os_error(libc::EFAULT)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spans_slots_and_stays_out_of_holes_and_rom() {
        let mut backing = [[0u8; 16]; 3];
        let slots = (0..3).map(|index| Slot {
            id: 0,
            guest_address: 0x100 + 16 * index as u64,
            size: 16,
            host_address: backing[2 - index].as_mut_ptr() as u64,
            read_only: index == 2,
        });
        let memory =
            GuestMemory::new(&Vm { pid: std::process::id(), slots: slots.collect(), ..Vm::default() });

        memory.write(0x10e, b"abcd").unwrap();
        for address in [0xff, 0x11e, u64::MAX - 1] {
            assert!(memory.write(address, b"lost").is_none());
        }
        let mut read = [0; 4];
        memory.read(0x10e, &mut read).unwrap();
        assert_eq!(&read, b"abcd");
        let backing = std::hint::black_box(backing);
        assert_eq!((&backing[2][14..], &backing[1][..2], backing[0]), (&b"ab"[..], &b"cd"[..], [0; 16]));
    }
}
