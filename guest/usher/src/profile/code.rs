//! A process's mapped code: how to unwind through it, and what its addresses are called.

use std::cell::OnceCell;
use std::fs::File;
use std::ops::Range;

use addr2line::Loader;
use anyhow::Result;
use framehop::x86_64::{CacheX86_64, UnwindRegsX86_64, UnwinderX86_64};
use framehop::{ExplicitModuleSectionInfo, Module};
use object::read::elf::ElfFile64;
use object::{Endianness, Object, ObjectSection, ObjectSegment, ReadCache};

use super::sampler::Sample;
use crate::files::by_descriptor;
use crate::process::{Mapping, Process};

const MAX_DEPTH: usize = 128;

pub struct Code {
    unwinder: UnwinderX86_64<Vec<u8>>,
    cache: CacheX86_64,
    images: Vec<Image>,
}

struct Image {
    name: String,
    addresses: Range<u64>,
    /// From an address in the file to that in the process.
    bias: u64,
    file: File,
    /// Only for an image that a sample has passed through.
    symbols: OnceCell<Option<Loader>>,
}

impl Code {
    pub fn of(process: &Process) -> Result<Self> {
        let mut code =
            Self { unwinder: UnwinderX86_64::new(), cache: CacheX86_64::new(), images: Vec::new() };
        for mapping in process.mappings()?.iter().filter(|mapping| mapping.is_file() && mapping.is_code()) {
            // Without it, its frames are followed by their frame pointers, and have no name.
            process.mapped_file(mapping).ok().and_then(|file| code.add(mapping, file));
        }
        Ok(code)
    }

    /// Innermost first.
    pub fn unwind(&mut self, &Sample { bp, sp, ip, stack }: &Sample) -> Vec<u64> {
        let mut read = |address: u64| {
            let bytes =
                address.checked_sub(sp).and_then(|offset| stack.get(offset as usize..)?.first_chunk());
            bytes.copied().map(u64::from_le_bytes).ok_or(())
        };
        let mut frames =
            self.unwinder.iter_frames(ip, UnwindRegsX86_64::new(ip, sp, bp), &mut self.cache, &mut read);
        std::iter::from_fn(|| frames.next().ok()?)
            .take(MAX_DEPTH)
            .map(|frame| frame.address_for_lookup())
            .collect()
    }

    /// Each as `function (file:line)`, outermost first. Inlining makes several of one address.
    pub fn describe(&self, address: u64) -> Vec<String> {
        let Some(image) = self.images.iter().find(|image| image.addresses.contains(&address)) else {
            return vec!["[unknown]".into()];
        };
        let symbols = image.symbols.get_or_init(|| Loader::new(by_descriptor(&image.file)).ok()).as_ref();
        let (address, mut found) = (address.wrapping_sub(image.bias), Vec::new());
        let mut frames = symbols.and_then(|symbols| symbols.find_frames(address).ok());
        while let Some(frame) = frames.as_mut().and_then(|frames| frames.next().ok()?) {
            let place = frame.location.and_then(|place| Some(format!(" ({}:{})", place.file?, place.line?)));
            let name = frame.function.as_ref().and_then(|name| name.demangle().ok());
            found.extend(name.map(|name| format!("{name}{}", place.unwrap_or_default())));
        }
        if found.is_empty() {
            let symbol = symbols.and_then(|symbols| symbols.find_symbol(address));
            found.push(symbol.map_or_else(
                || format!("[{}]", image.name),
                |name| addr2line::demangle_auto(name.into(), None).into(),
            ));
        }
        found.iter().rev().map(|frame| frame.replace([';', '\n'], ",")).collect()
    }

    fn add(&mut self, mapping: &Mapping, file: File) -> Option<()> {
        let contents = ReadCache::new(file);
        let elf = ElfFile64::<Endianness, _>::parse(&contents).ok()?;
        let is_mapped = |(start, size): (u64, u64)| {
            start < mapping.offset + (mapping.end - mapping.start) && mapping.offset < start + size
        };
        let segment = elf.segments().filter(|segment| is_mapped(segment.file_range())).find(|segment| {
            matches!(segment.flags(), object::SegmentFlags::Elf { p_flags } if p_flags & object::elf::PF_X != 0)
        })?;
        let bias = (mapping.start.wrapping_sub(mapping.offset))
            .wrapping_add(segment.file_range().0)
            .wrapping_sub(segment.address());
        let place = |name| {
            elf.section_by_name(name).map(|section| section.address()..section.address() + section.size())
        };
        let bytes = |name| Some(elf.section_by_name(name)?.data().ok()?.to_vec());
        let sections = ExplicitModuleSectionInfo {
            text_svma: place(".text"),
            got_svma: place(".got"),
            eh_frame_svma: place(".eh_frame"),
            eh_frame: bytes(".eh_frame"),
            eh_frame_hdr_svma: place(".eh_frame_hdr"),
            eh_frame_hdr: bytes(".eh_frame_hdr"),
            ..Default::default()
        };
        let (name, addresses) = (mapping.name.rsplit('/').next()?.to_owned(), mapping.start..mapping.end);
        self.unwinder.add_module(Module::new(name.clone(), addresses.clone(), bias, sections));
        self.images.push(Image {
            name,
            addresses,
            bias,
            file: contents.into_inner(),
            symbols: OnceCell::new(),
        });
        Some(())
    }
}
