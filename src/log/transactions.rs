//! A log's last stable offset, what `read_committed` consumers get, and its producers' upkeep.

use std::cell::Ref;
use std::io;

use super::aborts::Abort;
use super::index::Probe;
use super::progress::Mark;
use super::read::{Read, Until};
use super::segment::{FileKind, Segment};
use super::{Log, LogError, State};
use crate::protocol::AbortedTransaction;
use crate::records::{self, BatchHeader};
use crate::replica::{Decided, Producers};

const REPLAY_BYTES: usize = 256 * 1024;

/// Tells the producers, and the segment's abort index, of the batch that the segment gets next.
pub(super) fn apply(
    producers: &mut Producers,
    segment: &mut Segment,
    (header, body): (&BatchHeader, &[u8]),
    now_ms: i64,
) {
    if let Some(first_offset) = producers.apply(header, body, segment.summary.size, now_ms) {
        segment.note_abort(Abort {
            producer_id: header.producer_id(),
            first_offset,
            marker_offset: header.base_offset(),
        });
    }
}

impl State {
    /// The position means nothing at the log's start, which a transaction may lie below.
    pub(super) fn last_stable(&self) -> Mark {
        let committed = self.progress.committed();
        let Some(unstable) = self.producers.first_unstable(committed.offset) else {
            return committed;
        };
        let offset = unstable.offset.max(self.start_offset());
        committed.min(Mark {
            offset,
            segment: self.segment_base(offset),
            position: unstable.position,
        })
    }

    /// What will be decided once all that the log has now is synced.
    pub(super) fn decided_once_synced(&self) -> Decided {
        let committed = self.progress.committed().offset;
        let unstable = self.producers.first_unstable(committed);
        Decided {
            below: unstable.map_or(committed, |start| committed.min(start.offset)),
            markers_below: committed,
        }
    }
}

impl Log {
    /// Every transaction that starts below this has its marker below the high watermark.
    pub fn last_stable_offset(&self) -> i64 {
        self.state.borrow().last_stable().offset
    }

    /// Not to be held across a wait.
    pub fn producers(&self) -> Ref<'_, Producers> {
        Ref::map(self.state.borrow(), |state| &state.producers)
    }

    /// Forgets the producers that are in no transaction and have not written since `before_ms`.
    pub fn expire_producers(&self, before_ms: i64) {
        let committed = self.committed_offset();
        let producers = &mut self.state.borrow_mut().producers;
        producers.on_committed(committed);
        producers.expire(before_ms);
    }

    /// Like [`Log::read`] up to the last stable offset, with the aborted transactions among the records.
    pub async fn read_committed(&self, offset: i64, max_bytes: usize) -> Result<Read, LogError> {
        loop {
            let mut read = self.read_until(offset, max_bytes, Until::Stable).await?;
            let end = (read.next_offset).unwrap_or_else(|| self.last_stable_offset());
            if read.records.is_empty() || self.segments_aborting(&(offset..end)).is_empty() {
                return Ok(read);
            }
            let rewrites = self.rewrites();
            let aborts = Box::pin(async {
                let end = match read.next_offset {
                    Some(end) => end,
                    None => end.min(self.offset_past(offset, &read).await),
                };
                self.aborts_in(offset..end).await
            });
            let aborts = aborts.await;
            // Retention or compaction may have taken entries whose records have been read.
            self.check_holds(offset)?;
            if self.rewrites() == rewrites {
                let dir = &self.spec.dir;
                let mut aborts =
                    aborts.inspect_err(|error| tracing::error!("cannot read {dir:?}: {error}"))?;
                aborts.sort_unstable_by_key(|abort| abort.first_offset);
                let listed = aborts.iter().map(|abort| AbortedTransaction {
                    producer_id: abort.producer_id,
                    first_offset: abort.first_offset,
                });
                read.aborted = listed.collect();
                return Ok(read);
            }
        }
    }

    /// An offset a little above all in `read`, which began at `offset` and was cut short.
    async fn offset_past(&self, offset: i64, read: &Read) -> i64 {
        let end = read.position + read.records.len() as u32;
        let (segment_end, in_tail) = self.state_of(|state| {
            let segment = &state.segments[state.segment_index(offset)];
            let last = segment.tail.partition_point(|piece| piece.batch.end < end);
            let last = segment.tail.get(last);
            let in_tail = last.map(|piece| (piece.end_offset, piece.batch.start < end));
            (segment.end(), in_tail)
        });
        let bound = match in_tail {
            Some((end_offset, true)) => return end_offset,
            Some((end_offset, false)) => end_offset,
            None => segment_end.offset,
        };
        let (base_offset, kind) = (segment_end.segment, FileKind::OffsetIndex);
        let indexed = async {
            let before = self.index_floor(base_offset, kind, Probe::Value(end.into()));
            let next = Probe::After(before.await.ok()?);
            let entry = self.index_floor(base_offset, kind, next).await.ok()??;
            let header = self.indexed_header(base_offset, entry).await?;
            (entry.value >= end).then(|| header.base_offset())
        };
        indexed.await.unwrap_or(bound)
    }

    /// The producers' state at `offset`, made again from the log.
    pub(super) async fn replay_producers(&self, offset: i64) -> Result<Producers, LogError> {
        let mut next = self.first_offset();
        let mut producers = self.producers_before(next);
        while next < offset {
            let mut read = self.read_until(next, REPLAY_BYTES, Until::Settled).await?;
            let (bytes, from) = (read.records.load(self.io()).await?, next);
            let batches = records::batches(&bytes).map_while(Result::ok);
            for (header, body) in batches.take_while(|(header, _)| header.base_offset() < offset) {
                producers.apply(&header, body, read.position, self.io().wall_ms());
                read.position += header.size() as u32;
                next = header.last_offset() + 1;
            }
            if next <= from {
                return Err(io::Error::from(io::ErrorKind::InvalidData).into());
            }
            self.io().yield_now().await;
        }
        Ok(producers)
    }
}
