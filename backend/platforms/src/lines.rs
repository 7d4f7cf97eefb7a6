//! Turns a terminal's byte stream into plain lines.

/// The rest of a longer line is dropped.
const MAX_LINE_BYTES: usize = 4096;
const ESCAPE: u8 = 0x1b;

#[derive(Default)]
pub struct Lines {
    line: Vec<u8>,
    state: State,
}

#[derive(Clone, Copy, Default)]
enum State {
    #[default]
    Text,
    Escape,
    /// Inside `ESC [`, such as a colour code.
    ControlSequence,
}

impl Lines {
    /// Calls `each` with every line that `bytes` completes, unless it is blank.
    pub fn feed(&mut self, bytes: &[u8], mut each: impl FnMut(&str)) {
        for &byte in bytes {
            self.state = match (self.state, byte) {
                (_, b'\n' | b'\r') => {
                    let text = String::from_utf8_lossy(&self.line).replace(char::is_control, " ");
                    if !text.trim().is_empty() {
                        each(text.trim_end());
                    }
                    self.line.clear();
                    State::Text
                }
                (_, ESCAPE) => State::Escape,
                (State::Escape, b'[') => State::ControlSequence,
                (State::Escape, b' '..=b'/') | (State::ControlSequence, b' '..=b'?') => self.state,
                (State::Escape | State::ControlSequence, _) => State::Text,
                (State::Text, _) => {
                    // A log that was truncated under its writer begins with a hole of NULs.
                    if byte != 0 && self.line.len() < MAX_LINE_BYTES {
                        self.line.push(byte);
                    }
                    State::Text
                }
            };
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn lines<'a>(pieces: impl IntoIterator<Item = &'a [u8]>) -> Vec<String> {
        let mut lines = Lines::default();
        let mut all = Vec::new();
        for piece in pieces {
            lines.feed(piece, |line| all.push(line.to_owned()));
        }
        all
    }

    #[test]
    fn strips_what_is_meant_for_a_terminal() {
        let bytes = b"\0\0\x1b[1;31mERROR\x1b(B\x1b[0m\tbad \xff\r\n\r\nnext\nunfinished";
        assert_eq!(lines([&bytes[..]]), ["ERROR bad \u{fffd}", "next"]);
    }

    #[test]
    fn cuts_a_long_line() {
        let all = lines([&[b'x'; 100_000][..], b"\nnext\n"]);
        assert_eq!(all, ["x".repeat(MAX_LINE_BYTES), "next".to_owned()]);
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn lines_are_printable_however_they_arrive(
            bytes in prop::collection::vec(
                prop_oneof![any::<u8>(), prop::sample::select(&b"\n\r\x1b[m\xc2\x9b"[..])],
                0..300,
            ),
            size in 1..20usize,
        ) {
            let whole = lines([&bytes[..]]);
            prop_assert!(!whole.concat().contains(char::is_control));
            prop_assert_eq!(lines(bytes.chunks(size)), whole);
        }
    }
}
