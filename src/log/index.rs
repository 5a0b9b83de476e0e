//! A segment's offset and time indexes, in Kafka's formats.
//!
//! Both are sorted entries of a key and a four-byte value. New entries wait in memory until they
//! fill a page or the log is checkpointed, so a quiet partition writes one file and not three.

use std::io;
use std::ops::Range;

use bytes::Bytes;

use crate::io::{Handle, Io};

const VALUE_BYTES: usize = 4;
const PAGE_BYTES: usize = 4096;

#[derive(Debug)]
pub struct Index {
    key_bytes: u8,
    /// How much of it is in its file.
    stored_bytes: u32,
    pending: Vec<u8>,
}

#[derive(Clone, Copy, Debug)]
pub struct Entry {
    pub key: i64,
    pub value: u32,
    /// The size of the index up to and with this entry.
    pub end_bytes: u32,
}

/// A look-up finds the last entry whose key, or whose value, is at most this.
#[derive(Clone, Copy, Debug)]
pub enum Probe {
    Key(i64),
    Value(i64),
    /// The entry that follows this one, or the first. The last if there is none.
    After(Option<Entry>),
}

impl Probe {
    fn reaches(self, entry: Entry, width: usize) -> bool {
        match self {
            Probe::Key(key) => entry.key <= key,
            Probe::Value(value) => i64::from(entry.value) <= value,
            Probe::After(before) => {
                entry.end_bytes - width as u32 <= before.map_or(0, |it| it.end_bytes)
            }
        }
    }
}

/// Where the answer to a look-up is.
pub enum Lookup {
    Found(Option<Entry>),
    InFile(FileSearch),
}

impl Index {
    /// From a batch's last offset, relative to the segment's base, to the batch's position.
    pub fn of_offsets(stored_bytes: u32) -> Index {
        Index {
            key_bytes: 4,
            stored_bytes,
            pending: Vec::new(),
        }
    }

    /// From the largest timestamp so far to the relative last offset of the batch that has it.
    pub fn of_times(stored_bytes: u32) -> Index {
        Index {
            key_bytes: 8,
            stored_bytes,
            pending: Vec::new(),
        }
    }

    /// For entries that the caller lays out and searches.
    pub fn of_bytes(stored_bytes: u32) -> Index {
        Index {
            key_bytes: 0,
            stored_bytes,
            pending: Vec::new(),
        }
    }

    pub fn push_bytes(&mut self, entry: &[u8]) {
        self.pending.extend_from_slice(entry);
    }

    /// `None` if `position` is in the file.
    pub fn pending_from(&self, position: u32) -> Option<&[u8]> {
        let start = position.checked_sub(self.stored_bytes)?;
        Some(self.pending.get(start as usize..).unwrap_or_default())
    }

    /// Keys are not negative, and ascend.
    pub fn push(&mut self, key: i64, value: u32) {
        self.pending
            .extend_from_slice(&key.to_be_bytes()[8 - usize::from(self.key_bytes)..]);
        self.pending.extend_from_slice(&value.to_be_bytes());
    }

    pub fn size(&self) -> u32 {
        self.stored_bytes + self.pending.len() as u32
    }

    pub fn has_a_page_pending(&self) -> bool {
        self.pending.len() >= PAGE_BYTES
    }

    /// The entries that the file lacks, and their position in it.
    pub fn pending(&self) -> (u64, Bytes) {
        (
            self.stored_bytes.into(),
            Bytes::copy_from_slice(&self.pending),
        )
    }

    pub fn on_stored(&mut self, bytes: usize) {
        self.stored_bytes += bytes as u32;
        self.pending = self.pending.split_off(bytes);
    }

    /// Drops what follows `last`. True if the file has some of that.
    pub fn cut_after(&mut self, last: Option<Entry>) -> bool {
        self.cut_to(last.map_or(0, |entry| entry.end_bytes))
    }

