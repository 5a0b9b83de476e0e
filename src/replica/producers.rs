//! Which batch or marker each producer may write next to one partition, and which it has written.

use std::collections::BTreeSet;

use bytes::{Buf, BufMut, TryGetError};
use kafka_protocol::ResponseError;
use rustc_hash::FxHashMap;

use super::Producer;
use super::transactions::{Decided, Place, Transactions, Undo};
use crate::metadata::Rule;
use crate::records::{BatchHeader, Marker, sequence_after};

/// The most producers that a partition remembers. Newcomers then wait until idle ones are
/// forgotten, since forgetting a live producer would admit duplicates.
pub const PRODUCERS_MAX: usize = 200_000;
/// A partition may have this many, however many the rest of its shard has.
pub const PRODUCERS_ASSURED: usize = 32;

/// More than any leader holds, markers' producers included. Only a log that is copied or replayed
/// gets here, since it brings days of producers in minutes.
pub(super) const REPLAYED_MAX: usize = 3 * PRODUCERS_MAX;

const SNAPSHOT_VERSION: u8 = 1;

/// What decides on a batch or a marker, besides its header.
#[derive(Clone, Copy, Debug, Default)]
pub struct Terms {
    /// An earlier batch of the producer was refused, and is yet to be retried.
    pub is_overtaking: bool,
    /// Where the log ended before the coordinator was asked about the batch's transaction.
    pub verified_at: Option<i64>,
    /// It is of transaction version 2, in which every transaction has an epoch of its own.
    pub bumps_epoch: bool,
    /// The shard has its limit of producers.
    pub is_crowded: bool,
}

