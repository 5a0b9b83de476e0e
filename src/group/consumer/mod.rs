//! The consumer protocol (KIP-848): the coordinator assigns, and each member moves towards its
//! share at its own pace, one heartbeat at a time.
//!
//! A change of members, subscriptions or topics raises the group's epoch. `target` then computes
//! what everyone should have, and `reconcile` takes each member there: first it gives up what it
//! loses, and only then may another member get it. This file holds the state and its stored form.

mod assignor;
mod classic_members;
mod convert;
mod describe;
mod enrol;
mod heartbeat;
mod members;
mod offsets;
mod pattern;
mod re2;
mod reconcile;
mod subscriptions;
mod target;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use kafka_protocol::ResponseError;
use kafka_protocol::protocol::StrBytes;

pub use self::heartbeat::Denial;
use self::members::{Member, Members};
pub use self::pattern::Pattern;
use self::target::Planner;
use super::deadlines::Deadlines;
use super::limits::PARTITION_BYTES;
use super::record::{ConsumerKey, ConsumerValue, GroupEpoch, MemberState, TargetEpoch};
use super::step::Step;
use super::timeout;

/// The member epoch of a heartbeat that joins.
const JOIN_EPOCH: i32 = 0;
const LEAVE_EPOCH: i32 = -1;
/// A static member has stopped, and its partitions wait for its next process.
const AWAY_EPOCH: i32 = -2;
const FIRST_EPOCH: i32 = 1;

pub type Records = BTreeMap<ConsumerKey, ConsumerValue>;

pub struct Consumer {
    group: GroupEpoch,
    target: TargetEpoch,
    members: Members,
    planner: Planner,
    /// Each member has one.
    sessions: Deadlines<StrBytes>,
    /// For members that owe a revocation or, in the classic protocol, a join or a sync.
    rebalances: Deadlines<StrBytes>,
}

impl Consumer {
    pub fn new(step: &Step<'_>) -> Self {
        Self::in_epoch(step, FIRST_EPOCH)
    }

    fn in_epoch(step: &Step<'_>, epoch: i32) -> Self {
        let mut members = Members::default();
        members.changed = [ConsumerKey::GroupEpoch, ConsumerKey::TargetEpoch].into();
        Self {
            group: GroupEpoch {
                epoch,
                metadata_hash: 0,
            },
            target: TargetEpoch {
                epoch,
                timestamp_ms: step.wall_ms,
            },
            members,
            planner: Planner::default(),
            sessions: Deadlines::default(),
            rebalances: Deadlines::default(),
        }
    }

    /// Resumes a stored group. Every member gets a whole session to show that it is alive.
    pub fn restore(step: &Step<'_>, records: Records) -> Self {
        let mut consumer = Self::new(step);
        let mut members: BTreeMap<StrBytes, Member> = BTreeMap::new();
        for record in records {
            match record {
                (_, ConsumerValue::GroupEpoch(group)) => consumer.group = group,
                (_, ConsumerValue::TargetEpoch(target)) => consumer.target = target,
                (ConsumerKey::Profile(id), ConsumerValue::Profile(profile)) => {
                    members.entry(id).or_default().profile = profile;
                }
                (ConsumerKey::Target(id), ConsumerValue::Target(target)) => {
                    members.entry(id).or_default().target = target;
                }
                (ConsumerKey::Current(id), ConsumerValue::Current(current)) => {
                    members.entry(id).or_default().current = current;
                }
                _ => unreachable!("a value is read as its key says"),
            }
        }
        for (id, member) in members {
            consumer.resume(step, &id, member);
        }
        consumer.members.changed.clear();
        consumer
    }

    fn resume(&mut self, step: &Step<'_>, id: &StrBytes, member: Member) {
        self.planner.count_in(&member.target);
        let owes_revocation = !member.current.revoking.is_empty();
        self.members.insert(id, member);
        self.renew_session(step, id);
        if owes_revocation {
            self.start_rebalance_timeout(step, id);
        }
    }

