//! What every store must do. A missed watch shows as a test that never ends.

use std::collections::{BTreeMap, HashSet};

use super::{Fence, MULTI_BYTES_MAX, Node, Op, Store, StoreError, Version};

/// `store` must be empty, and must have a session that lasts.
pub async fn check(seed: u64, store: &dyn Store) {
    writes_follow_the_model(seed, store).await;
    watches_fire(store).await;
    a_later_fence_shuts_out_an_earlier_one(store).await;
    a_large_write_is_committed_in_pieces_and_in_order(store).await;
}

/// Closes `leaving`. `reopen` then gives another session of the same store.
pub async fn check_session_end<S: Store>(leaving: &dyn Store, reopen: impl FnOnce() -> S) {
    let (path, data) = ("/kept/owned".to_owned(), b"mine".to_vec());
    let ops = vec![create("/kept", b""), Op::CreateEphemeral { path, data }];
    leaving.multi(ops).await.unwrap();
    leaving.multi(vec![set("/kept/owned", 0)]).await.unwrap();
    let session = leaving.session().expect("it has a session");
    let (node, watch) = leaving.watch("/kept/owned").await.unwrap();
    assert_eq!(node.unwrap().owner, Some(session));

    leaving.close().await;
    watch.await;
    assert_eq!(leaving.session(), None);
    let late = leaving.get("/kept").await;
    assert!(matches!(late, Err(StoreError::Failed(_))), "{late:?}");

    let store = reopen();
    assert_eq!(store.get("/kept/owned").await, Ok(None));
    assert_eq!(store.children("/kept").await, Ok(Vec::new()));
    assert_ne!(store.session(), Some(session));
    let (path, version) = ("/kept".to_owned(), 0);
    let deleted = store.multi(vec![Op::Delete { path, version }]);
    deleted.await.unwrap();
}

pub fn create(path: &str, data: &[u8]) -> Op {
    Op::Create {
        path: path.into(),
        data: data.into(),
    }
}

fn set(path: &str, version: Version) -> Op {
    Op::Set {
        path: path.into(),
        data: Vec::new(),
        version,
    }
}

fn persistent(data: Vec<u8>, version: Version) -> Node {
    Node {
        data,
        version,
        owner: None,
    }
}

/// Names that sort between a node and its children are the ones that a range scan gets wrong.
const PATHS: [&str; 7] = ["/a", "/a-", "/a0", "/a/b", "/a/c", "/a/b/c", "/a-/b"];

fn parent(path: &str) -> &str {
    path.rsplit_once('/').unwrap().0
}

fn random_op(rng: &mut fastrand::Rng) -> Op {
    let path = rng.choice(PATHS).unwrap().to_owned();
    let (data, version) = (vec![rng.u8(..); rng.usize(..3)], rng.i32(0..3));
    match rng.u8(..6) {
        0 => Op::Check { path, version },
        1 => Op::Set {
            path,
            data,
            version,
        },
        2 | 3 => Op::Create { path, data },
        _ => Op::Delete { path, version },
    }
}

/// The contract, stated over a plain map.
pub fn apply(nodes: &mut BTreeMap<String, Node>, op: &Op) -> Result<(), StoreError> {
    let (path, version, data) = match op.clone() {
        Op::Create { path, .. } if nodes.contains_key(&path) => {
            return Err(StoreError::NodeExists(path));
        }
        Op::Create { path, data } => {
            if !parent(&path).is_empty() && !nodes.contains_key(parent(&path)) {
                return Err(StoreError::NoNode(path));
            }
            nodes.insert(path, persistent(data, 0));
            return Ok(());
        }
        Op::CreateEphemeral { .. } => unreachable!("`random_op` makes none"),
        Op::Set {
            path,
            version,
            data,
        } => (path, version, Some(data)),
        Op::Delete { path, version } | Op::Check { path, version } => (path, version, None),
    };
    if nodes
        .get(&path)
        .ok_or(StoreError::NoNode(path.clone()))?
        .version
        != version
    {
        return Err(StoreError::BadVersion(path));
    }
    if let Some(data) = data {
        nodes.insert(path, persistent(data, version + 1));
    } else if matches!(op, Op::Delete { .. }) {
        if nodes.keys().any(|other| parent(other) == path) {
            return Err(StoreError::NotEmpty(path));
        }
        nodes.remove(&path);
    }
    Ok(())
}

