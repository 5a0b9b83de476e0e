//! The subscriptions and assignments that consumers put in the classic protocol's opaque bytes.

use bytes::{Buf, BufMut, Bytes, BytesMut};
use kafka_protocol::messages::consumer_protocol_assignment::TopicPartition;
use kafka_protocol::messages::{ConsumerProtocolAssignment, ConsumerProtocolSubscription};
use kafka_protocol::protocol::{Decodable, Encodable, Message, StrBytes};

use super::{Topics, copy_text};
use crate::metadata::PartitionId;

pub const PROTOCOL_TYPE: &str = "consumer";

/// Later versions only add fields at the end.
fn decode<M: Decodable>(bytes: &Bytes, newest: i16) -> Option<M> {
    let mut bytes = bytes.clone();
    let version = bytes.try_get_i16().ok()?;
    M::decode(&mut bytes, version.min(newest)).ok()
}

pub fn subscription(metadata: &Bytes) -> Option<ConsumerProtocolSubscription> {
    decode(metadata, ConsumerProtocolSubscription::VERSIONS.max)
}

pub fn subscribed_topics(metadata: &Bytes) -> Option<Vec<StrBytes>> {
    decode(metadata, 0).map(|subscription: ConsumerProtocolSubscription| subscription.topics)
}

/// Those that still exist, sorted.
pub fn owned(subscription: &ConsumerProtocolSubscription, topics: &dyn Topics) -> Vec<PartitionId> {
    let owned = subscription.owned_partitions.iter();
    existing(owned.map(|it| (&*it.topic, &it.partitions)), topics)
}

/// As [`owned`]. `None` if it is malformed, or has data that only its own assignor could renew.
pub fn assigned(assignment: &Bytes, topics: &dyn Topics) -> Option<Vec<PartitionId>> {
    if assignment.is_empty() {
        return Some(Vec::new());
    }
    let assignment: ConsumerProtocolAssignment =
        decode(assignment, ConsumerProtocolAssignment::VERSIONS.max)?;
    let assigned = assignment.assigned_partitions.iter();
    let assigned = assigned.map(|it| (&*it.topic, &it.partitions));
    let is_plain = assignment.user_data.as_ref().is_none_or(Bytes::is_empty);
    is_plain.then(|| existing(assigned, topics))
}

fn existing<'a>(
    named: impl Iterator<Item = (&'a StrBytes, &'a Vec<i32>)>,
    topics: &dyn Topics,
) -> Vec<PartitionId> {
    let mut ids = Vec::new();
    for (name, indexes) in named {
        if let Some(topic) = topics.named(name) {
            let indexes = indexes
                .iter()
                .filter(|index| topic.partition(**index).is_some());
            ids.extend(indexes.map(|&index| PartitionId {
                topic: topic.id,
                index,
            }));
        }
    }
    ids.sort_unstable();
    ids.dedup();
    ids
}

/// Encodes sorted partitions in the version of the member's own `metadata`.
pub fn assignment(
    partitions: impl Iterator<Item = PartitionId>,
    metadata: &Bytes,
    topics: &dyn Topics,
) -> Bytes {
    let version = (&metadata[..]).try_get_i16().unwrap_or(0);
    let version = version.clamp(0, ConsumerProtocolAssignment::VERSIONS.max);
    let named = super::by_topic(partitions).into_iter();
    let named = named.filter_map(|(topic, indexes)| {
        let name = copy_text(&topics.with_id(topic)?.name);
        let topic = TopicPartition::default().with_topic(name.into());
        Some(topic.with_partitions(indexes))
    });
    let mut bytes = BytesMut::new();
    bytes.put_i16(version);
    ConsumerProtocolAssignment::default()
        .with_assigned_partitions(named.collect())
        .with_user_data(None)
        .encode(&mut bytes, version)
        .expect("topic names are short");
    bytes.freeze()
}
