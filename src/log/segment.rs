//! One segment: what it holds, its indexes, and the tail that its file does not have yet.

use std::collections::VecDeque;
use std::ops::Range;

use super::aborts::{AbortIndex, Outline};
use super::index::{Entry, Index};
use super::progress::Mark;
use crate::config::LogConfig;
use crate::io::Span;
use crate::records::{BatchHeader, NO_TIMESTAMP};

/// A tail that once grew past this many pieces gives the memory back when it empties.
const TAIL_PIECES_KEPT: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum FileKind {
    Log,
    OffsetIndex,
    TimeIndex,
    /// Only a segment that has aborted a transaction has one.
    AbortIndex,
}

impl FileKind {
    /// In the order of their removal. A log without its abort index would cost a start a whole scan.
    pub const ALL: [FileKind; 4] = [
        FileKind::OffsetIndex,
        FileKind::TimeIndex,
        FileKind::Log,
        FileKind::AbortIndex,
    ];
    pub const INDEXES: [FileKind; 2] = [FileKind::OffsetIndex, FileKind::TimeIndex];

    fn extension(self) -> &'static str {
        match self {
            FileKind::Log => "log",
            FileKind::OffsetIndex => "index",
            FileKind::TimeIndex => "timeindex",
            FileKind::AbortIndex => "abortindex",
        }
    }

    pub fn file_name(self, base_offset: i64) -> String {
        format!("{base_offset:020}.{}", self.extension())
    }

    pub fn parse(file_name: &str) -> Option<(i64, FileKind)> {
        let base_offset = file_name.split_once('.')?.0.parse().ok()?;
        let kind = FileKind::ALL
            .into_iter()
            .find(|kind| kind.file_name(base_offset) == file_name)?;
        (base_offset >= 0).then_some((base_offset, kind))
    }
}

/// A batch, or the header or body of one that bypassed the journal.
#[derive(Debug)]
pub struct Piece {
    /// The offset after the batch.
    pub end_offset: i64,
    /// Where the batch starts and ends, which is the same for both its pieces.
    pub batch: Range<u32>,
    /// The journal's lap, or [`Piece::NOT_JOURNALED`].
    pub lap: u64,
    pub bytes: Span,
}

impl Piece {
    pub const NOT_JOURNALED: u64 = u64::MAX;
}

/// What has to be known of a segment without reading it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Summary {
    pub end_offset: i64,
    pub size: u32,
    /// How many records it has. A truncation does not lower this.
    pub records_max: u32,
    /// The largest timestamp of the first batch that has one, from which `segment.ms` counts.
    pub first_timestamp: i64,
    pub max_timestamp: i64,
    /// The last offset of the first batch that has `max_timestamp`.
    pub max_timestamp_offset: i64,
    /// The key of the time index's last entry.
    pub indexed_timestamp: i64,
    /// The position in the offset index's last entry.
    pub indexed_position: u32,
    /// These two stand in for timestamps where records have none.
    pub created_ms: i64,
    pub modified_ms: i64,
    /// Compaction has left offsets that no batch covers.
    pub has_gaps: bool,
    /// The first to expire of those that compaction has stamped.
    pub tombstones: Option<Tombstones>,
}

/// The tombstones of one batch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Tombstones {
    pub horizon_ms: i64,
    pub end_offset: i64,
}

/// The largest timestamp of a batch's records. An emptied batch has none, whatever it says.
pub fn max_timestamp(batch: &BatchHeader) -> i64 {
    match batch.record_count() {
        0 => NO_TIMESTAMP,
        _ => batch.max_timestamp(),
    }
}

/// What a segment was like before its last batches.
pub struct Rewind {
    pub base_offset: i64,
    pub end_offset: i64,
    pub size: u32,
    /// The last entry of each index.
    pub offsets: Option<Entry>,
    pub times: Option<Entry>,
    /// The largest timestamp, and the last offset of the batch that has it.
    pub newest: (i64, i64),
    pub aborts: Outline,
}

#[derive(Debug)]
pub struct Segment {
    pub base_offset: i64,
    pub summary: Summary,
    pub offsets: Index,
    pub times: Index,
    pub aborts: Option<Box<AbortIndex>>,
    /// How much of it is in its file, or `None` if there is no file yet.
    pub stored: Option<u32>,
    /// Every batch that is not wholly in the file.
    pub tail: VecDeque<Piece>,
    /// The last checkpoint describes it as it is now.
    pub checkpointed: bool,
    pub checkpointed_size: u32,
}

