//! Cuts a file or a stream into records, without copying them.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::AsFd;

use anyhow::{Result, ensure};
use memchr::memmem::Finder;
use nix::poll::{PollFd, PollFlags, poll};

use crate::records::INFLATED_BYTES_MAX;

/// Small enough to stay in the CPU's cache until it has been cut up.
const READ_BYTES: usize = 256 << 10;
const RECORD_BYTES_MAX: usize = INFLATED_BYTES_MAX;

const UTF8_MARK: &[u8] = b"\xef\xbb\xbf";
const UTF16_MARKS: [&[u8]; 2] = [b"\xff\xfe", b"\xfe\xff"];

/// Where a record ends.
#[derive(Clone, Copy)]
pub enum Framing<'a> {
    /// At LF or CRLF. A byte order mark is dropped.
    Lines,
    Delimiter(&'a [u8]),
    WholeFile,
}

pub struct Input<'a, R = File> {
    source: R,
    is_text: bool,
    delimiter: Option<Finder<'a>>,
    buffer: Vec<u8>,
    /// The start of the buffer holds this much of a record that has not ended.
    filled: usize,
    /// How many records have been cut.
    pub count: u64,
}

impl Input<'_> {
    /// Whether a read would return within a moment.
    pub fn is_ready(&self, wait_ms: u8) -> bool {
        let mut watched = [PollFd::new(self.source.as_fd(), PollFlags::POLLIN)];
        poll(&mut watched, wait_ms) == Ok(1)
    }
}

impl<'a, R: Read> Input<'a, R> {
    pub fn new(source: R, framing: Framing<'a>) -> Self {
        Self {
            source,
            is_text: matches!(framing, Framing::Lines),
            delimiter: match framing {
                Framing::Lines => Some(Finder::new(b"\n")),
                Framing::Delimiter(delimiter) => Some(Finder::new(delimiter)),
                Framing::WholeFile => None,
            },
            buffer: vec![0; READ_BYTES],
            filled: 0,
            count: 0,
        }
    }

    /// Reads once, and gives the number of bytes. 0 is the end. [`Self::cut`] must follow.
    pub fn read(&mut self) -> Result<usize> {
        ensure!(
            self.filled <= RECORD_BYTES_MAX,
            "it is longer than {RECORD_BYTES_MAX} bytes"
        );
        let end = self.filled + READ_BYTES;
        self.buffer.resize(end.max(self.buffer.len()), 0);
        loop {
            match self.source.read(&mut self.buffer[self.filled..end]) {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                read => return Ok(read?),
            }
        }
    }

    /// Passes on the records that the last `read` bytes have completed.
    #[inline]
    pub fn cut(&mut self, read: usize, mut take: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
        let bytes = &self.buffer[..self.filled + read];
        if read == 0 && self.is_text && self.count == 0 {
            ensure!(
                !bytes.trim_ascii().contains(&b'\r'),
                "its lines end in CR alone; give --delimiter '\\r'"
            );
        }
        let mut take = |mut record: &[u8]| {
            if self.is_text {
                if self.count == 0 {
                    record = without_mark(record)?;
                }
                record = record.strip_suffix(b"\r").unwrap_or(record);
            }
            take(record)?;
            self.count += 1;
            anyhow::Ok(())
        };
        let mut start = 0;
        if let Some(delimiter) = &self.delimiter {
            let length = delimiter.needle().len();
            let searched = self.filled.saturating_sub(length - 1);
            for end in delimiter.find_iter(&bytes[searched..]) {
                take(&bytes[start..searched + end])?;
                start = searched + end + length;
            }
        }
        if read == 0 && (start < bytes.len() || self.delimiter.is_none()) {
            take(&bytes[start..])?;
        }
        let rest = start..bytes.len();
        self.filled = rest.len();
        if start > 0 {
            self.buffer.copy_within(rest, 0);
        }
        Ok(())
    }
}

#[cold]
fn without_mark(line: &[u8]) -> Result<&[u8]> {
    ensure!(
        !UTF16_MARKS.iter().any(|mark| line.starts_with(mark)),
        "it is UTF-16 text; save it as UTF-8, or give --delimiter to send its bytes as they are"
    );
    Ok(line.strip_prefix(UTF8_MARK).unwrap_or(line))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Gives so many bytes at a time.
    struct Trickle<'a>(&'a [u8], usize);

    impl Read for Trickle<'_> {
        fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
            self.0.read(&mut buffer[..self.1])
        }
    }

    fn assert_cuts(text: &str, framing: Framing, expected: &[&str]) {
        for step in 1..=text.len() + 1 {
            let mut input = Input::new(Trickle(text.as_bytes(), step), framing);
            let (mut records, mut read) = (Vec::new(), 1);
            while read > 0 {
                read = input.read().unwrap();
                let take = |record: &[u8]| {
                    records.push(String::from_utf8(record.to_vec())?);
                    Ok(())
                };
                input.cut(read, take).unwrap();
            }
            assert_eq!(records, expected, "{step} bytes at a time");
        }
    }

    #[test]
    fn records_are_the_same_however_the_bytes_arrive() {
        assert_cuts(
            "\u{feff}a\r\n\nbc\r\nd",
            Framing::Lines,
            &["a", "", "bc", "d"],
        );
        assert_cuts("", Framing::Lines, &[]);
        assert_cuts("a\r\nb\n", Framing::Delimiter(b"\n"), &["a\r", "b"]);
        assert_cuts("a-b-----c---", Framing::Delimiter(b"---"), &["a-b", "--c"]);
        assert_cuts("a\nb\n", Framing::WholeFile, &["a\nb\n"]);
        assert_cuts("", Framing::WholeFile, &[""]);
    }
}
