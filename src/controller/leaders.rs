//! What leaders propose, and leadership that moves by plan: on request, or back to the preferred
//! replica.

use std::time::{Duration, Instant};

use kafka_protocol::ResponseError;
use serde::{Deserialize, Serialize};

use super::{ByTopic, Controller, PartitionResults, Refusal};
use crate::metadata::{BrokerId, IsrIntent, IsrProposal, PartitionId, PartitionState};

/// After this the successor leads, whether or not the leader has handed over.
pub const HAND_OVER_TIME_MAX: Duration = Duration::from_secs(2);

/// Moves to preferred leaders that are under way at once, as in Kafka.
const PREFERRED_MOVES_MAX: usize = 1000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Election {
    /// Of the first replica, if it is in sync.
    Preferred,
    /// Of the live replica with the latest log, if there is no leader. Records may be lost.
    Unclean,
}

impl Election {
    pub fn is_needed(self, state: &PartitionState) -> bool {
        match self {
            Election::Preferred => state.leader != Some(state.replicas[0]),
            Election::Unclean => state.leader.is_none(),
        }
    }
}

impl Controller {
    /// A proposal made in the current epochs always raises the partition's, even when it is
    /// refused. That tells the leader the outcome, and voids copies that are still on their way.
    pub fn propose_isr(&mut self, from: BrokerId, proposals: &[IsrProposal]) {
        for proposal in proposals {
            let is_current = |state: &PartitionState| {
                let may_send = match proposal.intent {
                    IsrIntent::Resign => state.replicas.contains(&from),
                    _ => state.leader == Some(from),
                };
                may_send
                    && state.leader_epoch == proposal.leader_epoch
                    && state.partition_epoch == proposal.partition_epoch
            };
            if self.image.partition(proposal.id).is_some_and(is_current) {
                self.change(proposal.id, |draft| {
                    draft.raise_partition_epoch = true;
                    match proposal.intent {
                        IsrIntent::Change => draft.change_isr(proposal),
                        IsrIntent::HandOver => draft.hand_over(),
                        IsrIntent::StepDown => draft.leave(from),
                        IsrIntent::Resign => draft.take_offline(from),
                    }
                });
            }
        }
    }

    /// To be called several times a second.
    pub fn tick(&mut self, now: Instant) {
        if self.config.auto_leader_rebalance {
            self.check_imbalance(now);
        }
        let mut overdue = Vec::new();
        for (&id, deadline) in &mut self.moves {
            if *deadline.get_or_insert(now + HAND_OVER_TIME_MAX) <= now {
                overdue.push(id);
            }
        }
        for id in overdue {
            self.change(id, |draft| draft.hand_over());
        }
    }

    pub(super) fn track_move(&mut self, id: PartitionId) {
        match self.image.partition(id).and_then(|state| state.successor) {
            Some(_) => _ = self.moves.entry(id).or_default(),
            None => _ = self.moves.remove(&id),
        }
    }

    fn check_imbalance(&mut self, now: Instant) {
        let next = now + self.config.leader_imbalance_check_interval;
        if *self.next_imbalance_check.get_or_insert(next) > now {
            return;
        }
        let room = PREFERRED_MOVES_MAX.saturating_sub(self.moves.len());
        let partitions = self.image.partitions();
        let movable =
            partitions.filter(|(_, state)| state.successor.is_none() && can_return(state));
        let ids: Vec<PartitionId> = movable.map(|(id, _)| id).take(room).collect();
        if ids.len() < room {
            self.next_imbalance_check = Some(next);
        }
        for id in ids {
            self.return_to_preferred(id);
        }
    }

    fn return_to_preferred(&mut self, id: PartitionId) {
        self.change(id, |draft| {
            draft.state.successor = Some(draft.state.replicas[0]);
        });
    }

    /// Starts the elections. `None` asks for every partition that needs one.
    pub(super) fn elect_leaders(
        &mut self,
        election: Election,
        asked: Option<&ByTopic<()>>,
    ) -> PartitionResults {
        let needing = || -> ByTopic<()> {
            let topics = self.image.topics().map(|topic| {
                let states = (0..).zip(&topic.partitions);
                let needing = states.filter(|(_, state)| election.is_needed(state));
                (
                    topic.name.to_string(),
                    needing.map(|(index, _)| (index, ())).collect(),
                )
            });
            topics.collect()
        };
        let asked = asked.cloned().unwrap_or_else(needing);
        self.for_each_partition(&asked, |this, name, index, _| {
            this.elect(election, name, index)
        })
    }

    fn elect(&mut self, election: Election, name: &str, index: i32) -> Result<(), Refusal> {
        let unknown = |what: String| {
            Refusal::new(
                ResponseError::UnknownTopicOrPartition,
                format!("No such {what}"),
            )
        };
        let topic =
            (self.image.topic_named(name)).ok_or_else(|| unknown(format!("topic as {name}")))?;
        let state = (topic.partition(index))
            .ok_or_else(|| unknown(format!("partition as {name}-{index}")))?;
        let id = PartitionId {
            topic: topic.id,
            index,
        };
        match election {
            _ if !election.is_needed(state) => Err(Refusal::new(
                ResponseError::ElectionNotNeeded,
                "Leader election not needed for topic partition.",
            )),
            Election::Preferred if can_return(state) => {
                self.return_to_preferred(id);
                Ok(())
            }
            Election::Preferred => Err(Refusal::new(
                ResponseError::PreferredLeaderNotAvailable,
                "The preferred leader was not available.",
            )),
            Election::Unclean if state.replicas.iter().any(|&id| self.image.is_live(id)) => {
                self.force_recovery(id);
                Ok(())
            }
            Election::Unclean => Err(Refusal::new(
                ResponseError::EligibleLeadersNotAvailable,
                "Eligible topic partition leaders are not available.",
            )),
        }
    }
}

/// Followers in the ISR are always live.
fn can_return(state: &PartitionState) -> bool {
    let preferred = state.replicas[0];
    state.leader.is_some_and(|leader| leader != preferred) && state.isr.contains(&preferred)
}
