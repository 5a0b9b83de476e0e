//! The clients: tasks of one process that speak Kafka's protocol, and tell each partition's history
//! what they sent and what they were told.

mod admin;
mod consumer;
mod offsets;
mod producer;
mod session;
mod transactor;
mod wire;

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::Duration;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::MetadataRequest;
use kafka_protocol::protocol::Request;

use super::check::{History, Invariant};
use super::machine::Host;
use super::profile::{Load, Profile};
use super::world::World;
use crate::io::{Io, Signal};
use crate::metadata::{OFFSETS_TOPIC, PartitionId, TopicId};
pub use transactor::Plan;
use wire::Connection;

/// For a request that any broker can answer at once.
const LOOKUP_TIMEOUT: Duration = Duration::from_millis(400);
const LOOKUP_PAUSE: Duration = Duration::from_millis(100);
const BACKOFF_MAX_MS: u64 = 500;

#[derive(Clone)]
struct Route {
    leader: Host,
    leader_epoch: i32,
    replicas: Vec<Host>,
}

/// A consumer's partition, and how far it has read.
type Position = (Rc<History>, Rc<Cell<i64>>);

pub struct Clients {
    io: Io,
    world: Rc<World>,
    load: Load,
    brokers: usize,
    routes: RefCell<BTreeMap<PartitionId, Route>>,
    are_routes_stale: Cell<bool>,
    routes_went_stale: Signal,
    is_winding_down: Cell<bool>,
    /// The tasks that have yet to finish, by name.
    unfinished: RefCell<Vec<String>>,
    positions: RefCell<Vec<Position>>,
    offsets_history: RefCell<Option<Rc<History>>>,
    deletions: RefCell<BTreeSet<TopicId>>,
    batches_made: Cell<u64>,
}

impl Clients {
    pub fn start(io: Io, world: Rc<World>, profile: &Profile) -> Rc<Clients> {
        let clients = Rc::new(Clients {
            io,
            world,
            load: profile.load.clone(),
            brokers: profile.brokers,
            routes: RefCell::default(),
            are_routes_stale: Cell::new(false),
            routes_went_stale: Signal::default(),
            is_winding_down: Cell::new(false),
            unfinished: RefCell::default(),
            positions: RefCell::default(),
            offsets_history: RefCell::default(),
            deletions: RefCell::default(),
            batches_made: Cell::new(0),
        });
        clients.io.spawn(clients.clone().keep_routes());
        for index in 0..profile.load.topics {
            let name = format!("t{index}");
            clients.must_finish(format!("creating {name}"), clients.clone().create(name));
        }
        if profile.load.commits_offsets {
            let name = "committing offsets".to_owned();
            clients.must_finish(name, clients.clone().commit_offsets());
        }
        for (index, &bumps_epoch) in profile.load.transactors.iter().enumerate() {
            let name = format!("x{index}");
            clients.must_finish(name.clone(), clients.clone().transact(name, bumps_epoch));
        }
        clients
    }

    /// Starts the producers and the consumers of a new partition.
    pub fn serve(self: &Rc<Self>, history: Rc<History>) {
        if history.topic == OFFSETS_TOPIC {
            return drop(self.offsets_history.replace(Some(history)));
        } else if Clients::is_left_alone(&history.topic) {
            return;
        }
        let name = format!("producing to {history}");
        for _ in 0..self.load.producers {
            self.must_finish(name.clone(), self.clone().produce(history.clone()));
        }
        if self.load.has_careless_producer {
            self.must_finish(name, self.clone().produce_carelessly(history.clone()));
        }
        for is_read_committed in [false, true] {
            if !(is_read_committed && self.load.transactors.is_empty()) {
                let position = Rc::new(Cell::new(0));
                (self.positions.borrow_mut()).push((history.clone(), position.clone()));
                (self.io).spawn(
                    self.clone()
                        .consume(history.clone(), position, is_read_committed),
                );
            }
        }
    }

    fn must_finish(self: &Rc<Self>, name: String, task: impl Future<Output = ()> + 'static) {
        self.unfinished.borrow_mut().push(name.clone());
        let clients = self.clone();
        self.io.spawn(async move {
            task.await;
            let mut unfinished = clients.unfinished.borrow_mut();
            let index = unfinished.iter().position(|other| *other == name);
            unfinished.swap_remove(index.unwrap());
        });
    }

    /// Each writer writes once more, and then stops.
    pub fn wind_down(&self) {
        self.is_winding_down.set(true);
    }

