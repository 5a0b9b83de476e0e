//! OffsetFetch. From version 8 one request may name several groups.

use kafka_protocol::messages::offset_fetch_request::{
    OffsetFetchRequestGroup, OffsetFetchRequestTopics,
};
use kafka_protocol::messages::offset_fetch_response::{
    OffsetFetchResponseGroup, OffsetFetchResponsePartition, OffsetFetchResponseTopic,
    OffsetFetchResponseTopics,
};
use kafka_protocol::messages::{OffsetFetchRequest, OffsetFetchResponse};

use super::Context;
use super::groups::ask_each;
use crate::group::Fetch;

pub(super) const BATCHED_VERSION: i16 = 8;

pub(super) async fn handle(cx: Context, request: OffsetFetchRequest) -> OffsetFetchResponse {
    let require_stable = request.require_stable;
    if cx.version >= BATCHED_VERSION {
        return OffsetFetchResponse::default()
            .with_groups(fetch_groups(&cx, request.groups, require_stable).await);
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
    let answer = fetch_groups(&cx, vec![group], require_stable)
        .await
        .remove(0);
    OffsetFetchResponse::default()
        .with_error_code(answer.error_code)
        .with_topics(answer.topics.into_iter().map(unbatched).collect())
}

async fn fetch_groups(
    cx: &Context,
    groups: Vec<OffsetFetchRequestGroup>,
    require_stable: bool,
) -> Vec<OffsetFetchResponseGroup> {
    let version = cx.version;
    let fetches = groups.into_iter().map(|request| Fetch {
        request,
        version,
        require_stable,
    });
    ask_each(&cx.node.shard, fetches, Fetch::size).await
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
