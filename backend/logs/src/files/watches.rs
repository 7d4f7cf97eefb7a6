//! One inotify instance, which says whose files or directories have changed.

use std::cell::RefCell;
use std::collections::HashMap;
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::rc::Rc;

use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};

use super::place::magic_link;

/// Names an input.
pub type Token = u64;

#[derive(Clone, Copy, PartialEq)]
pub enum Change {
    Content,
    Entries,
}

#[derive(Clone)]
pub struct Watches(Rc<Shared>);

struct Shared {
    inotify: OwnedFd,
    /// The kernel has one watch for each inode, however many of us ask.
    watchers: RefCell<HashMap<i32, Vec<(Token, Change)>>>,
}

/// Lasts until it is dropped.
pub struct Watch {
    watches: Watches,
    descriptor: i32,
    token: Token,
}

pub fn new_inotify() -> io::Result<OwnedFd> {
    Ok(inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?)
}

impl Watches {
    pub fn new(inotify: OwnedFd) -> Self {
        Self(Rc::new(Shared { inotify, watchers: RefCell::default() }))
    }

    /// A failure is logged, since the log is then followed no further.
    pub fn add(&self, file: impl AsFd, token: Token, change: Change) -> Option<Watch> {
        let flags = match change {
            Change::Content => WatchFlags::MODIFY,
            Change::Entries => WatchFlags::CREATE | WatchFlags::MOVED_TO | WatchFlags::MOVE_SELF,
        };
        let descriptor = inotify::add_watch(&self.0.inotify, magic_link(file), flags)
            .inspect_err(|error| {
                tracing::warn!("cannot watch a log: {error}; see fs.inotify.max_user_watches")
            })
            .ok()?;
        self.0.watchers.borrow_mut().entry(descriptor).or_default().push((token, change));
        Some(Watch { watches: self.clone(), descriptor, token })
    }

    /// Reads one buffer of events, so that a flood of them cannot keep us here.
    pub fn read(&self, mut each: impl FnMut(Token, Change)) {
        let mut buffer = [MaybeUninit::uninit(); 16 << 10];
        let mut events = inotify::Reader::new(&self.0.inotify, &mut buffer);
        let watchers = self.0.watchers.borrow();
        while let Ok(event) = events.next() {
            if event.events().contains(ReadFlags::QUEUE_OVERFLOW) {
                watchers.values().flatten().for_each(|&(token, change)| each(token, change));
            }
            watchers.get(&event.wd()).into_iter().flatten().for_each(|&(token, change)| each(token, change));
            if events.is_buffer_empty() {
                break;
            }
        }
    }
}

impl AsFd for Watches {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.inotify.as_fd()
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        let mut all = self.watches.0.watchers.borrow_mut();
        let watchers = all.entry(self.descriptor).or_default();
        if let Some(index) = watchers.iter().position(|&(token, _)| token == self.token) {
            watchers.swap_remove(index);
        }
        if watchers.is_empty() {
            all.remove(&self.descriptor);
            // The kernel has removed it already if the inode is gone.
            let _ = inotify::remove_watch(&self.watches, self.descriptor);
        }
    }
}
