//! Cuts a stream at the ends of lines, and holds only a bounded part of an unfinished one.

use super::Terminal;

/// A line of this length or more is overlong, and passes through a window of this size.
const WINDOW: usize = 32 << 10;
/// How much one window shares with the next, so that no failure falls between two.
const OVERLAP: usize = 4 << 10;

pub enum Piece<'a> {
    /// Whole lines, each with its newline.
    Lines(&'a [u8]),
    /// A part of an overlong line. What follows `own` is also the start of the next window.
    Window { bytes: &'a [u8], own: usize, first: bool },
}

#[derive(Default)]
pub struct Splitter {
    terminal: Terminal,
    pending: Vec<u8>,
    overlong: bool,
}

impl Splitter {
    pub fn write(&mut self, bytes: &[u8], mut each: impl FnMut(Piece)) {
        for chunk in bytes.chunks(WINDOW) {
            let searched = self.pending.len();
            self.terminal.filter(chunk, &mut self.pending);
            if self.pending.len() >= WINDOW || self.pending[searched..].contains(&b'\n') {
                self.split(&mut each);
            }
        }
    }

    fn split(&mut self, each: &mut impl FnMut(Piece)) {
        let mut rest = &self.pending[..];
        loop {
            let window = &rest[..rest.len().min(WINDOW)];
            let used = if self.overlong
                && let Some(end) = memchr::memchr(b'\n', window)
            {
                each(Piece::Window { bytes: &window[..end], own: end, first: false });
                self.overlong = false;
                end + 1
            } else if let Some(end) = memchr::memrchr(b'\n', window) {
                each(Piece::Lines(&window[..=end]));
                end + 1
            } else if window.len() == WINDOW {
                each(Piece::Window { bytes: window, own: WINDOW - OVERLAP, first: !self.overlong });
                self.overlong = true;
                WINDOW - OVERLAP
            } else {
                break;
            };
            rest = &rest[used..];
        }
        // A new vector, because an idle VM should hold no buffer.
        self.pending = rest.to_vec();
    }

    pub fn unfinished(&self) -> &[u8] {
        &self.pending
    }

    pub fn is_in_overlong_line(&self) -> bool {
        self.overlong
    }
}
