//! Reads a whole file as following would, for the benchmark and the fuzzer.

use std::fs::File;
use std::io;
use std::sync::{Arc, LazyLock};

use tokio::sync::watch;

use crate::board::Board;
use crate::clock::Clock;
use crate::files::{BUFFER_BYTES, Series, Tail};
use crate::formats::{Decoder, Format};
use crate::outlet::Outlet;

/// A clock lives until its last alarm, so one for each scan would leave the fuzzer thousands of threads.
static CLOCK: LazyLock<Clock> = LazyLock::new(|| Clock::start().expect("a thread can be started"));

/// Counts the failures in `file`, repeats included.
pub fn scan(format: Format, file: File) -> io::Result<u64> {
    let board = Arc::new(Board::new(Arc::new([]), watch::Sender::new(())));
    let mut series = Series::new(Decoder::new(format, &Outlet::new(board.clone(), CLOCK.clone())));
    series.push(Tail::new(file)?, None);
    let mut buffer = vec![0; BUFFER_BYTES];
    while series.read(&mut buffer) {}
    series.decoder.finish();
    Ok(board.total())
}
