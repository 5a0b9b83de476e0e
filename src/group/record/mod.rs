//! The records of `__consumer_offsets`, in Kafka's key and value formats.
//!
//! Offsets are written at version 3, the newest that lag monitors such as Burrow parse. That
//! version has no field for the topic's id, so the id travels in a record header.

mod classic;
mod consumer;
mod fields;

use std::rc::Rc;

use bytes::{Buf, BufMut, TryGetError};
use kafka_protocol::protocol::StrBytes;
use uuid::Uuid;

pub use self::classic::{GroupMetadata, MemberMetadata, Protocol};
pub use self::consumer::{
    ClassicTerms, ConsumerKey, ConsumerValue, Current, GroupEpoch, Held, MemberState, Profile,
    Subscription, TargetEpoch,
};
use self::fields::{Reader, put_string};
use super::copy_text;
use super::limits::{MEMBER_BYTES, OFFSET_BYTES};
use crate::metadata::{PartitionId, TopicId, TopicName};
use crate::protocol::DecodeError;
use crate::records::{BatchBuilder, Marker, Record};

const OFFSET_KEY_VERSION: i16 = 1;
const GROUP_KEY_VERSION: i16 = 2;
const OFFSET_VERSION: i16 = 3;
/// The only one with a time of expiry. It has no leader epoch, nor do the requests that need it.
const EXPIRING_OFFSET_VERSION: i16 = 1;
/// Short, since every offset has it.
const TOPIC_ID_HEADER: &str = "id";
const USUAL_RECORD_BYTES: usize = 256;

/// The longest string that these formats can hold.
pub const STRING_BYTES_MAX: usize = i16::MAX as usize;

/// One record, without the id of its group. `None` is a tombstone.
#[derive(Debug, PartialEq)]
pub enum Change {
    Offset {
        topic: TopicName,
        partition: i32,
        value: Option<(TopicId, Committed)>,
    },
    Metadata(Option<Rc<GroupMetadata>>),
    Consumer(ConsumerKey, Option<ConsumerValue>),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Committed {
    pub offset: i64,
    pub leader_epoch: i32,
    pub metadata: StrBytes,
    pub timestamp_ms: i64,
    /// Set if the client asked for a retention of its own.
    pub expiry_ms: Option<i64>,
}

/// One batch for the log.
pub enum Append {
    Records(NewRecords),
    /// With whether its transaction's end has bumped the epoch.
    Marker(Marker, bool),
}

/// Records of one group that must go into the log together.
pub struct NewRecords {
    pub(super) group_id: StrBytes,
    pub(super) changes: Rc<Vec<Change>>,
    /// The id and epoch of the producer whose transaction they are in.
    pub(super) producer: Option<(i64, i16)>,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum RecordError {
    #[error("the record is malformed")]
    Malformed,
    #[error("key version {0} is not one that this version of Tailrace writes")]
    KeyVersion(i16),
    #[error("value version {0} is not one that this version of Tailrace writes")]
    ValueVersion(i16),
}

impl From<TryGetError> for RecordError {
    fn from(_: TryGetError) -> Self {
        Self::Malformed
    }
}

impl From<DecodeError> for RecordError {
    fn from(_: DecodeError) -> Self {
        Self::Malformed
    }
}

impl NewRecords {
    /// Adds the records to `batch`.
    pub fn encode(&self, timestamp_ms: i64, batch: &mut BatchBuilder) {
        let (producer_id, epoch) = self.producer.unwrap_or((-1, -1));
        batch.producer(producer_id, epoch, -1);
        batch.transactional(self.producer.is_some());
        let scratch = &mut Vec::with_capacity(USUAL_RECORD_BYTES);
        for change in self.changes.iter() {
            scratch.clear();
            change.put_key(&self.group_id, scratch);
            let key_bytes = scratch.len();
            change.put_value(scratch);
            let (key, value) = scratch.split_at(key_bytes);
            let value = (!value.is_empty()).then_some(value);
            let header = match change {
                Change::Offset {
                    value: Some((id, _)),
                    ..
                } => Some((TOPIC_ID_HEADER, Some(&id.0.as_bytes()[..]))),
                _ => None,
            };
            batch.push(timestamp_ms, Some(key), value, header.as_slice());
        }
    }
}

impl Change {
    /// The group that a record belongs to, and what it changes.
    pub fn decode<'a>(record: &Record<'a>) -> Result<(&'a str, Self), RecordError> {
        let mut key = Reader(record.key.ok_or(RecordError::Malformed)?);
        let version = key.0.try_get_i16()?;
        let group_id = key.string()?;
        let change = match version {
            OFFSET_KEY_VERSION => Self::Offset {
                topic: key.string()?.parse().map_err(|_| RecordError::Malformed)?,
                partition: key.0.try_get_i32()?,
                value: match record.value {
                    Some(value) => Some((topic_id(record)?, Committed::read(Reader(value))?)),
                    None => None,
                },
            },
            GROUP_KEY_VERSION => {
                let metadata = record.value.map(Reader).map(GroupMetadata::read);
                Self::Metadata(metadata.transpose()?.map(Rc::new))
            }
            _ => {
                let key = ConsumerKey::read(version, key)?;
                let value = record.value.map(|value| ConsumerValue::read(&key, value));
                Self::Consumer(key, value.transpose()?)
            }
        };
        Ok((group_id, change))
    }

