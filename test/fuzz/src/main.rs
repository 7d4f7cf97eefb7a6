//! `$PARSER` picks the parser. A panic, an overflow, a hang or a large allocation is a finding.
#![no_main]

// These are private to their crates.
#[path = "../../../backend/debug/src/dap/framing.rs"]
mod framing;
#[path = "../../../backend/sideload/src/kallsyms/mod.rs"]
mod kallsyms;
#[path = "../../../backend/sideload/src/kallsyms/samples.rs"]
mod samples;

use std::io::Write;
use std::sync::LazyLock;

use grapnel_abi::virtqueue::{Memory, QUEUE_SIZE, Queue};
use grapnel_logs::{Format, scan};
use grapnel_sideload::{Survey, x86::PagingRoot};
use grapnel_wire::{Decoder, ToHost, encode};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    static PARSER: LazyLock<String> = LazyLock::new(|| std::env::var("PARSER").expect("set PARSER"));
    match PARSER.as_str() {
        "page-tables" => page_tables(input),
        "kallsyms" => symbols(input),
        "virtqueue" => virtqueue(input),
        "frames" => frames(input),
        "dap" => dap(input),
        "logs" => logs(input),
        other => panic!("there is no parser {other}"),
    }
});

struct Ram(Vec<u8>);

impl Memory for Ram {
    fn read(&self, address: u64, into: &mut [u8]) -> Option<()> {
        into.copy_from_slice(self.0.get(address as usize..)?.get(..into.len())?);
        Some(())
    }
}

/// Takes the input as bytes to change in `base`, whose form the fuzzer would be slow to find.
fn damaged(mut base: Vec<u8>, input: &[u8]) -> Vec<u8> {
    for [low, high, value] in input.as_chunks().0 {
        let at = usize::from(u16::from_le_bytes([*low, *high])) % base.len();
        base[at] = *value;
    }
    base
}

fn page_tables(input: &[u8]) {
    let Some((mode, input)) = input.split_first() else { return };
    // Four levels of tables from page 0, and in the last a page each of code, constants and variables.
    let links = [(0, 511, 0x1003), (1, 510, 0x2003), (2, 8, 0x3003)];
    let pages = [(3, 0, 0x4001), (3, 1, 0x5001 | 1 << 63), (3, 2, 0x2003 | 1 << 63)];
    let mut ram = vec![0; 8 << 12];
    for (page, index, entry) in links.into_iter().chain(pages) {
        ram[page * 4096 + index * 8..][..8].copy_from_slice(&u64::to_le_bytes(entry));
    }
    let ram = Ram(damaged(ram, input));
    let (cr3, cr4) = (u64::from(mode & 7) << 12, u64::from(mode >> 7) << 12);
    let registers = kvm_bindings::kvm_sregs { cr3, cr4, efer: 1 << 10, ..Default::default() };
    assert!(PagingRoot::capture(&registers, &ram).and_then(|root| Survey::take(&root, &ram)).is_err());
}

fn symbols(input: &[u8]) {
    static TABLES: LazyLock<[Vec<u8>; 7]> = LazyLock::new(|| samples::FORMATS.map(samples::constants));
    let Some((format, input)) = input.split_first() else { return };
    let constants = damaged(TABLES[usize::from(*format) % TABLES.len()].clone(), input);
    if let Some(symbols) = kallsyms::Symbols::find(&constants, samples::CONSTANTS, samples::TEXT) {
        symbols.for_each_function(|symbol| {
            assert!(symbol.extent.start <= symbol.extent.end);
            std::hint::black_box((symbol.name, symbol.global));
        });
    }
}

fn virtqueue(input: &[u8]) {
    let (ram, mut queue) = (Ram(input.to_vec()), Queue::new(0));
    let mut buffers = 0;
    while let Ok(Some(_)) = queue.pop(&ram, |_| buffers += 1) {
        assert!((1..=QUEUE_SIZE).contains(&std::mem::take(&mut buffers)));
    }
}

fn frames(input: &[u8]) {
    let mut decoder = Decoder::default();
    for piece in input.chunks(7) {
        decoder.push(piece);
        loop {
            match decoder.pop::<ToHost>() {
                Ok(Some(message)) => assert!(encode(&message).unwrap().len() <= input.len()),
                Ok(None) => break,
                Err(_) => return,
            }
        }
    }
}

fn dap(input: &[u8]) {
    let framed = [format!("Content-Length: {}\r\n\r\n", input.len()).as_bytes(), input].concat();
    tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(async {
        for bytes in [input.to_vec(), framed] {
            let mut messages = framing::messages(std::io::Cursor::new(bytes));
            while let Some(Ok(message)) = messages.recv().await {
                assert!(framing::encode(&message).ends_with(b"}"));
            }
        }
    });
}

fn logs(input: &[u8]) {
    // The fuzzer would be slow to find a record's header.
    for (format, before, after) in [
        (Format::Plain, "", ""),
        (Format::Cri, "t stdout F ", ""),
        (Format::Vhive, "time=\"t\" level=info msg=\"", "\" vmID=1\n"),
    ] {
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(&[before.as_bytes(), input, after.as_bytes()].concat()).unwrap();
        scan(format, file).unwrap();
    }
}
