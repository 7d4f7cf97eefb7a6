//! A VM's recent failures, with their repeats counted.

use std::sync::Arc;
use std::time::SystemTime;

use crate::Failure;

const MAX_GROUPS: usize = 16;

/// Newest first.
#[derive(Default)]
pub struct Groups(Vec<Arc<Failure>>);

/// What counting one event did, so that it can be undone when more of the event arrives.
pub struct Receipt {
    before: Option<Arc<Failure>>,
    pub group: Arc<Failure>,
}

impl Groups {
    pub fn live(&mut self) -> &[Arc<Failure>] {
        let now = SystemTime::now();
        self.0.retain(|group| group.is_live(now));
        &self.0
    }

    pub fn count(&mut self, mut failure: Failure) -> Receipt {
        self.live();
        let before = self.take(&failure.id);
        if let Some(before) = &before {
            let first_seen = before.first_seen.min(failure.first_seen);
            if before.last_seen > failure.last_seen {
                failure = Failure::clone(before);
            }
            failure = Failure { count: before.count + 1, first_seen, ..failure };
        }
        let group = Arc::new(failure);
        self.insert(group.clone());
        Receipt { before, group }
    }

    pub fn undo(&mut self, receipt: Receipt) {
        let Some(group) = self.take(&receipt.group.id) else { return };
        if Arc::ptr_eq(&group, &receipt.group) {
            receipt.before.into_iter().for_each(|before| self.insert(before));
        } else if group.count > 1 {
            self.insert(Arc::new(Failure { count: group.count - 1, ..Failure::clone(&group) }));
        }
    }

    /// Removes one group or all, and says whether there was any.
    pub fn dismiss(&mut self, id: Option<&str>) -> bool {
        let before = self.live().len();
        self.0.retain(|group| id.is_some_and(|id| group.id != id));
        self.0.len() < before
    }

    fn take(&mut self, id: &str) -> Option<Arc<Failure>> {
        let index = self.0.iter().position(|group| group.id == id)?;
        Some(self.0.remove(index))
    }

    fn insert(&mut self, group: Arc<Failure>) {
        let index = self.0.partition_point(|other| other.last_seen > group.last_seen);
        self.0.insert(index, group);
        self.0.truncate(MAX_GROUPS);
    }
}
