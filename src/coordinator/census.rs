//! Copies a shard's groups and their offsets for the metrics, a little in each turn.

use std::rc::Rc;

use futures::future::join_all;

use super::Coordinator;
use crate::group::Census;

const OFFSETS_PER_TURN: usize = 2048;
/// Copying a group, or finding a topic, costs as much as copying this many offsets.
const ENTRY_WEIGHT: usize = 8;

impl Coordinator {
    /// Stops at `groups_max` groups, leaves out the topics that come after `offsets_max` offsets,
    /// and tells whether either has cut anything. Partitions that are slow to load are left out.
    pub async fn census(
        self: Rc<Self>,
        groups_max: usize,
        offsets_max: usize,
    ) -> (Vec<Census>, bool) {
        let ids = self.groups.in_use().into_iter();
        let hosts = join_all(ids.map(|id| self.groups.host(id))).await;
        let (mut all, mut is_cut, mut offsets, mut work) = (Vec::new(), false, 0, 0);
        let mut spend = async |amount: usize| {
            work += amount;
            if work >= OFFSETS_PER_TURN {
                work = 0;
                self.shard.io.yield_now().await;
            }
        };
        for host in hosts.into_iter().flatten() {
            let room = groups_max - all.len();
            let groups: Vec<_> = host.with(|it| it.groups.census().take(room + 1).collect());
            is_cut |= groups.len() > room;
            for mut group in groups.into_iter().take(room) {
                spend(ENTRY_WEIGHT).await;
                while !(is_cut && offsets >= offsets_max)
                    && let Some(topic) = host.with(|it| it.groups.next_topic(&group))
                {
                    spend(topic.offsets.len() + ENTRY_WEIGHT).await;
                    if offsets >= offsets_max {
                        is_cut = true;
                        break;
                    }
                    offsets += topic.offsets.len();
                    group.topics.push(topic);
                }
                all.push(group);
            }
        }
        (all, is_cut)
    }
}
