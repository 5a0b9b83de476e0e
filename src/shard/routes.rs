//! Which shard owns each partition. Every shard has its own table of these.

use std::collections::BTreeMap;
use std::sync::Arc;

use kafka_protocol::ResponseError;
use rustc_hash::FxHashMap;

use crate::config::LogConfig;
use crate::io::ShardId;
use crate::metadata::{PartitionId, Topic, TopicId, TopicName};
use crate::protocol::TopicKey;

#[derive(Debug)]
pub struct Route {
    pub topic: Arc<Topic>,
    pub config: Arc<LogConfig>,
    /// By partition index. `None` where this broker holds no replica.
    pub owners: Vec<Option<ShardId>>,
}

impl Route {
    pub fn owner(&self, index: i32) -> Option<ShardId> {
        self.owners
            .get(usize::try_from(index).ok()?)
            .copied()
            .flatten()
    }

    pub fn locate(&self, index: i32) -> Result<(ShardId, PartitionId), ResponseError> {
        self.topic
            .partition(index)
            .ok_or(ResponseError::UnknownTopicOrPartition)?;
        let owner = self
            .owner(index)
            .ok_or(ResponseError::NotLeaderOrFollower)?;
        Ok((
            owner,
            PartitionId {
                topic: self.topic.id,
                index,
            },
        ))
    }
}

#[derive(Default)]
pub struct Routes {
    by_name: FxHashMap<TopicName, Arc<Route>>,
    by_id: FxHashMap<TopicId, Arc<Route>>,
    partition_count: usize,
    version: u64,
    /// The version in which each topic appeared, and the reverse.
    serials: FxHashMap<TopicId, u64>,
    by_serial: BTreeMap<u64, TopicName>,
}

impl Routes {
    pub fn by_name(&self, name: &str) -> Option<&Arc<Route>> {
        self.by_name.get(name)
    }

    pub fn by_id(&self, id: TopicId) -> Option<&Arc<Route>> {
        self.by_id.get(&id)
    }

    pub fn find(&self, topic: &TopicKey) -> Result<&Arc<Route>, ResponseError> {
        let route = match topic {
            TopicKey::Name(name) => self.by_name(name),
            TopicKey::Id(id) => self.by_id(*id),
        };
        route.ok_or(topic.unknown())
    }

    pub fn all(&self) -> impl Iterator<Item = &Arc<Route>> {
        self.by_id.values()
    }

    pub fn partition_count(&self) -> usize {
        self.partition_count
    }

    /// Rises whenever a topic appears, goes, or changes its number of partitions.
    pub fn version(&self) -> u64 {
        self.version
    }

    /// The first topic that appeared after `version`, and when.
    pub fn created_after(&self, version: u64) -> Option<(u64, TopicName)> {
        let (serial, name) = self.by_serial.range(version + 1..).next()?;
        Some((*serial, name.clone()))
    }

    pub(super) fn insert(&mut self, route: Arc<Route>) {
        let (topic, count) = (&route.topic, route.owners.len());
        self.by_name.insert(topic.name.clone(), route.clone());
        let old = self.by_id.insert(topic.id, route.clone());
        let old_count = old.map(|old| old.owners.len());
        self.partition_count = self.partition_count + count - old_count.unwrap_or(0);
        self.version += u64::from(old_count != Some(count));
        if old_count.is_none() {
            self.serials.insert(topic.id, self.version);
            self.by_serial.insert(self.version, topic.name.clone());
        }
    }

    pub(super) fn remove(&mut self, id: TopicId) {
        if let Some((route, serial)) = self.by_id.remove(&id).zip(self.serials.remove(&id)) {
            self.partition_count -= route.owners.len();
            self.by_name.remove(&route.topic.name);
            self.by_serial.remove(&serial);
            self.version += 1;
        }
    }
}
