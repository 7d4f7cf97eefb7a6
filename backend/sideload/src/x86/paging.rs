//! Finds the kernel's image under KASLR, in the guest's page tables.

use grapnel_abi::virtqueue::Memory;
use grapnel_abi::window::{HUGE_PAGE_SIZE, PAGE_SIZE};
use kvm_bindings::kvm_sregs;

use crate::Unsupported;

/// Linux keeps its image somewhere in the gigabyte from here, which one page directory maps.
const IMAGE_AREA: u64 = 0xffff_ffff_8000_0000;
const ENTRIES: usize = 512;

const PRESENT: u64 = 1;
const WRITABLE: u64 = 1 << 1;
const ACCESSED_AND_DIRTY: u64 = 3 << 5;
const HUGE: u64 = 1 << 7;
const NO_EXECUTE: u64 = 1 << 63;
const ADDRESS: u64 = 0x000f_ffff_ffff_f000;

/// The top of the kernel's page tables.
pub struct PagingRoot {
    /// The last entry of the top table, which leads to tables that every process shares. The
    /// second is for page-table isolation, where user mode has a top table next to the kernel's.
    candidates: [Option<u64>; 2],
    five_levels: bool,
}

impl PagingRoot {
    /// Call while the vCPU is stopped, since its top table goes with the process that owns it.
    pub fn capture(registers: &kvm_sregs, memory: &impl Memory) -> Result<Self, Unsupported> {
        const LONG_MODE_ACTIVE: u64 = 1 << 10;
        const LA57: u64 = 1 << 12;
        if registers.efer & LONG_MODE_ACTIVE == 0 {
            return Err(Unsupported::NotLongMode);
        }
        let top = registers.cr3 & ADDRESS;
        let candidates = [top, top & !(PAGE_SIZE as u64)].map(|table| entry(memory, table, ENTRIES - 1));
        Ok(Self { candidates, five_levels: registers.cr4 & LA57 != 0 })
    }

    fn directories(&self, memory: &impl Memory) -> impl Iterator<Item = u64> {
        self.candidates.into_iter().flatten().filter_map(move |top| {
            let level_four = if self.five_levels { entry(memory, table(top)?, ENTRIES - 1)? } else { top };
            table(entry(memory, table(level_four)?, ENTRIES - 2)?)
        })
    }

    /// Whether the kernel that now runs has `value` in the directory entry at `address`.
    pub fn has_entry(&self, memory: &impl Memory, address: u64, value: u64) -> bool {
        self.directories(memory).any(|directory| directory == address & ADDRESS)
            && entry(memory, address, 0) == Some(value)
    }
}

pub fn entry(memory: &impl Memory, table: u64, index: usize) -> Option<u64> {
    let mut bytes = [0; 8];
    memory.read(table + 8 * index as u64, &mut bytes)?;
    Some(u64::from_le_bytes(bytes))
}

/// The table that an entry leads to.
fn table(entry: u64) -> Option<u64> {
    (entry & (PRESENT | HUGE) == PRESENT).then_some(entry & ADDRESS)
}

fn read_table(memory: &impl Memory, table: u64) -> Option<Vec<u64>> {
    let mut bytes = [0; PAGE_SIZE];
    memory.read(table, &mut bytes)?;
    Some(bytes.as_chunks().0.iter().copied().map(u64::from_le_bytes).collect())
}

/// A directory entry for the huge page at `address`.
pub fn huge_page(address: u64, access: Access) -> u64 {
    let rights = match access {
        Access::Code => 0,
        Access::Constants => NO_EXECUTE,
        Access::Variables => NO_EXECUTE | WRITABLE,
    };
    address | PRESENT | HUGE | ACCESSED_AND_DIRTY | rights
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    Code,
    Constants,
    Variables,
}

/// Pages that are alike, and in a row both virtually and physically.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Region {
    pub start: u64,
    pub physical: u64,
    pub size: u64,
    pub access: Access,
}

#[derive(Debug)]
pub struct KernelImage {
    pub regions: Vec<Region>,
    directory: u64,
    entries: Vec<u64>,
}

impl KernelImage {
    pub fn find(root: &PagingRoot, memory: &impl Memory) -> Result<Self, Unsupported> {
        // User mode's tables map none of the variables. Nothing is read-only until the boot ends.
        let is_whole = |image: &Self| {
            [Access::Code, Access::Constants, Access::Variables]
                .iter()
                .all(|access| image.regions.iter().any(|region| region.access == *access))
        };
        root.directories(memory)
            .filter_map(|directory| Self::read(directory, memory))
            .find(is_whole)
            .ok_or(Unsupported::NoKernel)
    }

    fn read(directory: u64, memory: &impl Memory) -> Option<Self> {
        let mut image = Self { regions: Vec::new(), directory, entries: read_table(memory, directory)? };
        for (index, entry) in image.entries.clone().into_iter().enumerate() {
            let start = IMAGE_AREA + (index * HUGE_PAGE_SIZE) as u64;
            let Some(table) = table(entry) else {
                image.add(start, entry, HUGE_PAGE_SIZE as u64);
                continue;
            };
            for (index, entry) in read_table(memory, table)?.into_iter().enumerate() {
                image.add(start + (index * PAGE_SIZE) as u64, entry, PAGE_SIZE as u64);
            }
        }
        Some(image)
    }

