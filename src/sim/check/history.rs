//! A partition's one true log: every batch that any replica has ever taken to be committed.

use std::cell::{Cell, Ref, RefCell};
use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;
use std::rc::Rc;

use super::Invariant;
use super::keys::{Keyed, Keys, Removed, keyed};
use super::transactions::{Outcomes, Transaction};
use crate::metadata::{PartitionId, Topic};
use crate::records::{BatchHeader, HEADER_BYTES, Marker};
use crate::sim::machine::Host;
use crate::sim::world::World;

/// A batch's records, if its partition is compacted, or its marker.
pub type Contents = (Vec<Keyed>, Option<Marker>);

pub struct History {
    pub id: PartitionId,
    pub is_internal: bool,
    pub is_compacted: bool,
    pub topic: String,
    world: Rc<World>,
    /// A header stands for its batch, since it has the checksum of the rest.
    batches: RefCell<Vec<BatchHeader>>,
    /// Sent, and not committed yet.
    sent: RefCell<BTreeMap<[u8; HEADER_BYTES], Option<Rc<Transaction>>>>,
    /// Each producer's epoch and next sequence.
    next_sequences: RefCell<BTreeMap<i64, (i16, i32)>>,
    outcomes: RefCell<Outcomes>,
    /// The furthest that retention has got on any replica.
    start_offset: Cell<i64>,
    /// The furthest that an acknowledged DeleteRecords has got.
    deleted_below: Cell<i64>,
    /// Only if it is compacted.
    keys: RefCell<Keys>,
    removed: RefCell<BTreeMap<Host, Removed>>,
    leaders: RefCell<BTreeMap<i32, Host>>,
    known_epochs: RefCell<BTreeMap<Host, i32>>,
    is_over: Cell<bool>,
}

impl fmt::Display for History {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let PartitionId { topic, index } = self.id;
        write!(out, "{}-{index} ({:.4})", self.topic, topic.to_string())
    }
}

/// The header as its producer sent it.
fn unplaced(header: &BatchHeader) -> [u8; HEADER_BYTES] {
    let mut header = *header;
    header.assign(0, 0);
    *header.as_bytes()
}

fn describe(header: &BatchHeader) -> String {
    format!(
        "{}..={} of epoch {} (producer {}, sequence {})",
        header.base_offset(),
        header.last_offset(),
        header.leader_epoch(),
        header.producer_id(),
        header.base_sequence()
    )
}

impl History {
    pub fn new(world: &Rc<World>, topic: &Topic, id: PartitionId) -> Rc<History> {
        Rc::new(History {
            id,
            is_internal: topic.is_internal(),
            is_compacted: (topic.overrides.get("cleanup.policy"))
                .is_some_and(|it| it.contains("compact")),
            topic: topic.name.to_string(),
            world: world.clone(),
            batches: RefCell::default(),
            sent: RefCell::default(),
            next_sequences: RefCell::default(),
            outcomes: RefCell::default(),
            start_offset: Cell::new(0),
            deleted_below: Cell::new(0),
            keys: RefCell::default(),
            removed: RefCell::default(),
            leaders: RefCell::default(),
            known_epochs: RefCell::default(),
            is_over: Cell::new(false),
        })
    }

    /// Its topic has been deleted. Nothing more is recorded, so nothing more can be checked.
    pub fn end(&self) {
        tracing::info!("stored: {self} is deleted");
        self.is_over.set(true);
    }

    pub fn is_over(&self) -> bool {
        self.is_over.get()
    }

    pub fn fail(&self, invariant: Invariant, detail: String) {
        if !self.is_over() {
            self.world.fail(invariant, format!("{self} {detail}"));
        }
    }

    pub fn batch_count(&self) -> usize {
        self.batches.borrow().len()
    }

    pub fn start_offset(&self) -> i64 {
        self.start_offset.get()
    }

    pub fn end_offset(&self) -> i64 {
        let batches = self.batches.borrow();
        batches.last().map_or(0, |last| last.last_offset() + 1)
    }

    fn batch_at(&self, offset: i64) -> Option<BatchHeader> {
        let batches = self.batches.borrow();
        let found = batches.binary_search_by_key(&offset, BatchHeader::base_offset);
        found.ok().map(|index| batches[index])
    }

    pub fn has(&self, header: &BatchHeader) -> bool {
        self.batch_at(header.base_offset()).as_ref() == Some(header)
    }

    /// Whether it is a committed batch, or what compaction may have left of some.
    pub fn accounts_for(&self, header: &BatchHeader) -> bool {
        let batches = self.batches.borrow();
        let found = batches.binary_search_by_key(&header.last_offset(), BatchHeader::last_offset);
        let origin = |it: &BatchHeader| (it.base_offset(), it.producer_id(), it.base_sequence());
        let is_filler = header.record_count() == 0 && !header.has_producer_id();
        found.map(|index| &batches[index]).is_ok_and(|whole| {
            let is_remnant = whole.leader_epoch() == header.leader_epoch()
                && (is_filler || origin(whole) == origin(header));
            whole == header || (self.is_compacted && is_remnant)
        })
    }

    fn audit(&self, offsets: Range<i64>, held: &[Keyed], holder: &str) -> Removed {
        let audit = self.keys.borrow().audit(offsets, held);
        audit.unwrap_or_else(|(invariant, detail)| {
            self.fail(invariant, format!("{holder} {detail}"));
            Removed::default()
        })
    }

