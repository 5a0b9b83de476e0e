//! The files of one partition, and what its checkpoint says of them.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use super::{Finding, name_of};
use crate::log::checkpoint::{self, Checkpoint};
use crate::log::cleaner::{MARKER_FILE_NAME, staged_ending};
use crate::log::directory::{ID_FILE_NAME, parse_dir_name, parse_id};
use crate::log::segment::{FileKind, Summary};
use crate::metadata::PartitionId;
use crate::records::{BatchHeader, HEADER_BYTES};

#[derive(Clone, Copy)]
pub struct CheckpointFacts {
    pub generation: u64,
    pub segments: usize,
    /// Records below it were deleted on request.
    pub deleted_below: i64,
    pub high_watermark: i64,
    /// Everything below it was on the disk.
    pub end_offset: i64,
    pub leader_epoch: i32,
    pub producers: usize,
}

pub struct IndexFile {
    pub kind: FileKind,
    pub path: PathBuf,
    pub listed_bytes: Option<u32>,
}

pub struct SegmentFiles {
    pub base_offset: i64,
    pub path: PathBuf,
    pub len: u64,
    pub indexes: Vec<IndexFile>,
    /// As the checkpoint has it.
    pub listed: Option<Summary>,
    pub is_chosen: bool,
}

#[derive(Default)]
pub struct Layout {
    pub name: String,
    pub id: Option<PartitionId>,
    pub checkpoint: Option<(PathBuf, CheckpointFacts)>,
    pub is_compacted: bool,
    pub segments: Vec<SegmentFiles>,
    pub findings: Vec<Finding>,
}

impl Layout {
    pub fn without_dir(name: String, id: PartitionId) -> Self {
        Self {
            name,
            id: Some(id),
            ..Self::default()
        }
    }

    /// A segment whose name says nothing.
    pub fn of_file(path: &Path) -> io::Result<Self> {
        let mut head = Vec::new();
        let file = File::open(path)?;
        (&file).take(HEADER_BYTES as u64).read_to_end(&mut head)?;
        let segment = SegmentFiles {
            base_offset: BatchHeader::parse(&head).map_or(0, |it| it.base_offset()),
            path: path.to_owned(),
            len: file.metadata()?.len(),
            indexes: Vec::new(),
            listed: None,
            is_chosen: true,
        };
        Ok(Self {
            name: name_of(path),
            segments: vec![segment],
            ..Self::default()
        })
    }

    pub fn read(dir: &Path) -> io::Result<Self> {
        let mut layout = Self {
            name: name_of(dir),
            is_compacted: dir.join(MARKER_FILE_NAME).exists(),
            ..Self::default()
        };
        let checkpoint = layout.read_checkpoint(dir);
        let staged = staged_ending(checkpoint.swap_token);
        let mut files = BTreeMap::new();
        let names = fs::read_dir(dir)?.map(|entry| Ok(name_of(&entry?.path())));
        for name in names.collect::<io::Result<Vec<_>>>()? {
            // A start would put a committed swap's files in place of the others.
            match name.strip_suffix(&staged) {
                Some(proper) => drop(files.insert(proper.to_owned(), dir.join(&name))),
                None => drop(files.entry(name.clone()).or_insert(dir.join(&name))),
            }
        }
        layout.find_segments(dir, &files, checkpoint);
        layout.read_id(dir);
        Ok(layout)
    }

    fn read_checkpoint(&mut self, dir: &Path) -> Checkpoint {
        let path = dir.join(checkpoint::FILE_NAME);
        let fault = match fs::read(&path).map(|bytes| checkpoint::decode(&bytes)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Checkpoint::default(),
            Err(error) => error.to_string(),
            Ok(Err(error)) => error.to_string(),
            Ok(Ok(None)) => "its checksum is wrong. A start reads the whole log instead".to_owned(),
            Ok(Ok(Some(checkpoint))) => {
                let facts = CheckpointFacts {
                    generation: checkpoint.generation,
                    segments: checkpoint.segments.len(),
                    deleted_below: checkpoint.floor.deleted_below(),
                    high_watermark: checkpoint.committed.offset,
                    end_offset: (checkpoint.segments.last()).map_or(0, |it| it.summary.end_offset),
                    leader_epoch: checkpoint.epochs.last(),
                    producers: checkpoint.producers.len(),
                };
                self.checkpoint = Some((path, facts));
                return checkpoint;
            }
        };
        self.findings.push(Finding::damage(&path, None, fault));
        Checkpoint::default()
    }

    fn read_id(&mut self, dir: &Path) {
        let path = dir.join(ID_FILE_NAME);
        let contents = fs::read(&path).unwrap_or_default();
        let Some((_, index)) = parse_dir_name(&self.name) else {
            return;
        };
        self.id = parse_id(&contents).map(|topic| PartitionId { topic, index });
        if self.id.is_none() && !self.is_blank() {
            let what = "it gives no topic id, so no journal can be matched with this partition";
            self.findings.push(Finding {
                is_damage: !contents.is_empty(),
                ..Finding::warning(&path, None, what)
            });
        }
    }

    fn find_segments(
        &mut self,
        dir: &Path,
        files: &BTreeMap<String, PathBuf>,
        checkpoint: Checkpoint,
    ) {
        let mut listed = BTreeMap::from_iter(
            checkpoint
                .segments
                .into_iter()
                .map(|it| (it.base_offset, it)),
        );
        let last_listed = listed.keys().next_back().copied();
        for (name, path) in files {
            let Some((base_offset, FileKind::Log)) = FileKind::parse(name) else {
                continue;
            };
            let mut segment = listed.remove(&base_offset);
            if segment.is_none() && Some(base_offset) < last_listed {
                let what = "retention or compaction is done with it, and a start removes it";
                self.findings.push(Finding::warning(path, None, what));
                continue;
            }
            let kinds = FileKind::ALL.into_iter().filter(|it| *it != FileKind::Log);
            let indexes = kinds.map(|kind| {
                let name = kind.file_name(base_offset);
                let segment =
                    (segment.as_mut()).filter(|it| it.index_kinds().any(|own| own == kind));
                IndexFile {
                    kind,
                    path: files.get(&name).cloned().unwrap_or_else(|| dir.join(name)),
                    listed_bytes: segment.map(|it| it.index(kind).size()),
                }
            });
            self.segments.push(SegmentFiles {
                base_offset,
                path: path.clone(),
                len: fs::metadata(path).map_or(0, |it| it.len()),
                indexes: indexes.collect(),
                listed: segment.map(|it| it.summary),
                is_chosen: true,
            });
        }
        // Retention deletes from the front, and does not rewrite the checkpoint.
        let first = self.segments.first().map_or(0, |it| it.base_offset);
        for base_offset in listed.split_off(&first).into_keys() {
            let path = dir.join(FileKind::Log.file_name(base_offset));
            let what = "it is missing, though the checkpoint says that it was on the disk";
            self.findings.push(Finding::damage(&path, None, what));
        }
    }

    /// Narrows the work to one segment. False if there is no such segment.
    pub fn choose(&mut self, base_offset: i64) -> bool {
        self.findings
            .retain(|it| FileKind::parse(&name_of(&it.file)).is_none());
        for segment in &mut self.segments {
            segment.is_chosen = segment.base_offset == base_offset;
        }
        self.segments.iter().any(|it| it.is_chosen)
    }

    pub fn is_blank(&self) -> bool {
        self.segments.is_empty() && self.checkpoint.is_none() && self.findings.is_empty()
    }

    pub fn generation(&self) -> u64 {
        self.checkpoint.as_ref().map_or(0, |(_, it)| it.generation)
    }
}
