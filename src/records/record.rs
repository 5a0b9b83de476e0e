//! One record inside a batch's uncompressed body, and the only code that parses or writes one.

use std::marker::PhantomData;

use super::{BatchError, BatchHeader, varint};

/// A record whose bytes are borrowed from its batch or from a decoder's scratch.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record<'a> {
    pub offset: i64,
    pub timestamp: i64,
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
    pub headers: Headers<'a>,
}

/// A record's headers as (key, value), in order. Keys may repeat, and Kafka does not check that
/// they are UTF-8.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Headers<'a>(pub(super) &'a [u8]);

impl Headers<'_> {
    /// As they are encoded.
    pub fn size(&self) -> usize {
        self.0.len()
    }
}

impl<'a> Iterator for Headers<'a> {
    type Item = (&'a [u8], Option<&'a [u8]>);

    #[inline(always)]
    fn next(&mut self) -> Option<Self::Item> {
        let key = read_bytes(&mut self.0)??;
        Some((key, read_bytes(&mut self.0)?))
    }
}

/// What compaction needs of a record. Reading one steps over the value and the headers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Entry<'a> {
    pub offset: i64,
    pub timestamp: i64,
    pub key: Option<&'a [u8]>,
    pub is_tombstone: bool,
}

/// A view of a record, made from its first fields and the bytes that follow its key.
pub(super) trait View<'a>: Sized {
    fn read(offset: i64, timestamp: i64, key: Option<&'a [u8]>, rest: &'a [u8]) -> Option<Self>;
}

impl<'a> View<'a> for Record<'a> {
    #[inline(always)]
    fn read(
        offset: i64,
        timestamp: i64,
        key: Option<&'a [u8]>,
        mut rest: &'a [u8],
    ) -> Option<Self> {
        let value = read_bytes(&mut rest)?;
        let header_count = u32::try_from(varint::read_int(&mut rest)?).ok()?;
        let mut unread = Headers(rest);
        for _ in 0..header_count {
            unread.next()?;
        }
        let headers = Headers(rest);
        unread.0.is_empty().then_some(Record {
            offset,
            timestamp,
            key,
            value,
            headers,
        })
    }
}

impl<'a> View<'a> for Entry<'a> {
    #[inline(always)]
    fn read(
        offset: i64,
        timestamp: i64,
        key: Option<&'a [u8]>,
        mut rest: &'a [u8],
    ) -> Option<Self> {
        Some(Entry {
            offset,
            timestamp,
            key,
            is_tombstone: varint::read_int(&mut rest)? < 0,
        })
    }
}

/// Walks an uncompressed body, which must hold exactly the records that its header counts.
/// Each record gets its own timestamp, whatever the batch's timestamp type.
pub(super) struct Walk<'a, V> {
    rest: &'a [u8],
    index: i32,
    count: i32,
    base_offset: i64,
    base_timestamp: i64,
    view: PhantomData<V>,
}

pub(super) type Records<'a> = Walk<'a, Record<'a>>;
pub(super) type Entries<'a> = Walk<'a, Entry<'a>>;

impl<'a, V: View<'a>> Walk<'a, V> {
    #[inline]
    pub fn new(header: &BatchHeader, body: &'a [u8]) -> Self {
        Self {
            rest: body,
            index: 0,
            count: header.record_count(),
            base_offset: header.base_offset(),
            base_timestamp: header.base_timestamp(),
            view: PhantomData,
        }
    }

    /// The bytes of the records that are still to come.
    pub fn unread_bytes(&self) -> usize {
        self.rest.len()
    }

    #[inline(always)]
    fn read(&mut self) -> Option<V> {
        let (_attributes, timestamp_delta, mut fields) = split_record(&mut self.rest)?;
        let timestamp = self.base_timestamp.wrapping_add(timestamp_delta);
        let offset = self
            .base_offset
            .wrapping_add(varint::read_int(&mut fields)?.into());
        let key = read_bytes(&mut fields)?;
        V::read(offset, timestamp, key, fields)
    }

    /// Ends the walk, so that an error is the last item.
    #[inline(always)]
    fn fail(&mut self, error: BatchError) -> Option<Result<V, BatchError>> {
        self.rest = &[];
        self.count = 0;
        Some(Err(error))
    }
}

