//! An idempotent producer for one topic, with acks=all. It chooses partitions and builds batches.

mod lane;
mod request;
mod sender;

use super::{Client, ClientError, Metadata, partition_of};
use crate::records::{Compression, Record};
use lane::Lane;
use sender::Sender;

/// The largest batch that is tried. One that a broker finds too large is split.
const BATCH_BYTES_MAX: usize = 512 << 10;
const BATCH_BYTES_MIN: usize = 4 << 10;
/// Keys fill a batch for every partition at once. Together they aim at this.
const OPEN_BYTES: usize = 32 << 20;
/// Finished batches wait until they make a request of this size.
const REQUEST_BYTES_MIN: usize = 256 << 10;

pub type Header<'a> = (&'a str, Option<&'a [u8]>);

/// What every record of a producer shares.
#[derive(Clone, Copy)]
pub struct Producing<'a> {
    pub compression: Compression,
    pub headers: &'a [Header<'a>],
    /// It must exist. `None` goes by the key, or without one takes turns by the batch.
    pub partition: Option<usize>,
}

pub struct Producer<'a> {
    sender: Sender,
    partition: Option<usize>,
    /// By partition index. Partitions that are added later get nothing, so that keys stay put.
    lanes: Vec<Lane<'a>>,
    /// Where records without a key go for now.
    sticky: usize,
    /// Of the batches finished since the last send.
    finished_bytes: usize,
}

impl<'a> Producer<'a> {
    /// `metadata` is of one topic.
    pub fn new(
        client: &mut Client,
        metadata: Metadata,
        how: Producing<'a>,
    ) -> Result<Self, ClientError> {
        let producer = client.init_producer()?;
        let sequences = vec![0; metadata.topics[0].leaders.len()];
        Ok(Self::resume(client, metadata, how, producer, &sequences))
    }

    /// Carries on as the producer with this id and epoch, from each partition's next sequence.
    pub fn resume(
        client: &Client,
        metadata: Metadata,
        how: Producing<'a>,
        producer: (i64, i16),
        sequences: &[i32],
    ) -> Self {
        let partitions = sequences.len();
        let mut producer = Self {
            sender: Sender::new(client.impatient(), metadata),
            partition: how.partition,
            lanes: Vec::from_iter(sequences.iter().map(|next| Lane::new(how, producer, *next))),
            sticky: fastrand::usize(..partitions),
            finished_bytes: 0,
        };
        producer.turn();
        producer
    }

    /// Takes a record, and waits if the brokers are behind. After an error, nothing more is taken.
    #[inline]
    pub fn push(
        &mut self,
        timestamp: i64,
        key: Option<&[u8]>,
        value: Option<&[u8]>,
    ) -> Result<(), ClientError> {
        let partitions = self.lanes.len();
        let (index, batch_bytes) = match (self.partition, key) {
            (Some(index), _) => (index, BATCH_BYTES_MAX),
            (None, None) => (self.sticky, BATCH_BYTES_MAX),
            (None, Some(key)) => (partition_of(key, partitions), self.shared_batch_bytes()),
        };
        let lane = &mut self.lanes[index];
        if lane.has_room(batch_bytes, key, value) {
            lane.push(timestamp, key, value);
            return Ok(());
        }
        self.finish(index);
        // The record starts the next batch, which without a key is the next partition's.
        let index = match (self.partition, key) {
            (None, None) => self.turn(),
            _ => index,
        };
        self.finish(index);
        self.lanes[index].reserve(batch_bytes);
        self.lanes[index].push(timestamp, key, value);
        self.send_if_due()
    }

    /// Like [`Self::push`], for a record with headers of its own and a partition of the caller's choice.
    #[inline]
    pub fn push_record(&mut self, index: usize, record: &Record<'_>) -> Result<(), ClientError> {
        if !self.lanes[index].has_room_for(self.shared_batch_bytes(), record) {
            self.finish(index);
        }
        self.lanes[index].push_record(record);
        self.send_if_due()
    }

    /// The size of a batch when every partition fills one at once.
    #[inline]
    fn shared_batch_bytes(&self) -> usize {
        (OPEN_BYTES / self.lanes.len()).clamp(BATCH_BYTES_MIN, BATCH_BYTES_MAX)
    }

    #[inline]
    fn send_if_due(&mut self) -> Result<(), ClientError> {
        if self.finished_bytes < REQUEST_BYTES_MIN {
            return Ok(());
        }
        self.finished_bytes = 0;
        self.sender.send(&mut self.lanes)
    }

    /// Returns once every record so far is acknowledged.
    pub fn flush(&mut self) -> Result<(), ClientError> {
        (0..self.lanes.len()).for_each(|index| self.finish(index));
        self.finished_bytes = 0;
        self.sender.settle(&mut self.lanes)?;
        self.turn();
        Ok(())
    }

    /// How many records have been acknowledged.
    pub fn acknowledged(&self) -> u64 {
        self.sender.acknowledged
    }

    fn finish(&mut self, index: usize) {
        if let Some(bytes) = self.lanes[index].finish() {
            self.finished_bytes += bytes;
            self.sender.note_unsent(index);
        }
    }

    /// Moves on to the next partition, passing over those that have no leader if any has one.
    fn turn(&mut self) -> usize {
        let (from, count) = (self.sticky, self.lanes.len());
        let mut next = (1..=count).map(|step| (from + step) % count);
        self.sticky = (next.find(|index| self.sender.has_leader(*index))).unwrap_or(from);
        self.sticky
    }
}
