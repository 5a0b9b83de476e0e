use std::collections::BTreeMap;
use std::fs;

use tempfile::TempDir;

use super::*;

fn embedded() -> (TempDir, EmbeddedStore) {
    let dir = tempfile::tempdir().unwrap();
    let store = EmbeddedStore::open(&dir.path().join("store")).unwrap();
    (dir, store)
}

fn create(path: &str, data: &[u8]) -> Op {
    Op::Create {
        path: path.into(),
        data: data.into(),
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
fn apply(nodes: &mut BTreeMap<String, Node>, op: &Op) -> Result<(), StoreError> {
    let (path, version, data) = match op.clone() {
        Op::Create { path, .. } if nodes.contains_key(&path) => {
            return Err(StoreError::NodeExists(path));
        }
        Op::Create { path, data } => {
            if !parent(&path).is_empty() && !nodes.contains_key(parent(&path)) {
                return Err(StoreError::NoNode(parent(&path).into()));
            }
            nodes.insert(path, Node { data, version: 0 });
            return Ok(());
        }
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
        nodes.insert(
            path,
            Node {
                data,
                version: version + 1,
            },
        );
    } else if matches!(op, Op::Delete { .. }) {
        if nodes.keys().any(|other| parent(other) == path) {
            return Err(StoreError::NotEmpty(path));
        }
        nodes.remove(&path);
    }
    Ok(())
}

/// Every store must pass this. `open` gives the same store each time, as after a restart.
fn keeps_the_contract<S: Store>(seed: u64, open: impl Fn() -> S) {
    let mut rng = fastrand::Rng::with_seed(seed);
    let mut nodes = BTreeMap::new();
    let mut outcomes = std::collections::HashSet::new();
    for _ in 0..4 {
        let mut store = open();
        for _ in 0..100 {
            let ops: Vec<Op> = (0..rng.usize(1..3)).map(|_| random_op(&mut rng)).collect();
            let mut changed = nodes.clone();
            let expected = ops.iter().try_for_each(|op| apply(&mut changed, op));
            assert_eq!(store.multi(&ops), expected, "seed {seed}: {ops:?}");
            outcomes.insert(expected.as_ref().err().map(std::mem::discriminant));
            if expected.is_ok() {
                nodes = changed;
            }
            for path in PATHS {
                assert_eq!(store.get(path).unwrap().as_ref(), nodes.get(path));
                let children = nodes.iter().filter(|(child, _)| parent(child) == path);
                let children = children
                    .map(|(child, node)| (child[path.len() + 1..].to_owned(), node.clone()));
                assert_eq!(store.children(path).unwrap(), children.collect::<Vec<_>>());
            }
        }
    }
    assert_eq!(outcomes.len(), 5, "success and each refusal must occur");
}

#[test]
fn the_embedded_store_keeps_the_contract() {
    let dir = tempfile::tempdir().unwrap();
    keeps_the_contract(1, || {
        EmbeddedStore::open(&dir.path().join("store")).unwrap()
    });
}

#[test]
fn a_later_fence_shuts_out_an_earlier_one() {
    let (_dir, mut store) = embedded();
    let earlier = Fence::claim(&mut store).unwrap();
    earlier.write(&mut store, vec![create("/a", b"")]).unwrap();
    let later = Fence::claim(&mut store).unwrap();
    let refused = earlier.write(&mut store, vec![create("/b", b"")]);
    assert!(matches!(refused, Err(StoreError::BadVersion(_))));
    later.write(&mut store, vec![create("/b", b"")]).unwrap();
}

#[test]
fn a_large_write_is_committed_in_pieces_and_in_order() {
    let (_dir, mut store) = embedded();
    let half = vec![0; MULTI_BYTES_MAX / 2];
    let ops = ["/a", "/b", "/b", "/c"].map(|path| create(path, &half));
    let fence = Fence::claim(&mut store).unwrap();
    assert_eq!(
        fence.write(&mut store, ops.into()),
        Err(StoreError::NodeExists("/b".into()))
    );
    let stored = ["/a", "/b", "/c"].map(|path| store.get(path).unwrap().is_some());
    assert_eq!(stored, [true, true, false]);
}

#[test]
fn a_file_left_by_a_crash_during_creation_is_replaced() {
    let dir = tempfile::tempdir().unwrap();
    fs::write(dir.path().join("store.new"), "half").unwrap();
    let mut store = EmbeddedStore::open(&dir.path().join("store")).unwrap();
    assert_eq!(store.get("/a"), Ok(None));
}

#[test]
fn a_damaged_file_is_never_read_as_other_data() {
    let (dir, mut store) = embedded();
    store.multi(&[create("/a", b"precious")]).unwrap();
    drop(store);
    let path = dir.path().join("store");
    let intact = fs::read(&path).unwrap();
    let mut flipped = intact.clone();
    for at in (0..intact.len()).filter(|&at| intact[at..].starts_with(b"precious")) {
        flipped[at] ^= 1;
    }
    for damaged in [
        &flipped[..],
        &intact[..intact.len() / 2],
        &intact[..100],
        b"text",
        b"",
    ] {
        fs::write(&path, damaged).unwrap();
        let read = EmbeddedStore::open(&path).and_then(|mut store| store.get("/a"));
        assert!(read.is_err(), "{} bytes read as {read:?}", damaged.len());
    }
}
