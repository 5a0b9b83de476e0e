//! A run of bytes that lie partly in memory and partly in files.

use std::io;
use std::ops::Range;

use bytes::{Bytes, BytesMut};

use super::{Handle, Io, Span};

#[derive(Clone, Debug)]
pub enum Slice {
    Memory(Span),
    /// The handle keeps the bytes readable after the file is deleted.
    File {
        file: Handle,
        range: Range<u64>,
    },
}

impl Slice {
    pub fn size(&self) -> usize {
        match self {
            Slice::Memory(span) => span.len(),
            Slice::File { range, .. } => (range.end - range.start) as usize,
        }
    }

    /// Keeps only `part` of the slice.
    #[must_use]
    pub fn narrow(self, part: Range<usize>) -> Slice {
        match self {
            Slice::Memory(span) => Slice::Memory(span.narrow(part)),
            Slice::File { file, range } => Slice::File {
                file,
                range: range.start + part.start as u64..range.start + part.end as u64,
            },
        }
    }

    /// See [`Span::detach`].
    pub fn detach(&mut self) {
        if let Slice::Memory(span) = self {
            span.detach();
        }
    }
}

impl From<Bytes> for Slice {
    fn from(bytes: Bytes) -> Slice {
        Slice::Memory(bytes.into())
    }
}

/// Slices in order, none of them empty.
#[derive(Debug, Default)]
pub struct Slices {
    parts: Vec<Slice>,
    len: usize,
}

impl Slices {
    pub fn with_capacity(parts: usize) -> Slices {
        Slices {
            parts: Vec::with_capacity(parts),
            len: 0,
        }
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub fn parts(&self) -> &[Slice] {
        &self.parts
    }

    pub fn starts_in_file(&self) -> bool {
        matches!(self.parts.first(), Some(Slice::File { .. }))
    }

    pub fn into_parts(self) -> Vec<Slice> {
        self.parts
    }

    pub fn push(&mut self, slice: Slice) {
        if slice.size() > 0 {
            self.len += slice.size();
            self.parts.push(slice);
        }
    }

    pub fn append(&mut self, mut other: Slices) {
        self.len += other.len;
        self.parts.append(&mut other.parts);
    }

    pub fn truncate(&mut self, len: usize) {
        while self.len > len {
            let last = self.parts.pop().expect("the length counts the parts");
            self.len -= last.size();
            self.push(last.narrow(0..len.saturating_sub(self.len)));
        }
    }

    /// Copies everything into one buffer.
    pub async fn load(&self, io: &Io) -> io::Result<Bytes> {
        let mut buffer = BytesMut::with_capacity(self.len);
        for slice in &self.parts {
            match slice {
                Slice::Memory(span) => buffer.extend_from_slice(span),
                Slice::File { file, range } => {
                    buffer = io.read_into(file, range.clone(), buffer).await?
                }
            }
        }
        Ok(buffer.freeze())
    }
}

impl From<Bytes> for Slices {
    fn from(bytes: Bytes) -> Slices {
        let mut slices = Slices::default();
        slices.push(bytes.into());
        slices
    }
}
