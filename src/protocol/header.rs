//! Request headers, and the framing of responses.

use std::sync::Arc;

use bytes::{Buf, BufMut, Bytes, BytesMut};
use kafka_protocol::messages::ApiKey;
use kafka_protocol::protocol::Encodable;

use super::wire::{DecodeError, Reader, Writer};
use crate::io::{Slice, Slices, Span};

/// Small responses share one allocation of this size, which is reused once they are sent.
const TEXT_BUFFER_BYTES: usize = 1024;

#[derive(Clone, Copy, Debug)]
pub struct RequestHeader {
    pub key: ApiKey,
    pub version: i16,
    pub correlation_id: i32,
}

impl RequestHeader {
    /// Takes the fields that every version starts with. The inner error is a key that Kafka lacks.
    pub fn decode(frame: &mut Bytes) -> Result<Result<RequestHeader, i16>, DecodeError> {
        let (key, version, correlation_id) = (
            frame.try_get_i16()?,
            frame.try_get_i16()?,
            frame.try_get_i32()?,
        );
        Ok(ApiKey::try_from(key)
            .map(|key| RequestHeader {
                key,
                version,
                correlation_id,
            })
            .map_err(|()| key))
    }

    /// Takes the rest of the header, and gives the client id.
    pub fn decode_rest(&self, frame: &mut Bytes) -> Result<Bytes, DecodeError> {
        // The client id keeps its old form in every version.
        let mut reader = Reader {
            bytes: frame,
            flexible: false,
        };
        let client_id = reader.nullable_string()?;
        reader.flexible = self.key.request_header_version(self.version) >= 2;
        reader.skip_tagged_fields()?;
        Ok(client_id.unwrap_or_default())
    }
}

/// Responses that wait to be sent together.
#[derive(Default)]
pub struct ResponseFrames {
    /// Everything but records.
    text: BytesMut,
    /// Records, each run with its place in `text`.
    inserts: Vec<(usize, Slices)>,
    inserted_bytes: usize,
    /// Where the last response's body starts in `text`, unless `mark` has been called since.
    marked: usize,
    /// Brokers are named by their addresses on this listener.
    pub(super) listener: Arc<str>,
}

impl ResponseFrames {
    /// For a client of the listener with this name.
    pub fn on_listener(listener: Arc<str>) -> ResponseFrames {
        ResponseFrames {
            listener,
            ..ResponseFrames::default()
        }
    }

    pub fn is_empty(&self) -> bool {
        self.text.is_empty()
    }

    /// Adds a response whose body `write` adds.
    pub(super) fn frame<T>(
        &mut self,
        request: &RequestHeader,
        write: impl FnOnce(&mut Self) -> T,
    ) -> T {
        self.sized(|frames| {
            frames.text.put_i32(request.correlation_id);
            frames
                .writer(request.key.response_header_version(request.version) >= 1)
                .no_tagged_fields();
            frames.mark();
            write(frames)
        })
    }

    /// The throttle time of the response that is being added is to be looked for from here on.
    pub(super) fn mark(&mut self) {
        self.marked = self.text.len();
    }

    pub(super) fn marked_text(&mut self) -> Option<&mut [u8]> {
        self.text
            .get_mut(self.marked..)
            .filter(|text| !text.is_empty())
    }

    pub fn has_records(&self) -> bool {
        !self.inserts.is_empty()
    }

    /// Adds a message that has no header.
    pub fn push_bare(&mut self, message: &[u8]) {
        self.sized(|frames| frames.text.put_slice(message));
    }

    /// Adds what `write` adds, behind its length.
    pub(super) fn sized<T>(&mut self, write: impl FnOnce(&mut Self) -> T) -> T {
        if self.is_empty() {
            self.text.reserve(TEXT_BUFFER_BYTES);
        }
        let (start, inserted_before) = (self.text.len(), self.inserted_bytes);
        self.text.put_i32(0);
        let result = write(self);
        let size = self.text.len() - start - 4 + self.inserted_bytes - inserted_before;
        let size = i32::try_from(size).expect("responses are bounded far below this");
        self.text[start..start + 4].copy_from_slice(&size.to_be_bytes());
        result
    }

    pub(super) fn writer(&mut self, flexible: bool) -> Writer<'_> {
        Writer {
            bytes: &mut self.text,
            flexible,
        }
    }

    pub(super) fn insert(&mut self, records: Slices) {
        if !records.is_empty() {
            self.inserted_bytes += records.len();
            self.inserts.push((self.text.len(), records));
        }
    }

    /// Fails if the body has a field that the request's version lacks.
    pub fn push(&mut self, request: &RequestHeader, body: &impl Encodable) -> anyhow::Result<()> {
        self.frame(request, |frames| {
            body.encode(&mut frames.text, request.version)
        })
    }

    pub fn take(&mut self) -> Slices {
        // An idle connection must not keep the memory of its largest response.
        let text = if self.text.capacity() > 16 * TEXT_BUFFER_BYTES {
            std::mem::take(&mut self.text)
        } else {
            self.text.split()
        };
        let text = Span::from(text.freeze());
        let parts = self
            .inserts
            .iter()
            .map(|(_, records)| records.parts().len() + 1);
        let mut slices = Slices::with_capacity(parts.sum::<usize>() + 1);
        let mut taken = 0;
        for (place, records) in std::mem::take(&mut self.inserts) {
            slices.push(Slice::Memory(text.clone().narrow(taken..place)));
            slices.append(records);
            taken = place;
        }
        let end = text.len();
        slices.push(Slice::Memory(text.narrow(taken..end)));
        self.inserted_bytes = 0;
        slices
    }
}

#[cfg(test)]
impl ResponseFrames {
    pub(super) fn take_bytes(&mut self) -> Vec<u8> {
        let bytes = |slice| match slice {
            Slice::Memory(span) => span.to_vec(),
            Slice::File { .. } => unreachable!("the tests use no files"),
        };
        self.take()
            .into_parts()
            .into_iter()
            .flat_map(bytes)
            .collect()
    }
}
