//! One group's offsets that are in the log, in transactions that have not ended.
//!
//! Of two offsets for a partition the one later in the log wins, whichever is committed first.
//! Compaction picks the same one, so a replay agrees with what was served before it.

use std::collections::BTreeMap;

use super::limits::TOPIC_BYTES;
use super::record::{Change, Committed};
use crate::metadata::{TopicId, TopicName};

#[derive(Default)]
pub struct Staged {
    topics: BTreeMap<TopicName, StagedTopic>,
    /// By producer id: where it has staged offsets, and what each counts.
    producers: BTreeMap<i64, BTreeMap<(TopicName, i32), usize>>,
    bytes: usize,
}

/// Never empty.
struct StagedTopic {
    id: TopicId,
    /// Each producer's offset, in log order. `None` once a later one has been committed.
    partitions: BTreeMap<i32, Vec<(i64, Option<Committed>)>>,
}

impl Staged {
    pub fn stage(&mut self, producer_id: i64, change: &Change) {
        let Change::Offset {
            topic,
            partition,
            value: Some((id, committed)),
        } = change
        else {
            return;
        };
        self.forget_namesake(topic, *id);
        let staged = self.topics.entry(topic.clone()).or_insert(StagedTopic {
            id: *id,
            partitions: BTreeMap::new(),
        });
        let offsets = staged.partitions.entry(*partition).or_default();
        offsets.retain(|(producer, _)| *producer != producer_id);
        offsets.push((producer_id, Some(committed.clone())));

        let places = self.producers.entry(producer_id).or_default();
        self.bytes += if places.is_empty() { TOPIC_BYTES } else { 0 };
        // It is in both maps.
        let bytes = 2 * committed.size();
        self.bytes += bytes;
        self.bytes -= places
            .insert((topic.clone(), *partition), bytes)
            .unwrap_or(0);
    }

    /// A change outside any transaction overrules what was staged before it.
    pub fn overrule(&mut self, change: &Change) {
        let Change::Offset {
            topic,
            partition,
            value,
        } = change
        else {
            return;
        };
        if let Some((id, _)) = value {
            self.forget_namesake(topic, *id);
        }
        self.edit(topic, *partition, |_, offsets| match value {
            Some(_) => offsets.iter_mut().for_each(|(_, offset)| *offset = None),
            None => offsets.clear(),
        });
    }

    /// The changes that take effect as a producer's transaction ends.
    pub fn end(&mut self, producer_id: i64, is_commit: bool) -> Vec<Change> {
        let mut changes = Vec::new();
        let Some(places) = self.producers.remove(&producer_id) else {
            return changes;
        };
        self.bytes -= TOPIC_BYTES + places.values().sum::<usize>();
        for (topic, partition) in places.into_keys() {
            self.edit(&topic, partition, |id, offsets| {
                let place = offsets.iter().position(|it| it.0 == producer_id);
                if let Some(place) = place
                    && let (_, Some(committed)) = offsets.remove(place)
                    && is_commit
                {
                    offsets[..place].iter_mut().for_each(|it| it.1 = None);
                    changes.push(Change::Offset {
                        topic: topic.clone(),
                        partition,
                        value: Some((id, committed)),
                    });
                }
            });
        }
        changes
    }

    fn edit(
        &mut self,
        topic: &TopicName,
        partition: i32,
        edit: impl FnOnce(TopicId, &mut Vec<(i64, Option<Committed>)>),
    ) {
        if let Some(staged) = self.topics.get_mut(topic)
            && let Some(offsets) = staged.partitions.get_mut(&partition)
        {
            edit(staged.id, offsets);
            if offsets.is_empty() {
                staged.partitions.remove(&partition);
            }
            if staged.partitions.is_empty() {
                self.topics.remove(topic);
            }
        }
    }

    /// An earlier topic of this name was deleted, and its tombstones never reached the log.
    fn forget_namesake(&mut self, topic: &TopicName, id: TopicId) {
        if self.topics.get(topic).is_some_and(|it| it.id != id) {
            self.topics.remove(topic);
        }
    }

    pub fn has(&self, topic: &TopicName, partition: i32) -> bool {
        let staged = self.topics.get(topic);
        staged.is_some_and(|staged| staged.partitions.contains_key(&partition))
    }

    pub fn partitions(&self) -> impl Iterator<Item = (&TopicName, TopicId, i32)> {
        self.topics.iter().flat_map(|(name, staged)| {
            let indexes = staged.partitions.keys();
            indexes.map(move |index| (name, staged.id, *index))
        })
    }

    pub fn producer_ids(&self) -> impl Iterator<Item = i64> {
        self.producers.keys().copied()
    }

    pub fn is_empty(&self) -> bool {
        self.topics.is_empty()
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }
}
