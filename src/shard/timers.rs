//! The shard's periodic work, and its last: leaders' ticks, retention, checkpoints, compaction, and
//! closing the logs.

use std::rc::Rc;
use std::time::Duration;

use futures::{StreamExt, stream};

use super::{Partition, Shard};
use crate::replica::TICK;

/// Partitions that a periodic pass looks at before it lets the data path run.
const PARTITIONS_PER_STEP: usize = 256;
/// Logs that are closed at once. The file system commits their syncs together.
const CLOSING_AT_ONCE: usize = 64;
/// Even with `log.cleaner.backoff.ms=0`, an idle shard must not spin.
const CLEANER_BACKOFF_MIN: Duration = Duration::from_millis(10);

impl Shard {
    pub fn start_timers(self: &Rc<Self>) {
        let expiration_ms = self.config.producer_id_expiration.as_millis() as i64;
        let io = self.io.clone();
        self.every(
            self.config.retention_check_interval,
            async move |partition| {
                partition.log.apply_retention(io.wall_ms() - expiration_ms);
                partition.refusals.borrow_mut().expire(io.wall_ms());
            },
        );
        // One log at a time, so that write-back never arrives as a stall.
        self.every(self.config.checkpoint_interval, async |partition| {
            partition.log.checkpoint_if_grown().await
        });
        self.io.spawn_background(self.clone().thin_out_producers());
        if self.config.cleaner.is_enabled {
            self.io.spawn_background(self.clone().compact_logs());
        }
    }

    /// One log at a time, the dirtiest first, so that the shard has one key map at most.
    async fn compact_logs(self: Rc<Self>) {
        let config = &self.config.cleaner;
        loop {
            self.io.sleep(config.backoff.max(CLEANER_BACKOFF_MIN)).await;
            let mut due = Vec::new();
            for step in self.partition_ids().chunks(PARTITIONS_PER_STEP) {
                for partition in step.iter().filter_map(|id| self.partition(*id)) {
                    let need = partition.log.need_for_compaction().await;
                    due.extend(need.map(|need| (need, partition.id)));
                }
                self.io.yield_now().await;
            }
            due.sort_by(|left, right| right.0.total_cmp(&left.0));
            for partition in due.into_iter().filter_map(|(_, id)| self.partition(id)) {
                partition.log.compact(config.map_bytes).await;
            }
        }
    }

    /// Holds a timer only while some leader has something outstanding.
    pub(super) async fn tick_leaders(self: Rc<Self>) {
        loop {
            self.ticking.filled().await;
            self.io.sleep(TICK).await;
            for step in self.ticking.take().chunks(PARTITIONS_PER_STEP) {
                step.iter().for_each(Partition::on_tick);
                self.io.yield_now().await;
            }
        }
    }

    fn every(self: &Rc<Self>, interval: Duration, visit: impl AsyncFn(&Partition) + 'static) {
        let shard = self.clone();
        self.io.spawn_background(async move {
            loop {
                shard.io.sleep(interval).await;
                for step in shard.partition_ids().chunks(PARTITIONS_PER_STEP) {
                    for partition in step.iter().filter_map(|id| shard.partition(*id)) {
                        visit(&partition).await;
                    }
                    shard.io.yield_now().await;
                }
            }
        });
    }

    /// Refuses appends and makes every online log whole on the disk. Counts those that could not be.
    pub async fn close_logs(&self) -> usize {
        self.storage.refuse_appends();
        let partitions = self
            .partition_ids()
            .into_iter()
            .filter_map(|id| self.partition(id))
            .filter(|partition| !partition.log.is_offline());
        let closing = stream::iter(partitions).map(async |partition| partition.log.close().await);
        closing
            .buffer_unordered(CLOSING_AT_ONCE)
            .fold(0, async |failed, closed| failed + usize::from(!closed))
            .await
    }
}