impl Terms {
    fn producers_max(self) -> usize {
        match self.is_crowded {
            true => PRODUCERS_ASSURED,
            false => PRODUCERS_MAX,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Append,
    /// A retry of a batch that the log holds at these offsets. It is answered as a success.
    Duplicate {
        base_offset: i64,
        last_offset: i64,
        max_timestamp: i64,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum SequenceError {
    #[error("producer epoch {epoch} is too old for the current epoch {current}")]
    StaleEpoch { epoch: i16, current: i16 },
    #[error("coordinator epoch {epoch} is older than the current epoch {current}")]
    StaleCoordinator { epoch: i32, current: i32 },
    #[error("the batch starts at sequence {sequence}, but {expected} is next")]
    OutOfOrder { sequence: i32, expected: i32 },
    #[error("the batch is not part of an ongoing transaction")]
    Unverified,
    #[error("the batch is not transactional, and its producer has a transaction open")]
    InTransaction,
    #[error("the partition or its shard has its limit of producers until some fall idle")]
    TooManyProducers,
}

impl SequenceError {
    pub fn error_code(&self) -> ResponseError {
        match self {
            Self::StaleEpoch { .. } => ResponseError::InvalidProducerEpoch,
            Self::StaleCoordinator { .. } => ResponseError::TransactionCoordinatorFenced,
            Self::OutOfOrder { .. } => ResponseError::OutOfOrderSequenceNumber,
            Self::Unverified | Self::InTransaction => ResponseError::InvalidTxnState,
            // Kafka has no such limit. This is a code that means "not written, try again later".
            Self::TooManyProducers => ResponseError::NotEnoughReplicas,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum SnapshotError {
    #[error("the producer state has format version {0}, and this build reads {SNAPSHOT_VERSION}")]
    Version(u8),
    #[error("the producer state is cut short or damaged")]
    Damaged,
}

impl From<TryGetError> for SnapshotError {
    fn from(_: TryGetError) -> Self {
        Self::Damaged
    }
}

/// The producers of one partition. Allocates nothing while there are none.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Producers {
    by_id: FxHashMap<i64, Producer>,
    /// From the first transactional batch or marker on.
    transactions: Option<Box<Transactions>>,
}

/// Whether `epoch` has a transaction open. An error if a later epoch has fenced it.
fn is_in_transaction(known: Option<&Producer>, epoch: i16) -> Result<bool, SequenceError> {
    let current = known.map_or(-1, |producer| producer.epoch);
    if epoch < current {
        return Err(SequenceError::StaleEpoch { epoch, current });
    }
    Ok(epoch == current && known.is_some_and(|producer| producer.transaction.is_some()))
}

fn open_transactions(by_id: &FxHashMap<i64, Producer>) -> BTreeSet<Place> {
    by_id.values().filter_map(|it| it.transaction).collect()
}

impl Producers {
    /// Decides on a batch of data. Nothing may come between this and [`Self::apply`].
    ///
    /// A batch with no sequence is a coordinator's, which never writes one twice.
    pub fn check(&self, header: &BatchHeader, terms: Terms) -> Result<Verdict, SequenceError> {
        if !header.has_producer_id() {
            return Ok(Verdict::Append);
        }
        let (epoch, sequence) = (header.producer_epoch(), header.base_sequence());
        let known = self.by_id.get(&header.producer_id());
        let is_open = is_in_transaction(known, epoch)?;
        let current = known.filter(|producer| producer.epoch == epoch);
        if let Some(duplicate) = current.and_then(|producer| producer.find(header)) {
            return Ok(duplicate);
        }
        if header.is_transactional() && !is_open && !self.is_verified(known, terms) {
            return Err(SequenceError::Unverified);
        }
        let limit = terms.producers_max();
        let expected = match (known, current) {
            (None, _) if self.len() >= limit => return Err(SequenceError::TooManyProducers),
            _ if sequence < 0 => sequence,
            (_, Some(producer)) => sequence_after(producer.last_sequence(), 1),
            (Some(_), None) => 0,
            _ if terms.is_overtaking || terms.bumps_epoch => 0,
            // Its state may have expired, or its topic been made anew, while the producer lived on.
            _ => sequence,
        };
        if sequence != expected {
            Err(SequenceError::OutOfOrder { sequence, expected })
        } else if !header.is_transactional() && known.is_some_and(|it| it.transaction.is_some()) {
            Err(SequenceError::InTransaction)
        } else {
            Ok(Verdict::Append)
        }
    }

    fn is_verified(&self, known: Option<&Producer>, terms: Terms) -> bool {
        let own = known.map_or(0, |producer| producer.guards_from);
        let forgotten = self.transactions.as_ref().map_or(0, |it| it.guards_from);
        terms.verified_at >= Some(own.max(forgotten))
    }

    /// Whether a transactional batch would open a transaction, which its coordinator has to know of.
    pub fn needs_verification(&self, producer_id: i64, epoch: i16) -> Result<bool, SequenceError> {
        is_in_transaction(self.by_id.get(&producer_id), epoch).map(|is_open| !is_open)
    }

    /// Of the producer's last marker, or -1.
    pub fn coordinator_epoch(&self, producer_id: i64) -> i32 {
        let known = self.by_id.get(&producer_id);
        known.map_or(-1, |producer| producer.coordinator_epoch)
    }

    /// Voids the producer's verifications that began while the log ended below `offset`.
    pub fn cancel_verifications(&mut self, producer_id: i64, offset: i64) {
        if let Some(producer) = self.by_id.get_mut(&producer_id) {
            producer.guards_from = offset;
        }
    }

    pub fn check_marker(&self, marker: &Marker, terms: Terms) -> Result<(), SequenceError> {
        let (epoch, known) = (marker.producer_epoch, self.by_id.get(&marker.producer_id));
        // A marker makes its producer known, and holds up no reader if that wrote nothing. The extra
        // room lets those who were turned away abort.
        if known.is_none() && self.len() >= 2 * terms.producers_max() {
            return Err(SequenceError::TooManyProducers);
        }
        // Such a marker has the next transaction's epoch, so this is a late copy. The last epoch
        // cannot be raised.
        if is_in_transaction(known, epoch)? && terms.bumps_epoch && epoch != i16::MAX {
            let current = epoch;
            return Err(SequenceError::StaleEpoch { epoch, current });
        }
        let current = self.coordinator_epoch(marker.producer_id);
        match marker.coordinator_epoch {
            epoch if epoch < current => Err(SequenceError::StaleCoordinator { epoch, current }),
            _ => Ok(()),
        }
    }

    pub fn knows(&self, producer_id: i64) -> bool {
        self.by_id.contains_key(&producer_id)
    }

    /// Notes a batch that has its offsets, and lies at `position` of its segment. It refuses nothing,
    /// since it also replays the log. If the batch aborts a transaction, gives its first offset.
    pub fn apply(
        &mut self,
        header: &BatchHeader,
        body: &[u8],
        position: u32,
        now_ms: i64,
    ) -> Option<i64> {
        if !header.has_producer_id() {
            return None;
        }
        if self.len() >= REPLAYED_MAX {
            self.forget_oldest();
        }
        let (producer_id, offset) = (header.producer_id(), header.base_offset());
        let producer = self.by_id.entry(producer_id).or_default();
        if !header.is_transactional() {
            producer.note(header, now_ms);
            return None;
        }
        let transactions =
            (self.transactions).get_or_insert_with(|| Transactions::starting_at(offset));
        if !header.is_control() {
            producer.note(header, now_ms);
            if producer.transaction.is_none() {
                producer.transaction = Some(Place { offset, position });
                transactions.open.extend(producer.transaction);
            }
            return None;
        }
        transactions.on_marker(Undo {
            marker_offset: offset,
            producer_id,
            producer: producer.clone(),
        });
        producer.note(header, now_ms);
        producer.marker_offset = offset;
        let ended = producer.transaction.take();
        let marker = Marker::parse(header, body)?;
        producer.coordinator_epoch = marker.coordinator_epoch;
        ended.filter(|_| !marker.is_commit).map(|it| it.offset)
    }

    /// Where the first transaction starts that has no marker below the high watermark `committed`.
    pub fn first_unstable(&self, committed: i64) -> Option<Place> {
        self.transactions.as_ref()?.first_unstable(committed)
    }

    /// Lets go of what only a truncation below the high watermark would need.
    pub fn on_committed(&mut self, offset: i64) {
        if let Some(transactions) = &mut self.transactions {
            transactions.on_committed(offset);
        }
    }

    /// `None` if the log has had no transactions.
    pub fn decided(&self) -> Option<Decided> {
        self.transactions.as_ref().map(|it| it.decided)
    }

    pub fn on_decided(&mut self, decided: Decided) {
        if let Some(it) = &mut self.transactions
            && decided.below > it.decided.below
        {
            it.decided = decided;
        }
    }

    /// Whether the batch is one of those by which a retry or a fenced producer is known.
    pub fn remembers(&self, header: &BatchHeader) -> bool {
        let producer = self.by_id.get(&header.producer_id());
        producer.is_some_and(|it| it.offsets().any(|offset| offset == header.base_offset()))
    }

    /// If not, the state has to be made again from the log.
    pub fn can_truncate(&self, offset: i64) -> bool {
        (self.transactions.as_ref()).is_none_or(|it| offset >= it.undoable_from)
    }

    /// Forgets the batches from `offset` on, and reopens the transactions whose markers go.
    pub fn truncate(&mut self, offset: i64) {
        while let Some(undo) = (self.transactions.as_mut()).and_then(|it| it.undo_from(offset)) {
            if !Rule::UndoTruncatedMarkers.holds() {
                continue;
            } else if undo.producer == Producer::default() {
                self.by_id.remove(&undo.producer_id);
            } else {
                self.by_id.insert(undo.producer_id, undo.producer);
            }
        }
        self.by_id.values_mut().for_each(|it| it.truncate(offset));
        if let Some(transactions) = &mut self.transactions {
            transactions.truncate(offset, open_transactions(&self.by_id));
        }
    }

    /// For a log that starts at `offset`. A transaction that has ended since is left out: its
    /// first batch from there on opens it again, and without one it has nothing to hold back.
    pub fn before(&self, offset: i64) -> Producers {
        let reaches_below = |(_, producer): &(_, &Producer)| {
            let start = producer.transaction.map(|start| start.offset);
            producer.offsets().chain(start).any(|it| it < offset)
        };
        let kept = self.by_id.iter().filter(reaches_below);
        let mut before = Producers {
            by_id: kept.map(|(id, producer)| (*id, producer.clone())).collect(),
            transactions: (self.transactions.as_ref()).map(|_| Transactions::starting_at(offset)),
        };
        before.truncate(offset);
        before
    }

    /// For a log that has lost its records up to `offset`, and perhaps markers among them.
    pub fn forget_transactions(&mut self, offset: i64) {
        self.by_id.values_mut().for_each(|it| it.transaction = None);
        self.transactions = (self.transactions.take()).map(|_| Transactions::starting_at(offset));
    }

    /// Forgets the producers that last wrote before `before_ms` and are in no transaction, and
    /// gives back their memory.
    pub fn expire(&mut self, before_ms: i64) {
        self.forget(|producer| producer.last_write_ms < before_ms);
    }

    /// By their place in the log, as all were noted at about the same time.
    #[cold]
    fn forget_oldest(&mut self) {
        let last = |producer: &Producer| producer.offsets().max();
        let idle = self.by_id.values().filter(|it| it.transaction.is_none());
        let mut lasts: Vec<_> = idle.map(last).collect();
        if lasts.len() >= PRODUCERS_MAX {
            let newest = *lasts.select_nth_unstable(PRODUCERS_MAX - 1).1;
            self.forget(|producer| last(producer) <= newest);
        }
    }

    fn forget(&mut self, is_old: impl Fn(&Producer) -> bool) {
        let mut marker_offset = -1;
        self.by_id.retain(|_, producer| {
            let stays = !is_old(producer) || producer.transaction.is_some();
            if !stays {
                marker_offset = marker_offset.max(producer.marker_offset);
            }
            stays
        });
        self.by_id.shrink_to(2 * self.len());
        if let Some(transactions) = &mut self.transactions {
            transactions.guards_from = transactions.guards_from.max(marker_offset + 1);
            transactions.shrink();
        }
    }

    pub fn len(&self) -> usize {
        self.by_id.len()
    }

    pub fn is_empty(&self) -> bool {
        self.by_id.is_empty()
    }

    /// In the order of their ids.
    pub fn list(&self) -> Vec<(i64, &Producer)> {
        let mut producers: Vec<_> = self.by_id.iter().map(|(id, it)| (*id, it)).collect();
        producers.sort_unstable_by_key(|&(id, _)| id);
        producers
    }

    /// Appends a versioned snapshot. Equal states give equal bytes. The caller adds a checksum.
    pub fn encode(&self, out: &mut Vec<u8>) {
        out.put_u8(SNAPSHOT_VERSION);
        out.put_u32(self.len() as u32);
        for (id, producer) in self.list() {
            out.put_i64(id);
            producer.encode(out);
        }
        out.put_u8(self.transactions.is_some().into());
        if let Some(transactions) = &self.transactions {
            transactions.encode(out);
        }
    }

    /// Takes one snapshot off the front of `input`.
    pub fn decode(input: &mut &[u8]) -> Result<Self, SnapshotError> {
        let version = input.try_get_u8()?;
        if version != SNAPSHOT_VERSION {
            return Err(SnapshotError::Version(version));
        }
        let mut by_id = FxHashMap::default();
        for _ in 0..input.try_get_u32()? {
            by_id.insert(input.try_get_i64()?, Producer::decode(input)?);
        }
        let transactions = match input.try_get_u8()? {
            0 => None,
            _ => Some(Transactions::decode(input, open_transactions(&by_id))?.into()),
        };
        Ok(Self {
            by_id,
            transactions,
        })
    }
}
