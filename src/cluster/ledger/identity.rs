//! The node that says whose store this is.

use serde::{Deserialize, Serialize};

use super::{
    ACLS, BROKER_IDS, BROKER_RECORDS, BROKERS, CLUSTER, FORMAT, LedgerError, PARTITIONS,
    PRODUCER_IDS, SETTINGS, TOPICS, decode, encode,
};
use crate::metadata::{ClusterId, Versioned};
use crate::store::{Op, Store, StoreError};

/// Made together with the cluster's node.
pub(super) const PARENTS: [&str; 7] = [
    ACLS,
    TOPICS,
    PARTITIONS,
    SETTINGS,
    BROKERS,
    BROKER_RECORDS,
    BROKER_IDS,
];

/// The ledger's nodes at the top.
pub fn roots() -> impl Iterator<Item = &'static str> {
    let parents = PARENTS
        .into_iter()
        .filter(|path| path.rfind('/') == Some(0));
    parents.chain([CLUSTER, PRODUCER_IDS])
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Identity {
    pub cluster_id: ClusterId,
    /// Brokers prove to each other that they know it.
    pub secret: [u8; 32],
}

#[derive(Serialize, Deserialize)]
pub(super) struct ClusterNode {
    format: u32,
    #[serde(flatten)]
    pub identity: Identity,
    /// Set until all of a single node's metadata has been copied in.
    pub adopting: bool,
}

impl ClusterNode {
    pub fn new(identity: Identity, adopting: bool) -> ClusterNode {
        ClusterNode {
            format: FORMAT,
            identity,
            adopting,
        }
    }

    pub async fn read(store: &dyn Store) -> Result<Option<ClusterNode>, LedgerError> {
        let Some(node) = store.get(CLUSTER).await? else {
            return Ok(None);
        };
        if node.data.is_empty() {
            return Err(LedgerError::Foreign(CLUSTER.into()));
        }
        match decode(CLUSTER, &node)? {
            Versioned { format: FORMAT } => decode(CLUSTER, &node).map(Some),
            Versioned { format } => Err(LedgerError::Format(format)),
        }
    }

    /// Stores this unless there is a cluster already, and returns the one that is stored.
    pub async fn found(self, store: &dyn Store) -> Result<ClusterNode, LedgerError> {
        if let Some(stored) = ClusterNode::read(store).await? {
            return Ok(stored);
        }
        let parents = PARENTS.map(|path| (path, Vec::new()));
        let nodes = [(CLUSTER, encode(&self))].into_iter().chain(parents);
        let ops = nodes.map(|(path, data)| Op::Create {
            path: path.into(),
            data,
        });
        match store.multi(ops.collect()).await {
            Ok(()) => Ok(self),
            Err(StoreError::NodeExists(path)) => {
                (ClusterNode::read(store).await?).ok_or(LedgerError::Foreign(path))
            }
            Err(error) => Err(error.into()),
        }
    }

    fn usable(self) -> Result<Identity, LedgerError> {
        if self.adopting {
            return Err(LedgerError::PartlyAdopted(self.identity.cluster_id));
        }
        Ok(self.identity)
    }
}

/// `None` if the store is empty.
pub async fn read_identity(store: &dyn Store) -> Result<Option<Identity>, LedgerError> {
    let stored = ClusterNode::read(store).await?;
    stored.map(ClusterNode::usable).transpose()
}

/// Founds a cluster in an empty store. Returns the stored identity, which may be another's.
pub async fn establish(store: &dyn Store, fresh: Identity) -> Result<Identity, LedgerError> {
    ClusterNode::new(fresh, false).found(store).await?.usable()
}
