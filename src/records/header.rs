//! The fixed header of a batch, and splitting a run of bytes into batches.

use std::fmt;
use std::ops::Range;

use super::{BatchError, Compression};

pub const HEADER_BYTES: usize = 61;

/// The timestamp of a record that has none.
pub const NO_TIMESTAMP: i64 = -1;

// Where each field starts. All are big-endian.
const BASE_OFFSET: usize = 0;
const LENGTH: usize = 8;
const LEADER_EPOCH: usize = 12;
const MAGIC: usize = 16;
const CRC: usize = 17;
const ATTRIBUTES: usize = 21;
const LAST_OFFSET_DELTA: usize = 23;
const BASE_TIMESTAMP: usize = 27;
const MAX_TIMESTAMP: usize = 35;
const PRODUCER_ID: usize = 43;
const PRODUCER_EPOCH: usize = 51;
const BASE_SEQUENCE: usize = 53;
const RECORD_COUNT: usize = 57;

/// The length field counts the bytes after itself.
const UNCOUNTED_BYTES: usize = LEADER_EPOCH;
/// The length of an empty message in the oldest format.
const ANY_FORMAT_LENGTH_MIN: i32 = 14;
const CURRENT_MAGIC: i8 = 2;

// Bits in the low byte of the attributes.
const FLAGS: usize = ATTRIBUTES + 1;
const COMPRESSION_MASK: u8 = 0x07;
const LOG_APPEND_TIME: u8 = 0x08;
const TRANSACTIONAL: u8 = 0x10;
const CONTROL: u8 = 0x20;
const DELETE_HORIZON: u8 = 0x40;
const BROKER_FLAGS: u8 = LOG_APPEND_TIME | DELETE_HORIZON;

/// The first 61 bytes of a batch. Its magic, length and compression type are known to be usable.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct BatchHeader([u8; HEADER_BYTES]);

/// What the writer of a new batch chooses.
pub(super) struct NewBatch {
    pub record_count: i32,
    pub base_timestamp: i64,
    pub max_timestamp: i64,
    pub producer_id: i64,
    pub producer_epoch: i16,
    pub base_sequence: i32,
    pub is_transactional: bool,
    pub is_control: bool,
}

impl BatchHeader {
    /// Reads the header at the start of `bytes`. The body need not follow.
    #[inline]
    pub fn parse(bytes: &[u8]) -> Result<Self, BatchError> {
        let header = Self::parse_any_compression(bytes)?;
        header.known_compression()?;
        Ok(header)
    }

    /// The caller must check [`Self::known_compression`] before it lets the header out.
    #[inline]
    pub(super) fn parse_any_compression(bytes: &[u8]) -> Result<Self, BatchError> {
        let size = declared_size(bytes)?.ok_or(BatchError::Incomplete)?;
        let magic = bytes[MAGIC].cast_signed();
        if magic != CURRENT_MAGIC {
            return Err(BatchError::OldMagic(magic));
        }
        if size < HEADER_BYTES {
            return Err(BatchError::ShorterThanHeader(size));
        }
        Ok(Self(*bytes.first_chunk().ok_or(BatchError::Incomplete)?))
    }

    pub(super) fn new(batch: &NewBatch, compression: Compression, body: &[u8]) -> Self {
        let mut header = Self([0; HEADER_BYTES]);
        header.assign(0, -1);
        header.set(MAGIC, CURRENT_MAGIC.to_be_bytes());
        let transactional = u8::from(batch.is_transactional) * TRANSACTIONAL;
        let control = u8::from(batch.is_control) * CONTROL;
        header.set(FLAGS, [compression as u8 | transactional | control]);
        header.set(LAST_OFFSET_DELTA, (batch.record_count - 1).to_be_bytes());
        header.set(BASE_TIMESTAMP, batch.base_timestamp.to_be_bytes());
        header.set(PRODUCER_ID, batch.producer_id.to_be_bytes());
        header.set(PRODUCER_EPOCH, batch.producer_epoch.to_be_bytes());
        header.set(BASE_SEQUENCE, batch.base_sequence.to_be_bytes());
        header.set(RECORD_COUNT, batch.record_count.to_be_bytes());
        header.set_create_time(batch.max_timestamp, body);
        header
    }

    pub fn as_bytes(&self) -> &[u8; HEADER_BYTES] {
        &self.0
    }

    /// The size of the whole batch, header included.
    pub fn size(&self) -> usize {
        UNCOUNTED_BYTES + u32::from_be_bytes(self.get(LENGTH)) as usize
    }

    pub fn base_offset(&self) -> i64 {
        i64::from_be_bytes(self.get(BASE_OFFSET))
    }

    pub fn last_offset(&self) -> i64 {
        // A damaged header can hold any base offset.
        self.base_offset()
            .wrapping_add(self.last_offset_delta().into())
    }

    pub fn last_offset_delta(&self) -> i32 {
        i32::from_be_bytes(self.get(LAST_OFFSET_DELTA))
    }

