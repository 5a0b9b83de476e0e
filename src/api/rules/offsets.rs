//! The APIs that commit, fetch and delete a group's offsets.

use kafka_protocol::messages::offset_commit_request::OffsetCommitRequestTopic;
use kafka_protocol::messages::offset_commit_response::{
    OffsetCommitResponsePartition, OffsetCommitResponseTopic,
};
use kafka_protocol::messages::offset_delete_response::{
    OffsetDeleteResponsePartition, OffsetDeleteResponseTopic,
};
use kafka_protocol::messages::offset_fetch_request::{
    OffsetFetchRequestGroup, OffsetFetchRequestTopic, OffsetFetchRequestTopics,
};
use kafka_protocol::messages::offset_fetch_response::{
    OffsetFetchResponseGroup, OffsetFetchResponsePartition, OffsetFetchResponsePartitions,
    OffsetFetchResponseTopic, OffsetFetchResponseTopics,
};
use kafka_protocol::messages::{
    OffsetCommitRequest, OffsetCommitResponse, OffsetDeleteRequest, OffsetDeleteResponse,
    OffsetFetchRequest, OffsetFetchResponse,
};

use super::changes::{Change, listed};
use super::{Gate, Handler};
use crate::api::offset_fetch::BATCHED_VERSION;
use crate::metadata::Operation::{Delete, Describe, Read};
use crate::metadata::ResourceType::{Group, Topic};

const TOPIC_IDS_FROM: i16 = 10;
const GROUP_ERROR_FROM: i16 = 2;

/// Needs READ on the group and on each topic.
pub(in crate::api) async fn offset_commit(
    gate: &Gate,
    mut request: OffsetCommitRequest,
    handler: impl Handler<OffsetCommitRequest>,
) -> OffsetCommitResponse {
    let of_group = gate.refusal(Read, Group, &request.group_id);
    let of_topic = |topic: &OffsetCommitRequestTopic| {
        gate.topic_refusal(Read, (&topic.name, topic.topic_id), TOPIC_IDS_FROM)
    };
    let refused = gate.split(
        &mut request.topics,
        |topic| of_group.or_else(|| of_topic(topic)),
        |topic, code| {
            let partitions = topic.partitions.iter().map(|partition| {
                OffsetCommitResponsePartition::default()
                    .with_partition_index(partition.partition_index)
                    .with_error_code(code)
            });
            OffsetCommitResponseTopic::default()
                .with_name(topic.name.clone())
                .with_topic_id(topic.topic_id)
                .with_partitions(partitions.collect())
        },
    );
    let mut response = match request.topics.is_empty() {
        true => OffsetCommitResponse::default(),
        false => handler.run(request).await,
    };
    response.topics.splice(..0, refused);
    response
}

/// Needs DELETE on the group, and READ on each topic.
pub(in crate::api) async fn offset_delete(
    gate: &Gate,
    mut request: OffsetDeleteRequest,
    handler: impl Handler<OffsetDeleteRequest>,
) -> OffsetDeleteResponse {
    if let Some(code) = gate.refusal(Delete, Group, &request.group_id) {
        return OffsetDeleteResponse::default().with_error_code(code);
    }
    let refused = gate.split(
        &mut request.topics,
        |topic| gate.refusal(Read, Topic, &topic.name),
        |topic, code| {
            let partitions = topic.partitions.iter().map(|partition| {
                OffsetDeleteResponsePartition::default()
                    .with_partition_index(partition.partition_index)
                    .with_error_code(code)
            });
            OffsetDeleteResponseTopic::default()
                .with_name(topic.name.clone())
                .with_partitions(partitions.collect())
        },
    );
    let offsets = request.topics.iter().map(|topic| {
        let indexes = listed(topic.partitions.iter().map(|it| it.partition_index));
        format!("offsets of {} [{indexes}]", topic.name.as_str())
    });
    let changes = gate.changes([((), Change::of(Group, &request.group_id, listed(offsets)))]);
    let mut response = handler.run(request).await;
    let results = response.topics.iter().flat_map(|topic| &topic.partitions);
    changes.settle_unless(response.error_code, results.map(|it| ((), it.error_code)));
    if response.error_code == 0 {
        response.topics.splice(..0, refused);
    }
    response
}

