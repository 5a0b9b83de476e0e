//! Removes the offsets of a deleted topic. They are hidden from the moment that its id is gone.

use std::collections::{BTreeMap, BTreeSet};

use super::{Groups, Key};
use crate::group::record::Change;
use crate::group::step::Then;
use crate::group::{Effects, Input};
use crate::metadata::{TopicId, TopicName};

impl Groups {
    /// Call it before any request can name a new topic of the same name: tombstones go by name,
    /// and so must precede that topic's offsets in the log.
    pub fn on_topic_deleted(&mut self, input: Input<'_>, topic: TopicId, out: &mut Effects) {
        let mut doomed: BTreeMap<Key, (TopicName, BTreeSet<i32>)> = BTreeMap::new();
        for ((_, key), name) in self.committers.range((topic, Key::MIN)..=(topic, Key::MAX)) {
            let partitions = self.groups[*key].stored.topics()[name].partitions.keys();
            doomed.insert(*key, (name.clone(), partitions.copied().collect()));
        }
        let mut doom = |key: Key, name: &TopicName, index: i32| {
            let entry = doomed
                .entry(key)
                .or_insert_with(|| (name.clone(), BTreeSet::new()));
            entry.1.insert(index);
        };
        for key in self.staging() {
            let staged = self.groups[key].staged.partitions();
            for (name, _, index) in staged.filter(|(_, id, _)| *id == topic) {
                doom(key, name, index);
            }
        }
        for write in self.writes() {
            for change in write.changes.iter() {
                if let Some((name, id)) = change.committed()
                    && id.topic == topic
                {
                    doom(write.key, name, id.index);
                }
            }
        }
        for (key, (name, partitions)) in doomed {
            let tombstone = |partition| Change::offset_tombstone(&name, partition);
            let tombstones = partitions.into_iter().map(tombstone).collect();
            self.step(key, input, out, |_, step| {
                step.write(tombstones, Then::Discard)
            });
        }
    }
}