    pub fn leader_epoch(&self) -> i32 {
        i32::from_be_bytes(self.get(LEADER_EPOCH))
    }

    pub fn base_timestamp(&self) -> i64 {
        i64::from_be_bytes(self.get(BASE_TIMESTAMP))
    }

    pub fn max_timestamp(&self) -> i64 {
        i64::from_be_bytes(self.get(MAX_TIMESTAMP))
    }

    /// Negative when the producer is not idempotent.
    pub fn producer_id(&self) -> i64 {
        i64::from_be_bytes(self.get(PRODUCER_ID))
    }

    pub fn has_producer_id(&self) -> bool {
        self.producer_id() >= 0
    }

    pub fn producer_epoch(&self) -> i16 {
        i16::from_be_bytes(self.get(PRODUCER_EPOCH))
    }

    pub fn base_sequence(&self) -> i32 {
        i32::from_be_bytes(self.get(BASE_SEQUENCE))
    }

    /// -1 when the batch has no sequence.
    pub fn last_sequence(&self) -> i32 {
        match self.base_sequence() {
            ..0 => -1,
            base => sequence_after(base, self.last_offset_delta()),
        }
    }

    pub fn record_count(&self) -> i32 {
        i32::from_be_bytes(self.get(RECORD_COUNT))
    }

    pub fn compression(&self) -> Compression {
        self.known_compression()
            .expect("checked when the header was parsed")
    }

    #[inline]
    pub(super) fn known_compression(&self) -> Result<Compression, BatchError> {
        let id = self.0[FLAGS] & COMPRESSION_MASK;
        Compression::from_id(id).ok_or(BatchError::UnknownCompression(id))
    }

    /// Whether the maximum timestamp stands in for every record's own.
    pub fn is_log_append_time(&self) -> bool {
        self.0[FLAGS] & LOG_APPEND_TIME != 0
    }

    /// That timestamp, if it does.
    pub fn append_time(&self) -> Option<i64> {
        self.is_log_append_time().then(|| self.max_timestamp())
    }

    pub fn is_transactional(&self) -> bool {
        self.0[FLAGS] & TRANSACTIONAL != 0
    }

    pub fn is_control(&self) -> bool {
        self.0[FLAGS] & CONTROL != 0
    }

    /// When the batch's tombstones may go. Compaction keeps this in place of the base timestamp.
    pub fn delete_horizon_ms(&self) -> Option<i64> {
        (self.0[FLAGS] & DELETE_HORIZON != 0).then(|| self.base_timestamp())
    }

    /// Whether it claims an append time or a delete horizon, which only a broker gives.
    pub(super) fn has_broker_flags(&self) -> bool {
        self.0[FLAGS] & BROKER_FLAGS != 0
    }

    /// A batch with no body, which still holds this one's offsets and its producer's sequences.
    /// It opens no transaction.
    pub fn emptied(mut self) -> Self {
        if !self.is_control() {
            self.0[FLAGS] &= !TRANSACTIONAL;
        }
        self.0[FLAGS] &= !(COMPRESSION_MASK | DELETE_HORIZON);
        self.set(BASE_TIMESTAMP, NO_TIMESTAMP.to_be_bytes());
        self.set_records(0, self.max_timestamp(), &[]);
        self
    }

    /// The header of the same committed records, which no longer depend on a marker.
    pub fn without_transaction(mut self, body: &[u8]) -> Self {
        self.0[FLAGS] &= !TRANSACTIONAL;
        self.set_records(self.record_count(), self.max_timestamp(), body);
        self
    }

    /// An empty batch of no producer, which only takes up `offsets`. `None` if they are too many.
    pub fn filler(offsets: Range<i64>, leader_epoch: i32) -> Option<Self> {
        let batch = NewBatch {
            record_count: (offsets.end - offsets.start).try_into().ok()?,
            base_timestamp: NO_TIMESTAMP,
            max_timestamp: NO_TIMESTAMP,
            producer_id: -1,
            producer_epoch: -1,
            base_sequence: -1,
            is_transactional: false,
            is_control: false,
        };
        let mut header = Self::new(&batch, Compression::None, &[]).emptied();
        header.assign(offsets.start, leader_epoch);
        Some(header)
    }

    /// Gives the batch its place in a log. The CRC covers neither field.
    pub fn assign(&mut self, base_offset: i64, leader_epoch: i32) {
        self.set(BASE_OFFSET, base_offset.to_be_bytes());
        self.set(LEADER_EPOCH, leader_epoch.to_be_bytes());
    }

    /// `body` is the bytes after the header.
    pub fn crc_matches(&self, body: &[u8]) -> bool {
        self.crc() == self.compute_crc(body)
    }

    /// The same check in one pass, for a header that still lies in front of its body.
    pub(super) fn crc_matches_whole(&self, batch: &[u8]) -> bool {
        self.crc() == crc32c::crc32c(&batch[ATTRIBUTES..])
    }

