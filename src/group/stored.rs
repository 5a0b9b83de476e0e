//! One group's offsets and last classic generation. Only applying a record changes it, live or in replay.

use std::collections::BTreeMap;
use std::rc::Rc;

use super::limits::TOPIC_BYTES;
use super::record::{Change, Committed, GroupMetadata};
use crate::metadata::{Topic, TopicId, TopicName};

#[derive(Debug, Default, PartialEq)]
pub struct Stored {
    metadata: Option<Rc<GroupMetadata>>,
    topics: BTreeMap<TopicName, TopicOffsets>,
    bytes: usize,
}

/// Never empty. The log's keys hold a topic's name, and the id says which topic of that name.
#[derive(Debug, PartialEq)]
pub struct TopicOffsets {
    pub id: TopicId,
    pub partitions: BTreeMap<i32, Committed>,
}

/// How a change altered the set of topics that a group has offsets for.
#[derive(Default)]
pub struct TopicsDelta {
    pub added: Option<TopicId>,
    pub removed: Option<TopicId>,
}

impl Stored {
    pub fn apply(&mut self, change: &Change) -> TopicsDelta {
        match change {
            Change::Offset {
                topic,
                partition,
                value: Some((id, committed)),
            } => self.put_offset(topic, *id, *partition, committed),
            Change::Offset {
                topic,
                partition,
                value: None,
            } => self.remove_offset(topic, *partition),
            Change::Metadata(metadata) => {
                self.bytes -= self.metadata.as_deref().map_or(0, GroupMetadata::size);
                self.bytes += metadata.as_deref().map_or(0, GroupMetadata::size);
                self.metadata.clone_from(metadata);
                TopicsDelta::default()
            }
            // The live group is ahead of these.
            Change::Consumer(..) => TopicsDelta::default(),
        }
    }

    fn put_offset(
        &mut self,
        topic: &TopicName,
        id: TopicId,
        partition: i32,
        committed: &Committed,
    ) -> TopicsDelta {
        let mut delta = TopicsDelta::default();
        // Most commits only move an offset. That needs no count of references, which is atomic.
        if let Some(offsets) = self.topics.get_mut(topic).filter(|it| it.id == id)
            && let Some(old) = offsets.partitions.get_mut(&partition)
        {
            self.bytes = self.bytes + committed.size() - old.size();
            old.clone_from(committed);
            return delta;
        }
        let offsets = self.topics.entry(topic.clone()).or_insert_with(|| {
            self.bytes += TOPIC_BYTES;
            delta.added = Some(id);
            TopicOffsets {
                id,
                partitions: BTreeMap::new(),
            }
        });
        if offsets.id != id {
            // The earlier topic of this name was deleted, and its tombstones never reached the log.
            self.bytes -= offsets
                .partitions
                .values()
                .map(Committed::size)
                .sum::<usize>();
            delta = TopicsDelta {
                added: Some(id),
                removed: Some(offsets.id),
            };
            *offsets = TopicOffsets {
                id,
                partitions: BTreeMap::new(),
            };
        }
        self.bytes += committed.size();
        offsets.partitions.insert(partition, committed.clone());
        delta
    }

    fn remove_offset(&mut self, topic: &TopicName, partition: i32) -> TopicsDelta {
        let mut delta = TopicsDelta::default();
        if let Some(offsets) = self.topics.get_mut(topic)
            && let Some(old) = offsets.partitions.remove(&partition)
        {
            self.bytes -= old.size();
            if offsets.partitions.is_empty() {
                delta.removed = Some(offsets.id);
                self.bytes -= TOPIC_BYTES;
                self.topics.remove(topic);
            }
        }
        delta
    }

    pub fn metadata(&self) -> Option<&Rc<GroupMetadata>> {
        self.metadata.as_ref()
    }

    pub fn topics(&self) -> &BTreeMap<TopicName, TopicOffsets> {
        &self.topics
    }

    pub fn all_offsets(&self) -> impl Iterator<Item = (&TopicName, i32, &Committed)> {
        self.topics.iter().flat_map(|(name, offsets)| {
            let partitions = offsets.partitions.iter();
            partitions.map(move |(index, committed)| (name, *index, committed))
        })
    }

    /// The offsets committed for this very topic, and not for an earlier one of its name.
    pub fn offsets(&self, topic: &Topic) -> Option<&BTreeMap<i32, Committed>> {
        let offsets = self.topics.get(&topic.name)?;
        (offsets.id == topic.id).then_some(&offsets.partitions)
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }
}
