//! Follows a VM's console log, and remembers its newest failure.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::time::{Duration, SystemTime};

use crate::failure::Recogniser;
use crate::lines::Lines;
use crate::log_files;

/// How much of an existing log is read.
const TAIL_BYTES: u64 = 64 << 10;
/// How much of each file one poll reads, so that one guest's flood slows no other.
const POLL_BYTES: u64 = 1 << 20;
const FAILURE_LIFETIME: Duration = Duration::from_secs(5 * 60);

pub struct ConsoleLog {
    files: Vec<LogFile>,
    failure: Option<Failure>,
}

struct Failure {
    message: String,
    /// When its file was last written, which dates a failure from before we looked, too.
    time: SystemTime,
}

impl ConsoleLog {
    /// Finds the files that the hypervisor `pid` writes its output to. With none, the log is empty.
    pub fn find(pid: u32) -> Self {
        let files = log_files::open(pid).into_iter().map(LogFile::from_tail).collect();
        Self { files, failure: None }
    }

    /// Reads what is new, up to a bound.
    pub fn poll(&mut self) {
        for file in &mut self.files {
            // A file that cannot be read now is tried again at the next poll.
            if let Ok(Some(new)) = file.poll()
                && self.failure.as_ref().is_none_or(|old| old.time <= new.time)
            {
                self.failure = Some(new);
            }
        }
    }

    /// The newest failure of the last few minutes, as one short line of printable text.
    pub fn last_error(&self) -> Option<&str> {
        let failure = self.failure.as_ref()?;
        let age = failure.time.elapsed().unwrap_or_default();
        (age < FAILURE_LIFETIME).then_some(&failure.message)
    }
}

struct LogFile {
    file: File,
    offset: u64,
    /// The tail begins in the middle of a line, which could be misread without its start.
    in_cut_line: bool,
    lines: Lines,
    recogniser: Recogniser,
}

impl LogFile {
    fn from_tail(file: File) -> Self {
        let length = file.metadata().map_or(0, |metadata| metadata.len());
        let offset = length.saturating_sub(TAIL_BYTES);
        Self {
            file,
            offset,
            in_cut_line: offset > 0,
            lines: Lines::default(),
            recogniser: Recogniser::default(),
        }
    }

    fn poll(&mut self) -> io::Result<Option<Failure>> {
        let metadata = self.file.metadata()?;
        let time = metadata.modified()?;
        if metadata.len() < self.offset {
            (self.offset, self.in_cut_line, self.lines, self.recogniser) = Default::default();
        }
        let mut bytes = vec![0; (metadata.len() - self.offset).min(POLL_BYTES) as usize];
        self.file.read_exact_at(&mut bytes, self.offset)?;
        self.offset += bytes.len() as u64;

        let mut whole = &bytes[..];
        if self.in_cut_line {
            let end = bytes.iter().position(|&byte| byte == b'\n');
            self.in_cut_line = end.is_none();
            whole = &bytes[end.unwrap_or(bytes.len())..];
        }
        let mut newest = None;
        self.lines.feed(whole, |line| newest = self.recogniser.failure(line).or(newest.take()));
        Ok(newest.map(|message| Failure { message, time }))
    }
}
