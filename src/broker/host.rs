//! Carries out the controller's decisions on the shards.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Context;

use super::Shards;
use super::placement::{Place, Placement};
use super::trash::Trash;
use crate::cluster::Host;
use crate::config::Config;
use crate::coordinator::Coordinator;
use crate::datadir::DataDirs;
use crate::log::{Log, LogSpec, partition_dir};
use crate::metadata::{LeaderEpoch, PartitionId, Topic, TopicChange, TopicId};
use crate::shard::Route;

pub struct ShardHost {
    pub(super) config: Arc<Config>,
    pub(super) shards: Shards,
    pub(super) dirs: Vec<PathBuf>,
    pub(super) placement: Placement,
    pub(super) trash: Trash,
    places: HashMap<TopicId, Vec<Place>>,
}

/// Topics that have been placed, and that the shards do not have yet.
pub(super) struct Plan {
    pub routes: Vec<Arc<Route>>,
    /// By shard.
    pub logs: Vec<Vec<(LogSpec, LeaderEpoch)>>,
}

impl ShardHost {
    pub(super) fn new(
        config: Arc<Config>,
        shards: Shards,
        dirs: &DataDirs,
    ) -> anyhow::Result<ShardHost> {
        let index_of = |path: &PathBuf| {
            dirs.index_of(path)
                .with_context(|| format!("{path:?} has moved"))
        };
        let own_dirs = config
            .shards
            .iter()
            .map(|shard| shard.log_dir.as_ref().map(index_of).transpose());
        let shared_dirs = config.log_dirs.iter().map(index_of);
        Ok(ShardHost {
            placement: Placement::new(
                own_dirs.collect::<Result<_, _>>()?,
                shared_dirs.collect::<Result<_, _>>()?,
                dirs.paths().len(),
            ),
            trash: Trash::open(dirs.paths()).context("cannot list the deleted partitions")?,
            dirs: dirs.paths().to_vec(),
            places: HashMap::new(),
            config,
            shards,
        })
    }

    /// `found_in` gives the data directory that a partition is already in.
    pub(super) fn plan(
        &mut self,
        topics: Vec<Arc<Topic>>,
        found_in: impl Fn(PartitionId) -> Option<usize>,
    ) -> anyhow::Result<Plan> {
        let mut plan = Plan {
            routes: Vec::new(),
            logs: (0..self.shards.count()).map(|_| Vec::new()).collect(),
        };
        for topic in topics {
            let config = self.config.log_config(&topic.overrides);
            let config = Arc::new(
                config.with_context(|| format!("topic {} has a bad setting", topic.name))?,
            );
            let places = self
                .placement
                .place_topic(topic.partition_ids().map(&found_in));
            for ((id, state), place) in topic.partition_ids().zip(&topic.partitions).zip(&places) {
                let dir = partition_dir(&self.dirs[place.dir], &topic.name, id.index);
                let spec = LogSpec {
                    id,
                    dir,
                    config: config.clone(),
                    is_internal: topic.is_internal(),
                };
                plan.logs[place.shard.index()].push((spec, state.leader_epoch));
            }
            let owners = places.iter().map(|place| place.shard).collect();
            self.places.insert(topic.id, places);
            plan.routes.push(Arc::new(Route {
                topic,
                config,
                owners,
            }));
        }
        Ok(plan)
    }

    /// Lets clients see topics whose partitions are in place.
    pub(super) fn publish(&self, routes: &[Arc<Route>]) {
        self.shards.each(|_| {
            let routes = routes.to_vec();
            |shard| async move { routes.into_iter().for_each(|route| shard.add_route(route)) }
        });
    }

    fn create(&mut self, topics: Vec<Arc<Topic>>) {
        let mut plan = self
            .plan(topics, |_| None)
            .expect("the controller checks a topic's settings");
        self.shards.each(|id| {
            let logs = std::mem::take(&mut plan.logs[id.index()]);
            |shard| async move {
                for (spec, leader_epoch) in logs {
                    shard.add_partition(spec.id, Log::empty(&shard.storage, spec), leader_epoch);
                }
            }
        });
        self.publish(&plan.routes);
    }

    fn delete(&mut self, topics: &[Arc<Topic>]) {
        let dirs = self.shards.each(|_| {
            let topics = topics.to_vec();
            |shard| async move {
                for topic in &topics {
                    shard.remove_route(topic.id);
                    shard
                        .mesh
                        .service::<Coordinator>()
                        .on_topic_deleted(topic.id);
                }
                let mut dirs = Vec::new();
                for partition in topics
                    .iter()
                    .flat_map(|topic| topic.partition_ids())
                    .filter_map(|id| shard.remove_partition(id))
                {
                    dirs.push(partition.log.retire().await.to_owned());
                }
                dirs
            }
        });
        self.trash.delete(&dirs.concat());
        for place in topics
            .iter()
            .filter_map(|topic| self.places.remove(&topic.id))
            .flatten()
        {
            self.placement.release(place);
        }
    }
}

impl Host for ShardHost {
    fn apply(&mut self, changes: Vec<TopicChange>) {
        let (mut created, mut deleted) = (Vec::new(), Vec::new());
        for change in changes {
            match change {
                TopicChange::Created(topic) => created.push(topic),
                TopicChange::Deleted(topic) => deleted.push(topic),
            }
        }
        self.delete(&deleted);
        self.create(created);
    }
}
