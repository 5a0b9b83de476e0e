//! Opens a log after a stop or a crash.
//!
//! What the checkpoint describes is trusted. Every batch after that is checked, the log is cut at
//! the first that is torn or out of place, and the journal's entries carry it on from there.

use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::path::Path;
use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::checkpoint::{self, Checkpoint};
use super::cleaner::{MARKER_FILE_NAME, finish_swap};
use super::progress::{Mark, Progress};
use super::scanner::Scanner;
use super::segment::{FileKind, Segment};
use super::upkeep::Chore;
use super::{JournalEntry, Log, LogSpec, State, Storage, transactions};
use crate::io::{Handle, Io, Op, OpenMode};
use crate::records::{BatchHeader, HEADER_BYTES};
use crate::replica::{Epochs, Producers};

#[derive(Debug, thiserror::Error)]
pub enum RecoveryError {
    #[error("it was written in format version {version} by a newer Tailrace")]
    NewerFormat { version: u32 },
    #[error("its header is damaged. Removing the file loses the records that only it holds")]
    DamagedJournal,
    #[error(
        "segment {0} is missing or damaged, though it was safely on the disk. Restore it, or remove \
         the `checkpoint` file beside it to keep only the records before the damage"
    )]
    LostData(String),
    #[error("the records in the journal could not be stored. Free some space if the disk is full")]
    NotStored,
    #[error(transparent)]
    Io(#[from] io::Error),
}

impl Log {
    /// `has_dir` says whether the log's directory exists. Once this returns, `entries` are safe
    /// without the journal.
    pub async fn recover(
        storage: &Rc<Storage>,
        spec: LogSpec,
        has_dir: bool,
        entries: Vec<JournalEntry>,
    ) -> Result<Rc<Log>, RecoveryError> {
        let state = match has_dir {
            true => Recovery::recover(&storage.io, &spec).await?,
            false => State::empty(0, storage.io.wall_ms(), 0),
        };
        let log = Log::new(storage, spec, state);
        log.replay(entries);
        let end_offset = || log.log_end().offset;
        let is_synced = || log.state.borrow().progress.synced() >= end_offset();
        if end_offset() > 0 && !log.store_all().await {
            return Err(RecoveryError::NotStored);
        }
        if log.config().has_flush_policy() && !is_synced() {
            log.finish(Chore::Sync).await;
            if !is_synced() {
                return Err(RecoveryError::NotStored);
            }
        }
        Ok(log)
    }
}

struct Recovery<'a> {
    io: &'a Io,
    spec: &'a LogSpec,
    /// The sizes of the segment files by base offset, and of the indexes.
    logs: BTreeMap<i64, u64>,
    indexes: FxHashMap<(i64, FileKind), u64>,
    /// The log has been compacted, and there is no checkpoint to say where.
    may_have_gaps: bool,
}

/// Why a scan stopped.
#[derive(PartialEq, Eq)]
enum ScanEnd {
    Clean,
    /// The file ends inside a batch, as it does after any crash.
    Partial,
    Invalid,
}

impl<'a> Recovery<'a> {
    async fn recover(io: &'a Io, spec: &'a LogSpec) -> Result<State, RecoveryError> {
        let mut entries = io.driver().list_dir(&spec.dir)?;
        let checkpoint = checkpoint::read(io, &spec.dir, &entries).await?;
        let token = checkpoint.as_ref().map_or(0, |it| it.swap_token);
        if finish_swap(io, &spec.dir, &entries, token).await? {
            entries = io.driver().list_dir(&spec.dir)?;
        }
        let mut recovery = Recovery {
            io,
            spec,
            logs: BTreeMap::new(),
            indexes: FxHashMap::default(),
            may_have_gaps: checkpoint.is_none()
                && entries.iter().any(|entry| entry.name == MARKER_FILE_NAME),
        };
        for entry in entries {
            match FileKind::parse(&entry.name) {
                Some((base_offset, FileKind::Log)) => {
                    recovery.logs.extend([(base_offset, entry.len)])
                }
                Some(index) => recovery.indexes.extend([(index, entry.len)]),
                None => {}
            }
        }
        recovery.run(checkpoint.unwrap_or_default()).await
    }

    fn dir(&self) -> &Path {
        &self.spec.dir
    }

    async fn open(&self, base_offset: i64, kind: FileKind) -> io::Result<Handle> {
        self.io
            .open(
                &self.dir().join(kind.file_name(base_offset)),
                OpenMode::Existing,
            )
            .await
    }

