//! Finds a record by time.

use std::ops::Range;

use super::index::Probe;
use super::read::Until;
use super::seek::damaged;
use super::segment::{FileKind, Segment, max_timestamp};
use super::{Log, LogError};
use crate::records::{self, BatchHeader, Decoder, NO_TIMESTAMP};

const BLOCK_BYTES: usize = 64 * 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TimedOffset {
    pub offset: i64,
    pub timestamp: i64,
    pub leader_epoch: i32,
}

impl Log {
    /// The first committed record whose timestamp is at least `timestamp`.
    pub async fn first_at_or_after(&self, timestamp: i64) -> Result<Option<TimedOffset>, LogError> {
        let mut from = 0;
        loop {
            self.check_readable()?;
            from = from.max(self.start_offset());
            let reaches = |segment: &&Segment| {
                let summary = &segment.summary;
                summary.end_offset > from.max(segment.base_offset)
                    && summary.max_timestamp >= timestamp
            };
            let found = self
                .state
                .borrow()
                .segments
                .iter()
                .find(reaches)
                .map(Segment::end);
            let Some(end) = found else {
                return Ok(None);
            };
            let rewrites = self.rewrites();
            let search = async {
                let start = self.search_start(end.segment, timestamp).await?;
                let offsets = start.max(from)..end.offset;
                let first = offsets.start;
                self.find_in_batches(offsets, |header, body| {
                    if header.max_timestamp() < timestamp {
                        return Ok(None);
                    }
                    find_record(header, body, |it| {
                        it.offset >= first && it.timestamp >= timestamp
                    })
                })
                .await
            };
            match search.await {
                Err(_) if from < self.start_offset() || self.rewrites() != rewrites => {}
                // Its only such records have been deleted.
                Ok(None) => from = end.offset,
                result => return result,
            }
        }
    }

    /// The first record that has the log's largest timestamp.
    pub async fn first_with_max_timestamp(&self) -> Result<Option<TimedOffset>, LogError> {
        let largest_from = |offset| {
            let segments = &self.state.borrow().segments;
            let later = segments.iter().filter(|it| it.base_offset >= offset);
            let timestamps = later.map(|segment| segment.summary.max_timestamp);
            timestamps.fold(NO_TIMESTAMP, i64::max)
        };
        let found = self.first_at_or_after(largest_from(0).max(0)).await?;
        let start = self.start_offset();
        if found.is_some() || start == self.first_offset() {
            return Ok(found);
        }
        // It was among the deleted records, so what is left of their segment has to be read.
        let end = self.state_of(|state| state.segments[state.segment_index(start)].end());
        let mut largest = largest_from(start).max(0);
        let note = |header: &BatchHeader, body: &[u8]| {
            if header.base_offset() >= start {
                largest = largest.max(max_timestamp(header));
                return Ok(None);
            }
            find_record(header, body, |record| {
                if record.offset >= start {
                    largest = largest.max(record.timestamp);
                }
                false
            })
        };
        self.find_in_batches(start..end.offset, note).await?;
        self.first_at_or_after(largest).await
    }

    /// An offset of the segment below which every record is older than `timestamp`.
    async fn search_start(&self, base_offset: i64, mut timestamp: i64) -> Result<i64, LogError> {
        let rewrites = self.rewrites();
        while let Some(entry) = self
            .index_floor(base_offset, FileKind::TimeIndex, Probe::Key(timestamp))
            .await?
        {
            let offset = base_offset + i64::from(entry.value);
            match self.header_at(offset, Until::Settled).await {
                Ok(Some((header, _)))
                    if (header.last_offset(), header.max_timestamp()) == (offset, entry.key) =>
                {
                    return Ok(header.base_offset());
                }
                // It is not settled yet.
                Ok(None) if entry.key > 0 => timestamp = entry.key - 1,
                Ok(None) => break,
                _ => {
                    self.warn_of_index(base_offset, FileKind::TimeIndex, rewrites);
                    break;
                }
            }
        }
        Ok(base_offset)
    }

    /// Shows `find` the committed batches of `offsets` until it gives a record.
    async fn find_in_batches(
        &self,
        offsets: Range<i64>,
        mut find: impl FnMut(&BatchHeader, &[u8]) -> Result<Option<TimedOffset>, LogError>,
    ) -> Result<Option<TimedOffset>, LogError> {
        let mut offset = offsets.start;
        while offset < offsets.end.min(self.committed_offset()) {
            let bytes = self.read_bytes(offset, BLOCK_BYTES).await?;
            for batch in records::batches(&bytes) {
                let (header, body) = batch.map_err(damaged)?;
                if let Some(found) = find(&header, body)? {
                    return Ok(Some(found));
                }
                offset = offset.max(header.last_offset() + 1);
            }
            self.io().yield_now().await;
        }
        Ok(None)
    }
}

pub(super) fn find_record(
    header: &BatchHeader,
    body: &[u8],
    mut is_wanted: impl FnMut(&TimedOffset) -> bool,
) -> Result<Option<TimedOffset>, LogError> {
    for record in Decoder::new().records(header, body).map_err(damaged)? {
        let record = record.map_err(damaged)?;
        let timed = TimedOffset {
            offset: record.offset,
            timestamp: record.timestamp,
            leader_epoch: header.leader_epoch(),
        };
        if is_wanted(&timed) {
            return Ok(Some(timed));
        }
    }
    Ok(None)
}
