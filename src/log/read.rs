//! Reading committed batches from an offset on.

use std::ops::Range;

use bytes::Bytes;

use super::segment::Segment;
use super::{Log, LogError};
use crate::io::{Handle, Slice, Slices};

/// Committed batches, from the one that holds the offset asked for. They are of one segment.
#[derive(Debug, Default)]
pub struct Read {
    /// The last batch may be cut short, as in Kafka.
    pub records: Slices,
    /// The first batch is always whole, even where it is over the limit.
    pub first_batch_bytes: usize,
    /// Where to go on reading, unless the limit cut this read short.
    pub next_offset: Option<i64>,
}

impl Log {
    /// Reads without waiting, which is possible at and near the end of the log.
    fn read_recent(&self, offset: i64, max_bytes: usize) -> Option<Result<Read, LogError>> {
        if let Err(error) = self.check_holds(offset) {
            return Some(Err(error));
        }
        if offset >= self.committed_offset() {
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
        Some(Ok(self.cut(segment, None, piece.batch.clone(), max_bytes)))
    }

    pub async fn read(&self, offset: i64, max_bytes: usize) -> Result<Read, LogError> {
        if let Some(read) = self.read_recent(offset, max_bytes) {
            return read;
        }
        let base_offset = {
            let state = self.state.borrow();
            state.segments[state.segment_index(offset)].base_offset
        };
        let found = self.seek(base_offset, offset).await;
        // Retention or a deletion may have come in between, and would explain an error.
        self.check_holds(offset)?;
        let (file, batch) = found
            .inspect_err(|error| tracing::error!("cannot read {:?}: {error}", self.spec.dir))?;
        let state = self.state.borrow();
        Ok(self.cut(
            &state.segments[state.segment_index(offset)],
            Some(file),
            batch,
            max_bytes,
        ))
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
        self.check_readable()?;
        let state = self.state.borrow();
        let holds = (state.start_offset()..=state.end().offset).contains(&offset);
        holds.then_some(()).ok_or(LogError::OffsetOutOfRange)
    }

    /// The committed bytes from the batch at `first` on. `file` is needed if that is below the tail.
    fn cut(
        &self,
        segment: &Segment,
        file: Option<Handle>,
        first: Range<u32>,
        max_bytes: usize,
    ) -> Read {
        let limit = self.state.borrow().progress.committed().min(segment.end());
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
            next_offset: (end == limit.position).then_some(limit.offset),
        }
    }
}
