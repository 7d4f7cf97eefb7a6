//! Removes what is meant for a terminal.

const ESCAPE: u8 = 0x1b;

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Terminal {
    #[default]
    Text,
    /// A carriage return has ended the line already.
    AfterReturn,
    Escape,
    /// Inside `ESC [`, such as a colour code.
    ControlSequence,
}

impl Terminal {
    /// Appends `bytes` to `plain`, with newlines as the only ASCII control characters.
    pub fn filter(&mut self, mut bytes: &[u8], plain: &mut Vec<u8>) {
        let start = plain.len();
        loop {
            if *self == Self::Text {
                let run = memchr::memchr3(ESCAPE, b'\r', 0, bytes).unwrap_or(bytes.len());
                plain.extend_from_slice(&bytes[..run]);
                bytes = &bytes[run..];
            }
            // A log that was truncated under its writer begins with a hole of NULs.
            bytes = &bytes[bytes.iter().take_while(|&&byte| byte == 0).count()..];
            let Some(&byte) = bytes.split_off_first() else { break };
            *self = self.step(byte, plain);
        }
        for byte in &mut plain[start..] {
            *byte = if byte.is_ascii_control() && *byte != b'\n' { b' ' } else { *byte };
        }
    }

    fn step(self, byte: u8, plain: &mut Vec<u8>) -> Self {
        match (self, byte) {
            (_, ESCAPE) => Self::Escape,
            (Self::AfterReturn, b'\r') => self,
            (Self::AfterReturn, b'\n') => Self::Text,
            (_, b'\r') => {
                plain.push(b'\n');
                Self::AfterReturn
            }
            (Self::Escape, b'[') => Self::ControlSequence,
            (Self::Escape, b' '..=b'/') | (Self::ControlSequence, b' '..=b'?') => self,
            (Self::Escape | Self::ControlSequence, b'0'..=b'~') => Self::Text,
            _ => {
                plain.push(byte);
                Self::Text
            }
        }
    }
}
