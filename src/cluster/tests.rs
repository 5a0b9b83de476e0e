use std::sync::Mutex;

use futures::executor::block_on;
use tempfile::TempDir;

use super::*;
use crate::controller::{NewTopic, TopicRef, TopicResult};
use crate::metadata::{LeaderEpoch, TopicName};
use crate::store::{Node, Op, StoreError};

/// What a disk does with one commit.
#[derive(Clone, Copy, PartialEq)]
enum Commit {
    Stored,
    Lost,
    StoredButReportedLost,
}

struct Disk {
    store: EmbeddedStore,
    commit: Box<dyn FnMut() -> Commit + Send>,
    is_readable: bool,
}

/// A real store that outlives each `Cluster`, and fails when told to.
#[derive(Clone)]
struct Faulty(Arc<Mutex<Disk>>);

fn failure() -> StoreError {
    StoreError::Failed("disk fault".into())
}

impl Faulty {
    fn read<T>(
        &self,
        read: impl FnOnce(&mut EmbeddedStore) -> Result<T, StoreError>,
    ) -> Result<T, StoreError> {
        let mut disk = self.0.lock().unwrap();
        if disk.is_readable {
            read(&mut disk.store)
        } else {
            Err(failure())
        }
    }
}

impl Store for Faulty {
    fn get(&mut self, path: &str) -> Result<Option<Node>, StoreError> {
        self.read(|store| store.get(path))
    }

    fn children(&mut self, path: &str) -> Result<Vec<(String, Node)>, StoreError> {
        self.read(|store| store.children(path))
    }

    fn multi(&mut self, ops: &[Op]) -> Result<(), StoreError> {
        let mut disk = self.0.lock().unwrap();
        let commit = (disk.commit)();
        if commit != Commit::Lost {
            // A refusal would mean that the ledger has lost track of the store.
            disk.store.multi(ops).unwrap();
        }
        if commit == Commit::Stored {
            Ok(())
        } else {
            Err(failure())
        }
    }
}

/// The topics that the shards would serve. Holding the lock stalls the control thread.
#[derive(Clone, Default)]
struct Served(Arc<Mutex<BTreeMap<TopicName, Arc<Topic>>>>);

impl Host for Served {
    fn apply(&mut self, changes: Vec<TopicChange>) {
        let mut topics = self.0.lock().unwrap();
        for change in changes {
            match change {
                TopicChange::Created(topic) => {
                    assert_eq!(topics.insert(topic.name.clone(), topic), None)
                }
                TopicChange::Deleted(topic) => {
                    assert_eq!(topics.remove(&topic.name).unwrap().id, topic.id)
                }
            }
        }
    }
}

struct Rig {
    store: Faulty,
    id: ClusterId,
    served: Served,
    _dir: TempDir,
}

impl Rig {
    fn new() -> Rig {
        let dir = tempfile::tempdir().unwrap();
        let store = EmbeddedStore::open(&dir.path().join("store")).unwrap();
        let disk = Disk {
            store,
            commit: Box::new(|| Commit::Stored),
            is_readable: true,
        };
        Rig {
            store: Faulty(Arc::new(Mutex::new(disk))),
            id: ClusterId::random(),
            served: Served::default(),
            _dir: dir,
        }
    }

    fn open(&self) -> Result<Cluster, LedgerError> {
        Cluster::over(Box::new(self.store.clone()), Config::with(&[]), self.id)
    }

    fn start(&self) -> ClusterHandle {
        let cluster = self.open().unwrap();
        let topics = cluster.topics().into_iter();
        *self.served.0.lock().unwrap() = topics.map(|topic| (topic.name.clone(), topic)).collect();
        cluster.start(self.served.clone())
    }

    fn set_commits(&self, commit: impl FnMut() -> Commit + Send + 'static) {
        self.store.0.lock().unwrap().commit = Box::new(commit);
    }

    fn set_readable(&self, is_readable: bool) {
        self.store.0.lock().unwrap().is_readable = is_readable;
    }

    fn served(&self, name: &str) -> Option<Arc<Topic>> {
        self.served.0.lock().unwrap().get(name).cloned()
    }

    fn stored(&self, parent: &str) -> Vec<(String, Node)> {
        self.store.clone().children(parent).unwrap()
    }
}

fn sized(name: &str, partitions: i32) -> Vec<NewTopic> {
    vec![NewTopic {
        partitions: Some(partitions),
        ..NewTopic::named(name)
    }]
}

fn create(
    handle: &ClusterHandle,
    name: &str,
    partitions: i32,
) -> Result<TopicResult, ClusterError> {
    block_on(handle.create_topics(sized(name, partitions), false))
        .map(|mut results| results.remove(0))
}

fn delete(handle: &ClusterHandle, name: &str) -> Result<TopicResult, ClusterError> {
    block_on(handle.delete_topics(vec![TopicRef::Name(name.into())]))
        .map(|mut results| results.remove(0))
}

#[test]
fn topics_survive_a_restart_in_a_new_leader_epoch() {
    let rig = Rig::new();
    let handle = rig.start();
    let mut topics = sized("kept", 600);
    topics[0]
        .settings
        .insert("retention.ms".into(), Some("5".into()));
    block_on(handle.create_topics(topics, false)).unwrap();
    block_on(handle.create_topics(sized("validated", 1), true)).unwrap();
    create(&handle, "gone", 600).unwrap().unwrap();
    delete(&handle, "gone").unwrap().unwrap();
    block_on(handle.stop());
    assert_eq!(create(&handle, "late", 1), Err(ClusterError::Stopped));

    let mut kept = Topic::clone(&rig.served("kept").unwrap());
    kept.partitions
        .iter_mut()
        .for_each(|partition| partition.leader_epoch = LeaderEpoch(1));
    assert_eq!(rig.open().unwrap().topics(), [Arc::new(kept)]);
    assert_eq!(
        (rig.stored("/topics").len(), rig.stored("/partitions").len()),
        (1, 3)
    );
}

