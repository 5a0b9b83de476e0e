//! What became of each transaction, as its producer, its partitions and its group have seen it.

use std::cell::{Cell, OnceCell};
use std::collections::BTreeMap;
use std::fmt::Display;
use std::ops::Range;
use std::rc::Rc;

use super::Invariant;
use crate::records::{BatchHeader, Committed, Marker, batches};
use crate::sim::world::World;

pub struct Transaction {
    /// No other has it.
    pub serial: i64,
    world: Rc<World>,
    may_commit: Cell<bool>,
    /// Whether it was committed, and who first said so.
    outcome: OnceCell<(bool, String)>,
}

impl Transaction {
    pub fn new(world: &Rc<World>, serial: i64) -> Rc<Transaction> {
        Rc::new(Transaction {
            serial,
            world: world.clone(),
            may_commit: Cell::new(false),
            outcome: OnceCell::new(),
        })
    }

    /// All its writes are acknowledged, and its producer is about to ask for a commit.
    pub fn allow_commit(&self) {
        self.may_commit.set(true);
    }

    pub fn decide(&self, is_commit: bool, witness: impl Display) {
        let word = |is_commit| if is_commit { "committed" } else { "aborted" };
        let said = format!(
            "transaction {} is {} {witness}",
            self.serial,
            word(is_commit)
        );
        tracing::debug!("{said}");
        let (first, by) = (self.outcome).get_or_init(|| (is_commit, witness.to_string()));
        let detail = if *first != is_commit {
            format!("{said}, and {} {by}", word(*first))
        } else if is_commit && !self.may_commit.get() {
            format!("{said}, which its producer never asked for")
        } else {
            return;
        };
        self.world.fail(Invariant::NoTornTransaction, detail);
    }
}

/// A coordinator's batch names no transaction.
type Pending = (Range<i64>, Option<Rc<Transaction>>);

/// The transactional batches below a partition's high watermark.
#[derive(Default)]
pub struct Outcomes {
    /// By producer id.
    open: BTreeMap<i64, Vec<Pending>>,
    /// By base offset: whether it was committed, or `None` before its marker.
    by_offset: BTreeMap<i64, Option<bool>>,
}

impl Outcomes {
    pub fn on_batch(&mut self, header: &BatchHeader, transaction: Option<Rc<Transaction>>) {
        let offsets = header.base_offset()..header.last_offset() + 1;
        self.by_offset.insert(offsets.start, None);
        let pending = self.open.entry(header.producer_id()).or_default();
        pending.push((offsets, transaction));
    }

    /// Gives the offsets that it decides on.
    pub fn on_marker(&mut self, marker: Marker, witness: impl Display) -> Vec<Range<i64>> {
        let pending = self.open.remove(&marker.producer_id).unwrap_or_default();
        let decide = |(offsets, transaction): Pending| {
            self.by_offset.insert(offsets.start, Some(marker.is_commit));
            transaction.inspect(|it| it.decide(marker.is_commit, &witness));
            offsets
        };
        pending.into_iter().map(decide).collect()
    }

    pub fn is_empty(&self) -> bool {
        self.by_offset.is_empty()
    }

    pub fn count(&self, is_commit: bool) -> usize {
        let outcomes = self.by_offset.values();
        outcomes.filter(|it| **it == Some(is_commit)).count()
    }

    pub fn first_open(&self) -> Option<i64> {
        self.open.values().map(|pending| pending[0].0.start).min()
    }

    /// Checks what a `read_committed` consumer makes of a response, and gives the offset after it.
    /// `aborted` has producer ids and first offsets.
    pub fn audit(
        &self,
        records: &[u8],
        aborted: &[(i64, i64)],
    ) -> Result<Option<i64>, (Invariant, String)> {
        if !aborted.is_sorted_by_key(|(_, first_offset)| first_offset) {
            return Err((Invariant::NoAbortedRead, format!("lists {aborted:?}")));
        }
        let (mut filter, mut next) = (Committed::new(aborted.iter().copied()), None);
        for (header, _) in batches(records).map_while(Result::ok) {
            let (is_shown, offset) = (filter.admits(&header), header.base_offset());
            next = Some(header.last_offset() + 1);
            let (invariant, what) = match self.by_offset.get(&offset) {
                _ if header.record_count() == 0 || header.is_control() => continue,
                Some(None) => (Invariant::NoAbortedRead, "gives the undecided"),
                Some(Some(false)) if is_shown => (Invariant::NoAbortedRead, "gives the aborted"),
                Some(Some(true)) | None if !is_shown => (Invariant::NoLostWrite, "hides the"),
                _ => continue,
            };
            return Err((
                invariant,
                format!("{what} batch at {offset}, with {aborted:?}"),
            ));
        }
        Ok(next)
    }
}
