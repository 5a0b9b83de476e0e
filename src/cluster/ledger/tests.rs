use std::cell::{Cell, RefCell};
use std::sync::Arc;

use futures::FutureExt;
use futures::executor::block_on;
use futures::future::{LocalBoxFuture, ready};
use tempfile::TempDir;

use super::*;
use crate::datadir::{DataDirs, Home};
use crate::metadata::{BrokerId, PartitionId, PartitionState};
use crate::store::{Children, EmbeddedStore, Reply, SessionId, Watch};

/// Notes what is written, and fails once `commits_left` runs out.
struct Flaky {
    store: EmbeddedStore,
    commits_left: Cell<usize>,
    /// Whether a commit that fails takes effect all the same.
    loses_only_replies: Cell<bool>,
    written: RefCell<Vec<String>>,
    _dir: TempDir,
}

impl Store for Flaky {
    fn session(&self) -> Option<SessionId> {
        self.store.session()
    }

    fn get(&self, path: &str) -> Reply<Option<Node>> {
        self.store.get(path)
    }

    fn watch(&self, path: &str) -> Reply<(Option<Node>, Watch)> {
        self.store.watch(path)
    }

    fn children(&self, path: &str) -> Reply<Children> {
        self.store.children(path)
    }

    fn watch_children(&self, path: &str) -> Reply<(Children, Watch)> {
        self.store.watch_children(path)
    }

    fn multi(&self, ops: Vec<Op>) -> Reply<()> {
        let Some(left) = self.commits_left.get().checked_sub(1) else {
            if self.loses_only_replies.get() {
                block_on_ready(self.store.multi(ops)).unwrap();
            }
            return ready(Err(StoreError::Failed("cut off".into()))).boxed_local();
        };
        self.commits_left.set(left);
        let writes = ops.iter().filter(|op| !matches!(op, Op::Check { .. }));
        (self.written.borrow_mut()).extend(writes.map(|op| op.path().to_owned()));
        self.store.multi(ops)
    }

    fn close(&self) -> LocalBoxFuture<'static, ()> {
        self.store.close()
    }
}

fn block_on_ready(reply: Reply<()>) -> Result<(), StoreError> {
    reply
        .now_or_never()
        .expect("the embedded store never waits")
}

fn empty_store() -> Rc<Flaky> {
    let dir = tempfile::tempdir().unwrap();
    Rc::new(Flaky {
        store: EmbeddedStore::open(&dir.path().join("store")).unwrap(),
        commits_left: Cell::new(usize::MAX),
        loses_only_replies: Cell::new(false),
        written: RefCell::default(),
        _dir: dir,
    })
}

fn identity() -> Identity {
    Identity {
        cluster_id: ClusterId::random(),
        secret: [7; 32],
    }
}

fn founded_store() -> Rc<Flaky> {
    let store = empty_store();
    block_on(establish(&*store, identity())).unwrap();
    store
}

fn take_over(store: Rc<dyn Store>) -> (Ledger, Image) {
    block_on(async {
        let fence = Fence::read(&*store).await.unwrap();
        let fence = fence.advance(&*store, Vec::new()).await.unwrap();
        Ledger::load(store, fence).await.unwrap()
    })
}

fn state(partition_epoch: i32) -> PartitionState {
    PartitionState {
        partition_epoch,
        ..PartitionState::new([1, 2, 3].map(BrokerId).into())
    }
}

fn topic(id: TopicId, partitions: usize) -> Record {
    Record::Topic(Arc::new(Topic {
        name: TopicName::new("t").unwrap(),
        id,
        partitions: vec![state(0); partitions],
        overrides: [("retention.ms".into(), "1".into())].into(),
    }))
}

fn change(topic: TopicId, index: i32, partition_epoch: i32) -> Record {
    Record::Partition(PartitionId { topic, index }, state(partition_epoch))
}

fn settings(scope: Scope, values: &[&str]) -> Record {
    let values = values.iter().map(|&value| ("key".into(), value.into()));
    Record::Settings(scope, values.collect())
}

fn image_of(records: &[Record]) -> Image {
    let mut image = Image::default();
    records.iter().for_each(|record| image.apply(record));
    image
}

#[test]
fn a_replaced_controller_cannot_commit_even_nothing() {
    let store = founded_store();
    let (mut replaced, _) = take_over(store.clone());
    block_on(replaced.commit(&[])).unwrap();
    let (mut successor, _) = take_over(store);
    block_on(replaced.commit(&[])).unwrap_err();
    block_on(successor.commit(&[])).unwrap();
}

