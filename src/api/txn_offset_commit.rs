//! TxnOffsetCommit: an OffsetCommit that takes effect if its transaction commits.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use kafka_protocol::messages::offset_commit_response::OffsetCommitResponseTopic;
use kafka_protocol::messages::txn_offset_commit_request::TxnOffsetCommitRequestTopic;
use kafka_protocol::messages::txn_offset_commit_response::{
    TxnOffsetCommitResponsePartition, TxnOffsetCommitResponseTopic,
};
use kafka_protocol::messages::{
    OffsetCommitRequest, TxnOffsetCommitRequest, TxnOffsetCommitResponse,
};

use super::Context;
use super::transactions::{is_passing, write_error};
use crate::coordinator;
use crate::group::Commit;

const LOADING_FROM: i16 = 2;
const ABORTABLE_FROM: i16 = 4;
const BUMPS_EPOCH_FROM: i16 = 5;
/// It has the errors of the consumer protocol too.
const TOPIC_IDS_FROM: i16 = 6;

// The versions of OffsetCommit that say the same.
const COMMIT_BY_NAME: i16 = 9;
const COMMIT_BY_ID: i16 = 10;

pub(super) async fn handle(
    cx: Context,
    request: TxnOffsetCommitRequest,
) -> TxnOffsetCommitResponse {
    let version = cx.version;
    let commit = Commit {
        version: if version >= TOPIC_IDS_FROM {
            COMMIT_BY_ID
        } else {
            COMMIT_BY_NAME
        },
        producer: Some((request.producer_id.0, request.producer_epoch)),
        request: OffsetCommitRequest::default()
            .with_group_id(request.group_id)
            .with_generation_id_or_member_epoch(request.generation_id_or_member_epoch)
            .with_member_id(request.member_id)
            .with_group_instance_id(request.group_instance_id)
            .with_topics(request.topics.into_iter().map(asked).collect()),
    };
    let bumps_epoch = version >= BUMPS_EPOCH_FROM;
    let word = |error| match is_passing(error, bumps_epoch) {
        // The group's coordinator is the right one, and the client is only to try again.
        true => ResponseError::CoordinatorLoadInProgress,
        false => write_error(error, version >= ABORTABLE_FROM),
    };
    let (shard, id) = (&cx.node.shard, request.transactional_id.0);
    let response = coordinator::commit_in_transaction(shard, id, commit, bumps_epoch, word).await;
    let topics = response.topics.into_iter().map(|it| answered(it, version));
    TxnOffsetCommitResponse::default().with_topics(topics.collect())
}

fn asked(topic: TxnOffsetCommitRequestTopic) -> OffsetCommitRequestTopic {
    let partitions = topic.partitions.into_iter().map(|partition| {
        OffsetCommitRequestPartition::default()
            .with_partition_index(partition.partition_index)
            .with_committed_offset(partition.committed_offset)
            .with_committed_leader_epoch(partition.committed_leader_epoch)
            .with_committed_metadata(partition.committed_metadata)
    });
    OffsetCommitRequestTopic::default()
        .with_name(topic.name)
        .with_topic_id(topic.topic_id)
        .with_partitions(partitions.collect())
}

fn answered(topic: OffsetCommitResponseTopic, version: i16) -> TxnOffsetCommitResponseTopic {
    let partitions = topic.partitions.iter().map(|partition| {
        let error = ResponseError::try_from_code(partition.error_code).map(|error| match error {
            ResponseError::GroupIdNotFound | ResponseError::StaleMemberEpoch
                if version < TOPIC_IDS_FROM =>
            {
                ResponseError::IllegalGeneration
            }
            ResponseError::CoordinatorLoadInProgress if version < LOADING_FROM => {
                ResponseError::CoordinatorNotAvailable
            }
            error => error,
        });
        TxnOffsetCommitResponsePartition::default()
            .with_partition_index(partition.partition_index)
            .with_error_code(error.map_or(0, |error| error.code()))
    });
    TxnOffsetCommitResponseTopic::default()
        .with_partitions(partitions.collect())
        .with_name(topic.name)
        .with_topic_id(topic.topic_id)
}
