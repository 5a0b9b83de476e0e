//! Writes that fail once another controller has taken over, in pieces that any store accepts.

use super::{Op, Store, StoreError, Version};

/// Its version is the controller epoch.
pub const EPOCH_PATH: &str = "/controller_epoch";

/// A quarter of the request size above which ZooKeeper drops the connection.
pub const MULTI_BYTES_MAX: usize = 256 << 10;

/// More than ZooKeeper's framing and ACL for one operation, with the longest chroot.
const OP_OVERHEAD_BYTES: usize = 64 + crate::config::CHROOT_BYTES_MAX;

/// The right to write, until someone advances it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fence {
    /// -1 before the first controller.
    epoch: Version,
}

impl Fence {
    /// The fence as it stands. Read it before whatever a fenced write will depend on.
    pub async fn read(store: &dyn Store) -> Result<Fence, StoreError> {
        let epoch = store.get(EPOCH_PATH).await?.map_or(-1, |node| node.version);
        Ok(Fence { epoch })
    }

    /// The controller epoch.
    pub fn epoch(self) -> i32 {
        self.epoch
    }

    /// Raises the epoch and applies `ops`, in one commit. After it, nothing sent under an earlier
    /// fence can take effect.
    pub async fn advance(self, store: &dyn Store, mut ops: Vec<Op>) -> Result<Fence, StoreError> {
        let (path, data, version) = (EPOCH_PATH.to_owned(), Vec::new(), self.epoch);
        ops.push(match version {
            -1 => Op::Create { path, data },
            _ => Op::Set {
                path,
                data,
                version,
            },
        });
        store.multi(ops).await?;
        Ok(Fence { epoch: version + 1 })
    }

    /// Applies `ops` in order, in as few commits as fit. A failure can leave any prefix applied,
    /// so the caller orders them to make each prefix valid.
    pub async fn write(self, store: &dyn Store, ops: Vec<Op>) -> Result<(), StoreError> {
        let mut ops = ops.into_iter().peekable();
        while let Some(first) = ops.next() {
            let check = self.check();
            let mut bytes = size(&check) + size(&first);
            let mut multi = vec![check, first];
            while let Some(op) = ops.next_if(|op| bytes + size(op) <= MULTI_BYTES_MAX) {
                bytes += size(&op);
                multi.push(op);
            }
            store.multi(multi).await?;
        }
        Ok(())
    }

    /// Fails as a write would, and changes nothing.
    pub async fn confirm(self, store: &dyn Store) -> Result<(), StoreError> {
        store.multi(vec![self.check()]).await
    }

    fn check(self) -> Op {
        Op::Check {
            path: EPOCH_PATH.to_owned(),
            // To ZooKeeper, -1 would mean any version.
            version: if self.epoch < 0 {
                Version::MAX
            } else {
                self.epoch
            },
        }
    }
}

fn size(op: &Op) -> usize {
    let data = match op {
        Op::Create { data, .. } | Op::CreateEphemeral { data, .. } | Op::Set { data, .. } => {
            data.len()
        }
        Op::Delete { .. } | Op::Check { .. } => 0,
    };
    OP_OVERHEAD_BYTES + op.path().len() + data
}
