//! Who holds and who leads a partition, and what its leader may ask of the controller.

use serde::{Deserialize, Serialize};

use super::{BrokerEpoch, BrokerId, LeaderEpoch, PartitionId};

/// Only the controller changes it. The metadata store holds these under their field names.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PartitionState {
    pub leader: Option<BrokerId>,
    pub leader_epoch: LeaderEpoch,
    /// Rises with every change.
    pub partition_epoch: i32,
    /// The preferred leader is first. During a reassignment, the old and the new together.
    pub replicas: Vec<BrokerId>,
    pub isr: Vec<BrokerId>,
    /// Eligible leader replicas. They left an ISR that was then too small to commit anything, so
    /// they still hold every committed record.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub elr: Vec<BrokerId>,
    /// Were eligible until they stopped uncleanly, and may have lost the ends of their logs.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub last_known_elr: Vec<BrokerId>,
    /// Their logs have failed. They stay out of the ISR until their brokers restart.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub offline: Vec<BrokerId>,
    /// The replicas that a reassignment is bringing in.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub adding: Vec<BrokerId>,
    /// The replicas that go when it is done.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub removing: Vec<BrokerId>,
    /// The leader is to stop appending, and hand over to this member of the ISR.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub successor: Option<BrokerId>,
}

impl PartitionState {
    /// A partition just created: the first replica leads, and all are in sync.
    pub fn new(replicas: Vec<BrokerId>) -> Self {
        Self {
            leader: Some(replicas[0]),
            leader_epoch: LeaderEpoch(0),
            partition_epoch: 0,
            isr: replicas.clone(),
            replicas,
            elr: Vec::new(),
            last_known_elr: Vec::new(),
            offline: Vec::new(),
            adding: Vec::new(),
            removing: Vec::new(),
            successor: None,
        }
    }

    /// `min.insync.replicas`, capped at the number of replicas that are not being added.
    pub fn min_isr(&self, configured: usize) -> usize {
        configured.min(self.replicas.len() - self.adding.len())
    }

    pub fn is_reassigning(&self) -> bool {
        !self.adding.is_empty() || !self.removing.is_empty()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum IsrIntent {
    Change,
    /// The leader has stopped appending, and the successor may take over.
    HandOver,
    /// The leader's disk is full or hangs. It leaves the ISR with its log intact, and may return.
    StepDown,
    /// The sender's log has failed, and it goes offline as an unclean replica. Any replica may send it.
    Resign,
}

/// Has no reply. The leader sends it again until the partition's epoch changes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct IsrProposal {
    pub id: PartitionId,
    pub leader_epoch: LeaderEpoch,
    pub partition_epoch: i32,
    pub intent: IsrIntent,
    /// Read only with `IsrIntent::Change`, as is `joining`.
    pub isr: Vec<BrokerId>,
    /// The new members of `isr`, each with the epoch in which it caught up.
    pub joining: Vec<(BrokerId, BrokerEpoch)>,
}

/// Of two logs of a partition, the greater holds the later history.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct LogEnd {
    /// Of the last batch, or -1.
    pub last_epoch: i32,
    pub offset: i64,
}
