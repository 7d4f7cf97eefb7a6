//! The platform device that makes the guest's virtio-mmio driver look at our registers.

use core::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize, Ordering::SeqCst};

use grapnel_abi::boot::Import;
use grapnel_abi::window::{
    DISK_DEVICE_ID, DISK_DOORBELL, DISK_REGISTERS, DISK_REGISTERS_SIZE, INTERRUPT_STATUS_REGISTER, PAGE_SIZE,
    STATUS_DRIVER_OK, STATUS_REGISTER,
};

use crate::host::{self, Host};
use crate::kernel::{
    Callback, Result, TailCall, address_of, callback, exclusively, kernel, parameters, window,
};
use crate::watchdog::WATCHDOG;

/// Where `struct platform_device` has always had its `struct device`.
const DEVICE_OFFSET: usize = 16;
/// The address in a page-table entry.
const ADDRESS: u64 = 0x000f_ffff_ffff_f000;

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
            connect_doorbell();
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

/// Makes the driver's requests ring the doorbell, once it has finished its handshake.
pub fn connect_doorbell() {
    static CONNECTED: AtomicBool = AtomicBool::new(false);
    callback!(
        fn connect() -> TailCall {
            if let Some([notify, _]) = register_entries() {
                // SAFETY: it is the driver's own mapping, and keeps its attributes.
                unsafe {
                    notify.write_volatile(notify.read_volatile() & !ADDRESS | parameters().window_physical)
                };
            }
            TailCall::returning(0)
        }
    );
    if driver_is_ready() && !CONNECTED.swap(true, SeqCst) {
        remap(connect, 0);
        window().control.disk_settled.store(1, SeqCst);
        host::ring(DISK_DOORBELL);
    }
}

/// Points the driver's mapping of the registers at plain RAM. With noise in them it would ignore
/// our interrupts, and warn when it is removed.
pub fn replace_registers() {
    callback!(
        fn replace(frame: usize) -> TailCall {
            const PRESENT_WRITABLE_DIRTY_NO_EXECUTE: u64 = 1 << 63 | 0x63;
            if let Some(entries) = register_entries() {
                SPARE.register(STATUS_REGISTER).store(STATUS_DRIVER_OK, SeqCst);
                SPARE.register(INTERRUPT_STATUS_REGISTER).store(1, SeqCst);
                for entry in entries {
                    // SAFETY: it is the driver's own mapping, and the page outlives it.
                    unsafe {
                        entry.write_volatile((frame * PAGE_SIZE) as u64 | PRESENT_WRITABLE_DIRTY_NO_EXECUTE)
                    };
                }
                USES_SPARE.store(true, SeqCst);
            }
            TailCall::returning(0)
        }
    );
    // SAFETY: our variables are in vmalloc's memory.
    remap(replace, unsafe { kernel!(VmallocToPfn, &raw const SPARE) }.value);
}

fn remap(change: Callback, argument: usize) {
    exclusively(change, argument);
    // SAFETY: we are a thread, with interrupts on.
    unsafe { kernel!(FlushTlbAll) };
}

/// The page-table entries of the driver's two pages of registers, until they lead to the spare one.
/// Must run [`exclusively`].
fn register_entries() -> Option<[*mut u64; 2]> {
    let device = Some(DEVICE.load(SeqCst)).filter(|device| *device != 0 && !USES_SPARE.load(SeqCst))?;
    // SAFETY: the device is not freed, nor is a mapping that it still lists, while we run exclusively.
    unsafe {
        let mapping =
            kernel!(DevresFind, device + DEVICE_OFFSET, address_of(Import::DevmIoremapRelease), 0, 0)
                .pointer()
                .ok()?;
        let (start, mut level) = (*(mapping as *const usize), 0u32);
        let mut entry = |address: usize| {
            Some(kernel!(LookupAddress, address, &raw mut level).pointer().ok()? as *mut u64)
        };
        Some([entry(start)?, entry(start + PAGE_SIZE)?])
    }
}
