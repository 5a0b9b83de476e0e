//! Ordinary requests, for tests to send as they are or to bend. Those that name a topic carry both its name
//! and its id, and the encoder writes whichever the version has.

use bytes::Bytes;
use kafka_protocol::messages::alter_partition_reassignments_request::{
    ReassignablePartition, ReassignableTopic,
};
use kafka_protocol::messages::create_topics_request::{
    CreatableReplicaAssignment, CreatableTopic, CreatableTopicConfig,
};
use kafka_protocol::messages::delete_topics_request::DeleteTopicState;
use kafka_protocol::messages::elect_leaders_request::TopicPartitions;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use kafka_protocol::messages::offset_fetch_request::{
    OffsetFetchRequestGroup, OffsetFetchRequestTopic, OffsetFetchRequestTopics,
};
use kafka_protocol::messages::offset_for_leader_epoch_request::{
    OffsetForLeaderPartition, OffsetForLeaderTopic,
};
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::sync_group_request::SyncGroupRequestAssignment;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::{Encodable, StrBytes};
use uuid::Uuid;

use super::MIB;

pub const LATEST: i64 = -1;
pub const EARLIEST: i64 = -2;
pub const MAX_TIMESTAMP: i64 = -3;
const TIMEOUT_MS: i32 = 60_000;

#[derive(Clone, Debug)]
pub struct Topic {
    pub name: String,
    pub id: Uuid,
    pub partitions: i32,
}

impl Topic {
    /// A topic that no broker has.
    pub fn absent(name: &str) -> Topic {
        Topic {
            name: name.to_owned(),
            id: Uuid::from_u128(0xab5e47),
            partitions: 1,
        }
    }
}

/// Any of the protocol's string types.
pub fn text<T: From<StrBytes>>(text: &str) -> T {
    StrBytes::from_string(text.to_owned()).into()
}

/// Describes the named topics without creating them.
pub fn metadata(names: &[&str]) -> MetadataRequest {
    let topic = |name: &&str| MetadataRequestTopic::default().with_name(Some(text(name)));
    MetadataRequest::default()
        .with_topics(Some(names.iter().map(topic).collect()))
        .with_allow_auto_topic_creation(false)
}

/// Each setting is `KEY=VALUE`, or `KEY` for a null value.
pub fn creatable(name: &str, partitions: i32, settings: &[&str]) -> CreatableTopic {
    let config = |setting: &&str| {
        let mut parts = setting.splitn(2, '=').map(text);
        CreatableTopicConfig::default()
            .with_name(parts.next().unwrap())
            .with_value(parts.next())
    };
    CreatableTopic::default()
        .with_name(text(name))
        .with_num_partitions(partitions)
        .with_replication_factor(1)
        .with_configs(settings.iter().map(config).collect())
}

pub fn broker_ids(ids: &[i32]) -> Vec<BrokerId> {
    ids.iter().copied().map(BrokerId).collect()
}

/// With these replicas for each partition.
pub fn assigned(name: &str, replicas: &[&[i32]], settings: &[&str]) -> CreatableTopic {
    let assignment = |(index, ids): (i32, &&[i32])| {
        CreatableReplicaAssignment::default()
            .with_partition_index(index)
            .with_broker_ids(broker_ids(ids))
    };
    creatable(name, -1, settings)
        .with_replication_factor(-1)
        .with_assignments((0..).zip(replicas).map(assignment).collect())
}

/// To these replicas for each partition. `None` cancels.
pub fn reassign(topic: &str, replicas: &[Option<&[i32]>]) -> AlterPartitionReassignmentsRequest {
    let partition = |(index, ids): (i32, &Option<&[i32]>)| {
        ReassignablePartition::default()
            .with_partition_index(index)
            .with_replicas(ids.map(broker_ids))
    };
    let moved = ReassignableTopic::default()
        .with_name(text(topic))
        .with_partitions((0..).zip(replicas).map(partition).collect());
    AlterPartitionReassignmentsRequest::default().with_topics(vec![moved])
}

pub fn elect_preferred(topic: &str, partitions: i32) -> ElectLeadersRequest {
    let wanted = TopicPartitions::default()
        .with_topic(text(topic))
        .with_partitions((0..partitions).collect());
    ElectLeadersRequest::default().with_topic_partitions(Some(vec![wanted]))
}

pub fn create_topics(topics: Vec<CreatableTopic>) -> CreateTopicsRequest {
    CreateTopicsRequest::default()
        .with_topics(topics)
        .with_timeout_ms(TIMEOUT_MS)
}

pub fn delete_topics(version: i16, names: &[&str]) -> DeleteTopicsRequest {
    let request = DeleteTopicsRequest::default().with_timeout_ms(TIMEOUT_MS);
    let names = names.iter().map(|name| text(name));
    if version < 6 {
        return request.with_topic_names(names.collect());
    }
    request.with_topics(
        names
            .map(|name| DeleteTopicState::default().with_name(Some(name)))
            .collect(),
    )
}

