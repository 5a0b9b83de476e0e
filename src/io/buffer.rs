//! Bytes shared by reference: on the heap, or in a mapped file that is appended to while it is read.
#![allow(unsafe_code)]

use std::ops::{Deref, Range};
use std::sync::Arc;

use bytes::Bytes;
use memmap2::MmapRaw;

/// A part of a mapping that no other region overlaps.
#[derive(Debug)]
struct Region {
    mapping: Arc<MmapRaw>,
    range: Range<usize>,
}

impl Region {
    fn pointer(&self) -> *mut u8 {
        self.mapping.as_mut_ptr().wrapping_add(self.range.start)
    }
}

/// Keeps a [`Chunk`] from being cleared.
#[derive(Clone, Debug)]
pub struct Hold(Arc<Region>);

impl Hold {
    /// Where the chunk lies in memory.
    pub fn addresses(&self) -> Range<usize> {
        let start = self.0.pointer().addr();
        start..start + self.0.range.len()
    }
}

/// The one writer of a region. It only appends, so the spans that it has handed out never change.
#[derive(Debug)]
pub struct Chunk {
    region: Arc<Region>,
    filled: usize,
}

impl Chunk {
    /// Divides a writable mapping into chunks at `ranges`, which must ascend.
    pub fn split(mapping: MmapRaw, ranges: impl Iterator<Item = Range<usize>>) -> Vec<Chunk> {
        let mapping = Arc::new(mapping);
        let mut taken = 0;
        ranges
            .map(|range| {
                assert!(taken <= range.start && range.start < range.end);
                assert!(range.end <= mapping.len());
                taken = range.end;
                let mapping = mapping.clone();
                let region = Arc::new(Region { mapping, range });
                Chunk { region, filled: 0 }
            })
            .collect()
    }

    pub fn room(&self) -> usize {
        self.region.range.len() - self.filled
    }

    /// Where in the mapping the next append lands.
    pub fn position(&self) -> u64 {
        (self.region.range.start + self.filled) as u64
    }

    pub fn hold(&self) -> Hold {
        Hold(self.region.clone())
    }

    /// Copies `parts` in, one after another. Panics unless there is [`room`](Self::room).
    pub fn append(&mut self, parts: &[&[u8]]) -> Span {
        let start = self.filled;
        for part in parts {
            assert!(part.len() <= self.room());
            // SAFETY: the target lies inside the region, above every span handed out, and this is
            // the region's only writer, so nothing else refers to those bytes.
            unsafe {
                let target = self.region.pointer().add(self.filled);
                target.copy_from_nonoverlapping(part.as_ptr(), part.len());
            }
            self.filled += part.len();
        }
        Span(Backing::Mapped {
            region: self.region.clone(),
            range: start..self.filled,
        })
    }

    /// Empties the chunk, unless a span or a hold still refers to it.
    pub fn try_clear(&mut self) -> bool {
        let unused =
            Arc::strong_count(&self.region) == 1 && Arc::get_mut(&mut self.region).is_some();
        if unused {
            self.filled = 0;
        }
        unused
    }
}

/// Immutable bytes that are cheap to clone and to send to another shard.
#[derive(Clone, Debug)]
pub struct Span(Backing);

#[derive(Clone, Debug)]
enum Backing {
    Heap(Bytes),
    Mapped {
        region: Arc<Region>,
        range: Range<usize>,
    },
}

impl Span {
    /// Keeps only `part` of the span.
    #[must_use]
    pub fn narrow(mut self, part: Range<usize>) -> Span {
        assert!(part.start <= part.end && part.end <= self.len());
        match &mut self.0 {
            Backing::Heap(bytes) => *bytes = bytes.slice(part),
            Backing::Mapped { range, .. } => {
                *range = range.start + part.start..range.start + part.end
            }
        }
        self
    }

    /// Copies mapped bytes to the heap, so that a slow reader does not keep their chunk from reuse.
    pub fn detach(&mut self) {
        if matches!(self.0, Backing::Mapped { .. }) {
            self.0 = Backing::Heap(Bytes::copy_from_slice(self));
        }
    }
}

impl From<Bytes> for Span {
    fn from(bytes: Bytes) -> Span {
        Span(Backing::Heap(bytes))
    }
}

impl Deref for Span {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match &self.0 {
            Backing::Heap(bytes) => bytes,
            // SAFETY: the range was filled before the span was made, and its chunk writes there
            // again only once no span shares the region. The region keeps the mapping alive.
            Backing::Mapped { region, range } => unsafe {
                std::slice::from_raw_parts(region.pointer().add(range.start), range.len())
            },
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chunk() -> Chunk {
        let mapping = memmap2::MmapMut::map_anon(4096).unwrap().into();
        Chunk::split(mapping, std::iter::once(16..32)).remove(0)
    }

    #[test]
    fn a_chunk_is_not_cleared_while_its_bytes_are_in_use() {
        let mut chunk = chunk();
        let mut span = chunk.append(&[b"head", b"body"]).narrow(2..6);
        assert_eq!((chunk.room(), chunk.position()), (8, 24));
        assert!(!chunk.try_clear());

        span.detach();
        assert!(chunk.try_clear());
        chunk.append(&[b"something else"]);
        assert_eq!(&*span, b"adbo");
    }

    #[test]
    #[should_panic(expected = "room")]
    fn an_append_cannot_leave_its_chunk() {
        chunk().append(&[&[0; 17]]);
    }
}
