//! Completes the disk's requests: with the host's replies while it lives, and then with errors.

use core::cell::UnsafeCell;
use core::mem::MaybeUninit;
use core::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};

use grapnel_abi::boot::Import;
use grapnel_abi::ring::{CAPACITY, Reader};
use grapnel_abi::virtqueue::{Buffer, Memory, QUEUE_SIZE, Queue, Request};
use grapnel_abi::window::DISK_DOORBELL;

use super::device::driver_is_ready;
use crate::host::{self, Host};
use crate::kernel::{
    ANY_NUMA_NODE, Result, TailCall, address_of, callback, exclusively, kernel, parameters, window,
    without_interrupts,
};

const IO_ERROR: u8 = 1;

/// A `struct irq_chip` that does nothing is all zeros, whatever its layout.
static IRQ_CHIP: [AtomicU64; 64] = [const { AtomicU64::new(0) }; 64];
static DESK: Desk = Desk {
    in_use: AtomicBool::new(false),
    open: AtomicBool::new(false),
    work: UnsafeCell::new(MaybeUninit::uninit()),
};

struct Desk {
    in_use: AtomicBool,
    /// Whether `work` is initialised, and its IRQ ours.
    open: AtomicBool,
    work: UnsafeCell<MaybeUninit<Work>>,
}

// SAFETY: `with` lets one CPU at a time reach the work.
unsafe impl Sync for Desk {}

impl Desk {
    /// Needs interrupts off. Gives way to another CPU, which happens only once the host is lost,
    /// and so while the watchdog keeps coming back.
    fn with(&self, action: impl FnOnce(&mut Work)) {
        if self.open.load(SeqCst) && !self.in_use.swap(true, SeqCst) {
            // SAFETY: it is initialised, and we have it to ourselves.
            action(unsafe { (*self.work.get()).assume_init_mut() });
            self.in_use.store(false, SeqCst);
        }
    }
}

/// Owns an IRQ number with no hardware behind it, which we raise for the driver.
pub struct Courier(u32);

impl Courier {
    pub fn hire() -> Result<Self> {
        const ANY_NUMBER: isize = -1;
        const WRITE_BACK: usize = 1;
        let some_ram = parameters().hook_physical as usize;
        // SAFETY: for RAM, memremap only looks up the kernel's own mapping. The chip outlives the
        // descriptor, which `drop` frees. Nobody uses the desk before it is open.
        unsafe {
            let ram = Ram(kernel!(Memremap, some_ram, 1, WRITE_BACK).pointer()? - some_ram);
            let irq = kernel!(IrqAllocDescs, ANY_NUMBER, 1, 1, ANY_NUMA_NODE, 0, 0).int()?;
            kernel!(IrqSetChipAndHandler, irq, IRQ_CHIP.as_ptr(), address_of(Import::HandleSimpleIrq), 0);
            let buffers = [Buffer { address: 0, length: 0, writable: false }; _];
            let replies = Reader::new(&window().disk_replies);
            (*DESK.work.get()).write(Work {
                irq,
                ram,
                replies,
                host_waits: false,
                queue: None,
                request: None,
                buffers,
                next: 0,
                count: 0,
                written: 0,
            });
            DESK.open.store(true, SeqCst);
            Ok(Self(irq))
        }
    }

    pub fn irq(&self) -> u32 {
        self.0
    }
}

impl Drop for Courier {
    fn drop(&mut self) {
        callback!(
            fn close() -> TailCall {
                DESK.open.store(false, SeqCst);
                TailCall::returning(0)
            }
        );
        exclusively(close, 0);
        // SAFETY: the driver is gone, and our handler no longer raises it.
        unsafe { kernel!(IrqFreeDescs, self.0, 1) };
    }
}

/// For the interrupt handler.
pub fn deliver_replies() {
    DESK.with(|work| work.finish_all(Work::fill));
}

pub fn fail_requests() {
    without_interrupts(|| {
        DESK.with(|work| work.finish_all(|work, _| work.take_request().map(|()| Outcome::Failed)))
    });
}

