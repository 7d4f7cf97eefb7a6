//! All that we add to a hypervisor, and the ledger from which any later injector can remove it.

use std::ffi::CStr;
use std::fs::File;
use std::os::fd::RawFd;
use std::os::unix::fs::FileExt;

use anyhow::{Context, Result};
use grapnel_abi::window::{CHANNEL_DOORBELL, DISK_DOORBELL, FAREWELL_DOORBELL, PAGE_SIZE, Window};
use grapnel_devices::{Event, SharedWindow};
use grapnel_hypervisor::{Hypervisor, Messenger, Vm, VmCalls};
use grapnel_sideload::Launch;
use grapnel_wire::{Decoder, encode};
use rustix::fs::{SealFlags, fcntl_add_seals};
use serde::{Deserialize, Serialize};

use super::placement::Placement;

const MEMFD_NAME: &CStr = c"grapnel-window";
/// The count of an eventfd of ours while it is not in the ledger, by which we can still find it.
const UNLISTED: u32 = u32::from_le_bytes(*b"grap");
const WINDOW_SIZE: u64 = Window::SIZE as u64;
/// The window, a page for the ledger, and one for the messenger's stack.
const MEMFD_SIZE: u64 = WINDOW_SIZE + 2 * PAGE_SIZE as u64;

/// Kept in the memfd, behind the window and so out of the guest's reach.
#[derive(Default, Serialize, Deserialize)]
pub struct Ledger {
    guest_address: u64,
    /// The hypervisor's descriptors, in the order of [`Events`].
    eventfds: Vec<RawFd>,
    interrupt_line: Option<u32>,
    /// Set while the guest may be using the window.
    pub launch: Option<Launch>,
}

const DISK: usize = 0;
const CHANNEL: usize = 1;
const FAREWELL: usize = 2;
const INTERRUPT: usize = 3;

pub struct Events {
    pub disk: Event,
    pub channel: Event,
    /// Never cleared, so that a later injector sees it too.
    pub farewell: Event,
    pub interrupt: Event,
}

pub struct Plug {
    /// The memfd's descriptor in the hypervisor, by which a later injector finds it.
    fd: RawFd,
    memfd: File,
    pub window: SharedWindow,
    pub ledger: Ledger,
}

impl Plug {
    /// What an earlier attachment left, if anything.
    pub fn find(hypervisor: &Hypervisor) -> Result<Option<Self>> {
        hypervisor.find_memfd(MEMFD_NAME.to_str()?)?.map(|fd| Self::open(hypervisor, fd)).transpose()
    }

    /// If this or anything later fails, [`Self::find`] and [`Self::remove`] undo it.
    pub fn add(hypervisor: &Hypervisor, calls: &mut VmCalls, placement: &Placement) -> Result<Self> {
        let mut plug = Self::open(hypervisor, calls.create_memfd(MEMFD_NAME)?)?;
        let host_address = calls.map(plug.fd, MEMFD_SIZE)?;
        plug.record(|ledger| ledger.guest_address = placement.address)?;
        for _ in DISK..=INTERRUPT {
            let eventfd = calls.create_eventfd(UNLISTED)?;
            plug.record(|ledger| ledger.eventfds.push(eventfd))?;
            Event::from(hypervisor.copy_eventfd(eventfd)?).clear();
        }
        calls.add_slot(&placement.slot(host_address))?;
        for (address, eventfd) in plug.doorbells() {
            calls.add_doorbell(address, eventfd)?;
        }
        Ok(plug)
    }

    fn open(hypervisor: &Hypervisor, fd: RawFd) -> Result<Self> {
        let memfd = hypervisor.copy_fd(fd)?;
        memfd.set_len(MEMFD_SIZE)?;
        fcntl_add_seals(&memfd, SealFlags::SHRINK)?;
        let mut page = [0; PAGE_SIZE];
        memfd.read_exact_at(&mut page, WINDOW_SIZE)?;
        let ledger = if page == [0; PAGE_SIZE] { None } else { Decoder::default().read(&page[..])? };
        Ok(Self { fd, window: SharedWindow::map(&memfd)?, memfd, ledger: ledger.unwrap_or_default() })
    }

    pub fn record(&mut self, change: impl FnOnce(&mut Ledger)) -> Result<()> {
        change(&mut self.ledger);
        Ok(self.memfd.write_all_at(&encode(&self.ledger)?, WINDOW_SIZE)?)
    }

    pub fn events(&self, hypervisor: &Hypervisor) -> Result<Events> {
        let event =
            |index: usize| -> Result<Event> { Ok(hypervisor.copy_eventfd(self.eventfd(index)?)?.into()) };
        Ok(Events {
            disk: event(DISK)?,
            channel: event(CHANNEL)?,
            farewell: event(FAREWELL)?,
            interrupt: event(INTERRUPT)?,
        })
    }

    pub fn connect_interrupt(&mut self, calls: &mut VmCalls, line: u32) -> Result<()> {
        self.record(|ledger| ledger.interrupt_line = Some(line))?;
        calls.connect_interrupt(line, self.eventfd(INTERRUPT)?)
    }

    pub fn start_messenger(&self, hypervisor: &Hypervisor, calls: &mut VmCalls) -> Result<Messenger> {
        let mapping = hypervisor
            .find_mapping(MEMFD_NAME.to_str()?)?
            .context("the hypervisor has unmapped our memory")?;
        calls.start_messenger(mapping + MEMFD_SIZE)
    }

    /// Call once the guest has let go of the window. Can be cut short anywhere, and done again.
    pub fn remove(mut self, hypervisor: &Hypervisor, calls: &mut VmCalls, vm: &Vm) -> Result<()> {
        if let (Some(line), Ok(eventfd)) = (self.ledger.interrupt_line, self.eventfd(INTERRUPT)) {
            calls.disconnect_interrupt(line, eventfd)?;
        }
        calls.reap_messenger()?;
        for (address, eventfd) in self.doorbells() {
            calls.remove_doorbell(address, eventfd)?;
        }
        if let Some(mapping) = hypervisor.find_mapping(MEMFD_NAME.to_str()?)? {
            for slot in vm.slots.iter().filter(|slot| slot.host_address.wrapping_sub(mapping) < WINDOW_SIZE) {
                calls.remove_slot(slot)?;
            }
            calls.unmap(mapping, MEMFD_SIZE)?;
        }
        // The hypervisor reuses descriptors, so the ledger must not name one that is closed.
        for eventfd in &self.ledger.eventfds {
            Event::from(hypervisor.copy_eventfd(*eventfd)?).set(UNLISTED.into());
        }
        self.record(|ledger| ledger.eventfds.clear())?;
        for eventfd in hypervisor.find_eventfds(UNLISTED.into())? {
            calls.close(eventfd)?;
        }
        calls.close(self.fd)
    }

    fn eventfd(&self, index: usize) -> Result<RawFd> {
        self.ledger.eventfds.get(index).copied().context("the attachment's ledger is incomplete")
    }

    fn doorbells(&self) -> Vec<(u64, RawFd)> {
        let offsets =
            [(DISK_DOORBELL, DISK), (CHANNEL_DOORBELL, CHANNEL), (FAREWELL_DOORBELL, FAREWELL)].into_iter();
        offsets
            .filter_map(|(offset, index)| {
                Some((self.ledger.guest_address + offset as u64, self.eventfd(index).ok()?))
            })
            .collect()
    }
}
