//! Reading batches from an offset on.

use std::ops::Range;

use bytes::Bytes;

use super::index::{Entry, Probe};
use super::progress::Mark;
use super::segment::{FileKind, Segment};
use super::{Log, LogError};
use crate::io::{Handle, OpenMode, Slice, Slices};
use crate::protocol::AbortedTransaction;
use crate::records::{BatchHeader, HEADER_BYTES};

/// How far a read may go.
#[derive(Clone, Copy)]
pub(super) enum Until {
    Stable,
    Committed,
    Settled,
}

/// Batches from the one that holds the offset asked for, or follows it. They are of one segment.
#[derive(Debug, Default)]
pub struct Read {
    /// The last batch may be cut short, as in Kafka.
    pub records: Slices,
    /// The first batch is always whole, even where it is over the limit.
    pub first_batch_bytes: usize,
    /// Where to go on reading, unless the limit cut this read short.
    pub next_offset: Option<i64>,
    /// Offsets may be missing before and between the batches.
    pub has_gaps: bool,
    /// Only [`Log::read_committed`] lists them.
    pub aborted: Vec<AbortedTransaction>,
    /// Where the first batch lies in its segment.
    pub(super) position: u32,
}

impl Log {
    fn limit(&self, until: Until) -> Mark {
        let state = self.state.borrow();
        match until {
            Until::Stable => state.last_stable(),
            Until::Committed => state.progress.committed(),
            Until::Settled => state.progress.settled(),
        }
    }

    /// Reads without waiting, which is possible at and near the end of the log.
    fn read_recent(
        &self,
        offset: i64,
        max_bytes: usize,
        until: Until,
    ) -> Option<Result<Read, LogError>> {
        if let Err(error) = self.check_reaches(offset, until) {
            return Some(Err(error));
        }
        let limit = self.limit(until);
        if offset >= limit.offset {
            return Some(Ok(Read {
                next_offset: Some(offset),
                ..Read::default()
            }));
        }
        let state = self.state.borrow();
        let segment = &state.segments[state.segment_index(offset)];
        let first = segment
            .tail
            .partition_point(|piece| piece.end_offset <= offset);
        let piece = segment.tail.get(first)?;
        // Only the tail's first batch can start above the offset. A piece begins with its base offset.
        if first == 0 && i64::from_be_bytes(*piece.bytes.first_chunk()?) > offset {
            return None;
        }
        Some(Ok(cut(
            segment,
            None,
            piece.batch.clone(),
            max_bytes,
            limit,
        )))
    }

    /// What consumers may see.
    pub fn read(
        &self,
        offset: i64,
        max_bytes: usize,
    ) -> impl Future<Output = Result<Read, LogError>> {
        self.read_until(offset, max_bytes, Until::Committed)
    }

    /// What followers may see. As a rule it ends with a whole batch, so that they can be sent the
    /// next read before they have answered this one.
    pub async fn read_settled(&self, offset: i64, max_bytes: usize) -> Result<Read, LogError> {
        let mut read = self.read_until(offset, max_bytes, Until::Settled).await?;
        self.drop_cut_batch(offset, &mut read).await;
        Ok(read)
    }

    /// Makes a read from `offset` end with a whole batch, if the start of the next can be found.
    pub async fn drop_cut_batch(&self, offset: i64, read: &mut Read) {
        let end = read.position + read.records.len() as u32;
        if read.next_offset.is_none()
            && let Some((position, next_offset)) = Box::pin(self.last_boundary(offset, end)).await
            && position > read.position
        {
            read.records.truncate((position - read.position) as usize);
            read.next_offset = Some(next_offset);
        }
    }

    /// The position and offset of a batch that starts at or shortly before `end`, in the segment
    /// that holds `offset`.
    async fn last_boundary(&self, offset: i64, end: u32) -> Option<(u32, i64)> {
        let rewrites = self.rewrites();
        let (base_offset, in_tail) = self.state_of(|state| {
            let segment = &state.segments[state.segment_index(offset)];
            let whole = segment.tail.partition_point(|piece| piece.batch.end <= end);
            let last = whole.checked_sub(1).map(|last| &segment.tail[last]);
            (
                segment.base_offset,
                last.map(|piece| (piece.batch.end, piece.end_offset)),
            )
        });
        if in_tail.is_some() {
            return in_tail;
        }
        let indexed =
            self.index_floor(base_offset, FileKind::OffsetIndex, Probe::Value(end.into()));
        let entry = indexed.await.ok()??;
        let header = self.indexed_header(base_offset, entry).await?;
        (self.rewrites() == rewrites).then_some((entry.value, header.base_offset()))
    }