enum Outcome {
    Filled,
    Failed,
}

struct Work {
    irq: u32,
    ram: Ram,
    replies: Reader<'static>,
    host_waits: bool,
    queue: Option<Queue>,
    /// The one being filled. Its writable buffers are `..count`, and those from `next` want bytes.
    request: Option<Request>,
    buffers: [Buffer; QUEUE_SIZE as usize],
    next: usize,
    count: usize,
    written: u32,
}

impl Work {
    /// `prepare` readies the next request, if it can within a budget of bytes that keeps the time
    /// with interrupts off short. The host interrupts us again for what it sends meanwhile.
    fn finish_all(&mut self, prepare: impl Fn(&mut Self, &mut usize) -> Option<Outcome>) {
        let (mut budget, mut news) = (CAPACITY as usize, false);
        while let Some(outcome) = prepare(self, &mut budget)
            && let Some(request) = self.request.take()
        {
            let (address, value) = request.completion(self.written);
            // SAFETY: the driver lent us the status byte, which is last, and the descriptor.
            unsafe {
                if let (Outcome::Failed, Some(status)) =
                    (outcome, self.buffers.get(self.count.wrapping_sub(1)))
                {
                    self.ram.at(status.address).write(IO_ERROR);
                }
                AtomicU64::from_ptr(self.ram.at(address).cast()).store(value, SeqCst);
            }
            news = true;
        }
        if core::mem::take(&mut self.host_waits) {
            host::ring(DISK_DOORBELL);
        }
        if news {
            // SAFETY: the IRQ is ours, and interrupts are off.
            unsafe { kernel!(GenericHandleIrq, self.irq) };
        }
    }

    /// Makes sure that we have a request in hand, if there is one.
    fn take_request(&mut self) -> Option<()> {
        if self.request.is_none() {
            if self.queue.is_none() {
                self.queue =
                    window().queue_address().filter(|_| host::state() != Host::Vanished).map(Queue::new);
            }
            (self.next, self.count, self.written) = (0, 0, 0);
            let keep = |buffer: Buffer| {
                if let Some(slot) = self.buffers.get_mut(self.count).filter(|_| buffer.writable) {
                    (*slot, self.count) = (buffer, self.count + 1);
                }
            };
            self.request = self.queue.as_mut()?.pop(&self.ram, keep).ok()?;
        }
        self.request.as_ref().map(drop)
    }

    fn fill(&mut self, budget: &mut usize) -> Option<Outcome> {
        while self.request.is_none() || self.next < self.count {
            let bytes = self
                .replies
                .bytes()
                .ok()
                .filter(|bytes| !bytes.is_empty() && *budget > 0 && host::state() < Host::Lost)?;
            self.take_request()?;
            let buffer = self.buffers.get_mut(self.next)?;
            let length = bytes.len().min(buffer.length as usize).min(*budget);
            // SAFETY: the driver lent us the buffer, and the span lies in the window.
            unsafe { self.ram.at(buffer.address).copy_from_nonoverlapping(bytes.cast(), length) };
            buffer.length -= length as u32;
            if buffer.length == 0 {
                self.next += 1;
            } else {
                buffer.address += length as u64;
            }
            (self.written, *budget) = (self.written.wrapping_add(length as u32), *budget - length);
            self.host_waits |= self.replies.consume(length);
        }
        (host::state() != Host::Vanished).then_some(Outcome::Filled)
    }
}

/// The address at which the kernel maps all RAM.
struct Ram(usize);

impl Ram {
    fn at(&self, address: u64) -> *mut u8 {
        self.0.wrapping_add(address as usize) as *mut u8
    }
}

impl Memory for Ram {
    fn read(&self, address: u64, into: &mut [u8]) -> Option<()> {
        // A driver resets the device before it frees the ring, so we read the ring if both checks pass.
        driver_is_ready().then_some(())?;
        // SAFETY: the address is the driver's own, for RAM.
        unsafe { self.at(address).copy_to_nonoverlapping(into.as_mut_ptr(), into.len()) };
        driver_is_ready().then_some(())
    }
}
