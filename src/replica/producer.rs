//! What a partition remembers of one producer.

use bytes::{Buf, BufMut};

use super::transactions::Place;
use super::{SnapshotError, Verdict};
use crate::records::{BatchHeader, NO_TIMESTAMP, sequence_after};

/// An idempotent producer has at most this many batches in flight, so it retries no older one.
const BATCHES_KEPT: usize = 5;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
struct Written {
    base_offset: i64,
    base_sequence: i32,
    last_offset_delta: i32,
    max_timestamp: i64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Producer {
    pub epoch: i16,
    /// Of its last marker, or -1.
    pub coordinator_epoch: i32,
    /// Of its last batch or marker.
    pub last_timestamp: i64,
    /// Where its open transaction starts.
    pub transaction: Option<Place>,
    /// By the broker's clock: a client's timestamps could expire a producer that is still writing.
    pub(super) last_write_ms: i64,
    pub(super) marker_offset: i64,
    /// A verification that began at a lower log end is void. Only a leader knows this.
    pub(super) guards_from: i64,
    batch_count: u8,
    /// Of its epoch, newest first.
    batches: [Written; BATCHES_KEPT],
}

impl Default for Producer {
    fn default() -> Producer {
        Producer {
            epoch: -1,
            coordinator_epoch: -1,
            last_timestamp: NO_TIMESTAMP,
            transaction: None,
            last_write_ms: 0,
            marker_offset: -1,
            guards_from: 0,
            batch_count: 0,
            batches: Default::default(),
        }
    }
}

impl Producer {
    fn batches(&self) -> &[Written] {
        &self.batches[..self.batch_count.into()]
    }

    /// -1 before its epoch's first batch.
    pub fn last_sequence(&self) -> i32 {
        let last =
            |newest: &Written| sequence_after(newest.base_sequence, newest.last_offset_delta);
        self.batches().first().map_or(-1, last)
    }

    pub(super) fn find(&self, header: &BatchHeader) -> Option<Verdict> {
        let same = self.batches().iter().find(|written| {
            written.base_sequence == header.base_sequence()
                && written.last_offset_delta == header.last_offset_delta()
        })?;
        Some(Verdict::Duplicate {
            base_offset: same.base_offset,
            last_offset: same.base_offset + i64::from(same.last_offset_delta),
            max_timestamp: same.max_timestamp,
        })
    }

    /// The base offsets of the batches and the marker that it remembers.
    pub(super) fn offsets(&self) -> impl Iterator<Item = i64> {
        let batches = self.batches().iter().map(|written| written.base_offset);
        batches.chain(Some(self.marker_offset).filter(|offset| *offset >= 0))
    }

    /// Notes a batch or a marker, but not what that does to a transaction.
    pub(super) fn note(&mut self, header: &BatchHeader, now_ms: i64) {
        if self.epoch != header.producer_epoch() {
            (self.epoch, self.batch_count) = (header.producer_epoch(), 0);
            self.batches = Default::default();
        }
        (self.last_write_ms, self.last_timestamp) = (now_ms, header.max_timestamp());
        if header.base_sequence() >= 0 {
            self.batch_count = (self.batch_count + 1).min(BATCHES_KEPT as u8);
            self.batches.copy_within(..BATCHES_KEPT - 1, 1);
            self.batches[0] = Written {
                base_offset: header.base_offset(),
                base_sequence: header.base_sequence(),
                last_offset_delta: header.last_offset_delta(),
                max_timestamp: header.max_timestamp(),
            };
        }
    }

    /// Forgets the batches from `offset` on. A client has no more unanswered than are kept, so any
    /// that it may still retry remains known.
    pub(super) fn truncate(&mut self, offset: i64) {
        self.transaction.take_if(|start| start.offset >= offset);
        self.guards_from = 0;
        if self.marker_offset >= offset {
            self.marker_offset = -1;
        }
        let cut = (self.batches()).partition_point(|written| written.base_offset >= offset);
        if cut > 0 && cut == self.batches().len() {
            // An empty batch stands for the older ones: it says which sequence is next.
            let base_sequence = self.batches[cut - 1].base_sequence;
            self.batches[0] = Written {
                base_offset: -1,
                base_sequence,
                last_offset_delta: -1,
                max_timestamp: NO_TIMESTAMP,
            };
            self.batch_count = 1;
        } else {
            self.batches.copy_within(cut.., 0);
            self.batch_count -= cut as u8;
        }
    }

    pub(super) fn encode(&self, out: &mut Vec<u8>) {
        out.put_i64(self.last_write_ms);
        out.put_i16(self.epoch);
        out.put_i32(self.coordinator_epoch);
        out.put_i64(self.last_timestamp);
        out.put_i64(self.marker_offset);
        self.transaction.unwrap_or(Place::NONE).encode(out);
        out.put_u8(self.batch_count);
        for written in self.batches() {
            out.put_i64(written.base_offset);
            out.put_i32(written.base_sequence);
            out.put_i32(written.last_offset_delta);
            out.put_i64(written.max_timestamp);
        }
    }

    pub(super) fn decode(input: &mut &[u8]) -> Result<Self, SnapshotError> {
        let mut producer = Self {
            last_write_ms: input.try_get_i64()?,
            epoch: input.try_get_i16()?,
            coordinator_epoch: input.try_get_i32()?,
            last_timestamp: input.try_get_i64()?,
            marker_offset: input.try_get_i64()?,
            transaction: Some(Place::decode(input)?).filter(|start| *start != Place::NONE),
            batch_count: input.try_get_u8()?,
            ..Self::default()
        };
        let batches = producer.batches.get_mut(..producer.batch_count.into());
        for written in batches.ok_or(SnapshotError::Damaged)? {
            *written = Written {
                base_offset: input.try_get_i64()?,
                base_sequence: input.try_get_i32()?,
                last_offset_delta: input.try_get_i32()?,
                max_timestamp: input.try_get_i64()?,
            };
        }
        Ok(producer)
    }
}