    async fn run(mut self, checkpoint: Checkpoint) -> Result<State, RecoveryError> {
        let Checkpoint {
            generation,
            committed,
            segments: mut listed,
            mut epochs,
            mut producers,
            floor,
            swap_token,
        } = checkpoint;
        if floor.deleted_below() > 0 {
            // The start counts as durable from here on, and its checkpoint may only be cached.
            self.io.sync_dir(self.dir()).await?;
        }
        let synced = listed
            .last()
            .map_or(0, |segment| segment.summary.end_offset);
        let first_present = self.logs.keys().next().copied();
        // Retention deletes from the front, and does not rewrite the checkpoint.
        listed.retain(|segment| first_present.is_none_or(|first| segment.base_offset >= first));
        let mut replayed = (!self.has_abort_indexes(&listed).await?).then(Producers::default);
        let mut segments = VecDeque::new();
        for segment in listed {
            segments.push_back(self.verify(segment, replayed.as_mut()).await?);
        }

        // Batches that came and went since the checkpoint may have had any epochs.
        if segments.is_empty() && first_present != Some(synced) {
            epochs = Epochs::default();
            producers.forget_transactions(first_present.unwrap_or(0));
        }
        // Compaction may have moved the batches of transactions that were stable already.
        producers.on_committed(committed.offset);
        let resume_at = segments
            .back()
            .map(|segment| segment.base_offset)
            .or(first_present);
        let later = self.logs.split_off(&resume_at.unwrap_or(0));
        // Retention or compaction was done with these, and a crash kept them or brought them back.
        let mut unlisted = std::mem::take(&mut self.logs);
        unlisted.retain(|base, _| {
            segments
                .binary_search_by_key(base, |it| it.base_offset)
                .is_err()
        });
        let (mut left_over, mut cut_off) = (Vec::from_iter(unlisted.into_keys()), Vec::new());
        for (base_offset, len) in later {
            match segments.back_mut() {
                Some(last) if last.base_offset == base_offset => {}
                // Compaction merged it into the one before.
                Some(last) if self.may_have_gaps && base_offset < last.summary.end_offset => {
                    left_over.push(base_offset);
                    continue;
                }
                Some(last)
                    if last.summary.end_offset != base_offset
                        || last.summary.size == 0
                        || !cut_off.is_empty() =>
                {
                    cut_off.push(base_offset);
                    continue;
                }
                last => {
                    last.into_iter().for_each(Segment::index_max_timestamp);
                    segments.push_back(Segment::new(base_offset, self.io.wall_ms()));
                }
            }
            let segment = segments.back_mut().expect("pushed above");
            let now_ms = self.io.wall_ms();
            let on_batch = |segment: &mut Segment, header: &BatchHeader, body: &[u8]| {
                let is_in_order = header.leader_epoch() >= epochs.last();
                if is_in_order {
                    epochs.note(header.leader_epoch(), segment.summary.end_offset);
                    transactions::apply(&mut producers, segment, (header, body), now_ms);
                }
                is_in_order
            };
            self.check_rest(segment, len, on_batch).await?;
        }
        self.remove_segments(&left_over).await?;
        if !cut_off.is_empty() {
            tracing::warn!(
                "removing {} segments of {:?} that follow lost records",
                cut_off.len(),
                self.dir()
            );
            cut_off.reverse();
            self.remove_segments(&cut_off).await?;
        }
        for segment in &mut segments {
            self.trim_indexes(segment).await?;
        }
        // What is left belongs to segments that are gone, and a new segment could get the same name.
        for (base_offset, kind) in self.indexes.keys() {
            self.io
                .unlink(&self.dir().join(kind.file_name(*base_offset)))
                .await?;
        }

        let (Some(first), Some(last)) = (segments.front(), segments.back()) else {
            return Ok(State::empty(0, self.io.wall_ms(), generation));
        };
        let start = Mark {
            offset: first.base_offset,
            segment: first.base_offset,
            position: 0,
        };
        epochs.trim(start.offset);
        let progress = Progress::new(last.end(), synced, committed.max(start));
        Ok(State {
            segments,
            progress,
            producers,
            epochs,
            generation,
            floor,
            swap_token,
        })
    }