/// By partition, the offset below which to delete.
pub fn delete_records(topic: &str, offsets: &[(i32, i64)]) -> DeleteRecordsRequest {
    let partition = |&(index, offset): &(i32, i64)| {
        delete_records_request::DeleteRecordsPartition::default()
            .with_partition_index(index)
            .with_offset(offset)
    };
    let topic = delete_records_request::DeleteRecordsTopic::default()
        .with_name(text(topic))
        .with_partitions(offsets.iter().map(partition).collect());
    DeleteRecordsRequest::default()
        .with_topics(vec![topic])
        .with_timeout_ms(60_000)
}

pub fn init_producer_id() -> InitProducerIdRequest {
    InitProducerIdRequest::default()
        .with_transactional_id(None)
        .with_transaction_timeout_ms(TIMEOUT_MS)
}

/// With acks=all.
pub fn produce(topic: &Topic, batches: impl IntoIterator<Item = (i32, Vec<u8>)>) -> ProduceRequest {
    let partition = |(index, batch): (i32, Vec<u8>)| {
        PartitionProduceData::default()
            .with_index(index)
            .with_records(Some(batch.into()))
    };
    let data = TopicProduceData::default()
        .with_name(text(&topic.name))
        .with_topic_id(topic.id)
        .with_partition_data(batches.into_iter().map(partition).collect());
    ProduceRequest::default()
        .with_acks(-1)
        .with_timeout_ms(TIMEOUT_MS)
        .with_topic_data(vec![data])
}

/// From each `(partition, offset)`, without a session and without waiting.
pub fn fetch(topic: &Topic, from: impl IntoIterator<Item = (i32, i64)>) -> FetchRequest {
    let partition = |(index, offset)| {
        FetchPartition::default()
            .with_partition(index)
            .with_fetch_offset(offset)
            .with_partition_max_bytes(MIB as i32)
    };
    let wanted = FetchTopic::default()
        .with_topic(text(&topic.name))
        .with_topic_id(topic.id)
        .with_partitions(from.into_iter().map(partition).collect());
    FetchRequest::default()
        .with_max_bytes(50 * MIB as i32)
        .with_topics(vec![wanted])
}

/// For each `(partition, timestamp)`.
pub fn list_offsets(topic: &Topic, at: impl IntoIterator<Item = (i32, i64)>) -> ListOffsetsRequest {
    let partition = |(index, timestamp)| {
        ListOffsetsPartition::default()
            .with_partition_index(index)
            .with_timestamp(timestamp)
    };
    let wanted = ListOffsetsTopic::default()
        .with_name(text(&topic.name))
        .with_partitions(at.into_iter().map(partition).collect());
    ListOffsetsRequest::default()
        .with_replica_id(BrokerId(-1))
        .with_timeout_ms(TIMEOUT_MS)
        .with_topics(vec![wanted])
}

/// Where each `(partition, leader epoch)` ends.
pub fn epoch_ends(
    topic: &Topic,
    of: impl IntoIterator<Item = (i32, i32)>,
) -> OffsetForLeaderEpochRequest {
    let partition = |(index, epoch)| {
        OffsetForLeaderPartition::default()
            .with_partition(index)
            .with_leader_epoch(epoch)
    };
    let wanted = OffsetForLeaderTopic::default()
        .with_topic(text(&topic.name))
        .with_partitions(of.into_iter().map(partition).collect());
    OffsetForLeaderEpochRequest::default()
        .with_replica_id(BrokerId(-1))
        .with_topics(vec![wanted])
}

pub fn find_coordinator(version: i16, key: &str) -> FindCoordinatorRequest {
    match version {
        ..4 => FindCoordinatorRequest::default().with_key(text(key)),
        4.. => FindCoordinatorRequest::default().with_coordinator_keys(vec![text(key)]),
    }
}

/// Commits each `(partition, offset)` from outside the group's membership.
pub fn offset_commit(
    group: &str,
    topic: &Topic,
    offsets: impl IntoIterator<Item = (i32, i64)>,
) -> OffsetCommitRequest {
    let partition = |(index, offset)| {
        OffsetCommitRequestPartition::default()
            .with_partition_index(index)
            .with_committed_offset(offset)
    };
    let committed = OffsetCommitRequestTopic::default()
        .with_name(text(&topic.name))
        .with_topic_id(topic.id)
        .with_partitions(offsets.into_iter().map(partition).collect());
    OffsetCommitRequest::default()
        .with_group_id(text(group))
        .with_topics(vec![committed])
}

