//! A segment that compaction is making. While it only repeats its first input, nothing is written.

use std::io;
use std::path::PathBuf;
use std::rc::Rc;

use bytes::{Bytes, BytesMut};

use super::Halt;
use super::pass::Input;
use super::swap::{Swap, staged_name};
use crate::io::{Handle, OpenMode};
use crate::log::Log;
use crate::log::aborts::Abort;
use crate::log::segment::{FileKind, Segment};
use crate::records::BatchHeader;

/// Aligned writes of this size cost the kernel least, and do not hold the core for long.
const WRITE_BYTES: usize = 256 * 1024;
/// Unsynced data would be flushed all at once, and other logs' syncs would wait for that.
const SYNC_BYTES: u64 = 32 * 1024 * 1024;
/// The indexes stay in memory until the segment is done.
const INDEX_INTERVAL_BYTES_MIN: u64 = 1024;

pub struct Output<'a> {
    log: &'a Rc<Log>,
    first: Input,
    rewrites: u64,
    token: u64,
    index_interval_bytes: u64,
    /// Of the disk.
    kept_free_bytes: u64,
    segment: Segment,
    /// The base offsets of its inputs.
    replaced: Vec<i64>,
    /// The first input's file, for as long as all that is kept is where it was in that.
    repeated: Option<Handle>,
    file: Option<Handle>,
    written: u64,
    unwritten: BytesMut,
    /// The last batch, if that was dropped, and its position if it was empty already.
    dropped: Option<(BatchHeader, Option<u64>)>,
}

