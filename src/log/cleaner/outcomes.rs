//! Tells a pass which batches were aborted, from a stretch of the abort indexes at a time.

use std::io;
use std::ops::Range;

use crate::log::Log;
use crate::log::aborts::Abort;
use crate::records::BatchHeader;

const STRETCH_OFFSETS: i64 = 16 * 1024;

#[derive(Default)]
pub struct Outcomes {
    offsets: Range<i64>,
    /// By producer, and then in order.
    aborts: Vec<Abort>,
}

impl Outcomes {
    /// The aborted transaction that a batch or a marker belongs to.
    pub async fn abort_of(&mut self, log: &Log, batch: &BatchHeader) -> io::Result<Option<Abort>> {
        if !batch.is_transactional() {
            return Ok(None);
        }
        let (producer_id, offset) = (batch.producer_id(), batch.base_offset());
        let key = |abort: &Abort| (abort.producer_id, abort.marker_offset);
        if !self.offsets.contains(&offset) {
            self.offsets = offset..offset + STRETCH_OFFSETS;
            self.aborts = Box::pin(log.aborts_in(self.offsets.clone())).await?;
            self.aborts.sort_unstable_by_key(key);
        }
        let next = (self.aborts).partition_point(|abort| key(abort) < (producer_id, offset));
        let is_it =
            |abort: &Abort| abort.producer_id == producer_id && abort.first_offset <= offset;
        Ok(self.aborts.get(next).copied().filter(is_it))
    }
}
