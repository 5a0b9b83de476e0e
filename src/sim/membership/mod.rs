//! Scripted tests of `cluster` and `peer` alone, on simulated machines and over a host with no logs.

mod handshake;
mod members;
mod single;

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::channel::oneshot;
use uuid::Uuid;

use super::machine::{Disk, Ensemble, Network, Process, address_of};
use super::world::{Weather, World};
use crate::cluster::{
    Cluster, ClusterError, ClusterHandle, Host, Identity, OpenError, Running, Update,
};
use crate::config::Config;
use crate::controller::{Command, NewTopic, TopicRef, TopicResult};
use crate::io::{Handle, Io, Signal};
use crate::metadata::{
    BrokerEpoch, BrokerId, ClusterId, DirectoryId, Endpoint, LogEnd, Members, PartitionId, Topic,
    TopicId,
};
use crate::net::Socket;
use crate::store::Store;

const PEER_PORT: u16 = 9192;
const STORE_SESSION: Duration = Duration::from_secs(6);
/// Nothing that a test waits for takes as long.
const PATIENCE: Duration = Duration::from_secs(120);

fn endpoint(machine: usize, port: u16) -> Endpoint {
    let host = address_of(machine, port).ip().to_string();
    Endpoint { host, port }
}

/// What the shards would know.
#[derive(Default)]
struct Served {
    topics: RefCell<BTreeMap<TopicId, Arc<Topic>>>,
    members: RefCell<Arc<Members>>,
    own_epoch: Cell<Option<BrokerEpoch>>,
    is_stalled: Cell<bool>,
    is_deleting: Cell<bool>,
    resumed: Signal,
}

impl Served {
    fn topic(&self, name: &str) -> Option<Arc<Topic>> {
        let topics = self.topics.borrow();
        topics.values().find(|it| *it.name == *name).cloned()
    }

    fn stall(&self, is_stalled: bool) {
        self.is_stalled.set(is_stalled);
        self.resumed.notify();
    }
}

impl Host for Rc<Served> {
    async fn deletions_done(&self) {
        let is_done = || (!self.is_deleting.get()).then_some(());
        self.resumed.until(is_done).await;
    }

    async fn apply(&self, update: Update) {
        self.ping().await;
        assert_eq!(update.missing, []);
        let mut topics = self.topics.borrow_mut();
        topics.retain(|id, _| !update.deleted.contains(id));
        for topic in update.topics {
            let mut others = topics.values().filter(|other| other.id != topic.id);
            assert!(others.all(|other| other.name != topic.name));
            topics.insert(topic.id, topic);
        }
        self.members.replace(update.members);
        self.own_epoch.set(update.own_epoch);
    }

    async fn log_ends(&self, partitions: Vec<PartitionId>) -> Vec<Option<LogEnd>> {
        let (last_epoch, offset) = (-1, 0);
        vec![Some(LogEnd { last_epoch, offset }); partitions.len()]
    }

    async fn ping(&self) {
        let is_running = || (!self.is_stalled.get()).then_some(());
        self.resumed.until(is_running).await;
    }

    fn serve_follower(&self, _: Socket, follower: BrokerId, _: BrokerEpoch, _: u16) {
        panic!("broker {follower} has nothing to pull");
    }

    fn serve_calls(&self, _: Socket, from: BrokerId, _: BrokerEpoch, _: u16) {
        panic!("broker {from} has no shards");
    }
}

struct Member {
    cluster_id: ClusterId,
    handle: ClusterHandle,
    served: Rc<Served>,
    /// As the store had them at the start.
    deleted: Vec<TopicId>,
    running: Running,
}

struct Rig {
    world: Rc<World>,
    network: Rc<Network>,
    ensemble: Rc<Ensemble>,
    processes: RefCell<BTreeMap<usize, Process>>,
}

impl Rig {
    fn new(seed: u64) -> Rig {
        let world = World::new(seed, Weather::default());
        let network = Network::new(world.clone(), 64 << 10);
        Rig {
            ensemble: Ensemble::start(&world, &network, STORE_SESSION),
            processes: RefCell::default(),
            world,
            network,
        }
    }

    /// Kills what ran on the machine. Gives the new process's one thread, its port and its store.
    fn boot(&self, machine: usize) -> (Io, Handle, Rc<dyn Store>) {
        self.kill(machine);
        let disk = Rc::new(RefCell::new(Disk::formatted(&["/data".into()])));
        let process = Process::new((&self.world, &self.network), machine, disk, 1);
        let (io, listener) = (process.threads[0].io().clone(), process.listen(PEER_PORT));
        let store = self.ensemble.connect(&process);
        self.processes.borrow_mut().insert(machine, process);
        (io, listener, store)
    }

