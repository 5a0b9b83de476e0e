//! The APIs of idempotent and transactional producers, and those that inspect transactions.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::add_partitions_to_txn_request::AddPartitionsToTxnTopic;
use kafka_protocol::messages::add_partitions_to_txn_response::{
    AddPartitionsToTxnPartitionResult, AddPartitionsToTxnTopicResult,
};
use kafka_protocol::messages::describe_transactions_response::TransactionState;
use kafka_protocol::messages::txn_offset_commit_request::TxnOffsetCommitRequestTopic;
use kafka_protocol::messages::txn_offset_commit_response::{
    TxnOffsetCommitResponsePartition, TxnOffsetCommitResponseTopic,
};
use kafka_protocol::messages::write_txn_markers_request::WritableTxnMarker;
use kafka_protocol::messages::write_txn_markers_response::{
    WritableTxnMarkerPartitionResult, WritableTxnMarkerResult, WritableTxnMarkerTopicResult,
};
use kafka_protocol::messages::{
    AddOffsetsToTxnRequest, AddOffsetsToTxnResponse, AddPartitionsToTxnRequest,
    AddPartitionsToTxnResponse, DescribeTransactionsRequest, DescribeTransactionsResponse,
    EndTxnRequest, EndTxnResponse, InitProducerIdRequest, InitProducerIdResponse,
    ListTransactionsRequest, ListTransactionsResponse, TxnOffsetCommitRequest,
    TxnOffsetCommitResponse, WriteTxnMarkersRequest, WriteTxnMarkersResponse,
};

use super::changes::{Change, listed};
use super::{Gate, Handler};
use crate::api::topics::TOPICS_MAX;
use crate::metadata::Operation::{Alter, ClusterAction, Describe, IdempotentWrite, Read, Write};
use crate::metadata::ResourceType::{Group, Topic, TransactionalId};
use crate::metadata::TopicName;

/// From this version on, AddPartitionsToTxn is for brokers.
const BATCHED_ADDITIONS_FROM: i16 = 4;
const COMMIT_TOPIC_IDS_FROM: i16 = 6;

/// Needs WRITE on the transactional id. Without one, WRITE on some topic, or IDEMPOTENT_WRITE.
pub(in crate::api) async fn init_producer_id(
    gate: &Gate,
    request: InitProducerIdRequest,
    handler: impl Handler<InitProducerIdRequest>,
) -> InitProducerIdResponse {
    let refusal = match &request.transactional_id {
        Some(id) => gate.refusal(Write, TransactionalId, id),
        None if gate.authorizer.allows_some(&gate.caller, Write, Topic) => None,
        None => gate.cluster_refusal(IdempotentWrite),
    };
    match refusal {
        Some(code) => InitProducerIdResponse::default()
            .with_error_code(code)
            .with_producer_epoch(-1),
        None => handler.run(request).await,
    }
}

/// Needs WRITE on the transactional id and on every topic, or nothing is added. No client may add an
/// internal topic.
pub(in crate::api) async fn add_partitions_to_txn(
    gate: &Gate,
    request: AddPartitionsToTxnRequest,
    handler: impl Handler<AddPartitionsToTxnRequest>,
) -> AddPartitionsToTxnResponse {
    let response = AddPartitionsToTxnResponse::default();
    if gate.version >= BATCHED_ADDITIONS_FROM {
        return match gate.cluster_refusal(ClusterAction) {
            Some(code) => response.with_error_code(code),
            None => handler.run(request).await,
        };
    }
    let topics = &request.v3_and_below_topics;
    let of_id = gate.refusal(
        Write,
        TransactionalId,
        &request.v3_and_below_transactional_id,
    );
    let refusal = |topic: &AddPartitionsToTxnTopic| match TopicName::new(&topic.name) {
        Ok(name) if name.is_internal() => Some(ResponseError::TopicAuthorizationFailed.code()),
        _ => gate.refusal(Write, Topic, &topic.name),
    };
    let refusals: Vec<_> = (topics.iter().map(|it| of_id.or_else(|| refusal(it)))).collect();
    if of_id.is_none() && refusals.iter().all(Option::is_none) {
        return handler.run(request).await;
    }
    let results = topics
        .iter()
        .zip(refusals)
        .take(TOPICS_MAX)
        .map(|(topic, refusal)| {
            let route = gate.shard.route_by_name(&topic.name);
            let partitions = topic.partitions.iter().map(|&index| {
                let otherwise = match route.as_ref().and_then(|it| it.topic.partition(index)) {
                    Some(_) => ResponseError::OperationNotAttempted,
                    None => ResponseError::UnknownTopicOrPartition,
                };
                AddPartitionsToTxnPartitionResult::default()
                    .with_partition_index(index)
                    .with_partition_error_code(refusal.unwrap_or(otherwise.code()))
            });
            AddPartitionsToTxnTopicResult::default()
                .with_name(topic.name.clone())
                .with_results_by_partition(partitions.collect())
        });
    response.with_results_by_topic_v3_and_below(results.collect())
}

fn offsets_refusal(gate: &Gate, transactional_id: &str, group: &str) -> Option<i16> {
    gate.refusal(Write, TransactionalId, transactional_id)
        .or_else(|| gate.refusal(Read, Group, group))
}