    /// `held` is what a replica has of `offsets`, which start where its log does.
    pub fn on_read_whole(&self, offsets: Range<i64>, held: &[Keyed], host: Host) {
        let removed = self.audit(offsets, held, &format!("on broker {host}"));
        self.removed.borrow_mut().insert(host, removed);
    }

    pub fn removed_on(&self, host: Host) -> Removed {
        self.removed
            .borrow()
            .get(&host)
            .copied()
            .unwrap_or_default()
    }

    pub fn deleted_below(&self) -> i64 {
        self.deleted_below.get()
    }

    pub fn on_deleted_below(&self, offset: i64) {
        self.deleted_below.update(|before| before.max(offset));
    }

    /// Whether the broker has heard of every epoch in which something was committed. One that has
    /// not may still think that it leads, and answer from its old log.
    pub fn is_up_to_date(&self, host: Host) -> bool {
        let last = self.batches.borrow().last().map(BatchHeader::leader_epoch);
        self.known_epochs.borrow().get(&host).copied() >= last
    }

    pub fn on_epoch_known(&self, epoch: i32, host: Host) {
        self.known_epochs.borrow_mut().insert(host, epoch);
    }

    pub fn on_led(&self, epoch: i32, host: Host) {
        let first = *self.leaders.borrow_mut().entry(epoch).or_insert(host);
        if first != host {
            let detail = format!("is led by {first} and by {host} in epoch {epoch}");
            self.fail(Invariant::Metadata, detail);
        }
    }

    pub fn on_started_at(&self, offset: i64, host: Host) {
        self.start_offset.update(|start| start.max(offset));
        if offset > self.end_offset() {
            let detail = format!("starts at {offset} on broker {host}, past what is committed");
            self.fail(Invariant::ReplicasAgree, detail);
        }
    }

    pub fn on_sent(&self, header: &BatchHeader, within: Option<Rc<Transaction>>) {
        self.sent.borrow_mut().insert(unplaced(header), within);
    }

    pub fn outcomes(&self) -> Ref<'_, Outcomes> {
        self.outcomes.borrow()
    }

    /// See [`Outcomes::audit`].
    pub fn on_read_committed(
        &self,
        records: &[u8],
        aborted: &[(i64, i64)],
        host: Host,
    ) -> Option<i64> {
        let audit = self.outcomes().audit(records, aborted);
        audit.unwrap_or_else(|(invariant, detail)| {
            self.fail(invariant, format!("on broker {host} {detail}"));
            None
        })
    }

    /// The batch is below the high watermark of `host`.
    pub fn on_committed(&self, header: &BatchHeader, (records, marker): Contents, host: Host) {
        if header.base_offset() != self.end_offset() {
            let committed = self.batch_at(header.base_offset());
            let detail = format!(
                "has {} committed on broker {host}, where it had {:?}",
                describe(header),
                committed.as_ref().map(describe)
            );
            return self.fail(Invariant::ReplicasAgree, detail);
        }
        self.batches.borrow_mut().push(*header);
        let (mut keys, mut outcomes) = (self.keys.borrow_mut(), self.outcomes.borrow_mut());
        let offset = header.base_offset();
        if let Some(marker) = marker {
            for offsets in outcomes.on_marker(marker, format_args!("at {offset} of {self}")) {
                keys.on_decided(offsets, marker.is_commit);
            }
            return;
        }
        keys.on_committed(records);
        let sent = self.sent.borrow_mut().remove(&unplaced(header));
        let is_awaited = sent.is_some();
        if !header.is_transactional() {
            keys.on_decided(offset..header.last_offset() + 1, true);
        } else {
            outcomes.on_batch(header, sent.flatten());
        }
        let (epoch, sequence) = (header.producer_epoch(), header.base_sequence());
        let mut sequences = self.next_sequences.borrow_mut();
        let expected = sequences.insert(header.producer_id(), (epoch, header.last_sequence() + 1));
        let is_next = !header.has_producer_id()
            || expected == Some((epoch, sequence))
            || (sequence == 0 && expected.is_none_or(|(earlier, _)| earlier < epoch));
        if !(self.is_internal || (is_awaited && is_next)) {
            let detail = format!(
                "has committed {}, which is a copy, a stranger, or not sequence {expected:?}",
                describe(header)
            );
            self.fail(Invariant::OnceAndInOrder, detail);
        }
    }

    pub fn on_acknowledged(&self, header: &BatchHeader, offset: i64) {
        let committed = self.batch_at(offset);
        if committed.as_ref().map(unplaced) != Some(unplaced(header)) {
            let detail = format!(
                "acknowledged sequence {} of producer {} at {offset}, but has committed {:?} there",
                header.base_sequence(),
                header.producer_id(),
                committed.as_ref().map(describe)
            );
            self.fail(Invariant::NoLostWrite, detail);
        }
    }

    pub fn on_consumed(&self, header: &BatchHeader, body: &[u8], position: i64) {
        let offsets = position..header.last_offset() + 1;
        let is_cut = header.base_offset() < position && position <= self.start_offset();
        let follows = header.base_offset() == position || is_cut || self.is_compacted;
        if !(follows
            && !offsets.is_empty()
            && self.accounts_for(header)
            && header.crc_matches(body))
        {
            let detail = format!(
                "gave {} to a consumer at {position}, but has committed {:?} there",
                describe(header),
                self.batch_at(position).as_ref().map(describe)
            );
            self.fail(Invariant::ReadsAreCommitted, detail);
        } else if self.is_compacted {
            self.audit(offsets, &keyed(header, body), "as consumed");
        }
    }
}
