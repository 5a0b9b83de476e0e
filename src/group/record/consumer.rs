//! The records of a consumer group: two for the group, and three for each member.

use std::rc::Rc;

use bytes::{Buf, BufMut, Bytes, BytesMut};
use kafka_protocol::protocol::StrBytes;
use uuid::Uuid;

use super::fields::{self, put_string};
use super::{Protocol, RecordError};
use crate::config::Assignor;
use crate::group::copy_text;
use crate::group::limits::MEMBER_BYTES;
use crate::metadata::{PartitionId, TopicId};
use crate::protocol::{Reader, Writer};

const VALUE_VERSION: i16 = 0;
/// No structure has more than one tagged field.
const TAG: usize = 0;
/// The most that a partition takes in a record: its index, its epoch, and a topic to itself.
const PARTITION_RECORD_BYTES: usize = 32;

/// In the order in which Kafka writes them.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ConsumerKey {
    Profile(StrBytes),
    GroupEpoch,
    Target(StrBytes),
    TargetEpoch,
    Current(StrBytes),
}

#[derive(Clone, Debug, PartialEq)]
pub enum ConsumerValue {
    Profile(Rc<Profile>),
    GroupEpoch(GroupEpoch),
    /// What the assignor gave a member, sorted.
    Target(Rc<[PartitionId]>),
    TargetEpoch(TargetEpoch),
    Current(Rc<Current>),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct GroupEpoch {
    /// Rises whenever the group needs a new assignment.
    pub epoch: i32,
    /// Of the ids and sizes of the subscribed topics.
    pub metadata_hash: i64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct TargetEpoch {
    /// The group epoch that the targets were computed for.
    pub epoch: i32,
    pub timestamp_ms: i64,
}

/// What a member has said of itself.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Profile {
    pub instance_id: Option<StrBytes>,
    pub rack_id: Option<StrBytes>,
    pub client_id: StrBytes,
    pub client_host: StrBytes,
    pub subscription: Rc<Subscription>,
    pub rebalance_timeout_ms: i32,
    pub assignor: Option<Assignor>,
    /// Set for a member that speaks the classic protocol.
    pub classic: Option<ClassicTerms>,
}

#[derive(Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Subscription {
    /// Sorted, each once.
    pub names: Vec<StrBytes>,
    /// Empty if there is none.
    pub pattern: StrBytes,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ClassicTerms {
    pub session_timeout_ms: i32,
    /// Never empty.
    pub protocols: Vec<Protocol>,
}

/// How far a member has come towards its target.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Current {
    pub epoch: i32,
    /// What the member still sends if the reply that told it `epoch` was lost.
    pub previous_epoch: i32,
    pub state: MemberState,
    /// Sorted.
    pub assigned: Vec<Held>,
    /// Sorted. Nobody else gets these until the member has let them go.
    pub revoking: Vec<Held>,
}

/// A partition, and the epoch in which its member got it.
pub type Held = (PartitionId, i32);

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum MemberState {
    #[default]
    Stable = 0,
    /// It has partitions to give up.
    Unrevoked = 1,
    /// It waits for others to give up partitions.
    Unreleased = 2,
}

impl ConsumerKey {
    pub fn of_member(id: &StrBytes) -> [Self; 3] {
        [Self::Profile, Self::Target, Self::Current].map(|key| key(id.clone()))
    }

    fn parts(&self) -> (i16, Option<&StrBytes>) {
        match self {
            Self::GroupEpoch => (3, None),
            Self::Profile(id) => (5, Some(id)),
            Self::TargetEpoch => (6, None),
            Self::Target(id) => (7, Some(id)),
            Self::Current(id) => (8, Some(id)),
        }
    }

    pub(super) fn read(version: i16, mut rest: fields::Reader<'_>) -> Result<Self, RecordError> {
        Ok(match version {
            3 => Self::GroupEpoch,
            5 => Self::Profile(copy_text(rest.string()?)),
            6 => Self::TargetEpoch,
            7 => Self::Target(copy_text(rest.string()?)),
            8 => Self::Current(copy_text(rest.string()?)),
            _ => return Err(RecordError::KeyVersion(version)),
        })
    }

    pub(super) fn put(&self, group_id: &str, out: &mut Vec<u8>) {
        let (version, member_id) = self.parts();
        out.put_i16(version);
        put_string(out, Some(group_id));
        if let Some(member_id) = member_id {
            put_string(out, Some(member_id));
        }
    }

    /// With the fixed part of its record.
    pub fn size(&self) -> usize {
        size_of::<super::Change>() + self.parts().1.map_or(0, |id| id.len())
    }
}

impl ConsumerValue {
    pub(super) fn size(&self) -> usize {
        match self {
            Self::Profile(profile) => profile.size(),
            Self::GroupEpoch(_) | Self::TargetEpoch(_) => 0,
            Self::Target(target) => target.len() * PARTITION_RECORD_BYTES,
            Self::Current(current) => current.held().count() * PARTITION_RECORD_BYTES,
        }
    }

