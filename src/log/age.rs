//! How old the next record is that a consumer would get.

use super::read::Until;
use super::search::find_record;
use super::seek::damaged;
use super::{Log, LogError};
use crate::records::{self, BatchHeader};

/// Where a batch's records are this close in time, its header answers for all of them.
const PRECISION_MS: i64 = 100;
/// Markers and emptied batches that are stepped over. Past this, the last stands in for a record.
const BATCHES_MAX: usize = 64;

impl Log {
    /// The timestamp of the first committed record at or after `offset`, if there is one.
    pub async fn timestamp_from(&self, mut offset: i64) -> Result<Option<i64>, LogError> {
        let mut timestamp = None;
        for _ in 0..BATCHES_MAX {
            let Some((header, _)) = self.header_at(offset, Until::Committed).await? else {
                return Ok(None);
            };
            if !header.is_control()
                && let Some(found) = self.timestamp_in(&header, offset).await?
            {
                return Ok(Some(found));
            }
            offset = offset.max(header.last_offset()) + 1;
            timestamp = Some(header.max_timestamp());
        }
        Ok(timestamp)
    }

    async fn timestamp_in(
        &self,
        header: &BatchHeader,
        offset: i64,
    ) -> Result<Option<i64>, LogError> {
        // Compaction takes records out, and may keep another time in place of the first one's.
        let is_whole = header.delete_horizon_ms().is_none()
            && i64::from(header.record_count()) == header.last_offset() - header.base_offset() + 1;
        let first = header.append_time().unwrap_or(header.base_timestamp());
        let is_brief = header.max_timestamp().saturating_sub(first) <= PRECISION_MS;
        if is_whole && (offset <= header.base_offset() || is_brief) {
            return Ok(Some(first));
        }
        let bytes = self.read_bytes(offset, 0).await?;
        // Inflating a batch can take tens of milliseconds, which no client should wait for.
        let find = move || {
            let Some(batch) = records::batches(&bytes).next() else {
                return Ok(None);
            };
            let (header, body) = batch.map_err(damaged)?;
            find_record(&header, body, |record| record.offset >= offset)
        };
        let found = self.io().compute(find).await?;
        Ok(found.map(|record| record.timestamp))
    }
}