impl<'a> Output<'a> {
    pub fn new(log: &'a Rc<Log>, first: Input, rewrites: u64) -> Output<'a> {
        let mut segment = Segment::new(first.base_offset, first.summary.created_ms);
        segment.summary.modified_ms = first.newest_ms;
        Output {
            log,
            first,
            rewrites,
            token: log.io().random() as u64 | 1,
            index_interval_bytes: (log.config().index_interval_bytes).max(INDEX_INTERVAL_BYTES_MIN),
            kept_free_bytes: log.disk.kept_from_compaction(),
            segment,
            replaced: Vec::new(),
            repeated: None,
            file: None,
            written: 0,
            unwritten: BytesMut::new(),
            dropped: None,
        }
    }

    pub fn base_offset(&self) -> i64 {
        self.first.base_offset
    }

    /// Whether the segment that follows could be merged in, even if all of it were kept.
    pub fn has_room_for(&self, next: &Input) -> bool {
        let (config, disk) = (self.log.config(), &self.log.disk);
        let size = u64::from(self.segment.summary.size) + u64::from(next.summary.size);
        // Retention goes by a segment's newest record, so merging must not put it off for ever.
        let delays_retention = config.deletes
            && config.retention_ms.is_some()
            && next.newest_ms.saturating_sub(self.segment.oldest_ms()) > config.segment_ms;
        size <= config.segment_bytes
            && next.summary.end_offset - self.base_offset() <= i32::MAX.into()
            && self.base_offset() >= self.log.first_offset()
            && !delays_retention
            && size - self.written <= disk.room_above(disk.kept_for_producers())
    }

    pub async fn start_input(&mut self, input: &Input, file: &Handle) -> Result<(), Halt> {
        if self.replaced.is_empty() {
            self.repeated = Some(file.clone());
        } else {
            self.diverge().await?;
        }
        self.replaced.push(input.base_offset);
        self.segment.summary.modified_ms = self.segment.summary.modified_ms.max(input.newest_ms);
        Ok(())
    }

    /// `position` is the batch's in its input, if it is unchanged.
    pub async fn keep(
        &mut self,
        header: &BatchHeader,
        body: &[u8],
        position: Option<u64>,
        has_tombstone: bool,
    ) -> Result<(), Halt> {
        if self.repeated.is_some() && position != Some(self.segment.summary.size.into()) {
            self.diverge().await?;
        }
        if !self.segment.can_index(header) {
            return Err(io::Error::other("a segment would grow past 2 GiB").into());
        }
        self.dropped = None;
        let modified_ms = self.segment.summary.modified_ms;
        (self.segment).add(header, self.index_interval_bytes, modified_ms);
        if has_tombstone {
            self.segment.note_tombstones(header);
        }
        if self.repeated.is_none() {
            self.unwritten.extend_from_slice(header.as_bytes());
            self.unwritten.extend_from_slice(body);
            self.write_blocks().await?;
        }
        Ok(())
    }

    pub fn note_abort(&mut self, abort: Abort) {
        self.segment.note_abort(abort);
    }

    pub fn drop_batch(&mut self, header: &BatchHeader, position: Option<u64>) {
        self.dropped = Some((*header, position.filter(|_| header.record_count() == 0)));
    }

    /// Keeps the header of the last batch, if that was dropped.
    pub async fn keep_dropped(&mut self) -> Result<(), Halt> {
        match self.dropped {
            Some((header, position)) => self.keep(&header.emptied(), &[], position, false).await,
            None => Ok(()),
        }
    }

    /// Puts it in the place of its inputs. False if that changed no file.
    pub async fn finish(&mut self) -> Result<bool, Halt> {
        self.keep_dropped().await?;
        let (log, base_offset) = (self.log, self.base_offset());
        if self.repeated.is_some() {
            if log.rewrites() == self.rewrites
                && let Some(segment) = log.state.borrow_mut().segment(base_offset)
            {
                segment.summary.tombstones = self.segment.summary.tombstones;
            }
            return Ok(false);
        }
        let rest = self.unwritten.split().freeze();
        let file = self.write(rest).await?;
        log.io().sync(file).await?;
        let mut segment = std::mem::replace(&mut self.segment, Segment::new(base_offset, 0));
        segment.index_max_timestamp();
        for kind in segment.index_kinds() {
            let (_, entries) = segment.index(kind).pending();
            segment.index(kind).on_stored(entries.len());
            let file = log.io().write_file(&self.path(kind), entries).await?;
            log.io().sync(file).await?;
        }
        segment.stored = Some(segment.summary.size);
        (segment.checkpointed, segment.checkpointed_size) = (true, segment.summary.size);
        let swap = Swap {
            token: self.token,
            segment,
            replaced: std::mem::take(&mut self.replaced),
            rewrites: self.rewrites,
        };
        if log.swap_in(swap).await {
            return Ok(true);
        } else if log.first_offset() <= base_offset {
            return Err(Halt::Outdated);
        }
        self.discard().await;
        Ok(false)
    }

    /// What is left over is removed at the next start. A log that has failed may need the files then.
    pub async fn discard(&self) {
        if let Some(file) = &self.file
            && self.log.check_readable().is_ok()
        {
            // Closing frees the space only later, and the next pass would take the disk for full.
            self.log.io().driver().truncate(file, 0).await.ok();
            for kind in FileKind::ALL {
                self.log.io().unlink(&self.path(kind)).await.ok();
            }
        }
    }

    fn path(&self, kind: FileKind) -> PathBuf {
        let name = staged_name(self.base_offset(), kind, self.token);
        self.log.spec.dir.join(name)
    }

    /// Copies what has been kept so far.
    async fn diverge(&mut self) -> Result<(), Halt> {
        let Some(input) = self.repeated.take() else {
            return Ok(());
        };
        let size = u64::from(self.segment.summary.size);
        for start in (0..size).step_by(WRITE_BYTES) {
            let range = start..size.min(start + WRITE_BYTES as u64);
            let buffer = std::mem::take(&mut self.unwritten);
            self.unwritten = self.log.io().read_into(&input, range, buffer).await?;
            self.write_blocks().await?;
        }
        Ok(())
    }

    async fn write_blocks(&mut self) -> Result<(), Halt> {
        while self.unwritten.len() >= WRITE_BYTES {
            let block = self.unwritten.split_to(WRITE_BYTES).freeze();
            let file = Box::pin(self.write(block)).await?;
            if self.written.is_multiple_of(SYNC_BYTES) {
                self.log.io().sync(file).await?;
            }
        }
        Ok(())
    }

    async fn write(&mut self, bytes: Bytes) -> Result<Handle, Halt> {
        let (log, len) = (self.log, bytes.len() as u64);
        if !log.may_compact() {
            return Err(Halt::Outdated);
        } else if log.disk.room_above(self.kept_free_bytes) < len {
            return Err(io::Error::from_raw_os_error(libc::ENOSPC).into());
        }
        let file = match self.file.clone() {
            Some(file) => file,
            None => (log.io().open(&self.path(FileKind::Log), OpenMode::Replace)).await?,
        };
        self.file = Some(file.clone());
        (log.io().write(&file, self.written, vec![bytes.into()])).await?;
        self.written += len;
        Ok(file)
    }
}
