//! Reading by offset and by time.

use std::io;
use std::ops::Range;

use bytes::Bytes;

use super::index::Lookup;
use super::segment::{FileKind, Segment};
use super::{Log, LogError};
use crate::io::{Handle, OpenMode, Slice, Slices};
use crate::records::{self, BatchHeader, Decoder, HEADER_BYTES, NO_TIMESTAMP};

/// With the default index interval, one read of this size reaches the batch that is looked for.
const SEEK_BLOCK_BYTES: u32 = 4096 + 256;
const SEARCH_BLOCK_BYTES: usize = 64 * 1024;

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

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TimedOffset {
    pub offset: i64,
    pub timestamp: i64,
    pub leader_epoch: i32,
}

fn damaged(what: impl std::fmt::Display) -> io::Error {
    io::Error::new(
        io::ErrorKind::InvalidData,
        format!("a segment or its index is damaged: {what}"),
    )
}

impl Log {
    /// Reads without waiting, which is possible at and near the end of the log.
    pub fn read_recent(&self, offset: i64, max_bytes: usize) -> Option<Result<Read, LogError>> {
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

    /// The value of the last entry at or below `key` in one of a segment's indexes.
    async fn index_floor(
        &self,
        base_offset: i64,
        kind: FileKind,
        key: i64,
    ) -> io::Result<Option<u32>> {
        let lookup = self
            .state
            .borrow_mut()
            .segment(base_offset)
            .map(|segment| segment.index(kind).floor(key));
        match lookup.ok_or(io::ErrorKind::NotFound)? {
            Lookup::Found(value) => Ok(value),
            Lookup::InFile(search) => {
                search
                    .run(
                        self.io(),
                        &self.file(base_offset, kind, OpenMode::Existing).await?,
                    )
                    .await
            }
        }
    }

    /// Finds the batch that holds `offset`, which is wholly in the segment's file.
    async fn seek(&self, base_offset: i64, offset: i64) -> io::Result<(Handle, Range<u32>)> {
        let stored = self.with_segment(base_offset, |segment| segment.tail_position());
        let indexed = self
            .index_floor(base_offset, FileKind::OffsetIndex, offset - base_offset)
            .await?;
        let file = self
            .file(base_offset, FileKind::Log, OpenMode::Existing)
            .await?;
        let mut position = indexed.unwrap_or(0);
        while position.saturating_add(HEADER_BYTES as u32) <= stored {
            let (start, end) = (position, stored.min(position + SEEK_BLOCK_BYTES));
            let block = self.io().read(&file, start.into()..end.into()).await?;
            while position.saturating_add(HEADER_BYTES as u32) <= end {
                let header =
                    BatchHeader::parse(&block[(position - start) as usize..]).map_err(damaged)?;
                let batch = position..position.saturating_add(header.size() as u32);
                if header.base_offset() > offset || batch.end > stored {
                    return Err(damaged(format_args!(
                        "the batch at position {position} does not belong there"
                    )));
                }
                if header.last_offset() >= offset {
                    return Ok((file, batch));
                }
                position = batch.end;
            }
        }
        Err(damaged(format_args!("offset {offset} is missing")))
    }

    /// The first committed record whose timestamp is at least `timestamp`.
    pub async fn first_at_or_after(&self, timestamp: i64) -> Result<Option<TimedOffset>, LogError> {
        loop {
            self.check_readable()?;
            let reaches = |segment: &&Segment| {
                segment.summary.size > 0 && segment.summary.max_timestamp >= timestamp
            };
            let Some(base_offset) = self
                .state
                .borrow()
                .segments
                .iter()
                .find(reaches)
                .map(|segment| segment.base_offset)
            else {
                return Ok(None);
            };
            match self.search_segment(base_offset, timestamp).await {
                Err(_) if base_offset < self.start_offset() => {}
                result => return result,
            }
        }
    }

    /// The leader epoch of the first committed batch.
    pub async fn first_epoch(&self) -> Result<Option<i32>, LogError> {
        loop {
            let mut records = match self.read(self.start_offset(), 0).await {
                // Retention moved the start meanwhile.
                Err(LogError::OffsetOutOfRange) => continue,
                read => read?.records,
            };
            records.truncate(HEADER_BYTES);
            let header = BatchHeader::parse(&records.load(self.io()).await?);
            return Ok(header.ok().map(|header| header.leader_epoch()));
        }
    }

    /// The first record that has the log's largest timestamp.
    pub async fn first_with_max_timestamp(&self) -> Result<Option<TimedOffset>, LogError> {
        self.check_readable()?;
        let largest = self
            .state
            .borrow()
            .segments
            .iter()
            .map(|segment| segment.summary.max_timestamp)
            .max();
        match largest.filter(|largest| *largest > NO_TIMESTAMP) {
            Some(timestamp) => self.first_at_or_after(timestamp).await,
            None => Ok(None),
        }
    }

    async fn search_segment(
        &self,
        base_offset: i64,
        timestamp: i64,
    ) -> Result<Option<TimedOffset>, LogError> {
        let indexed = self
            .index_floor(base_offset, FileKind::TimeIndex, timestamp)
            .await?;
        let mut offset = base_offset + i64::from(indexed.unwrap_or(0));
        while offset < self.committed_offset() {
            let bytes = self.read_bytes(offset, SEARCH_BLOCK_BYTES).await?;
            for batch in records::batches(&bytes) {
                let (header, body) = batch.map_err(damaged)?;
                if header.max_timestamp() >= timestamp {
                    for record in Decoder::new().records(&header, body).map_err(damaged)? {
                        let record = record.map_err(damaged)?;
                        if record.timestamp >= timestamp {
                            let leader_epoch = header.leader_epoch();
                            return Ok(Some(TimedOffset {
                                offset: record.offset,
                                timestamp: record.timestamp,
                                leader_epoch,
                            }));
                        }
                    }
                }
                offset = offset.max(header.last_offset() + 1);
            }
            self.io().yield_now().await;
        }
        Ok(None)
    }
}
