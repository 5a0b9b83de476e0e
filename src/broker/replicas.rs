//! Which replicas this broker has and where, and what the shards must do when a topic changes.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Context;

use super::placement::{Place, Placement};
use super::trash::Fate;
use crate::config::Config;
use crate::io::ShardId;
use crate::log::{LogSpec, partition_dir};
use crate::metadata::{Overrides, PartitionId, StoredSettings, Topic, TopicId, TopicName};
use crate::shard::Route;

/// What a partition's directory is named after.
pub type DirName = (TopicName, i32);

pub struct Replicas {
    config: Arc<Config>,
    /// The stored settings that a topic takes unless it has its own.
    topic_defaults: Overrides,
    dirs: Vec<PathBuf>,
    pub placement: Placement,
    topics: BTreeMap<TopicId, Placed>,
    /// Directories that have lost their replica, and are not out of the way yet.
    leaving: BTreeSet<DirName>,
    /// Topics with a replica that needs one of those names.
    waiting: BTreeSet<TopicId>,
}

struct Placed {
    route: Arc<Route>,
    /// By partition index.
    places: Vec<Option<Place>>,
}

/// Decided, and not yet carried out.
#[derive(Default)]
pub struct Plan {
    pub gone: Vec<(TopicId, Fate)>,
    pub routes: Vec<Arc<Route>>,
    pub added: BTreeMap<ShardId, Vec<LogSpec>>,
    pub removed: BTreeMap<ShardId, Vec<(PartitionId, Fate)>>,
    /// Of the removed replicas.
    pub leaving: Vec<DirName>,
}

impl Replicas {
    pub fn new(config: Arc<Config>, dirs: Vec<PathBuf>, placement: Placement) -> Replicas {
        Replicas {
            config,
            topic_defaults: Overrides::new(),
            dirs,
            placement,
            topics: BTreeMap::new(),
            leaving: BTreeSet::new(),
            waiting: BTreeSet::new(),
        }
    }

    pub fn owner(&self, id: PartitionId) -> Option<ShardId> {
        self.topics.get(&id.topic)?.route.owner(id.index)
    }

    pub fn routes(&self) -> Vec<Arc<Route>> {
        let all = self.topics.values();
        all.map(|placed| placed.route.clone()).collect()
    }

    /// Gives the topics that have to be updated again.
    pub fn reconfigure(&mut self, settings: &StoredSettings) -> Vec<Arc<Topic>> {
        let defaults = self.config.layers(settings).topic_defaults();
        if defaults == self.topic_defaults {
            return Vec::new();
        }
        self.topic_defaults = defaults;
        let all = self.topics.values();
        all.map(|placed| placed.route.topic.clone()).collect()
    }

    pub fn remove_topic(&mut self, id: TopicId, fate: Fate, plan: &mut Plan) {
        let Some(Placed { route, places }) = self.topics.remove(&id) else {
            return;
        };
        plan.gone.push((id, fate));
        for (id, place) in route.topic.partition_ids().zip(places) {
            self.remove(&route.topic, id.index, place, fate, plan);
        }
    }

    /// For a new or changed topic. `found_in` gives the data directory that a replica is already in.
    pub fn update(
        &mut self,
        topic: Arc<Topic>,
        found_in: impl Fn(PartitionId) -> Option<usize>,
        plan: &mut Plan,
    ) -> anyhow::Result<()> {
        let mut settings = self.topic_defaults.clone();
        settings.extend(topic.overrides.clone());
        let config = self.config.log_config(&settings);
        let config = config.with_context(|| format!("topic {} has a bad setting", topic.name))?;
        let (config, node) = (Arc::new(config), self.config.node_id);
        let old = self.topics.remove(&topic.id);
        let mut places = old.map(|old| old.places).unwrap_or_default();
        // Only a store that was restored from a backup has fewer partitions than before.
        for (index, place) in places.iter().enumerate().skip(topic.partitions.len()) {
            self.remove(&topic, index as i32, *place, Fate::SetAside, plan);
        }
        places.resize(topic.partitions.len(), None);

        let mut new = Vec::new();
        for ((id, state), slot) in (topic.partition_ids().zip(&topic.partitions)).zip(&mut places) {
            if !state.replicas.contains(&node) {
                self.remove(&topic, id.index, slot.take(), Fate::Deleted, plan);
            } else if slot.is_none() {
                if self.leaving.contains(&(topic.name.clone(), id.index)) {
                    self.waiting.insert(topic.id);
                } else {
                    new.push(id);
                }
            }
        }
        // A leader has more to do than a follower, so the shards take turns with those first.
        new.sort_by_key(|id| topic.partitions[id.index as usize].replicas[0] != node);
        let found = new.iter().map(|&id| found_in(id));
        let chosen = self.placement.place_topic(&places, found);
        for (id, place) in new.into_iter().zip(chosen) {
            places[id.index as usize] = Some(place);
            plan.added.entry(place.shard).or_default().push(LogSpec {
                id,
                dir: partition_dir(&self.dirs[place.dir], &topic.name, id.index),
                config: config.clone(),
                is_internal: topic.is_internal(),
            });
        }

        let owners = places.iter().map(|place| place.map(|place| place.shard));
        let route = Arc::new(Route {
            owners: owners.collect(),
            topic,
            config,
        });
        plan.routes.push(route.clone());
        self.topics.insert(route.topic.id, Placed { route, places });
        Ok(())
    }

