//! Finds a leader when no replica is known to hold every committed record, by comparing logs.
//!
//! Unless all of them lost records, one of the last known eligible replicas still holds
//! everything, and then so does any log that ends later. So the election waits for that whole set.
//! An unclean election does not wait.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::Controller;
use crate::metadata::{BrokerEpoch, BrokerId, LeaderEpoch, LogEnd, PartitionId, PartitionState};

const QUERY_INTERVAL: Duration = Duration::from_secs(1);

/// Asks where a broker's logs end. The broker must first have applied the records so far.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LogEndQuery {
    pub broker: BrokerId,
    pub partitions: Vec<PartitionId>,
    /// An answer holds only within these epochs.
    broker_epoch: BrokerEpoch,
    leader_epochs: Vec<LeaderEpoch>,
}

#[derive(Default)]
pub(super) struct Recovery {
    /// An operator has asked for an unclean election.
    is_forced: bool,
    /// The live replicas.
    candidates: BTreeMap<BrokerId, Candidate>,
}

#[derive(Default)]
struct Candidate {
    asked_at: Option<Instant>,
    has_answered: bool,
    /// Stays `None` if its log has failed.
    end: Option<LogEnd>,
}

impl Controller {
    /// The questions that are due. One that brings no log end is asked again.
    pub fn log_end_queries(&mut self, now: Instant) -> Vec<LogEndQuery> {
        let mut queries = BTreeMap::new();
        for (&id, recovery) in &mut self.recoveries {
            for (&broker, candidate) in &mut recovery.candidates {
                let is_due = (candidate.asked_at).is_none_or(|then| now >= then + QUERY_INTERVAL);
                if is_due
                    && candidate.end.is_none()
                    && let Some(state) = self.image.partition(id)
                {
                    candidate.asked_at = Some(now);
                    let query = queries.entry(broker).or_insert_with(|| LogEndQuery {
                        broker,
                        partitions: Vec::new(),
                        broker_epoch: self.image.brokers()[&broker].epoch,
                        leader_epochs: Vec::new(),
                    });
                    query.partitions.push(id);
                    query.leader_epochs.push(state.leader_epoch);
                }
            }
        }
        queries.into_values().collect()
    }

    /// The answer to `query`, in its order. `None` stands for a log that cannot be used.
    pub fn log_ends(&mut self, query: &LogEndQuery, ends: &[Option<LogEnd>]) {
        let broker = self.image.brokers().get(&query.broker);
        if broker.is_none_or(|broker| broker.epoch != query.broker_epoch) {
            return;
        }
        for ((&id, &epoch), &end) in query.partitions.iter().zip(&query.leader_epochs).zip(ends) {
            if (self.image.partition(id)).is_some_and(|state| state.leader_epoch == epoch)
                && let Some(recovery) = self.recoveries.get_mut(&id)
                && let Some(candidate) = recovery.candidates.get_mut(&query.broker)
            {
                candidate.has_answered = true;
                candidate.end = end;
                self.track_recovery(id);
            }
        }
    }

    pub(super) fn forget_log_ends(&mut self, broker: BrokerId) {
        for recovery in self.recoveries.values_mut() {
            if let Some(candidate) = recovery.candidates.get_mut(&broker) {
                *candidate = Candidate::default();
            }
        }
    }

    pub(super) fn force_recovery(&mut self, id: PartitionId) {
        self.recoveries.entry(id).or_default().is_forced = true;
        self.track_recovery(id);
    }

    /// Starts, updates or ends the partition's recovery, and elects once all have answered.
    pub(super) fn track_recovery(&mut self, id: PartitionId) {
        let mut recovery = self.recoveries.remove(&id).unwrap_or_default();
        let (Some(topic), Some(state)) = (self.image.topic(id.topic), self.image.partition(id))
        else {
            return;
        };
        if state.leader.is_some() {
            return;
        }
        recovery
            .candidates
            .retain(|id, _| state.replicas.contains(id) && self.image.is_live(*id));
        for &broker in state.replicas.iter().filter(|&&id| self.image.is_live(id)) {
            let candidate = recovery.candidates.entry(broker).or_default();
            candidate.end.take_if(|_| state.offline.contains(&broker));
        }
        let layers = self.config.layers(self.image.settings());
        let may_lose = recovery.is_forced || layers.allows_unclean_election(&topic.overrides);
        if recovery.candidates.is_empty() || !(may_lose || recovery.covers_last_known(state)) {
            return;
        }
        let is_safe = recovery.is_safe(state);
        let Some(winner) = recovery.winner(state).filter(|_| is_safe || may_lose) else {
            self.recoveries.insert(id, recovery);
            return;
        };
        if !is_safe {
            tracing::warn!(
                "unclean election: broker {winner} now leads {}-{}, and acknowledged records may be lost",
                topic.name,
                id.index
            );
        }
        self.change(id, |draft| {
            // Those that were eligible may hold another history now.
            if !is_safe {
                draft.state.isr.clear();
                draft.forget_eligible();
            }
            draft.lead(winner);
        });
    }
}

impl Recovery {
    fn covers_last_known(&self, state: &PartitionState) -> bool {
        let is_candidate = |id| self.candidates.contains_key(id);
        state.isr.is_empty()
            && state.elr.is_empty()
            && state.last_known_elr.iter().all(is_candidate)
    }

    fn is_safe(&self, state: &PartitionState) -> bool {
        let has_log = |id| self.candidates[id].end.is_some();
        self.covers_last_known(state) && state.last_known_elr.iter().any(has_log)
    }

    /// Of equal logs, the first replica's.
    fn winner(&self, state: &PartitionState) -> Option<BrokerId> {
        if !self.candidates.values().all(|it| it.has_answered) {
            return None;
        }
        let ends = (state.replicas.iter().rev())
            .filter_map(|id| Some((*id, self.candidates.get(id)?.end?)));
        ends.max_by_key(|&(_, end)| end).map(|(id, _)| id)
    }
}