/// Needs DESCRIBE on each group and on each topic. A request for all topics gets those that pass.
pub(in crate::api) async fn offset_fetch(
    gate: &Gate,
    mut request: OffsetFetchRequest,
    handler: impl Handler<OffsetFetchRequest>,
) -> OffsetFetchResponse {
    if !gate.authorizer.is_enabled() {
        return handler.run(request).await;
    } else if gate.version < BATCHED_VERSION {
        return fetch_one_group(gate, request, handler).await;
    }
    let refused = gate.split(
        &mut request.groups,
        |group| gate.refusal(Describe, Group, &group.group_id),
        |group, code| {
            OffsetFetchResponseGroup::default()
                .with_group_id(group.group_id.clone())
                .with_error_code(code)
        },
    );
    let screen = |group: &mut OffsetFetchRequestGroup| {
        let refusal = |topic: &OffsetFetchRequestTopics| {
            gate.topic_refusal(Describe, (&topic.name, topic.topic_id), TOPIC_IDS_FROM)
        };
        Some(gate.split(group.topics.as_mut()?, refusal, refused_topics))
    };
    let screened: Vec<_> = request.groups.iter_mut().map(screen).collect();
    let mut response = handler.run(request).await;
    // The groups are answered in order.
    for (group, refused) in response.groups.iter_mut().zip(screened) {
        match refused {
            None => (group.topics).retain(|topic| gate.allows(Describe, Topic, &topic.name)),
            Some(refused) if group.error_code == 0 => group.topics.extend(refused),
            Some(_) => {}
        }
    }
    response.groups.extend(refused);
    response
}

async fn fetch_one_group(
    gate: &Gate,
    mut request: OffsetFetchRequest,
    handler: impl Handler<OffsetFetchRequest>,
) -> OffsetFetchResponse {
    let mut response = OffsetFetchResponse::default();
    match gate.refusal(Describe, Group, &request.group_id) {
        Some(code) if gate.version >= GROUP_ERROR_FROM => return response.with_error_code(code),
        Some(code) => {
            let topics = request.topics.iter().flatten();
            return response.with_topics(topics.map(|it| refused_topic(it, code)).collect());
        }
        None => {}
    }
    let refusal = |topic: &OffsetFetchRequestTopic| gate.refusal(Describe, Topic, &topic.name);
    let refused = (request.topics.as_mut()).map(|it| gate.split(it, refusal, refused_topic));
    response = handler.run(request).await;
    (response.topics).retain(|topic| gate.allows(Describe, Topic, &topic.name));
    if response.error_code == 0 {
        response.topics.extend(refused.into_iter().flatten());
    }
    response
}

fn refused_topics(topic: &OffsetFetchRequestTopics, code: i16) -> OffsetFetchResponseTopics {
    let partitions = topic.partition_indexes.iter().map(|&index| {
        OffsetFetchResponsePartitions::default()
            .with_partition_index(index)
            .with_committed_offset(-1)
            .with_error_code(code)
    });
    OffsetFetchResponseTopics::default()
        .with_name(topic.name.clone())
        .with_topic_id(topic.topic_id)
        .with_partitions(partitions.collect())
}

fn refused_topic(topic: &OffsetFetchRequestTopic, code: i16) -> OffsetFetchResponseTopic {
    let partitions = topic.partition_indexes.iter().map(|&index| {
        OffsetFetchResponsePartition::default()
            .with_partition_index(index)
            .with_committed_offset(-1)
            .with_error_code(code)
    });
    OffsetFetchResponseTopic::default()
        .with_name(topic.name.clone())
        .with_partitions(partitions.collect())
}
