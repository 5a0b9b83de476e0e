//! The APIs that ask about, or cut, the logs of single partitions.

use kafka_protocol::messages::delete_records_response::{
    DeleteRecordsPartitionResult, DeleteRecordsTopicResult,
};
use kafka_protocol::messages::describe_producers_response::{PartitionResponse, TopicResponse};
use kafka_protocol::messages::list_offsets_response::{
    ListOffsetsPartitionResponse, ListOffsetsTopicResponse,
};
use kafka_protocol::messages::offset_for_leader_epoch_response::{
    EpochEndOffset, OffsetForLeaderTopicResult,
};
use kafka_protocol::messages::{
    DeleteRecordsRequest, DeleteRecordsResponse, DescribeProducersRequest,
    DescribeProducersResponse, ListOffsetsRequest, ListOffsetsResponse,
    OffsetForLeaderEpochRequest, OffsetForLeaderEpochResponse,
};

use super::changes::{Change, listed};
use super::{Gate, Handler};
use crate::metadata::Operation::{ClusterAction, Delete, Describe, Read};
use crate::metadata::ResourceType::Topic;
use crate::metadata::TopicName;

/// Needs DESCRIBE on each topic. A replica id makes no difference to the answer.
pub(in crate::api) async fn list_offsets(
    gate: &Gate,
    mut request: ListOffsetsRequest,
    handler: impl Handler<ListOffsetsRequest>,
) -> ListOffsetsResponse {
    let refused = gate.split(
        &mut request.topics,
        |topic| gate.refusal(Describe, Topic, &topic.name),
        |topic, code| {
            let partitions = topic.partitions.iter().map(|partition| {
                ListOffsetsPartitionResponse::default()
                    .with_partition_index(partition.partition_index)
                    .with_error_code(code)
            });
            ListOffsetsTopicResponse::default()
                .with_name(topic.name.clone())
                .with_partitions(partitions.collect())
        },
    );
    let mut response = handler.run(request).await;
    response.topics.extend(refused);
    response
}

/// Needs DESCRIBE on each topic, or CLUSTER_ACTION.
pub(in crate::api) async fn offset_for_leader_epoch(
    gate: &Gate,
    mut request: OffsetForLeaderEpochRequest,
    handler: impl Handler<OffsetForLeaderEpochRequest>,
) -> OffsetForLeaderEpochResponse {
    if gate.allows_cluster(ClusterAction) {
        return handler.run(request).await;
    }
    let refused = gate.split(
        &mut request.topics,
        |topic| gate.refusal(Describe, Topic, &topic.topic),
        |topic, code| {
            let partitions = topic.partitions.iter().map(|partition| {
                EpochEndOffset::default()
                    .with_partition(partition.partition)
                    .with_error_code(code)
            });
            OffsetForLeaderTopicResult::default()
                .with_topic(topic.topic.clone())
                .with_partitions(partitions.collect())
        },
    );
    let mut response = handler.run(request).await;
    response.topics.extend(refused);
    response
}

/// Needs READ on each topic. As in Kafka, a name that no topic can have is called invalid instead.
pub(in crate::api) async fn describe_producers(
    gate: &Gate,
    mut request: DescribeProducersRequest,
    handler: impl Handler<DescribeProducersRequest>,
) -> DescribeProducersResponse {
    let refused = gate.split(
        &mut request.topics,
        |topic| gate.refusal(Read, Topic, &TopicName::new(&topic.name).ok()?),
        |topic, code| {
            let partitions = topic.partition_indexes.iter().map(|&index| {
                PartitionResponse::default()
                    .with_partition_index(index)
                    .with_error_code(code)
            });
            TopicResponse::default()
                .with_name(topic.name.clone())
                .with_partitions(partitions.collect())
        },
    );
    let mut response = handler.run(request).await;
    response.topics.extend(refused);
    response
}

/// Needs DELETE on each topic.
pub(in crate::api) async fn delete_records(
    gate: &Gate,
    mut request: DeleteRecordsRequest,
    handler: impl Handler<DeleteRecordsRequest>,
) -> DeleteRecordsResponse {
    let refused = gate.split(
        &mut request.topics,
        |topic| gate.refusal(Delete, Topic, &topic.name),
        |topic, code| {
            let partitions = topic.partitions.iter().map(|partition| {
                DeleteRecordsPartitionResult::default()
                    .with_partition_index(partition.partition_index)
                    .with_low_watermark(-1)
                    .with_error_code(code)
            });
            DeleteRecordsTopicResult::default()
                .with_name(topic.name.clone())
                .with_partitions(partitions.collect())
        },
    );
    let changes = gate.changes(request.topics.iter().map(|topic| {
        let cuts = topic.partitions.iter();
        let cuts = cuts.map(|it| format!("partition {} before {}", it.partition_index, it.offset));
        let change = Change::of(Topic, &topic.name, listed(cuts));
        (topic.name.clone(), change)
    }));
    let mut response = handler.run(request).await;
    changes.settle(
        response.topics.iter().flat_map(|topic| {
            (topic.partitions.iter()).map(|it| (topic.name.clone(), it.error_code))
        }),
    );
    response.topics.extend(refused);
    response
}