    /// What the log should hold for `key`.
    pub fn value_of(&self, key: &ConsumerKey) -> Option<ConsumerValue> {
        let member = |id| self.members.get(id);
        Some(match key {
            ConsumerKey::GroupEpoch => ConsumerValue::GroupEpoch(self.group),
            ConsumerKey::TargetEpoch => ConsumerValue::TargetEpoch(self.target),
            ConsumerKey::Profile(id) => ConsumerValue::Profile(member(id)?.profile.clone()),
            ConsumerKey::Target(id) => ConsumerValue::Target(member(id)?.target.clone()),
            ConsumerKey::Current(id) => ConsumerValue::Current(member(id)?.current.clone()),
        })
    }

    pub fn keys(&self) -> impl Iterator<Item = ConsumerKey> {
        let ids = self.members.iter().map(|(id, _)| id);
        let keys = ids.flat_map(ConsumerKey::of_member);
        keys.chain([ConsumerKey::GroupEpoch, ConsumerKey::TargetEpoch])
    }

    pub fn take_changed(&mut self) -> BTreeSet<ConsumerKey> {
        std::mem::take(&mut self.members.changed)
    }

    pub fn len(&self) -> usize {
        self.members.len()
    }

    pub fn is_empty(&self) -> bool {
        self.members.is_empty()
    }

    pub fn bytes(&self) -> usize {
        let partitions = self
            .planner
            .partitions()
            .max(self.members.held_partitions());
        self.members.bytes() + partitions * PARTITION_BYTES
    }

    pub fn next_deadline(&self) -> Option<Instant> {
        let deadlines = [
            self.sessions.first(),
            self.rebalances.first(),
            self.planner.resume_at(),
        ];
        deadlines.into_iter().flatten().min()
    }

    pub fn on_time(&mut self, step: &mut Step<'_>) {
        while let Some(id) = self.sessions.pop_due(step.now) {
            self.remove(&id);
        }
        while let Some(id) = self.rebalances.pop_due(step.now) {
            self.remove(&id);
        }
        if self.planner.resume_at().is_some_and(|at| at <= step.now) {
            self.update_target(step);
        }
    }

    /// Checks who a request claims to be. Returns the group's copy of the id, which may be kept.
    fn identify(
        &self,
        member_id: &StrBytes,
        instance_id: Option<&StrBytes>,
    ) -> Result<StrBytes, ResponseError> {
        let holder = instance_id.map(|id| self.members.id_of_instance(id));
        super::identify(self.members.id(member_id), member_id, holder)
    }

    pub fn is_stable(&self) -> bool {
        let mut members = self.members.iter();
        self.has_fresh_target() && members.all(|(_, member)| self.is_reconciled(member))
    }

    fn is_reconciled(&self, member: &Member) -> bool {
        member.current.state == MemberState::Stable && member.current.epoch == self.target.epoch
    }

    fn renew_session(&mut self, step: &Step<'_>, id: &StrBytes) {
        let session_timeout = match &self.members[id].profile.classic {
            Some(terms) => timeout(terms.session_timeout_ms),
            None => step.session_timeout(),
        };
        self.sessions.set(id, step.now + session_timeout);
    }

    fn start_rebalance_timeout(&mut self, step: &Step<'_>, id: &StrBytes) {
        let allowed = timeout(self.members[id].profile.rebalance_timeout_ms);
        self.rebalances.set(id, step.now + allowed);
    }

    fn remove(&mut self, id: &StrBytes) -> Option<Member> {
        self.sessions.cancel(id);
        self.rebalances.cancel(id);
        self.members.remove(id)
    }

    /// Follows an event that has left the group with fewer members.
    pub fn on_departure(&mut self, step: &Step<'_>) {
        self.raise_epoch();
        if self.members.is_empty() {
            self.planner = Planner::default();
            self.group.metadata_hash = 0;
            // Its offsets expire counting from this stamp.
            self.stamp_target(step);
        }
    }

    fn raise_epoch(&mut self) {
        self.group.epoch = self.group.epoch.checked_add(1).unwrap_or(FIRST_EPOCH);
        self.members.changed.insert(ConsumerKey::GroupEpoch);
    }
}
