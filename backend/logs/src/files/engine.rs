//! Gives the inputs that have something to read a turn each, so that a flood delays no other VM.

use std::collections::{BTreeSet, HashMap};
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::mpsc::Receiver;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::input::Input;
use super::place::Place;
use super::tail::{Identity, Tail};
use super::watches::{Change, Token, Watches};
use super::{BUFFER_BYTES, Command};
use crate::Source;
use crate::outlet::Outlet;

/// How long the rest of a VM's logs is read after its end, since something else may keep writing.
const MAX_ENDING: Duration = Duration::from_secs(10);

pub struct Engine {
    watches: Watches,
    inputs: HashMap<Token, Input>,
    next_token: Token,
    shared: HashMap<Identity, Token>,
    ready: BTreeSet<Token>,
    vms: HashMap<*const Outlet, Vm>,
    ending: Vec<(Vm, Instant)>,
}

struct Vm {
    outlet: Arc<Outlet>,
    sources: Vec<(Key, Token)>,
}

/// Tells a source from the others, so that none is followed twice.
#[derive(PartialEq)]
enum Key {
    Console(Identity),
    Vhive(Identity, String),
    Named(Place),
}

impl Key {
    fn vm_id(&self) -> &str {
        if let Self::Vhive(_, vm_id) = self { vm_id } else { "" }
    }
}

impl Engine {
    pub fn new(inotify: OwnedFd) -> Self {
        let (inputs, next_token, shared, ready, vms, ending) = Default::default();
        Self { watches: Watches::new(inotify), inputs, next_token, shared, ready, vms, ending }
    }

    pub fn run(mut self, commands: &Receiver<Command>, doorbell: &OwnedFd) {
        let mut buffer = vec![0; BUFFER_BYTES];
        let (mut stopping, mut has_commands) = (false, false);
        while !stopping || !self.ending.is_empty() {
            self.wait(doorbell, has_commands);
            // One at a time, since a thousand VMs may be added at once.
            let command = commands.try_recv();
            has_commands = command.is_ok();
            match command {
                Ok(Command::Add(outlet, source, _done)) => self.add(&outlet, source),
                Ok(Command::Read(outlet, request)) => {
                    for (key, token) in self.vms.get(&Arc::as_ptr(&outlet)).iter().flat_map(|vm| &vm.sources)
                    {
                        self.inputs[token].send_tail(key.vm_id(), &request);
                    }
                    outlet.admit(&request);
                }
                Ok(Command::End(outlet)) => self.end(&outlet),
                Ok(Command::Stop) => stopping = true,
                Err(_) => {}
            }
            self.ready.retain(|&token| {
                self.inputs
                    .get_mut(&token)
                    .is_some_and(|input| input.take_turn(&mut buffer, &self.watches, token))
            });
            self.forget_ended();
        }
    }

    fn wait(&mut self, doorbell: &OwnedFd, has_commands: bool) {
        let mut sources = [PollFd::new(&self.watches, PollFlags::IN), PollFd::new(doorbell, PollFlags::IN)];
        let is_busy = has_commands || !self.ready.is_empty();
        // After a signal, the loop comes back here.
        let _ = poll(&mut sources, is_busy.then_some(&Timespec::default()));
        let [has_events, has_rung] = sources.map(|source| !source.revents().is_empty());
        if has_rung {
            let _ = rustix::io::read(doorbell, &mut [0; 8]);
        }
        if has_events {
            self.watches.clone().read(|token, change| self.wake(token, change));
        }
    }

    fn wake(&mut self, token: Token, change: Change) {
        if let Some(input) = self.inputs.get_mut(&token) {
            input.note(change);
            self.ready.insert(token);
        }
    }

    fn add(&mut self, outlet: &Arc<Outlet>, source: Source) {
        let known = self.vms.remove(&Arc::as_ptr(outlet));
        let mut vm = known.unwrap_or_else(|| Vm { outlet: outlet.clone(), sources: Vec::new() });
        if let Err(error) = self.add_source(&mut vm, source) {
            tracing::warn!("cannot follow a log: {error}");
        }
        self.vms.insert(Arc::as_ptr(outlet), vm);
    }

    fn add_source(&mut self, vm: &mut Vm, source: Source) -> std::io::Result<()> {
        let (key, tail) = match source {
            Source::Console(file) => Tail::new(file).map(|tail| (Key::Console(tail.identity), Some(tail)))?,
            Source::Vhive { log, vm_id } => {
                Tail::new(log).map(|tail| (Key::Vhive(tail.identity, vm_id), Some(tail)))?
            }
            Source::Path(path) => (Key::Named(Place::File(path)), None),
            Source::Pod(path) => (Key::Named(Place::Pod(path)), None),
            Source::Journal { .. } => return Ok(()),
        };
        if vm.sources.iter().any(|(known, _)| *known == key) {
            return Ok(());
        }
        self.next_token += 1;
        let (watches, mut token) = (&self.watches, self.next_token);
        match (&key, tail) {
            (Key::Vhive(identity, vm_id), Some(tail)) => {
                token = *self.shared.entry(*identity).or_insert(token);
                let input = self.inputs.entry(token).or_insert_with(|| Input::vhive(tail, watches, token));
                input.join(vm_id, &vm.outlet);
            }
            (Key::Named(place), _) => {
                self.inputs.insert(token, Input::named(place.clone(), &vm.outlet, watches, token));
            }
            (_, tail) => {
                self.inputs.extend(tail.map(|tail| (token, Input::console(tail, &vm.outlet, watches, token))))
            }
        }
        vm.sources.push((key, token));
        Ok(())
    }

    fn end(&mut self, outlet: &Arc<Outlet>) {
        let Some(vm) = self.vms.remove(&Arc::as_ptr(outlet)) else { return };
        vm.sources.iter().for_each(|&(_, token)| self.wake(token, Change::Entries));
        self.ending.push((vm, Instant::now() + MAX_ENDING));
    }

    fn forget_ended(&mut self) {
        let is_over = |(vm, deadline): &mut (Vm, Instant)| {
            !vm.sources.iter().any(|(_, token)| self.ready.contains(token)) || *deadline < Instant::now()
        };
        for (vm, _) in self.ending.extract_if(.., is_over) {
            for (key, token) in vm.sources {
                if !self.inputs.get_mut(&token).is_some_and(|input| input.leave(key.vm_id(), &vm.outlet)) {
                    self.inputs.remove(&token);
                    self.shared.retain(|_, shared| *shared != token);
                }
            }
        }
    }
}