impl Segment {
    pub fn new(base_offset: i64, now_ms: i64) -> Segment {
        Segment {
            base_offset,
            summary: Summary {
                end_offset: base_offset,
                size: 0,
                records_max: 0,
                first_timestamp: NO_TIMESTAMP,
                max_timestamp: NO_TIMESTAMP,
                max_timestamp_offset: base_offset,
                indexed_timestamp: NO_TIMESTAMP,
                indexed_position: 0,
                created_ms: now_ms,
                modified_ms: now_ms,
                has_gaps: false,
                tombstones: None,
            },
            offsets: Index::of_offsets(0),
            times: Index::of_times(0),
            aborts: None,
            stored: None,
            tail: VecDeque::new(),
            checkpointed: false,
            checkpointed_size: 0,
        }
    }

    pub fn end(&self) -> Mark {
        Mark {
            offset: self.summary.end_offset,
            segment: self.base_offset,
            position: self.summary.size,
        }
    }

    pub fn index_kinds(&self) -> impl Iterator<Item = FileKind> + use<> {
        let aborts = self.aborts.is_some().then_some(FileKind::AbortIndex);
        FileKind::INDEXES.into_iter().chain(aborts)
    }

    pub fn index(&mut self, kind: FileKind) -> &mut Index {
        match kind {
            FileKind::AbortIndex => &mut self.aborts.as_mut().expect("it has one").file,
            FileKind::OffsetIndex => &mut self.offsets,
            FileKind::TimeIndex => &mut self.times,
            FileKind::Log => unreachable!("not an index"),
        }
    }

    pub fn is_stored(&self) -> bool {
        self.stored == Some(self.summary.size)
    }

    /// The time from which retention counts.
    pub fn newest_ms(&self) -> i64 {
        let summary = &self.summary;
        if summary.max_timestamp >= 0 {
            summary.max_timestamp
        } else {
            summary.modified_ms
        }
    }

    /// The time from which `max.compaction.lag.ms` counts.
    pub fn oldest_ms(&self) -> i64 {
        match self.summary.first_timestamp {
            ..0 => self.summary.created_ms,
            timestamp => timestamp,
        }
    }

    /// For a batch that may have tombstones. It counts if compaction has stamped it, on any replica.
    pub fn note_tombstones(&mut self, batch: &BatchHeader) {
        if let Some(horizon_ms) = batch.delete_horizon_ms() {
            let these = Tombstones {
                horizon_ms,
                end_offset: batch.last_offset() + 1,
            };
            let first = &mut self.summary.tombstones;
            *first = Some(first.map_or(these, |first| first.min(these)));
        }
    }

    /// Whether some have expired below the offset `purge`.
    pub fn has_tombstones_to_purge(&self, now_ms: i64, purge: i64) -> bool {
        let are_due = |first: Tombstones| first.horizon_ms <= now_ms && first.end_offset <= purge;
        self.summary.tombstones.is_some_and(are_due)
    }

    /// Whether positions and relative offsets would still fit the indexes with this batch added.
    pub fn can_index(&self, batch: &BatchHeader) -> bool {
        let limit = i64::from(i32::MAX);
        i64::from(self.summary.size) + batch.size() as i64 <= limit
            && batch.last_offset() - self.base_offset <= limit
    }

    /// Whether the batch has to start a new segment.
    pub fn must_roll_for(&self, batch: &BatchHeader, config: &LogConfig, now_ms: i64) -> bool {
        let summary = &self.summary;
        let age_ms = if summary.first_timestamp >= 0 {
            batch
                .max_timestamp()
                .saturating_sub(summary.first_timestamp)
        } else {
            now_ms - summary.created_ms
        };
        let size = u64::from(summary.size) + batch.size() as u64;
        summary.size > 0
            && (size > config.segment_bytes || age_ms > config.segment_ms || !self.can_index(batch))
    }

    /// Counts and indexes the next batch, and says where it lies.
    pub fn add(
        &mut self,
        batch: &BatchHeader,
        index_interval_bytes: u64,
        now_ms: i64,
    ) -> Range<u32> {
        let summary = &mut self.summary;
        let position = summary.size;
        let timestamp = max_timestamp(batch);
        if summary.max_timestamp == NO_TIMESTAMP {
            summary.first_timestamp = timestamp;
        }
        summary.has_gaps |= batch.base_offset() != summary.end_offset;
        if timestamp > summary.max_timestamp {
            summary.max_timestamp = timestamp;
            summary.max_timestamp_offset = batch.last_offset();
        }
        summary.size += batch.size() as u32;
        summary.records_max = (summary.records_max).saturating_add(batch.record_count() as u32);
        summary.end_offset = batch.last_offset() + 1;
        summary.modified_ms = now_ms;
        self.checkpointed = false;
        if u64::from(position - summary.indexed_position) > index_interval_bytes {
            summary.indexed_position = position;
            self.offsets
                .push(batch.last_offset() - self.base_offset, position);
            self.index_max_timestamp();
        }
        position..self.summary.size
    }

