//! One stream of plain output, such as a console or a container's stderr.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::board::Written;
use crate::clock::Clock;
use crate::detector::{Detector, PATIENCE};
use crate::outlet::Outlet;
use crate::text::{Piece, Splitter, decode, first_bytes};

/// How much of an overlong line its readers get.
const SHOWN_BYTES: usize = 4096;
/// How soon the clock returns to a stream that was being written to.
const BUSY_DELAY: Duration = Duration::from_millis(10);

/// Dropping the last clone ends its last line and event.
#[derive(Clone)]
pub struct Stream(Arc<Mutex<State>>);

struct State {
    outlet: Arc<Outlet>,
    splitter: Splitter,
    detector: Option<Detector>,
    written: Written,
    /// When to stop waiting for the rest of the unfinished line.
    line_due: Option<Instant>,
    /// How much of the unfinished line the detector has had.
    examined: usize,
    alarm: Option<Instant>,
}

impl Stream {
    pub fn new(outlet: &Arc<Outlet>) -> Self {
        Self(Arc::new(Mutex::new(State {
            outlet: outlet.clone(),
            splitter: Splitter::default(),
            detector: outlet.detection.as_ref().map(|(board, _)| Detector::new(board.clone())),
            written: Written::Now,
            line_due: None,
            examined: 0,
            alarm: None,
        })))
    }

    pub fn write(&self, bytes: &[u8], written: Written) {
        let mut state = self.0.lock();
        state.write(bytes, written);
        self.keep_time(&mut state);
    }

    /// Posts what is known of the current event without the usual delay.
    pub fn settle(&self) {
        self.0.lock().detector.iter_mut().for_each(Detector::settle);
    }

    /// What comes next is no continuation, as after a truncation.
    pub fn interrupt(&self) {
        self.0.lock().interrupt();
    }

    /// Does what is due, and sets an alarm for what will be.
    fn keep_time(&self, state: &mut State) {
        let Some(next) = state.advance() else { return };
        if state.alarm.is_none_or(|alarm| next < alarm) {
            state.alarm = Some(next);
            if let Some((_, clock)) = &state.outlet.detection {
                self.set_alarm(clock.clone(), next, next);
            }
        }
    }

    fn set_alarm(&self, clock: Clock, alarm: Instant, time: Instant) {
        let weak = Arc::downgrade(&self.0);
        clock.clone().at(time, move || {
            let Some(stream) = weak.upgrade().map(Self) else { return };
            // To wait for a flooded stream would hold up the alarms of all others.
            match stream.0.try_lock() {
                None => stream.set_alarm(clock, alarm, Instant::now() + BUSY_DELAY),
                Some(mut state) => {
                    if state.alarm.take_if(|current| *current == alarm).is_some() {
                        stream.keep_time(&mut state);
                    }
                }
            }
        });
    }
}

impl State {
    fn write(&mut self, bytes: &[u8], written: Written) {
        self.written = written;
        self.splitter.write(bytes, |piece| {
            let examined = std::mem::take(&mut self.examined);
            match piece {
                Piece::Lines(bytes) => {
                    let text = decode(bytes);
                    self.outlet.deliver(&text);
                    let new = if examined == 0 { text } else { decode(&bytes[examined..]) };
                    self.detector.iter_mut().for_each(|detector| detector.lines(&new, written));
                }
                Piece::Window { bytes, own, first } => {
                    if first {
                        self.outlet.deliver(&format!("{}…\n", first_bytes(&decode(bytes), SHOWN_BYTES)));
                    }
                    self.examined = examined.saturating_sub(own);
                    if let Some(detector) = &mut self.detector {
                        let own = decode(&bytes[examined.min(own)..own]).len();
                        detector.window(&decode(&bytes[examined..]), own, first, written);
                    }
                }
            }
        });
        let is_unfinished = self.splitter.unfinished().len() > self.examined;
        self.line_due = is_unfinished.then(|| Instant::now() + PATIENCE);
    }

    /// Returns when there will next be something to do.
    fn advance(&mut self) -> Option<Instant> {
        let detector = self.detector.as_mut()?;
        if self.line_due.take_if(|due| *due <= Instant::now()).is_some() {
            let unfinished = self.splitter.unfinished();
            let line = decode(&unfinished[self.examined..]);
            if detector.unfinished(&line, self.splitter.is_in_overlong_line(), self.written) {
                self.examined = unfinished.len();
            }
        }
        // While a line trickles in, its event is not over.
        detector.advance(self.line_due.is_some()).into_iter().chain(self.line_due).min()
    }

    fn interrupt(&mut self) {
        if !self.splitter.unfinished().is_empty() {
            self.write(b"\n", self.written);
        }
        self.splitter = Splitter::default();
        self.detector.iter_mut().for_each(Detector::close);
    }
}

impl Drop for State {
    fn drop(&mut self) {
        self.interrupt();
    }
}
