//! What the APIs that describe and manage topics have in common.

use std::collections::HashMap;
use std::hash::Hash;
use std::time::{Duration, Instant};

use kafka_protocol::ResponseError;
use kafka_protocol::messages;
use kafka_protocol::protocol::StrBytes;

use super::Node;
use crate::controller::{Command, PARTITIONS_MAX, PARTITIONS_PER_REQUEST_MAX, Refusal, Reply};
use crate::metadata::BrokerId;

/// As many topics as can exist. No response lists more, even to refuse them.
pub(super) const TOPICS_MAX: usize = PARTITIONS_MAX;

/// For requests that need the controller and carry no timeout. Their clients ask again.
pub(super) const CONTROLLER_WAIT_MS: i32 = 10_000;

/// Clients that send no timeout mean "do not fail for lack of time".
pub(super) fn deadline(node: &Node, timeout_ms: i32) -> Instant {
    let ms = if timeout_ms > 0 { timeout_ms } else { i32::MAX };
    node.shard.io.now() + Duration::from_millis(ms as u64)
}

/// The command may go ahead after a timeout all the same.
pub(super) async fn ask_controller(
    node: &Node,
    timeout_ms: i32,
    command: Command,
) -> Result<Reply, Refusal> {
    let reply = node.cluster.submit(command);
    let reply = node.shard.io.within(deadline(node, timeout_ms), reply);
    reply
        .await
        .ok_or(Refusal::bare(ResponseError::RequestTimedOut))?
        .map_err(|error| Refusal::new(error.error_code(), error))
}

/// Refuses a request that names too many partitions. `counts` has one number for each topic.
pub(super) fn check_partition_count(counts: impl Iterator<Item = usize>) -> Result<(), Refusal> {
    if counts.map(|count| count.max(1)).sum::<usize>() > PARTITIONS_PER_REQUEST_MAX {
        let message =
            format!("A request can name at most {PARTITIONS_PER_REQUEST_MAX} partitions.");
        return Err(Refusal::new(ResponseError::PolicyViolation, message));
    }
    Ok(())
}

/// The error code and message that stand for `result` in a response.
pub(super) fn wire_error<T>(result: Result<T, Refusal>) -> (i16, Option<StrBytes>) {
    match result {
        Ok(_) => (0, None),
        Err(refusal) => (refusal.code, refusal.message.map(StrBytes::from)),
    }
}

/// Splits `items` into those whose key occurs once, and the first of each key that occurs more often.
pub(super) fn split_repeated<T, K: Eq + Hash>(
    items: impl Iterator<Item = T> + Clone,
    key: impl Fn(&T) -> K,
) -> (Vec<T>, Vec<T>) {
    let mut is_repeated = HashMap::new();
    for item in items.clone() {
        is_repeated
            .entry(key(&item))
            .and_modify(|repeated| *repeated = true)
            .or_insert(false);
    }
    let (mut single, mut repeated) = (Vec::new(), Vec::new());
    for item in items {
        match is_repeated.remove(&key(&item)) {
            Some(false) => single.push(item),
            Some(true) => repeated.push(item),
            None => {}
        }
    }
    (single, repeated)
}

pub(super) fn wire_name(name: &str) -> messages::TopicName {
    messages::TopicName(name.to_owned().into())
}

pub(super) fn wire_brokers(ids: &[BrokerId]) -> Vec<messages::BrokerId> {
    ids.iter().map(|id| id.0.into()).collect()
}

pub(super) fn read_brokers(ids: &[messages::BrokerId]) -> Vec<BrokerId> {
    ids.iter().map(|id| BrokerId(id.0)).collect()
}