    /// What the clients have yet to get done, if anything.
    pub fn unsettled(&self) -> Option<String> {
        if let Some(name) = self.unfinished.borrow().first() {
            return Some(format!("{name} does not finish"));
        }
        let positions = self.positions.borrow();
        let (history, position) = (positions.iter())
            .find(|(history, at)| !history.is_over() && at.get() < history.end_offset())?;
        Some(format!("{history} is read only up to {}", position.get()))
    }

    pub fn has_asked_to_delete(&self, topic: TopicId) -> bool {
        self.deletions.borrow().contains(&topic)
    }

    fn any_host(&self) -> Host {
        self.world.rng().usize(1..=self.brokers)
    }

    fn route(&self, id: PartitionId) -> Option<Route> {
        self.routes.borrow().get(&id).cloned()
    }

    fn doubt_routes(&self) {
        self.are_routes_stale.set(true);
        self.routes_went_stale.notify();
    }

    /// After so many failures in a row.
    async fn back_off(&self, failures: &mut u32) {
        self.doubt_routes();
        *failures += 1;
        let limit_ms = BACKOFF_MAX_MS.min(5 << (*failures).min(10));
        self.io
            .sleep(self.world.millis(limit_ms / 2..limit_ms))
            .await;
    }

    /// Ends early when the run winds down.
    async fn pause(&self) {
        if !self.is_winding_down.get() {
            let pause = self.world.millis(0..self.load.pause_max_ms);
            self.io.sleep(pause).await;
        }
    }

    /// Has `talk` use the connection in `kept` if that is to `host`, or else a new one. The
    /// connection is kept only if it gives a result in time.
    async fn with_connection<T>(
        &self,
        kept: &mut Option<Connection>,
        host: Host,
        timeout: Duration,
        talk: impl AsyncFnOnce(&mut Connection) -> Option<T>,
    ) -> Option<T> {
        let attempt = async {
            let mut connection = match kept.take().filter(|kept| kept.host == host) {
                Some(connection) => connection,
                None => Connection::open(&self.io, host).await?,
            };
            let result = talk(&mut connection).await?;
            *kept = Some(connection);
            Some(result)
        };
        self.io.within(self.io.now() + timeout, attempt).await?
    }

    async fn ask_any<R: Request>(&self, version: i16, request: &R) -> Option<R::Response> {
        let call = async |connection: &mut Connection| connection.call(version, request).await;
        (self.with_connection(&mut None, self.any_host(), self.load.request_timeout, call)).await
    }

    /// A broker may be behind the times, so an older leader epoch is ignored, as clients do.
    async fn keep_routes(self: Rc<Self>) {
        let (request, mut kept) = (MetadataRequest::default().with_topics(None), None);
        loop {
            let is_stale = || self.are_routes_stale.take().then_some(());
            self.routes_went_stale.until(is_stale).await;
            let stays = kept.as_ref().filter(|_| self.world.chance(600));
            let host = stays.map_or_else(|| self.any_host(), |kept: &Connection| kept.host);
            let call = async |connection: &mut Connection| connection.call(12, &request).await;
            let answer = (self.with_connection(&mut kept, host, LOOKUP_TIMEOUT, call)).await;
            for topic in answer.into_iter().flat_map(|answer| answer.topics) {
                for partition in topic.partitions.iter().filter(|it| it.leader_id.0 >= 0) {
                    let id = PartitionId {
                        topic: TopicId(topic.topic_id),
                        index: partition.partition_index,
                    };
                    let replicas = partition.replica_nodes.iter();
                    let route = Route {
                        leader: partition.leader_id.0 as Host,
                        leader_epoch: partition.leader_epoch,
                        replicas: replicas.map(|id| id.0 as Host).collect(),
                    };
                    if (self.route(id)).is_none_or(|old| old.leader_epoch <= route.leader_epoch) {
                        self.routes.borrow_mut().insert(id, route);
                    }
                }
            }
            self.io.sleep(LOOKUP_PAUSE).await;
        }
    }

    /// `None` for an error, which must be one that clients retry, or one of `expected`.
    fn check(&self, what: &str, code: i16, expected: &[ResponseError]) -> Option<()> {
        let Some(error) = ResponseError::try_from_code(code) else {
            return Some(());
        };
        tracing::debug!("{what} gets {error:?}");
        if !(error.is_retriable() || expected.contains(&error)) {
            let detail = format!("{what} got {error:?}");
            self.world.fail(Invariant::ErrorsAreRetriable, detail);
        }
        None
    }
}
