//! One core's share of the broker: the partitions that it owns, and where all the others are.
//!
//! Only its owner touches a partition. Other shards reach it with a call through the mesh.

mod fetch;
mod partition;
mod routes;
mod scatter;
mod timers;

use std::cell::{Ref, RefCell};
use std::rc::Rc;
use std::sync::Arc;

use rustc_hash::FxHashMap;

pub use fetch::{FetchLimits, FetchSet, Wanted};
pub use partition::{Partition, log_error_code};
pub use routes::{Route, Routes};
pub use scatter::ByOwner;

use crate::config::Config;
use crate::io::{Io, Mesh};
use crate::log::{Log, Storage};
use crate::metadata::{LeaderEpoch, PartitionId, TopicId};

pub struct Shard {
    pub io: Io,
    pub mesh: Mesh,
    pub config: Arc<Config>,
    pub storage: Rc<Storage>,
    routes: RefCell<Routes>,
    partitions: RefCell<FxHashMap<PartitionId, Rc<Partition>>>,
    watchers: fetch::Watchers,
}

impl Shard {
    /// Makes the shard, with no partitions yet, and provides it on the mesh.
    pub fn install(mesh: &Mesh, config: Arc<Config>, storage: Rc<Storage>) -> Rc<Shard> {
        let shard = Rc::new(Shard {
            io: mesh.io().clone(),
            mesh: mesh.clone(),
            config,
            storage,
            routes: RefCell::default(),
            partitions: RefCell::default(),
            watchers: fetch::Watchers::default(),
        });
        mesh.provide(shard.clone());
        shard
    }

    /// Every topic. Not to be held across a wait.
    pub fn route_table(&self) -> Ref<'_, Routes> {
        self.routes.borrow()
    }

    pub fn route_by_name(&self, name: &str) -> Option<Arc<Route>> {
        self.route_table().by_name(name).cloned()
    }

    pub fn route_by_id(&self, id: TopicId) -> Option<Arc<Route>> {
        self.route_table().by_id(id).cloned()
    }

    /// In no particular order.
    pub fn routes(&self) -> Vec<Arc<Route>> {
        self.route_table().all().cloned().collect()
    }

    pub fn add_route(&self, route: Arc<Route>) {
        self.routes.borrow_mut().insert(route);
    }

    pub fn remove_route(&self, id: TopicId) {
        self.routes.borrow_mut().remove(id);
    }

    /// `None` unless this shard owns it.
    pub fn partition(&self, id: PartitionId) -> Option<Rc<Partition>> {
        self.partitions.borrow().get(&id).cloned()
    }

    pub fn partition_ids(&self) -> Vec<PartitionId> {
        self.partitions.borrow().keys().copied().collect()
    }

    pub fn add_partition(
        self: &Rc<Self>,
        id: PartitionId,
        log: Rc<Log>,
        leader_epoch: LeaderEpoch,
    ) {
        let partition = Partition::new(self.clone(), log, leader_epoch);
        self.partitions.borrow_mut().insert(id, partition);
    }

    /// The caller has to retire its log.
    pub fn remove_partition(&self, id: PartitionId) -> Option<Rc<Partition>> {
        self.partitions.borrow_mut().remove(&id)
    }
}
