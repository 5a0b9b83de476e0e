//! One partition's part of a Fetch response, and the records that a consumer gets from it.

use std::ops::Range;

use bytes::Bytes;
use kafka_protocol::messages::fetch_response::{AbortedTransaction, PartitionData};

use super::{ClientError, TopicPartition};
use crate::records::{BatchError, Committed, Decoder, Record, batches};

pub struct Fetched {
    pub partition: TopicPartition,
    /// What it covers of the offsets that were wanted.
    pub offsets: Range<i64>,
    batches: Bytes,
    /// Empty unless the fetch was `read_committed`.
    aborted: Vec<AbortedTransaction>,
}

impl Fetched {
    /// `None` if it has no whole batch.
    pub(super) fn new(
        partition: TopicPartition,
        wanted: Range<i64>,
        data: PartitionData,
    ) -> Result<Option<Self>, ClientError> {
        let bytes = data.records.unwrap_or_default();
        let mut next = wanted.start;
        for batch in batches(&bytes) {
            match batch {
                Ok((header, _)) => next = next.max(header.last_offset().saturating_add(1)),
                // The batches before it are handed on first.
                Err(_) if next > wanted.start => break,
                Err(error) => return Err(damaged(&partition, next, &error)),
            }
        }
        Ok((next > wanted.start).then(|| Self {
            partition,
            offsets: wanted.start..next.min(wanted.end),
            batches: bytes,
            aborted: data.aborted_transactions.unwrap_or_default(),
        }))
    }

    /// As it came from the broker.
    pub fn size(&self) -> usize {
        self.batches.len()
    }

    /// Lets go of the rest of its response, for a caller that keeps it long.
    pub fn detach(&mut self) {
        self.batches = Bytes::copy_from_slice(&self.batches);
    }

    /// The producer id of each wanted batch that has records.
    pub fn producers(&self) -> impl Iterator<Item = i64> {
        let headers = batches(&self.batches).flatten().map(|(header, _)| header);
        headers
            .filter(|it| it.record_count() > 0 && it.base_offset() < self.offsets.end)
            .map(|it| it.producer_id())
    }

    /// Passes the records to `take`, without markers and aborted ones, until it returns false.
    /// Returns the offset to go on from.
    #[inline]
    pub fn read<E: From<ClientError>>(
        &self,
        decoder: &mut Decoder,
        mut take: impl FnMut(&Record<'_>) -> Result<bool, E>,
    ) -> Result<i64, E> {
        let aborted = self.aborted.iter();
        let mut committed = Committed::new(aborted.map(|it| (it.producer_id.0, it.first_offset)));
        for (header, body) in batches(&self.batches).flatten() {
            let damaged = |error| damaged(&self.partition, header.base_offset(), &error);
            if header.base_offset() >= self.offsets.end {
                break;
            }
            // An earlier call has read it, but its marker may still end an aborted transaction.
            if header.last_offset() < self.offsets.start {
                committed.admits(&header);
                continue;
            }
            if !header.crc_matches(body) {
                return Err(damaged(BatchError::Crc).into());
            }
            if !committed.admits(&header) {
                continue;
            }
            for record in decoder.records(&header, body).map_err(damaged)? {
                let record = record.map_err(damaged)?;
                if self.offsets.contains(&record.offset) && !take(&record)? {
                    return Ok(record.offset + 1);
                }
            }
        }
        Ok(self.offsets.end)
    }
}

fn damaged((name, index): &TopicPartition, offset: i64, error: &BatchError) -> ClientError {
    ClientError::Protocol(format!(
        "cannot read {}-{index} at offset {offset}: {error}",
        name.0
    ))
}
