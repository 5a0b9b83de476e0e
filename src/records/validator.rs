//! Decides whether the records that a client sent for one partition may enter a log.
//!
//! The checks run in Kafka's order, so a batch with several faults gets the error that Kafka gives.

use std::ops::RangeInclusive;

use bytes::{Buf, Bytes};

use super::codec::Decompressor;
use super::header::split_batch;
use super::record::Records;
use super::{
    BatchError, BatchHeader, Compression, HEADER_BYTES, NO_TIMESTAMP, RECORD_ERRORS_MAX, Record,
    RecordFault, ValidBatch,
};

/// What the topic, the request and the clock allow.
#[derive(Clone, Copy, Debug)]
pub struct Rules {
    pub max_batch_bytes: usize,
    pub now_ms: i64,
    pub timestamp_before_max_ms: i64,
    pub timestamp_after_max_ms: i64,
    /// The log will give the records their time, so their own may be any.
    pub log_append_time: bool,
    pub requires_keys: bool,
    /// Produce allows zstd from version 7.
    pub zstd_allowed: bool,
    /// The request names a transactional id.
    pub allows_transactional: bool,
}

impl Rules {
    fn timestamps(&self) -> RangeInclusive<i64> {
        self.now_ms.saturating_sub(self.timestamp_before_max_ms)
            ..=self.now_ms.saturating_add(self.timestamp_after_max_ms)
    }

    fn fault_of(&self, header: &BatchHeader, record: &Record<'_>) -> Option<RecordFault> {
        if self.requires_keys && record.key.is_none() {
            return Some(RecordFault::NoKey);
        }
        // Kafka lets the flag pass, and clears it, if the time that it claims is allowed.
        let claimed = header.append_time();
        if claimed.is_some_and(|claimed| self.log_append_time || claimed == NO_TIMESTAMP) {
            return Some(RecordFault::LogAppendTime);
        }
        let allowed = self.timestamps();
        let is_wrong = |timestamp: &i64| {
            !self.log_append_time && *timestamp != NO_TIMESTAMP && !allowed.contains(timestamp)
        };
        let timestamp = (claimed.into_iter().chain([record.timestamp])).find(is_wrong)?;
        let (earliest, latest) = allowed.into_inner();
        Some(RecordFault::Timestamp {
            timestamp,
            earliest,
            latest,
        })
    }
}

/// One per shard. It keeps scratch and codec state, so that a good batch costs no allocation.
#[derive(Default)]
pub struct Validator {
    decompressor: Decompressor,
}

impl Validator {
    pub fn new() -> Self {
        Self::default()
    }

    /// Checks everything but the producer's sequence, which is the partition's business.
    pub fn validate(
        &mut self,
        mut records: Bytes,
        rules: &Rules,
    ) -> Result<ValidBatch, BatchError> {
        let mut header = only_batch(&records, rules)?;
        records.truncate(header.size());
        check_envelope(&header, &records, rules)?;
        let compression = header.known_compression()?;
        check_fields(&header)?;

        records.advance(HEADER_BYTES);
        let body = records;
        let plain = self.decompressor.decompress(compression, &body);
        let checked = plain.and_then(|plain| match rules.requires_keys {
            true => check_records::<true>(&header, plain, rules),
            false => check_records::<false>(&header, plain, rules),
        });
        self.decompressor.shrink();
        let max_timestamp = checked?;

        // Retention and lookups by time trust this field, and some clients leave it unset.
        // A client's delete horizon would let compaction remove its tombstones early.
        if header.max_timestamp() != max_timestamp || header.has_broker_flags() {
            header.set_create_time(max_timestamp, &body);
        }
        Ok(ValidBatch { header, body })
    }

    /// A running total of decompression work, refused batches included, by which a caller can
    /// tell when to yield.
    pub fn bytes_inflated(&self) -> u64 {
        self.decompressor.bytes_inflated()
    }
}

/// Like Kafka, drops a partial batch that follows the whole one.
fn only_batch(records: &[u8], rules: &Rules) -> Result<BatchHeader, BatchError> {
    let (batch, rest) = split_batch(records)?.ok_or(BatchError::Incomplete)?;
    let header = BatchHeader::parse_any_compression(batch)?;
    if header.is_transactional() && !rules.allows_transactional {
        return Err(BatchError::Transactional);
    }
    if !rules.zstd_allowed && header.known_compression()? == Compression::Zstd {
        return Err(BatchError::ZstdNotAllowed);
    }
    if split_batch(rest)?.is_some() {
        return Err(BatchError::MoreThanOneBatch);
    }
    Ok(header)
}

fn check_envelope(header: &BatchHeader, batch: &[u8], rules: &Rules) -> Result<(), BatchError> {
    if header.base_offset() != 0 {
        return Err(BatchError::BaseOffset(header.base_offset()));
    }
    if batch.len() > rules.max_batch_bytes {
        return Err(BatchError::TooLarge {
            size: batch.len(),
            max: rules.max_batch_bytes,
        });
    }
    if !header.crc_matches_whole(batch) {
        return Err(BatchError::Crc);
    }
    Ok(())
}

fn check_fields(header: &BatchHeader) -> Result<(), BatchError> {
    let (count, last_offset_delta) = (header.record_count(), header.last_offset_delta());
    if count <= 0 || last_offset_delta != count - 1 {
        return Err(BatchError::RecordCount {
            count,
            last_offset_delta,
        });
    }
    if header.is_control() {
        return Err(BatchError::Control);
    }
    if header.has_producer_id() && header.base_sequence() < 0 {
        return Err(BatchError::NegativeSequence(header.base_sequence()));
    }
    Ok(())
}

/// Walks every record of an uncompressed body, and returns the largest timestamp.
/// It is made twice, so that only a compacted topic pays for looking at keys.
fn check_records<const REQUIRES_KEYS: bool>(
    header: &BatchHeader,
    body: &[u8],
    rules: &Rules,
) -> Result<i64, BatchError> {
    let mut lacks_key = false;
    let (mut min_timestamp, mut max_timestamp) = (i64::MAX, NO_TIMESTAMP);
    for (record, index) in Records::new(header, body).zip(0..) {
        let record = record?;
        if record.offset != index {
            let (index, delta) = (index as i32, record.offset as i32);
            return Err(BatchError::OffsetDelta { index, delta });
        }
        lacks_key |= REQUIRES_KEYS && record.key.is_none();
        min_timestamp = min_timestamp.min(record.timestamp);
        max_timestamp = max_timestamp.max(record.timestamp);
    }
    let allowed = rules.timestamps();
    let is_timely = allowed.contains(&min_timestamp) && allowed.contains(&max_timestamp);
    if !(is_timely || rules.log_append_time) || header.is_log_append_time() || lacks_key {
        check_each_record(header, body, rules)?;
    }
    Ok(max_timestamp)
}

/// Finds the records to blame. There may be none, since a record without a timestamp is allowed.
#[cold]
fn check_each_record(header: &BatchHeader, body: &[u8], rules: &Rules) -> Result<(), BatchError> {
    let mut all = (Records::new(header, body).flatten())
        .filter_map(|record| Some((record.offset as i32, rules.fault_of(header, &record)?)));
    let faults: Vec<_> = all.by_ref().take(RECORD_ERRORS_MAX).collect();
    if faults.is_empty() {
        return Ok(());
    }
    let has_bad_timestamp =
        (faults.iter().copied().chain(all)).any(|(_, fault)| fault != RecordFault::NoKey);
    Err(BatchError::Records {
        faults,
        has_bad_timestamp,
    })
}
