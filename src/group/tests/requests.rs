//! Requests to the group `billing`, as a well-behaved client would send them.

use std::net::Ipv4Addr;
use std::sync::Arc;

use bytes::Bytes;
use kafka_protocol::messages::consumer_group_heartbeat_request::TopicPartitions;
use kafka_protocol::messages::consumer_protocol_subscription::TopicPartition;
use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::leave_group_request::MemberIdentity;
use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use kafka_protocol::messages::offset_fetch_request::{
    OffsetFetchRequestGroup, OffsetFetchRequestTopics,
};
use kafka_protocol::messages::offset_fetch_response::OffsetFetchResponseGroup;
use kafka_protocol::messages::sync_group_request::SyncGroupRequestAssignment;
use kafka_protocol::messages::{
    ConsumerGroupHeartbeatRequest, ConsumerGroupHeartbeatResponse, ConsumerProtocolSubscription,
    GroupId, HeartbeatRequest, JoinGroupRequest, JoinGroupResponse, LeaveGroupRequest,
    OffsetCommitRequest, SyncGroupRequest,
};
use kafka_protocol::protocol::Encodable;
use uuid::Uuid;

use super::{REBALANCE, SESSION};
use crate::group::{Client, Commit, ConsumerHeartbeat, Fetch, Join, by_topic, copy_text, embedded};
use crate::metadata::{PartitionId, Topic, TopicId};

pub const GROUP: &str = "billing";

pub fn group_id() -> GroupId {
    copy_text(GROUP).into()
}

fn client() -> Client {
    Client {
        id: copy_text("app"),
        host: Ipv4Addr::LOCALHOST.into(),
        principal: crate::metadata::Principal::anonymous(),
    }
}

/// The whole of a heartbeat in the consumer protocol. In epoch 0 it joins.
pub fn beat(id: &str, epoch: i32, topics: &[&str], owned: &[PartitionId]) -> ConsumerHeartbeat {
    let owned = by_topic(owned.iter().copied())
        .into_iter()
        .map(|(topic, indexes)| {
            TopicPartitions::default()
                .with_topic_id(topic.0)
                .with_partitions(indexes)
        });
    let request = ConsumerGroupHeartbeatRequest::default()
        .with_group_id(group_id())
        .with_member_id(copy_text(id))
        .with_member_epoch(epoch)
        .with_rebalance_timeout_ms(REBALANCE.as_millis() as i32)
        .with_subscribed_topic_names(Some(topics.iter().map(|it| copy_text(it).into()).collect()))
        .with_topic_partitions(Some(owned.collect()));
    ConsumerHeartbeat {
        request,
        client: client(),
    }
}

pub fn assignment_in(response: &ConsumerGroupHeartbeatResponse) -> Option<Vec<PartitionId>> {
    let topics = response.assignment.as_ref()?.topic_partitions.iter();
    let ids = topics.flat_map(|assigned| {
        let topic = TopicId(assigned.topic_id);
        (assigned.partitions.iter()).map(move |&index| PartitionId { topic, index })
    });
    Some(ids.collect())
}

/// A classic join with a real consumer's metadata. It owns these partitions of the first topic.
pub fn subscribe(member_id: &str, topics: &[&str], owned: &[i32]) -> Join {
    let owned = TopicPartition::default()
        .with_topic(copy_text(topics[0]).into())
        .with_partitions(owned.to_vec());
    let mut metadata = vec![0, 1];
    ConsumerProtocolSubscription::default()
        .with_topics(topics.iter().map(|topic| copy_text(topic)).collect())
        .with_owned_partitions(vec![owned])
        .encode(&mut metadata, 1)
        .unwrap();
    let mut join = join(member_id);
    join.request.protocols[0].metadata = metadata.into();
    join
}

/// A real consumer's sync. A leader deals each topic's partitions to its subscribers in turn.
pub fn deal(member: &JoinGroupResponse, topics: &Vec<Arc<Topic>>) -> SyncGroupRequest {
    let mut shares = vec![Vec::new(); member.members.len()];
    for topic in topics {
        let wants = |place: &usize| {
            let names = embedded::subscribed_topics(&member.members[*place].metadata).unwrap();
            names.iter().any(|name| *name == *topic.name)
        };
        let subscribers: Vec<usize> = (0..shares.len()).filter(wants).collect();
        for (id, place) in topic.partition_ids().zip(subscribers.iter().cycle()) {
            shares[*place].push(id);
        }
    }
    let mut request = sync(member);
    for (given, share) in request.assignments.iter_mut().zip(shares) {
        given.assignment = embedded::assignment(share.into_iter(), &Bytes::new(), topics);
    }
    request
}

