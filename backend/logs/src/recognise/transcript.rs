//! The text of an event, within a bound.

use crate::text::first_bytes;

const MAX_BYTES: usize = 16 << 10;
pub const MAX_LINE_BYTES: usize = 2 << 10;
/// Runtimes put what matters first or last, so a long text loses what is after this.
const HEAD_BYTES: usize = 8 << 10;

#[derive(Default)]
pub struct Transcript(String);

impl Transcript {
    pub fn push(&mut self, line: &str) {
        if !self.0.is_empty() {
            self.0.push('\n');
        }
        self.0.push_str(first_bytes(line, MAX_LINE_BYTES));
        if self.0.len() > MAX_BYTES {
            let text = self.0.as_bytes();
            let start = memchr::memrchr(b'\n', &text[..HEAD_BYTES]);
            let resume = HEAD_BYTES + 2 * MAX_LINE_BYTES;
            let end = memchr::memchr(b'\n', &text[resume..]).map(|end| resume + end);
            let (start, end) = start.zip(end).expect("no line is that long");
            self.0.replace_range(start..end, "\n…");
        }
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}
