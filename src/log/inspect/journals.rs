//! The entries of a data directory's journals, each with where it lies.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::rc::Rc;

use bytes::Bytes;

use super::{Finding, name_of};
use crate::log::journal::{
    CHUNK_BYTES, DELETIONS, ENTRY_HEADER_BYTES, FILE_HEADER_BYTES, FILE_SUFFIX, chunk_ranges,
};
use crate::log::replay::{deleted_topics, next_entry, parse_head, salt_of};
use crate::log::{JournalEntry, RecoveryError};
use crate::metadata::PartitionId;

/// From an entry's start to its batch's magic, which is always this.
const MAGIC_AT: usize = ENTRY_HEADER_BYTES + 16;
const MAGIC: u8 = 2;

pub struct Placed {
    pub file: Rc<Path>,
    pub position: u64,
    pub entry: JournalEntry,
    /// Where a start's walk through the chunk ends, if that is before this entry. Most such entries
    /// are left from the chunk's last use, and their segments have them.
    pub cut_off_at: Option<u64>,
}

/// An entry whose header is good and whose records are not. A crash may have interrupted its copy.
pub struct Broken {
    pub file: Rc<Path>,
    pub position: u64,
    pub base_offset: i64,
}

#[derive(Default)]
pub struct Entries {
    pub whole: Vec<Placed>,
    pub broken: Vec<Broken>,
}

#[derive(Default)]
pub struct Journals(BTreeMap<PartitionId, Entries>);

impl Journals {
    pub fn read(data_dir: &Path, findings: &mut Vec<Finding>) -> io::Result<Self> {
        let mut journals = Self::default();
        for entry in fs::read_dir(data_dir)? {
            let path = entry?.path();
            if name_of(&path).ends_with(FILE_SUFFIX)
                && let Err(error) = journals.read_file(path.as_path().into())
            {
                let position = matches!(error, RecoveryError::DamagedJournal).then_some(0);
                findings.push(Finding::damage(&path, position, error));
            }
        }
        Ok(journals)
    }

    fn read_file(&mut self, path: Rc<Path>) -> Result<(), RecoveryError> {
        let file = File::open(&path)?;
        let read = |range: Range<u64>| {
            let mut bytes = vec![0; (range.end - range.start) as usize];
            file.read_exact_at(&mut bytes, range.start)?;
            io::Result::Ok(Bytes::from(bytes))
        };
        let len = file.metadata()?.len() as usize;
        if len == 0 {
            return Ok(());
        }
        let Some(salt) = salt_of(&read(0..FILE_HEADER_BYTES as u64)?)? else {
            return Ok(());
        };
        if len < CHUNK_BYTES {
            return Err(io::Error::other("it has been cut short").into());
        }
        let deletions = read(DELETIONS)?;
        let deleted = deleted_topics(&deletions);
        for range in chunk_ranges(len) {
            let (start, end) = (range.start as u64, range.end as u64);
            let (mut rest, mut cut_off_at) = (read(start..end)?, None);
            while !rest.is_empty() {
                let (file, position) = (path.clone(), end - rest.len() as u64);
                let mut after = rest.clone();
                if let Some(entry) = next_entry(salt, &mut after) {
                    if !deleted.contains(entry.id.topic.0.as_bytes()) {
                        let entries = &mut self.0.entry(entry.id).or_default().whole;
                        entries.push(Placed {
                            file,
                            position,
                            entry,
                            cut_off_at,
                        });
                    }
                    rest = after;
                    continue;
                }
                if cut_off_at.is_none()
                    && let Some((origin, header)) = parse_head(salt, &rest)
                    && !deleted.contains(origin.id.topic.0.as_bytes())
                {
                    let base_offset = header.base_offset();
                    let entries = &mut self.0.entry(origin.id).or_default().broken;
                    entries.push(Broken {
                        file,
                        position,
                        base_offset,
                    });
                }
                cut_off_at.get_or_insert(position);
                let later = rest.get(MAGIC_AT + 1..).unwrap_or_default();
                let step = memchr::memchr(MAGIC, later).map_or(rest.len(), |at| at + 1);
                rest = rest.slice(step..);
            }
        }
        Ok(())
    }

    pub fn ids(&self) -> BTreeSet<PartitionId> {
        self.0.keys().copied().collect()
    }

    /// A partition's entries in the order of a replay, without those of cut histories.
    pub fn take(&mut self, id: Option<PartitionId>, checkpointed_generation: u64) -> Entries {
        let mut entries = id.and_then(|id| self.0.remove(&id)).unwrap_or_default();
        (entries.whole).retain(|it| it.entry.generation >= checkpointed_generation);
        entries.whole.sort_by_key(|it| it.entry.replay_order());
        entries
    }
}
