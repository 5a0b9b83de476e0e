//! Makes room for new producers by forgetting idle ones before their time.

use std::rc::Rc;
use std::time::Duration;

use super::Shard;
use crate::log::SHARD_PRODUCERS_MAX;
use crate::replica::{PRODUCERS_ASSURED, PRODUCERS_MAX};

/// The longest idle go first. Clients give a batch up after 2 to 5 minutes, unless told otherwise.
const IDLE_MINUTES: [i64; 4] = [360, 60, 15, 5];
const PAUSE: Duration = Duration::from_secs(10);

impl Shard {
    pub(super) async fn thin_out_producers(self: Rc<Self>) {
        loop {
            self.storage.crowd.until_pressed().await;
            let mut count = self.forget_idle(0, usize::MAX).await;
            for minutes in IDLE_MINUTES {
                let spared = match count > SHARD_PRODUCERS_MAX / 4 * 3 {
                    true => PRODUCERS_ASSURED,
                    false => PRODUCERS_MAX / 4 * 3,
                };
                let before_ms = self.io.wall_ms() - minutes * 60_000;
                count = self.forget_idle(before_ms, spared).await;
            }
            self.storage.crowd.recount(count);
            self.io.sleep(PAUSE).await;
        }
    }

    /// In the logs that have more than `spared` producers. Counts those that are left in all.
    async fn forget_idle(&self, before_ms: i64, spared: usize) -> usize {
        const WORK_PER_TURN: usize = 1024;
        let (mut count, mut work) = (0, 0);
        for partition in (self.partition_ids().into_iter()).filter_map(|id| self.partition(id)) {
            let (log, had) = (&partition.log, partition.log.producers().len());
            if had > spared {
                log.expire_producers(before_ms);
                work += had;
            }
            count += log.producers().len();
            work += 1;
            if work >= WORK_PER_TURN {
                work = 0;
                self.io.yield_now().await;
            }
        }
        count
    }
}
