//! Deletes topics, and keeps the mark of each until the brokers that held it have removed it.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::{Controller, Deletion, Record, TopicError, TopicResult, TopicSummary};
use crate::metadata::{BrokerId, TopicId};

/// Marks that wait for brokers that are down. Past this the oldest are forgotten, and such a
/// broker sets those logs aside in place of removing them.
pub const DELETION_MARKS_MAX: usize = 50_000;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum TopicRef {
    Name(String),
    Id(TopicId),
}

impl Controller {
    /// One result for each of `topics`, in order.
    pub(super) fn delete_topics(&mut self, topics: &[TopicRef]) -> Vec<TopicResult> {
        let mut ids = BTreeSet::new();
        let mut check = |wanted: &TopicRef| {
            let topic = match wanted {
                TopicRef::Name(name) => self
                    .image
                    .topic_named(name)
                    .ok_or(TopicError::UnknownName)?,
                TopicRef::Id(id) => self.image.topic(*id).ok_or(TopicError::UnknownId)?,
            };
            if self.config.internal_topic(&topic.name).is_some() {
                return Err(TopicError::Protected(topic.name.clone()));
            }
            if !ids.insert(topic.id) {
                return Err(TopicError::AlreadySupplied);
            }
            Ok(TopicSummary::of(topic))
        };
        let results = topics
            .iter()
            .map(|topic| check(topic).map_err(Into::into))
            .collect();
        for id in ids {
            self.delete(id);
        }
        results
    }

    fn delete(&mut self, id: TopicId) {
        let topic = self.image.topic(id).expect("it was just found");
        for partition in topic.partition_ids() {
            self.moves.remove(&partition);
            self.recoveries.remove(&partition);
        }
        let replicas = topic.partitions.iter().flat_map(|state| &state.replicas);
        let holders: BTreeSet<BrokerId> = replicas.copied().collect();
        let latest = self.image.deletions().next_back();
        let sequence = latest.map_or(0, |(_, deletion)| deletion.sequence + 1);
        self.holders.insert(id, holders.clone());
        self.record(Record::TopicDeleted(id, Deletion { sequence, holders }));
        if self.holders.len() > DELETION_MARKS_MAX {
            let (oldest, _) = self.image.deletions().next().expect("there are many");
            self.forget(oldest);
        }
    }

    /// `broker` holds no data of these deleted topics.
    pub fn deletions_applied(&mut self, broker: BrokerId, topics: &[TopicId]) {
        for &id in topics {
            if let Some(holders) = self.holders.get_mut(&id) {
                holders.remove(&broker);
                if holders.is_empty() {
                    self.forget(id);
                }
            }
        }
    }

    fn forget(&mut self, id: TopicId) {
        self.holders.remove(&id);
        self.record(Record::TopicForgotten(id));
    }
}
