//! A segment's abort index: the transactions that its markers aborted, in the markers' order.
//!
//! ```text
//! producer id (8)  first offset (8)  span's first offset (8)  marker's relative offset (4)  crc32c (4)
//! ```
//!
//! The *span* of entry `n`, counted from 1, is the entries up to it that are as many as the lowest
//! bit of `n` says. So the file is a Fenwick tree that only grows at its end, and a search steps over
//! any run of transactions that began too late, however long another stayed open around them.

use std::io;
use std::ops::Range;

use bytes::{Buf, BufMut, Bytes, TryGetError};

use super::Log;
use super::index::Index;
use super::segment::{FileKind, Segment};
use crate::io::{Handle, Io, OpenMode};

/// Every checksum starts from it.
const VERSION: u32 = 1;
pub const ENTRY_BYTES: u32 = 32;
const PAGE_ENTRIES: u32 = 128;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Abort {
    pub producer_id: i64,
    pub first_offset: i64,
    pub marker_offset: i64,
}

#[derive(Clone, Copy)]
struct Entry {
    abort: Abort,
    span_first: i64,
}

impl Entry {
    fn decode(bytes: &[u8], base_offset: i64) -> Option<Entry> {
        let (mut fields, crc) = bytes.get(..ENTRY_BYTES as usize)?.split_last_chunk()?;
        (crc32c::crc32c_append(VERSION, fields) == u32::from_be_bytes(*crc)).then(|| {
            let (producer_id, first_offset) = (fields.get_i64(), fields.get_i64());
            Entry {
                span_first: fields.get_i64(),
                abort: Abort {
                    producer_id,
                    first_offset,
                    marker_offset: base_offset + i64::from(fields.get_u32()),
                },
            }
        })
    }
}

/// `None` if the entry at the start of `bytes` is damaged.
pub fn decode_entry(bytes: &[u8], base_offset: i64) -> Option<Abort> {
    Entry::decode(bytes, base_offset).map(|entry| entry.abort)
}

/// The entry before the span of entry `number`.
fn before_span(number: u32) -> u32 {
    number & (number - 1)
}

/// All that has to be known of an index to add to it.
#[derive(Clone, Debug, Default)]
pub struct Outline {
    count: u32,
    last_marker: i64,
    /// The first offsets of the spans that together make up the index, oldest first.
    spans: Vec<i64>,
}

#[derive(Debug)]
pub struct AbortIndex {
    pub file: Index,
    outline: Outline,
}

impl AbortIndex {
    fn stored(outline: Outline) -> Box<AbortIndex> {
        let file = Index::of_bytes(outline.count * ENTRY_BYTES);
        Box::new(AbortIndex { file, outline })
    }

    fn may_touch(&self, offsets: &Range<i64>) -> bool {
        self.outline.last_marker >= offsets.start
            && self.outline.spans.iter().any(|first| *first < offsets.end)
    }

    /// True if its file has more than it now does.
    pub fn rewind(&mut self, outline: Outline) -> bool {
        self.outline = outline;
        self.file.cut_to(self.outline.count * ENTRY_BYTES)
    }

    /// Whether the file, which is long enough, ends as the checkpoint says. One that was rebuilt
    /// since may lack the transactions whose records were gone by then.
    pub async fn matches(&self, io: &Io, file: &Handle, base_offset: i64) -> io::Result<bool> {
        let end = u64::from(self.file.size());
        let last = io.read(file, end - u64::from(ENTRY_BYTES)..end).await?;
        let last = Entry::decode(&last, base_offset);
        Ok(last.is_some_and(|last| last.abort.marker_offset == self.outline.last_marker))
    }

    pub fn encode(index: Option<&AbortIndex>, out: &mut Vec<u8>) {
        let outline = index.map(|index| &index.outline);
        out.put_u32(outline.map_or(0, |outline| outline.count));
        if let Some(outline) = outline.filter(|outline| outline.count > 0) {
            out.put_i64(outline.last_marker);
            outline.spans.iter().for_each(|first| out.put_i64(*first));
        }
    }

    pub fn decode(input: &mut &[u8]) -> Result<Option<Box<AbortIndex>>, TryGetError> {
        let count = input.try_get_u32()?;
        if count == 0 {
            return Ok(None);
        }
        let last_marker = input.try_get_i64()?;
        let spans = (0..count.count_ones()).map(|_| input.try_get_i64());
        Ok(Some(AbortIndex::stored(Outline {
            count,
            last_marker,
            spans: spans.collect::<Result<_, _>>()?,
        })))
    }
}

