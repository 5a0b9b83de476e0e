//! AlterPartitionReassignments. Replies once the reassignments have begun.

use kafka_protocol::messages::alter_partition_reassignments_request::ReassignableTopic;
use kafka_protocol::messages::alter_partition_reassignments_response::{
    ReassignablePartitionResponse, ReassignableTopicResponse,
};
use kafka_protocol::messages::{
    AlterPartitionReassignmentsRequest, AlterPartitionReassignmentsResponse,
};

use super::Context;
use super::topics::{ask_controller, check_partition_count, read_brokers, wire_error, wire_name};
use crate::controller::{Command, PartitionResults, Refusal};

pub(super) async fn handle(
    cx: Context,
    request: AlterPartitionReassignmentsRequest,
) -> AlterPartitionReassignmentsResponse {
    let response = AlterPartitionReassignmentsResponse::default()
        .with_allow_replication_factor_change(request.allow_replication_factor_change);
    let results = match reassign(&cx, request).await {
        Ok(results) => results,
        Err(refusal) => {
            return response
                .with_error_code(refusal.code)
                .with_error_message(refusal.message.map(Into::into));
        }
    };
    let topics = results.into_iter().map(|(name, partitions)| {
        ReassignableTopicResponse::default()
            .with_name(wire_name(&name))
            .with_partitions(partitions.into_iter().map(partition_result).collect())
    });
    response
        .with_error_message(None)
        .with_responses(topics.collect())
}

async fn reassign(
    cx: &Context,
    request: AlterPartitionReassignmentsRequest,
) -> Result<PartitionResults, Refusal> {
    check_partition_count(request.topics.iter().map(|topic| topic.partitions.len()))?;
    let targets = |topic: ReassignableTopic| {
        let partitions = topic.partitions.iter().map(|partition| {
            (
                partition.partition_index,
                partition.replicas.as_deref().map(read_brokers),
            )
        });
        (topic.name.to_string(), partitions.collect())
    };
    let command = Command::Reassign {
        targets: request.topics.into_iter().map(targets).collect(),
        allow_factor_change: request.allow_replication_factor_change,
    };
    ask_controller(&cx.node, request.timeout_ms, command)
        .await?
        .into_partitions()
}

fn partition_result((index, result): (i32, Result<(), Refusal>)) -> ReassignablePartitionResponse {
    let (code, message) = wire_error(result);
    ReassignablePartitionResponse::default()
        .with_partition_index(index)
        .with_error_code(code)
        .with_error_message(message)
}
