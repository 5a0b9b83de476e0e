//! Writes batches, for the broker's own topics and for producers.

use std::cell::RefCell;

use bytes::Bytes;

use super::codec::Compressor;
use super::header::NewBatch;
use super::{
    BatchHeader, Compression, HEADER_BYTES, NO_TIMESTAMP, Record, ValidBatch, record,
    sequence_after,
};

thread_local! {
    /// A producer has a builder per partition, and codec state is too large to keep in each.
    static COMPRESSOR: RefCell<Compressor> = RefCell::default();
}

/// Collects records into one batch after another.
pub struct BatchBuilder {
    compression: Compression,
    batch: NewBatch,
    body: Vec<u8>,
    /// The last body's size, which the next one most likely needs too.
    expected_bytes: usize,
}

impl BatchBuilder {
    pub fn new(compression: Compression) -> Self {
        let batch = NewBatch {
            record_count: 0,
            base_timestamp: NO_TIMESTAMP,
            max_timestamp: NO_TIMESTAMP,
            producer_id: -1,
            producer_epoch: -1,
            base_sequence: -1,
            is_transactional: false,
            is_control: false,
        };
        Self {
            compression,
            batch,
            body: Vec::new(),
            expected_bytes: 0,
        }
    }

    /// Makes this batch idempotent. Later batches continue the sequence unless this is called again.
    /// A coordinator's batches have the sequence -1.
    pub fn producer(&mut self, id: i64, epoch: i16, base_sequence: i32) {
        self.batch.producer_id = id;
        self.batch.producer_epoch = epoch;
        self.batch.base_sequence = base_sequence;
    }

    /// For this batch and later ones.
    pub fn transactional(&mut self, is_transactional: bool) {
        self.batch.is_transactional = is_transactional;
    }

    /// Makes room for so many more bytes, so that the batch is not moved as it grows.
    pub fn reserve(&mut self, bytes: usize) {
        self.body.reserve(bytes);
    }

    pub(super) fn control(&mut self) {
        (self.batch.is_transactional, self.batch.is_control) = (true, true);
    }

    #[inline]
    pub fn push(
        &mut self,
        timestamp: i64,
        key: Option<&[u8]>,
        value: Option<&[u8]>,
        headers: &[(&str, Option<&[u8]>)],
    ) {
        let headers = headers.iter().map(|&(key, value)| (key.as_bytes(), value));
        self.write(timestamp, key, value, headers);
    }

    /// Takes all of a record but its offset.
    #[inline]
    pub fn push_record(&mut self, record: &Record<'_>) {
        let headers = record.headers.clone();
        self.write(record.timestamp, record.key, record.value, headers);
    }

    #[inline]
    fn write<'a>(
        &mut self,
        timestamp: i64,
        key: Option<&[u8]>,
        value: Option<&[u8]>,
        headers: impl Iterator<Item = (&'a [u8], Option<&'a [u8]>)> + Clone,
    ) {
        let batch = &mut self.batch;
        if batch.record_count == 0 {
            batch.base_timestamp = timestamp;
            self.body.reserve(self.expected_bytes);
        }
        batch.max_timestamp = batch.max_timestamp.max(timestamp);
        let timestamp_delta = timestamp.wrapping_sub(batch.base_timestamp);
        record::write(
            &mut self.body,
            timestamp_delta,
            batch.record_count,
            key,
            value,
            headers,
        );
        batch.record_count += 1;
    }

    /// The number of records since the last [`Self::finish`].
    pub fn len(&self) -> usize {
        self.batch.record_count as usize
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The size of the batch so far, with its header and before compression.
    pub fn size(&self) -> usize {
        HEADER_BYTES + self.body.len()
    }

    /// Ends the batch, with base offset 0, and starts the next.
    ///
    /// # Panics
    /// If the batch has no records.
    pub fn finish(&mut self) -> ValidBatch {
        assert!(!self.is_empty(), "a batch needs a record");
        self.expected_bytes = self.body.len();
        let plain = std::mem::take(&mut self.body);
        let body = match self.compression {
            Compression::None => Bytes::from(plain),
            codec => COMPRESSOR.with_borrow_mut(|compressor| {
                Bytes::copy_from_slice(compressor.compress(codec, &plain))
            }),
        };
        let batch = &mut self.batch;
        let header = BatchHeader::new(batch, self.compression, &body);
        if header.has_producer_id() && batch.base_sequence >= 0 {
            batch.base_sequence = sequence_after(batch.base_sequence, batch.record_count);
        }
        batch.record_count = 0;
        batch.max_timestamp = NO_TIMESTAMP;
        ValidBatch { header, body }
    }
}
