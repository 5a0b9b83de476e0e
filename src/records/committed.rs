//! Which of a fetch's batches a `read_committed` consumer hands on.

use std::cmp::Reverse;

use rustc_hash::FxHashSet;

use super::BatchHeader;

/// For one partition in one Fetch response.
pub struct Committed {
    /// Aborted transactions not yet reached, as producer id and first offset. The next is last.
    ahead: Vec<(i64, i64)>,
    /// The producers that are inside one.
    aborting: FxHashSet<i64>,
}

impl Committed {
    /// `aborted` is the response's list: producer id and first offset, in any order.
    pub fn new(aborted: impl Iterator<Item = (i64, i64)>) -> Self {
        let mut ahead: Vec<_> = aborted.collect();
        ahead.sort_unstable_by_key(|&(_, first_offset)| Reverse(first_offset));
        Self {
            ahead,
            aborting: FxHashSet::default(),
        }
    }

    /// False for a marker and for an aborted batch. It must see every batch, in order.
    pub fn admits(&mut self, batch: &BatchHeader) -> bool {
        while let Some((producer_id, _)) = self.ahead.pop_if(|it| it.1 <= batch.last_offset()) {
            self.aborting.insert(producer_id);
        }
        if batch.is_control() {
            // A producer has one transaction at a time, so its next marker ends the aborted one.
            self.aborting.remove(&batch.producer_id());
            return false;
        }
        !(batch.is_transactional() && self.aborting.contains(&batch.producer_id()))
    }
}
