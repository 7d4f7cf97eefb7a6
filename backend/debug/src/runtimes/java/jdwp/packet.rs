//! JDWP's encoding, for a JVM whose ids all take 8 bytes. Whatever is read may be a lie.
//!
//! <https://docs.oracle.com/en/java/javase/21/docs/specs/jdwp/jdwp-protocol.html>

use anyhow::{Context, Result, bail, ensure};
use tokio::io::{AsyncRead, AsyncReadExt};

const HEADER_BYTES: usize = 11;
const MAX_PACKET: usize = 16 << 20;
const REPLY_FLAG: u8 = 0x80;

/// Of an object, a thread, a class, a method, a field or a frame. Null is 0.
pub type Id = u64;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Location {
    pub class_kind: u8,
    pub class: Id,
    pub method: Id,
    pub index: u64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Datum {
    Boolean(bool),
    Char(u16),
    Integer(i64),
    Float(f32),
    Double(f64),
    Null,
    Object(Id),
}

#[derive(Debug, PartialEq)]
pub enum Packet {
    Reply { id: u32, error: u16, body: Vec<u8> },
    Command { command: [u8; 2], body: Vec<u8> },
}

impl Packet {
    pub async fn read(input: &mut (impl AsyncRead + Unpin)) -> Result<Self> {
        let mut header = [0; HEADER_BYTES];
        input.read_exact(&mut header).await?;
        let mut header = Reader::new(header.into());
        let (length, id, flags, code) =
            (header.u32()? as usize, header.u32()?, header.u8()?, header.bytes()?);
        ensure!((HEADER_BYTES..=MAX_PACKET).contains(&length), "the JVM sent a packet of {length} bytes");
        let mut body = vec![0; length - HEADER_BYTES];
        input.read_exact(&mut body).await?;
        Ok(match flags & REPLY_FLAG {
            0 => Self::Command { command: code, body },
            _ => Self::Reply { id, error: u16::from_be_bytes(code), body },
        })
    }
}

/// A command that is being written.
pub struct Command(Vec<u8>);

impl Command {
    /// Takes the command set and the command.
    pub fn new(code: [u8; 2]) -> Self {
        Self([&[0; HEADER_BYTES - 2][..], &code].concat())
    }

    pub fn u8(self, value: u8) -> Self {
        self.bytes(&[value])
    }

    pub fn u32(self, value: u32) -> Self {
        self.bytes(&value.to_be_bytes())
    }

    pub fn id(self, value: Id) -> Self {
        self.bytes(&value.to_be_bytes())
    }

    pub fn string(self, text: &str) -> Self {
        self.u32(text.len() as u32).bytes(text.as_bytes())
    }

    pub fn location(self, at: Location) -> Self {
        self.u8(at.class_kind).id(at.class).id(at.method).id(at.index)
    }

    pub fn list<T>(self, items: &[T], write: impl FnMut(Self, &T) -> Self) -> Self {
        items.iter().fold(self.u32(items.len() as u32), write)
    }

    pub fn finish(mut self, id: u32) -> Vec<u8> {
        let length = self.0.len() as u32;
        self.0[..8].copy_from_slice(&[length.to_be_bytes(), id.to_be_bytes()].concat());
        self.0
    }

    fn bytes(mut self, bytes: &[u8]) -> Self {
        self.0.extend(bytes);
        self
    }
}

pub struct Reader {
    body: Vec<u8>,
    at: usize,
}

impl Reader {
    pub fn new(body: Vec<u8>) -> Self {
        Self { body, at: 0 }
    }

    pub fn slice(&mut self, length: usize) -> Result<&[u8]> {
        let slice = self.body[self.at..].get(..length).context("the JVM sent a packet that is cut short")?;
        self.at += length;
        Ok(slice)
    }

    fn bytes<const N: usize>(&mut self) -> Result<[u8; N]> {
        Ok(self.slice(N)?.try_into()?)
    }

    pub fn u8(&mut self) -> Result<u8> {
        self.bytes().map(u8::from_be_bytes)
    }

    pub fn u32(&mut self) -> Result<u32> {
        self.bytes().map(u32::from_be_bytes)
    }

    pub fn id(&mut self) -> Result<Id> {
        self.bytes().map(u64::from_be_bytes)
    }

    /// A name or a signature. A long one is cut, since it is copied into each frame that has it.
    pub fn string(&mut self) -> Result<String> {
        const MAX_NAME: usize = 1024;
        let length = self.u32()? as usize;
        Ok(String::from_utf8_lossy(&self.slice(length)?[..length.min(MAX_NAME)]).into_owned())
    }

    pub fn location(&mut self) -> Result<Location> {
        Ok(Location { class_kind: self.u8()?, class: self.id()?, method: self.id()?, index: self.id()? })
    }

    /// Each item takes at least a byte, so a false count ends with the packet.
    pub fn list<T>(&mut self, mut read: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        (0..self.u32()?).map(|_| read(self)).collect()
    }

    pub fn datum(&mut self) -> Result<Datum> {
        let tag = self.u8()?;
        self.untagged(tag)
    }

    /// The elements of an array. Only objects have a tag each.
    pub fn region(&mut self) -> Result<Vec<Datum>> {
        let tag = self.u8()?;
        self.list(|items| if b"ZBCSIJFD".contains(&tag) { items.untagged(tag) } else { items.datum() })
    }

    fn untagged(&mut self, tag: u8) -> Result<Datum> {
        Ok(match tag {
            b'Z' => Datum::Boolean(self.u8()? != 0),
            b'C' => Datum::Char(u16::from_be_bytes(self.bytes()?)),
            b'B' => Datum::Integer(i8::from_be_bytes(self.bytes()?).into()),
            b'S' => Datum::Integer(i16::from_be_bytes(self.bytes()?).into()),
            b'I' => Datum::Integer(i32::from_be_bytes(self.bytes()?).into()),
            b'J' => Datum::Integer(i64::from_be_bytes(self.bytes()?)),
            b'F' => Datum::Float(f32::from_be_bytes(self.bytes()?)),
            b'D' => Datum::Double(f64::from_be_bytes(self.bytes()?)),
            b'L' | b'[' | b's' | b't' | b'g' | b'l' | b'c' => match self.id()? {
                0 => Datum::Null,
                id => Datum::Object(id),
            },
            _ => bail!("the JVM sent a value with the unknown tag {tag}"),
        })
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::super::events::EventSet;
    use super::*;

    fn read(mut bytes: &[u8]) -> Result<Packet> {
        Packet::read(&mut bytes).now_or_never().unwrap()
    }

    /// Mostly small counts and real tags, so that parsing gets somewhere.
    fn hostile() -> impl Strategy<Value = Vec<u8>> {
        let tags = prop::sample::select(b"\x01\x02\x04\x08\x5a\x63\xffZBCSIJFDL[s".to_vec());
        vec(prop_oneof![6 => Just(0), 3 => tags, 1 => any::<u8>()], 0..96)
    }

    #[test]
    fn a_false_length_is_refused_before_it_is_allocated() {
        for length in [0, 10, u32::MAX] {
            let error = read(&[&length.to_be_bytes()[..], &[0; 7]].concat()).unwrap_err();
            assert_eq!(error.to_string(), format!("the JVM sent a packet of {length} bytes"));
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn what_is_written_is_read_and_no_part_of_it(code: [u8; 2], names in vec(".{0,9}", 0..5), id: u64, cut: usize) {
            let at = Location { class_kind: 1, class: id, method: !id, index: 7 };
            let bytes = Command::new(code).list(&names, |out, name| out.string(name)).location(at).finish(1);
            prop_assert!(read(&bytes[..cut % bytes.len()]).is_err());
            let Packet::Command { command, body } = read(&bytes).unwrap() else { panic!("a reply") };
            let mut body = Reader::new(body);
            prop_assert_eq!((command, body.list(Reader::string).unwrap(), body.location().unwrap()), (code, names, at));
            prop_assert!(body.u8().is_err());
        }

        #[test]
        fn no_bytes_panic_or_give_more_items_than_they_hold(bytes in hostile()) {
            let reader = || Reader::new(bytes.clone());
            let _ = read(&bytes);
            let counts = [
                reader().region().map(|all| all.len()),
                reader().list(Reader::datum).map(|all| all.len()),
                reader().list(Reader::string).map(|all| all.len()),
                EventSet::parse(&mut reader()).map(|set| set.events.len()),
            ];
            prop_assert!(counts.into_iter().flatten().all(|count| count <= bytes.len()));
        }
    }
}
