//! Unwraps the plain output in a log file.

mod cri;
mod logrus;
mod records;
mod vhive;

use std::sync::Arc;
use std::time::SystemTime;

use bstr::ByteSlice;
use cri::Cri;
pub use records::Records;
pub use vhive::Vhive;

use crate::board::Written;
use crate::outlet::Outlet;
use crate::stream::Stream;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Format {
    Plain,
    Cri,
    Vhive,
}

pub enum Decoder {
    Plain(Stream),
    Cri(Cri),
    Vhive(Vhive),
}

impl Decoder {
    /// With vHive's format, every VM's output goes to `outlet`.
    pub fn new(format: Format, outlet: &Arc<Outlet>) -> Self {
        match format {
            Format::Plain => Self::Plain(Stream::new(outlet)),
            Format::Cri => Self::Cri(Cri::new(outlet)),
            Format::Vhive => Self::Vhive(Vhive::for_all(outlet)),
        }
    }

    pub fn write(&mut self, bytes: &[u8], written: Written) {
        match self {
            Self::Plain(stream) => stream.write(bytes, written),
            Self::Cri(cri) => cri.write(bytes, written),
            Self::Vhive(vhive) => vhive.write(bytes, written),
        }
        if matches!(written, Written::Earlier(_)) {
            self.each_stream(Stream::settle);
        }
    }

    /// What comes next is no continuation, as after a truncation.
    pub fn interrupt(&mut self) {
        match self {
            Self::Plain(stream) => stream.interrupt(),
            Self::Cri(cri) => cri.forget_record(),
            Self::Vhive(vhive) => vhive.forget_record(),
        }
    }

    pub fn finish(self) {
        self.each_stream(Stream::interrupt);
    }

    fn each_stream(&self, each: impl Fn(&Stream)) {
        match self {
            Self::Plain(stream) => each(stream),
            Self::Cri(cri) => cri.streams().for_each(each),
            Self::Vhive(vhive) => vhive.streams().for_each(each),
        }
    }
}

/// A record from before we looked is dated by its RFC 3339 `timestamp`, rather than by its file.
fn date(timestamp: &[u8], written: Written) -> Written {
    let Written::Earlier(file_time) = written else { return written };
    let time = timestamp.to_str().ok().and_then(|text| text.parse::<jiff::Timestamp>().ok());
    Written::Earlier(time.and_then(|time| SystemTime::try_from(time).ok()).unwrap_or(file_time))
}

/// Skips the hole that truncation leaves under a writer.
fn after_hole(bytes: &[u8]) -> &[u8] {
    &bytes[bytes.iter().take_while(|&&byte| byte == 0).count()..]
}
