//! Turns a terminal's bytes into printable lines, a block at a time.

mod splitter;
mod terminal;

use std::borrow::Cow;

use bstr::ByteSlice;
pub use splitter::{Piece, Splitter};
use terminal::Terminal;

/// Decodes bytes that have passed a `Terminal`.
pub fn decode(bytes: &[u8]) -> Cow<'_, str> {
    let text = bytes.to_str_lossy();
    let (mut cleaned, mut copied) = (String::new(), 0);
    // Every character that has a replacement starts with one of these.
    for at in memchr::memchr3_iter(0xc2, 0xe2, 0xef, text.as_bytes()) {
        if let Some(character) = text[at..].chars().next()
            && let Some(replacement) = replacement(character)
        {
            cleaned.extend([&text[copied..at], replacement]);
            copied = at + character.len_utf8();
        }
    }
    if copied == 0 { text } else { (cleaned + &text[copied..]).into() }
}

/// Beyond ASCII: controls, the no-break space, line separators, changes of direction, and the BOM.
fn replacement(character: char) -> Option<&'static str> {
    match character {
        '\u{80}'..='\u{a0}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' => Some(" "),
        '\u{feff}' => Some(""),
        _ => None,
    }
}

/// Leaves no control characters but newlines.
pub fn printable(text: impl AsRef<[u8]>) -> String {
    let mut plain = Vec::new();
    Terminal::default().filter(text.as_ref(), &mut plain);
    decode(&plain).into_owned()
}

pub fn first_bytes(text: &str, limit: usize) -> &str {
    &text[..text.floor_char_boundary(limit)]
}