impl<'a, V: View<'a>> Iterator for Walk<'a, V> {
    type Item = Result<V, BatchError>;

    #[inline(always)]
    fn next(&mut self) -> Option<Self::Item> {
        if self.index >= self.count {
            return if self.rest.is_empty() {
                None
            } else {
                self.fail(BatchError::TrailingBytes)
            };
        }
        let Some(record) = self.read() else {
            return self.fail(BatchError::MalformedRecord { index: self.index });
        };
        self.index += 1;
        Some(Ok(record))
    }
}

/// Takes a record off `input`: its attributes, its timestamp delta, and the fields after them.
#[inline(always)]
fn split_record<'a>(input: &mut &'a [u8]) -> Option<(u8, i64, &'a [u8])> {
    let (&attributes, mut fields) = read_bytes(input)??.split_first()?;
    Some((attributes, varint::read_long(&mut fields)?, fields))
}

/// Appends the records of `body`, which has been walked, with `shift` added to each timestamp delta.
pub(super) fn shift_timestamps(out: &mut Vec<u8>, mut body: &[u8], shift: i64) {
    while let Some((attributes, timestamp_delta, fields)) = split_record(&mut body) {
        let timestamp_delta = timestamp_delta.wrapping_add(shift);
        let size = 1 + varint::size(timestamp_delta) + fields.len();
        varint::write(out, size as i64);
        out.push(attributes);
        varint::write(out, timestamp_delta);
        out.extend_from_slice(fields);
    }
}

/// Takes a length and that many bytes off `input`. `None` is malformed, and `Some(None)` is null.
#[inline(always)]
fn read_bytes<'a>(input: &mut &'a [u8]) -> Option<Option<&'a [u8]>> {
    match usize::try_from(varint::read_int(input)?) {
        Ok(length) => input.split_off(..length).map(Some),
        Err(_) => Some(None),
    }
}

/// Appends one record to an uncompressed body.
#[inline]
pub(super) fn write<'a>(
    out: &mut Vec<u8>,
    timestamp_delta: i64,
    offset_delta: i32,
    key: Option<&[u8]>,
    value: Option<&[u8]>,
    headers: impl Iterator<Item = (&'a [u8], Option<&'a [u8]>)> + Clone,
) {
    let (mut header_count, mut header_bytes) = (0, 0);
    for (key, value) in headers.clone() {
        header_count += 1;
        header_bytes += bytes_size(Some(key)) + bytes_size(value);
    }
    let size = 1
        + varint::size(timestamp_delta)
        + varint::size(offset_delta.into())
        + bytes_size(key)
        + bytes_size(value)
        + varint::size(header_count)
        + header_bytes;
    out.reserve(varint::size(size as i64) + size);
    varint::write(out, size as i64);
    out.push(0); // Records have no attributes yet.
    varint::write(out, timestamp_delta);
    varint::write(out, offset_delta.into());
    write_bytes(out, key);
    write_bytes(out, value);
    varint::write(out, header_count);
    for (key, value) in headers {
        write_bytes(out, Some(key));
        write_bytes(out, value);
    }
}

#[inline]
fn bytes_size(bytes: Option<&[u8]>) -> usize {
    bytes.map_or(1, |bytes| varint::size(bytes.len() as i64) + bytes.len())
}

#[inline]
fn write_bytes(out: &mut Vec<u8>, bytes: Option<&[u8]>) {
    match bytes {
        Some(bytes) => {
            varint::write(out, bytes.len() as i64);
            out.extend_from_slice(bytes);
        }
        None => varint::write(out, -1),
    }
}
