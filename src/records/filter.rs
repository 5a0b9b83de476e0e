//! What compaction does to one stored batch: look at its keys, and keep some of its records.

use super::codec::{Compressor, Decompressor};
use super::record::{self, Entries};
use super::{BatchError, BatchHeader, Compression, Entry, INFLATED_BYTES_MAX, NO_TIMESTAMP};

/// What is left of a batch.
#[derive(Debug, PartialEq, Eq)]
pub enum Retained<'a> {
    /// Nothing changed, so the batch can be copied as it is.
    Whole,
    /// A header and a body to write in its place.
    Rewritten(BatchHeader, &'a [u8]),
    /// No record is left. [`BatchHeader::emptied`] stands in for a batch that must stay.
    Nothing,
}

/// Holds the buffers and codec state that filtering reuses: at most a few times the largest batch
/// that it has met, inflated. CRCs are the caller's to check.
#[derive(Default)]
pub struct BatchFilter {
    decompressor: Decompressor,
    out: Output,
}

#[derive(Default)]
struct Output {
    compressor: Compressor,
    kept: Vec<u8>,
    stamped: Vec<u8>,
}

/// A batch that has been decompressed.
pub struct OpenBatch<'a> {
    header: BatchHeader,
    plain: &'a [u8],
    out: &'a mut Output,
}

/// A summary of the records that are kept.
struct Kept {
    count: i32,
    max_timestamp: i64,
    has_tombstone: bool,
}

impl BatchFilter {
    /// Decompresses a batch, once for all that is then done with it.
    pub fn open<'a>(
        &'a mut self,
        header: &BatchHeader,
        body: &'a [u8],
    ) -> Result<OpenBatch<'a>, BatchError> {
        Ok(OpenBatch {
            header: *header,
            plain: self.decompressor.decompress(header.compression(), body)?,
            out: &mut self.out,
        })
    }

    /// A running total of decompression work, by which a caller can tell when to yield.
    pub fn bytes_inflated(&self) -> u64 {
        self.decompressor.bytes_inflated()
    }
}

impl<'a> OpenBatch<'a> {
    /// Ends after the first error.
    pub fn entries(&self) -> impl Iterator<Item = Result<Entry<'a>, BatchError>> + use<'a> {
        let append_time = self.header.append_time();
        Entries::new(&self.header, self.plain).map(move |entry| Ok(timed(entry?, append_time)))
    }

    /// Asks `keep` about each record, in order. What is left has the batch's offsets, leader epoch,
    /// producer, codec and timestamp type. If it has a tombstone or a marker and no delete horizon
    /// yet, it is stamped with `delete_horizon_ms`, which can make it larger than it was.
    pub fn retain(
        self,
        delete_horizon_ms: Option<i64>,
        keep: impl FnMut(&Entry<'_>) -> bool,
    ) -> Result<Retained<'a>, BatchError> {
        let OpenBatch { header, plain, out } = self;
        let codec = header.compression();
        let (kept, mut records) = select(&header, plain, &mut out.kept, keep)?;
        if kept.count == 0 {
            return Ok(Retained::Nothing);
        }
        let mut rewritten = header;
        let expires = kept.has_tombstone || header.is_control();
        let is_unstamped = expires && header.delete_horizon_ms().is_none();
        if let Some(horizon_ms) = delete_horizon_ms.filter(|_| is_unstamped) {
            out.stamped.clear();
            let shift = header.base_timestamp().wrapping_sub(horizon_ms);
            record::shift_timestamps(&mut out.stamped, records, shift);
            // Tombstones that stay are better than a batch that can no longer be read.
            if codec == Compression::None || out.stamped.len() <= INFLATED_BYTES_MAX {
                rewritten.set_delete_horizon(horizon_ms);
                records = &out.stamped;
            }
        }
        if kept.count == header.record_count() && rewritten == header {
            return Ok(Retained::Whole);
        }
        let body = out.compressor.compress(codec, records);
        rewritten.set_records(kept.count, kept.max_timestamp, body);
        Ok(Retained::Rewritten(rewritten, body))
    }
}

#[inline(always)]
fn timed(entry: Entry<'_>, append_time: Option<i64>) -> Entry<'_> {
    Entry {
        timestamp: append_time.unwrap_or(entry.timestamp),
        ..entry
    }
}

/// The bytes of the records to keep. Their deltas stay valid, so each run of them is one copy into
/// `out`, and a single run at the end is none.
fn select<'a>(
    header: &BatchHeader,
    plain: &'a [u8],
    out: &'a mut Vec<u8>,
    mut keep: impl FnMut(&Entry<'_>) -> bool,
) -> Result<(Kept, &'a [u8]), BatchError> {
    let mut kept = Kept {
        count: 0,
        max_timestamp: NO_TIMESTAMP,
        has_tombstone: false,
    };
    let (mut entries, append_time) = (Entries::new(header, plain), header.append_time());
    let mut run = 0..0;
    out.clear();
    while let Some(entry) = entries.next() {
        let entry = timed(entry?, append_time);
        let end = plain.len() - entries.unread_bytes();
        if keep(&entry) {
            kept.count += 1;
            kept.max_timestamp = kept.max_timestamp.max(entry.timestamp);
            kept.has_tombstone |= entry.is_tombstone;
            run.end = end;
        } else {
            out.extend_from_slice(&plain[run]);
            run = end..end;
        }
    }
    if out.is_empty() {
        return Ok((kept, &plain[run]));
    }
    out.extend_from_slice(&plain[run]);
    Ok((kept, out))
}