    /// Also called when the segment is closed, as Kafka ends a time index with the largest timestamp.
    pub fn index_max_timestamp(&mut self) {
        let summary = &mut self.summary;
        if summary.max_timestamp > summary.indexed_timestamp {
            summary.indexed_timestamp = summary.max_timestamp;
            let offset = summary.max_timestamp_offset - self.base_offset;
            self.times.push(summary.max_timestamp, offset as u32);
            self.checkpointed = false;
        }
    }

    /// True if its files have more than it now does.
    pub fn rewind(&mut self, to: &Rewind) -> bool {
        let summary = &mut self.summary;
        (summary.end_offset, summary.size) = (to.end_offset, to.size);
        (summary.max_timestamp, summary.max_timestamp_offset) = to.newest;
        summary.indexed_position = to.offsets.map_or(0, |entry| entry.value);
        summary.indexed_timestamp = to.times.map_or(NO_TIMESTAMP, |entry| entry.key);
        self.tail.retain(|piece| piece.end_offset <= to.end_offset);
        self.checkpointed = false;
        self.checkpointed_size = self.checkpointed_size.min(to.size);
        let cuts_log = self.stored > Some(to.size);
        self.stored = self.stored.min(Some(to.size));
        let cuts_aborts = (self.aborts.as_mut()).is_some_and(|it| it.rewind(to.aborts.clone()));
        cuts_log | cuts_aborts | self.offsets.cut_after(to.offsets) | self.times.cut_after(to.times)
    }

    /// Where the tail begins. Every batch below that is wholly in the file.
    pub fn tail_position(&self) -> u32 {
        self.tail
            .front()
            .map_or(self.summary.size, |piece| piece.batch.start)
    }

    /// The bytes of `range`, which lies in the tail.
    pub fn tail_spans(&self, range: Range<u32>) -> impl Iterator<Item = Span> {
        let first = self
            .tail
            .partition_point(|piece| piece.batch.end <= range.start);
        let mut position = self.tail.get(first).map_or(0, |piece| piece.batch.start);
        let placed = self.tail.range(first..).map(move |piece| {
            let start = position;
            position += piece.bytes.len() as u32;
            (start..position, &piece.bytes)
        });
        let within = placed.take_while(move |(place, _)| place.start < range.end);
        within.filter_map(move |(place, bytes)| {
            let (start, end) = (place.start.max(range.start), place.end.min(range.end));
            (start < end).then(|| {
                bytes
                    .clone()
                    .narrow((start - place.start) as usize..(end - place.start) as usize)
            })
        })
    }

    /// The file now ends at `position`. Gives the offset after the last batch that this completed.
    pub fn on_stored(&mut self, position: u32) -> Option<i64> {
        self.stored = Some(position);
        let complete = self
            .tail
            .partition_point(|piece| piece.batch.end <= position);
        let end_offset = self
            .tail
            .drain(..complete)
            .next_back()
            .map(|piece| piece.end_offset);
        if self.tail.is_empty() {
            self.tail.shrink_to(TAIL_PIECES_KEPT);
        }
        end_offset
    }
}

#[cfg(test)]
mod tests {
    use bytes::Bytes;

    use super::*;

    #[test]
    fn only_kafkas_file_names_are_segment_files() {
        assert_eq!(
            FileKind::parse("00000000000000000042.timeindex"),
            Some((42, FileKind::TimeIndex))
        );
        for name in [
            "42.log",
            "-0000000000000000042.log",
            "00000000000000000042.log.bak",
            "checkpoint",
        ] {
            assert_eq!(FileKind::parse(name), None, "{name}");
        }
    }

    #[test]
    fn the_tail_gives_any_range_and_keeps_a_half_stored_batch() {
        let mut segment = Segment::new(0, 0);
        for (end_offset, batch, bytes) in [
            (1, 0..3, "abc"),
            (4, 3..9, "de"),
            (4, 3..9, "fghi"),
            (5, 9..10, "j"),
        ] {
            let bytes = Bytes::from_static(bytes.as_bytes()).into();
            segment.tail.push_back(Piece {
                end_offset,
                batch,
                lap: 0,
                bytes,
            });
        }
        let text = |segment: &Segment, range| {
            segment
                .tail_spans(range)
                .flat_map(|span| span.to_vec())
                .collect::<Vec<_>>()
        };
        for start in 0..10 {
            for end in start..=10 {
                assert_eq!(
                    text(&segment, start..end),
                    b"abcdefghij"[start as usize..end as usize]
                );
            }
        }
        assert_eq!(segment.on_stored(6), Some(1));
        assert_eq!(
            (segment.tail_position(), text(&segment, 6..10)),
            (3, b"ghij".to_vec())
        );
        assert_eq!(segment.on_stored(9), Some(4));
    }
}
