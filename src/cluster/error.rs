//! Why a broker cannot be a member of the cluster that its store describes.

use super::ledger::LedgerError;
use crate::metadata::{BrokerId, ClusterId};
use crate::store::StoreError;

#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Ledger(LedgerError),
    #[error(
        "it is empty, but the data directories belong to cluster {expected}; check zookeeper.connect and its chroot"
    )]
    Empty { expected: ClusterId },
    #[error("it belongs to cluster {found}, but the data directories belong to cluster {expected}")]
    OtherCluster {
        found: ClusterId,
        expected: ClusterId,
    },
    #[error(
        "node.id {id} is already registered by another broker, whose replication listener is at {address}; each broker needs its own"
    )]
    Duplicate { id: BrokerId, address: String },
    #[error(
        "ZooKeeper is at controller epoch {stored}, and this broker has seen epoch {seen}; it lags, or was restored from a backup"
    )]
    Behind { stored: i32, seen: i32 },
}

impl From<LedgerError> for OpenError {
    fn from(error: LedgerError) -> OpenError {
        match error {
            LedgerError::Store(error) => OpenError::Store(error),
            other => OpenError::Ledger(other),
        }
    }
}
