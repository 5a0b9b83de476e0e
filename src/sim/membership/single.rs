//! A single node, over a store that fails.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::{LocalBoxFuture, join_all, ready};
use uuid::Uuid;

use super::{Member, Rig, creation, deletion};
use crate::cluster::ledger::LedgerError;
use crate::cluster::{COMMANDS_QUEUED_MAX, ClusterError, OpenError};
use crate::config::Config;
use crate::controller::Command;
use crate::metadata::{ClusterId, LeaderEpoch, TopicId};
use crate::store::{Children, Node, Op, Reply, SessionId, Store, StoreError, Watch};

const CLUSTER: ClusterId = ClusterId(Uuid::from_u128(7));

/// What a disk does with one commit.
#[derive(Clone, Copy, PartialEq)]
enum Commit {
    Stored,
    Lost,
    StoredButReportedLost,
}

/// Outlives each run of the node.
struct Faulty {
    store: Rc<dyn Store>,
    commit: RefCell<Box<dyn FnMut() -> Commit>>,
    is_readable: Cell<bool>,
}

fn failure<T: 'static>() -> Reply<T> {
    ready(Err(StoreError::Failed("disk fault".into()))).boxed_local()
}

impl Faulty {
    fn new(rig: &Rig) -> Rc<Faulty> {
        Rc::new(Faulty {
            store: rig.ensemble.observer(),
            commit: RefCell::new(Box::new(|| Commit::Stored)),
            is_readable: Cell::new(true),
        })
    }

    fn set_commits(&self, commit: impl FnMut() -> Commit + 'static) {
        *self.commit.borrow_mut() = Box::new(commit);
    }

    fn read<T: 'static>(&self, read: Reply<T>) -> Reply<T> {
        if self.is_readable.get() {
            read
        } else {
            failure()
        }
    }
}

impl Store for Faulty {
    fn session(&self) -> Option<SessionId> {
        Some(SessionId(1))
    }

    fn get(&self, path: &str) -> Reply<Option<Node>> {
        self.read(self.store.get(path))
    }

    fn children(&self, path: &str) -> Reply<Children> {
        self.read(self.store.children(path))
    }

    fn watch(&self, path: &str) -> Reply<(Option<Node>, Watch)> {
        panic!("a single node watches {path}")
    }

    fn watch_children(&self, path: &str) -> Reply<(Children, Watch)> {
        panic!("a single node watches the children of {path}")
    }

    fn multi(&self, ops: Vec<Op>) -> Reply<()> {
        let commit = self.commit.borrow_mut()();
        if commit != Commit::Lost {
            // A refusal would mean that the ledger has lost track of the store.
            self.store.multi(ops).now_or_never().unwrap().unwrap();
        }
        match commit {
            Commit::Stored => ready(Ok(())).boxed_local(),
            _ => failure(),
        }
    }

    fn close(&self) -> LocalBoxFuture<'static, ()> {
        ready(()).boxed_local()
    }
}

fn open(rig: &Rig, store: &Rc<Faulty>, id: ClusterId) -> Result<Member, OpenError> {
    let machine = (1, rig.boot(1).0, None, store.clone() as Rc<dyn Store>);
    rig.join(machine, Config::with(&[]), Some(id))
}

fn first_start(seed: u64) -> (Rig, Rc<Faulty>, Member) {
    let rig = Rig::new(seed);
    let store = Faulty::new(&rig);
    let node = open(&rig, &store, CLUSTER).unwrap();
    (rig, store, node)
}

fn restart(rig: &Rig, store: &Rc<Faulty>, node: Member) -> Member {
    rig.wait(node.running.stop());
    store.is_readable.set(true);
    open(rig, store, CLUSTER).unwrap()
}

#[test]
fn topics_survive_a_restart_in_a_new_leader_epoch() {
    let (rig, store, node) = first_start(0);
    for command in [
        creation("kept", 100),
        creation("gone", 100),
        deletion("gone"),
    ] {
        rig.ask(&node, command).unwrap().unwrap();
    }
    rig.run_for(Duration::from_secs(1));
    let (handle, before) = (node.handle.clone(), node.served.topic("kept").unwrap());
    let node = restart(&rig, &store, node);
    let late = rig.wait(handle.submit(creation("late", 1)));
    assert_eq!(late, Err(ClusterError::Stopped));

    let after = node.served.topic("kept").unwrap();
    assert_eq!((after.id, after.partitions.len()), (before.id, 100));
    for partition in &after.partitions {
        assert_eq!(partition.leader, before.partitions[0].leader);
        assert_eq!(partition.leader_epoch, LeaderEpoch(1));
    }
    assert_eq!(rig.stored("/topics"), [after.id.to_string()]);
    assert_eq!(rig.stored("/partitions").len(), 2);
}

#[test]
fn an_idle_node_has_no_timer() {
    let (rig, _, node) = first_start(0);
    rig.ask(&node, creation("t", 1)).unwrap().unwrap();
    rig.run_for(Duration::from_secs(1));
    let mut processes = rig.processes.borrow_mut();
    assert_eq!(processes.get_mut(&1).unwrap().next_turn(), None);
}

