//! The one interrupt from the host: a spare I/O APIC pin, aimed at the hook's vector.
//!
//! Linux is not told of the pin. So this works under `noapic` and with no firmware tables, and a
//! real driver that wants the pin later simply takes it. With no spare pin, the host finds another way.

use core::arch::asm;
use core::sync::atomic::{AtomicU32, Ordering::SeqCst};

use grapnel_abi::boot::INTERRUPT_VECTOR;
use grapnel_abi::window::HUGE_PAGE_SIZE;

use crate::host::{self, Host};
use crate::kernel::{Callback, Result, TailCall, callback, exclusively, kernel, parameters, window};
use crate::{channel, disk, watchdog};

const IO_APIC: usize = 0xfec0_0000;
const PINS: u32 = 24;
/// Masked, with no vector: nobody has claimed the pin.
const UNUSED: u32 = 1 << 16;
/// The vector and the mask bit of a redirection entry.
const OWNER_BITS: u32 = UNUSED | 0xff;

/// The kernel's own mapping of the hook may be read-only, so we make one for the moment.
fn write_hook(handler: usize) {
    const WRITABLE_HUGE_PAGE: u64 = 1 << 63 | 0xe3;
    let (physical, huge) = (parameters().hook_physical, HUGE_PAGE_SIZE as u64);
    let address = parameters().window + huge + physical % huge;
    // SAFETY: the entry is ours, and maps the addresses after the window. The backend found the
    // hook in the kernel's handler. Interrupts are off, so this CPU alone has used the mapping.
    unsafe {
        let entry = (parameters().entries as *mut u64).add(2);
        entry.write_volatile((physical - physical % huge) | WRITABLE_HUGE_PAGE);
        asm!("invlpg [{0}]", "mov [{0}], {1}", in(reg) address, in(reg) handler);
        entry.write_volatile(0);
        asm!("invlpg [{}]", in(reg) address);
    }
}

callback!(
    fn handle() -> TailCall {
        watchdog::INTERRUPTED.store(true, SeqCst);
        if host::state() != Host::Stays {
            watchdog::WATCHDOG.bell.ring();
        }
        disk::deliver_replies();
        if window().to_guest.has_bytes() {
            channel::INBOUND.bell.ring();
        }
        if window().to_host.has_room_for_waiting_writer() {
            channel::OUTBOUND.ring();
        }
        TailCall::returning(0)
    }
);

/// Our handler, in place of the boot entry.
pub struct Hook;

impl Hook {
    pub fn install() -> Self {
        Self::replace(handle as Callback as usize);
        Self
    }

    /// On return no CPU is in the old handler.
    fn replace(handler: usize) {
        callback!(
            fn store(handler: usize) -> TailCall {
                write_hook(handler);
                TailCall::returning(0)
            }
        );
        exclusively(store, handler);
    }
}

impl Drop for Hook {
    fn drop(&mut self) {
        Self::replace(0);
    }
}

pub struct Route {
    registers: *mut u32,
    pin: AtomicU32,
}

impl Route {
    pub fn find() -> Result<Self> {
        callback!(
            fn claim(route: &Route) -> TailCall {
                // Devices get their pins from the bottom.
                let spare = |pin: &u32| parameters().pins >> pin & 1 == 1 && route.owner(*pin) == UNUSED;
                if let Some(pin) = (0..PINS).rev().find(spare) {
                    // All else zero means edge-triggered, to the boot CPU.
                    route.set_entry(pin, INTERRUPT_VECTOR);
                    route.pin.store(pin, SeqCst);
                }
                TailCall::returning(0)
            }
        );
        // SAFETY: maps device registers, as the kernel does for itself.
        let registers = unsafe { kernel!(Ioremap, IO_APIC, 0x20) }.pointer()? as *mut u32;
        let route = Self { registers, pin: AtomicU32::new(PINS) };
        exclusively(claim, &raw const route as usize);
        Ok(route)
    }

    pub fn pin(&self) -> u32 {
        self.pin.load(SeqCst)
    }

    fn owner(&self, pin: u32) -> u32 {
        // SAFETY: `select` gives a mapped register.
        unsafe { self.select(0x10 + 2 * pin).read_volatile() & OWNER_BITS }
    }

    fn set_entry(&self, pin: u32, low_half: u32) {
        // SAFETY: `select` gives a mapped register, and the pin is unused or ours.
        unsafe {
            self.select(0x11 + 2 * pin).write_volatile(0);
            self.select(0x10 + 2 * pin).write_volatile(low_half);
        }
    }

    /// The kernel shares the selector with us, so this may only run [`exclusively`].
    fn select(&self, register: u32) -> *mut u32 {
        // SAFETY: the selector is the first mapped register, and the data register is at 0x10.
        unsafe {
            self.registers.write_volatile(register);
            self.registers.byte_add(0x10)
        }
    }
}

impl Drop for Route {
    fn drop(&mut self) {
        callback!(
            fn release(route: &Route) -> TailCall {
                if route.pin() < PINS && route.owner(route.pin()) == INTERRUPT_VECTOR {
                    route.set_entry(route.pin(), UNUSED);
                }
                TailCall::returning(0)
            }
        );
        exclusively(release, &raw const *self as usize);
        // SAFETY: we mapped it, and are done with it.
        unsafe { kernel!(Iounmap, self.registers) };
    }
}
