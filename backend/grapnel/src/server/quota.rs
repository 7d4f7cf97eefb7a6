//! Bounds how much of something one party, and all together, can have at once.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard};

pub struct Quota {
    each: usize,
    total: usize,
    taken: Mutex<BTreeMap<String, usize>>,
}

/// Given back when dropped.
pub struct Share(&'static Quota, String);

impl Quota {
    pub const fn new(each: usize, total: usize) -> Self {
        Self { each, total, taken: Mutex::new(BTreeMap::new()) }
    }

    pub fn take(&'static self, party: impl ToString) -> Option<Share> {
        let (party, mut taken) = (party.to_string(), self.taken());
        let theirs = taken.get(&party).copied().unwrap_or_default();
        (theirs < self.each && taken.values().sum::<usize>() < self.total).then(|| {
            taken.insert(party.clone(), theirs + 1);
            Share(self, party)
        })
    }

    fn taken(&self) -> MutexGuard<'_, BTreeMap<String, usize>> {
        self.taken.lock().expect("nothing panics while holding a quota")
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.0.taken().retain(|party, count| {
            *count -= usize::from(*party == self.1);
            *count > 0
        });
    }
}

#[test]
fn one_party_cannot_take_all() {
    static QUOTA: Quota = Quota::new(2, 3);
    let (first, _second) = (QUOTA.take("a").unwrap(), QUOTA.take("a").unwrap());
    assert!(QUOTA.take("a").is_none());
    let _third = QUOTA.take("b").unwrap();
    assert!(QUOTA.take("c").is_none());
    drop(first);
    assert!(QUOTA.take("a").is_some());
}
