//! The records of `__consumer_offsets`, in Kafka's key and value formats.
//!
//! Values are written at version 3, the newest that lag monitors such as Burrow parse. That
//! version has no field for the topic's id, so the id travels in a record header.

use std::rc::Rc;

use bytes::{Buf, BufMut, Bytes, TryGetError};
use kafka_protocol::protocol::StrBytes;
use uuid::Uuid;

use super::limits::{MEMBER_BYTES, OFFSET_BYTES};
use super::{copy_bytes, copy_text};
use crate::metadata::{TopicId, TopicName};
use crate::records::{BatchBuilder, Record};

const OFFSET_KEY_VERSION: i16 = 1;
const GROUP_KEY_VERSION: i16 = 2;
const VALUE_VERSION: i16 = 3;
const TOPIC_ID_HEADER: &str = "topic.id";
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
}

#[derive(Clone, Debug, PartialEq)]
pub struct Committed {
    pub offset: i64,
    pub leader_epoch: i32,
    pub metadata: StrBytes,
    pub timestamp_ms: i64,
}

/// One generation of a classic group.
#[derive(Clone, Debug, PartialEq)]
pub struct GroupMetadata {
    pub protocol_type: StrBytes,
    pub generation: i32,
    pub protocol: Option<StrBytes>,
    pub leader: Option<StrBytes>,
    pub timestamp_ms: i64,
    pub members: Vec<MemberMetadata>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct MemberMetadata {
    pub member_id: StrBytes,
    pub instance_id: Option<StrBytes>,
    pub client_id: StrBytes,
    pub client_host: StrBytes,
    pub rebalance_timeout_ms: i32,
    pub session_timeout_ms: i32,
    pub subscription: Bytes,
    pub assignment: Bytes,
}

/// Records of one group that must go into the log as one batch.
pub struct Append {
    pub(super) group_id: StrBytes,
    pub(super) changes: Rc<Vec<Change>>,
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

impl Append {
    /// Adds the records to `batch`.
    pub fn encode(&self, timestamp_ms: i64, batch: &mut BatchBuilder) {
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
        if ![OFFSET_KEY_VERSION, GROUP_KEY_VERSION].contains(&version) {
            return Err(RecordError::KeyVersion(version));
        }
        let group_id = key.string()?;
        let value = record.value.map(Reader::value).transpose()?;
        if version == GROUP_KEY_VERSION {
            let metadata = value.map(GroupMetadata::read).transpose()?;
            return Ok((group_id, Self::Metadata(metadata.map(Rc::new))));
        }
        let topic = key.string()?.parse().map_err(|_| RecordError::Malformed)?;
        let partition = key.0.try_get_i32()?;
        let value = match value {
            Some(value) => Some((topic_id(record)?, Committed::read(value)?)),
            None => None,
        };
        Ok((
            group_id,
            Self::Offset {
                topic,
                partition,
                value,
            },
        ))
    }

    pub fn is_tombstone(&self) -> bool {
        matches!(
            self,
            Self::Offset { value: None, .. } | Self::Metadata(None)
        )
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
        }
    }

    fn put_value(&self, out: &mut Vec<u8>) {
        match self {
            Self::Offset {
                value: Some((_, committed)),
                ..
            } => committed.put(out),
            Self::Metadata(Some(metadata)) => metadata.put(out),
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
        out.put_i16(VALUE_VERSION);
        out.put_i64(self.offset);
        out.put_i32(self.leader_epoch);
        put_string(out, Some(&self.metadata));
        out.put_i64(self.timestamp_ms);
    }

    fn read(mut value: Reader<'_>) -> Result<Self, RecordError> {
        Ok(Self {
            offset: value.0.try_get_i64()?,
            leader_epoch: value.0.try_get_i32()?,
            metadata: copy_text(value.string()?),
            timestamp_ms: value.0.try_get_i64()?,
        })
    }
}

impl GroupMetadata {
    pub fn size(&self) -> usize {
        let names = [
            Some(&self.protocol_type),
            self.protocol.as_ref(),
            self.leader.as_ref(),
        ];
        names.iter().flatten().map(|name| name.len()).sum::<usize>()
            + self.members.iter().map(MemberMetadata::size).sum::<usize>()
    }

