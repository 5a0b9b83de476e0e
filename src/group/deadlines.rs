//! At most one deadline for each key, found by key or by time in O(log n).

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

pub struct Deadlines<K> {
    by_key: BTreeMap<K, Instant>,
    by_time: BTreeSet<(Instant, K)>,
}

impl<K> Default for Deadlines<K> {
    fn default() -> Self {
        Self {
            by_key: BTreeMap::new(),
            by_time: BTreeSet::new(),
        }
    }
}

impl<K: Ord + Clone> Deadlines<K> {
    pub fn set(&mut self, key: &K, at: Instant) {
        match self.by_key.insert(key.clone(), at) {
            Some(old) if old == at => return,
            Some(old) => self.by_time.remove(&(old, key.clone())),
            None => false,
        };
        self.by_time.insert((at, key.clone()));
    }

    pub fn cancel(&mut self, key: &K) {
        if let Some(entry) = self.by_key.remove_entry(key) {
            self.by_time.remove(&(entry.1, entry.0));
        }
    }

    pub fn get(&self, key: &K) -> Option<Instant> {
        self.by_key.get(key).copied()
    }

    pub fn contains(&self, key: &K) -> bool {
        self.by_key.contains_key(key)
    }

    pub fn first(&self) -> Option<Instant> {
        self.by_time.first().map(|(at, _)| *at)
    }

    pub fn pop_due(&mut self, now: Instant) -> Option<K> {
        if self.first()? > now {
            return None;
        }
        let (_, key) = self.by_time.pop_first()?;
        self.by_key.remove(&key);
        Some(key)
    }
}
