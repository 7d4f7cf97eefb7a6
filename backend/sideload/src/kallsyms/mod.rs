//! Reads the kernel's own symbol table out of its constants.
//!
//! Nothing points to the table, and its layout varies, so we find the one part with known contents
//! and probe outwards from it. The parts that we use, in the order of `scripts/kallsyms.c`:
//!
//! ```text
//! [addresses, before 6.4]  count  names  markers  …  tokens  token index  [addresses, since 6.4]
//! ```

#[cfg(test)]
mod samples;
#[cfg(test)]
mod tests;

use std::ops::Range;

use memchr::memmem;

const TOKENS: usize = 256;
/// Each digit is its own token.
const DIGIT_TOKENS: &[u8] = b"\x000\x001\x002\x003\x004\x005\x006\x007\x008\x009\x00";
const MAX_TOKEN: usize = 512;
const SYMBOLS: Range<usize> = 1000..1 << 21;
/// The bytes that a symbol takes on average between the count and the tokens.
const BYTES_PER_SYMBOL: Range<usize> = 4..64;
/// Bounds the work that look-alikes can cause.
const MAX_CANDIDATES: usize = 2000;
/// The parts are aligned to one of these.
const ALIGNMENTS: [usize; 2] = [8, 4];

pub struct Symbols<'a> {
    tokens: Vec<&'a [u8]>,
    names: Names<'a>,
    addresses: Vec<u64>,
}

pub struct Symbol<'a> {
    pub name: &'a [u8],
    pub global: bool,
    /// Up to the next symbol.
    pub extent: Range<u64>,
}

impl<'a> Symbols<'a> {
    /// `constants` is mapped at `address`, and the kernel's code starts at `text`.
    pub fn find(constants: &'a [u8], address: u64, text: u64) -> Option<Self> {
        let (token_bytes, tokens) = memmem::find_iter(constants, DIGIT_TOKENS)
            .take(MAX_CANDIDATES)
            .find_map(|found| read_tokens(constants, found + 1))?;
        let (count_at, count, names) = find_names(&constants[..token_bytes.start])?;
        let addresses = address_layouts(count, count_at, token_bytes.end)
            .filter_map(|layout| layout.read(constants, address, count))
            .find(|addresses| addresses.is_sorted() && addresses.binary_search(&text).is_ok())?;
        Some(Self { tokens, names, addresses })
    }

    pub fn for_each_function(&self, mut visit: impl FnMut(Symbol)) {
        let mut text = Vec::new();
        for (index, (compressed, &start)) in self.names.zip(&self.addresses).enumerate() {
            // The first letter is the symbol's type.
            let Some(kind @ (b't' | b'T' | b'W')) = self.tokens[usize::from(compressed[0])].first() else {
                continue;
            };
            text.clear();
            compressed.iter().for_each(|token| text.extend_from_slice(self.tokens[usize::from(*token)]));
            let end = self.addresses.get(index + 1).copied().unwrap_or(start);
            visit(Symbol { name: &text[1..], global: *kind != b't', extent: start..end });
        }
    }
}

fn integer<const N: usize>(bytes: &[u8], at: usize) -> Option<[u8; N]> {
    bytes.get(at..)?.first_chunk().copied()
}

/// Given where the token "0" is, returns the extent of the tokens with their index, and the tokens.
fn read_tokens(bytes: &[u8], zero: usize) -> Option<(Range<usize>, Vec<&[u8]>)> {
    let token_at = |at: usize| {
        Some(&bytes[at..][..memchr::memchr(0, bytes.get(at..)?).filter(|length| *length <= MAX_TOKEN)?])
    };
    let end = (usize::from(b'0')..TOKENS).try_fold(zero, |at, _| Some(at + token_at(at)?.len() + 1))?;
    ALIGNMENTS.iter().find_map(|alignment| {
        let index = end.next_multiple_of(*alignment);
        let offset = |token: usize| {
            integer(bytes, index + 2 * token).map(|bytes| usize::from(u16::from_le_bytes(bytes)))
        };
        let start = zero.checked_sub(offset(b'0'.into())?)?;
        let mut next = start;
        let tokens = (0..TOKENS).map(|token| {
            let text = token_at(next).filter(|_| offset(token) == Some(next - start))?;
            next += text.len() + 1;
            Some(text)
        });
        Some((start..index + 2 * TOKENS, tokens.collect::<Option<_>>()?))
    })
}

/// The compressed names: each a length of one or two bytes, then that many tokens.
#[derive(Clone, Copy)]
struct Names<'a>(&'a [u8]);

