//! Finds a batch by offset and a record by time.
//!
//! Index files have no checksum, so an entry is believed only if the batch that it points to agrees.

use std::io;
use std::ops::Range;

use super::index::{Entry, Lookup, Probe};
use super::read::Until;
use super::segment::{FileKind, Segment};
use super::{Log, LogError};
use crate::io::{Handle, OpenMode};
use crate::records::{self, BatchHeader, Decoder, HEADER_BYTES, NO_TIMESTAMP};

/// With the default index interval, one read of this size reaches the batch that is looked for.
const SEEK_BLOCK_BYTES: u32 = 4096 + 256;
const SEEK_BLOCKS_PER_TURN: usize = 256;
const SEARCH_BLOCK_BYTES: usize = 64 * 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TimedOffset {
    pub offset: i64,
    pub timestamp: i64,
    pub leader_epoch: i32,
}

fn damaged(what: impl std::fmt::Display) -> io::Error {
    io::Error::new(
        io::ErrorKind::InvalidData,
        format!("a segment is damaged: {what}"),
    )
}

impl Log {
    /// Looks up an entry in one of a segment's indexes.
    pub(super) async fn index_floor(
        &self,
        base_offset: i64,
        kind: FileKind,
        probe: Probe,
    ) -> io::Result<Option<Entry>> {
        let lookup = self
            .state
            .borrow_mut()
            .segment(base_offset)
            .map(|segment| segment.index(kind).floor(probe));
        match lookup.ok_or(io::ErrorKind::NotFound)? {
            Lookup::Found(entry) => Ok(entry),
            Lookup::InFile(search) => {
                let file = self.file(base_offset, kind, OpenMode::Existing).await?;
                search.run(self.io(), &file).await
            }
        }
    }

    fn warn_of_index(&self, base_offset: i64, kind: FileKind) {
        if !self.has_warned_of_index.replace(true) {
            let path = self.path(base_offset, kind);
            tracing::warn!(
                "{path:?} is damaged, which slows reads. Remove it while the broker is stopped, and it is rebuilt"
            );
        }
    }

    /// Finds the batch that holds `offset`, which is wholly in the segment's file.
    pub(super) async fn seek(
        &self,
        base_offset: i64,
        offset: i64,
    ) -> io::Result<(Handle, Range<u32>)> {
        let stored = self.with_segment(base_offset, |segment| segment.tail_position());
        let indexed = self
            .index_floor(
                base_offset,
                FileKind::OffsetIndex,
                Probe::Key(offset - base_offset),
            )
            .await?;
        let file = self
            .file(base_offset, FileKind::Log, OpenMode::Existing)
            .await?;
        if let Some(entry) = indexed {
            let is_indexed = |first: &BatchHeader| first.last_offset() == base_offset + entry.key;
            if let Ok(batch) = self
                .walk(&file, entry.value..stored, is_indexed, offset)
                .await
            {
                return Ok((file, batch));
            }
        }
        let batch = self.walk(&file, 0..stored, |_| true, offset).await?;
        if indexed.is_some() {
            self.warn_of_index(base_offset, FileKind::OffsetIndex);
        }
        Ok((file, batch))
    }

    /// Steps through the batches in `range` of a file until one holds `offset`.
    async fn walk(
        &self,
        file: &Handle,
        range: Range<u32>,
        may_be_first: impl Fn(&BatchHeader) -> bool,
        offset: i64,
    ) -> io::Result<Range<u32>> {
        let has_header =
            |position: u32, end: u32| position.saturating_add(HEADER_BYTES as u32) <= end;
        let (mut position, mut blocks) = (range.start, 0);
        while has_header(position, range.end) {
            let (start, end) = (position, range.end.min(position + SEEK_BLOCK_BYTES));
            let block = self.io().read(file, start.into()..end.into()).await?;
            while has_header(position, end) {
                let header =
                    BatchHeader::parse(&block[(position - start) as usize..]).map_err(damaged)?;
                let batch = position..position.saturating_add(header.size() as u32);
                if header.base_offset() > offset
                    || batch.end > range.end
                    || (position == range.start && !may_be_first(&header))
                {
                    return Err(damaged(format_args!(
                        "the batch at position {position} does not belong there"
                    )));
                }
                if header.last_offset() >= offset {
                    return Ok(batch);
                }
                position = batch.end;
            }
            blocks += 1;
            if blocks % SEEK_BLOCKS_PER_TURN == 0 {
                self.io().yield_now().await;
            }
        }
        Err(damaged(format_args!("offset {offset} is missing")))
    }

    /// The header of the batch that holds `offset`, and its position in its segment.
    pub(super) async fn header_at(
        &self,
        offset: i64,
        until: Until,
    ) -> Result<Option<(BatchHeader, u32)>, LogError> {
        let mut read = self.read_until(offset, 0, until).await?;
        read.records.truncate(HEADER_BYTES);
        let header = BatchHeader::parse(&read.records.load(self.io()).await?);
        Ok(header.ok().map(|header| (header, read.position)))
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

    /// An offset of the segment below which every record is older than `timestamp`.
    async fn search_start(&self, base_offset: i64, mut timestamp: i64) -> Result<i64, LogError> {
        while let Some(entry) = self
            .index_floor(base_offset, FileKind::TimeIndex, Probe::Key(timestamp))
            .await?
        {
            let offset = base_offset + i64::from(entry.value);
            match self.header_at(offset, Until::Committed).await {
                Ok(Some((header, _)))
                    if (header.last_offset(), header.max_timestamp()) == (offset, entry.key) =>
                {
                    return Ok(offset);
                }
                // It is not committed yet.
                Ok(None) if entry.key > 0 => timestamp = entry.key - 1,
                Ok(None) => break,
                _ => {
                    self.warn_of_index(base_offset, FileKind::TimeIndex);
                    break;
                }
            }
        }
        Ok(base_offset)
    }

    async fn search_segment(
        &self,
        base_offset: i64,
        timestamp: i64,
    ) -> Result<Option<TimedOffset>, LogError> {
        let mut offset = self.search_start(base_offset, timestamp).await?;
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
