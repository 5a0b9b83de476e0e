//! Checks a segment's indexes against its batches, as those go by.

use std::{fs, io};

use super::layout::IndexFile;
use super::{Event, Finding, Visit};
use crate::log::aborts;
use crate::log::index::number;
use crate::log::segment::FileKind;
use crate::records::{BatchHeader, Marker};

#[derive(Clone, Copy)]
pub enum IndexEntry {
    /// A batch's last offset, and where the batch starts.
    Offset { offset: i64, position: u64 },
    /// The largest timestamp so far, and the last offset of the batch that has it.
    Time { timestamp: i64, offset: i64 },
    Abort {
        producer_id: i64,
        first_offset: i64,
        marker_offset: i64,
    },
}

impl IndexEntry {
    /// The last offset of the batch that it is about.
    fn offset(self) -> i64 {
        match self {
            Self::Offset { offset, .. } | Self::Time { offset, .. } => offset,
            Self::Abort { marker_offset, .. } => marker_offset,
        }
    }

    fn matches(self, at: u64, header: &BatchHeader, body: &[u8]) -> bool {
        self.offset() == header.last_offset()
            && match self {
                Self::Offset { position, .. } => position == at,
                Self::Time { timestamp, .. } => timestamp == header.max_timestamp(),
                Self::Abort { producer_id, .. } => Marker::parse(header, body)
                    .is_some_and(|it| !it.is_commit && it.producer_id == producer_id),
            }
    }
}

pub struct IndexCheck<'a> {
    file: &'a IndexFile,
    base_offset: i64,
    /// As much of the file as a start would trust.
    bytes: Vec<u8>,
    /// How much of that has matched its batches.
    matched: usize,
    finding: Option<Finding>,
}

impl<'a> IndexCheck<'a> {
    /// After a crash, a start makes again whatever came after the checkpoint.
    pub fn new(file: &'a IndexFile, base_offset: i64, is_after_crash: bool) -> Self {
        let (path, listed) = (&file.path, file.listed_bytes.unwrap_or(0) as usize);
        let (mut bytes, finding) = match fs::read(path) {
            Ok(bytes) if bytes.len() < listed => {
                let what = format!("it ends here, and had {listed} bytes. A start rebuilds it");
                let finding = Finding::damage(path, Some(bytes.len() as u64), what);
                (bytes, Some(finding))
            }
            Ok(bytes) => (bytes, None),
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                let finding =
                    Finding::warning(path, None, "it is missing, and a start rebuilds it");
                (Vec::new(), Some(finding).filter(|_| listed > 0))
            }
            Err(error) => (Vec::new(), Some(Finding::damage(path, None, error))),
        };
        if is_after_crash {
            bytes.truncate(listed);
        }
        Self {
            file,
            base_offset,
            bytes,
            matched: 0,
            finding,
        }
    }

    fn width(&self) -> usize {
        match self.file.kind {
            FileKind::OffsetIndex => 8,
            FileKind::TimeIndex => 12,
            FileKind::AbortIndex | FileKind::Log => aborts::ENTRY_BYTES as usize,
        }
    }

    fn entry_at(&self, position: usize) -> Option<IndexEntry> {
        let bytes = self.bytes.get(position..position + self.width())?;
        let offset = |relative| self.base_offset.wrapping_add(number(relative));
        Some(match self.file.kind {
            FileKind::OffsetIndex => IndexEntry::Offset {
                offset: offset(&bytes[..4]),
                position: number(&bytes[4..]) as u64,
            },
            FileKind::TimeIndex => IndexEntry::Time {
                timestamp: number(&bytes[..8]),
                offset: offset(&bytes[8..]),
            },
            FileKind::AbortIndex | FileKind::Log => {
                let abort = aborts::decode_entry(bytes, self.base_offset)?;
                IndexEntry::Abort {
                    producer_id: abort.producer_id,
                    first_offset: abort.first_offset,
                    marker_offset: abort.marker_offset,
                }
            }
        })
    }

    /// An entry that matches no batch holds up all after it, and is found at the end.
    pub fn on_batch(&mut self, position: u64, header: &BatchHeader, body: &[u8]) {
        if (self.entry_at(self.matched)).is_some_and(|it| it.matches(position, header, body)) {
            self.matched += self.width();
        }
    }

    /// Without every batch of the segment, an entry that is left over proves nothing.
    pub fn finish(mut self, saw_every_batch: bool, visit: Visit<'_>) -> io::Result<()> {
        let path = &self.file.path;
        // Kafka fills the indexes of an open segment with zeros.
        if self.file.listed_bytes.is_none() && self.bytes[self.matched..].iter().all(|it| *it == 0)
        {
            self.bytes.truncate(self.matched);
        }
        for position in (0..self.bytes.len()).step_by(self.width()) {
            if let Some(entry) = self.entry_at(position) {
                visit(Event::IndexEntry(path, position as u64, entry))?;
            }
        }
        if saw_every_batch && self.matched < self.bytes.len() {
            let what = "the entry matches no batch. Remove the file, and a start rebuilds it";
            (self.finding).get_or_insert(Finding::damage(path, Some(self.matched as u64), what));
        }
        (self.finding).map_or(Ok(()), |finding| visit(Event::Finding(finding)))
    }
}