#[test]
fn a_creation_cut_short_leaves_no_topic_and_is_swept_up() {
    let rig = Rig::new();
    let handle = rig.start();
    let mut first = Some(Commit::Stored);
    rig.set_commits(move || first.take().unwrap_or(Commit::Lost));
    assert!(matches!(
        create(&handle, "big", 10_000),
        Err(ClusterError::Store(_))
    ));
    assert!(rig.served("big").is_none() && !rig.stored("/partitions").is_empty());
    rig.set_commits(|| Commit::Stored);
    create(&handle, "big", 1).unwrap().unwrap();
    assert_eq!(rig.stored("/partitions").len(), 1);
}

#[test]
fn a_deletion_that_the_shards_never_heard_of_is_reported_at_the_next_start() {
    let rig = Rig::new();
    let handle = rig.start();
    let topic = create(&handle, "t", 1).unwrap().unwrap();
    rig.set_commits(|| Commit::StoredButReportedLost);
    rig.set_readable(false);
    delete(&handle, "t").unwrap_err();
    block_on(handle.stop());
    assert!(rig.served("t").is_some());
    rig.set_readable(true);
    let cluster = rig.open().unwrap();
    assert_eq!(
        (cluster.topics(), cluster.deleted_topics()),
        (vec![], vec![topic.id])
    );
}

#[test]
fn a_node_starts_and_serves_its_topics_when_the_store_cannot_be_written() {
    let rig = Rig::new();
    let handle = rig.start();
    let topic = create(&handle, "t", 1).unwrap().unwrap();
    block_on(handle.stop());
    rig.set_commits(|| Commit::Lost);
    let handle = rig.start();
    assert_eq!(rig.served("t"), Some(topic));
    block_on(handle.allocate_producer_ids()).unwrap_err();
}

#[test]
fn a_store_of_another_cluster_or_format_or_with_parts_missing_is_refused() {
    let mut rig = Rig::new();
    let handle = rig.start();
    create(&handle, "t", 1).unwrap().unwrap();
    block_on(handle.stop());
    let path = format!("/partitions/{}", rig.stored("/partitions")[0].0);
    rig.store.multi(&[Op::Delete { path, version: 0 }]).unwrap();
    assert!(matches!(rig.open(), Err(LedgerError::Damaged { .. })));
    rig.id = ClusterId::random();
    assert!(matches!(rig.open(), Err(LedgerError::OtherCluster { .. })));
    let data = br#"{"format": 2}"#.to_vec();
    rig.store
        .multi(&[Op::Set {
            path: "/cluster".into(),
            data,
            version: 0,
        }])
        .unwrap();
    assert!(matches!(rig.open(), Err(LedgerError::Format(2))));
}

#[test]
fn a_backlog_is_refused_at_once_and_clears() {
    let rig = Rig::new();
    let handle = rig.start();
    let stall = rig.served.0.lock().unwrap();
    let first = handle.create_topics(sized("t", 1), false);
    let large: Vec<_> = (0..60)
        .map(|_| handle.create_topics(sized("t", 10_000), false))
        .collect();
    assert_eq!(create(&handle, "u", 1), Err(ClusterError::Busy));
    // The stalled batch may have taken a whole queue's worth.
    let small: Vec<_> = (0..=2 * COMMANDS_QUEUED_MAX)
        .map(|_| handle.create_offsets_topic())
        .collect();
    drop(stall);
    let answers = block_on(futures::future::join_all(small));
    assert!(answers[0].is_ok() && answers.contains(&Err(ClusterError::Busy)));
    block_on(futures::future::join(
        first,
        futures::future::join_all(large),
    ))
    .0
    .unwrap();
    create(&handle, "u", 1).unwrap().unwrap();
}

#[test]
fn no_answer_is_taken_back_whatever_fails() {
    for seed in 0..6 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let rig = Rig::new();
        let mut faults = rng.fork();
        rig.set_commits(move || match faults.u8(..8) {
            0 => Commit::Lost,
            1 => Commit::StoredButReportedLost,
            _ => Commit::Stored,
        });
        let mut handle = rig.start();
        // A name is absent from this while a failed command leaves its state in doubt.
        let mut promised: BTreeMap<&str, Option<TopicId>> = BTreeMap::new();
        let mut unused_producer_id = 0;
        for _ in 0..60 {
            let name = rng.choice(["a", "b", "c"]).unwrap();
            let command = rng.u8(..8);
            rig.set_readable(command == 0 || rng.u8(..4) > 0);
            let outcome = match command {
                0 => {
                    block_on(handle.stop());
                    handle = rig.start();
                    Ok(None)
                }
                1 => block_on(handle.allocate_producer_ids()).map(|ids| {
                    assert!(ids.start >= unused_producer_id, "seed {seed}");
                    unused_producer_id = ids.end;
                    None
                }),
                2..5 => delete(&handle, name).map(|_| Some(None)),
                _ => create(&handle, name, rng.i32(1..600))
                    .map(|result| result.ok().map(|topic| Some(topic.id))),
            };
            match outcome {
                Ok(state) => promised.extend(state.map(|id| (name, id))),
                Err(_) => drop(promised.remove(name)),
            }
            for (name, id) in &promised {
                assert_eq!(
                    rig.served(name).map(|topic| topic.id),
                    *id,
                    "seed {seed}: {name}"
                );
            }
        }
        block_on(handle.stop());
    }
}