    fn add(&mut self, start: u64, entry: u64, size: u64) {
        if entry & PRESENT == 0 {
            return;
        }
        let access = match (entry & WRITABLE != 0, entry & NO_EXECUTE != 0) {
            (true, _) => Access::Variables,
            (false, true) => Access::Constants,
            (false, false) => Access::Code,
        };
        let physical = entry & ADDRESS & !(size - 1);
        match self.regions.last_mut() {
            Some(last)
                if (last.start + last.size, last.physical + last.size, last.access)
                    == (start, physical, access) =>
            {
                last.size += size
            }
            _ => self.regions.push(Region { start, physical, size, access }),
        }
    }

    /// The physical address of `address`, if it is mapped so.
    pub fn physical(&self, address: u64, access: Access) -> Option<u64> {
        let region = self.regions.iter().find(|region| address.wrapping_sub(region.start) < region.size)?;
        (region.access == access).then(|| region.physical + (address - region.start))
    }

    /// Three empty directory entries in a row, of which Linux uses none outside its image.
    pub fn spare_entries(&self) -> Option<SpareEntries> {
        // Modules may live in the upper half.
        let index = self.entries[..ENTRIES / 2].windows(3).position(|run| run == [0; 3])?;
        let physical = self.directory + 8 * index as u64;
        let holds_it = |region: &&Region| {
            region.access == Access::Variables && physical.wrapping_sub(region.physical) < region.size
        };
        let region = self.regions.iter().find(holds_it)?;
        Some(SpareEntries {
            physical,
            address: region.start + (physical - region.physical),
            maps: IMAGE_AREA + (index * HUGE_PAGE_SIZE) as u64,
        })
    }
}

#[derive(Debug, serde::Serialize, serde::Deserialize)]
pub struct SpareEntries {
    pub physical: u64,
    pub address: u64,
    /// The addresses that the first one translates.
    pub maps: u64,
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    struct Ram(Vec<u8>);

    impl Memory for Ram {
        fn read(&self, address: u64, into: &mut [u8]) -> Option<()> {
            into.copy_from_slice(self.0.get(address as usize..)?.get(..into.len())?);
            Some(())
        }
    }

    impl Ram {
        fn set(&mut self, page: u64, index: u64, value: u64) {
            self.0[(page * 4096 + index * 8) as usize..][..8].copy_from_slice(&value.to_le_bytes());
        }

        fn link(&mut self, page: u64, index: u64, next_page: u64) {
            self.set(page, index, next_page << 12 | PRESENT | WRITABLE);
        }

        fn find(&self, top_page: u64, five_levels: bool) -> Result<KernelImage, Unsupported> {
            let registers = kvm_sregs {
                cr3: top_page << 12 | 5,
                cr4: u64::from(five_levels) << 12,
                efer: 1 << 10,
                ..Default::default()
            };
            KernelImage::find(&PagingRoot::capture(&registers, self)?, self)
        }
    }

    /// Top tables: page 2 is the kernel's, 3 user mode's, and 1 has five levels.
    fn linux() -> Ram {
        let mut ram = Ram(vec![0; 16 * 4096]);
        for (page, index, next) in
            [(1, 511, 2), (2, 511, 4), (4, 510, 5), (5, 102, 6), (3, 511, 7), (7, 510, 8)]
        {
            ram.link(page, index, next);
        }
        ram.set(5, 100, huge_page(0x40_0000, Access::Code));
        ram.set(5, 101, huge_page(0x60_0000, Access::Constants));
        ram.set(6, 0, 5 << 12 | PRESENT | WRITABLE | NO_EXECUTE);
        ram.set(8, 100, huge_page(0x40_0000, Access::Code));
        ram
    }

    #[test]
    fn finds_the_image_from_either_mode_and_depth() {
        for (top, five_levels) in [(2, false), (3, false), (1, true)] {
            let image = linux().find(top, five_levels).unwrap();
            let text = IMAGE_AREA + (100 << 21);
            assert_eq!(image.physical(text + 5, Access::Code), Some(0x40_0005));
            assert_eq!(image.physical(text + 5, Access::Variables), None);
            let spare = image.spare_entries().unwrap();
            assert_eq!((spare.physical, spare.address, spare.maps), (5 << 12, text + (2 << 21), IMAGE_AREA));
        }
    }

    #[test]
    fn refuses_a_kernel_that_is_still_booting() {
        let mut ram = linux();
        ram.set(5, 100, huge_page(0x40_0000, Access::Code) | WRITABLE);
        assert_eq!(ram.find(2, false).unwrap_err(), Unsupported::NoKernel);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn damaged_tables_give_nothing_outside_the_image_area(
            damage in prop::collection::vec((1..9u64, prop_oneof![0..512u64, 510..512u64], prop_oneof![any::<u64>(), 0..0x10000u64]), 0..40),
        ) {
            let mut ram = linux();
            damage.into_iter().for_each(|(page, index, value)| ram.set(page, index, value));
            for region in ram.find(2, false).iter().flat_map(|image| &image.regions) {
                prop_assert!(region.start >= IMAGE_AREA && region.start - IMAGE_AREA + region.size <= 1 << 30);
            }
        }
    }
}
