//! Reads what is added to one regular file, through truncation.

use std::fs::File;
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt};

use rustix::fs::SeekFrom;

use crate::board::Written;

/// How much of what was read is compared, to notice a file that was emptied and has grown again.
const LANDMARK_BYTES: usize = 256;

/// A file's device and inode.
pub type Identity = (u64, u64);

pub struct Tail {
    pub file: File,
    pub identity: Identity,
    offset: u64,
    /// The bytes before `offset`.
    landmark: Vec<u8>,
}

pub enum Read<'a> {
    Bytes(&'a [u8]),
    /// Reading goes on from the start.
    Truncated,
    End,
}

impl Tail {
    /// Refuses anything but a regular file, since reading a pipe would take its owner's data.
    pub fn new(file: File) -> io::Result<Self> {
        let metadata = file.metadata()?;
        if !metadata.is_file() {
            return Err(io::Error::other("it is not a regular file"));
        }
        Ok(Self { file, identity: (metadata.dev(), metadata.ino()), offset: 0, landmark: Vec::new() })
    }

    /// Moves to the end, and returns about the last `limit` bytes.
    pub fn skip_to_end(&mut self, limit: usize) -> io::Result<Vec<u8>> {
        self.offset = self.file.metadata()?.len();
        let recent = self.recent(limit)?;
        self.landmark = recent[recent.len().saturating_sub(LANDMARK_BYTES)..].to_vec();
        Ok(recent)
    }

    pub fn last_written(&self) -> Written {
        self.file.metadata().and_then(|metadata| metadata.modified()).map_or(Written::Now, Written::Earlier)
    }

    /// The last `limit` bytes that were read, and up to as many more to reach the start of a line,
    /// which could be misread without it.
    pub fn recent(&self, limit: usize) -> io::Result<Vec<u8>> {
        let start = self.offset.saturating_sub(2 * limit as u64);
        let mut bytes = vec![0; (self.offset - start) as usize];
        let length = self.file.read_at(&mut bytes, start)?;
        bytes.truncate(length);
        let line_start = memchr::memrchr(b'\n', &bytes[..length.saturating_sub(limit)]);
        bytes.drain(..line_start.map_or(0, |end| end + 1));
        Ok(bytes)
    }

    pub fn read<'a>(&mut self, buffer: &'a mut [u8]) -> io::Result<Read<'a>> {
        let known = self.landmark.len();
        let length = self.file.read_at(buffer, self.offset - known as u64)?;
        let bytes = &buffer[..length];
        let Some(new) = bytes.strip_prefix(&self.landmark[..]) else {
            (self.offset, self.landmark) = Default::default();
            return Ok(Read::Truncated);
        };
        self.offset += new.len() as u64;
        self.landmark.clear();
        self.landmark.extend_from_slice(&bytes[length.saturating_sub(LANDMARK_BYTES)..]);
        if new.last() == Some(&0) {
            self.skip_hole();
        }
        Ok(if new.is_empty() { Read::End } else { Read::Bytes(new) })
    }

    /// A writer that keeps its offset through a truncation leaves a hole as long as the old file.
    fn skip_hole(&mut self) {
        if let Ok(data) = rustix::fs::seek(&self.file, SeekFrom::Data(self.offset))
            && data > self.offset
        {
            (self.offset, self.landmark) = (data, Vec::new());
        }
    }
}
