//! The words that every layer shares: ids, topic names, topics and changes to them. No I/O.

mod ids;
mod name;

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub use ids::{BrokerId, ClusterId, DirectoryId, IdError, LeaderEpoch, PartitionId, TopicId};
pub use name::{NAME_BYTES_MAX, NameError, TopicName};

/// Holds consumer groups and their committed offsets.
pub const OFFSETS_TOPIC: &str = "__consumer_offsets";

/// Kafka's own limit for one creation. It also keeps `TOPIC-PARTITION` within a file name's 255 bytes.
pub const PARTITIONS_PER_TOPIC_MAX: usize = 10_000;

/// One incarnation of a topic: creating the name again gives another id.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Topic {
    pub name: TopicName,
    pub id: TopicId,
    /// By partition index.
    pub partitions: Vec<PartitionState>,
    /// Topic settings that replace the broker's defaults, checked when they were set.
    pub overrides: BTreeMap<String, String>,
}

impl Topic {
    pub fn is_internal(&self) -> bool {
        self.name.is_internal()
    }

    pub fn partition(&self, index: i32) -> Option<&PartitionState> {
        self.partitions.get(usize::try_from(index).ok()?)
    }

    pub fn partition_ids(&self) -> impl Iterator<Item = PartitionId> + use<> {
        let topic = self.id;
        (0..self.partitions.len() as i32).map(move |index| PartitionId { topic, index })
    }
}

/// Who holds and who leads a partition. Only the controller changes it.
/// The metadata store holds these under their field names.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PartitionState {
    pub leader: BrokerId,
    pub leader_epoch: LeaderEpoch,
    pub replicas: Vec<BrokerId>,
    pub isr: Vec<BrokerId>,
}

impl PartitionState {
    /// A partition just created: the first replica leads, and all are in sync.
    pub fn new(replicas: Vec<BrokerId>) -> Self {
        Self {
            leader: replicas[0],
            leader_epoch: LeaderEpoch(0),
            isr: replicas.clone(),
            replicas,
        }
    }
}

/// A stored decision that the shards must now carry out.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum TopicChange {
    Created(Arc<Topic>),
    Deleted(Arc<Topic>),
}

/// The one field that every format of a stored JSON document keeps. Read before the rest.
#[derive(Deserialize)]
pub struct Versioned {
    pub format: u32,
}
