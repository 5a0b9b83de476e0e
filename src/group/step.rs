//! What one event sees while it changes one group, and the writes it decides on.

use std::time::Instant;

use kafka_protocol::messages::{LeaveGroupResponse, OffsetCommitResponse};
use kafka_protocol::protocol::StrBytes;

use super::record::Change;
use super::{Fetch, Reply, Ticket};
use crate::config::GroupConfig;

pub struct Step<'a> {
    pub now: Instant,
    pub wall_ms: i64,
    pub config: &'a GroupConfig,
    /// How much more the partition may hold.
    pub room_bytes: usize,
    /// Set by whatever is refused for want of room.
    pub out_of_room: bool,
    pub replies: &'a mut Vec<(Ticket, Reply)>,
    pub writes: &'a mut Vec<Write>,
}

impl Step<'_> {
    pub fn reply(&mut self, ticket: Ticket, reply: Reply) {
        self.replies.push((ticket, reply));
    }

    pub fn write(&mut self, changes: Vec<Change>, then: Then) {
        self.writes.push(Write { changes, then });
    }

    pub fn has_room(&mut self, bytes: usize) -> bool {
        self.out_of_room |= bytes > self.room_bytes;
        bytes <= self.room_bytes
    }
}

/// Changes to one group that reach the log together or not at all. With no changes, it only waits
/// for the writes before it.
pub struct Write {
    pub changes: Vec<Change>,
    pub then: Then,
}

/// What is waiting for a write.
pub enum Then {
    Nothing,
    Commit(Ticket, OffsetCommitResponse),
    Fetch(Ticket, Fetch),
    Leave(Ticket, LeaveGroupResponse),
    /// Hands out the leader's assignment.
    Assign {
        generation: i32,
    },
    /// Tells a static member its new id.
    Rename(Renamed),
}

pub struct Renamed {
    pub member_id: StrBytes,
    pub previous_leader: StrBytes,
    pub can_skip_assignment: bool,
}
