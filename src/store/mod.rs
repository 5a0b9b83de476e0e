//! Where the controller's decisions are kept: a tree of small versioned nodes, in ZooKeeper or,
//! for a single node, in a file in each data directory.

#[cfg(test)]
pub mod contract;
mod embedded;
mod fenced;
mod mirrored;
#[cfg(test)]
mod tests;
mod zookeeper;
mod zookeeper_access;

use futures::future::LocalBoxFuture;

pub use embedded::EmbeddedStore;
pub use fenced::{EPOCH_PATH, Fence, MULTI_BYTES_MAX};
pub use mirrored::MirroredStore;
pub use zookeeper::ZooKeeperStore;

/// Zero when a node is created, and one more after each `Set`.
pub type Version = i32;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct SessionId(pub i64);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Node {
    pub data: Vec<u8>,
    pub version: Version,
    /// Of an ephemeral node. It is ours only if this equals [`Store::session`].
    pub owner: Option<SessionId>,
}

/// A path starts with `/` and does not end with one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Op {
    /// The parent must exist, and must not be ephemeral.
    Create {
        path: String,
        data: Vec<u8>,
    },
    /// Like `Create`, but the node goes when the session that made it ends.
    CreateEphemeral {
        path: String,
        data: Vec<u8>,
    },
    Set {
        path: String,
        data: Vec<u8>,
        version: Version,
    },
    /// The node must have no children.
    Delete {
        path: String,
        version: Version,
    },
    Check {
        path: String,
        version: Version,
    },
}

impl Op {
    pub fn path(&self) -> &str {
        match self {
            Op::Create { path, .. }
            | Op::CreateEphemeral { path, .. }
            | Op::Set { path, .. }
            | Op::Delete { path, .. }
            | Op::Check { path, .. } => path,
        }
    }
}

/// A refusal names the path of the first operation that could not be applied.
#[derive(Clone, Debug, thiserror::Error, PartialEq, Eq)]
pub enum StoreError {
    /// For a creation, it is the parent that is missing.
    #[error("{0} or its parent does not exist")]
    NoNode(String),
    #[error("{0} already exists")]
    NodeExists(String),
    #[error("{0} was changed by another writer")]
    BadVersion(String),
    #[error("{0} has children")]
    NotEmpty(String),
    /// The outcome is unknown: a write may have happened, or may yet. Advancing the [`Fence`]
    /// voids it if it has not.
    #[error("{0}")]
    Failed(String),
}

/// Always resolves: a store that cannot be reached gives `Failed`, within a session timeout or two.
/// A write whose reply is dropped has an unknown outcome.
pub type Reply<T> = LocalBoxFuture<'static, Result<T, StoreError>>;

/// Resolves once, when what was read may have changed, or the session has ended. It is only a hint
/// to read again: it may come for no reason, and its holder also reads again on a timer.
pub type Watch = LocalBoxFuture<'static, ()>;

/// Nodes with their names, in order of name.
pub type Children = Vec<(String, Node)>;

/// A store opens a new session by itself whenever its last has ended.
pub trait Store {
    /// `None` between sessions. The store may learn late that its session has ended.
    fn session(&self) -> Option<SessionId>;

    fn get(&self, path: &str) -> Reply<Option<Node>>;

    /// Like `get`, with a watch for the node's creation, change or deletion.
    fn watch(&self, path: &str) -> Reply<(Option<Node>, Watch)>;

    /// The nodes directly under `path`; none if it does not exist. Not read at one instant.
    fn children(&self, path: &str) -> Reply<Children>;

    /// Like `children`, with a watch for one's creation or deletion. `path` must exist.
    fn watch_children(&self, path: &str) -> Reply<(Children, Watch)>;

    /// Applies all of `ops`, in order and durably, or none of them.
    fn multi(&self, ops: Vec<Op>) -> Reply<()>;

    /// Shuts the store's other users out of these nodes and all below them, if it has any users and
    /// is set to.
    fn make_private(&self, _roots: Vec<String>) -> Reply<()> {
        Box::pin(async { Ok(()) })
    }

    /// Ends the session for good, which removes its ephemeral nodes. Later calls fail.
    fn close(&self) -> LocalBoxFuture<'static, ()>;
}
