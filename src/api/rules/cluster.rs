//! The APIs that look at and move replicas. Each needs one right on the cluster.

use kafka_protocol::messages::alter_partition_reassignments_request::ReassignablePartition;
use kafka_protocol::messages::alter_partition_reassignments_response::{
    ReassignablePartitionResponse, ReassignableTopicResponse,
};
use kafka_protocol::messages::elect_leaders_response::{PartitionResult, ReplicaElectionResult};
use kafka_protocol::messages::list_partition_reassignments_response::{
    OngoingPartitionReassignment, OngoingTopicReassignment,
};
use kafka_protocol::messages::{
    AlterPartitionReassignmentsRequest, AlterPartitionReassignmentsResponse,
    DescribeLogDirsRequest, DescribeLogDirsResponse, ElectLeadersRequest, ElectLeadersResponse,
    ListPartitionReassignmentsRequest, ListPartitionReassignmentsResponse,
};
use kafka_protocol::protocol::StrBytes;

use super::changes::{Change, listed};
use super::{Gate, Handler};
use crate::api::topics::TOPICS_MAX;
use crate::metadata::CLUSTER_NAME;
use crate::metadata::Operation::{self, Alter, Describe};
use crate::metadata::ResourceType::{Cluster, Topic};

const LOG_DIRS_ERROR_FROM: i16 = 3;
const ELECTION_ERROR_FROM: i16 = 1;

/// For the responses that can say why.
pub(super) fn needs(operation: Operation) -> Option<StrBytes> {
    Some(format!("The request needs {operation} permission on the cluster.").into())
}

/// Needs DESCRIBE.
pub(in crate::api) async fn describe_log_dirs(
    gate: &Gate,
    request: DescribeLogDirsRequest,
    handler: impl Handler<DescribeLogDirsRequest>,
) -> DescribeLogDirsResponse {
    match gate.cluster_refusal(Describe) {
        Some(_) if gate.version < LOG_DIRS_ERROR_FROM => DescribeLogDirsResponse::default(),
        Some(code) => DescribeLogDirsResponse::default().with_error_code(code),
        None => handler.run(request).await,
    }
}

/// Needs ALTER.
pub(in crate::api) async fn elect_leaders(
    gate: &Gate,
    request: ElectLeadersRequest,
    handler: impl Handler<ElectLeadersRequest>,
) -> ElectLeadersResponse {
    let asked = request.topic_partitions.iter().flatten();
    if let Some(code) = gate.cluster_refusal(Alter) {
        let refused = PartitionResult::default()
            .with_error_code(code)
            .with_error_message(None);
        let topics = asked.take(TOPICS_MAX).map(|topic| {
            let partitions = topic.partitions.iter();
            let partitions = partitions.map(|&index| refused.clone().with_partition_id(index));
            ReplicaElectionResult::default()
                .with_topic(topic.topic.clone())
                .with_partition_result(partitions.collect())
        });
        return ElectLeadersResponse::default()
            .with_error_code(if gate.version < ELECTION_ERROR_FROM {
                0
            } else {
                code
            })
            .with_replica_election_results(topics.collect());
    }
    let kind = match request.election_type {
        0 => "preferred",
        _ => "unclean",
    };
    let named = asked.map(|topic| {
        let detail = format!("{kind} leaders of partitions {}", listed(&topic.partitions));
        let change = Change::of(Topic, &topic.topic, detail);
        (Some(topic.topic.clone()), change)
    });
    let all = request.topic_partitions.is_none().then(|| {
        let detail = format!("{kind} leaders of all partitions");
        (None, Change::of(Cluster, CLUSTER_NAME, detail))
    });
    let changes = gate.changes(named.chain(all));
    let response = handler.run(request).await;
    let codes = response.replica_election_results.iter().flat_map(|topic| {
        (topic.partition_result.iter())
            .flat_map(|it| [Some(topic.topic.clone()), None].map(|key| (key, it.error_code)))
    });
    changes.settle_unless(response.error_code, codes);
    response
}

/// Needs ALTER.
pub(in crate::api) async fn alter_partition_reassignments(
    gate: &Gate,
    request: AlterPartitionReassignmentsRequest,
    handler: impl Handler<AlterPartitionReassignmentsRequest>,
) -> AlterPartitionReassignmentsResponse {
    if let Some(code) = gate.cluster_refusal(Alter) {
        let topics = request.topics.iter().take(TOPICS_MAX).map(|topic| {
            let partitions = topic.partitions.iter().map(|partition| {
                ReassignablePartitionResponse::default()
                    .with_partition_index(partition.partition_index)
                    .with_error_code(code)
                    .with_error_message(None)
            });
            ReassignableTopicResponse::default()
                .with_name(topic.name.clone())
                .with_partitions(partitions.collect())
        });
        return AlterPartitionReassignmentsResponse::default()
            .with_error_code(code)
            .with_error_message(needs(Alter))
            .with_responses(topics.collect());
    }
    let changes = gate.changes(request.topics.iter().map(|topic| {
        let detail = listed(topic.partitions.iter().map(reassignment));
        (topic.name.clone(), Change::of(Topic, &topic.name, detail))
    }));
    let response = handler.run(request).await;
    let codes = response
        .responses
        .iter()
        .flat_map(|topic| (topic.partitions.iter()).map(|it| (topic.name.clone(), it.error_code)));
    changes.settle_unless(response.error_code, codes);
    response
}

fn reassignment(partition: &ReassignablePartition) -> String {
    let index = partition.partition_index;
    match &partition.replicas {
        Some(ids) => format!(
            "partition {index} to [{}]",
            listed(ids.iter().map(|id| id.0))
        ),
        None => format!("partition {index} cancelled"),
    }
}

/// Needs DESCRIBE.
pub(in crate::api) async fn list_partition_reassignments(
    gate: &Gate,
    request: ListPartitionReassignmentsRequest,
    handler: impl Handler<ListPartitionReassignmentsRequest>,
) -> ListPartitionReassignmentsResponse {
    let Some(code) = gate.cluster_refusal(Describe) else {
        return handler.run(request).await;
    };
    let topics = request
        .topics
        .into_iter()
        .flatten()
        .take(TOPICS_MAX)
        .map(|topic| {
            let partitions = (topic.partition_indexes.iter())
                .map(|&index| OngoingPartitionReassignment::default().with_partition_index(index));
            OngoingTopicReassignment::default()
                .with_partitions(partitions.collect())
                .with_name(topic.name)
        });
    ListPartitionReassignmentsResponse::default()
        .with_error_code(code)
        .with_error_message(needs(Describe))
        .with_topics(topics.collect())
}
