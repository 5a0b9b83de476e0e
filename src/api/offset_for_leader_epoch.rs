//! OffsetForLeaderEpoch (23). A consumer asks it after a leader change, to learn whether the records
//! that it has read are still in the log.

use std::rc::Rc;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::offset_for_leader_epoch_request::OffsetForLeaderPartition;
use kafka_protocol::messages::offset_for_leader_epoch_response::{
    EpochEndOffset, OffsetForLeaderTopicResult,
};
use kafka_protocol::messages::{OffsetForLeaderEpochRequest, OffsetForLeaderEpochResponse};

use super::Context;
use crate::metadata::{LogEnd, PartitionId};
use crate::shard::{ByOwner, Shard, log_error_code};

/// The topic's and the partition's places in the response.
type Place = (usize, usize);

pub(super) async fn handle(
    cx: Context,
    request: OffsetForLeaderEpochRequest,
) -> OffsetForLeaderEpochResponse {
    let shard = &cx.node.shard;
    let mut lookups = ByOwner::new(&shard.mesh, 0);
    let mut topics = Vec::new();
    for topic in request.topics {
        let route = shard.route_by_name(&topic.topic);
        let mut partitions = Vec::new();
        for asked in topic.partitions {
            let mut answer = EpochEndOffset::default().with_partition(asked.partition);
            match route
                .as_ref()
                .map_or(Err(ResponseError::UnknownTopicOrPartition), |route| {
                    route.locate(asked.partition)
                }) {
                Ok((owner, id)) => {
                    lookups.push(owner, ((topics.len(), partitions.len()), id, asked))
                }
                Err(error) => answer.error_code = error.code(),
            }
            partitions.push(answer);
        }
        topics.push(
            OffsetForLeaderTopicResult::default()
                .with_topic(topic.topic)
                .with_partitions(partitions),
        );
    }
    let look_up_all =
        |shard: Rc<Shard>, lookups: Vec<(Place, PartitionId, OffsetForLeaderPartition)>| async move {
            lookups
                .iter()
                .map(|(place, id, asked)| (*place, look_up(&shard, *id, asked)))
                .collect()
        };
    for ((topic, partition), found) in lookups.call(&shard.mesh, look_up_all).await {
        let answer = &mut topics[topic].partitions[partition];
        match found {
            Ok(Some(end)) => {
                (answer.leader_epoch, answer.end_offset) = (end.last_epoch, end.offset)
            }
            Ok(None) => {}
            Err(error) => answer.error_code = error.code(),
        }
    }
    OffsetForLeaderEpochResponse::default().with_topics(topics)
}

fn look_up(
    shard: &Shard,
    id: PartitionId,
    asked: &OffsetForLeaderPartition,
) -> Result<Option<LogEnd>, ResponseError> {
    let partition = shard
        .partition(id)
        .ok_or_else(|| shard.absence(id).code())?;
    partition.check_leader(asked.current_leader_epoch)?;
    let readable = partition.log.check_readable();
    readable.map_err(|error| log_error_code(&error))?;
    Ok(partition.end_of_epoch(asked.leader_epoch))
}