impl Segment {
    /// Its marker comes after those that the segment has.
    pub fn note_abort(&mut self, abort: Abort) {
        let index = (self.aborts).get_or_insert_with(|| AbortIndex::stored(Outline::default()));
        let outline = &mut index.outline;
        (outline.count, outline.last_marker) = (outline.count + 1, abort.marker_offset);
        let merged = outline.spans.len() - outline.count.trailing_zeros() as usize;
        let span_first = (outline.spans.drain(merged..)).fold(abort.first_offset, i64::min);
        outline.spans.push(span_first);

        let mut entry = Vec::with_capacity(ENTRY_BYTES as usize);
        entry.put_i64(abort.producer_id);
        entry.put_i64(abort.first_offset);
        entry.put_i64(span_first);
        entry.put_u32((abort.marker_offset - self.base_offset) as u32);
        entry.put_u32(crc32c::crc32c_append(VERSION, &entry));
        index.file.push_bytes(&entry);
    }
}

/// Reads one index, and keeps the last page that it needed.
struct Reader<'a> {
    log: &'a Log,
    base_offset: i64,
    /// Its position in the file.
    page: (u32, Bytes),
}

impl Reader<'_> {
    fn new(log: &Log, base_offset: i64) -> Reader<'_> {
        Reader {
            log,
            base_offset,
            page: (0, Bytes::new()),
        }
    }

    fn with_index<T>(&self, read: impl FnOnce(&AbortIndex) -> T) -> io::Result<T> {
        let state = &mut self.log.state.borrow_mut();
        let index = (state.segment(self.base_offset)).and_then(|it| it.aborts.as_deref());
        index.map(read).ok_or(io::ErrorKind::NotFound.into())
    }

    async fn entry(&mut self, number: u32) -> io::Result<Entry> {
        let (log, base_offset) = (self.log, self.base_offset);
        let position = (number - 1) * ENTRY_BYTES;
        let pending = |index: &AbortIndex| {
            let bytes = index.file.pending_from(position)?;
            Some(Entry::decode(bytes, base_offset))
        };
        let entry = match self.with_index(pending)? {
            Some(entry) => entry,
            None => {
                let (start, page) = &self.page;
                if !(*start..start + page.len() as u32).contains(&position) {
                    // Searches go backwards.
                    let start = position - position % (PAGE_ENTRIES * ENTRY_BYTES);
                    let file = log.file(base_offset, FileKind::AbortIndex, OpenMode::Existing);
                    let range = start.into()..(position + ENTRY_BYTES).into();
                    self.page = (start, log.io().read(&file.await?, range).await?);
                }
                let (start, page) = &self.page;
                Entry::decode(&page[(position - start) as usize..], base_offset)
            }
        };
        entry.ok_or_else(|| {
            let path = log.path(base_offset, FileKind::AbortIndex);
            let advice = "Remove it while the broker is stopped, and it is rebuilt";
            let message = format!("{path:?} is damaged. {advice}");
            io::Error::new(io::ErrorKind::InvalidData, message)
        })
    }
}

impl Log {
    /// The segments whose indexes may name a transaction that overlaps `offsets`.
    pub(super) fn segments_aborting(&self, offsets: &Range<i64>) -> Vec<i64> {
        let state = self.state.borrow();
        if state.producers.decided().is_none() {
            return Vec::new();
        }
        let first = state.segment_index(offsets.start.max(state.first_offset()));
        let aborting = (state.segments.range(first..))
            .filter(|it| (it.aborts.as_ref()).is_some_and(|index| index.may_touch(offsets)));
        aborting.map(|segment| segment.base_offset).collect()
    }

    /// The aborted transactions that overlap `offsets`, in no particular order. The result means
    /// nothing if [`Log::rewrites`] has changed meanwhile.
    pub(super) async fn aborts_in(&self, offsets: Range<i64>) -> io::Result<Vec<Abort>> {
        let mut aborts = Vec::new();
        for base_offset in self.segments_aborting(&offsets) {
            let mut reader = Reader::new(self, base_offset);
            let mut number = reader.with_index(|index| index.outline.count)?;
            while number > 0 {
                let Entry { abort, span_first } = reader.entry(number).await?;
                if abort.marker_offset < offsets.start {
                    break;
                } else if span_first >= offsets.end {
                    number = before_span(number);
                } else {
                    aborts.extend(Some(abort).filter(|it| it.first_offset < offsets.end));
                    number -= 1;
                }
            }
        }
        Ok(aborts)
    }

    /// What a segment's index was like before the markers from `offset` on.
    pub(super) async fn outline_before(
        &self,
        base_offset: i64,
        offset: i64,
    ) -> io::Result<Outline> {
        let mut reader = Reader::new(self, base_offset);
        let mut outline = Outline::default();
        let mut number = reader.with_index(|it| it.outline.count).unwrap_or(0);
        while number > 0 {
            let Entry { abort, span_first } = reader.entry(number).await?;
            if abort.marker_offset >= offset {
                number -= 1;
                continue;
            } else if outline.count == 0 {
                (outline.count, outline.last_marker) = (number, abort.marker_offset);
            }
            outline.spans.insert(0, span_first);
            number = before_span(number);
        }
        Ok(outline)
    }
}
