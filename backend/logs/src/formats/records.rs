//! Splits bytes into records that can be parsed only when whole.

/// A longer record loses its middle.
const MAX_BYTES: usize = 512 << 10;

#[derive(Default)]
pub struct Records {
    unfinished: Vec<u8>,
}

impl Records {
    /// Calls `each` with every record that `bytes` completes, without its newline.
    pub fn write(&mut self, bytes: &[u8], mut each: impl FnMut(&[u8])) {
        let mut start = 0;
        for end in memchr::memchr_iter(b'\n', bytes) {
            let record = &bytes[std::mem::replace(&mut start, end + 1)..end];
            if self.unfinished.is_empty() {
                each(record);
            } else {
                self.unfinished.extend_from_slice(record);
                each(&std::mem::take(&mut self.unfinished));
            }
        }
        self.unfinished.extend_from_slice(&bytes[start..]);
        if self.unfinished.len() > MAX_BYTES {
            self.unfinished.drain(MAX_BYTES / 4..self.unfinished.len() - MAX_BYTES / 4);
        }
    }
}
