//! Turns a terminal's bytes into printable lines, a block at a time.

mod splitter;
mod terminal;

use std::borrow::Cow;

use bstr::ByteSlice;
pub use splitter::{Piece, Splitter};
use terminal::Terminal;

use crate::pattern::expressions;

expressions! {
    /// Beyond ASCII: controls, the no-break space, line separators, changes of direction, and the BOM.
    UNPRINTABLE = [r"[\x{80}-\x{a0}\x{2028}-\x{202e}\x{2066}-\x{2069}\x{feff}]"];
}

/// Decodes bytes that have passed a `Terminal`.
pub fn decode(bytes: &[u8]) -> Cow<'_, str> {
    let text = bytes.to_str_lossy();
    if text.is_ascii() {
        return text;
    }
    let replacement = |found: &regex::Captures| if &found[0] == "\u{feff}" { "" } else { " " };
    UNPRINTABLE.replace_all(&text, replacement).into_owned().into()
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