    /// Marks the timestamps as the producer's, records their maximum and renews the CRC.
    pub(super) fn set_create_time(&mut self, max_timestamp: i64, body: &[u8]) {
        self.0[FLAGS] &= !BROKER_FLAGS;
        self.set_records(self.record_count(), max_timestamp, body);
    }

    pub(super) fn set_append_time(&mut self, now_ms: i64, body: &[u8]) {
        self.0[FLAGS] |= LOG_APPEND_TIME;
        self.set_records(self.record_count(), now_ms, body);
    }

    /// For the same records in another `body`.
    pub(super) fn set_compression(&mut self, codec: Compression, body: &[u8]) {
        self.0[FLAGS] = self.0[FLAGS] & !COMPRESSION_MASK | codec as u8;
        self.set_records(self.record_count(), self.max_timestamp(), body);
    }

    /// The records' timestamps must count from `horizon_ms`, and [`Self::set_records`] must follow.
    pub(super) fn set_delete_horizon(&mut self, horizon_ms: i64) {
        self.0[FLAGS] |= DELETE_HORIZON;
        self.set(BASE_TIMESTAMP, horizon_ms.to_be_bytes());
    }

    /// Makes the header describe `body`, and renews the CRC.
    pub(super) fn set_records(&mut self, count: i32, max_timestamp: i64, body: &[u8]) {
        let length = i32::try_from(HEADER_BYTES - UNCOUNTED_BYTES + body.len())
            .expect("a batch is smaller than 2 GiB");
        self.set(LENGTH, length.to_be_bytes());
        self.set(RECORD_COUNT, count.to_be_bytes());
        self.set(MAX_TIMESTAMP, max_timestamp.to_be_bytes());
        self.set(CRC, self.compute_crc(body).to_be_bytes());
    }

    fn crc(&self) -> u32 {
        u32::from_be_bytes(self.get(CRC))
    }

    fn compute_crc(&self, body: &[u8]) -> u32 {
        crc32c::crc32c_append(crc32c::crc32c(&self.0[ATTRIBUTES..]), body)
    }

    #[inline]
    fn get<const N: usize>(&self, at: usize) -> [u8; N] {
        *self.0[at..]
            .first_chunk()
            .expect("the field lies inside the header")
    }

    #[inline]
    fn set<const N: usize>(&mut self, at: usize, field: [u8; N]) {
        self.0[at..at + N].copy_from_slice(&field);
    }
}

impl fmt::Debug for BatchHeader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("BatchHeader")
            .field("offsets", &(self.base_offset()..=self.last_offset()))
            .field("size", &self.size())
            .field("max_timestamp", &self.max_timestamp())
            .field("producer_id", &self.producer_id())
            .field("base_sequence", &self.base_sequence())
            .finish_non_exhaustive()
    }
}

/// The sequence `count` records after `sequence`. Sequences wrap from `i32::MAX` to 0.
pub fn sequence_after(sequence: i32, count: i32) -> i32 {
    sequence.wrapping_add(count) & i32::MAX
}

/// The size that the batch at the start of `bytes` claims, in any of Kafka's message formats.
/// `None` if the bytes end before its magic.
#[inline]
fn declared_size(bytes: &[u8]) -> Result<Option<usize>, BatchError> {
    let Some(length) = bytes.get(LENGTH..).and_then(<[u8]>::first_chunk) else {
        return Ok(None);
    };
    let length = i32::from_be_bytes(*length);
    if length < ANY_FORMAT_LENGTH_MIN {
        return Err(BatchError::Length(length));
    }
    match bytes.get(MAGIC).map(|magic| magic.cast_signed()) {
        None => Ok(None),
        Some(0..=CURRENT_MAGIC) => Ok(Some(UNCOUNTED_BYTES + length as usize)),
        Some(magic) => Err(BatchError::UnknownMagic(magic)),
    }
}

/// A whole batch, and the bytes after it.
type Split<'a> = (&'a [u8], &'a [u8]);

/// Splits off the first batch, of any format, if all of it is there.
#[inline]
pub(super) fn split_batch(bytes: &[u8]) -> Result<Option<Split<'_>>, BatchError> {
    Ok(declared_size(bytes)?.and_then(|size| bytes.split_at_checked(size)))
}

/// The header and body of each whole batch in `bytes`. CRCs are not checked.
///
/// Ends quietly at a partial trailing batch, which a fetch may carry, and after the first error.
pub fn batches(mut bytes: &[u8]) -> impl Iterator<Item = Result<(BatchHeader, &[u8]), BatchError>> {
    std::iter::from_fn(move || {
        let split = split_batch(std::mem::take(&mut bytes)).transpose()?;
        Some(split.and_then(|(batch, rest)| {
            let header = BatchHeader::parse(batch)?;
            bytes = rest;
            Ok((header, &batch[HEADER_BYTES..]))
        }))
    })
}
