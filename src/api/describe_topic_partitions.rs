//! DescribeTopicPartitions. Like Metadata, but in pages and with the eligible leader replicas.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_topic_partitions_response::{
    Cursor, DescribeTopicPartitionsResponsePartition, DescribeTopicPartitionsResponseTopic,
};
use kafka_protocol::messages::{DescribeTopicPartitionsRequest, DescribeTopicPartitionsResponse};

use super::Context;
use super::brokers::Brokers;
use super::topics::{TOPICS_MAX, wire_brokers, wire_name};
use crate::metadata::{PartitionState, TopicName};
use crate::shard::Routes;

pub(super) async fn handle(
    cx: Context,
    request: DescribeTopicPartitionsRequest,
) -> DescribeTopicPartitionsResponse {
    let (shard, brokers) = (&cx.node.shard, Brokers::of(&cx));
    let routes = shard.route_table();
    let (first_name, first_index) = match &request.cursor {
        Some(cursor) => (cursor.topic_name.as_str(), cursor.partition_index),
        None => ("", 0),
    };
    let asked = || request.topics.iter().map(|topic| topic.name.as_str());
    let is_cursor_asked = request.cursor.is_none() || asked().any(|name| name == first_name);
    let mut response = DescribeTopicPartitionsResponse::default();
    if first_index < 0 || asked().len() > TOPICS_MAX || !(is_cursor_asked || asked().len() == 0) {
        let refused = asked().map(|name| named(name, ResponseError::InvalidRequest.code()));
        return response.with_topics(refused.take(TOPICS_MAX).collect());
    }
    let limit = usize::try_from(request.response_partition_limit).unwrap_or(0);
    let mut room = limit.clamp(1, shard.config.partitions_per_page);
    let mut names: Vec<&str> = match asked().len() {
        0 => first_topics(&routes, first_name, room + 2),
        _ => asked().filter(|name| *name >= first_name).collect(),
    };
    names.sort_unstable();
    names.dedup();

    for name in names {
        let start = if name == first_name { first_index } else { 0 };
        let cursor = |index| {
            let cursor = Cursor::default().with_topic_name(wire_name(name));
            Some(cursor.with_partition_index(index))
        };
        if room == 0 {
            return response.with_next_cursor(cursor(0));
        }
        let mut described = match TopicName::new(name) {
            Ok(valid) => named(name, ResponseError::UnknownTopicOrPartition.code())
                .with_is_internal(valid.is_internal()),
            Err(_) => named(name, ResponseError::InvalidTopicException.code()),
        };
        let mut next = None;
        if let Some(route) = routes.by_name(name) {
            let rest = route.topic.partitions.get(start as usize..);
            let mut states = rest.unwrap_or_default().iter().zip(start..);
            let page = states.by_ref().take(room);
            let page = page.map(|(state, index)| partition(&brokers, state, index));
            (described.error_code, described.topic_id) = (0, route.topic.id.0);
            described.partitions = page.collect();
            room -= described.partitions.len();
            next = states.next();
        }
        response.topics.push(described);
        if let Some((_, index)) = next {
            return response.with_next_cursor(cursor(index));
        }
    }
    response
}

/// The lowest `count` names from `first` on, in no order. A page needs no more than one for each
/// partition, the cursor's and the next cursor's.
fn first_topics<'a>(routes: &'a Routes, first: &str, count: usize) -> Vec<&'a str> {
    let names = routes.all().map(|route| route.topic.name.as_str());
    let mut names: Vec<&str> = names.filter(|name| *name >= first).collect();
    if names.len() > count {
        names.select_nth_unstable(count);
        names.truncate(count);
    }
    names
}

fn named(name: &str, error_code: i16) -> DescribeTopicPartitionsResponseTopic {
    DescribeTopicPartitionsResponseTopic::default()
        .with_name(Some(wire_name(name)))
        .with_error_code(error_code)
}

fn partition(
    brokers: &Brokers,
    state: &PartitionState,
    index: i32,
) -> DescribeTopicPartitionsResponsePartition {
    let leader = state.leader.filter(|id| brokers.serving(*id).is_some());
    DescribeTopicPartitionsResponsePartition::default()
        .with_partition_index(index)
        .with_leader_id(leader.map_or(-1, |id| id.0).into())
        .with_leader_epoch(state.leader_epoch.0)
        .with_replica_nodes(wire_brokers(&state.replicas))
        .with_isr_nodes(wire_brokers(&state.isr))
        .with_eligible_leader_replicas(Some(wire_brokers(&state.elr)))
        .with_last_known_elr(Some(wire_brokers(&state.last_known_elr)))
        .with_offline_replicas(brokers.offline(state))
}
