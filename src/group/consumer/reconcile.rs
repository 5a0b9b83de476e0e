//! Moves one member a step towards its target, never to a partition that another still holds.

use kafka_protocol::protocol::StrBytes;

use super::Consumer;
use super::members::Member;
use crate::group::record::{Current, Held, MemberState};
use crate::group::step::Step;
use crate::metadata::PartitionId;

/// What a request says of its member.
pub struct Report<'a> {
    /// The last epoch that it heard of.
    pub epoch: i32,
    /// `None` if it does not say.
    pub owned: Option<&'a [PartitionId]>,
    pub is_resubscribed: bool,
}

impl Report<'_> {
    fn owns_any(&self, held: &[Held]) -> bool {
        let is_held = |id| epoch_in(held, id).is_some();
        !held.is_empty() && self.owned.is_none_or(|owned| owned.iter().any(is_held))
    }
}

fn epoch_in(held: &[Held], id: &PartitionId) -> Option<i32> {
    let place = held.binary_search_by_key(id, |held| held.0).ok()?;
    Some(held[place].1)
}

impl Current {
    /// The epoch in which the member got a partition that it has, or has yet to give up.
    pub(super) fn epoch_of(&self, id: &PartitionId) -> Option<i32> {
        epoch_in(&self.assigned, id).or_else(|| epoch_in(&self.revoking, id))
    }

    pub(super) fn assigned_ids(&self) -> impl Iterator<Item = PartitionId> {
        self.assigned.iter().map(|held| held.0)
    }
}

impl Consumer {
    pub(super) fn reconcile(&mut self, step: &Step<'_>, id: &StrBytes, report: &Report<'_>) {
        let member = &self.members[id];
        if (self.is_reconciled(member) && !report.is_resubscribed)
            || report.owns_any(&member.current.revoking)
        {
            return;
        }
        let mut next = self.next_current(step, member, report);
        if next == *member.current {
            return;
        }
        next.previous_epoch = report.epoch;
        let owes_revocation = next.state == MemberState::Unrevoked;
        self.members.set_current(id, next);
        if owes_revocation {
            self.start_rebalance_timeout(step, id);
        } else {
            self.rebalances.cancel(id);
        }
    }

    fn next_current(&self, step: &Step<'_>, member: &Member, report: &Report<'_>) -> Current {
        let (current, wanted) = (&member.current, self.wanted(step, member));
        let is_wanted = |held: &Held| wanted.binary_search(&held.0).is_ok();
        let (mut assigned, revoking): (Vec<Held>, Vec<Held>) =
            current.assigned.iter().copied().partition(is_wanted);
        if report.owns_any(&revoking) {
            return Current {
                epoch: current.epoch.max(super::JOIN_EPOCH),
                previous_epoch: current.previous_epoch,
                state: MemberState::Unrevoked,
                assigned,
                revoking,
            };
        }
        let mut state = MemberState::Stable;
        for id in wanted
            .iter()
            .filter(|id| epoch_in(&current.assigned, id).is_none())
        {
            let own = usize::from(epoch_in(&current.revoking, id).is_some());
            if self.members.holders_of(id) > own {
                state = MemberState::Unreleased;
            } else {
                assigned.push((*id, self.target.epoch));
            }
        }
        assigned.sort_unstable();
        Current {
            epoch: self.target.epoch,
            previous_epoch: current.previous_epoch,
            state,
            assigned,
            revoking: Vec::new(),
        }
    }

    /// Its target, less the topics that it has dropped since that was computed.
    fn wanted(&self, step: &Step<'_>, member: &Member) -> Vec<PartitionId> {
        let subscription = &member.profile.subscription;
        let mut wanted = member.target.to_vec();
        if !self.has_fresh_target() && subscription.pattern.is_empty() {
            wanted.retain(|id| {
                let topic = step.topics.with_id(id.topic);
                topic.is_some_and(|topic| subscription.has_name(&topic.name))
            });
        }
        wanted
    }

    /// Whether it has waited for partitions that are all free now.
    pub(super) fn is_released(&self, member: &Member) -> bool {
        let mut awaited = (member.target.iter()).filter(|id| member.current.epoch_of(id).is_none());
        member.current.state == MemberState::Unreleased
            && awaited.all(|id| self.members.holders_of(id) == 0)
    }
}
