//! The cluster's durable state, and the records that alone change it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::settings::size;
use crate::metadata::{
    Acl, Acls, BrokerId, BrokerInfo, BrokerStatus, Overrides, PartitionId, PartitionState, Quota,
    QuotaEntity, Scope, ScramUser, StoredSettings, Topic, TopicId, TopicName,
};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Record {
    /// A new topic, or the whole of one that has grown.
    #[serde(serialize_with = "write_topic", deserialize_with = "read_topic")]
    Topic(Arc<Topic>),
    /// These may be stored in any order among themselves, but not moved across a `Broker`.
    Partition(PartitionId, PartitionState),
    Broker(BrokerInfo),
    /// All of the topic's own settings.
    TopicSettings(TopicId, Overrides),
    /// All of the scope's settings.
    Settings(Scope, Overrides),
    Acl(Arc<Acl>),
    AclDeleted(Arc<Acl>),
    /// All that is kept of the user with this name.
    ScramUser(String, ScramUser),
    /// All of the entity's limits.
    Quota(QuotaEntity, Quota),
    /// The name is free at once. The record stays until the data is gone, because brokers
    /// remove data only when a record says so.
    TopicDeleted(TopicId, Deletion),
    /// The mark of deletion is no longer needed.
    TopicForgotten(TopicId),
    /// Every producer id below `next` may be in use.
    ProducerIds {
        next: i64,
    },
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Deletion {
    /// Higher than that of every earlier mark that is still kept.
    pub sequence: u64,
    /// The brokers that had replicas.
    pub holders: BTreeSet<BrokerId>,
}

fn write_topic<S: Serializer>(topic: &Arc<Topic>, serializer: S) -> Result<S::Ok, S::Error> {
    Topic::serialize(topic, serializer)
}

fn read_topic<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Arc<Topic>, D::Error> {
    Topic::deserialize(deserializer).map(Arc::new)
}

impl Record {
    /// The topic that this creates, changes or deletes.
    pub fn topic_id(&self) -> Option<TopicId> {
        match self {
            Record::Topic(topic) => Some(topic.id),
            Record::Partition(id, _) => Some(id.topic),
            Record::TopicSettings(id, _) | Record::TopicDeleted(id, _) => Some(*id),
            Record::Broker(_)
            | Record::Settings(..)
            | Record::Acl(_)
            | Record::AclDeleted(_)
            | Record::ScramUser(..)
            | Record::Quota(..)
            | Record::TopicForgotten(_)
            | Record::ProducerIds { .. } => None,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Image {
    brokers: BTreeMap<BrokerId, BrokerInfo>,
    topics: BTreeMap<TopicId, Arc<Topic>>,
    /// No two topics collide, so this is also the index by name.
    by_collision_key: BTreeMap<String, TopicId>,
    deleted: BTreeMap<TopicId, Deletion>,
    deleted_by_age: BTreeSet<(u64, TopicId)>,
    partition_count: usize,
    topic_settings_bytes: usize,
    settings: Arc<StoredSettings>,
    next_producer_id: i64,
}

impl Image {
    /// The same call serves a fresh decision and one read back from the store.
    pub fn apply(&mut self, record: &Record) {
        match record {
            Record::Topic(topic) => {
                self.remove(topic.id);
                self.partition_count += topic.partitions.len();
                self.topic_settings_bytes += size(&topic.overrides);
                self.by_collision_key
                    .insert(topic.name.collision_key(), topic.id);
                self.topics.insert(topic.id, topic.clone());
            }
            Record::Partition(id, state) => {
                // Only the first change after a topic was shared copies it.
                let topic = self.topics.get_mut(&id.topic).map(Arc::make_mut);
                if let Some(old) = topic.and_then(|it| it.partitions.get_mut(id.index as usize)) {
                    old.clone_from(state);
                }
            }
            Record::Broker(broker) => {
                self.brokers.insert(broker.id, broker.clone());
            }
            Record::TopicSettings(id, overrides) => {
                if let Some(topic) = self.topics.get_mut(id).map(Arc::make_mut) {
                    self.topic_settings_bytes += size(overrides);
                    self.topic_settings_bytes -= size(&topic.overrides);
                    topic.overrides.clone_from(overrides);
                }
            }
            Record::Settings(scope, overrides) => {
                Arc::make_mut(&mut self.settings).set(scope.clone(), overrides.clone());
            }
            Record::Acl(acl) => self.acls_mut().insert(acl),
            Record::AclDeleted(acl) => self.acls_mut().remove(acl),
            Record::ScramUser(name, user) => {
                let users = Arc::make_mut(&mut Arc::make_mut(&mut self.settings).users);
                match user.is_empty() {
                    true => users.remove(name.as_str()),
                    false => users.insert(name.as_str().into(), user.clone().into()),
                };
            }
            Record::Quota(entity, quota) => {
                let quotas = Arc::make_mut(&mut Arc::make_mut(&mut self.settings).quotas);
                quotas.set(entity.clone(), quota.clone());
            }
            Record::TopicDeleted(id, deletion) => {
                self.remove(*id);
                self.deleted.insert(*id, deletion.clone());
                self.deleted_by_age.insert((deletion.sequence, *id));
            }
            Record::TopicForgotten(id) => {
                if let Some(deletion) = self.deleted.remove(id) {
                    self.deleted_by_age.remove(&(deletion.sequence, *id));
                }
            }
            Record::ProducerIds { next } => self.next_producer_id = *next,
        }
    }

    fn acls_mut(&mut self) -> &mut Acls {
        Arc::make_mut(&mut Arc::make_mut(&mut self.settings).acls)
    }

    fn remove(&mut self, id: TopicId) {
        if let Some(topic) = self.topics.remove(&id) {
            self.partition_count -= topic.partitions.len();
            self.topic_settings_bytes -= size(&topic.overrides);
            self.by_collision_key.remove(&topic.name.collision_key());
        }
    }

    /// Applied to an empty image, these give this one.
    pub fn records(&self) -> Vec<Record> {
        let next = self.next_producer_id;
        let mut records = vec![Record::ProducerIds { next }];
        let mark =
            |(id, deletion): (TopicId, &Deletion)| Record::TopicDeleted(id, deletion.clone());
        records.extend(self.deletions().map(mark));
        let settings = self.settings.all();
        records.extend(settings.map(|(scope, own)| Record::Settings(scope, own.clone())));
        records.extend(self.settings.acls.all().cloned().map(Record::Acl));
        let (users, quotas) = (self.settings.users.iter(), self.settings.quotas.all());
        records.extend(users.map(|(name, it)| Record::ScramUser(name.to_string(), (**it).clone())));
        records.extend(quotas.map(|(entity, own)| Record::Quota(entity.clone(), own.clone())));
        records.extend(self.topics().cloned().map(Record::Topic));
        records.extend(self.brokers.values().cloned().map(Record::Broker));
        records
    }

    /// Every broker that has ever registered.
    pub fn brokers(&self) -> &BTreeMap<BrokerId, BrokerInfo> {
        &self.brokers
    }

    pub fn settings(&self) -> &Arc<StoredSettings> {
        &self.settings
    }

    pub(super) fn is_live(&self, id: BrokerId) -> bool {
        let broker = self.brokers.get(&id);
        broker.is_some_and(|broker| broker.status == BrokerStatus::Live)
    }

    /// Whether `broker` still leads a partition that is about to move.
    pub fn is_handing_over(&self, broker: BrokerId) -> bool {
        self.partitions()
            .any(|(_, state)| state.leader == Some(broker) && state.successor.is_some())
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

    pub fn partition(&self, id: PartitionId) -> Option<&PartitionState> {
        self.topic(id.topic)?.partition(id.index)
    }

    pub fn partitions(&self) -> impl Iterator<Item = (PartitionId, &PartitionState)> {
        self.topics()
            .flat_map(|topic| topic.partition_ids().zip(&topic.partitions))
    }

    /// Deleted topics whose data may still be on disk.
    pub fn deleted(&self) -> impl Iterator<Item = TopicId> {
        self.deleted.keys().copied()
    }

    /// The oldest first.
    pub(super) fn deletions(&self) -> impl DoubleEndedIterator<Item = (TopicId, &Deletion)> {
        let by_age = self.deleted_by_age.iter();
        by_age.map(|(_, id)| (*id, &self.deleted[id]))
    }

    pub(super) fn partition_count(&self) -> usize {
        self.partition_count
    }

    pub(super) fn topic_settings_bytes(&self) -> usize {
        self.topic_settings_bytes
    }

    pub(super) fn next_producer_id(&self) -> i64 {
        self.next_producer_id
    }
}
