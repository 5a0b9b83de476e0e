//! Starts, redirects and cancels the reassignment of partitions.

use kafka_protocol::ResponseError;

use super::{Controller, Refusal, TopicError};
use crate::metadata::{BrokerId, PartitionId, PartitionState};

impl Controller {
    /// No `target` cancels, which is a reassignment back to the original replicas. So it too
    /// waits until the copies that it drops can be spared.
    pub(super) fn reassign(
        &mut self,
        name: &str,
        index: i32,
        target: Option<&[BrokerId]>,
        allow_factor_change: bool,
    ) -> Result<(), Refusal> {
        let unknown = |what: String| {
            Refusal::new(
                ResponseError::UnknownTopicOrPartition,
                format!("Unable to find {what}."),
            )
        };
        let topic = (self.image.topic_named(name))
            .ok_or_else(|| unknown(format!("a topic named {name}")))?;
        let state =
            (topic.partition(index)).ok_or_else(|| unknown(format!("partition {name}:{index}")))?;
        let target = match target {
            Some(target) => {
                self.check_replicas(target, target.len())
                    .map_err(TopicError::from)?;
                let (from, to) = (replication_factor(state), target.len());
                if from != to && !allow_factor_change {
                    return Err(Refusal::new(
                        ResponseError::InvalidReplicationFactor,
                        format!("The replication factor is changed from {from} to {to}"),
                    ));
                }
                target.to_vec()
            }
            None if state.is_reassigning() => {
                let replicas = state.replicas.iter().copied();
                replicas.filter(|id| !state.adding.contains(id)).collect()
            }
            None => {
                return Err(Refusal::new(
                    ResponseError::NoReassignmentInProgress,
                    "No partition reassignment is in progress.",
                ));
            }
        };
        let id = PartitionId {
            topic: topic.id,
            index,
        };
        self.change(id, |draft| draft.reassign(&target));
        Ok(())
    }
}

/// Once any reassignment is done.
pub(super) fn replication_factor(state: &PartitionState) -> usize {
    state.replicas.len() - state.removing.len()
}
