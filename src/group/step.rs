//! What one event sees while it changes one group, and the writes it decides on.

use std::time::{Duration, Instant};

use kafka_protocol::protocol::StrBytes;

use super::record::Change;
use super::{Fetch, GroupSettings, Reply, Ticket, Topics};
use crate::config::GroupConfig;

pub struct Step<'a> {
    pub group_id: StrBytes,
    pub now: Instant,
    pub wall_ms: i64,
    pub config: &'a GroupConfig,
    pub topics: &'a dyn Topics,
    pub settings: &'a dyn GroupSettings,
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

    /// For members of the consumer protocol.
    pub fn session_timeout(&self) -> Duration {
        let own = self
            .settings
            .duration(&self.group_id, "consumer.session.timeout.ms");
        own.unwrap_or(self.config.consumer.session_timeout)
    }

    pub fn heartbeat_interval(&self) -> Duration {
        let own = self
            .settings
            .duration(&self.group_id, "consumer.heartbeat.interval.ms");
        own.unwrap_or(self.config.consumer.heartbeat_interval)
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
    /// Its tombstones remove only what no client can see, so the memory goes even if the disk is
    /// full. The next load finds the same leftovers and writes them again.
    Discard,
    /// Sent as it is, or with the write's error.
    Reply(Ticket, Reply),
    /// Likewise, for offsets in the transaction of a producer with this id and epoch.
    Stage(Ticket, Reply, (i64, i16)),
    Fetch(Ticket, Fetch),
    /// It is the consumer group's one write.
    Backlog,
    /// It removes the last of the group's offsets, and the group is to follow.
    Delete(Option<Ticket>),
    /// The group has more offsets than one write removes.
    DeleteMore(Ticket),
    /// Hands out the leader's assignment.
    Assign {
        generation: i32,
    },
    /// Tells a static member its new id.
    Rename(Renamed),
}

impl Then {
    pub fn producer(&self) -> Option<(i64, i16)> {
        match self {
            Then::Stage(.., producer) => Some(*producer),
            _ => None,
        }
    }
}

pub struct Renamed {
    pub member_id: StrBytes,
    pub previous_leader: StrBytes,
    pub can_skip_assignment: bool,
}
