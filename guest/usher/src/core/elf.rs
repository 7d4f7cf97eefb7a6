//! The headers and notes of an x86-64 core file, as the kernel writes them.

use object::elf::*;
use object::{LittleEndian as Le, U16, U32, U64, bytes_of};

use super::PAGE;
use super::memory::Segment;
use super::threads::Thread;

/// All that comes before the segments' bytes.
pub fn head(pid: u32, threads: &[Thread], auxiliary_vector: &[u8], segments: &[Segment]) -> Vec<u8> {
    let mut notes = [note(NT_PRPSINFO, &identity(pid)), note(NT_AUXV, auxiliary_vector)].concat();
    notes.extend(note(NT_FILE, &files(segments)));
    for thread in threads {
        notes.extend(note(NT_PRSTATUS, &status(thread)));
        notes.extend(thread.vectors.iter().flat_map(|vectors| note(NT_FPREGSET, vectors)));
    }
    // The kernel allows fewer mappings than the header can count, unless it has been told otherwise.
    let segments = &segments[..segments.len().min(PN_XNUM as usize - 2)];
    let mut head = bytes_of(&file_header(segments.len() as u16 + 1)).to_vec();
    let notes_at = (head.len() + (segments.len() + 1) * size_of::<ProgramHeader64<Le>>()) as u64;
    let size = (notes_at + notes.len() as u64).next_multiple_of(PAGE);
    head.extend(bytes_of(&program_header(PT_NOTE, 0, [notes_at, 0, notes.len() as u64, 0, 4])));
    let mut offset = size;
    for Segment { mapping, saved } in segments {
        let flag = |(letter, flag)| if mapping.permissions.contains(letter) { flag } else { 0 };
        let flags = [('r', PF_R), ('w', PF_W), ('x', PF_X)].map(flag).iter().sum();
        let place = [offset, mapping.start, *saved, mapping.end - mapping.start, PAGE];
        head.extend(bytes_of(&program_header(PT_LOAD, flags, place)));
        offset += saved;
    }
    head.extend(notes);
    head.resize(size as usize, 0);
    head
}

fn file_header(segments: u16) -> FileHeader64<Le> {
    FileHeader64 {
        e_ident: Ident {
            magic: ELFMAG,
            class: ELFCLASS64,
            data: ELFDATA2LSB,
            version: EV_CURRENT,
            os_abi: ELFOSABI_NONE,
            abi_version: 0,
            padding: [0; 7],
        },
        e_type: U16::new(Le, ET_CORE),
        e_machine: U16::new(Le, EM_X86_64),
        e_version: U32::new(Le, EV_CURRENT.into()),
        e_entry: U64::default(),
        e_phoff: U64::new(Le, size_of::<FileHeader64<Le>>() as u64),
        e_shoff: U64::default(),
        e_flags: U32::default(),
        e_ehsize: U16::new(Le, size_of::<FileHeader64<Le>>() as u16),
        e_phentsize: U16::new(Le, size_of::<ProgramHeader64<Le>>() as u16),
        e_phnum: U16::new(Le, segments),
        e_shentsize: U16::default(),
        e_shnum: U16::default(),
        e_shstrndx: U16::default(),
    }
}

fn program_header(kind: u32, flags: u32, place: [u64; 5]) -> ProgramHeader64<Le> {
    let [p_offset, p_vaddr, p_filesz, p_memsz, p_align] = place.map(|number| U64::new(Le, number));
    let (p_type, p_flags, p_paddr) = (U32::new(Le, kind), U32::new(Le, flags), U64::default());
    ProgramHeader64 { p_type, p_flags, p_offset, p_vaddr, p_paddr, p_filesz, p_memsz, p_align }
}

fn note(kind: u32, content: &[u8]) -> Vec<u8> {
    let header = [ELF_NOTE_CORE.len() as u32 + 1, content.len() as u32, kind].map(u32::to_le_bytes);
    let mut note = [header.as_flattened(), ELF_NOTE_CORE, &[0; 4], content].concat();
    note.resize(note.len().next_multiple_of(4), 0);
    note
}

/// `struct elf_prpsinfo`, with just the pid.
fn identity(pid: u32) -> Vec<u8> {
    [&[0; 24][..], &pid.to_le_bytes(), &[0; 108]].concat()
}

/// `struct elf_prstatus`, with just the thread's id and registers.
fn status(thread: &Thread) -> Vec<u8> {
    let registers = thread.general.map(u64::to_le_bytes);
    [&[0; 32][..], &thread.id.to_le_bytes(), &[0; 76], registers.as_flattened(), &[0; 8]].concat()
}

fn files(segments: &[Segment]) -> Vec<u8> {
    let files: Vec<_> =
        segments.iter().map(|segment| &segment.mapping).filter(|mapping| mapping.is_file()).collect();
    let places = files.iter().flat_map(|file| [file.start, file.end, file.offset / PAGE]);
    let numbers = [files.len() as u64, PAGE].into_iter().chain(places).flat_map(u64::to_le_bytes);
    numbers.chain(files.iter().flat_map(|file| file.name.bytes().chain([0]))).collect()
}
