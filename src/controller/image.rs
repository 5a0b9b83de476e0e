//! The cluster's durable state, and the records that alone change it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::metadata::{Topic, TopicId, TopicName};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Record {
    /// A new topic, or the new state of one that exists.
    Topic(Arc<Topic>),
    /// The name is free at once. The record stays until the data is gone, because brokers
    /// remove data only when a record says so.
    TopicDeleted(TopicId),
    /// No broker holds the deleted topic's data any more.
    TopicForgotten(TopicId),
    /// Every producer id below `next` may be in use.
    ProducerIds { next: i64 },
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Image {
    topics: BTreeMap<TopicId, Arc<Topic>>,
    /// No two topics collide, so this is also the index by name.
    by_collision_key: BTreeMap<String, TopicId>,
    deleted: BTreeSet<TopicId>,
    partition_count: usize,
    next_producer_id: i64,
}

impl Image {
    /// The same call serves a fresh decision and one read back from the store.
    pub fn apply(&mut self, record: &Record) {
        match record {
            Record::Topic(topic) => {
                self.remove(topic.id);
                self.partition_count += topic.partitions.len();
                self.by_collision_key
                    .insert(topic.name.collision_key(), topic.id);
                self.topics.insert(topic.id, topic.clone());
            }
            Record::TopicDeleted(id) => {
                self.remove(*id);
                self.deleted.insert(*id);
            }
            Record::TopicForgotten(id) => {
                self.deleted.remove(id);
            }
            Record::ProducerIds { next } => self.next_producer_id = *next,
        }
    }

    fn remove(&mut self, id: TopicId) {
        if let Some(topic) = self.topics.remove(&id) {
            self.partition_count -= topic.partitions.len();
            self.by_collision_key.remove(&topic.name.collision_key());
        }
    }

    pub fn topics(&self) -> impl Iterator<Item = &Arc<Topic>> {
        self.topics.values()
    }

    pub fn topic(&self, id: TopicId) -> Option<&Arc<Topic>> {
        self.topics.get(&id)
    }

    pub fn topic_named(&self, name: &str) -> Option<&Arc<Topic>> {
        let topic = self.colliding(&TopicName::new(name).ok()?)?;
        (topic.name.as_str() == name).then_some(topic)
    }

    /// The topic with this name, or with one that differs from it only in '.' and '_'.
    pub(super) fn colliding(&self, name: &TopicName) -> Option<&Arc<Topic>> {
        self.topic(*self.by_collision_key.get(&name.collision_key())?)
    }

    /// Deleted topics whose data may still be on disk.
    pub fn deleted(&self) -> impl Iterator<Item = TopicId> {
        self.deleted.iter().copied()
    }

    pub(super) fn partition_count(&self) -> usize {
        self.partition_count
    }

    pub(super) fn next_producer_id(&self) -> i64 {
        self.next_producer_id
    }
}
