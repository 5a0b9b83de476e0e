//! ListPartitionReassignments. Answers from this shard's copy of the topics.

use std::collections::{BTreeMap, BTreeSet};

use kafka_protocol::messages::list_partition_reassignments_response::{
    OngoingPartitionReassignment, OngoingTopicReassignment,
};
use kafka_protocol::messages::{
    ListPartitionReassignmentsRequest, ListPartitionReassignmentsResponse,
};

use super::Context;
use super::topics::{wire_brokers, wire_name};
use crate::metadata::Topic;

pub(super) async fn handle(
    cx: Context,
    request: ListPartitionReassignmentsRequest,
) -> ListPartitionReassignmentsResponse {
    let shard = &cx.node.shard;
    let topics = match &request.topics {
        None => {
            let mut routes = shard.routes();
            routes.sort_unstable_by(|a, b| a.topic.name.cmp(&b.topic.name));
            let all = |topic: &Topic| ongoing(topic, 0..topic.partitions.len() as i32);
            routes
                .iter()
                .filter_map(|route| all(&route.topic))
                .collect()
        }
        Some(asked) => {
            // Each partition is listed once, however often it is named.
            let mut indexes = BTreeMap::<&str, BTreeSet<i32>>::new();
            for topic in asked {
                indexes
                    .entry(topic.name.as_str())
                    .or_default()
                    .extend(&topic.partition_indexes);
            }
            let list = |(name, indexes): (&str, BTreeSet<i32>)| {
                ongoing(&shard.route_by_name(name)?.topic, indexes.into_iter())
            };
            indexes.into_iter().filter_map(list).collect()
        }
    };
    ListPartitionReassignmentsResponse::default()
        .with_error_message(None)
        .with_topics(topics)
}

/// `None` if none of these partitions is being reassigned.
fn ongoing(topic: &Topic, indexes: impl Iterator<Item = i32>) -> Option<OngoingTopicReassignment> {
    let describe = |index| {
        let state = topic
            .partition(index)
            .filter(|state| state.is_reassigning())?;
        let partition = OngoingPartitionReassignment::default()
            .with_partition_index(index)
            .with_replicas(wire_brokers(&state.replicas))
            .with_adding_replicas(wire_brokers(&state.adding))
            .with_removing_replicas(wire_brokers(&state.removing));
        Some(partition)
    };
    let partitions: Vec<_> = indexes.filter_map(describe).collect();
    (!partitions.is_empty()).then(|| {
        OngoingTopicReassignment::default()
            .with_name(wire_name(&topic.name))
            .with_partitions(partitions)
    })
}
