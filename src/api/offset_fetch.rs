//! OffsetFetch. From version 8 one request may name several groups.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::offset_fetch_request::{
    OffsetFetchRequestGroup, OffsetFetchRequestTopics,
};
use kafka_protocol::messages::offset_fetch_response::{
    OffsetFetchResponseGroup, OffsetFetchResponsePartition, OffsetFetchResponseTopic,
    OffsetFetchResponseTopics,
};
use kafka_protocol::messages::{OffsetFetchRequest, OffsetFetchResponse};

use super::Context;
use crate::coordinator;
use crate::group::Fetch;
use crate::group::limits::FETCH_BYTES_MAX;

const BATCHED_VERSION: i16 = 8;

/// Groups answered before the shard's other work gets a turn.
const GROUPS_PER_TURN: usize = 64;

pub(super) async fn handle(cx: Context, request: OffsetFetchRequest) -> OffsetFetchResponse {
    if cx.version >= BATCHED_VERSION {
        return OffsetFetchResponse::default().with_groups(fetch_groups(&cx, request.groups).await);
    }
    let topics = request.topics.map(|topics| {
        let topics = topics.into_iter().map(|topic| {
            OffsetFetchRequestTopics::default()
                .with_name(topic.name)
                .with_partition_indexes(topic.partition_indexes)
        });
        topics.collect()
    });
    let group = OffsetFetchRequestGroup::default()
        .with_group_id(request.group_id)
        .with_topics(topics);
    let answer = fetch_groups(&cx, vec![group]).await.remove(0);
    OffsetFetchResponse::default()
        .with_error_code(answer.error_code)
        .with_topics(answer.topics.into_iter().map(unbatched).collect())
}

/// A short request can ask for the same offsets many times over, so the answers are counted.
async fn fetch_groups(
    cx: &Context,
    groups: Vec<OffsetFetchRequestGroup>,
) -> Vec<OffsetFetchResponseGroup> {
    let shard = &cx.node.shard;
    let mut answers = Vec::with_capacity(groups.len());
    let mut bytes = 0;
    for request in groups {
        let fetch = Fetch {
            request,
            version: cx.version,
        };
        let answer = if bytes > FETCH_BYTES_MAX {
            fetch.refuse(ResponseError::InvalidRequest)
        } else {
            coordinator::ask(shard, fetch).await
        };
        bytes += Fetch::size(&answer);
        answers.push(answer);
        if answers.len().is_multiple_of(GROUPS_PER_TURN) {
            shard.io.yield_now().await;
        }
    }
    answers
}

fn unbatched(topic: OffsetFetchResponseTopics) -> OffsetFetchResponseTopic {
    let partitions = topic.partitions.into_iter().map(|partition| {
        OffsetFetchResponsePartition::default()
            .with_partition_index(partition.partition_index)
            .with_committed_offset(partition.committed_offset)
            .with_committed_leader_epoch(partition.committed_leader_epoch)
            .with_metadata(partition.metadata)
            .with_error_code(partition.error_code)
    });
    OffsetFetchResponseTopic::default()
        .with_name(topic.name)
        .with_partitions(partitions.collect())
}