#[test]
fn a_change_rewrites_only_its_chunks_and_never_passes_another_kind_of_record() {
    let (store, id) = (founded_store(), TopicId::random());
    let (mut ledger, _) = take_over(store.clone());
    let records = [
        topic(id, 200),
        topic(id, 260),
        change(id, 70, 1),
        change(id, 0, 1),
        change(id, 71, 1),
        Record::ProducerIds { next: 5 },
        change(id, 0, 2),
    ];
    block_on(ledger.commit(&records[..1])).unwrap();
    store.written.take();
    block_on(ledger.commit(&records[1..])).unwrap();
    let chunk = |chunk| chunk_path(id, chunk);
    let grown = [chunk(3), chunk(4), topic_path(id)];
    let changed = [chunk(0), chunk(1), PRODUCER_IDS.into(), chunk(0)];
    assert_eq!(store.written.take(), [&grown[..], &changed].concat());
    assert_eq!(take_over(store).1, image_of(&records));
}

#[test]
fn a_commit_that_is_cut_short_leaves_a_prefix_from_which_it_can_be_finished() {
    let (first, second) = (TopicId::random(), TopicId::random());
    let records = [
        topic(first, 4000),
        topic(first, 9000),
        Record::TopicDeleted(first, Deletion::default()),
        topic(second, 4000),
        Record::TopicForgotten(first),
    ];
    for commits in 0.. {
        let store = founded_store();
        let (mut ledger, _) = take_over(store.clone());
        store.commits_left.set(commits);
        let is_whole = block_on(ledger.commit(&records)).is_ok();
        store.commits_left.set(usize::MAX);

        let (mut ledger, image) = take_over(store.clone());
        let stored = (0..=records.len()).find(|&count| image_of(&records[..count]) == image);
        block_on(ledger.commit(&records[stored.expect("a prefix")..])).unwrap();
        assert_eq!(block_on(read_image(&*store)).unwrap(), image_of(&records));
        let chunks = block_on(store.children(PARTITIONS)).unwrap();
        assert_eq!(chunks.len(), 4000_usize.div_ceil(PARTITIONS_PER_CHUNK));
        if is_whole {
            return assert!(commits > 3, "the test needs a commit that is split");
        }
    }
}

#[test]
fn settings_are_read_back_and_a_scope_without_any_leaves_no_node() {
    let (store, id) = (founded_store(), TopicId::random());
    let (mut ledger, _) = take_over(store.clone());
    let group = |id: &str| Scope::Group(id.into());
    let records = [
        topic(id, 100),
        Record::TopicSettings(id, Overrides::new()),
        settings(Scope::Cluster, &["1"]),
        settings(Scope::Broker(BrokerId(2)), &["2"]),
        settings(group("a/../\0é"), &["3"]),
        settings(group("cluster"), &["4"]),
        settings(Scope::Cluster, &["5"]),
        settings(group("cluster"), &[]),
    ];
    block_on(ledger.commit(&records)).unwrap();
    assert_eq!(block_on(store.children(SETTINGS)).unwrap().len(), 3);
    let image = take_over(store).1;
    assert_eq!(image, image_of(&records));
    assert_eq!(image, image_of(&image.records()));
}

#[test]
fn the_first_founder_wins() {
    let (store, first) = (empty_store(), identity());
    assert!(block_on(read_identity(&*store)).unwrap().is_none());
    assert!(block_on(read_image(&*store)).is_err());
    for fresh in [first, identity()] {
        assert!(block_on(establish(&*store, fresh)).unwrap() == first);
    }
}