    async fn has_abort_indexes(&self, segments: &[Segment]) -> io::Result<bool> {
        for segment in segments {
            let (key, Some(index)) = ((segment.base_offset, FileKind::AbortIndex), &segment.aborts)
            else {
                continue;
            };
            if self.indexes.get(&key) < Some(&index.file.size().into())
                || !index
                    .matches(self.io, &self.open(key.0, key.1).await?, key.0)
                    .await?
            {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Checks that a checkpointed segment is all there, and rebuilds its indexes if they are not.
    /// An abort index depends on the segments before, so with `replayed` all are rebuilt.
    async fn verify(
        &self,
        mut segment: Segment,
        mut replayed: Option<&mut Producers>,
    ) -> Result<Segment, RecoveryError> {
        let (base_offset, summary) = (segment.base_offset, segment.summary);
        let lost = || RecoveryError::LostData(FileKind::Log.file_name(base_offset));
        if self
            .logs
            .get(&base_offset)
            .is_none_or(|len| *len < summary.size.into())
        {
            return Err(lost());
        }
        let is_whole = |kind| {
            let size = u64::from(segment.index(kind).size());
            self.indexes
                .get(&(base_offset, kind))
                .is_some_and(|len| *len >= size)
        };
        if replayed.is_some() || !FileKind::INDEXES.into_iter().all(is_whole) {
            tracing::info!(
                "rebuilding the indexes of {:?}",
                self.dir().join(FileKind::Log.file_name(base_offset))
            );
            let aborts = segment.aborts.filter(|_| replayed.is_none());
            segment = Segment::new(base_offset, summary.created_ms);
            segment.aborts = aborts;
            segment.summary.has_gaps = summary.has_gaps;
            segment.summary.tombstones = summary.tombstones;
            let file = self.open(base_offset, FileKind::Log).await?;
            let on_batch = |segment: &mut Segment, header: &BatchHeader, body: &[u8]| {
                if let Some(producers) = &mut replayed {
                    transactions::apply(producers, segment, (header, body), 0);
                }
                true
            };
            if self
                .scan(&mut segment, &file, summary.size.into(), on_batch)
                .await?
                != ScanEnd::Clean
            {
                return Err(lost());
            }
            segment.summary.modified_ms = summary.modified_ms;
            if summary.indexed_timestamp == summary.max_timestamp {
                segment.index_max_timestamp();
            }
        }
        segment.stored = Some(summary.size);
        Ok(segment)
    }

    /// Adds the good batches that the file has beyond the segment's known end, and cuts off the rest.
    async fn check_rest(
        &self,
        segment: &mut Segment,
        len: u64,
        on_batch: impl FnMut(&mut Segment, &BatchHeader, &[u8]) -> bool,
    ) -> io::Result<()> {
        if len > segment.summary.size.into() {
            let file = self.open(segment.base_offset, FileKind::Log).await?;
            // Pages whose sync failed are cached as clean. The disk has to answer for them, so that
            // what it lacks comes from the journal.
            if self.spec.config.has_flush_policy() {
                self.io
                    .run(Op::Uncache {
                        file: file.clone(),
                        range: 0..len,
                    })
                    .await?;
            }
            let end = self.scan(segment, &file, len, on_batch).await?;
            let size = segment.summary.size;
            if end != ScanEnd::Clean {
                self.io.driver().truncate(&file, size.into()).await?;
            }
            // Good batches may have followed the bad one. They must not come back behind new ones.
            if end == ScanEnd::Invalid {
                let path = self
                    .dir()
                    .join(FileKind::Log.file_name(segment.base_offset));
                tracing::warn!(
                    "cutting {} damaged bytes off {path:?}",
                    len - u64::from(size)
                );
                self.io.sync(file).await?;
            }
        }
        segment.stored = Some(segment.summary.size);
        Ok(())
    }

    /// `on_batch` sees each batch that is whole before the segment does, and may refuse it.
    async fn scan(
        &self,
        segment: &mut Segment,
        file: &Handle,
        len: u64,
        mut on_batch: impl FnMut(&mut Segment, &BatchHeader, &[u8]) -> bool,
    ) -> io::Result<ScanEnd> {
        let mut scanner = Scanner::new(self.io, file.clone(), segment.summary.size.into()..len);
        let may_skip = segment.summary.has_gaps || self.may_have_gaps;
        while !scanner.is_at_end() {
            let Some(header) = scanner.peek(HEADER_BYTES).await? else {
                return Ok(ScanEnd::Partial);
            };
            // The checksum leaves out the length and the base offset, so those are checked apart.
            let next = segment.summary.end_offset;
            let follows = |header: &BatchHeader| {
                (header.base_offset() == next || (may_skip && header.base_offset() > next))
                    && header.last_offset() >= header.base_offset()
                    && segment.can_index(header)
            };
            let Some(header) = BatchHeader::parse(header).ok().filter(follows) else {
                return Ok(ScanEnd::Invalid);
            };
            let Some(batch) = scanner.peek(header.size()).await? else {
                return Ok(ScanEnd::Partial);
            };
            let body = &batch[HEADER_BYTES..];
            if !header.crc_matches(body) || !on_batch(segment, &header, body) {
                return Ok(ScanEnd::Invalid);
            }
            segment.add(
                &header,
                self.spec.config.index_interval_bytes,
                self.io.wall_ms(),
            );
            segment.note_tombstones(&header);
            scanner.skip(header.size());
        }
        Ok(ScanEnd::Clean)
    }

    /// Cuts off index entries from after the checkpoint. They have been made again from the batches.
    async fn trim_indexes(&mut self, segment: &mut Segment) -> io::Result<()> {
        for kind in segment.index_kinds() {
            let (trusted, _) = segment.index(kind).pending();
            if self
                .indexes
                .remove(&(segment.base_offset, kind))
                .is_some_and(|len| len > trusted)
            {
                self.io
                    .driver()
                    .truncate(&self.open(segment.base_offset, kind).await?, trusted)
                    .await?;
            }
        }
        Ok(())
    }

    async fn remove_segments(&self, base_offsets: &[i64]) -> io::Result<()> {
        for base_offset in base_offsets {
            self.io
                .unlink(&self.dir().join(FileKind::Log.file_name(*base_offset)))
                .await?;
        }
        if base_offsets.is_empty() {
            Ok(())
        } else {
            self.io.sync_dir(self.dir()).await
        }
    }
}
