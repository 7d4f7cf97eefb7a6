//! A thread that wakes streams which have fallen silent in the middle of something.

use std::collections::BTreeMap;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};
use std::{io, thread};

type Alarm = Box<dyn FnOnce() + Send>;

/// The thread ends when the last clone is dropped.
#[derive(Clone)]
pub struct Clock(Sender<(Instant, Alarm)>);

impl Clock {
    pub fn start() -> io::Result<Self> {
        let (sender, receiver) = mpsc::channel();
        thread::Builder::new().name("log-clock".into()).spawn(move || run(&receiver))?;
        Ok(Self(sender))
    }

    pub fn at(&self, time: Instant, alarm: impl FnOnce() + Send + 'static) {
        // The thread outlives this sender.
        let _ = self.0.send((time, Box::new(alarm)));
    }
}

fn run(requests: &Receiver<(Instant, Alarm)>) {
    let mut alarms = BTreeMap::<Instant, Vec<Alarm>>::new();
    loop {
        let next = alarms.keys().next();
        let wait = next.map_or(Duration::MAX, |time| time.saturating_duration_since(Instant::now()));
        match requests.recv_timeout(wait) {
            Ok((time, alarm)) => alarms.entry(time).or_default().push(alarm),
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => return,
        }
        let later = alarms.split_off(&Instant::now());
        std::mem::replace(&mut alarms, later).into_values().flatten().for_each(|alarm| alarm());
    }
}