    /// The header that an entry of the offset index points to, if the two agree.
    pub(super) async fn indexed_header(
        &self,
        base_offset: i64,
        entry: Entry,
    ) -> Option<BatchHeader> {
        let file = self
            .file(base_offset, FileKind::Log, OpenMode::Existing)
            .await
            .ok()?;
        let start = u64::from(entry.value);
        let bytes = self
            .io()
            .read(&file, start..start + HEADER_BYTES as u64)
            .await
            .ok()?;
        let header = BatchHeader::parse(&bytes).ok()?;
        (header.last_offset() == base_offset + entry.key).then_some(header)
    }

    pub(super) async fn read_until(
        &self,
        offset: i64,
        max_bytes: usize,
        until: Until,
    ) -> Result<Read, LogError> {
        loop {
            if let Some(read) = self.read_recent(offset, max_bytes, until) {
                return read;
            }
            let base_offset = self.state.borrow().segment_base(offset);
            let rewrites = self.rewrites();
            let found = Box::pin(self.seek(base_offset, offset)).await;
            // Retention, a deletion or a rewrite may have come in between, and would explain an error.
            self.check_reaches(offset, until)?;
            let state = self.state.borrow();
            if self.rewrites() == rewrites {
                let (file, batch) = found.inspect_err(|error| {
                    tracing::error!("cannot read {:?}: {error}", self.spec.dir)
                })?;
                let segment = &state.segments[state.segment_index(offset)];
                return Ok(cut(
                    segment,
                    Some(file),
                    batch,
                    max_bytes,
                    self.limit(until),
                ));
            }
        }
    }

    /// Like [`Log::read`], into one buffer.
    pub async fn read_bytes(&self, offset: i64, max_bytes: usize) -> Result<Bytes, LogError> {
        Ok(self
            .read(offset, max_bytes)
            .await?
            .records
            .load(self.io())
            .await?)
    }

    pub fn check_holds(&self, offset: i64) -> Result<(), LogError> {
        self.check_reaches(offset, Until::Committed)
    }

    /// Followers get deleted records too, so that their logs start with a whole batch.
    fn check_reaches(&self, offset: i64, until: Until) -> Result<(), LogError> {
        self.check_readable()?;
        let state = self.state.borrow();
        let start = match until {
            Until::Stable | Until::Committed => state.start_offset(),
            Until::Settled => state.first_offset(),
        };
        let holds = (start..=state.end().offset).contains(&offset);
        holds.then_some(()).ok_or(LogError::OffsetOutOfRange)
    }
}

/// The bytes from the batch at `first` up to `limit`. `file` is needed if that is below the tail.
fn cut(
    segment: &Segment,
    file: Option<Handle>,
    first: Range<u32>,
    max_bytes: usize,
    limit: Mark,
) -> Read {
    // By offset alone, since compaction moves the position at which a closed segment ends.
    let limit = match limit.offset < segment.summary.end_offset {
        true => limit,
        false => segment.end(),
    };
    let wanted = u64::from(first.start) + max_bytes.max(first.len()) as u64;
    let end = wanted.min(limit.position.into()) as u32;
    let mut records = Slices::default();
    let mut position = first.start;
    if let Some(file) = file {
        position = end.min(segment.stored.unwrap_or(0));
        records.push(Slice::File {
            file,
            range: first.start.into()..position.into(),
        });
    }
    segment
        .tail_spans(position..end)
        .for_each(|span| records.push(Slice::Memory(span)));
    Read {
        records,
        first_batch_bytes: first.len(),
        has_gaps: segment.summary.has_gaps,
        aborted: Vec::new(),
        position: first.start,
        next_offset: (end == limit.position).then_some(limit.offset),
    }
}
