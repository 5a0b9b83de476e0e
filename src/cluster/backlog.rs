//! Bounds the memory held by commands that are waiting for the control thread, and by their replies.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use crate::controller::{NewTopic, PARTITIONS_PER_REQUEST_MAX, TopicRef};

/// Once this much is held, commands about topics are refused with `ClusterError::Busy`.
pub const BACKLOG_BYTES_MAX: usize = 64 << 20;

/// About what one topic, partition or setting takes, besides its text.
const ITEM_BYTES: usize = 128;

#[derive(Clone, Default)]
pub(super) struct Backlog(Arc<AtomicUsize>);

/// Given back when dropped.
pub(super) struct Charge {
    backlog: Backlog,
    bytes: usize,
}

impl Backlog {
    /// The last command admitted may overshoot, so that none is too large ever to run.
    pub fn admit(&self, bytes: usize) -> Option<Charge> {
        let held = self.0.fetch_add(bytes, Ordering::Relaxed);
        let charge = Charge {
            backlog: self.clone(),
            bytes,
        };
        (held < BACKLOG_BYTES_MAX || bytes == 0).then_some(charge)
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.backlog.0.fetch_sub(self.bytes, Ordering::Relaxed);
    }
}

/// Counts the partitions to be made too: a request of a few bytes can ask for thousands.
pub(super) fn creation_bytes(topics: &[NewTopic], default_partitions: i32) -> usize {
    let (mut bytes, mut partitions) = (0, 0);
    for topic in topics {
        partitions += topic.partitions.unwrap_or(default_partitions).max(0) as usize;
        bytes += ITEM_BYTES + topic.name.len();
        for (_, replicas) in &topic.assignments {
            bytes += ITEM_BYTES + size_of_val(&replicas[..]);
        }
        for (key, value) in &topic.settings {
            bytes += ITEM_BYTES + key.len() + value.as_ref().map_or(0, String::len);
        }
    }
    bytes + ITEM_BYTES * partitions.min(PARTITIONS_PER_REQUEST_MAX)
}

pub(super) fn deletion_bytes(topics: &[TopicRef]) -> usize {
    let bytes = |topic: &TopicRef| match topic {
        TopicRef::Name(name) => ITEM_BYTES + name.len(),
        TopicRef::Id(_) => ITEM_BYTES,
    };
    topics.iter().map(bytes).sum()
}
