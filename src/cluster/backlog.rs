//! Bounds the requests that wait for the controller, and the memory that they and their replies hold.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// A broker's unanswered commands. More are refused with `ClusterError::Busy`.
pub const COMMANDS_QUEUED_MAX: usize = 4096;
/// Once this much is held, commands about topics are refused in the same way.
pub const BACKLOG_BYTES_MAX: usize = 64 << 20;

#[derive(Default)]
struct Held {
    count: AtomicUsize,
    bytes: AtomicUsize,
}

#[derive(Clone, Default)]
pub(super) struct Backlog(Arc<Held>);

/// Given back when dropped.
pub(super) struct Charge {
    backlog: Backlog,
    bytes: usize,
}

impl Backlog {
    /// The last request admitted may overshoot, so that none is too large ever to run.
    pub fn admit(&self, bytes: usize) -> Option<Charge> {
        let count = self.0.count.fetch_add(1, Relaxed);
        let held = self.0.bytes.fetch_add(bytes, Relaxed);
        let charge = Charge {
            backlog: self.clone(),
            bytes,
        };
        (count < COMMANDS_QUEUED_MAX && (held < BACKLOG_BYTES_MAX || bytes == 0)).then_some(charge)
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.backlog.0.count.fetch_sub(1, Relaxed);
        self.backlog.0.bytes.fetch_sub(self.bytes, Relaxed);
    }
}
