//! Chooses the addresses, slot id and interrupt line that the VM will not miss.

use anyhow::{Context, Result};
use grapnel_abi::boot::INTERRUPT_VECTOR;
use grapnel_abi::window::{DOORBELLS_SIZE, HUGE_PAGE_SIZE, Window};
use grapnel_hypervisor::{Route, Slot, Vm};

/// Pins below this belong to the timer, the keyboard and the serial ports.
const FIRST_PIN: u32 = 5;
const PINS: u32 = 24;
/// Whatever a vCPU is told, every host can address this much, unless it has less to tell.
const SAFE_ADDRESS_BITS: u32 = 40;

pub struct Placement {
    pub address: u64,
    pub slot_id: u32,
    /// The I/O APIC pins that we could raise, a bit each.
    pub pins: u32,
}

impl Placement {
    pub fn choose(vm: &Vm, slot_limit: u32) -> Result<Self> {
        let bits =
            vm.vcpus.iter().map(|vcpu| vcpu.physical_address_bits).min().context("the VM has no vCPU yet")?;
        // RAM grows from the bottom, and device windows from the top or from a round fraction.
        let address = (bits.min(SAFE_ADDRESS_BITS)..=bits)
            .map(|bits| (11 << (bits - 4)) + (37 * HUGE_PAGE_SIZE as u64))
            .find(|&start| {
                vm.slots.iter().all(|slot| {
                    slot.guest_address + slot.size <= start
                        || slot.guest_address >= start + HUGE_PAGE_SIZE as u64
                })
            })
            .context("the VM's memory leaves no free address for ours")?;

        // Hypervisors number their slots from the bottom.
        let is_free = |id: &u32| vm.slots.iter().all(|slot| slot.id != *id);
        let slot_id = (0..slot_limit).rev().find(is_free).context("the VM has no free memory slot")?;

        let pins = (FIRST_PIN..PINS).filter(|pin| is_usable(vm, *pin)).map(|pin| 1 << pin).sum();
        Ok(Self { address, slot_id, pins })
    }

    /// The window's slot, for its mapping at `host_address`.
    pub fn slot(&self, host_address: u64) -> Slot {
        Slot {
            id: self.slot_id,
            guest_address: self.address + DOORBELLS_SIZE as u64,
            size: (Window::SIZE - DOORBELLS_SIZE) as u64,
            host_address: host_address + DOORBELLS_SIZE as u64,
            read_only: false,
        }
    }
}

/// Whether this slot is a window, and so no part of the VM's RAM.
pub fn is_window(slot: &Slot) -> bool {
    (slot.guest_address as usize % HUGE_PAGE_SIZE, slot.size as usize)
        == (DOORBELLS_SIZE, Window::SIZE - DOORBELLS_SIZE)
}

fn is_usable(vm: &Vm, pin: u32) -> bool {
    if vm.routes.iter().any(|route| matches!(route, Route::Pin { .. })) {
        return line_of(vm, pin).is_some();
    }
    // The hypervisor runs the I/O APIC. QEMU's microvm runs two, and gives their pins of one number
    // the same line, so a pin that looks unused in ours may carry a device's interrupts in the other.
    !vm.routes.iter().any(|route| {
        matches!(*route, Route::Message { gsi, vector } if gsi == pin && ![0, INTERRUPT_VECTOR].contains(&vector))
    })
}

/// The line that leads to `pin`, once the loader has aimed that at its vector.
pub fn line_of(vm: &Vm, pin: u32) -> Option<u32> {
    (pin < PINS).then_some(())?;
    let lines = vm.routes.iter().filter_map(|route| match *route {
        Route::Pin { gsi, pin: routed } => (routed == pin).then_some(gsi),
        Route::Message { gsi, vector } => (vector == INTERRUPT_VECTOR).then_some(gsi),
    });
    // A pin that an earlier attachment used may have kept its route.
    lines.min_by_key(|line| *line != pin)
}

#[cfg(test)]
mod tests {
    use super::*;
    use grapnel_hypervisor::Vcpu;

    fn vm(physical_address_bits: u32, ram: u64) -> Vm {
        Vm {
            vcpus: vec![Vcpu {
                id: 0,
                fd: 0,
                thread: 0,
                exits: 0,
                physical_address_bits,
                in_use: true,
                encrypted: false,
            }],
            slots: vec![Slot { id: 508, guest_address: 0, size: ram, host_address: 0, read_only: false }],
            routes: vec![Route::Pin { gsi: 4, pin: 4 }, Route::Pin { gsi: 9, pin: 20 }],
            ..Vm::default()
        }
    }

    #[test]
    fn avoids_what_the_vm_uses_and_what_it_cannot_reach() {
        for (bits, ram) in [(36, 1 << 30), (39, 1 << 30), (46, 1 << 30), (46, 1 << 41)] {
            let placement = Placement::choose(&vm(bits, ram), 509).unwrap();
            assert!((ram..1 << bits).contains(&placement.address));
            assert_eq!((placement.slot_id, placement.pins), (507, 1 << 20));
            assert!(is_window(&placement.slot(0)));
        }
        assert!(Placement::choose(&vm(36, 1 << 36), 509).is_err());
    }

    #[test]
    fn leaves_alone_a_line_that_a_second_io_apic_uses() {
        let routes = [(23, 0x23), (22, INTERRUPT_VECTOR), (21, INTERRUPT_VECTOR), (20, 0)];
        let vm = Vm {
            routes: routes.map(|(gsi, vector)| Route::Message { gsi, vector }).into(),
            ..vm(40, 1 << 30)
        };
        assert_eq!(Placement::choose(&vm, 509).unwrap().pins >> 20, 0b0111);
        assert_eq!(line_of(&vm, 21), Some(21));
    }
}