    pub(super) fn put(&self, out: &mut Vec<u8>) {
        let mut bytes = BytesMut::new();
        let value = &mut Writer {
            bytes: &mut bytes,
            flexible: true,
        };
        value.bytes.put_i16(VALUE_VERSION);
        let stamp = |value: &mut Writer<'_>, epoch, tagged| {
            value.bytes.put_i32(epoch);
            value.tagged_field(TAG, |field| field.bytes.put_i64(tagged));
        };
        match self {
            Self::Profile(profile) => profile.put(value),
            Self::GroupEpoch(group) => stamp(value, group.epoch, group.metadata_hash),
            Self::Target(target) => {
                put_topics(value, target, |id| *id, |value, _| value.no_tagged_fields());
                value.no_tagged_fields();
            }
            Self::TargetEpoch(target) => stamp(value, target.epoch, target.timestamp_ms),
            Self::Current(current) => current.put(value),
        }
        out.put_slice(&bytes);
    }

    pub(super) fn read(key: &ConsumerKey, value: &[u8]) -> Result<Self, RecordError> {
        let mut bytes = Bytes::copy_from_slice(value);
        match bytes.try_get_i16()? {
            VALUE_VERSION => {}
            version => return Err(RecordError::ValueVersion(version)),
        }
        let value = &mut flexible(&mut bytes);
        Ok(match key {
            ConsumerKey::Profile(_) => Self::Profile(Profile::read(value)?.into()),
            ConsumerKey::GroupEpoch => Self::GroupEpoch(GroupEpoch {
                epoch: value.bytes.try_get_i32()?,
                metadata_hash: tagged(value)?.try_get_i64()?,
            }),
            ConsumerKey::Target(_) => {
                let topics = read_list(value, |topic| {
                    let partitions = read_topic(topic)?;
                    topic.skip_tagged_fields()?;
                    Ok(partitions)
                });
                Self::Target(topics?.concat().into())
            }
            ConsumerKey::TargetEpoch => Self::TargetEpoch(TargetEpoch {
                epoch: value.bytes.try_get_i32()?,
                timestamp_ms: tagged(value)?.try_get_i64()?,
            }),
            ConsumerKey::Current(_) => Self::Current(Current::read(value)?.into()),
        })
    }
}

impl Profile {
    /// No less than its record, or than its memory apart from a shared subscription.
    pub fn size(&self) -> usize {
        let ids = [&self.instance_id, &self.rack_id].into_iter().flatten();
        let ids = ids.chain([&self.client_id, &self.subscription.pattern]);
        let names = self.subscription.names.iter().map(|name| name.len() + 2);
        MEMBER_BYTES
            + ids.map(|id| id.len()).chain(names).sum::<usize>()
            + self.protocols().iter().map(Protocol::size).sum::<usize>()
    }

    pub fn protocols(&self) -> &[Protocol] {
        self.classic.as_ref().map_or(&[], |terms| &terms.protocols)
    }

    fn put(&self, value: &mut Writer<'_>) {
        value.nullable_string(self.instance_id.as_deref());
        value.nullable_string(self.rack_id.as_deref());
        value.nullable_string(Some(&self.client_id));
        value.nullable_string(Some(&self.client_host));
        value.count(Some(self.subscription.names.len()));
        for name in &self.subscription.names {
            value.nullable_string(Some(name));
        }
        value.nullable_string(Some(&self.subscription.pattern));
        value.bytes.put_i32(self.rebalance_timeout_ms);
        value.nullable_string(self.assignor.map(Assignor::name));
        match &self.classic {
            Some(terms) => value.tagged_field(TAG, |field| terms.put(field)),
            None => value.no_tagged_fields(),
        }
    }

    fn read(value: &mut Reader<'_>) -> Result<Self, RecordError> {
        Ok(Self {
            instance_id: nullable_text(value)?,
            rack_id: nullable_text(value)?,
            client_id: text(value)?,
            client_host: text(value)?,
            subscription: Rc::new(Subscription {
                names: read_list(value, text)?,
                pattern: text(value)?,
            }),
            rebalance_timeout_ms: value.bytes.try_get_i32()?,
            assignor: nullable_text(value)?.and_then(|name| Assignor::named(&name)),
            classic: match value.tagged_field(TAG)? {
                Some(mut field) => Some(ClassicTerms::read(&mut flexible(&mut field))?),
                None => None,
            },
        })
    }
}

impl ClassicTerms {
    /// Precedes a structure that could have been null.
    const PRESENT: u8 = 1;

    fn put(&self, field: &mut Writer<'_>) {
        field.bytes.put_u8(Self::PRESENT);
        field.bytes.put_i32(self.session_timeout_ms);
        field.count(Some(self.protocols.len()));
        for protocol in &self.protocols {
            field.nullable_string(Some(&protocol.name));
            field.count(Some(protocol.metadata.len()));
            field.bytes.put_slice(&protocol.metadata);
            field.no_tagged_fields();
        }
        field.no_tagged_fields();
    }

