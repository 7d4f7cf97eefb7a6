//! The tools disk: a virtio-mmio device for the guest's own driver.

use core::sync::atomic::{AtomicU32, AtomicU64, Ordering::SeqCst};

use grapnel_abi::boot::Import;
use grapnel_abi::virtqueue::{Bookmark, Malformed, Memory, Queue};
use grapnel_abi::window::{DISK_DEVICE_ID, DISK_REGISTERS, DISK_REGISTERS_SIZE, order};

use crate::interrupt::{current_order, exclusively, patience};
use crate::kernel::{ANY_NUMA_NODE, Result, TailCall, address_of, callback, kernel, parameters, window};
use crate::thread::{Helper, Running};

pub static STAND_IN: Helper = Helper::new();
static IRQ: AtomicU32 = AtomicU32::new(0);
static COMPLETIONS_SEEN: AtomicU32 = AtomicU32::new(0);
/// A `struct irq_chip` that does nothing is all zeros, whatever its layout.
static IRQ_CHIP: [AtomicU64; 64] = [const { AtomicU64::new(0) }; 64];

/// An IRQ number with no hardware behind it, which our handler raises.
pub struct Irq(u32);

impl Irq {
    pub fn allocate() -> Result<Self> {
        const ANY_NUMBER: isize = -1;
        // SAFETY: the chip outlives the descriptor, which `drop` frees.
        unsafe {
            let irq = kernel!(IrqAllocDescs, ANY_NUMBER, 1, 1, ANY_NUMA_NODE, 0, 0).int()?;
            kernel!(IrqSetChipAndHandler, irq, IRQ_CHIP.as_ptr(), address_of(Import::HandleSimpleIrq), 0);
            IRQ.store(irq, SeqCst);
            Ok(Self(irq))
        }
    }
}

impl Drop for Irq {
    fn drop(&mut self) {
        callback!(
            fn forget() -> TailCall {
                IRQ.store(0, SeqCst);
                TailCall::returning(0)
            }
        );
        exclusively(forget, 0);
        // SAFETY: the driver is gone, and our handler no longer knows the number.
        unsafe { kernel!(IrqFreeDescs, self.0, 1) };
    }
}

/// For the interrupt handler.
pub fn raise_irq_if_due() {
    let completions = window().control.disk_completions.load(SeqCst);
    if COMPLETIONS_SEEN.swap(completions, SeqCst) != completions {
        raise_irq();
    }
}

fn raise_irq() {
    if let irq @ 1.. = IRQ.load(SeqCst) {
        // SAFETY: the IRQ is ours, and callers have interrupts off.
        unsafe { kernel!(GenericHandleIrq, irq) };
    }
}

/// `struct resource`.
#[repr(C)]
struct Resource {
    start: u64,
    end: u64,
    name: usize,
    flags: u64,
    links: [usize; 4],
}

impl Resource {
    const MEMORY: u64 = 0x200;
    const IRQ: u64 = 0x400;

    fn new(flags: u64, start: u64, length: u64) -> Self {
        Self { start, end: start + length - 1, name: 0, flags, links: [0; 4] }
    }
}

/// A `struct platform_device`.
pub struct Device(usize);

impl Device {
    pub fn add(irq: &Irq) -> Result<Self> {
        let registers = parameters().window_physical + DISK_REGISTERS as u64;
        let resources = [
            Resource::new(Resource::MEMORY, registers, DISK_REGISTERS_SIZE as u64),
            Resource::new(Resource::IRQ, irq.0.into(), 1),
        ];
        // SAFETY: the kernel copies the name and the resources. A device never added is put.
        unsafe {
            let device = kernel!(PlatformDeviceAlloc, c"virtio-mmio".as_ptr(), DISK_DEVICE_ID).pointer()?;
            kernel!(PlatformDeviceAddResources, device, resources.as_ptr(), resources.len())
                .int()
                .and_then(|_| kernel!(PlatformDeviceAdd, device).int())
                .inspect_err(|_| _ = kernel!(PlatformDevicePut, device))?;
            Ok(Self(device))
        }
    }
}

impl Drop for Device {
    fn drop(&mut self) {
        // SAFETY: we added it.
        unsafe { kernel!(PlatformDeviceUnregister, self.0) };
    }
}

/// Starts the thread that answers for the disk if the host abandons it. The driver has no
/// time-out, so a request left open would block its reader, and our leaving, for ever.
pub fn start_stand_in() -> Result<Running> {
    callback!(
        fn run() -> TailCall {
            let mut queue = None;
            while !STAND_IN.is_dismissed() {
                if current_order() == order::ABANDON {
                    let _ = fail_requests(&mut queue);
                    // The driver's doorbell rings on the host, so look again soon.
                    STAND_IN.bell.sleep(1);
                } else {
                    STAND_IN.bell.sleep(patience());
                }
            }
            STAND_IN.exit()
        }
    );
    STAND_IN.start(run, 0, c"grapnel-disk")
}

fn fail_requests(queue: &mut Option<Queue>) -> core::result::Result<(), Malformed> {
    const IO_ERROR: u8 = 1;
    callback!(
        fn interrupt() -> TailCall {
            raise_irq();
            TailCall::returning(0)
        }
    );

    let Some(ring) = window().queue_address() else { return Ok(()) };
    let bookmark = Bookmark(window().control.disk_bookmark.load(SeqCst));
    // The host may have completed a request and died before it could tell the driver.
    let mut news = queue.is_none();
    let queue = match queue {
        Some(queue) => queue,
        None => queue.insert(Queue::resume(ring, bookmark, &Ram)?),
    };
    loop {
        let mut status = 0;
        let Some(request) = queue.pop(&Ram, |buffer| status = buffer.address)? else { break };
        Ram.write(status, &[IO_ERROR]);
        request.completion(1).iter().for_each(|(address, bytes)| Ram.write(*address, bytes));
        news = true;
    }
    if news {
        exclusively(interrupt, 0);
    }
    Ok(())
}

struct Ram;

impl Ram {
    fn with(address: u64, length: usize, action: impl FnOnce(*mut u8)) -> Option<()> {
        const WRITE_BACK: usize = 1;
        // SAFETY: for RAM this only looks up the kernel's own mapping.
        unsafe {
            let mapped = kernel!(Memremap, address, length, WRITE_BACK).pointer().ok()?;
            action(mapped as *mut u8);
            kernel!(Memunmap, mapped);
        }
        Some(())
    }

    fn write(&self, address: u64, bytes: &[u8]) {
        // SAFETY: the driver lent these bytes to the device.
        Self::with(address, bytes.len(), |ram| unsafe {
            ram.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len())
        });
    }
}

impl Memory for Ram {
    fn read(&self, address: u64, into: &mut [u8]) -> Option<()> {
        // SAFETY: that many bytes are mapped.
        Self::with(address, into.len(), |ram| unsafe {
            ram.copy_to_nonoverlapping(into.as_mut_ptr(), into.len())
        })?;
        // A driver resets the device before it frees the ring, so this proves that we read the ring.
        window().queue_address().map(drop)
    }
}
