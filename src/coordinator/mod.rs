//! The group coordinator: runs [`Groups`](crate::group::Groups) over the log of `__consumer_offsets`.
//!
//! A group lives on the shard that leads its partition of that topic. A partition is read from its
//! log when one of its groups is first asked for in a leader epoch, or when offsets are next
//! checked for expiry. One with an empty log costs nothing.

mod host;
mod load;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::net::IpAddr;
use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::future::{join_all, select};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::list_groups_response::ListedGroup;

use self::host::Host;
use crate::access::Caller;
use crate::group::{Exchange, Filter, GroupSettings, Input, Reply, Request, Topics, partition_for};
use crate::io::{ShardId, Signal};
use crate::metadata::{
    LeaderEpoch, OFFSETS_TOPIC, Operation, PartitionId, Principal, ResourceType, Topic, TopicId,
    TopicName,
};
use crate::shard::{Partition, Shard};

/// Requests wait for a load this long from its start. After that, clients are told to retry.
const LOAD_PATIENCE: Duration = Duration::from_secs(2);

/// How long a partition that could not be loaded is left alone.
const LOAD_RETRY_DELAY: Duration = Duration::from_secs(30);

/// One per shard, provided on the mesh.
pub struct Coordinator {
    shard: Rc<Shard>,
    partitions: RefCell<BTreeMap<Term, Slot>>,
    load_ended: Signal,
}

/// A partition, and an epoch in which this broker leads it.
type Term = (PartitionId, LeaderEpoch);

#[derive(Clone)]
enum Slot {
    Loading { since: Instant },
    Serving(Rc<Host>),
    Failed,
}

/// Takes a request from any shard to its group, and brings back the reply.
pub async fn ask<R: Exchange>(shard: &Shard, request: R) -> R::Response {
    R::response(route(shard, request.into()).await)
}

/// The groups that this broker coordinates, on all its shards.
pub async fn list(shard: &Shard, filter: &Filter) -> Result<Vec<ListedGroup>, ResponseError> {
    let calls = ShardId::all(shard.mesh.shard_count()).map(|owner| {
        let filter = filter.clone();
        let list =
            move |coordinator: Rc<Coordinator>| async move { coordinator.list(&filter).await };
        shard.mesh.call(owner, list)
    });
    let mut groups = Vec::new();
    for listed in join_all(calls).await {
        groups.append(&mut listed?);
    }
    Ok(groups)
}

async fn route(shard: &Shard, request: Request) -> Reply {
    let home = shard.route_by_name(OFFSETS_TOPIC).and_then(|route| {
        let index = partition_for(request.group_id(), route.topic.partitions.len());
        Some((
            route.owner(index)?,
            PartitionId {
                topic: route.topic.id,
                index,
            },
        ))
    });
    let Some((owner, id)) = home else {
        // This sends the client to FindCoordinator, which creates the topic.
        return request.refuse(ResponseError::NotCoordinator);
    };
    let serve = move |coordinator: Rc<Coordinator>| async move {
        match coordinator.host(id).await {
            Ok(host) => host.serve(request).await,
            Err(error) => request.refuse(error),
        }
    };
    shard.mesh.call(owner, serve).await
}

impl Coordinator {
    pub fn new(shard: Rc<Shard>) -> Rc<Self> {
        let coordinator = Rc::new(Self {
            shard,
            partitions: RefCell::default(),
            load_ended: Signal::default(),
        });
        let io = &coordinator.shard.io;
        io.spawn(coordinator.clone().expire_offsets());
        coordinator
    }

    /// Call it once the topic's route is gone, and before a new topic of that name has one.
    pub fn on_topic_deleted(&self, topic: TopicId) {
        for slot in self.partitions.borrow().values() {
            // The others look for deleted topics when they have loaded.
            if let Slot::Serving(host) = slot {
                host.on_topic_deleted(topic);
            }
        }
    }

    /// The partitions that this shard leads, and that may have groups.
    fn in_use(&self) -> Vec<PartitionId> {
        let route = self.shard.route_by_name(OFFSETS_TOPIC);
        let ids = route.iter().flat_map(|route| route.topic.partition_ids());
        let led = ids.filter_map(|id| self.shard.partition(id).filter(|it| it.is_leader()));
        let used = led.filter(|it| {
            it.log.log_end().offset > 0 || self.slot((it.id, it.leader_epoch())).is_some()
        });
        used.map(|partition| partition.id).collect()
    }

    async fn list(self: &Rc<Self>, filter: &Filter) -> Result<Vec<ListedGroup>, ResponseError> {
        let mut groups = Vec::new();
        for host in join_all(self.in_use().into_iter().map(|id| self.host(id))).await {
            match host {
                Ok(host) => groups.append(&mut host.list(filter)),
                Err(ResponseError::NotCoordinator) => {}
                Err(error) => return Err(error),
            }
            self.shard.io.yield_now().await;
        }
        Ok(groups)
    }