    fn read(field: &mut Reader<'_>) -> Result<Self, RecordError> {
        let is_present = field.bytes.try_get_u8()? == Self::PRESENT;
        let session_timeout_ms = field.bytes.try_get_i32()?;
        let protocols = read_list(field, |protocol| {
            let name = text(protocol)?;
            let metadata = protocol.nullable_bytes()?.unwrap_or_default();
            protocol.skip_tagged_fields()?;
            Ok(Protocol { name, metadata })
        })?;
        if !is_present || protocols.is_empty() {
            return Err(RecordError::Malformed);
        }
        Ok(Self {
            session_timeout_ms,
            protocols,
        })
    }
}

impl Current {
    pub fn held(&self) -> impl Iterator<Item = PartitionId> {
        self.assigned
            .iter()
            .chain(&self.revoking)
            .map(|held| held.0)
    }

    fn put(&self, value: &mut Writer<'_>) {
        value.bytes.put_i32(self.epoch);
        value.bytes.put_i32(self.previous_epoch);
        value.bytes.put_u8(self.state as u8);
        let put_epochs = |value: &mut Writer<'_>, topic: &[Held]| {
            value.tagged_field(TAG, |field| put_numbers(field, topic, |held| held.1));
        };
        put_topics(value, &self.assigned, |held| held.0, put_epochs);
        put_topics(value, &self.revoking, |held| held.0, put_epochs);
        value.no_tagged_fields();
    }

    fn read(value: &mut Reader<'_>) -> Result<Self, RecordError> {
        let read_held = |topic: &mut Reader<'_>| -> Result<Vec<Held>, RecordError> {
            let partitions = read_topic(topic)?;
            let epochs = read_numbers(&mut flexible(&mut tagged(topic)?))?;
            if epochs.len() != partitions.len() {
                return Err(RecordError::Malformed);
            }
            Ok(partitions.into_iter().zip(epochs).collect())
        };
        Ok(Self {
            epoch: value.bytes.try_get_i32()?,
            previous_epoch: value.bytes.try_get_i32()?,
            state: match value.bytes.try_get_u8()? {
                0 => MemberState::Stable,
                1 => MemberState::Unrevoked,
                2 => MemberState::Unreleased,
                _ => return Err(RecordError::Malformed),
            },
            assigned: read_list(value, read_held)?.concat(),
            revoking: read_list(value, read_held)?.concat(),
        })
    }
}

/// Writes sorted partitions topic by topic. `finish` ends each topic with its tagged fields.
fn put_topics<T>(
    value: &mut Writer<'_>,
    items: &[T],
    id: fn(&T) -> PartitionId,
    finish: impl Fn(&mut Writer<'_>, &[T]),
) {
    let topics = || items.chunk_by(move |a, b| id(a).topic == id(b).topic);
    value.count(Some(topics().count()));
    for topic in topics() {
        value.bytes.put_slice(id(&topic[0]).topic.0.as_bytes());
        put_numbers(value, topic, |item| id(item).index);
        finish(value, topic);
    }
}

fn put_numbers<T>(value: &mut Writer<'_>, items: &[T], number: impl Fn(&T) -> i32) {
    value.count(Some(items.len()));
    for item in items {
        value.bytes.put_i32(number(item));
    }
}

fn flexible(bytes: &mut Bytes) -> Reader<'_> {
    Reader {
        bytes,
        flexible: true,
    }
}

fn read_topic(value: &mut Reader<'_>) -> Result<Vec<PartitionId>, RecordError> {
    let topic = TopicId(Uuid::from_u128(value.bytes.try_get_u128()?));
    let indexes = read_numbers(value)?.into_iter();
    Ok(indexes.map(|index| PartitionId { topic, index }).collect())
}

fn read_numbers(value: &mut Reader<'_>) -> Result<Vec<i32>, RecordError> {
    read_list(value, |number| Ok(number.bytes.try_get_i32()?))
}

fn read_list<T>(
    value: &mut Reader<'_>,
    read: impl Fn(&mut Reader<'_>) -> Result<T, RecordError>,
) -> Result<Vec<T>, RecordError> {
    (0..value.count()?).map(|_| read(value)).collect()
}

fn tagged(value: &mut Reader<'_>) -> Result<Bytes, RecordError> {
    value.tagged_field(TAG)?.ok_or(RecordError::Malformed)
}

fn nullable_text(value: &mut Reader<'_>) -> Result<Option<StrBytes>, RecordError> {
    let text = value.nullable_string()?.map(StrBytes::from_utf8);
    text.transpose().map_err(|_| RecordError::Malformed)
}

fn text(value: &mut Reader<'_>) -> Result<StrBytes, RecordError> {
    nullable_text(value)?.ok_or(RecordError::Malformed)
}
