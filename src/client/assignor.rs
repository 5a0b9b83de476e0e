//! What the members of a classic group say to each other, and how its leader shares out partitions.

use std::collections::{BTreeMap, BTreeSet};

use bytes::{Buf, Bytes};
use kafka_protocol::messages::sync_group_request::SyncGroupRequestAssignment;
use kafka_protocol::messages::{
    ConsumerProtocolAssignment, ConsumerProtocolSubscription, JoinGroupResponse, TopicName,
    consumer_protocol_assignment,
};
use kafka_protocol::protocol::{Decodable, Encodable};

use super::{Client, ClientError, Metadata, Topic, TopicPartition};

/// In order of preference. A Java consumer offers only the second by default.
pub const ASSIGNORS: [&str; 2] = ["roundrobin", "range"];

pub fn subscription<'a>(topics: impl Iterator<Item = &'a TopicName>) -> Result<Bytes, ClientError> {
    let names = topics.map(|name| name.0.clone()).collect();
    encode(&ConsumerProtocolSubscription::default().with_topics(names))
}

/// With fewer than `quorum` members, none gets anything. Topics that are not `known` are looked up.
pub fn assign(
    client: &mut Client,
    joined: &JoinGroupResponse,
    known: &BTreeMap<TopicName, Topic>,
    quorum: usize,
) -> Result<Vec<SyncGroupRequestAssignment>, ClientError> {
    let mut subscribers = BTreeMap::<TopicName, Vec<usize>>::new();
    if joined.members.len() >= quorum {
        for (place, member) in joined.members.iter().enumerate() {
            let subscription: ConsumerProtocolSubscription =
                decode_embedded(member.metadata.clone())?;
            for name in subscription.topics {
                subscribers.entry(name.into()).or_default().push(place);
            }
        }
    }
    let unknown = subscribers.keys().filter(|name| !known.contains_key(*name));
    let others = match &Vec::from_iter(unknown.cloned())[..] {
        [] => Vec::new(),
        names => Metadata::of(&client.overview(Some(names))?).topics,
    };
    let in_ranges = joined.protocol_name.as_deref() == Some("range");
    let mut shares = vec![BTreeMap::<&TopicName, Vec<i32>>::new(); joined.members.len()];
    let mut dealt = 0;
    for topic in known.values().chain(&others) {
        let Some(takers) = subscribers.get(&topic.name) else {
            continue;
        };
        for index in 0..topic.leaders.len() {
            let taker = match in_ranges {
                true => range_of(index, topic.leaders.len(), takers.len()),
                false => dealt % takers.len(),
            };
            dealt += 1;
            let share = shares[takers[taker]].entry(&topic.name).or_default();
            share.push(index as i32);
        }
    }
    let mut assignments = Vec::new();
    for (member, share) in joined.members.iter().zip(shares) {
        let topics = share.into_iter().map(|(name, partitions)| {
            consumer_protocol_assignment::TopicPartition::default()
                .with_topic(name.clone())
                .with_partitions(partitions)
        });
        let share =
            ConsumerProtocolAssignment::default().with_assigned_partitions(topics.collect());
        let assignment = SyncGroupRequestAssignment::default()
            .with_member_id(member.member_id.clone())
            .with_assignment(encode(&share)?);
        assignments.push(assignment);
    }
    Ok(assignments)
}

/// Which of `takers` even ranges holds a partition. The first ranges take what is left over.
fn range_of(index: usize, partitions: usize, takers: usize) -> usize {
    let (size, longer) = (partitions / takers, partitions % takers);
    match index.checked_sub(longer * (size + 1)) {
        None => index / (size + 1),
        Some(rest) => longer + rest / size,
    }
}

/// A consumer protocol message opens with its version. Version 0 has all that is needed here.
fn encode(message: &impl Encodable) -> Result<Bytes, ClientError> {
    let mut out = vec![0, 0];
    message
        .encode(&mut out, 0)
        .map_err(|error| ClientError::Protocol(format!("cannot encode for the group: {error}")))?;
    Ok(out.into())
}

/// Later versions only add fields at the end. A member that was left out gets no bytes.
pub fn decode_embedded<M: Decodable + Default>(mut bytes: Bytes) -> Result<M, ClientError> {
    if bytes.try_get_i16().is_err() {
        return Ok(M::default());
    }
    M::decode(&mut bytes, 0).map_err(|error| {
        ClientError::Protocol(format!(
            "malformed data from a member of the group: {error}"
        ))
    })
}

pub fn decode_assignment(bytes: Bytes) -> Result<BTreeSet<TopicPartition>, ClientError> {
    let assignment: ConsumerProtocolAssignment = decode_embedded(bytes)?;
    let topics = assignment.assigned_partitions.iter();
    Ok(topics
        .flat_map(|t| t.partitions.iter().map(|index| (t.topic.clone(), *index)))
        .collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_are_even_and_in_order() {
        let takers = |partitions, takers| {
            Vec::from_iter((0..partitions).map(|index| range_of(index, partitions, takers)))
        };
        assert_eq!(takers(7, 3), [0, 0, 0, 1, 1, 2, 2]);
        assert_eq!(takers(4, 2), [0, 0, 1, 1]);
        assert_eq!(takers(2, 5), [0, 1]);
    }
}
