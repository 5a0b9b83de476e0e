//! Consumer groups and their committed offsets, for one partition of `__consumer_offsets`.
//!
//! [`Groups`] is a pure state machine: requests, the time and finished appends go in, and replies
//! and records to append come out. It never reads a clock, touches a disk or draws a random number.
//!
//! State is of two kinds. Offsets and the last classic generation (`stored`) change only when a
//! record is applied, which happens once its append has committed or during replay. `membership`,
//! in the `classic` or the `consumer` protocol, runs ahead of the log, and is rebuilt from it after
//! a restart. A replay keeps only the last record of each key, so compaction cannot change it.

mod backlog;
mod classic;
mod commit;
mod consumer;
mod deadlines;
mod embedded;
mod fetch;
mod groups;
pub mod limits;
mod membership;
mod message;
mod record;
mod staged;
mod step;
mod stored;
mod tally;
#[cfg(test)]
mod tests;

use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::protocol::StrBytes;

pub use consumer::Pattern;
pub use deadlines::Deadlines;
pub use groups::{Census, Filter, Groups};
use membership::Usage;
pub use message::{
    Client, Commit, ConsumerHeartbeat, Delete, Describe, DescribeConsumer, Effects, Exchange,
    Fetch, GroupSettings, Input, Join, Reply, Request, Ticket, Topics,
};
pub use record::{Append, NewRecords, RecordError};

use crate::metadata::{PartitionId, TopicId};

/// The partition of a coordinator's topic that holds a group or a transactional id. It is the one
/// Kafka would pick, and changing it would hide everything stored so far.
pub fn partition_for(id: &str, partitions: usize) -> i32 {
    let hash = java_hash(id).checked_abs().unwrap_or(0);
    (hash as usize % partitions) as i32
}

/// Java's `String.hashCode`.
fn java_hash(text: &str) -> i32 {
    text.encode_utf16().fold(0, |hash: i32, unit| {
        hash.wrapping_mul(31).wrapping_add(unit.into())
    })
}

/// Decoded strings are slices of their request's frame, so anything kept is copied first.
fn copy_text(text: &str) -> StrBytes {
    StrBytes::from_string(text.to_owned())
}

fn copy_bytes(bytes: &[u8]) -> Bytes {
    Bytes::copy_from_slice(bytes)
}

/// A timeout from the wire. A negative one has already run out.
fn timeout(ms: i32) -> Duration {
    Duration::from_millis(ms.try_into().unwrap_or(0))
}

/// Checks who a request claims to be. `known` is the group's copy of that id, and `holder` the
/// member that has the request's instance id, if it gave one.
fn identify(
    known: Option<&StrBytes>,
    claimed: &StrBytes,
    holder: Option<Option<&StrBytes>>,
) -> Result<StrBytes, ResponseError> {
    match holder {
        Some(None) => Err(ResponseError::UnknownMemberId),
        Some(Some(holder)) if holder != claimed => Err(ResponseError::FencedInstanceId),
        _ => known.cloned().ok_or(ResponseError::UnknownMemberId),
    }
}

/// Sorted partitions, as replies list them.
fn by_topic(partitions: impl Iterator<Item = PartitionId>) -> Vec<(TopicId, Vec<i32>)> {
    let mut topics: Vec<(TopicId, Vec<i32>)> = Vec::new();
    for id in partitions {
        match topics.last_mut() {
            Some((topic, indexes)) if *topic == id.topic => indexes.push(id.index),
            _ => topics.push((id.topic, vec![id.index])),
        }
    }
    topics
}
