//! The platform device that makes the guest's virtio-mmio driver look at our registers.

use core::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize, Ordering::SeqCst};

use grapnel_abi::boot::Import;
use grapnel_abi::window::{
    DISK_DEVICE_ID, DISK_REGISTERS, DISK_REGISTERS_SIZE, INTERRUPT_STATUS_REGISTER, PAGE_SIZE,
    STATUS_DRIVER_OK, STATUS_REGISTER,
};

use crate::host::{self, Host};
use crate::kernel::{Result, TailCall, address_of, callback, exclusively, kernel, parameters, window};
use crate::watchdog::WATCHDOG;

/// Where `struct platform_device` has always had its `struct device`.
const DEVICE_OFFSET: usize = 16;

/// The `struct platform_device`, while there is one.
static DEVICE: AtomicUsize = AtomicUsize::new(0);
/// Stands in for both pages of registers, whose offsets do not overlap, once we do without the window.
static SPARE: SparePage = SparePage([const { AtomicU32::new(0) }; _]);
static USES_SPARE: AtomicBool = AtomicBool::new(false);

#[repr(align(4096))]
struct SparePage([AtomicU32; PAGE_SIZE / 4]);

impl SparePage {
    fn register(&self, offset: usize) -> &AtomicU32 {
        &self.0[offset % PAGE_SIZE / 4]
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

pub struct Device {
    address: usize,
    added: bool,
}

impl Device {
    pub fn add(irq: u32) -> Result<Self> {
        let registers = parameters().window_physical + DISK_REGISTERS as u64;
        let resources = [
            Resource::new(Resource::MEMORY, registers, DISK_REGISTERS_SIZE as u64),
            Resource::new(Resource::IRQ, irq.into(), 1),
        ];
        // SAFETY: the kernel copies the name and the resources.
        unsafe {
            let address = kernel!(PlatformDeviceAlloc, c"virtio-mmio".as_ptr(), DISK_DEVICE_ID).pointer()?;
            let mut device = Self { address, added: false };
            DEVICE.store(address, SeqCst);
            kernel!(PlatformDeviceAddResources, address, resources.as_ptr(), resources.len()).int()?;
            kernel!(PlatformDeviceAdd, address).int()?;
            device.added = true;
            Ok(device)
        }
    }
}

impl Drop for Device {
    fn drop(&mut self) {
        callback!(
            fn forget() -> TailCall {
                DEVICE.store(0, SeqCst);
                TailCall::returning(0)
            }
        );
        // The window could vanish in the middle of the removal, so the driver does without it.
        host::conclude(Host::Lost);
        WATCHDOG.bell.ring();
        replace_registers();
        if self.added {
            // SAFETY: we added it.
            unsafe { kernel!(PlatformDeviceDel, self.address) };
        }
        exclusively(forget, 0);
        // SAFETY: we own this reference, and nothing of ours uses it any more.
        unsafe { kernel!(PlatformDevicePut, self.address) };
    }
}

/// Whether the driver has a queue.
pub fn driver_is_ready() -> bool {
    let is_ready = |status: &AtomicU32| status.load(SeqCst) & STATUS_DRIVER_OK != 0;
    if USES_SPARE.load(SeqCst) {
        return is_ready(SPARE.register(STATUS_REGISTER));
    }
    is_ready(window().register(STATUS_REGISTER)) && host::state() != Host::Vanished
}

/// Points the driver's mapping of the registers at plain RAM. With noise in them it would ignore
/// our interrupts, and warn when it is removed.
pub fn replace_registers() {
    callback!(
        fn replace(frame: usize) -> TailCall {
            const PRESENT_WRITABLE_DIRTY_NO_EXECUTE: u64 = 1 << 63 | 0x63;
            let device = DEVICE.load(SeqCst);
            // SAFETY: the device is not freed, nor is a mapping that it still lists, while we run
            // exclusively. That mapping is two pages, and only the driver uses it.
            unsafe {
                if device != 0
                    && !USES_SPARE.load(SeqCst)
                    && let Ok(mapping) = kernel!(
                        DevresFind,
                        device + DEVICE_OFFSET,
                        address_of(Import::DevmIoremapRelease),
                        0,
                        0
                    )
                    .pointer()
                {
                    SPARE.register(STATUS_REGISTER).store(STATUS_DRIVER_OK, SeqCst);
                    SPARE.register(INTERRUPT_STATUS_REGISTER).store(1, SeqCst);
                    for page in 0..2 {
                        let (address, mut level) = (*(mapping as *const usize) + page * PAGE_SIZE, 0u32);
                        if let Ok(entry) = kernel!(LookupAddress, address, &raw mut level).pointer() {
                            (entry as *mut u64).write_volatile(
                                (frame * PAGE_SIZE) as u64 | PRESENT_WRITABLE_DIRTY_NO_EXECUTE,
                            );
                        }
                    }
                    USES_SPARE.store(true, SeqCst);
                }
            }
            TailCall::returning(0)
        }
    );
    // SAFETY: our variables are in vmalloc's memory.
    exclusively(replace, unsafe { kernel!(VmallocToPfn, &raw const SPARE) }.value);
    // SAFETY: we are a thread, with interrupts on.
    unsafe { kernel!(FlushTlbAll) };
}
