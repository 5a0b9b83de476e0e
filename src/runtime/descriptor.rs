//! Open files and sockets. The last close of a deleted file frees its blocks, which can take long,
//! so on a shard the closing is left to the ring.

use std::cell::RefCell;
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::Arc;

use crate::io::{Descriptor, Handle};

thread_local! {
    /// `None` on a thread that has no ring.
    static DROPPED: RefCell<Option<Vec<OwnedFd>>> = const { RefCell::new(None) };
}

#[derive(Debug)]
struct Owned(Option<OwnedFd>);

impl Descriptor for Owned {
    fn raw(&self) -> i32 {
        self.0.as_ref().expect("open until dropped").as_raw_fd()
    }
}

impl Drop for Owned {
    fn drop(&mut self) {
        DROPPED.with_borrow_mut(|dropped| {
            if let Some(dropped) = dropped {
                dropped.extend(self.0.take());
            }
        });
    }
}

pub fn adopt(descriptor: OwnedFd) -> Handle {
    Arc::new(Owned(Some(descriptor)))
}

/// The descriptors dropped on this thread since the last call, for its ring to close.
pub(super) fn take_dropped() -> Vec<OwnedFd> {
    DROPPED.replace(Some(Vec::new())).unwrap_or_default()
}
