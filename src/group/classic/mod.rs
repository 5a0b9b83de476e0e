//! The classic group protocol: who is in one group, and how far its rebalance has come.
//!
//! Members join, the leader computes an assignment, and everyone syncs to collect their share.
//! Metadata and assignments are opaque bytes. This file holds the state and its stored form; each
//! sibling handles one request, and `rebalance` moves between the phases.

mod convert;
mod describe;
mod heartbeat;
mod join;
mod leave;
mod rebalance;
mod roster;
mod static_member;
mod sync;

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::{Duration, Instant};

use kafka_protocol::ResponseError;
use kafka_protocol::protocol::StrBytes;

pub use self::leave::leave_response;
use self::roster::Roster;
pub use self::roster::{Member, Terms};
use super::deadlines::Deadlines;
use super::limits::PENDING_MEMBER_BYTES;
use super::record::{Change, GroupMetadata};
use super::step::{Step, Then};
use super::{Reply, Ticket, timeout};

#[derive(Default)]
pub struct Classic {
    phase: Phase,
    /// When the phase stops waiting for joins, or for syncs.
    phase_deadline: Option<Instant>,
    generation: i32,
    /// When the last member left. Offsets expire counting from then.
    emptied_ms: i64,
    protocol_type: StrBytes,
    protocol: Option<StrBytes>,
    /// A member, whenever there is one.
    leader: Option<StrBytes>,
    roster: Roster,
    /// Ids handed out with MEMBER_ID_REQUIRED, whose owners have yet to come back.
    pending: BTreeSet<StrBytes>,
    /// Each member and pending id has one, except perhaps while a request of its own is parked.
    sessions: Deadlines<StrBytes>,
    joins: BTreeMap<StrBytes, ParkedJoin>,
    syncs: BTreeMap<StrBytes, Ticket>,
    /// Members that have not synced in this generation.
    unsynced: BTreeSet<StrBytes>,
    /// What a restart would find, once the writes in flight have committed.
    written: Option<Rc<GroupMetadata>>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum Phase {
    #[default]
    Empty,
    /// The first rebalance of an empty group, which lasts while new members keep arriving.
    Gathering {
        remaining: Duration,
        newcomer: bool,
    },
    /// Waiting for the members to join again.
    Preparing,
    /// Waiting for the leader's assignment.
    Completing,
    /// Waiting for the log to take the leader's assignment.
    Storing,
    Stable,
}

impl Phase {
    fn takes_joins(self) -> bool {
        matches!(self, Self::Gathering { .. } | Self::Preparing)
    }

    fn awaits_assignment(self) -> bool {
        matches!(self, Self::Completing | Self::Storing)
    }
}

struct ParkedJoin {
    ticket: Ticket,
    /// The member has been in no generation yet, so waiting does not keep it alive for ever.
    is_new: bool,
    /// The answer carries a static member's new id, which the log must hold first.
    awaits_log: bool,
}

impl Classic {
    /// Resumes a stored generation. Every member gets a whole session to show that it is alive.
    pub fn restore(&mut self, step: &mut Step<'_>, metadata: &Rc<GroupMetadata>) {
        self.generation = metadata.generation;
        self.protocol_type = metadata.protocol_type.clone();
        self.protocol = metadata.protocol.clone();
        self.emptied_ms = metadata.timestamp_ms;
        self.written = Some(metadata.clone());
        for stored in &metadata.members {
            let member = Member::restore(stored, self.protocol.clone().unwrap_or_default());
            self.roster.insert(stored.member_id.clone(), member);
            self.renew_session(step, &stored.member_id);
            self.phase = Phase::Stable;
        }
        self.leader = metadata.leader.as_ref().or(self.roster.first_id()).cloned();
        if self.leader != metadata.leader || self.roster.len() > join::members_max(step) {
            self.start_rebalance(step);
        }
    }

    pub fn on_writes_finished(&mut self, stored: Option<&Rc<GroupMetadata>>) {
        self.written = stored.cloned();
    }

    pub fn is_vacant(&self) -> bool {
        self.phase == Phase::Empty && self.pending.is_empty()
    }

    pub fn next_deadline(&self) -> Option<Instant> {
        self.phase_deadline
            .into_iter()
            .chain(self.sessions.first())
            .min()
    }

    pub fn bytes(&self) -> usize {
        self.protocol_type.len() + self.roster.bytes() + self.pending.len() * PENDING_MEMBER_BYTES
    }

    fn snapshot(&self, wall_ms: i64) -> GroupMetadata {
        let protocol = self.protocol.as_deref().unwrap_or_default();
        GroupMetadata {
            protocol_type: self.protocol_type.clone(),
            generation: self.generation,
            protocol: self.protocol.clone(),
            leader: self.leader.clone(),
            timestamp_ms: wall_ms,
            members: self
                .roster
                .iter()
                .map(|(id, member)| member.to_stored(id, protocol))
                .collect(),
        }
    }

    fn write(&mut self, step: &mut Step<'_>, metadata: GroupMetadata, then: Then) {
        self.written = Some(Rc::new(metadata));
        step.write(vec![Change::Metadata(self.written.clone())], then);
    }

    /// Checks who a request claims to be. Returns the roster's copy of the id, which may be kept.
    fn identify(
        &self,
        member_id: &StrBytes,
        instance_id: Option<&StrBytes>,
    ) -> Result<StrBytes, ResponseError> {
        let holder = instance_id.map(|id| self.roster.id_of_instance(id));
        super::identify(self.roster.id(member_id), member_id, holder)
    }

    /// As [`identify`](Self::identify), for a request that belongs to a generation.
    fn identify_in(
        &self,
        generation: i32,
        member_id: &StrBytes,
        instance_id: Option<&StrBytes>,
    ) -> Result<StrBytes, ResponseError> {
        let id = self.identify(member_id, instance_id)?;
        if generation == self.generation {
            Ok(id)
        } else {
            Err(ResponseError::IllegalGeneration)
        }
    }

    fn is_leader(&self, id: &StrBytes) -> bool {
        self.leader.as_ref() == Some(id)
    }

    fn renew_session(&mut self, step: &Step<'_>, id: &StrBytes) {
        self.sessions
            .set(id, step.now + self.roster[id].session_timeout());
    }

    /// Takes a member or a pending id out of the group, and answers whatever it has parked.
    fn remove(
        &mut self,
        step: &mut Step<'_>,
        id: &StrBytes,
        error: ResponseError,
    ) -> Option<Member> {
        if let Some(join) = self.joins.remove(id) {
            // A fenced process is told which id lost out. Any other must start again without one.
            let told = if error == ResponseError::FencedInstanceId {
                id.clone()
            } else {
                StrBytes::new()
            };
            step.reply(join.ticket, Reply::join_error(told, error));
        }
        if let Some(ticket) = self.syncs.remove(id) {
            step.reply(ticket, Reply::sync_error(error));
        }
        self.pending.remove(id);
        self.unsynced.remove(id);
        self.sessions.cancel(id);
        let member = self.roster.remove(id);
        if self.is_leader(id) {
            self.leader = self.roster.first_id().cloned();
        }
        member
    }

    fn evict(&mut self, step: &mut Step<'_>, id: &StrBytes) {
        self.remove(step, id, ResponseError::UnknownMemberId);
    }
}
