//! Keeps a producer's later batch from overtaking one that was refused and will be sent again.
//!
//! A log that knows the producer sees the gap in its sequence. One that does not has to take any
//! sequence, since its state may have expired or its topic been made anew. So refusals are noted.

use std::collections::HashMap;
use std::hash::Hash;

use crate::records::BatchHeader;

/// Batches that were sent behind the refused one have arrived by then.
const KEPT_MS: i64 = 30_000;
const REFUSALS_MAX: usize = 20_000;

/// By producer id, and by a key for the partition where it serves more than one.
#[derive(Debug)]
pub struct Refusals<K>(HashMap<(K, i64), Refusal>);

#[derive(Debug)]
struct Refusal {
    epoch: i16,
    sequence: i32,
    at_ms: i64,
}

impl Refusal {
    fn precedes(&self, epoch: i16, sequence: i32, now_ms: i64) -> bool {
        self.epoch == epoch && self.sequence < sequence && now_ms - self.at_ms < KEPT_MS
    }
}

impl<K> Default for Refusals<K> {
    fn default() -> Self {
        Refusals(HashMap::new())
    }
}

impl<K: Eq + Hash> Refusals<K> {
    /// The batch was refused with an error that its client retries.
    pub fn note(&mut self, key: K, header: &BatchHeader, now_ms: i64) {
        if header.has_producer_id() && header.base_sequence() >= 0 {
            let (epoch, sequence) = (header.producer_epoch(), header.base_sequence());
            self.note_sequence((key, header.producer_id()), epoch, sequence, now_ms);
        }
    }

    /// Like [`Refusals::note`], by the key and the producer id.
    pub fn note_sequence(&mut self, key: (K, i64), epoch: i16, sequence: i32, now_ms: i64) {
        if self.0.len() >= REFUSALS_MAX {
            self.0.clear();
        } else if self.0.len() == self.0.capacity() {
            self.expire(now_ms);
        }
        let earlier = self.0.get(&key);
        if !earlier.is_some_and(|earlier| earlier.precedes(epoch, sequence, now_ms)) {
            self.0.insert(
                key,
                Refusal {
                    epoch,
                    sequence,
                    at_ms: now_ms,
                },
            );
        }
    }

    /// Gives back the memory of those that are too old to matter. Their producers may never return.
    pub fn expire(&mut self, now_ms: i64) {
        self.0.retain(|_, refusal| now_ms - refusal.at_ms < KEPT_MS);
        // The room keeps a table that is nearly full from being swept for each newcomer.
        self.0.shrink_to(2 * self.0.len());
        self.0.reserve(self.0.len());
    }

    /// Whether a batch before this one has yet to be sent again. If not, the refusal is forgotten.
    pub fn is_overtaking(
        &mut self,
        key: impl FnOnce() -> K,
        header: &BatchHeader,
        now_ms: i64,
    ) -> bool {
        if self.0.is_empty() {
            return false;
        }
        let key = (key(), header.producer_id());
        let is_overtaking = self.0.get(&key).is_some_and(|refusal| {
            refusal.precedes(header.producer_epoch(), header.base_sequence(), now_ms)
        });
        if !is_overtaking && self.0.remove(&key).is_some() && self.0.is_empty() {
            self.0.shrink_to_fit();
        }
        is_overtaking
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::records::{BatchBuilder, Compression};

    fn batch(epoch: i16, sequence: i32) -> BatchHeader {
        let mut builder = BatchBuilder::new(Compression::None);
        builder.producer(7, epoch, sequence);
        builder.push(0, None, None, &[]);
        builder.finish().into_parts().0
    }

    #[test]
    fn later_batches_wait_until_the_first_refused_one_comes_again() {
        let mut refusals = Refusals::default();
        refusals.note((), &batch(0, 3), 0);
        refusals.note((), &batch(0, 4), 0);
        assert!(refusals.is_overtaking(|| (), &batch(0, 4), 1));
        assert!(!refusals.is_overtaking(|| (), &batch(0, 3), 1));
        assert!(!refusals.is_overtaking(|| (), &batch(0, 4), 1));
    }

    #[test]
    fn producers_that_never_return_are_forgotten() {
        let mut refusals = Refusals::default();
        for second in 0..5000 {
            refusals.note_sequence(((), second), 0, 0, second * 1000);
        }
        assert!((30..300).contains(&refusals.0.len()));
        refusals.expire(5000 * 1000 + KEPT_MS);
        assert_eq!(refusals.0.capacity(), 0);
    }

    #[test]
    fn a_new_epoch_or_enough_time_ends_the_wait() {
        for (later, now_ms) in [(batch(1, 4), 1), (batch(0, 4), KEPT_MS)] {
            let mut refusals = Refusals::default();
            refusals.note((), &batch(0, 3), 0);
            assert!(!refusals.is_overtaking(|| (), &later, now_ms));
        }
    }
}
