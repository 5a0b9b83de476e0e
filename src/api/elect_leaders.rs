//! ElectLeaders. Replies once this broker knows the new leaders.

use std::time::{Duration, Instant};

use kafka_protocol::ResponseError;
use kafka_protocol::messages::elect_leaders_response::{PartitionResult, ReplicaElectionResult};
use kafka_protocol::messages::{ElectLeadersRequest, ElectLeadersResponse};

use super::topics::{
    TOPICS_MAX, ask_controller, check_partition_count, deadline, wire_error, wire_name,
};
use super::{Context, Node};
use crate::controller::{
    ByTopic, Command, Election, HAND_OVER_TIME_MAX, PartitionResults, Refusal,
};

const FIRST_VERSION_WITH_ERROR_CODE: i16 = 1;

const POLL_INTERVAL: Duration = Duration::from_millis(10);

/// An election that takes longer has been overtaken by a failure.
const ELECTION_TIME_MAX: Duration = HAND_OVER_TIME_MAX.saturating_mul(5);

pub(super) async fn handle(cx: Context, request: ElectLeadersRequest) -> ElectLeadersResponse {
    let mut response = ElectLeadersResponse::default();
    let results = elect(&cx.node, &request).await.unwrap_or_else(|refusal| {
        if cx.version >= FIRST_VERSION_WITH_ERROR_CODE {
            response.error_code = refusal.code;
        }
        asked(&request, Err(refusal)).unwrap_or_default()
    });
    let topics = results.into_iter().map(|(name, partitions)| {
        ReplicaElectionResult::default()
            .with_topic(wire_name(&name))
            .with_partition_result(partitions.into_iter().map(partition_result).collect())
    });
    response.with_replica_election_results(topics.collect())
}

/// The request's partitions, each with `value`.
fn asked<T: Clone>(request: &ElectLeadersRequest, value: T) -> Option<ByTopic<T>> {
    let mut room = TOPICS_MAX;
    let topics = request.topic_partitions.as_ref()?.iter().take(TOPICS_MAX);
    let topics = topics.map(|topic| {
        let indexes = &topic.partitions[..topic.partitions.len().min(room)];
        room -= indexes.len();
        let partitions = indexes.iter().map(|&index| (index, value.clone()));
        (topic.topic.to_string(), partitions.collect())
    });
    Some(topics.collect())
}

async fn elect(node: &Node, request: &ElectLeadersRequest) -> Result<PartitionResults, Refusal> {
    let election = match request.election_type {
        0 => Election::Preferred,
        1 => Election::Unclean,
        other => return Err(Refusal::invalid(&format!("Unknown election type {other}"))),
    };
    let topics = request.topic_partitions.iter().flatten();
    check_partition_count(topics.map(|topic| topic.partitions.len()))?;
    let command = Command::ElectLeaders {
        election,
        partitions: asked(request, ()),
    };
    let timeout = deadline(node, request.timeout_ms);
    let mut results = ask_controller(node, request.timeout_ms, command)
        .await?
        .into_partitions()?;
    let timeout = timeout.min(node.shard.io.now() + ELECTION_TIME_MAX);
    for (name, partitions) in &mut results {
        for (index, result) in partitions.iter_mut().filter(|(_, result)| result.is_ok()) {
            *result = await_leader(node, election, name, *index, timeout).await;
        }
    }
    Ok(results)
}

async fn await_leader(
    node: &Node,
    election: Election,
    name: &str,
    index: i32,
    timeout: Instant,
) -> Result<(), Refusal> {
    let is_needed = || {
        let route = node.shard.route_by_name(name)?;
        Some(election.is_needed(route.topic.partition(index)?))
    };
    while is_needed().ok_or(Refusal::bare(ResponseError::UnknownTopicOrPartition))? {
        if node.shard.io.now() >= timeout {
            return Err(Refusal::bare(ResponseError::RequestTimedOut));
        }
        node.shard.io.sleep(POLL_INTERVAL).await;
    }
    Ok(())
}

fn partition_result((index, result): (i32, Result<(), Refusal>)) -> PartitionResult {
    let (code, message) = wire_error(result);
    PartitionResult::default()
        .with_partition_id(index)
        .with_error_code(code)
        .with_error_message(message)
}
