//! Moves a stopped single node's metadata into a cluster's store.
//!
//! The directories are marked first, so the node cannot change its metadata while a copy exists.
//! The cluster's node is marked until the copy is whole, so no broker can join half a cluster.
//! Each step may be repeated.

use super::identity::{ClusterNode, PARENTS};
use super::read::{read, read_nodes};
use super::{CLUSTER, Identity, LedgerError, encode, read_identity};
use crate::datadir::{DataDirError, DataDirs, Home};
use crate::metadata::ClusterId;
use crate::store::{Fence, MirroredStore, Op, Store};

#[derive(Debug, thiserror::Error)]
pub enum AdoptError {
    #[error(transparent)]
    DataDir(#[from] DataDirError),
    #[error("cannot read the node's metadata store: {0}")]
    Source(LedgerError),
    #[error("the node has never finished starting, so it has no metadata; use empty directories")]
    NothingToMove,
    #[error("cannot use ZooKeeper: {0}")]
    Target(#[from] LedgerError),
    #[error("ZooKeeper already holds cluster {0}; give zookeeper.connect an unused chroot")]
    Occupied(ClusterId),
    #[error("the node's metadata has already moved, and not to this ZooKeeper and chroot")]
    MovedElsewhere,
}

/// False if there was nothing left to do.
pub async fn adopt(dirs: &mut DataDirs, target: &dyn Store) -> Result<bool, AdoptError> {
    if dirs.home() == Home::ZooKeeper {
        let found = read_identity(target).await?.map(|found| found.cluster_id);
        let is_here = found == dirs.cluster_id();
        return is_here.then_some(false).ok_or(AdoptError::MovedElsewhere);
    }
    let source = MirroredStore::open(&dirs.metadata_copies());
    let source = source.map_err(|error| AdoptError::Source(error.into()))?;
    let identity = read_identity(&source).await.map_err(AdoptError::Source)?;
    let identity = identity.ok_or(AdoptError::NothingToMove)?;
    read(&source).await.map_err(AdoptError::Source)?;

    if dirs.home() == Home::Embedded {
        check_vacant(target).await?;
    }
    dirs.set_home(Home::Moving)?;
    let stored = ClusterNode::new(identity, true).found(target).await?;
    if stored.identity != identity {
        return Err(AdoptError::Occupied(stored.identity.cluster_id));
    }
    if stored.adopting {
        copy(&source, target, identity).await?;
    }
    dirs.set_home(Home::ZooKeeper)?;
    Ok(true)
}

/// A refusal at this point leaves the node able to start by itself.
async fn check_vacant(target: &dyn Store) -> Result<(), AdoptError> {
    if let Some(stored) = ClusterNode::read(target).await? {
        return Err(AdoptError::Occupied(stored.identity.cluster_id));
    }
    for path in PARENTS {
        if target.get(path).await.map_err(LedgerError::from)?.is_some() {
            return Err(LedgerError::Foreign(path.into()).into());
        }
    }
    Ok(())
}

async fn copy(from: &dyn Store, to: &dyn Store, identity: Identity) -> Result<(), LedgerError> {
    // This voids what an earlier attempt still has on its way.
    let fence = Fence::read(to).await?.advance(to, Vec::new()).await?;
    let (source, copied) = (read_nodes(from).await?, read_nodes(to).await?);
    let mut ops = Vec::new();
    for (nodes, copied) in source.into_iter().zip(copied) {
        let missing = nodes
            .into_iter()
            .filter(|(path, _)| !copied.contains_key(path));
        ops.extend(missing.map(|(path, node)| Op::Create {
            path,
            data: node.data,
        }));
    }
    ops.push(Op::Set {
        path: CLUSTER.into(),
        data: encode(&ClusterNode::new(identity, false)),
        version: 0,
    });
    Ok(fence.write(to, ops).await?)
}
