//! Messages on a byte stream: a little-endian length, then that many bytes of postcard.

use std::io;

use serde::{Serialize, de::DeserializeOwned};

pub const MAX_FRAME: usize = 1 << 20;
const HEADER: usize = size_of::<u32>();

pub fn encode(message: &impl Serialize) -> io::Result<Vec<u8>> {
    let mut frame = postcard::to_extend(message, vec![0; HEADER]).map_err(io::Error::other)?;
    let length = checked_length(frame.len() - HEADER)? as u32;
    frame[..HEADER].copy_from_slice(&length.to_le_bytes());
    Ok(frame)
}

fn checked_length(length: usize) -> io::Result<usize> {
    if length > MAX_FRAME {
        let message = format!("a message of {length} bytes is over the limit of {MAX_FRAME}");
        return Err(io::Error::new(io::ErrorKind::InvalidData, message));
    }
    Ok(length)
}

/// Gathers bytes until they make messages.
#[derive(Default)]
pub struct Decoder {
    bytes: Vec<u8>,
    start: usize,
}

impl Decoder {
    pub fn push(&mut self, bytes: &[u8]) {
        self.bytes.drain(..std::mem::take(&mut self.start));
        self.bytes.extend_from_slice(bytes);
    }

    /// The next message, if all of it has arrived.
    pub fn pop<T: DeserializeOwned>(&mut self) -> io::Result<Option<T>> {
        let Some((header, rest)) = self.bytes[self.start..].split_first_chunk() else {
            return Ok(None);
        };
        let Some(body) = rest.get(..checked_length(u32::from_le_bytes(*header) as usize)?) else {
            return Ok(None);
        };
        self.start += HEADER + body.len();
        postcard::from_bytes(body).map(Some).map_err(io::Error::other)
    }

    /// Waits for the next message from `source`; `None` at its end.
    pub fn read<T: DeserializeOwned>(&mut self, mut source: impl io::Read) -> io::Result<Option<T>> {
        let mut buffer = [0; 16 << 10];
        loop {
            if let Some(message) = self.pop()? {
                return Ok(Some(message));
            }
            match source.read(&mut buffer)? {
                0 => return Ok(None),
                count => self.push(&buffer[..count]),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Event, ToHost};
    use proptest::prelude::*;

    #[test]
    fn refuses_an_oversized_frame_from_its_header() {
        let mut decoder = Decoder::default();
        decoder.push(&(MAX_FRAME as u32 + 1).to_le_bytes());
        assert!(decoder.pop::<ToHost>().unwrap_err().to_string().contains("over the limit"));
        assert!(encode(&Event::Stdout(vec![0; MAX_FRAME])).is_err());
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn messages_survive_any_cutting(chunks: Vec<(u32, Vec<u8>)>, cut in 1..64usize) {
            let sent: Vec<_> = chunks.into_iter().map(|(id, bytes)| ToHost::Stream(id, Event::Stdout(bytes))).collect();
            let bytes: Vec<u8> = sent.iter().flat_map(|message| encode(message).unwrap()).collect();
            let (mut decoder, mut received) = (Decoder::default(), Vec::<ToHost>::new());
            for piece in bytes.chunks(cut) {
                decoder.push(piece);
                received.extend(std::iter::from_fn(|| decoder.pop().unwrap()));
            }
            prop_assert_eq!(received, sent);
        }

        #[test]
        fn noise_is_an_error_or_a_message_no_larger(body in prop::collection::vec(prop_oneof![0..6u8, any::<u8>()], 0..64)) {
            let mut decoder = Decoder::default();
            decoder.push(&(body.len() as u32).to_le_bytes());
            decoder.push(&body);
            if let Ok(message) = decoder.pop::<ToHost>() {
                prop_assert!(encode(&message.unwrap()).unwrap().len() <= HEADER + body.len());
            }
        }
    }
}
