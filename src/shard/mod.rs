//! One core's share of the broker: the partitions that it owns, and where all the others are.
//!
//! Only its owner touches a partition. Other shards reach it with a call through the mesh.

mod crowd;
mod error;
mod fetch;
mod floor;
mod leading;
mod offline;
mod partition;
mod routes;
mod scatter;
mod timers;
mod transactions;

use std::cell::{Cell, Ref, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Instant;

use kafka_protocol::messages::ApiKey;
use rustc_hash::FxHashMap;

pub use error::{PartitionError, log_error_code};
pub use fetch::{FetchLimits, FetchSet, Wanted};
pub use leading::{Acks, Receipt};
pub use partition::{Following, Partition, Tap};
pub use routes::{Route, Routes};
pub use scatter::ByOwner;
pub use transactions::Guard;

use crate::access::Authorizer;
use crate::config::{Config, Side, ThrottledReplicas};
use crate::io::{Io, Mesh, Queue};
use crate::log::{Log, LogError, Storage};
use crate::metadata::{
    BrokerEpoch, IsrProposal, Members, PartitionId, Quotas, StoredSettings, TopicId,
};
use crate::metrics::ShardMetrics;

pub struct Shard {
    pub io: Io,
    pub mesh: Mesh,
    pub config: Arc<Config>,
    pub storage: Rc<Storage>,
    pub metrics: ShardMetrics,
    routes: RefCell<Routes>,
    partitions: RefCell<FxHashMap<PartitionId, Rc<Partition>>>,
    watchers: fetch::Watchers,
    members: RefCell<Arc<Members>>,
    own_epoch: Cell<Option<BrokerEpoch>>,
    settings: RefCell<Arc<StoredSettings>>,
    acls_version: Cell<u64>,
    /// Partitions that have become followers.
    followed: Queue<Rc<Partition>>,
    /// Leaders that want the next tick.
    ticking: Queue<Rc<Partition>>,
    /// Partitions whose logs have gone offline.
    failed: Queue<Rc<Partition>>,
    proposals: Queue<IsrProposal>,
}

impl Shard {
    /// Makes the shard, with no partitions yet, and provides it on the mesh.
    pub fn install(mesh: &Mesh, config: Arc<Config>, storage: Rc<Storage>) -> Rc<Shard> {
        let shard = Rc::new(Shard {
            io: mesh.io().clone(),
            mesh: mesh.clone(),
            config,
            storage,
            metrics: ShardMetrics::default(),
            routes: RefCell::default(),
            partitions: RefCell::default(),
            watchers: fetch::Watchers::default(),
            members: RefCell::default(),
            own_epoch: Cell::new(None),
            settings: RefCell::default(),
            acls_version: Cell::new(0),
            followed: Queue::default(),
            ticking: Queue::default(),
            failed: Queue::default(),
            proposals: Queue::default(),
        });
        mesh.provide(shard.clone());
        shard.io.spawn(shard.clone().tick_leaders());
        shard.io.spawn(shard.clone().resign_offline());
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

    pub fn members(&self) -> Arc<Members> {
        self.members.borrow().clone()
    }

    /// Those of topics are in their routes.
    pub fn settings(&self) -> Arc<StoredSettings> {
        self.settings.borrow().clone()
    }

    /// Not to be held across a wait.
    pub fn quotas(&self) -> Ref<'_, Arc<Quotas>> {
        Ref::map(self.settings.borrow(), |settings| &settings.quotas)
    }

    pub fn set_settings(&self, settings: Arc<StoredSettings>) {
        if !Arc::ptr_eq(&self.settings.borrow().acls, &settings.acls) {
            self.acls_version.update(|version| version + 1);
        }
        self.settings.replace(settings);
    }

    pub fn authorizer(&self) -> Authorizer {
        Authorizer::new(&self.config, &self.settings.borrow())
    }

    /// Rises whenever the ACLs may have changed.
    pub fn acls_version(&self) -> u64 {
        self.acls_version.get()
    }

    /// `None` until the controller has admitted this run of the broker.
    pub fn own_epoch(&self) -> Option<BrokerEpoch> {
        self.own_epoch.get()
    }

    /// A new `own_epoch` takes effect on a topic when its route is next added.
    pub fn set_members(&self, members: Arc<Members>, own_epoch: Option<BrokerEpoch>) {
        self.own_epoch.set(own_epoch);
        if self.members.replace(members.clone()) != members {
            for partition in self.partitions.borrow().values() {
                // A follower that was ready may now be eligible too, or no longer worth waiting for.
                partition.start_ticking();
                partition.changed.notify();
            }
        }
    }

    /// Adds or replaces a topic, and gives this shard's replicas of it their settings and states.
    pub fn add_route(&self, route: Arc<Route>) {
        self.routes.borrow_mut().insert(route.clone());
        self.metrics.add_topic(route.topic.id);
        let throttled = Side::BOTH
            .map(|side| ThrottledReplicas::of(&route.topic.overrides, side, self.config.node_id));
        for (id, state) in route.topic.partition_ids().zip(&route.topic.partitions) {
            if route.owner(id.index) == Some(self.mesh.here())
                && let Some(partition) = self.partition(id)
            {
                partition.set_listed(throttled.each_ref().map(|list| list.has(id.index)), state);
                // In one step, so that a leader never weighs an ISR against an older minimum.
                let is_reconfigured = partition.log.set_config(&route.config);
                partition.apply(self.own_epoch().map(|_| state));
                if is_reconfigured {
                    partition.on_reconfigured();
                }
            }
        }
    }

    /// Reads the clock, since most requests are answered in the turn that reads them.
    pub fn note_answered(&self, api: ApiKey, read_at: Instant) {
        let now = self.io.driver().now();
        self.metrics.on_answered(api, now - read_at);
    }

    pub async fn next_isr_proposals(&self) -> Vec<IsrProposal> {
        self.proposals.next().await
    }

    /// Each needs a task that pulls for as long as [`Partition::keep_following`] says.
    pub async fn next_followed(&self) -> Vec<Rc<Partition>> {
        self.followed.next().await
    }

    /// Why a partition that a request was routed to is not led here.
    pub fn absence(&self, id: PartitionId) -> PartitionError {
        match self.route_table().by_id(id.topic) {
            Some(_) => PartitionError::NotLeader,
            None => LogError::Deleted.into(),
        }
    }

    pub fn remove_route(&self, id: TopicId) {
        self.routes.borrow_mut().remove(id);
        self.metrics.remove_topic(id);
    }

    /// `None` unless this shard owns it.
    pub fn partition(&self, id: PartitionId) -> Option<Rc<Partition>> {
        self.partitions.borrow().get(&id).cloned()
    }

    pub fn partition_ids(&self) -> Vec<PartitionId> {
        self.partitions.borrow().keys().copied().collect()
    }

    /// It has no role until its route is added.
    pub fn add_partition(self: &Rc<Self>, id: PartitionId, log: Rc<Log>) {
        self.partitions
            .borrow_mut()
            .insert(id, Partition::new(self.clone(), id, log.clone()));
        if log.dir_has_failed() {
            log.take_offline();
        }
    }

    /// Drops the partitions, which refer back here, so that a simulated process can be freed.
    #[cfg(test)]
    pub fn forget_partitions(&self) {
        self.partitions.take();
        self.followed.take();
        self.ticking.take();
        self.failed.take();
        self.storage.forget_logs();
    }

    /// Ends its role. The caller has to retire its log.
    pub fn remove_partition(&self, id: PartitionId) -> Option<Rc<Partition>> {
        let partition = self.partitions.borrow_mut().remove(&id)?;
        partition.apply(None);
        Some(partition)
    }
}