    pub fn offset_tombstone(topic: &TopicName, partition: i32) -> Self {
        Self::Offset {
            topic: topic.clone(),
            partition,
            value: None,
        }
    }

    /// The partition, if this stores an offset for one.
    pub fn committed(&self) -> Option<(&TopicName, PartitionId)> {
        match *self {
            Self::Offset {
                topic: ref name,
                partition: index,
                value: Some((topic, _)),
            } => Some((name, PartitionId { topic, index })),
            _ => None,
        }
    }

    /// No less than the size of its record.
    pub fn size(&self, group_id: &str) -> usize {
        group_id.len()
            + match self {
                Self::Offset { topic, value, .. } => {
                    topic.len()
                        + value
                            .as_ref()
                            .map_or(OFFSET_BYTES, |(_, committed)| committed.size())
                }
                Self::Metadata(metadata) => {
                    MEMBER_BYTES + metadata.as_deref().map_or(0, GroupMetadata::size)
                }
                Self::Consumer(key, value) => {
                    key.size() + value.as_ref().map_or(0, ConsumerValue::size)
                }
            }
    }

    fn put_key(&self, group_id: &str, out: &mut Vec<u8>) {
        match self {
            Self::Offset {
                topic, partition, ..
            } => {
                out.put_i16(OFFSET_KEY_VERSION);
                put_string(out, Some(group_id));
                put_string(out, Some(topic));
                out.put_i32(*partition);
            }
            Self::Metadata(_) => {
                out.put_i16(GROUP_KEY_VERSION);
                put_string(out, Some(group_id));
            }
            Self::Consumer(key, _) => key.put(group_id, out),
        }
    }

    fn put_value(&self, out: &mut Vec<u8>) {
        match self {
            Self::Offset {
                value: Some((_, committed)),
                ..
            } => committed.put(out),
            Self::Metadata(Some(metadata)) => metadata.put(out),
            Self::Consumer(_, Some(value)) => value.put(out),
            _ => {}
        }
    }
}

fn topic_id(record: &Record<'_>) -> Result<TopicId, RecordError> {
    let mut headers = record.headers.clone();
    let value = headers
        .find(|header| header.0 == TOPIC_ID_HEADER.as_bytes())
        .and_then(|header| header.1);
    value
        .and_then(|id| Uuid::from_slice(id).ok())
        .map(TopicId)
        .ok_or(RecordError::Malformed)
}

impl Committed {
    pub fn size(&self) -> usize {
        OFFSET_BYTES + self.metadata.len()
    }

    fn put(&self, out: &mut Vec<u8>) {
        match self.expiry_ms {
            None => {
                out.put_i16(OFFSET_VERSION);
                out.put_i64(self.offset);
                out.put_i32(self.leader_epoch);
            }
            Some(_) => {
                out.put_i16(EXPIRING_OFFSET_VERSION);
                out.put_i64(self.offset);
            }
        }
        put_string(out, Some(&self.metadata));
        out.put_i64(self.timestamp_ms);
        if let Some(expiry_ms) = self.expiry_ms {
            out.put_i64(expiry_ms);
        }
    }

    fn read(mut value: Reader<'_>) -> Result<Self, RecordError> {
        let expires = match value.0.try_get_i16()? {
            OFFSET_VERSION => false,
            EXPIRING_OFFSET_VERSION => true,
            version => return Err(RecordError::ValueVersion(version)),
        };
        Ok(Self {
            offset: value.0.try_get_i64()?,
            leader_epoch: if expires { -1 } else { value.0.try_get_i32()? },
            metadata: copy_text(value.string()?),
            timestamp_ms: value.0.try_get_i64()?,
            expiry_ms: expires.then(|| value.0.try_get_i64()).transpose()?,
        })
    }
}
