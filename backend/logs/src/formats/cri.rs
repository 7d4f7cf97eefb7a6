//! A container's log: `TIME stdout|stderr P|F TEXT`, where `P` marks a part of a line.

use std::sync::Arc;

use super::{after_hole, date};
use crate::board::Written;
use crate::outlet::Outlet;
use crate::stream::Stream;

const MAX_HEADER_BYTES: usize = 80;

pub struct Cri {
    /// stdout and stderr, each of which has its own unfinished line and event.
    streams: [Stream; 2],
    position: Position,
    /// The start of a header that the last read cut off.
    header: Vec<u8>,
}

#[derive(Clone, Copy)]
enum Position {
    Header,
    /// A record's text is passed on as it comes, since a runtime can be set to limit no line.
    Text(Header),
    /// In a line that is no record.
    Junk,
}

#[derive(Clone, Copy)]
struct Header {
    stream: usize,
    ends_line: bool,
    written: Written,
}

impl Cri {
    pub fn new(outlet: &Arc<Outlet>) -> Self {
        let streams = [Stream::new(outlet), Stream::new(outlet)];
        Self { streams, position: Position::Header, header: Vec::new() }
    }

    pub fn write(&mut self, mut bytes: &[u8], written: Written) {
        // Consecutive records of one stream go to it together, which is much faster.
        let mut batch = Vec::with_capacity(bytes.len());
        let mut batched: Option<Header> = None;
        while !bytes.is_empty() {
            let end = memchr::memchr(b'\n', bytes);
            let mut text = &bytes[..end.unwrap_or(bytes.len())];
            bytes = &bytes[end.map_or(bytes.len(), |end| end + 1)..];
            if matches!(self.position, Position::Header) {
                text = self.read_header(text, written);
            }
            if let Position::Text(header) = self.position {
                if let Some(last) = batched.replace(header)
                    && (last.stream, last.written) != (header.stream, header.written)
                {
                    self.streams[last.stream].write(&batch, last.written);
                    batch.clear();
                }
                batch.extend_from_slice(text);
                batch.extend((end.is_some() && header.ends_line).then_some(b'\n'));
            }
            if end.is_some() {
                self.position = Position::Header;
                self.header.clear();
            }
        }
        if let Some(last) = batched {
            self.streams[last.stream].write(&batch, last.written);
        }
    }

    /// Returns what follows the header.
    fn read_header<'a>(&mut self, bytes: &'a [u8], written: Written) -> &'a [u8] {
        let bytes = after_hole(bytes);
        let known = self.header.len();
        self.header.extend_from_slice(&bytes[..bytes.len().min(MAX_HEADER_BYTES - known)]);
        if let Some((header, length)) = parse_header(&self.header, written) {
            self.position = Position::Text(header);
            return &bytes[length - known..];
        }
        if self.header.len() == MAX_HEADER_BYTES {
            self.position = Position::Junk;
        }
        &[]
    }

    pub fn forget_record(&mut self) {
        self.position = Position::Header;
        self.header.clear();
        self.streams().for_each(Stream::interrupt);
    }

    pub fn streams(&self) -> impl Iterator<Item = &Stream> {
        self.streams.iter()
    }
}

fn parse_header(bytes: &[u8], written: Written) -> Option<(Header, usize)> {
    let (time, rest) = bytes.split_at(memchr::memchr(b' ', bytes)?);
    let (stream, tags) = match rest.split_at_checked(" stdout ".len())? {
        (b" stdout ", tags) => (0, tags),
        (b" stderr ", tags) => (1, tags),
        _ => return None,
    };
    let length = bytes.len() - tags.len() + tags.iter().position(|&byte| byte == b' ')? + 1;
    Some((Header { stream, ends_line: tags[0] != b'P', written: date(time, written) }, length))
}