/// At version 3, which admits a new member in one step.
pub fn join(member_id: &str) -> Join {
    offering(member_id, &["range"])
}

pub fn offering(member_id: &str, protocols: &[&'static str]) -> Join {
    let protocol = |name: &&'static str| {
        JoinGroupRequestProtocol::default()
            .with_name(copy_text(name))
            .with_metadata(Bytes::from(*name))
    };
    let request = JoinGroupRequest::default()
        .with_group_id(group_id())
        .with_member_id(copy_text(member_id))
        .with_session_timeout_ms(SESSION.as_millis() as i32)
        .with_rebalance_timeout_ms(REBALANCE.as_millis() as i32)
        .with_protocol_type(copy_text("consumer"))
        .with_protocols(protocols.iter().map(protocol).collect());
    Join {
        request,
        version: 3,
        client: client(),
        nonce: Uuid::nil(),
    }
}

pub fn join_static(member_id: &str, instance_id: &str) -> Join {
    let mut join = Join {
        version: 9,
        ..join(member_id)
    };
    join.request.group_instance_id = Some(copy_text(instance_id));
    join
}

/// What a leader assigns to a member.
pub fn share(member_id: &str, generation: i32) -> Bytes {
    format!("{member_id} in {generation}").into()
}

pub fn sync(member: &JoinGroupResponse) -> SyncGroupRequest {
    let assignments = member.members.iter().map(|other| {
        SyncGroupRequestAssignment::default()
            .with_member_id(other.member_id.clone())
            .with_assignment(share(&other.member_id, member.generation_id))
    });
    SyncGroupRequest::default()
        .with_group_id(group_id())
        .with_member_id(member.member_id.clone())
        .with_generation_id(member.generation_id)
        .with_assignments(assignments.collect())
}

pub fn heartbeat(member: &JoinGroupResponse) -> HeartbeatRequest {
    HeartbeatRequest::default()
        .with_group_id(group_id())
        .with_member_id(member.member_id.clone())
        .with_generation_id(member.generation_id)
}

pub fn leave(member: &JoinGroupResponse) -> LeaveGroupRequest {
    let member = MemberIdentity::default().with_member_id(member.member_id.clone());
    LeaveGroupRequest::default()
        .with_group_id(group_id())
        .with_members(vec![member])
}

/// From a client that assigns its own partitions.
pub fn commit(topic: &str, partition: i32, offset: i64) -> Commit {
    let partition = OffsetCommitRequestPartition::default()
        .with_partition_index(partition)
        .with_committed_offset(offset);
    let topic = OffsetCommitRequestTopic::default()
        .with_name(copy_text(topic).into())
        .with_partitions(vec![partition]);
    let request = OffsetCommitRequest::default()
        .with_group_id(group_id())
        .with_topics(vec![topic]);
    Commit {
        request,
        version: 9,
        producer: None,
    }
}

pub fn sent_by(member: &JoinGroupResponse, mut commit: Commit) -> Commit {
    commit.request.member_id = member.member_id.clone();
    commit.request.generation_id_or_member_epoch = member.generation_id;
    commit
}

pub fn fetch_all() -> Fetch {
    let request = OffsetFetchRequestGroup::default()
        .with_group_id(group_id())
        .with_topics(None);
    Fetch {
        request,
        version: 9,
        require_stable: false,
    }
}

pub fn fetch(topic: &str, partitions: Vec<i32>) -> Fetch {
    let topic = OffsetFetchRequestTopics::default()
        .with_name(copy_text(topic).into())
        .with_partition_indexes(partitions);
    let mut fetch = fetch_all();
    fetch.request.topics = Some(vec![topic]);
    fetch
}

pub fn offsets_in(response: &OffsetFetchResponseGroup) -> Vec<(String, i32, i64)> {
    let mut offsets = Vec::new();
    for topic in &response.topics {
        for partition in &topic.partitions {
            offsets.push((
                topic.name.to_string(),
                partition.partition_index,
                partition.committed_offset,
            ));
        }
    }
    offsets
}
