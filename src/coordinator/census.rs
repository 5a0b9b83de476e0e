//! Copies a shard's groups and their offsets for the metrics, a little in each turn.

use std::rc::Rc;

use futures::future::join_all;

use super::Coordinator;
use crate::group::Census;

const OFFSETS_PER_TURN: usize = 2048;
/// Finding a topic costs as much as copying this many offsets.
const TOPIC_WEIGHT: usize = 8;

impl Coordinator {
    /// Stops at `groups_max` groups, and leaves out the topics that come after `offsets_max`
    /// offsets. Partitions that are slow to load are left out too.
    pub async fn census(self: Rc<Self>, groups_max: usize, offsets_max: usize) -> Vec<Census> {
        let ids = self.groups.in_use().into_iter();
        let hosts = join_all(ids.map(|id| self.groups.host(id))).await;
        let (mut all, mut offsets, mut work) = (Vec::new(), 0, 0);
        for host in hosts.into_iter().flatten() {
            let room = groups_max - all.len();
            let groups: Vec<_> = host.with(|it| it.groups.census().take(room).collect());
            for mut group in groups {
                while offsets < offsets_max
                    && let Some(topic) = host.with(|it| it.groups.next_topic(&group))
                {
                    offsets += topic.offsets.len();
                    work += topic.offsets.len() + TOPIC_WEIGHT;
                    group.topics.push(topic);
                    if work >= OFFSETS_PER_TURN {
                        work = 0;
                        self.shard.io.yield_now().await;
                    }
                }
                all.push(group);
            }
        }
        all
    }
}