async fn writes_follow_the_model(seed: u64, store: &dyn Store) {
    let mut rng = fastrand::Rng::with_seed(seed);
    let mut nodes = BTreeMap::new();
    let mut outcomes = HashSet::new();
    // Success and each refusal must occur.
    for step in 0.. {
        if step >= 300 && outcomes.len() == 5 {
            break;
        }
        let ops: Vec<Op> = (0..rng.usize(1..3)).map(|_| random_op(&mut rng)).collect();
        let mut changed = nodes.clone();
        let expected = ops.iter().try_for_each(|op| apply(&mut changed, op));
        let outcome = store.multi(ops.clone()).await;
        assert_eq!(outcome, expected, "seed {seed}: {ops:?}");
        outcomes.insert(expected.as_ref().err().map(std::mem::discriminant));
        if expected.is_ok() {
            nodes = changed;
        }
        for path in PATHS {
            assert_eq!(store.get(path).await.unwrap().as_ref(), nodes.get(path));
            let children = nodes.iter().filter(|(child, _)| parent(child) == path);
            let children =
                children.map(|(child, node)| (child[path.len() + 1..].to_owned(), node.clone()));
            assert_eq!(store.children(path).await, Ok(children.collect()));
        }
    }
}

async fn watches_fire(store: &dyn Store) {
    store.multi(vec![create("/w", b"")]).await.unwrap();
    let (path, version) = ("/w/x".to_owned(), 1);
    let steps = [
        (None, create("/w/x", b"")),
        (Some(0), set("/w/x", 0)),
        (Some(1), Op::Delete { path, version }),
    ];
    for (version, op) in steps {
        let (node, of_node) = store.watch("/w/x").await.unwrap();
        assert_eq!(node.map(|node| node.version), version);
        let (children, of_children) = store.watch_children("/w").await.unwrap();
        assert_eq!(children.len(), usize::from(version.is_some()));
        let changes_children = !matches!(op, Op::Set { .. });
        store.multi(vec![op]).await.unwrap();
        of_node.await;
        if changes_children {
            of_children.await;
        }
    }
}

async fn a_later_fence_shuts_out_an_earlier_one(store: &dyn Store) {
    let none = Fence::read(store).await.unwrap();
    let earlier = none.advance(store, Vec::new()).await.unwrap();
    let written = earlier.write(store, vec![create("/f", b"")]).await;
    assert_eq!(written, Ok(()));
    let later = earlier.advance(store, Vec::new()).await.unwrap();
    assert_eq!(Fence::read(store).await, Ok(later));
    for stale in [none, earlier] {
        let ops = vec![create("/g", b"")];
        let refused = stale.write(store, ops.clone()).await;
        assert!(matches!(refused, Err(StoreError::BadVersion(_))));
        assert!(stale.advance(store, ops).await.is_err());
    }
    later.write(store, vec![create("/g", b"")]).await.unwrap();
}

/// The whole is larger than a request to ZooKeeper may be.
async fn a_large_write_is_committed_in_pieces_and_in_order(store: &dyn Store) {
    let half = vec![0; MULTI_BYTES_MAX / 2];
    let mut ops = vec![create("/large", b"")];
    let names = (0..10).chain([9, 10]);
    ops.extend(names.map(|name| create(&format!("/large/{name}"), &half)));
    let fence = Fence::read(store).await.unwrap();
    let refused = fence.write(store, ops).await;
    assert_eq!(refused, Err(StoreError::NodeExists("/large/9".into())));
    assert_eq!(store.children("/large").await.unwrap().len(), 10);
}
