//! Reads a file from front to back in large blocks.

use std::io;
use std::ops::Range;

use bytes::{Buf, BytesMut};

use crate::io::{Handle, Io};

/// Small enough to be worked on while it is still in the CPU's cache.
const BLOCK_BYTES: u64 = 256 * 1024;

pub struct Scanner<'a> {
    io: &'a Io,
    file: Handle,
    rest: Range<u64>,
    /// The start of `rest`.
    buffer: BytesMut,
}

impl<'a> Scanner<'a> {
    pub fn new(io: &'a Io, file: Handle, range: Range<u64>) -> Scanner<'a> {
        Scanner {
            io,
            file,
            rest: range,
            buffer: BytesMut::new(),
        }
    }

    pub fn position(&self) -> u64 {
        self.rest.start
    }

    pub fn is_at_end(&self) -> bool {
        self.rest.is_empty()
    }

    /// The next `len` bytes, or `None` if the range ends before them.
    pub async fn peek(&mut self, len: usize) -> io::Result<Option<&[u8]>> {
        if self.buffer.len() < len {
            let Range { start, end } = self.rest;
            if start + len as u64 > end {
                return Ok(None);
            }
            let from = start + self.buffer.len() as u64;
            let range = from..end.min((from + BLOCK_BYTES).max(start + len as u64));
            let buffer = std::mem::take(&mut self.buffer);
            self.buffer = self.io.read_into(&self.file, range, buffer).await?;
        }
        Ok(Some(&self.buffer[..len]))
    }

    /// Moves past bytes that have been peeked at.
    pub fn skip(&mut self, len: usize) {
        self.buffer.advance(len);
        self.rest.start += len as u64;
    }
}
