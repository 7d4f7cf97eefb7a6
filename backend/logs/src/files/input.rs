//! One source that is in files, with all the logs that it has had.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::place::{Name, Place, STARTS_FOLLOWED};
use super::series::Series;
use super::tail::Tail;
use super::watches::{Change, Token, Watch, Watches};
use crate::formats::{Decoder, Format, Vhive};
use crate::outlet::{Outlet, Request, TAIL_BYTES};

/// How much of vHive's log is searched for one VM's past.
const SHARED_TAIL_BYTES: usize = 1 << 20;

pub enum Input {
    /// A file that its writer holds open, and so keeps to whatever its name becomes.
    Console(Series),
    /// The same, but read once for all the VMs in it.
    Vhive(Series),
    Named(Named),
}

pub struct Named {
    place: Place,
    outlet: Arc<Outlet>,
    logs: BTreeMap<Name, Series>,
    directories: Vec<Watch>,
    /// A directory has changed since we last looked.
    stale: bool,
}

impl Input {
    pub fn console(tail: Tail, outlet: &Arc<Outlet>, watches: &Watches, token: Token) -> Self {
        Self::Console(open(tail, Decoder::new(Format::Plain, outlet), watches, token))
    }

    pub fn vhive(tail: Tail, watches: &Watches, token: Token) -> Self {
        Self::Vhive(open(tail, Decoder::Vhive(Vhive::default()), watches, token))
    }

    pub fn named(place: Place, outlet: &Arc<Outlet>, watches: &Watches, token: Token) -> Self {
        let (logs, directories) = Default::default();
        let mut named = Named { place, outlet: outlet.clone(), logs, directories, stale: false };
        named.look(watches, token, Series::push_existing);
        Self::Named(named)
    }

    pub fn note(&mut self, change: Change) {
        if let Self::Named(named) = self {
            named.stale |= change == Change::Entries;
        }
    }

    /// Reads a little. Returns false if there was nothing to read.
    pub fn take_turn(&mut self, buffer: &mut [u8], watches: &Watches, token: Token) -> bool {
        match self {
            Self::Console(series) | Self::Vhive(series) => series.read(buffer),
            Self::Named(named) => {
                if std::mem::take(&mut named.stale) {
                    named.look(watches, token, Series::push);
                }
                named.read(buffer)
            }
        }
    }

    /// Adds a VM to those that a shared log is read for.
    pub fn join(&mut self, vm_id: &str, outlet: &Arc<Outlet>) {
        if let Self::Vhive(series) = self {
            let past = replay_shared(series, vm_id, outlet);
            if let Decoder::Vhive(vhive) = &mut series.decoder {
                vhive.adopt(past);
            }
        }
    }

    /// Returns whether it is still read for another VM.
    pub fn leave(&mut self, vm_id: &str, outlet: &Arc<Outlet>) -> bool {
        let Self::Vhive(Series { decoder: Decoder::Vhive(vhive), .. }) = self else { return false };
        vhive.remove(vm_id.as_bytes(), outlet);
        !vhive.is_empty()
    }

    pub fn send_tail(&self, vm_id: &str, request: &Request) {
        let send = |series: &Series, format| {
            request.send_tail(|transcript| {
                let (recent, written) = series.recent(TAIL_BYTES);
                let mut decoder = Decoder::new(format, transcript);
                decoder.write(&recent, written);
                decoder
            });
        };
        match self {
            Self::Console(series) => send(series, Format::Plain),
            Self::Vhive(series) => request.send_tail(|transcript| replay_shared(series, vm_id, transcript)),
            Self::Named(named) => named.logs.values().for_each(|series| send(series, named.place.format())),
        }
    }
}

fn open(tail: Tail, decoder: Decoder, watches: &Watches, token: Token) -> Series {
    let mut series = Series::new(decoder);
    let watch = watches.add(&tail.file, token, Change::Content);
    series.push_existing(tail, watch);
    series
}

fn replay_shared(series: &Series, vm_id: &str, outlet: &Arc<Outlet>) -> Vhive {
    let (recent, written) = series.recent(SHARED_TAIL_BYTES);
    Vhive::replay(vm_id.as_bytes(), outlet, &recent, written)
}

impl Named {
    /// Gives each file that is new to us to `push`.
    fn look(&mut self, watches: &Watches, token: Token, push: fn(&mut Series, Tail, Option<Watch>)) {
        let mut directories = Vec::new();
        let found =
            self.place.find(|directory| directories.extend(watches.add(directory, token, Change::Entries)));
        self.directories = directories;
        for (name, file) in found {
            let Ok(tail) = Tail::new(file) else { continue };
            let new_series = || Series::new(Decoder::new(self.place.format(), &self.outlet));
            let series = self.logs.entry(name).or_insert_with(new_series);
            if !series.has(tail.identity) {
                let watch = watches.add(&tail.file, token, Change::Content);
                push(series, tail, watch);
            }
        }
    }

    fn read(&mut self, buffer: &mut [u8]) -> bool {
        let mut has_read = false;
        for series in self.logs.values_mut() {
            has_read |= series.read(buffer);
        }
        if !has_read && self.logs.len() > STARTS_FOLLOWED {
            let names: Vec<Name> = self.logs.keys().cloned().collect();
            for starts in names.windows(STARTS_FOLLOWED + 1) {
                if starts[0].0 == starts[STARTS_FOLLOWED].0 {
                    self.logs.remove(&starts[0]);
                }
            }
        }
        has_read
    }
}
