//! What one group has yet to be sent: from memory in vectored writes, from segments by `sendfile`.

use std::collections::VecDeque;
use std::io::{self, IoSlice, Write};
use std::net::TcpStream;
use std::ops::Range;

use nix::sys::sendfile::sendfile;

use crate::WORD_BYTES;
use crate::journal::Journal;
use crate::log::Slice;

const SLICES_PER_WRITE_MAX: usize = 1023;

#[derive(Default)]
pub struct Outbox {
    slices: VecDeque<Slice>,
    /// The bytes in `slices` that are part of the answer under way, and those that came after it.
    answer_bytes: usize,
    later_bytes: usize,
    prefix: [u8; WORD_BYTES],
    prefix_left: usize,
}

impl Outbox {
    pub fn push(&mut self, mut slice: Slice) {
        self.later_bytes += range(&mut slice).len();
        self.slices.push_back(slice);
    }

    /// Begins an answer of all that is here, unless there is nothing.
    pub fn start_answer(&mut self) -> bool {
        self.answer_bytes = std::mem::take(&mut self.later_bytes);
        self.prefix = (self.answer_bytes as u32).to_be_bytes();
        self.prefix_left = WORD_BYTES;
        self.answer_bytes > 0
    }

    /// Sends the rest of the answer, or fails with `WouldBlock` and keeps its place.
    pub fn send(&mut self, mut socket: &TcpStream, journal: &Journal) -> io::Result<()> {
        while self.answer_bytes > 0 {
            let sent = match &self.slices[0] {
                Slice::Segment(file, range) if self.prefix_left == 0 => {
                    sendfile(socket, file, Some(&mut (range.start as i64)), range.len())?
                }
                _ => socket.write_vectored(&self.in_memory(journal))?,
            };
            self.advance(sent);
        }
        Ok(())
    }

    fn in_memory<'a>(&'a self, journal: &'a Journal) -> Vec<IoSlice<'a>> {
        let mut left = self.answer_bytes;
        let batches = self.slices.iter().map_while(|slice| match slice {
            Slice::Journal(span) if left > 0 => {
                left -= span.len();
                Some(journal.get(span))
            }
            _ => None,
        });
        std::iter::once(&self.prefix[WORD_BYTES - self.prefix_left..])
            .chain(batches.take(SLICES_PER_WRITE_MAX))
            .map(IoSlice::new)
            .collect()
    }

    fn advance(&mut self, sent: usize) {
        let mut left = sent.saturating_sub(self.prefix_left);
        self.prefix_left = self.prefix_left.saturating_sub(sent);
        self.answer_bytes -= left;
        while left > 0 {
            let first = range(&mut self.slices[0]);
            let taken = first.len().min(left);
            first.start += taken;
            left -= taken;
            if first.start == first.end {
                self.slices.pop_front();
            }
        }
    }
}

fn range(slice: &mut Slice) -> &mut Range<usize> {
    match slice {
        Slice::Journal(range) | Slice::Segment(_, range) => range,
    }
}
