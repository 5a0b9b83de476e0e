//! Where the controller's decisions are kept: a tree of small versioned nodes, shaped like
//! ZooKeeper's. Calls block, so only the control thread makes them.

mod embedded;
mod fenced;
#[cfg(test)]
mod tests;

pub use embedded::EmbeddedStore;
pub use fenced::{Fence, MULTI_BYTES_MAX};

/// Zero when a node is created, and one more after each `Set`.
pub type Version = i32;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Node {
    pub data: Vec<u8>,
    pub version: Version,
}

/// A path starts with `/` and does not end with one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Op {
    /// The parent must exist.
    Create {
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

#[derive(Clone, Debug, thiserror::Error, PartialEq, Eq)]
pub enum StoreError {
    #[error("{0} does not exist")]
    NoNode(String),
    #[error("{0} already exists")]
    NodeExists(String),
    #[error("{0} was changed by another writer")]
    BadVersion(String),
    #[error("{0} has children")]
    NotEmpty(String),
    /// The only error after which a write may have happened. A later read tells.
    #[error("{0}")]
    Failed(String),
}

pub trait Store: Send {
    fn get(&mut self, path: &str) -> Result<Option<Node>, StoreError>;

    /// The nodes directly under `path`, in order of name. None if `path` does not exist.
    fn children(&mut self, path: &str) -> Result<Vec<(String, Node)>, StoreError>;

    /// Applies all of `ops`, in order and durably, or none of them.
    fn multi(&mut self, ops: &[Op]) -> Result<(), StoreError>;
}
