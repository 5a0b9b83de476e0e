//! Kafka's primitive types. *Flexible* versions write lengths as varints and add tagged fields.

use bytes::{Buf, BufMut, Bytes, BytesMut, TryGetError};
use kafka_protocol::protocol::StrBytes;
use uuid::Uuid;

use super::TopicKey;
use crate::metadata::TopicId;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum DecodeError {
    #[error("the request ends too early")]
    Truncated,
    #[error("the request has a bad length")]
    BadLength,
    #[error("the request has text that is not UTF-8")]
    NotUtf8,
    #[error("a frame has an item of the unknown kind {0}")]
    UnknownTag(u8),
    #[error("the request names more than {0} topics and partitions")]
    TooManyEntries(usize),
}

impl From<TryGetError> for DecodeError {
    fn from(_: TryGetError) -> DecodeError {
        DecodeError::Truncated
    }
}

pub struct Reader<'a> {
    pub bytes: &'a mut Bytes,
    pub flexible: bool,
}

impl Reader<'_> {
    fn varint(&mut self) -> Result<u32, DecodeError> {
        let mut value = 0;
        for shift in [0, 7, 14, 21, 28] {
            let byte = self.bytes.try_get_u8()?;
            value |= u32::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(value);
            }
        }
        Err(DecodeError::BadLength)
    }

    /// `None` is null. No length or count can exceed the bytes that are left.
    fn length(&mut self, fixed_bytes: usize) -> Result<Option<usize>, DecodeError> {
        let length = if self.flexible {
            i64::from(self.varint()?) - 1
        } else {
            self.bytes.try_get_int(fixed_bytes)?
        };
        match usize::try_from(length) {
            Ok(length) if length > self.bytes.len() => Err(DecodeError::Truncated),
            length => Ok(length.ok()),
        }
    }

    pub fn count(&mut self) -> Result<usize, DecodeError> {
        self.length(4)?.ok_or(DecodeError::BadLength)
    }

    pub fn nullable_bytes(&mut self) -> Result<Option<Bytes>, DecodeError> {
        Ok(self.length(4)?.map(|length| self.bytes.split_to(length)))
    }

    /// A string's bytes, unchecked.
    pub fn nullable_string(&mut self) -> Result<Option<Bytes>, DecodeError> {
        Ok(self.length(2)?.map(|length| self.bytes.split_to(length)))
    }

    pub fn topic(&mut self, by_id: bool) -> Result<TopicKey, DecodeError> {
        if by_id {
            return Ok(TopicKey::Id(TopicId(Uuid::from_u128(
                self.bytes.try_get_u128()?,
            ))));
        }
        let name = self
            .nullable_string()?
            .filter(|name| name.len() <= i16::MAX as usize);
        let name = StrBytes::from_utf8(name.ok_or(DecodeError::BadLength)?);
        name.map(TopicKey::Name).map_err(|_| DecodeError::NotUtf8)
    }

    /// Reads past the tagged fields, and returns the one that is `wanted` if it is there.
    pub fn tagged_field(&mut self, wanted: usize) -> Result<Option<Bytes>, DecodeError> {
        let mut found = None;
        if self.flexible {
            for _ in 0..self.varint()? {
                let (tag, size) = (self.varint()? as usize, self.varint()? as usize);
                if size > self.bytes.len() {
                    return Err(DecodeError::Truncated);
                }
                let field = self.bytes.split_to(size);
                found = (tag == wanted).then_some(field).or(found);
            }
        }
        Ok(found)
    }

    pub fn skip_tagged_fields(&mut self) -> Result<(), DecodeError> {
        self.tagged_field(usize::MAX).map(drop)
    }
}

pub struct Writer<'a> {
    pub bytes: &'a mut BytesMut,
    pub flexible: bool,
}

impl Writer<'_> {
    fn varint(&mut self, mut rest: usize) {
        while rest >= 0x80 {
            self.bytes.put_u8(rest as u8 | 0x80);
            rest >>= 7;
        }
        self.bytes.put_u8(rest as u8);
    }

    /// The tagged fields of a flexible version, where there is just this one.
    pub fn tagged_field(&mut self, tag: usize, write: impl FnOnce(&mut Writer<'_>)) {
        let mut field = BytesMut::new();
        write(&mut Writer {
            bytes: &mut field,
            flexible: true,
        });
        [1, tag, field.len()]
            .into_iter()
            .for_each(|number| self.varint(number));
        self.bytes.put_slice(&field);
    }

    fn length(&mut self, length: Option<usize>, fixed_bytes: usize) {
        if self.flexible {
            self.varint(length.map_or(0, |length| length + 1));
        } else {
            self.bytes
                .put_int(length.map_or(-1, |length| length as i64), fixed_bytes);
        }
    }

    /// The length of an array or of a run of bytes. `None` is null.
    pub fn count(&mut self, count: Option<usize>) {
        self.length(count, 4);
    }

    pub fn nullable_string(&mut self, text: Option<&str>) {
        self.length(text.map(str::len), 2);
        self.bytes.put_slice(text.unwrap_or_default().as_bytes());
    }

    pub fn topic(&mut self, topic: &TopicKey) {
        match topic {
            TopicKey::Name(name) => self.nullable_string(Some(name)),
            TopicKey::Id(id) => self.bytes.put_slice(id.0.as_bytes()),
        }
    }

    pub fn no_tagged_fields(&mut self) {
        if self.flexible {
            self.bytes.put_u8(0);
        }
    }
}