/// Needs WRITE on the transactional id, and READ on the group.
pub(in crate::api) async fn add_offsets_to_txn(
    gate: &Gate,
    request: AddOffsetsToTxnRequest,
    handler: impl Handler<AddOffsetsToTxnRequest>,
) -> AddOffsetsToTxnResponse {
    match offsets_refusal(gate, &request.transactional_id, &request.group_id) {
        Some(code) => AddOffsetsToTxnResponse::default().with_error_code(code),
        None => handler.run(request).await,
    }
}

/// Needs WRITE on the transactional id, and READ on the group and on each topic.
pub(in crate::api) async fn txn_offset_commit(
    gate: &Gate,
    mut request: TxnOffsetCommitRequest,
    handler: impl Handler<TxnOffsetCommitRequest>,
) -> TxnOffsetCommitResponse {
    let of_all = offsets_refusal(gate, &request.transactional_id, &request.group_id);
    let of_topic = |topic: &TxnOffsetCommitRequestTopic| {
        gate.topic_refusal(Read, (&topic.name, topic.topic_id), COMMIT_TOPIC_IDS_FROM)
    };
    let refused = gate.split(
        &mut request.topics,
        |topic| of_all.or_else(|| of_topic(topic)),
        |topic, code| {
            let partitions = topic.partitions.iter().map(|partition| {
                TxnOffsetCommitResponsePartition::default()
                    .with_partition_index(partition.partition_index)
                    .with_error_code(code)
            });
            TxnOffsetCommitResponseTopic::default()
                .with_name(topic.name.clone())
                .with_topic_id(topic.topic_id)
                .with_partitions(partitions.collect())
        },
    );
    let mut response = match request.topics.is_empty() {
        true => TxnOffsetCommitResponse::default(),
        false => handler.run(request).await,
    };
    response.topics.splice(..0, refused);
    response
}

/// Needs WRITE on the transactional id.
pub(in crate::api) async fn end_txn(
    gate: &Gate,
    request: EndTxnRequest,
    handler: impl Handler<EndTxnRequest>,
) -> EndTxnResponse {
    match gate.refusal(Write, TransactionalId, &request.transactional_id) {
        Some(code) => EndTxnResponse::default().with_error_code(code),
        None => handler.run(request).await,
    }
}

/// Shows the transactional ids that may be described.
pub(in crate::api) async fn list_transactions(
    gate: &Gate,
    request: ListTransactionsRequest,
    handler: impl Handler<ListTransactionsRequest>,
) -> ListTransactionsResponse {
    let mut response = handler.run(request).await;
    (response.transaction_states)
        .retain(|state| gate.allows(Describe, TransactionalId, &state.transactional_id));
    response
}

/// Needs DESCRIBE on each transactional id, and shows the topics that may be described.
pub(in crate::api) async fn describe_transactions(
    gate: &Gate,
    mut request: DescribeTransactionsRequest,
    handler: impl Handler<DescribeTransactionsRequest>,
) -> DescribeTransactionsResponse {
    let refused = gate.split(
        &mut request.transactional_ids,
        |id| gate.refusal(Describe, TransactionalId, id),
        |id, code| {
            TransactionState::default()
                .with_transactional_id(id.clone())
                .with_error_code(code)
        },
    );
    let mut response = handler.run(request).await;
    for state in &mut response.transaction_states {
        (state.topics).retain(|topic| gate.allows(Describe, Topic, &topic.topic));
    }
    response.transaction_states.extend(refused);
    response
}

/// Needs ALTER or CLUSTER_ACTION on the cluster. Brokers never send it: it ends a transaction by hand.
pub(in crate::api) async fn write_txn_markers(
    gate: &Gate,
    request: WriteTxnMarkersRequest,
    handler: impl Handler<WriteTxnMarkersRequest>,
) -> WriteTxnMarkersResponse {
    let needs_alter = !gate.allows_cluster(ClusterAction);
    if let Some(Some(code)) = needs_alter.then(|| gate.cluster_refusal(Alter)) {
        let markers = request.markers.iter().map(|it| refused_marker(it, code));
        return WriteTxnMarkersResponse::default().with_markers(markers.collect());
    }
    let changes = gate.changes(request.markers.iter().flat_map(|marker| {
        let verb = if marker.transaction_result {
            "commit"
        } else {
            "abort"
        };
        let id = marker.producer_id.0;
        marker.topics.iter().map(move |topic| {
            let indexes = listed(&topic.partition_indexes);
            let detail = format!("{verb} for producer {id} in partitions {indexes}");
            let change = Change::of(Topic, &topic.name, detail);
            ((id, topic.name.clone()), change)
        })
    }));
    let response = handler.run(request).await;
    changes.settle(response.markers.iter().flat_map(|marker| {
        let id = marker.producer_id.0;
        marker.topics.iter().flat_map(move |topic| {
            (topic.partitions.iter()).map(move |it| ((id, topic.name.clone()), it.error_code))
        })
    }));
    response
}

fn refused_marker(marker: &WritableTxnMarker, code: i16) -> WritableTxnMarkerResult {
    let topics = marker.topics.iter().take(TOPICS_MAX).map(|topic| {
        let partitions = topic.partition_indexes.iter().map(|&index| {
            WritableTxnMarkerPartitionResult::default()
                .with_partition_index(index)
                .with_error_code(code)
        });
        WritableTxnMarkerTopicResult::default()
            .with_name(topic.name.clone())
            .with_partitions(partitions.collect())
    });
    WritableTxnMarkerResult::default()
        .with_producer_id(marker.producer_id)
        .with_topics(topics.collect())
}
