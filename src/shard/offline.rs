//! Replicas whose logs have failed. Each takes no role, and tells the controller so.

use std::rc::Rc;
use std::time::Duration;

use rustc_hash::FxHashMap;

use super::{Partition, Shard};
use crate::metadata::{IsrIntent, IsrProposal, PartitionState};

const RESEND_INTERVAL: Duration = Duration::from_millis(500);

impl Shard {
    /// For when a data directory has failed.
    pub fn take_failed_dirs_offline(&self) {
        let mut partitions: Vec<_> = self.partitions.borrow().values().cloned().collect();
        partitions.retain(|partition| partition.log.dir_has_failed());
        partitions.iter().for_each(|it| it.log.take_offline());
    }

    pub fn offline_count(&self) -> usize {
        let partitions = self.partitions.borrow();
        partitions.values().filter(|it| it.log.is_offline()).count()
    }

    /// Holds a timer only while the controller has yet to record a failure.
    pub(super) async fn resign_offline(self: Rc<Self>) {
        let mut unrecorded = FxHashMap::default();
        loop {
            if unrecorded.is_empty() {
                self.failed.filled().await;
            }
            unrecorded.extend(self.failed.take().into_iter().map(|it| (it.id, it)));
            unrecorded.retain(|_, partition| self.resign(partition));
            if !unrecorded.is_empty() {
                self.io.sleep(RESEND_INTERVAL).await;
            }
        }
    }

    /// False once there is no need to.
    fn resign(&self, partition: &Partition) -> bool {
        let (id, routes) = (partition.id, self.route_table());
        if !partition.log.is_offline() {
            return false;
        }
        // Until this run of the broker is admitted, the state speaks of an earlier one.
        let route = routes
            .by_id(id.topic)
            .filter(|_| self.own_epoch().is_some());
        match route.and_then(|route| route.topic.partition(id.index)) {
            Some(state) if state.offline.contains(&self.config.node_id) => return false,
            Some(&PartitionState {
                leader_epoch,
                partition_epoch,
                ..
            }) => self.proposals.push(IsrProposal {
                id,
                leader_epoch,
                partition_epoch,
                intent: IsrIntent::Resign,
                isr: Vec::new(),
                joining: Vec::new(),
            }),
            None => {}
        }
        true
    }
}