    fn put(&self, out: &mut Vec<u8>) {
        out.put_i16(VALUE_VERSION);
        put_string(out, Some(&self.protocol_type));
        out.put_i32(self.generation);
        put_string(out, self.protocol.as_deref());
        put_string(out, self.leader.as_deref());
        out.put_i64(self.timestamp_ms);
        put_count(out, self.members.len());
        for member in &self.members {
            member.put(out);
        }
    }

    fn read(mut value: Reader<'_>) -> Result<Self, RecordError> {
        Ok(Self {
            protocol_type: copy_text(value.string()?),
            generation: value.0.try_get_i32()?,
            protocol: value.nullable_string()?.map(copy_text),
            leader: value.nullable_string()?.map(copy_text),
            timestamp_ms: value.0.try_get_i64()?,
            members: (0..value.0.try_get_u32()?)
                .map(|_| MemberMetadata::read(&mut value))
                .collect::<Result<_, _>>()?,
        })
    }
}

impl MemberMetadata {
    fn size(&self) -> usize {
        size_of::<Self>()
            + self.member_id.len()
            + self.instance_id.as_ref().map_or(0, |id| id.len())
            + self.client_id.len()
            + self.client_host.len()
            + self.subscription.len()
            + self.assignment.len()
    }

    fn put(&self, out: &mut Vec<u8>) {
        put_string(out, Some(&self.member_id));
        put_string(out, self.instance_id.as_deref());
        put_string(out, Some(&self.client_id));
        put_string(out, Some(&self.client_host));
        out.put_i32(self.rebalance_timeout_ms);
        out.put_i32(self.session_timeout_ms);
        for bytes in [&self.subscription, &self.assignment] {
            put_count(out, bytes.len());
            out.put_slice(bytes);
        }
    }

    fn read(value: &mut Reader<'_>) -> Result<Self, RecordError> {
        Ok(Self {
            member_id: copy_text(value.string()?),
            instance_id: value.nullable_string()?.map(copy_text),
            client_id: copy_text(value.string()?),
            client_host: copy_text(value.string()?),
            rebalance_timeout_ms: value.0.try_get_i32()?,
            session_timeout_ms: value.0.try_get_i32()?,
            subscription: copy_bytes(value.bytes()?),
            assignment: copy_bytes(value.bytes()?),
        })
    }
}

fn put_string(out: &mut Vec<u8>, text: Option<&str>) {
    let Some(text) = text else {
        return out.put_i16(-1);
    };
    out.put_i16(
        text.len()
            .try_into()
            .expect("long strings are refused on arrival"),
    );
    out.put_slice(text.as_bytes());
}

fn put_count(out: &mut Vec<u8>, count: usize) {
    out.put_i32(
        count
            .try_into()
            .expect("a group is smaller than its partition's limit"),
    );
}

struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    fn value(mut bytes: &'a [u8]) -> Result<Self, RecordError> {
        match bytes.try_get_i16()? {
            VALUE_VERSION => Ok(Self(bytes)),
            version => Err(RecordError::ValueVersion(version)),
        }
    }

    fn take(&mut self, count: usize) -> Result<&'a [u8], RecordError> {
        self.0.split_off(..count).ok_or(RecordError::Malformed)
    }

    fn nullable_string(&mut self) -> Result<Option<&'a str>, RecordError> {
        let Ok(length) = usize::try_from(self.0.try_get_i16()?) else {
            return Ok(None);
        };
        str::from_utf8(self.take(length)?)
            .map(Some)
            .map_err(|_| RecordError::Malformed)
    }

    fn string(&mut self) -> Result<&'a str, RecordError> {
        self.nullable_string()?.ok_or(RecordError::Malformed)
    }

    fn bytes(&mut self) -> Result<&'a [u8], RecordError> {
        let length = self.0.try_get_u32()?;
        self.take(length as usize)
    }
}