    fn remove(
        &mut self,
        topic: &Topic,
        index: i32,
        place: Option<Place>,
        fate: Fate,
        plan: &mut Plan,
    ) {
        let Some(place) = place else { return };
        let (name, id) = (
            &topic.name,
            PartitionId {
                topic: topic.id,
                index,
            },
        );
        self.placement.release(place);
        self.leaving.insert((name.clone(), index));
        plan.leaving.push((name.clone(), index));
        plan.removed
            .entry(place.shard)
            .or_default()
            .push((id, fate));
    }

    /// These directories are gone. Gives the topics that have to be updated again.
    pub fn free(&mut self, names: &[DirName]) -> Vec<Arc<Topic>> {
        for name in names {
            self.leaving.remove(name);
        }
        let waiting = std::mem::take(&mut self.waiting).into_iter();
        let placed = waiting.filter_map(|id| self.topics.get(&id));
        placed.map(|placed| placed.route.topic.clone()).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::metadata::{BrokerId, PartitionState};

    /// Broker 1, with two shards.
    fn replicas() -> Replicas {
        let placement = Placement::new(vec![None; 2], vec![0], 1);
        Replicas::new(Config::with(&[]), vec!["/data".into()], placement)
    }

    fn update(replicas: &mut Replicas, id: TopicId, assignment: &[&[i32]]) -> Plan {
        let state = |ids: &&[i32]| PartitionState::new(ids.iter().copied().map(BrokerId).collect());
        let topic = Topic {
            name: TopicName::new("t").unwrap(),
            id,
            partitions: assignment.iter().map(state).collect(),
            overrides: BTreeMap::new(),
        };
        let mut plan = Plan::default();
        replicas.update(topic.into(), |_| None, &mut plan).unwrap();
        plan
    }

    fn owners(plan: &Plan) -> Vec<Option<u16>> {
        let owners = plan.routes[0].owners.iter();
        owners.map(|owner| owner.map(|shard| shard.0)).collect()
    }

    #[test]
    fn only_its_own_replicas_are_placed_and_its_leaders_are_spread() {
        let assignment: [&[i32]; 5] = [&[1, 2], &[2, 1], &[1, 2], &[2, 1], &[2, 3]];
        let plan = update(&mut replicas(), TopicId::random(), &assignment);
        assert_eq!(owners(&plan), [Some(0), Some(0), Some(1), Some(1), None]);
    }

    #[test]
    fn a_change_moves_nothing_that_stays() {
        let (mut replicas, id) = (replicas(), TopicId::random());
        update(&mut replicas, id, &[&[1], &[1]]);
        let plan = update(&mut replicas, id, &[&[2], &[2, 1], &[1]]);
        assert_eq!(owners(&plan), [None, Some(1), Some(0)]);
        assert_eq!(plan.added.values().flatten().count(), 1);
        assert_eq!(plan.removed.values().flatten().count(), 1);
    }

    #[test]
    fn a_partition_that_the_metadata_no_longer_has_is_set_aside() {
        let (mut replicas, topic) = (replicas(), TopicId::random());
        update(&mut replicas, topic, &[&[1], &[1]]);
        let removed = update(&mut replicas, topic, &[&[1]]).removed;
        let id = PartitionId { topic, index: 1 };
        assert_eq!(removed, [(ShardId(1), vec![(id, Fate::SetAside)])].into());
    }

    #[test]
    fn a_replica_waits_until_its_directorys_name_is_free() {
        let (mut replicas, old, new) = (replicas(), TopicId::random(), TopicId::random());
        update(&mut replicas, old, &[&[1]]);
        let mut deletion = Plan::default();
        replicas.remove_topic(old, Fate::Deleted, &mut deletion);
        let plan = update(&mut replicas, new, &[&[1], &[1]]);
        assert_eq!(owners(&plan), [None, Some(0)]);
        assert_eq!(replicas.free(&deletion.leaving)[0].id, new);
        let plan = update(&mut replicas, new, &[&[1], &[1]]);
        assert_eq!(owners(&plan), [Some(1), Some(0)]);
    }
}
