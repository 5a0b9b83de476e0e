//! Idempotence: which batch each producer may write next to one partition, and which it has written.

use bytes::{Buf, BufMut, TryGetError};
use kafka_protocol::ResponseError;
use rustc_hash::FxHashMap;

use crate::records::{BatchHeader, NO_TIMESTAMP, sequence_after};

/// The most producers that a partition remembers: over two new ones a second for the default day
/// that each is kept. Newcomers then wait, since forgetting a live producer would admit duplicates.
pub const PRODUCERS_MAX: usize = 200_000;

/// An idempotent producer has at most this many batches in flight, so it retries no older one.
const BATCHES_KEPT: usize = 5;

const SNAPSHOT_VERSION: u8 = 1;

/// The epoch of a producer that the partition does not know.
const NO_EPOCH: i16 = -1;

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
    #[error("producer epoch {epoch} is older than the current epoch {current}")]
    StaleEpoch { epoch: i16, current: i16 },
    #[error("the batch starts at sequence {sequence}, but {expected} is next")]
    OutOfOrder { sequence: i32, expected: i32 },
    #[error("the partition has its limit of {PRODUCERS_MAX} producers until some expire")]
    TooManyProducers,
}

impl SequenceError {
    pub fn error_code(&self) -> ResponseError {
        match self {
            Self::StaleEpoch { .. } => ResponseError::InvalidProducerEpoch,
            Self::OutOfOrder { .. } => ResponseError::OutOfOrderSequenceNumber,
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

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
struct Written {
    base_offset: i64,
    base_sequence: i32,
    last_offset_delta: i32,
    max_timestamp: i64,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
struct Producer {
    /// By the broker's clock: a client's timestamps could expire a producer that is still writing.
    last_write_ms: i64,
    epoch: i16,
    batch_count: u8,
    /// Newest first.
    batches: [Written; BATCHES_KEPT],
}

impl Producer {
    fn batches(&self) -> &[Written] {
        &self.batches[..self.batch_count.into()]
    }

    fn next_sequence(&self) -> i32 {
        let newest = &self.batches[0];
        sequence_after(
            newest.base_sequence,
            newest.last_offset_delta.wrapping_add(1),
        )
    }

    fn find(&self, header: &BatchHeader) -> Option<Verdict> {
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

    fn encode(&self, out: &mut Vec<u8>) {
        out.put_i64(self.last_write_ms);
        out.put_i16(self.epoch);
        out.put_u8(self.batch_count);
        for written in self.batches() {
            out.put_i64(written.base_offset);
            out.put_i32(written.base_sequence);
            out.put_i32(written.last_offset_delta);
            out.put_i64(written.max_timestamp);
        }
    }

    fn decode(input: &mut &[u8]) -> Result<Self, SnapshotError> {
        let mut producer = Self {
            last_write_ms: input.try_get_i64()?,
            epoch: input.try_get_i16()?,
            batch_count: input.try_get_u8()?,
            batches: Default::default(),
        };
        let count = usize::from(producer.batch_count);
        if !(1..=BATCHES_KEPT).contains(&count) {
            return Err(SnapshotError::Damaged);
        }
        for written in &mut producer.batches[..count] {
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

/// The idempotent producers of one partition. Allocates nothing while there are none.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Producers {
    by_id: FxHashMap<i64, Producer>,
}

impl Producers {
    /// Decides on a client's batch. Nothing may come between this and [`Self::apply`].
    ///
    /// `is_overtaking` says that an earlier batch of the producer was refused and is yet to be retried.
    pub fn check(
        &self,
        header: &BatchHeader,
        is_overtaking: bool,
    ) -> Result<Verdict, SequenceError> {
        if !header.has_producer_id() {
            return Ok(Verdict::Append);
        }
        let (epoch, sequence) = (header.producer_epoch(), header.base_sequence());
        let known = self.by_id.get(&header.producer_id());
        let current = known.map_or(NO_EPOCH, |producer| producer.epoch);
        if epoch < current {
            return Err(SequenceError::StaleEpoch { epoch, current });
        }
        let expected = match known {
            Some(producer) if epoch == current => match producer.find(header) {
                Some(duplicate) => return Ok(duplicate),
                None => producer.next_sequence(),
            },
            Some(_) => 0,
            None if self.len() >= PRODUCERS_MAX => return Err(SequenceError::TooManyProducers),
            None if is_overtaking => 0,
            // Its state may have expired, or its topic been made anew, while the producer lived on.
            None => sequence,
        };
        if sequence == expected {
            Ok(Verdict::Append)
        } else {
            Err(SequenceError::OutOfOrder { sequence, expected })
        }
    }

    pub fn knows(&self, producer_id: i64) -> bool {
        self.by_id.contains_key(&producer_id)
    }

    /// Notes a batch that has its offsets. It refuses nothing, since it also replays the log.
    pub fn apply(&mut self, header: &BatchHeader, now_ms: i64) {
        if !header.has_producer_id() {
            return;
        }
        let producer = self.by_id.entry(header.producer_id()).or_default();
        if producer.epoch != header.producer_epoch() {
            *producer = Producer {
                epoch: header.producer_epoch(),
                ..Producer::default()
            };
        }
        producer.last_write_ms = now_ms;
        producer.batch_count = (producer.batch_count + 1).min(BATCHES_KEPT as u8);
        producer.batches.copy_within(..BATCHES_KEPT - 1, 1);
        producer.batches[0] = Written {
            base_offset: header.base_offset(),
            base_sequence: header.base_sequence(),
            last_offset_delta: header.last_offset_delta(),
            max_timestamp: header.max_timestamp(),
        };
    }

    /// Whether the batch is one of those by which a retry is known.
    pub fn remembers(&self, header: &BatchHeader) -> bool {
        let is_it = |written: &Written| written.base_offset == header.base_offset();
        let producer = self.by_id.get(&header.producer_id());
        producer.is_some_and(|producer| producer.batches().iter().any(is_it))
    }

    /// Forgets the batches from `offset` on. A client has no more unanswered than are kept, so any
    /// that it may still retry remains known.
    pub fn truncate(&mut self, offset: i64) {
        for producer in self.by_id.values_mut() {
            let cut = producer
                .batches()
                .partition_point(|written| written.base_offset >= offset);
            if cut == producer.batches().len() {
                // An empty batch stands for the older ones: it says which sequence is next.
                let base_sequence = producer.batches[cut - 1].base_sequence;
                producer.batches[0] = Written {
                    base_offset: -1,
                    base_sequence,
                    last_offset_delta: -1,
                    max_timestamp: NO_TIMESTAMP,
                };
                producer.batch_count = 1;
            } else {
                producer.batches.copy_within(cut.., 0);
                producer.batch_count -= cut as u8;
            }
        }
    }

    /// The remembered batches below `offset`.
    pub fn before(&self, offset: i64) -> Producers {
        let reaches_below = |(_, producer): &(_, &Producer)| {
            producer.batches().iter().any(|it| it.base_offset < offset)
        };
        let kept = self.by_id.iter().filter(reaches_below);
        let mut before = Producers {
            by_id: kept.map(|(id, producer)| (*id, producer.clone())).collect(),
        };
        before.truncate(offset);
        before
    }

    /// Forgets the producers that last wrote before `before_ms`, and gives back their memory.
    pub fn expire(&mut self, before_ms: i64) {
        self.by_id
            .retain(|_, producer| producer.last_write_ms >= before_ms);
        self.by_id.shrink_to(2 * self.len());
    }

    pub fn len(&self) -> usize {
        self.by_id.len()
    }

    pub fn is_empty(&self) -> bool {
        self.by_id.is_empty()
    }

    /// Appends a versioned snapshot. Equal states give equal bytes. The caller adds a checksum.
    pub fn encode(&self, out: &mut Vec<u8>) {
        let mut producers: Vec<_> = self.by_id.iter().collect();
        producers.sort_unstable_by_key(|&(id, _)| id);
        out.put_u8(SNAPSHOT_VERSION);
        out.put_u32(producers.len() as u32);
        for (&id, producer) in producers {
            out.put_i64(id);
            producer.encode(out);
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
        Ok(Self { by_id })
    }
}
