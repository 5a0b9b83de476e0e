//! Writes that fail once another controller has taken over, in pieces that any store accepts.

use super::{Op, Store, StoreError, Version};

/// Its version is the controller epoch.
const EPOCH_PATH: &str = "/controller_epoch";

/// A quarter of the request size above which ZooKeeper drops the connection.
pub const MULTI_BYTES_MAX: usize = 256 << 10;

/// More than ZooKeeper's framing and ACL for one operation.
const OP_OVERHEAD_BYTES: usize = 64;

/// The right to write, held until someone claims a later one.
pub struct Fence {
    epoch: Version,
}

impl Fence {
    pub fn claim(store: &mut dyn Store) -> Result<Fence, StoreError> {
        let (path, data) = (EPOCH_PATH.to_owned(), Vec::new());
        let (op, epoch) = match store.get(EPOCH_PATH)? {
            Some(node) => (
                Op::Set {
                    path,
                    data,
                    version: node.version,
                },
                node.version + 1,
            ),
            None => (Op::Create { path, data }, 0),
        };
        store.multi(&[op])?;
        Ok(Fence { epoch })
    }

    /// Applies `ops` in order, in as few commits as fit. A failure can leave any prefix applied,
    /// so the caller orders them to make each prefix valid.
    pub fn write(&self, store: &mut dyn Store, ops: Vec<Op>) -> Result<(), StoreError> {
        let mut ops = ops.into_iter().peekable();
        while let Some(first) = ops.next() {
            let check = Op::Check {
                path: EPOCH_PATH.to_owned(),
                version: self.epoch,
            };
            let mut bytes = size(&check) + size(&first);
            let mut multi = vec![check, first];
            while let Some(op) = ops.next_if(|op| bytes + size(op) <= MULTI_BYTES_MAX) {
                bytes += size(&op);
                multi.push(op);
            }
            store.multi(&multi)?;
        }
        Ok(())
    }
}

fn size(op: &Op) -> usize {
    OP_OVERHEAD_BYTES
        + match op {
            Op::Create { path, data } | Op::Set { path, data, .. } => path.len() + data.len(),
            Op::Delete { path, .. } | Op::Check { path, .. } => path.len(),
        }
}