/// Asks for some partitions of a topic, or with `None` for everything the group has committed.
pub fn offset_fetch(
    version: i16,
    group: &str,
    wanted: Option<(&Topic, &[i32])>,
) -> OffsetFetchRequest {
    if version < 8 {
        let topics = wanted.map(|(topic, partitions)| {
            let named = OffsetFetchRequestTopic::default().with_name(text(&topic.name));
            vec![named.with_partition_indexes(partitions.to_vec())]
        });
        return OffsetFetchRequest::default()
            .with_group_id(text(group))
            .with_topics(topics);
    }
    let topics = wanted.map(|(topic, partitions)| {
        let named = OffsetFetchRequestTopics::default()
            .with_name(text(&topic.name))
            .with_topic_id(topic.id);
        vec![named.with_partition_indexes(partitions.to_vec())]
    });
    let group = OffsetFetchRequestGroup::default()
        .with_group_id(text(group))
        .with_topics(topics);
    OffsetFetchRequest::default().with_groups(vec![group])
}

/// Joins with a protocol type whose bytes mean nothing to a broker. Each protocol is `(name, metadata)`.
pub fn join_group(
    group: &str,
    member: &str,
    protocols: &[(&str, &'static str)],
) -> JoinGroupRequest {
    let protocol = |&(name, metadata): &(&str, &'static str)| {
        JoinGroupRequestProtocol::default()
            .with_name(text(name))
            .with_metadata(Bytes::from(metadata))
    };
    JoinGroupRequest::default()
        .with_group_id(text(group))
        .with_member_id(text(member))
        .with_session_timeout_ms(TIMEOUT_MS)
        .with_rebalance_timeout_ms(TIMEOUT_MS)
        .with_protocol_type(text("opaque"))
        .with_protocols(protocols.iter().map(protocol).collect())
}

/// Each assignment is `(member, bytes)`.
pub fn sync_group(
    group: &str,
    joined: &JoinGroupResponse,
    assignments: &[(&str, &'static str)],
) -> SyncGroupRequest {
    let assignment = |&(member, bytes): &(&str, &'static str)| {
        SyncGroupRequestAssignment::default()
            .with_member_id(text(member))
            .with_assignment(Bytes::from(bytes))
    };
    SyncGroupRequest::default()
        .with_group_id(text(group))
        .with_generation_id(joined.generation_id)
        .with_member_id(joined.member_id.clone())
        .with_protocol_type(Some(text("opaque")))
        .with_protocol_name(joined.protocol_name.clone())
        .with_assignments(assignments.iter().map(assignment).collect())
}

pub fn heartbeat(group: &str, joined: &JoinGroupResponse) -> HeartbeatRequest {
    HeartbeatRequest::default()
        .with_group_id(text(group))
        .with_generation_id(joined.generation_id)
        .with_member_id(joined.member_id.clone())
}

/// A classic consumer's join, which owns these partitions of the topic that it subscribes to.
pub fn join_as_consumer(
    group: &str,
    member: &str,
    topic: &Topic,
    owned: &[i32],
) -> JoinGroupRequest {
    let owned = consumer_protocol_subscription::TopicPartition::default()
        .with_topic(text(&topic.name))
        .with_partitions(owned.to_vec());
    let mut metadata = vec![0, 1];
    let subscription = ConsumerProtocolSubscription::default()
        .with_topics(vec![text(&topic.name)])
        .with_owned_partitions(vec![owned]);
    subscription.encode(&mut metadata, 1).unwrap();
    let mut request = join_group(group, member, &[("range", "")]);
    request.protocols[0].metadata = metadata.into();
    request.with_protocol_type(text("consumer"))
}

/// A classic consumer's sync. If it leads, it gives itself the whole topic.
pub fn sync_as_consumer(
    group: &str,
    joined: &JoinGroupResponse,
    topic: &Topic,
) -> SyncGroupRequest {
    let all = consumer_protocol_assignment::TopicPartition::default()
        .with_topic(text(&topic.name))
        .with_partitions((0..topic.partitions).collect());
    let mut share = vec![0, 1];
    let assignment = ConsumerProtocolAssignment::default().with_assigned_partitions(vec![all]);
    assignment.encode(&mut share, 1).unwrap();
    let mut request = sync_group(group, joined, &[(&joined.member_id, "")]);
    request.assignments[0].assignment = share.into();
    request.with_protocol_type(Some(text("consumer")))
}

/// The whole of a heartbeat in the consumer protocol, asking for ranges. In epoch 0 it joins.
pub fn consumer_heartbeat(
    group: &str,
    (member, epoch): (&str, i32),
    topic: &Topic,
    owned: &[i32],
) -> ConsumerGroupHeartbeatRequest {
    let owned = (!owned.is_empty()).then(|| {
        consumer_group_heartbeat_request::TopicPartitions::default()
            .with_topic_id(topic.id)
            .with_partitions(owned.to_vec())
    });
    ConsumerGroupHeartbeatRequest::default()
        .with_group_id(text(group))
        .with_member_id(text(member))
        .with_member_epoch(epoch)
        .with_rebalance_timeout_ms(TIMEOUT_MS)
        .with_subscribed_topic_names(Some(vec![text(&topic.name)]))
        .with_server_assignor(Some(text("range")))
        .with_topic_partitions(Some(owned.into_iter().collect()))
}
