//! A small symbol table in each format, for the tests and the fuzzer.

pub const TEXT: u64 = 0xffff_ffff_9a00_0000;
pub const CONSTANTS: u64 = TEXT + 0x100_0000;
pub const COUNT: usize = 1501;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Addresses {
    Absolute,
    AbsolutePerCpu,
    FromBase,
    FromPlace,
}

#[derive(Clone, Copy, Debug)]
pub struct Format {
    addresses: Addresses,
    addresses_last: bool,
    wide_markers: bool,
    name_order_before_tokens: bool,
    alignment: usize,
}

const V4_14: Format = Format {
    addresses: Addresses::AbsolutePerCpu,
    addresses_last: false,
    wide_markers: true,
    name_order_before_tokens: false,
    alignment: 8,
};
const V4_20: Format = Format { wide_markers: false, ..V4_14 };
const V6_2: Format = Format { name_order_before_tokens: true, ..V4_20 };
const V6_4: Format = Format { addresses_last: true, ..V4_20 };
const V6_15: Format = Format { addresses: Addresses::FromBase, ..V6_4 };
const V7_0: Format = Format { addresses: Addresses::FromPlace, alignment: 4, ..V6_4 };
pub const FORMATS: [Format; 7] =
    [Format { addresses: Addresses::Absolute, ..V4_14 }, V4_14, V4_20, V6_2, V6_4, V6_15, V7_0];

pub fn name(index: usize) -> String {
    // One is long enough for a length of two bytes.
    format!("f{index}{}", "x".repeat(if index == 300 { 200 } else { 3 }))
}

pub fn address(index: usize) -> u64 {
    TEXT + 32 * index as u64
}

pub fn constants(format: Format) -> Vec<u8> {
    let align = |bytes: &mut Vec<u8>, to: usize| bytes.resize(bytes.len().next_multiple_of(to), 0);
    let write_addresses = |bytes: &mut Vec<u8>| {
        for address in (0..COUNT).map(address) {
            match format.addresses {
                Addresses::Absolute => bytes.extend(address.to_le_bytes()),
                Addresses::AbsolutePerCpu => bytes.extend((!(address - TEXT) as u32).to_le_bytes()),
                Addresses::FromBase => bytes.extend(((address - TEXT) as u32).to_le_bytes()),
                Addresses::FromPlace => {
                    bytes.extend((address.wrapping_sub(CONSTANTS + bytes.len() as u64) as u32).to_le_bytes())
                }
            }
        }
        if matches!(format.addresses, Addresses::AbsolutePerCpu | Addresses::FromBase) {
            align(bytes, 8);
            bytes.extend(TEXT.to_le_bytes());
        }
    };

    let mut bytes = b"a decoy:\x000\x001\x002\x003\x004\x005\x006\x007\x008\x009\x00".to_vec();
    align(&mut bytes, 8);
    if !format.addresses_last {
        write_addresses(&mut bytes);
    }
    bytes.extend((COUNT as u32).to_le_bytes());
    align(&mut bytes, format.alignment);
    let (names, mut markers) = (bytes.len(), Vec::<u8>::new());
    for index in 0..COUNT {
        if index % 256 == 0 {
            markers.extend(&(bytes.len() - names).to_le_bytes()[..if format.wide_markers { 8 } else { 4 }]);
        }
        let text = format!("T{}", name(index));
        match text.len() {
            length @ ..128 => bytes.push(length as u8),
            length => bytes.extend([length as u8 | 0x80, (length >> 7) as u8]),
        }
        bytes.extend(text.bytes());
    }
    align(&mut bytes, format.alignment);
    bytes.extend(markers);
    align(&mut bytes, format.alignment);
    if format.name_order_before_tokens {
        bytes.extend((0..COUNT as u32).flat_map(|index| index.to_be_bytes().into_iter().skip(1)));
        align(&mut bytes, format.alignment);
    }
    let (tokens, mut index) = (bytes.len(), Vec::<u8>::new());
    for token in 0..=255u8 {
        index.extend(((bytes.len() - tokens) as u16).to_le_bytes());
        bytes.extend(if token.is_ascii_alphanumeric() { vec![token, 0] } else { b"__\0".to_vec() });
    }
    align(&mut bytes, format.alignment);
    bytes.extend(index);
    if format.addresses_last {
        write_addresses(&mut bytes);
    }
    bytes
}
