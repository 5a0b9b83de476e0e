//! Counts how many members have each of some thing.

use std::collections::BTreeMap;

pub struct Tally<K>(BTreeMap<K, usize>);

impl<K> Default for Tally<K> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<K: Ord> Tally<K> {
    pub fn add(&mut self, key: K) {
        *self.0.entry(key).or_default() += 1;
    }

    pub fn remove(&mut self, key: &K) {
        match self.0.get_mut(key) {
            Some(count) if *count > 1 => *count -= 1,
            _ => drop(self.0.remove(key)),
        }
    }

    pub fn of(&self, key: &K) -> usize {
        self.0.get(key).copied().unwrap_or(0)
    }

    /// Of those that tie, the greatest.
    pub fn commonest(&self) -> Option<&K> {
        let commonest = self.0.iter().max_by_key(|(_, count)| **count);
        commonest.map(|(key, _)| key)
    }
}
