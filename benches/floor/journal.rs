//! One reused, mapped file that takes every small batch with a copy and no system call.

#![expect(unsafe_code, reason = "a shared file mapping")]

use std::fs::File;
use std::io::{self, Write};
use std::num::NonZeroUsize;
use std::ops::Range;
use std::path::Path;

use nix::sys::mman::{MapFlags, ProtFlags, mmap};

/// The broker's default. A quarter is reclaimed at a time.
const JOURNAL_BYTES: usize = 256 << 20;
const PART_BYTES: usize = JOURNAL_BYTES / 4;

/// Positions count on over the laps. No span crosses from one part to the next.
pub type Span = Range<usize>;

pub struct Journal {
    file: File,
    /// Mapped until the process ends.
    bytes: &'static mut [u8],
    head: usize,
}

impl Journal {
    pub fn create(path: &Path) -> io::Result<Self> {
        let mut file = File::create_new(path)?;
        // Written blocks, unlike reserved ones, need no change of metadata at a sync.
        let zeros = vec![0; 1 << 20];
        for _ in 0..JOURNAL_BYTES / zeros.len() {
            file.write_all(&zeros)?;
        }
        file.sync_data()?;
        let length = const { NonZeroUsize::new(JOURNAL_BYTES).unwrap() };
        let access = ProtFlags::PROT_READ | ProtFlags::PROT_WRITE;
        // SAFETY: the file is this long, nothing else opens it, and the mapping is never removed.
        let bytes = unsafe {
            let start = mmap(None, length, access, MapFlags::MAP_SHARED, &file, 0)?;
            std::slice::from_raw_parts_mut(start.as_ptr().cast(), JOURNAL_BYTES)
        };
        Ok(Self {
            file,
            bytes,
            head: 0,
        })
    }

    /// Moves to the next part if `bytes` do not fit in this one, and then returns the position
    /// below which spans are about to be overwritten.
    pub fn make_room(&mut self, bytes: usize) -> Option<usize> {
        let next = (self.head / PART_BYTES + 1) * PART_BYTES;
        if self.head + bytes < next {
            return None;
        }
        self.head = next;
        (next + PART_BYTES).checked_sub(JOURNAL_BYTES)
    }

    pub fn push(&mut self, batch: &[u8]) -> Span {
        let start = self.head;
        self.bytes[start % JOURNAL_BYTES..][..batch.len()].copy_from_slice(batch);
        self.head += batch.len();
        start..self.head
    }

    pub fn get(&self, span: &Span) -> &[u8] {
        assert!(
            self.head <= span.start + JOURNAL_BYTES,
            "the span was overwritten"
        );
        &self.bytes[span.start % JOURNAL_BYTES..][..span.len()]
    }

    pub fn sync(&self) -> io::Result<()> {
        self.file.sync_data()
    }
}
