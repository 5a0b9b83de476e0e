//! The group coordinator: runs [`Groups`](crate::group::Groups) over the log of `__consumer_offsets`.
//!
//! A group lives on the shard that owns its partition of that topic. A partition is read from its
//! log when one of its groups is first asked for, and until then costs nothing.

mod host;
mod load;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use kafka_protocol::ResponseError;

use self::host::Host;
use crate::group::{Exchange, Input, Reply, Request, Topics, partition_for};
use crate::io::Signal;
use crate::metadata::{OFFSETS_TOPIC, PartitionId, Topic, TopicId};
use crate::shard::Shard;

/// Requests wait for a load this long from its start. After that, clients are told to retry.
const LOAD_PATIENCE: Duration = Duration::from_secs(2);

/// How long a partition that could not be loaded is left alone.
const LOAD_RETRY_DELAY: Duration = Duration::from_secs(30);

/// One per shard, provided on the mesh.
pub struct Coordinator {
    shard: Rc<Shard>,
    partitions: RefCell<BTreeMap<PartitionId, Slot>>,
    load_ended: Signal,
}

#[derive(Clone)]
enum Slot {
    Loading { since: Instant },
    Serving(Rc<Host>),
    Failed { at: Instant },
}

/// Takes a request from any shard to its group, and brings back the reply.
pub async fn ask<R: Exchange>(shard: &Shard, request: R) -> R::Response {
    R::response(route(shard, request.into()).await)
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
        Rc::new(Self {
            shard,
            partitions: RefCell::default(),
            load_ended: Signal::default(),
        })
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

    async fn host(self: &Rc<Self>, id: PartitionId) -> Result<Rc<Host>, ResponseError> {
        let io = &self.shard.io;
        let since = match self.slot(id) {
            Some(Slot::Serving(host)) => return Ok(host),
            Some(Slot::Loading { since }) => since,
            Some(Slot::Failed { at }) if io.now() < at + LOAD_RETRY_DELAY => {
                return Err(ResponseError::CoordinatorNotAvailable);
            }
            Some(Slot::Failed { .. }) | None => {
                self.start_load(id)?;
                io.now()
            }
        };
        let ended = self.load_ended.until(|| match self.slot(id)? {
            Slot::Loading { .. } => None,
            Slot::Serving(host) => Some(Ok(host)),
            Slot::Failed { .. } => Some(Err(ResponseError::CoordinatorNotAvailable)),
        });
        let outcome = io.within(since + LOAD_PATIENCE, ended).await;
        outcome.unwrap_or(Err(ResponseError::CoordinatorLoadInProgress))
    }

    fn start_load(self: &Rc<Self>, id: PartitionId) -> Result<(), ResponseError> {
        let partition = self
            .shard
            .partition(id)
            .ok_or(ResponseError::NotCoordinator)?;
        let since = self.shard.io.now();
        self.partitions
            .borrow_mut()
            .insert(id, Slot::Loading { since });
        let this = self.clone();
        self.shard.io.spawn(async move {
            let slot = match load::replay(&this.shard, &partition.log).await {
                Ok(groups) => Slot::Serving(Host::start(this.shard.clone(), partition, groups)),
                Err(error) => {
                    tracing::error!(
                        "cannot load the groups of {OFFSETS_TOPIC}-{}: {error}",
                        id.index
                    );
                    Slot::Failed {
                        at: this.shard.io.now(),
                    }
                }
            };
            this.partitions.borrow_mut().insert(id, slot);
            this.load_ended.notify();
        });
        Ok(())
    }

    fn slot(&self, id: PartitionId) -> Option<Slot> {
        self.partitions.borrow().get(&id).cloned()
    }
}

fn input(shard: &Shard) -> Input<'_> {
    Input {
        now: shard.io.now(),
        wall_ms: shard.io.wall_ms(),
        topics: shard,
    }
}

impl Topics for Shard {
    fn named(&self, name: &str) -> Option<Arc<Topic>> {
        self.route_by_name(name).map(|route| route.topic.clone())
    }

    fn with_id(&self, id: TopicId) -> Option<Arc<Topic>> {
        self.route_by_id(id).map(|route| route.topic.clone())
    }
}
