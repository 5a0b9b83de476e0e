//! One partition's batches, from the one being filled to the oldest that is unacknowledged.

use std::collections::VecDeque;

use super::{Header, Producing};
use crate::records::{BatchBuilder, Decoder, Record, ValidBatch};

/// A broker recognises this many of a producer's latest batches when they come again.
pub const IN_FLIGHT_MAX: usize = 5;

pub struct Lane<'a> {
    builder: BatchBuilder,
    headers: &'a [Header<'a>],
    /// Lowered when a broker refuses a batch for its size.
    batch_bytes_max: usize,
    finished: VecDeque<ValidBatch>,
    /// How many of those have been sent.
    sent: usize,
    /// A broker takes any sequence from a producer that it does not know. Until it does, a second
    /// batch in flight could be stored ahead of a first that failed.
    is_known: bool,
    /// The oldest batch has failed, so the answers to later ones mean nothing.
    pub has_failed: bool,
}

impl<'a> Lane<'a> {
    pub fn new(how: Producing<'a>, (producer_id, epoch): (i64, i16), sequence: i32) -> Self {
        let mut builder = BatchBuilder::new(how.compression);
        builder.producer(producer_id, epoch, sequence);
        Self {
            builder,
            headers: how.headers,
            batch_bytes_max: usize::MAX,
            finished: VecDeque::new(),
            sent: 0,
            is_known: false,
            has_failed: false,
        }
    }

    /// An empty batch has room for any record.
    #[inline]
    pub fn has_room(&self, batch_bytes: usize, key: Option<&[u8]>, value: Option<&[u8]>) -> bool {
        let size = key.map_or(0, <[u8]>::len) + value.map_or(0, <[u8]>::len);
        self.builder.size() + size <= batch_bytes.min(self.batch_bytes_max)
            || self.builder.is_empty()
    }

    #[inline]
    pub fn has_room_for(&self, batch_bytes: usize, record: &Record<'_>) -> bool {
        let batch_bytes = batch_bytes.min(self.batch_bytes_max);
        let rest = batch_bytes.saturating_sub(record.headers.size());
        self.has_room(rest, record.key, record.value)
    }

    /// For a batch that is likely to fill up.
    pub fn reserve(&mut self, batch_bytes: usize) {
        self.builder.reserve(batch_bytes.min(self.batch_bytes_max));
    }

    #[inline]
    pub fn push(&mut self, timestamp: i64, key: Option<&[u8]>, value: Option<&[u8]>) {
        self.builder.push(timestamp, key, value, self.headers);
    }

    #[inline]
    pub fn push_record(&mut self, record: &Record<'_>) {
        self.builder.push_record(record);
    }

    /// Ends the open batch, if there is one, and gives its size before compression.
    pub fn finish(&mut self) -> Option<usize> {
        let size = (!self.builder.is_empty()).then(|| self.builder.size())?;
        self.finished.push_back(self.builder.finish());
        Some(size)
    }

    pub fn has_unsent(&self) -> bool {
        self.sent < self.finished.len()
    }

    /// The next batch, if it may be sent now.
    pub fn take(&mut self) -> Option<ValidBatch> {
        let window = if self.is_known { IN_FLIGHT_MAX } else { 1 };
        let batch = self
            .finished
            .get(self.sent)
            .filter(|_| self.sent < window)?;
        self.sent += 1;
        Some(batch.clone())
    }

    /// Drops the oldest batch, and gives the number of its records.
    pub fn acknowledge(&mut self) -> u64 {
        let batch = self.finished.pop_front().expect("it was sent");
        self.sent -= 1;
        self.is_known = true;
        batch.header().record_count() as u64
    }

    /// With nothing in flight, has every unacknowledged batch sent again. The producer may sit idle
    /// from here on, for longer than a broker remembers it.
    pub fn rewind(&mut self) {
        (self.sent, self.is_known, self.has_failed) = (0, false, false);
    }

    /// The oldest batch is too large, so no later one is stored either. Builds them all again, at
    /// half its size. If it is a single record, gives that record's size instead.
    pub fn split(&mut self) -> Result<(), usize> {
        let oldest = *self.finished[0].header();
        if oldest.record_count() == 1 {
            return Err(oldest.size());
        }
        self.finish();
        let (id, epoch) = (oldest.producer_id(), oldest.producer_epoch());
        self.builder.producer(id, epoch, oldest.base_sequence());
        let mut decoder = Decoder::new();
        let records_max = oldest.record_count() as usize / 2;
        for (place, batch) in std::mem::take(&mut self.finished).into_iter().enumerate() {
            let records = decoder.records(batch.header(), batch.body());
            for record in records.expect("the batch was built here") {
                let record = record.expect("the batch was built here");
                if place == 0 && self.finished.is_empty() && self.builder.len() == records_max {
                    // The first half of the records may be a tiny part of the bytes.
                    let half = self.builder.size().max(oldest.size() / 2);
                    self.batch_bytes_max = self.batch_bytes_max.min(half);
                    self.finish();
                } else if !self.has_room_for(usize::MAX, &record) {
                    self.finish();
                }
                self.push_record(&record);
            }
        }
        self.finish();
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::records::Compression;

    #[test]
    fn a_split_after_a_tiny_record_leaves_batches_large() {
        let how = Producing {
            compression: Compression::None,
            headers: &[],
            partition: None,
        };
        let mut lane = Lane::new(how, (1, 0), 0);
        for size in [1, 3000, 3000] {
            lane.push(0, None, Some(&vec![0; size]));
        }
        lane.finish();
        lane.split().unwrap();
        assert_eq!(lane.finished.len(), 3);
        lane.push(0, None, Some(&[0; 1000]));
        assert!(lane.has_room(usize::MAX, None, Some(&[0; 1000])));
    }
}
