//! Finds a batch by offset.
//!
//! Index files have no checksum, so an entry is believed only if the batch that it points to agrees.

use std::io;
use std::ops::Range;

use super::index::{Entry, Lookup, Probe};
use super::read::Until;
use super::segment::FileKind;
use super::{Log, LogError};
use crate::io::{Handle, OpenMode};
use crate::records::{BatchHeader, HEADER_BYTES};

/// With the default index interval, one read of this size reaches the batch that is looked for.
const SEEK_BLOCK_BYTES: u32 = 4096 + 256;
const SEEK_BLOCKS_PER_TURN: usize = 256;

pub fn damaged(what: impl std::fmt::Display) -> io::Error {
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

    /// `rewrites` is from before the look-up. If it has changed, the index may have been another file's.
    pub(super) fn warn_of_index(&self, base_offset: i64, kind: FileKind, rewrites: u64) {
        if self.rewrites() == rewrites && !self.has_warned_of_index.replace(true) {
            let path = self.path(base_offset, kind);
            tracing::warn!(
                "{path:?} is damaged, which slows reads. Remove it while the broker is stopped, and it is rebuilt"
            );
        }
    }

    /// Finds the batch that holds or follows `offset`, which is wholly in the segment's file.
    pub(super) async fn seek(
        &self,
        base_offset: i64,
        offset: i64,
    ) -> io::Result<(Handle, Range<u32>)> {
        let rewrites = self.rewrites();
        let (stored, has_gaps) = self.with_segment(base_offset, |segment| {
            (segment.tail_position(), segment.summary.has_gaps)
        });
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
                .walk(&file, entry.value..stored, is_indexed, offset, has_gaps)
                .await
            {
                return Ok((file, batch));
            }
        }
        let batch = self
            .walk(&file, 0..stored, |_| true, offset, has_gaps)
            .await?;
        if indexed.is_some() {
            self.warn_of_index(base_offset, FileKind::OffsetIndex, rewrites);
        }
        Ok((file, batch))
    }

    /// Steps through the batches in `range` of a file until one reaches `offset`.
    async fn walk(
        &self,
        file: &Handle,
        range: Range<u32>,
        may_be_first: impl Fn(&BatchHeader) -> bool,
        offset: i64,
        has_gaps: bool,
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
                if (header.base_offset() > offset && !has_gaps)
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
}