#[test]
fn a_creation_cut_short_leaves_no_topic_and_is_swept_up() {
    let (rig, store, node) = first_start(0);
    let mut first = Some(Commit::Stored);
    store.set_commits(move || first.take().unwrap_or(Commit::Lost));
    let cut_short = rig.ask(&node, creation("big", 10_000));
    assert!(matches!(cut_short, Err(ClusterError::Store(_))));
    assert!(node.served.topic("big").is_none() && !rig.stored("/partitions").is_empty());
    store.set_commits(|| Commit::Stored);
    rig.ask(&node, creation("big", 1)).unwrap().unwrap();
    assert_eq!(rig.stored("/partitions").len(), 1);
}

#[test]
fn a_deletion_that_the_shards_never_heard_of_is_reported_at_the_next_start() {
    let (rig, store, node) = first_start(0);
    let topic = rig.ask(&node, creation("t", 1)).unwrap().unwrap();
    store.set_commits(|| Commit::StoredButReportedLost);
    store.is_readable.set(false);
    rig.ask(&node, deletion("t")).unwrap_err();
    assert!(node.served.topic("t").is_some());
    let node = restart(&rig, &store, node);
    assert_eq!(
        (node.served.topic("t"), node.deleted),
        (None, vec![topic.id])
    );
}

#[test]
fn a_node_starts_and_leads_while_the_store_cannot_be_written() {
    let (rig, store, node) = first_start(0);
    rig.ask(&node, creation("t", 1)).unwrap().unwrap();
    let topic = node.served.topic("t");
    store.set_commits(|| Commit::Lost);
    let node = restart(&rig, &store, node);
    assert!(node.served.topic("t") == topic && node.served.own_epoch.get().is_some());

    let allocate = || rig.wait(node.handle.submit(Command::AllocateProducerIds));
    assert!(matches!(allocate(), Err(ClusterError::Store(_))));
    store.set_commits(|| Commit::Stored);
    allocate().unwrap();
    let partition = &node.served.topic("t").unwrap().partitions[0];
    assert_eq!(partition.leader_epoch, LeaderEpoch(1));
}

#[test]
fn a_store_of_another_cluster_or_with_parts_missing_is_refused() {
    let (rig, store, node) = first_start(0);
    rig.ask(&node, creation("t", 1)).unwrap().unwrap();
    rig.wait(node.running.stop());
    let other = open(&rig, &store, ClusterId(Uuid::from_u128(8))).err();
    assert!(matches!(other, Some(OpenError::OtherCluster { .. })));

    let path = format!("/partitions/{}", rig.stored("/partitions")[0]);
    (rig.wait(store.multi(vec![Op::Delete { path, version: 0 }]))).unwrap();
    assert!(matches!(
        open(&rig, &store, CLUSTER).err(),
        Some(OpenError::Ledger(LedgerError::Damaged { .. }))
    ));
}

#[test]
fn a_backlog_is_refused_at_once_and_clears() {
    let (rig, _, node) = first_start(0);
    node.served.stall(true);
    let submit = |command| node.handle.submit(command);
    let mut waiting: Vec<_> = (0..30).map(|_| submit(creation("t", 10_000))).collect();
    assert_eq!(rig.ask(&node, creation("u", 1)), Err(ClusterError::Busy));
    waiting.extend((0..COMMANDS_QUEUED_MAX).map(|_| submit(Command::AllocateProducerIds)));
    rig.run_for(Duration::from_secs(1));
    node.served.stall(false);
    let answers = rig.wait(join_all(waiting));
    assert!(answers[0].is_ok() && answers[30].is_ok());
    assert_eq!(answers.last(), Some(&Err(ClusterError::Busy)));
    rig.ask(&node, creation("u", 1)).unwrap().unwrap();
}

#[test]
fn no_answer_is_taken_back_whatever_fails() {
    for seed in 0..12 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let (rig, store, mut node) = first_start(seed);
        let mut faults = rng.fork();
        store.set_commits(move || match faults.u8(..8) {
            0 => Commit::Lost,
            1 => Commit::StoredButReportedLost,
            _ => Commit::Stored,
        });
        // A name is absent from this while a failed command leaves its state in doubt.
        let mut promised: BTreeMap<&str, Option<TopicId>> = BTreeMap::new();
        let mut unused_producer_id = 0;
        for _ in 0..60 {
            let name = rng.choice(["a", "b", "c"]).unwrap();
            store.is_readable.set(rng.u8(..4) > 0);
            let outcome = match rng.u8(..8) {
                0 => {
                    node = restart(&rig, &store, node);
                    Ok(None)
                }
                1 => (rig.wait(node.handle.submit(Command::AllocateProducerIds))).map(|reply| {
                    let ids = reply.into_producer_ids().unwrap();
                    assert!(ids.start >= unused_producer_id, "seed {seed}");
                    unused_producer_id = ids.end;
                    None
                }),
                2..5 => rig.ask(&node, deletion(name)).map(|_| Some(None)),
                _ => (rig.ask(&node, creation(name, rng.i32(1..200))))
                    .map(|result| result.ok().map(|topic| Some(topic.id))),
            };
            match outcome {
                Ok(state) => promised.extend(state.map(|id| (name, id))),
                Err(_) => drop(promised.remove(name)),
            }
            for (name, id) in &promised {
                let served = node.served.topic(name).map(|topic| topic.id);
                assert_eq!(served, *id, "seed {seed}: {name}");
            }
        }
    }
}