    /// A partition that is slow to load is left until the next time.
    async fn expire_offsets(self: Rc<Self>) {
        let interval = self.shard.config.group.offsets_retention_check_interval;
        loop {
            self.shard.io.sleep(interval).await;
            for id in self.in_use() {
                if let Ok(host) = self.host(id).await {
                    host.sweep().await;
                }
            }
        }
    }

    async fn host(self: &Rc<Self>, id: PartitionId) -> Result<Rc<Host>, ResponseError> {
        let io = &self.shard.io;
        let partition = self
            .shard
            .partition(id)
            .filter(|partition| partition.is_leader());
        let partition = partition.ok_or(ResponseError::NotCoordinator)?;
        let term = (id, partition.leader_epoch());
        let since = match self.slot(term) {
            Some(Slot::Serving(host)) => return Ok(host),
            Some(Slot::Loading { since }) => since,
            Some(Slot::Failed) => return Err(ResponseError::CoordinatorNotAvailable),
            None => {
                self.set_slot(term, Some(Slot::Loading { since: io.now() }));
                io.spawn(self.clone().serve_term(partition, term));
                io.now()
            }
        };
        let ended = self.load_ended.until(|| match self.slot(term) {
            Some(Slot::Loading { .. }) => None,
            Some(Slot::Serving(host)) => Some(Ok(host)),
            Some(Slot::Failed) => Some(Err(ResponseError::CoordinatorNotAvailable)),
            None => Some(Err(ResponseError::NotCoordinator)),
        });
        let outcome = io.within(since + LOAD_PATIENCE, ended).await;
        outcome.unwrap_or(Err(ResponseError::CoordinatorLoadInProgress))
    }

    /// Loads the partition, and serves its groups until the epoch is over or the log is stuck.
    async fn serve_term(self: Rc<Self>, partition: Rc<Partition>, term: Term) {
        let serve = async {
            // What an earlier coordinator appended may be acknowledged already, or yet be committed.
            let (log, end) = (&partition.log, partition.log.log_end().offset);
            partition
                .until(|| (log.committed_offset() >= end).then_some(()))
                .await;
            match load::replay(&self.shard, &partition.log).await {
                Ok(groups) => {
                    let host = Host::new(self.shard.clone(), partition.clone(), groups);
                    self.set_slot(term, Some(Slot::Serving(host.clone())));
                    host.work().await;
                }
                Err(error) => {
                    tracing::error!(
                        "cannot load the groups of {OFFSETS_TOPIC}-{}: {error}",
                        term.0.index
                    );
                    self.set_slot(term, Some(Slot::Failed));
                    self.shard.io.sleep(LOAD_RETRY_DELAY).await;
                }
            }
        };
        select(
            pin!(partition.until_state(|| !partition.leads_in(term.1))),
            pin!(serve),
        )
        .await;
        if let Some(Slot::Serving(host)) = self.slot(term) {
            host.resign();
        }
        self.set_slot(term, None);
    }

    fn slot(&self, term: Term) -> Option<Slot> {
        self.partitions.borrow().get(&term).cloned()
    }

    fn set_slot(&self, term: Term, slot: Option<Slot>) {
        match slot {
            Some(slot) => self.partitions.borrow_mut().insert(term, slot),
            None => self.partitions.borrow_mut().remove(&term),
        };
        self.load_ended.notify();
    }
}

fn input(shard: &Shard) -> Input<'_> {
    Input {
        now: shard.io.now(),
        wall_ms: shard.io.wall_ms(),
        topics: shard,
        settings: shard,
    }
}

impl Topics for Shard {
    fn named(&self, name: &str) -> Option<Arc<Topic>> {
        self.route_by_name(name).map(|route| route.topic.clone())
    }

    fn with_id(&self, id: TopicId) -> Option<Arc<Topic>> {
        self.route_by_id(id).map(|route| route.topic.clone())
    }

    fn version(&self) -> u64 {
        self.route_table().version() + self.acls_version()
    }

    fn created_after(&self, serial: u64) -> Option<(u64, TopicName)> {
        self.route_table().created_after(serial)
    }

    fn may_describe(&self, client: Option<&(Principal, IpAddr)>, topic: &str) -> bool {
        let authorizer = self.authorizer();
        let is_allowed = |(principal, host): &(Principal, IpAddr)| {
            let caller = Caller {
                principal: principal.clone(),
                address: (*host, 0).into(),
                listener: Arc::default(),
            };
            authorizer.allows(&caller, Operation::Describe, ResourceType::Topic, topic)
        };
        !authorizer.is_enabled() || client.is_some_and(is_allowed)
    }
}

impl GroupSettings for Shard {
    fn duration(&self, group_id: &str, key: &str) -> Option<Duration> {
        let millis = self.settings().of_group(group_id).get(key)?.parse();
        millis.ok().map(Duration::from_millis)
    }
}