    pub fn cut_to(&mut self, size: u32) -> bool {
        self.pending
            .truncate(size.saturating_sub(self.stored_bytes) as usize);
        let cuts_file = size < self.stored_bytes;
        self.stored_bytes = self.stored_bytes.min(size);
        cuts_file
    }

    pub fn floor(&self, probe: Probe) -> Lookup {
        let key_bytes = usize::from(self.key_bytes);
        match floor(&self.pending, self.stored_bytes.into(), key_bytes, probe) {
            None if self.stored_bytes > 0 => Lookup::InFile(FileSearch {
                key_bytes,
                entries: u64::from(self.stored_bytes) / (key_bytes + VALUE_BYTES) as u64,
                probe,
            }),
            found => Lookup::Found(found),
        }
    }
}

pub struct FileSearch {
    key_bytes: usize,
    entries: u64,
    probe: Probe,
}

impl FileSearch {
    /// Bisects entry by entry down to one page, and that page in memory.
    pub async fn run(self, io: &Io, file: &Handle) -> io::Result<Option<Entry>> {
        let width = (self.key_bytes + VALUE_BYTES) as u64;
        let search = async |entries: Range<u64>| {
            let bytes = io
                .read(file, entries.start * width..entries.end * width)
                .await?;
            Ok(floor(
                &bytes,
                entries.start * width,
                self.key_bytes,
                self.probe,
            ))
        };
        let (mut low, mut high) = (0, self.entries);
        while (high - low) * width > PAGE_BYTES as u64 {
            let middle = low.midpoint(high);
            match search(middle..middle + 1).await? {
                Some(_) => low = middle,
                None => high = middle,
            }
        }
        search(low..high).await
    }
}

/// `entries` lie at `position` of their index.
fn floor(entries: &[u8], position: u64, key_bytes: usize, probe: Probe) -> Option<Entry> {
    let width = key_bytes + VALUE_BYTES;
    let entry = |index: usize| {
        let (key, value) = entries[index * width..][..width].split_at(key_bytes);
        Entry {
            key: number(key),
            value: number(value) as u32,
            end_bytes: position as u32 + ((index + 1) * width) as u32,
        }
    };
    let (mut low, mut high) = (0, entries.len() / width);
    while low < high {
        let middle = low.midpoint(high);
        if probe.reaches(entry(middle), width) {
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    low.checked_sub(1).map(entry)
}

pub(super) fn number(big_endian: &[u8]) -> i64 {
    big_endian
        .iter()
        .fold(0, |number, byte| number << 8 | i64::from(*byte))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn entries_have_kafkas_layout() {
        let (mut offsets, mut times) = (Index::of_offsets(16), Index::of_times(0));
        offsets.push(0x0102, 0x0304);
        times.push(0x0102_0304_0506, 7);
        assert_eq!(
            offsets.pending(),
            (16, Bytes::from_static(&[0, 0, 1, 2, 0, 0, 3, 4]))
        );
        assert_eq!(times.pending().1, [0, 0, 1, 2, 3, 4, 5, 6, 0, 0, 0, 7][..]);
    }

    #[test]
    fn a_look_up_finds_the_last_entry_not_above_its_key() {
        let mut index = Index::of_times(0);
        (1..=5).for_each(|step| index.push(step * 10, step as u32));
        let found = |index: &Index, key| match index.floor(Probe::Key(key)) {
            Lookup::Found(entry) => Ok(entry.map(|entry| entry.value)),
            Lookup::InFile(search) => Err(search.entries),
        };
        let answers = [9, 10, 29, 30, 50, i64::MAX].map(|key| found(&index, key).unwrap());
        assert_eq!(answers, [None, Some(1), Some(2), Some(3), Some(5), Some(5)]);

        index.on_stored(24);
        assert_eq!(
            (found(&index, 29), found(&index, 30)),
            (Err(2), Ok(Some(3)))
        );
    }
}
