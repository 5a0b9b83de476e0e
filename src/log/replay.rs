//! Reads the journals at the start, and carries each log on from them.

use std::cmp::Reverse;
use std::io;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use bytes::{Buf, Bytes};
use rustc_hash::FxHashSet;

use super::journal::{
    CHUNK_BYTES, DELETIONS, ENTRY_HEADER_BYTES, FILE_HEADER_BYTES, FILE_SUFFIX, MAGIC, Origin,
    VERSION, chunk_ranges, entry_header, file_header,
};
use super::{Log, RecoveryError};
use crate::io::{Io, OpenMode};
use crate::metadata::{LogEnd, PartitionId, TopicId};
use crate::records::{BatchHeader, HEADER_BYTES};
use crate::replica::NO_EPOCH;

/// A batch found in a journal at the start.
pub struct JournalEntry {
    pub id: PartitionId,
    pub(super) generation: u64,
    previous_epoch: i32,
    pub header: BatchHeader,
    pub body: Bytes,
}

impl JournalEntry {
    /// Of two at one offset, the one of the later history comes first.
    pub(super) fn replay_order(&self) -> (i64, Reverse<u64>) {
        (self.header.base_offset(), Reverse(self.generation))
    }

    /// Whether it is the next batch of a log that ends there.
    pub(super) fn follows(&self, end: LogEnd) -> bool {
        let is_same_history = [self.previous_epoch, NO_EPOCH].contains(&end.last_epoch);
        self.header.base_offset() == end.offset && is_same_history
    }
}

/// The journals in a data directory and their sizes, also of shards that no longer exist. Blocks.
pub async fn list_journals(io: &Io, data_dir: &Path) -> io::Result<Vec<(PathBuf, u64)>> {
    let journals = io
        .driver()
        .list_dir(data_dir)?
        .into_iter()
        .filter(|entry| entry.name.ends_with(FILE_SUFFIX));
    Ok(journals
        .map(|entry| (data_dir.join(entry.name), entry.len))
        .collect())
}

/// Removes a journal that has been replayed, so that no later start can see it again.
pub async fn discard_journal(io: &Io, path: &Path) -> io::Result<()> {
    io.unlink(path).await?;
    io.sync_dir(path.parent().expect("a journal is in a data directory"))
        .await
}

/// Every whole entry, in no particular order. Many are of batches that their segments have too.
pub async fn read_journal(
    io: &Io,
    path: &Path,
    len: u64,
) -> Result<Vec<JournalEntry>, RecoveryError> {
    let mut entries: Vec<JournalEntry> = Vec::new();
    if len < CHUNK_BYTES as u64 {
        return Ok(entries);
    }
    let file = io.open(path, OpenMode::Existing).await?;
    let header = io.read(&file, 0..FILE_HEADER_BYTES as u64).await?;
    let Some(salt) = salt_of(&header)? else {
        return Ok(entries);
    };
    for range in chunk_ranges(len as usize) {
        let (start, end) = (range.start as u64, range.end as u64);
        let head = io
            .read(
                &file,
                start..start + (ENTRY_HEADER_BYTES + HEADER_BYTES) as u64,
            )
            .await?;
        if parse_head(salt, &head).is_some() {
            let mut rest = io.read(&file, start..end).await?;
            entries.extend(std::iter::from_fn(|| next_entry(salt, &mut rest)));
        }
    }
    let deletions = io.read(&file, DELETIONS).await?;
    let deleted = deleted_topics(&deletions);
    entries.retain(|entry| !deleted.contains(entry.id.topic.0.as_bytes()));
    Ok(entries)
}

/// From a file's header. `None` if a crash came between allocating the file and writing that.
pub(super) fn salt_of(header: &[u8]) -> Result<Option<u64>, RecoveryError> {
    if header.iter().all(|byte| *byte == 0) {
        return Ok(None);
    }
    let mut fields = &header[MAGIC.len()..];
    let (version, salt) = (fields.get_u32(), fields.get_u64());
    if header.starts_with(MAGIC) && version > VERSION {
        return Err(RecoveryError::NewerFormat { version });
    }
    if *header != file_header(salt) {
        return Err(RecoveryError::DamagedJournal);
    }
    Ok(Some(salt))
}

pub(super) fn deleted_topics(deletions: &[u8]) -> FxHashSet<&[u8; 16]> {
    deletions.as_chunks().0.iter().collect()
}

pub(super) fn parse_head(salt: u64, bytes: &[u8]) -> Option<(Origin, BatchHeader)> {
    let (stated, batch) = bytes.split_at_checked(ENTRY_HEADER_BYTES)?;
    let header = BatchHeader::parse(batch).ok()?;
    let mut fields = &stated[4..];
    let id = PartitionId {
        topic: TopicId(uuid::Uuid::from_u128(fields.get_u128())),
        index: fields.get_i32(),
    };
    let origin = Origin {
        id,
        generation: fields.get_u64(),
        previous_epoch: fields.get_i32(),
    };
    (stated == entry_header(salt, origin, &header)).then_some((origin, header))
}

pub(super) fn next_entry(salt: u64, rest: &mut Bytes) -> Option<JournalEntry> {
    let (
        Origin {
            id,
            generation,
            previous_epoch,
        },
        header,
    ) = parse_head(salt, rest)?;
    let size = ENTRY_HEADER_BYTES + header.size();
    let body = (size <= rest.len()).then(|| {
        rest.split_to(size)
            .split_off(ENTRY_HEADER_BYTES + HEADER_BYTES)
    })?;
    header.crc_matches(&body).then_some(JournalEntry {
        id,
        generation,
        previous_epoch,
        header,
        body,
    })
}

impl Log {
    pub(super) fn replay(self: &Rc<Self>, mut entries: Vec<JournalEntry>) {
        // A checkpoint has all that is left of the generations before its own.
        let checkpointed = self.state.borrow().generation;
        entries.retain(|entry| entry.generation >= checkpointed);
        entries.sort_unstable_by_key(JournalEntry::replay_order);
        let newest = entries.iter().map(|entry| entry.generation).max();
        self.state.borrow_mut().generation = newest.unwrap_or(checkpointed);
        for entry in entries {
            // Those below the end are stored already. One above it follows a batch that was lost, so
            // it was never acknowledged, or was lost to a power cut with no flush asked for.
            if entry.follows(self.log_end()) {
                self.place(&entry.header, entry.body);
            }
        }
    }
}
