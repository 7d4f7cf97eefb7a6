//! The window: memory that we add to the VM, mapped by the guest and by the backend at once.

use core::cell::UnsafeCell;
use core::sync::atomic::{AtomicI32, AtomicU32, Ordering::Acquire};

use crate::ring::Ring;

pub const PAGE_SIZE: usize = 4096;
/// The guest maps the window with one huge page, which needs no page table of ours.
pub const HUGE_PAGE_SIZE: usize = 2 << 20;
/// Room for the loader's code. Its variables follow in the guest's own copy.
pub const LOADER_SIZE: usize = 4 * PAGE_SIZE;
pub const AGENT_SIZE: usize = 1600 << 10;

/// The guest has no memory at the window's first page. KVM turns a write there into an eventfd signal.
pub const DOORBELLS_SIZE: usize = PAGE_SIZE;
/// Rung when the channel or [`Control::stage`] has changed.
pub const CHANNEL_DOORBELL: usize = 0;
/// Rung once, as the guest's last use of the window.
pub const FAREWELL_DOORBELL: usize = 8;

/// The disk's virtio-mmio registers are plain memory, on which the stock driver's handshake works
/// with nobody trapping its accesses. They straddle two pages. After the handshake the driver uses
/// only QueueNotify in the first, so the loader then maps the doorbells' page in its place.
pub const DISK_REGISTERS: usize = DOORBELLS_SIZE + PAGE_SIZE - 0x60;
pub const DISK_REGISTERS_SIZE: usize = 0x200;
/// Rung by the driver for a new request, and by the loader when it has made room for replies.
pub const DISK_DOORBELL: usize = (DISK_REGISTERS + 0x50) % PAGE_SIZE;
pub const INTERRUPT_STATUS_REGISTER: usize = DISK_REGISTERS + 0x60;
pub const STATUS_REGISTER: usize = DISK_REGISTERS + 0x70;
pub const STATUS_DRIVER_OK: u32 = 4;
const QUEUE_ADDRESS_REGISTER: usize = DISK_REGISTERS + 0x80;
/// The disk appears in the guest as the platform device `virtio-mmio.<this>`.
pub const DISK_DEVICE_ID: u32 = 7474;

#[repr(C)]
pub struct Window {
    registers: [AtomicU32; 3 * PAGE_SIZE / 4],
    pub loader: UnsafeCell<[u8; LOADER_SIZE]>,
    pub agent: UnsafeCell<[u8; AGENT_SIZE]>,
    pub control: Control,
    pub to_guest: Ring,
    pub to_host: Ring,
    /// For each request in the disk's queue, in order, the bytes for all its writable buffers.
    pub disk_replies: Ring,
}

// SAFETY: the cells are written before the guest learns of the window, or by the guest alone.
unsafe impl Sync for Window {}

impl Window {
    pub const SIZE: usize = size_of::<Self>().next_multiple_of(PAGE_SIZE);

    /// The 32 bits at `offset` in the window's first three pages.
    pub fn register(&self, offset: usize) -> &AtomicU32 {
        &self.registers[offset / 4 % self.registers.len()]
    }

    /// Where the driver has put the disk's descriptor ring; `None` unless it is using it.
    pub fn queue_address(&self) -> Option<u64> {
        let read = |offset: usize| self.register(offset).load(Acquire);
        let live = read(STATUS_REGISTER) & STATUS_DRIVER_OK != 0;
        live.then(|| {
            u64::from(read(QUEUE_ADDRESS_REGISTER)) | u64::from(read(QUEUE_ADDRESS_REGISTER + 4)) << 32
        })
    }
}

const _: () = assert!(Window::SIZE <= HUGE_PAGE_SIZE);

#[repr(C)]
pub struct Control {
    /// Host to guest: one of [`order`].
    pub order: AtomicU32,
    /// Each side changes its own about every [`PULSE_MILLISECONDS`], to show that it lives.
    pub host_pulse: AtomicU32,
    pub guest_pulse: AtomicU32,
    /// Guest to host: zero while the disk's driver may make requests that ring no doorbell.
    pub disk_settled: AtomicU32,
    /// Guest to host: one of [`stage`].
    pub stage: AtomicU32,
    /// Guest to host: the I/O APIC pin that now leads to the loader, if it is one of the 24.
    pub pin: AtomicU32,
    /// Guest to host: the [`crate::boot::Import`] that failed, if `error` is not zero.
    pub failed_import: AtomicU32,
    /// Guest to host: its negated error number.
    pub error: AtomicI32,
    /// The guest kernel's `struct execute_work`, with room to spare.
    pub boot_work: UnsafeCell<[u64; 32]>,
}

pub const PULSE_MILLISECONDS: u32 = 2000;

/// Any other value means that the window has vanished: the VM was restored from a snapshot, or has
/// migrated, and its hypervisor answers for memory that is not there.
pub mod order {
    pub const STAY: u32 = u32::from_le_bytes(*b"stay");
    /// Clean up and go. The host serves the disk until then.
    pub const LEAVE: u32 = u32::from_le_bytes(*b"exit");
    /// Clean up and go. Nobody serves the disk any more.
    pub const ABANDON: u32 = u32::from_le_bytes(*b"lost");
}

pub mod stage {
    pub const NOT_STARTED: u32 = 0;
    /// The loader has run, and so will ring the farewell doorbell in the end.
    pub const STARTED: u32 = 1;
    /// [`super::Control::pin`] is set.
    pub const ROUTED: u32 = 2;
}
