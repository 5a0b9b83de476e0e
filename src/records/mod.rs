//! Kafka's record batch format, version 2: reading it, checking what clients send, and writing it.
//!
//! A batch travels as a [`BatchHeader`] and a body. The broker changes only the header, so the body
//! is never copied on its way to the log. Nothing here reads a clock or does I/O.

mod buffer;
mod builder;
mod codec;
mod committed;
mod decoder;
mod error;
mod filter;
mod header;
mod marker;
mod recompressor;
mod record;
#[cfg(test)]
mod tests;
mod validator;
mod varint;

pub use buffer::RecordBuffer;
pub use builder::BatchBuilder;
pub use codec::{Compression, Encoding, INFLATED_BYTES_MAX, UnknownCompression};
pub use committed::Committed;
pub use decoder::Decoder;
pub use error::{BatchError, RECORD_ERRORS_MAX, RecordFault};
pub use filter::{BatchFilter, OpenBatch, Retained};
pub use header::{BatchHeader, HEADER_BYTES, NO_TIMESTAMP, batches, sequence_after};
pub use marker::Marker;
pub use recompressor::Recompressor;
pub use record::{Entry, Headers, Record};
pub use validator::{Rules, Validator};

use bytes::Bytes;

/// A batch that may be appended to a log. It comes from a [`Validator`] or a [`BatchBuilder`].
#[derive(Clone, Debug)]
pub struct ValidBatch {
    header: BatchHeader,
    body: Bytes,
}

impl ValidBatch {
    pub fn header(&self) -> &BatchHeader {
        &self.header
    }

    /// The bytes after the header, compressed if the header says so.
    pub fn body(&self) -> &Bytes {
        &self.body
    }

    /// Makes `now_ms` stand in for every record's timestamp.
    pub fn set_append_time(&mut self, now_ms: i64) {
        self.header.set_append_time(now_ms, &self.body);
    }

    pub fn into_parts(self) -> (BatchHeader, Bytes) {
        (self.header, self.body)
    }

    /// A copy of the whole batch in one piece, as the wire carries it.
    pub fn to_bytes(&self) -> Bytes {
        [self.header.as_bytes().as_slice(), &self.body]
            .concat()
            .into()
    }
}