impl<'a> Iterator for Names<'a> {
    type Item = &'a [u8];

    fn next(&mut self) -> Option<&'a [u8]> {
        let (length, rest) = match self.0 {
            [low @ 1..0x80, rest @ ..] => (usize::from(*low), rest),
            [low @ 0x80..=0xff, high @ 1..0x80, rest @ ..] => {
                (usize::from(low & 0x7f) | usize::from(*high) << 7, rest)
            }
            _ => return None,
        };
        let name;
        (name, self.0) = rest.split_at_checked(length)?;
        Some(name)
    }
}

/// Looks back for a count whose names end at markers that agree with them.
fn find_names(before_tokens: &[u8]) -> Option<(usize, usize, Names<'_>)> {
    let candidates = before_tokens.as_chunks().0.iter().enumerate().rev().filter_map(|(index, bytes)| {
        let (at, count) = (4 * index, u32::from_le_bytes(*bytes) as usize);
        (SYMBOLS.contains(&count) && BYTES_PER_SYMBOL.contains(&((before_tokens.len() - at) / count)))
            .then_some((at, count))
    });
    candidates.take(MAX_CANDIDATES).find_map(|(at, count)| {
        ALIGNMENTS.iter().find_map(|&alignment| {
            let names = Names(before_tokens.get(at + alignment..)?);
            // A marker is the offset of every 256th name, in 64 bits before 4.20 and 32 since.
            let mut rest = names;
            rest.nth(255)?;
            let second_marker = (names.0.len() - rest.0.len()) as u64;
            rest.nth(count - 257)?;
            let markers = (before_tokens.len() - rest.0.len()).next_multiple_of(alignment);
            let word = |at: usize| integer(before_tokens, at).map(u64::from_le_bytes);
            let agree = word(markers)? == second_marker << 32
                || (word(markers)?, word(markers + 8)?) == (0, second_marker);
            agree.then_some((at, count, names))
        })
    })
}

#[derive(Clone, Copy)]
enum AddressLayout {
    /// 32-bit offsets from a base. With negative ones present, the others are per-CPU addresses.
    FromBase { offsets: usize, base: usize },
    /// 32-bit offsets from the offset's own place, since 7.0.
    FromPlace { offsets: usize },
    /// Without `CONFIG_KALLSYMS_BASE_RELATIVE`.
    Absolute { addresses: usize },
}

fn address_layouts(
    count: usize,
    count_at: usize,
    after_tokens: usize,
) -> impl Iterator<Item = AddressLayout> {
    let size = (4 * count).next_multiple_of(8);
    let after = ALIGNMENTS.into_iter().flat_map(move |alignment| {
        let offsets = after_tokens.next_multiple_of(alignment);
        let base = (offsets + 4 * count).next_multiple_of(8);
        [
            AddressLayout::FromBase { offsets, base },
            AddressLayout::FromPlace { offsets },
            AddressLayout::Absolute { addresses: offsets },
        ]
    });
    after
        .chain(
            count_at
                .checked_sub(8 + size)
                .map(|offsets| AddressLayout::FromBase { offsets, base: offsets + size }),
        )
        .chain(count_at.checked_sub(8 * count).map(|addresses| AddressLayout::Absolute { addresses }))
}

impl AddressLayout {
    fn read(self, bytes: &[u8], address: u64, count: usize) -> Option<Vec<u64>> {
        let offsets_at = |at: usize| {
            Some(bytes.get(at..at + 4 * count)?.as_chunks().0.iter().map(|bytes| i32::from_le_bytes(*bytes)))
        };
        Some(match self {
            Self::FromBase { offsets, base } => {
                let base = u64::from_le_bytes(integer(bytes, base)?);
                let absolute_per_cpu = offsets_at(offsets)?.next_back()? < 0;
                let resolve = |offset: i32| match (absolute_per_cpu, offset) {
                    (true, 0..) => offset as u64,
                    (true, _) => base.wrapping_add(!offset as u64),
                    (false, _) => base.wrapping_add(u64::from(offset as u32)),
                };
                offsets_at(offsets)?.map(resolve).collect()
            }
            Self::FromPlace { offsets } => {
                let places = (offsets as u64..).step_by(4).map(|at| address.wrapping_add(at));
                offsets_at(offsets)?
                    .zip(places)
                    .map(|(offset, place)| place.wrapping_add_signed(offset.into()))
                    .collect()
            }
            Self::Absolute { addresses } => bytes
                .get(addresses..addresses + 8 * count)?
                .as_chunks()
                .0
                .iter()
                .copied()
                .map(u64::from_le_bytes)
                .collect(),
        })
    }
}