#[test]
fn a_store_of_another_product_or_version_is_refused() {
    for (path, data, cause) in [
        (CLUSTER, "", "Apache Kafka"),
        (BROKERS, "", "holds /brokers"),
        (CLUSTER, r#"{"format":2}"#, "format 2"),
        (CLUSTER, "{", "/cluster is damaged"),
    ] {
        let (store, path, data) = (empty_store(), path.into(), data.into());
        block_on(store.multi(vec![Op::Create { path, data }])).unwrap();
        let error = block_on(establish(&*store, identity())).err().unwrap();
        assert!(error.to_string().contains(cause), "{error}");
    }
}

#[test]
fn a_missing_chunk_is_not_read_as_fewer_partitions() {
    let (store, id) = (founded_store(), TopicId::random());
    block_on(take_over(store.clone()).0.commit(&[topic(id, 100)])).unwrap();
    let (path, version) = (chunk_path(id, 1), 0);
    block_on(store.multi(vec![Op::Delete { path, version }])).unwrap();
    let read = block_on(read_image(&*store));
    assert!(matches!(read, Err(LedgerError::Damaged { .. })));
}

/// A stopped single node, which holds `records`.
fn single_node(records: &[Record]) -> (TempDir, Identity) {
    let (dir, identity) = (tempfile::tempdir().unwrap(), identity());
    let mut dirs = lock(&dir, Home::Embedded).unwrap();
    dirs.stamp(identity.cluster_id).unwrap();
    let store = EmbeddedStore::open(&dirs.metadata_copies()[0].1).unwrap();
    block_on(establish(&store, identity)).unwrap();
    block_on(take_over(Rc::new(store)).0.commit(records)).unwrap();
    (dir, identity)
}

fn lock(dir: &TempDir, home: Home) -> Option<DataDirs> {
    DataDirs::lock(&[dir.path().into()], BrokerId(1), home, &[]).ok()
}

fn run_adopt(dir: &TempDir, target: &Flaky) -> Result<bool, AdoptError> {
    let mut dirs = DataDirs::lock_used(&[dir.path().into()], BrokerId(1)).unwrap();
    block_on(adopt(&mut dirs, target))
}

#[test]
fn a_move_that_is_cut_short_lets_nothing_start_and_can_be_finished() {
    let records = [
        topic(TopicId::random(), 4000),
        settings(Scope::Cluster, &["1"]),
        settings(Scope::Group("g".into()), &["2"]),
        Record::ProducerIds { next: 3000 },
    ];
    for attempt in 0.. {
        let ((dir, identity), target) = (single_node(&records), empty_store());
        target.commits_left.set(attempt / 2);
        target.loses_only_replies.set(attempt % 2 == 1);
        if run_adopt(&dir, &target).is_ok() {
            return assert!(attempt >= 8, "the test needs a copy that is split");
        }
        assert!(lock(&dir, Home::Embedded).is_none() && lock(&dir, Home::ZooKeeper).is_none());
        if let Ok(Some(_)) = block_on(read_identity(&*target)) {
            assert_eq!(block_on(read_image(&*target)).unwrap(), image_of(&records));
        }

        target.commits_left.set(usize::MAX);
        assert!(run_adopt(&dir, &target).unwrap());
        assert!(!run_adopt(&dir, &target).unwrap());
        assert!(block_on(read_identity(&*target)).unwrap() == Some(identity));
        assert_eq!(take_over(target).1, image_of(&records));
        assert!(lock(&dir, Home::ZooKeeper).is_some());
    }
}

#[test]
fn a_node_moves_only_into_an_empty_store_and_only_once() {
    let (dir, _) = single_node(&[]);
    let refused = run_adopt(&dir, &founded_store());
    assert!(matches!(refused, Err(AdoptError::Occupied(_))));
    assert!(lock(&dir, Home::Embedded).is_some());
    run_adopt(&dir, &empty_store()).unwrap();
    let refused = run_adopt(&dir, &empty_store());
    assert!(matches!(refused, Err(AdoptError::MovedElsewhere)));
}

#[test]
fn an_acl_rewrites_one_small_node_and_its_room_is_used_again() {
    use crate::metadata::{Acl, Operation, PatternType, Permission, Principal, ResourceType};
    let acl = |number: usize| {
        Arc::new(Acl {
            resource_type: ResourceType::Group,
            pattern_type: PatternType::Prefixed,
            name: format!("\u{1}{number:04}"),
            principal: Principal::user("billing"),
            host: "*".into(),
            operation: Operation::Read,
            permission: Permission::Allow,
        })
    };
    let store = founded_store();
    let mut records = Vec::from_iter((0..2000).map(acl).map(Record::Acl));
    block_on(take_over(store.clone()).0.commit(&records)).unwrap();
    let nodes = block_on(store.children(ACLS)).unwrap();
    assert!(nodes.len() > 5 && nodes.iter().all(|(_, node)| node.data.len() < 34 << 10));

    for record in [Record::AclDeleted(acl(0)), Record::Acl(acl(2000))] {
        let (mut ledger, image) = take_over(store.clone());
        assert_eq!(image, image_of(&records));
        store.written.take();
        records.push(record.clone());
        block_on(ledger.commit(&[record])).unwrap();
        assert_eq!(store.written.take(), ["/acls/0"]);
    }
    let all = Vec::from_iter((1..=2000).map(acl).map(Record::AclDeleted));
    block_on(take_over(store.clone()).0.commit(&all)).unwrap();
    assert_eq!(block_on(store.children(ACLS)).unwrap(), []);
}
