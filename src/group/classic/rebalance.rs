//! Moves a group from one phase to the next, when everyone has arrived or time has run out.

use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::protocol::StrBytes;

use super::{Classic, Phase};
use crate::group::Reply;
use crate::group::step::{Step, Then};

/// Keeps a group of absent static members, with a rebalance timeout of zero, from spinning.
const RETRY_DELAY_MIN: Duration = Duration::from_secs(1);

impl Classic {
    pub fn on_time(&mut self, step: &mut Step<'_>) {
        while let Some(id) = self.sessions.pop_due(step.now) {
            self.on_session_expired(step, &id);
        }
        if self
            .phase_deadline
            .take_if(|deadline| *deadline <= step.now)
            .is_none()
        {
            return;
        }
        match self.phase {
            Phase::Gathering {
                remaining,
                newcomer: true,
            } if !remaining.is_zero() => self.gather(step, remaining),
            Phase::Gathering { .. } | Phase::Preparing => self.complete_join(step),
            Phase::Empty | Phase::Completing | Phase::Storing | Phase::Stable => {
                self.evict_unsynced(step)
            }
        }
    }

    fn on_session_expired(&mut self, step: &mut Step<'_>, id: &StrBytes) {
        // A member cannot heartbeat while it waits for us. Its session starts again with the answer.
        if self
            .joins
            .get(id)
            .map_or(self.syncs.contains_key(id), |join| !join.is_new)
        {
            return;
        }
        let was_member = self.roster.id(id).is_some();
        self.evict(step, id);
        if was_member {
            self.rebalance(step)
        } else {
            self.complete_join_if_ready(step)
        }
    }

    /// A member that heartbeats and never syncs, above all the leader, would stall the group.
    fn evict_unsynced(&mut self, step: &mut Step<'_>) {
        if self.unsynced.is_empty() {
            return;
        }
        while let Some(id) = self.unsynced.pop_first() {
            self.evict(step, &id);
        }
        self.start_rebalance(step);
    }

    /// Starts a rebalance after a change of membership, or carries on with the one under way.
    pub(super) fn rebalance(&mut self, step: &mut Step<'_>) {
        match self.phase {
            Phase::Empty => {
                let delay = step.config.initial_rebalance_delay;
                self.gather(step, self.roster.rebalance_timeout().max(delay));
            }
            Phase::Gathering { .. } | Phase::Preparing => self.complete_join_if_ready(step),
            Phase::Completing | Phase::Storing | Phase::Stable => self.start_rebalance(step),
        }
    }

    /// Waits for more members for the initial delay, out of the time that remains.
    fn gather(&mut self, step: &Step<'_>, remaining: Duration) {
        let delay = step.config.initial_rebalance_delay.min(remaining);
        self.phase = Phase::Gathering {
            remaining: remaining - delay,
            newcomer: false,
        };
        self.phase_deadline = Some(step.now + delay);
    }

    pub(super) fn start_rebalance(&mut self, step: &mut Step<'_>) {
        if self.phase.awaits_assignment() {
            self.roster.assign(|_| Bytes::new());
            self.answer_syncs(step, Err(ResponseError::RebalanceInProgress));
        }
        self.unsynced.clear();
        self.phase = Phase::Preparing;
        self.phase_deadline = Some(step.now + self.roster.rebalance_timeout());
        self.complete_join_if_ready(step);
    }

    pub(super) fn complete_join_if_ready(&mut self, step: &mut Step<'_>) {
        if self.phase == Phase::Preparing
            && self.joins.len() == self.roster.len()
            && self.pending.is_empty()
        {
            self.complete_join(step);
        }
    }

    /// Starts the next generation with those who joined. Absent static members keep their places.
    fn complete_join(&mut self, step: &mut Step<'_>) {
        let dynamic = self
            .roster
            .iter()
            .filter(|(_, member)| member.instance_id.is_none());
        let absent: Vec<_> = dynamic
            .map(|(id, _)| id)
            .filter(|id| !self.joins.contains_key(*id))
            .cloned()
            .collect();
        for id in &absent {
            self.evict(step, id);
        }
        let rebalance_timeout = self.roster.rebalance_timeout();
        if self
            .leader
            .as_ref()
            .is_some_and(|leader| !self.joins.contains_key(leader))
        {
            let Some(present) = self.joins.keys().next() else {
                self.phase = Phase::Preparing;
                self.phase_deadline = Some(step.now + rebalance_timeout.max(RETRY_DELAY_MIN));
                return;
            };
            self.leader = Some(present.clone());
        }

        // Clients take a negative generation to mean none.
        self.generation = self.generation.checked_add(1).unwrap_or(1);
        self.protocol = self.roster.elect_protocol();
        if self.roster.is_empty() {
            self.phase = Phase::Empty;
            self.emptied_ms = step.wall_ms;
            self.phase_deadline = None;
            return self.write(step, self.snapshot(step.wall_ms), Then::Nothing);
        }
        self.phase = Phase::Completing;
        self.phase_deadline = Some(step.now + rebalance_timeout);
        self.unsynced = self.roster.iter().map(|(id, _)| id.clone()).collect();
        for id in self.unsynced.clone() {
            self.renew_session(step, &id);
            if self.joins.get(&id).is_some_and(|join| !join.awaits_log) {
                self.answer_join(step, &id, Reply::Join(self.join_response(&id)));
            }
        }
    }
}