    fn kill(&self, machine: usize) {
        // The test may still hold a part of it.
        let _ = (self.processes.borrow_mut().remove(&machine)).map(Process::kill);
    }

    fn pause(&self, machine: usize, is_paused: bool) {
        (self.processes.borrow()[&machine].kernel.is_paused).set(is_paused);
    }

    /// Opens the cluster and joins it, as a broker does. Each machine has one data directory.
    fn join(
        &self,
        (machine, io, listener, store): (usize, Io, Option<Handle>, Rc<dyn Store>),
        config: Arc<Config>,
        stamped: Option<ClusterId>,
    ) -> Result<Member, OpenError> {
        let identity = Identity {
            listeners: [("PLAINTEXT".into(), endpoint(machine, 9092))].into(),
            replication: listener.as_ref().map(|_| endpoint(machine, PEER_PORT)),
            directories: vec![DirectoryId(Uuid::from_u128(machine as u128))],
            clean_epoch: None,
        };
        self.wait(spawn(&io.clone(), async move {
            let cluster = Cluster::open(io, config, store, stamped, None).await?;
            cluster.check_id_is_free(&identity).await?;
            let served = Rc::new(Served::default());
            let topics = cluster.topics().into_iter().map(|it| (it.id, it));
            served.topics.replace(topics.collect());
            Ok(Member {
                cluster_id: cluster.cluster_id(),
                handle: cluster.handle(),
                deleted: cluster.deleted_topics(),
                running: cluster.start(served.clone(), identity, listener).await?,
                served,
            })
        }))
    }

    /// Runs the next event or turn, unless that is due after `limit`.
    fn step(&self, limit: Duration) -> bool {
        let mut processes = self.processes.borrow_mut();
        let due = (processes.iter_mut()).filter_map(|(id, it)| Some((it.next_turn()?.0, *id)));
        let turn = due.min().filter(|(time, _)| *time <= limit);
        if (self.world).run_event_by(turn.map_or(limit, |(time, _)| time)) {
            return true;
        }
        let Some((time, machine)) = turn else {
            return false;
        };
        self.world.advance_to(time);
        processes.get_mut(&machine).unwrap().threads[0].turn();
        true
    }

    fn run_for(&self, duration: Duration) {
        let limit = self.world.now() + duration;
        while self.step(limit) {}
        self.world.advance_to(limit);
    }

    /// Says how long that took.
    #[track_caller]
    fn until(&self, mut is_done: impl FnMut() -> bool) -> Duration {
        let start = self.world.now();
        while !is_done() {
            assert!(self.step(start + PATIENCE), "it never happened");
        }
        self.world.now() - start
    }

    #[track_caller]
    fn wait<T>(&self, future: impl Future<Output = T>) -> T {
        let (mut future, mut output) = (pin!(future), None);
        self.until(|| {
            output = future.as_mut().now_or_never();
            output.is_some()
        });
        output.unwrap()
    }

    fn ask(&self, member: &Member, command: Command) -> Result<TopicResult, ClusterError> {
        let reply = self.wait(member.handle.submit(command))?;
        Ok(reply.into_topics().unwrap().remove(0))
    }

    /// The names of a node's children in the store.
    fn stored(&self, parent: &str) -> Vec<String> {
        let children = self.wait(self.ensemble.observer().children(parent));
        (children.unwrap().into_iter().map(|(name, _)| name)).collect()
    }
}

impl Drop for Rig {
    fn drop(&mut self) {
        self.processes.take().into_values().for_each(|process| {
            let _ = process.kill();
        });
        self.world.end();
    }
}

fn spawn<T: 'static, F>(io: &Io, task: F) -> impl Future<Output = T> + use<T, F>
where
    F: Future<Output = T> + 'static,
{
    let (sender, output) = oneshot::channel();
    io.spawn(async move { drop(sender.send(task.await)) });
    output.map(|output| output.expect("its process lives"))
}

fn creation(name: &str, partitions: i32) -> Command {
    let topic = NewTopic {
        partitions: Some(partitions),
        ..NewTopic::named(name)
    };
    Command::CreateTopics {
        topics: vec![topic],
        validate_only: false,
    }
}

fn deletion(name: &str) -> Command {
    Command::DeleteTopics(vec![TopicRef::Name(name.into())])
}
