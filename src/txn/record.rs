//! The records of `__transaction_state`, in Kafka's key and value formats.
//!
//! Those have no field for the epoch before the last bump, which a new coordinator needs to know a
//! retry. It travels in a record header.

use std::rc::Rc;

use bytes::{Buf, BufMut, Bytes, BytesMut};
use kafka_protocol::protocol::StrBytes;

use super::Producer;
use super::transaction::{State, Transaction};
use crate::group::RecordError;
use crate::metadata::TopicName;
use crate::protocol::{Reader, Writer};
use crate::records::{BatchBuilder, Record};

const KEY_VERSION: i16 = 0;
const VALUE_VERSION: i16 = 1;
const PREVIOUS_EPOCH_HEADER: &str = "epoch";
const USUAL_RECORD_BYTES: usize = 256;

// The value's tagged fields.
const PREVIOUS_ID: u8 = 0;
const NEXT_ID: u8 = 1;
const TRANSACTION_VERSION: u8 = 2;

/// One record. `None` is a tombstone.
pub struct Append {
    pub(super) transactional_id: StrBytes,
    pub(super) value: Option<Rc<Transaction>>,
}

impl Append {
    /// Adds the record to `batch`.
    pub fn encode(&self, timestamp_ms: i64, batch: &mut BatchBuilder) {
        let bytes = &mut BytesMut::with_capacity(USUAL_RECORD_BYTES);
        bytes.put_i16(KEY_VERSION);
        let flexible = false;
        Writer { bytes, flexible }.nullable_string(Some(&self.transactional_id));
        let key_bytes = bytes.len();
        let Some(transaction) = &self.value else {
            return batch.push(timestamp_ms, Some(&bytes[..]), None, &[]);
        };
        transaction.put(bytes);
        let (key, value) = bytes.split_at(key_bytes);
        let epoch = transaction.previous.map(|it| it.epoch.to_be_bytes());
        let header = (epoch.as_ref()).map(|epoch| (PREVIOUS_EPOCH_HEADER, Some(&epoch[..])));
        batch.push(timestamp_ms, Some(key), Some(value), header.as_slice());
    }

    pub(super) fn decode(record: &Record<'_>) -> Result<Append, RecordError> {
        let bytes = &mut Bytes::copy_from_slice(record.key.ok_or(RecordError::Malformed)?);
        match bytes.try_get_i16()? {
            KEY_VERSION => {}
            version => return Err(RecordError::KeyVersion(version)),
        }
        let flexible = false;
        let transactional_id = string(&mut Reader { bytes, flexible })?;
        let mut headers = record.headers.clone();
        let header = headers.find(|header| header.0 == PREVIOUS_EPOCH_HEADER.as_bytes());
        let epoch = header.and_then(|header| header.1);
        let epoch = epoch.map(|mut epoch| epoch.try_get_i16()).transpose()?;
        let read = |value| Transaction::read(&mut Bytes::copy_from_slice(value), epoch);
        Ok(Append {
            transactional_id,
            value: record.value.map(read).transpose()?.map(Rc::new),
        })
    }
}

fn string(reader: &mut Reader<'_>) -> Result<StrBytes, RecordError> {
    let bytes = reader.nullable_string()?.ok_or(RecordError::Malformed)?;
    StrBytes::from_utf8(bytes).map_err(|_| RecordError::Malformed)
}

impl Transaction {
    fn put(&self, bytes: &mut BytesMut) {
        let flexible = true;
        let mut out = Writer { bytes, flexible };
        out.bytes.put_i16(VALUE_VERSION);
        out.bytes.put_i64(self.producer.id);
        out.bytes.put_i16(self.producer.epoch);
        out.bytes.put_i32(self.timeout_ms);
        out.bytes.put_u8(self.state as u8);
        out.count((self.state != State::Empty).then(|| self.by_topic().count()));
        for topic in self.by_topic() {
            out.nullable_string(Some(&topic[0].0));
            out.count(Some(topic.len()));
            for (_, index) in topic {
                out.bytes.put_i32(*index);
            }
            out.no_tagged_fields();
        }
        bytes.put_i64(self.updated_ms);
        bytes.put_i64(self.started_ms);

        let previous_id = self.previous.map(|it| it.id);
        let fields = [
            (
                PREVIOUS_ID,
                8,
                previous_id.filter(|id| *id != self.producer.id),
            ),
            (NEXT_ID, 8, self.next_id),
            (TRANSACTION_VERSION, 2, self.bumps_epoch.then_some(2)),
        ];
        // Each count, tag and size is a varint of one byte.
        bytes.put_u8(fields.iter().filter(|field| field.2.is_some()).count() as u8);
        for (tag, size, value) in fields {
            if let Some(value) = value {
                bytes.put_slice(&[tag, size]);
                bytes.put_int(value, size.into());
            }
        }
    }

    fn read(bytes: &mut Bytes, previous_epoch: Option<i16>) -> Result<Transaction, RecordError> {
        match bytes.try_get_i16()? {
            VALUE_VERSION => {}
            version => return Err(RecordError::ValueVersion(version)),
        }
        let (id, epoch) = (bytes.try_get_i64()?, bytes.try_get_i16()?);
        let (timeout_ms, state) = (bytes.try_get_i32()?, bytes.try_get_u8()?);
        let state = *(State::ALL.get(usize::from(state))).ok_or(RecordError::Malformed)?;
        let flexible = true;
        let mut reader = Reader { bytes, flexible };
        let topic_count = match state {
            State::Empty => reader.nullable_bytes().map(|_| 0)?,
            _ => reader.count()?,
        };
        let mut partitions = Vec::new();
        for _ in 0..topic_count {
            let name = TopicName::new(&string(&mut reader)?).map_err(|_| RecordError::Malformed)?;
            for _ in 0..reader.count()? {
                partitions.push((name.clone(), reader.bytes.try_get_i32()?));
            }
            reader.skip_tagged_fields()?;
        }
        partitions.sort();
        let (updated_ms, started_ms) = (bytes.try_get_i64()?, bytes.try_get_i64()?);
        let tagged = |tag: u8, size: usize| -> Result<Option<i64>, RecordError> {
            let bytes = &mut bytes.clone();
            let field = Reader { bytes, flexible }.tagged_field(tag.into())?;
            Ok(field.map(|mut it| it.try_get_int(size)).transpose()?)
        };
        let previous_id = tagged(PREVIOUS_ID, 8)?.unwrap_or(id);
        Ok(Transaction {
            producer: Producer { id, epoch },
            previous: previous_epoch.map(|epoch| Producer {
                id: previous_id,
                epoch,
            }),
            next_id: tagged(NEXT_ID, 8)?,
            timeout_ms,
            state,
            partitions,
            started_ms,
            updated_ms,
            bumps_epoch: tagged(TRANSACTION_VERSION, 2)?.is_some_and(|version| version >= 2),
        })
    }
}
