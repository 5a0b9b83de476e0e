//! The words that every layer shares: ids, brokers, topics and their partitions. No I/O.

mod acl;
mod acls;
mod broker;
mod ids;
mod name;
mod partition;
mod principal;
mod quotas;
mod rule;
mod settings;
mod users;

use serde::{Deserialize, Serialize};

pub use acl::{
    Acl, AclFilter, CLUSTER_NAME, Operation, PatternFilter, PatternType, Permission, ResourceType,
    Subnet, WILDCARD,
};
pub use acls::{Acls, Binding};
pub use broker::{BrokerInfo, BrokerStatus, Endpoint, Endpoints, Members};
pub use ids::{
    BrokerEpoch, BrokerId, ClusterId, DirectoryId, IdError, LeaderEpoch, PartitionId, TopicId,
};
pub use name::{NAME_BYTES_MAX, NameError, TopicName};
pub use partition::{IsrIntent, IsrProposal, LogEnd, PartitionState};
pub use principal::Principal;
pub use quotas::{EntityName, Quota, QuotaEntity, QuotaKind, Quotas, Rate, Share};
pub use rule::Rule;
pub use settings::{Overrides, Scope, StoredSettings};
pub use users::{
    CLIENT_NAME_BYTES_MAX, SCRAM_ITERATIONS, ScramCredential, ScramMechanism, ScramUser, ScramUsers,
};

/// Holds consumer groups and their committed offsets.
pub const OFFSETS_TOPIC: &str = "__consumer_offsets";

/// Holds transactional ids and their transactions.
pub const TRANSACTIONS_TOPIC: &str = "__transaction_state";

/// Kafka's own limit for one creation. It also keeps `TOPIC-PARTITION` within a file name's 255 bytes.
pub const PARTITIONS_PER_TOPIC_MAX: usize = 10_000;

/// One incarnation of a topic: creating the name again gives another id.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Topic {
    pub name: TopicName,
    pub id: TopicId,
    /// By partition index.
    pub partitions: Vec<PartitionState>,
    /// Topic settings that replace the broker's defaults, checked when they were set.
    pub overrides: Overrides,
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

/// The one field that every format of a stored JSON document keeps. Read before the rest.
#[derive(Deserialize)]
pub struct Versioned {
    pub format: u32,
}
