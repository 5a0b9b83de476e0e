//! Consumer groups and their committed offsets, for one partition of `__consumer_offsets`.
//!
//! [`Groups`] is a pure state machine: requests, the time and finished appends go in, and replies
//! and records to append come out. It never reads a clock, touches a disk or draws a random number.
//!
//! State is of two kinds. What the log holds (`stored`) changes only when a record is applied,
//! which happens once its append has committed or during replay. Membership (`classic`) runs ahead
//! of the log, and is rebuilt from the last stored generation after a restart.

mod classic;
mod commit;
mod deadlines;
mod fetch;
mod groups;
pub mod limits;
mod message;
mod record;
mod step;
mod stored;
#[cfg(test)]
mod tests;

use bytes::Bytes;
use kafka_protocol::protocol::StrBytes;

pub use groups::Groups;
pub use message::{Commit, Effects, Exchange, Fetch, Input, Join, Reply, Request, Ticket, Topics};
pub use record::{Append, RecordError};

/// The partition of `__consumer_offsets` that holds a group. It is the one Kafka would pick, and
/// changing it would hide every offset committed so far.
pub fn partition_for(group_id: &str, partitions: usize) -> i32 {
    let hash = java_hash(group_id).checked_abs().unwrap_or(0);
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
