//! A single node's store: a copy in each data directory, so that it outlives any of its disks.
//!
//! Every write goes to every copy, and a copy that misses one is out until the next start renews
//! it. Each copy counts the writes that it knows each directory to have been given. That tells a
//! copy that is merely behind from one that ran by itself while the others were away.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use futures::FutureExt;
use futures::future::{LocalBoxFuture, ready};

use super::{Children, EmbeddedStore, Node, Op, Reply, SessionId, Store, StoreError, Watch};
use crate::metadata::DirectoryId;

const COUNTS: &str = "/copies.v1";
type Counts = BTreeMap<DirectoryId, u64>;

/// Every call blocks, and its reply is ready at once.
pub struct MirroredStore {
    /// Never empty. The first that works answers.
    mirrors: RefCell<Vec<Mirror>>,
}

struct Mirror {
    id: DirectoryId,
    path: PathBuf,
    store: EmbeddedStore,
}

fn at_once<T>(reply: Reply<T>) -> Result<T, StoreError> {
    reply.now_or_never().expect("an embedded store never waits")
}

fn failed(path: &Path, cause: impl std::fmt::Display) -> StoreError {
    StoreError::Failed(format!("{}: {cause}", path.display()))
}

impl Mirror {
    fn open((id, path): &(DirectoryId, PathBuf)) -> Result<Mirror, StoreError> {
        Ok(Mirror {
            id: *id,
            path: path.clone(),
            store: EmbeddedStore::open(path).map_err(|error| failed(path, error))?,
        })
    }

    /// With the node that holds them, unless nothing has been written yet.
    fn counts(&self) -> Result<(Counts, Option<Node>), StoreError> {
        let node = at_once(self.store.get(COUNTS))?;
        let counts = node.as_ref().map(|node| serde_json::from_slice(&node.data));
        let counts = counts.transpose().map_err(|it| failed(&self.path, it))?;
        Ok((counts.unwrap_or_default(), node))
    }

    /// Counts a write to the directories `ids`. A copy that has missed one refuses it.
    fn count_write(&self, ids: &[DirectoryId]) -> Result<Op, StoreError> {
        let (mut counts, node) = self.counts()?;
        ids.iter()
            .for_each(|id| *counts.entry(*id).or_default() += 1);
        let data = serde_json::to_vec(&counts).expect("plain data always serializes");
        let path = COUNTS.to_owned();
        Ok(match node {
            Some(Node { version, .. }) => Op::Set {
                path,
                data,
                version,
            },
            None => Op::Create { path, data },
        })
    }
}

/// If its disk still allows, removes the copy, which must never be taken for the latest.
fn give_up(path: &Path, error: &dyn std::error::Error) {
    tracing::error!("the metadata store goes on without its copy {path:?}: {error}");
    let _ = fs::remove_file(path);
}

impl MirroredStore {
    /// Takes the place of each copy, at least one, and renews those that are missing or behind.
    pub fn open(places: &[(DirectoryId, PathBuf)]) -> Result<MirroredStore, StoreError> {
        let mut found = Vec::new();
        let mut unreadable = None;
        for place @ (_, path) in places {
            if path.try_exists().map_err(|error| failed(path, error))? {
                match Mirror::open(place).and_then(|it| Ok((it.counts()?.0, it))) {
                    Ok(copy) => found.push(copy),
                    Err(error) => unreadable = Some(error),
                }
            }
        }
        // Nothing tells whether it had changes that the others missed.
        match (unreadable, found.first()) {
            (Some(StoreError::Failed(cause)), Some((_, good))) => {
                return Err(StoreError::Failed(format!(
                    "{cause}. Move that file away to start from the copy {}, which has every change \
                     unless the node has run without that disk since it last had both",
                    good.path.display()
                )));
            }
            (Some(error), _) => return Err(error),
            (None, _) => {}
        }
        if found.is_empty() {
            found.push((Counts::new(), Mirror::open(&places[0])?));
        }
        let latest = latest(&found)?;
        let current = found.into_iter().filter(|(counts, _)| *counts == latest);
        let mut mirrors: Vec<_> = current.map(|(_, mirror)| mirror).collect();
        let mut behind = places.to_vec();
        behind.retain(|(id, _)| mirrors.iter().all(|mirror| mirror.id != *id));
        if !behind.is_empty() {
            // It is copied while it is closed.
            let Mirror { id, path, store } = mirrors.remove(0);
            drop(store);
            for place in &behind {
                let copied = copy(&path, &place.1).map_err(|error| failed(&path, error));
                match copied.and_then(|()| Mirror::open(place)) {
                    Ok(mirror) => mirrors.push(mirror),
                    Err(error) => give_up(&place.1, &error),
                }
            }
            mirrors.insert(0, Mirror::open(&(id, path))?);
        }
        let mirrors = RefCell::new(mirrors);
        Ok(MirroredStore { mirrors })
    }

    /// Gives up the copies that fail before one answers. If none does, all stay to be tried again.
    fn ask<T>(&self, ask: impl Fn(&Mirror) -> Result<T, StoreError>) -> Result<T, StoreError> {
        let (mut mirrors, mut errors) = (self.mirrors.borrow_mut(), Vec::new());
        while let Some(mirror) = mirrors.get(errors.len()) {
            match ask(mirror) {
                Err(error @ StoreError::Failed(_)) => errors.push(error),
                answer => {
                    for (mirror, error) in mirrors.drain(..errors.len()).zip(errors) {
                        give_up(&mirror.path, &error);
                    }
                    return answer;
                }
            }
        }
        Err(errors.remove(0))
    }

    fn read<T: 'static>(&self, read: impl Fn(&EmbeddedStore) -> Reply<T>) -> Reply<T> {
        ready(self.ask(|mirror| at_once(read(&mirror.store)))).boxed_local()
    }

    fn write(&self, ops: &[Op]) -> Result<(), StoreError> {
        let ids: Vec<_> = self.mirrors.borrow().iter().map(|it| it.id).collect();
        let write = |mirror: &Mirror, count: &Op| {
            let ops = ops.iter().chain([count]).cloned();
            at_once(mirror.store.multi(ops.collect()))
        };
        let count = self.ask(|mirror| {
            let count = mirror.count_write(&ids)?;
            write(mirror, &count).map(|()| count)
        })?;
        let mut mirrors = self.mirrors.borrow_mut();
        for mirror in mirrors.split_off(1) {
            match write(&mirror, &count) {
                Ok(()) => mirrors.push(mirror),
                Err(error) => give_up(&mirror.path, &error),
            }
        }
        Ok(())
    }
}

/// The counts of the copy that has had every write that any other has.
fn latest(found: &[(Counts, Mirror)]) -> Result<Counts, StoreError> {
    let covers = |ours: &Counts, theirs: &Counts| {
        (theirs.iter()).all(|(id, count)| ours.get(id) >= Some(count))
    };
    let mut all = found.iter().map(|(counts, _)| counts);
    let latest = all.find(|ours| found.iter().all(|(theirs, _)| covers(ours, theirs)));
    latest.cloned().ok_or_else(|| {
        StoreError::Failed(
            "its copies were changed apart, each while another's disk was away. Remove all but the \
             one to keep; topics that only the others have are then set aside"
                .into(),
        )
    })
}

/// After a crash, `to` is either as it was or a whole copy.
fn copy(from: &Path, to: &Path) -> io::Result<()> {
    let unfinished = to.with_added_extension("new");
    let copied = fs::copy(from, &unfinished).and_then(|_| File::open(&unfinished)?.sync_all());
    copied.inspect_err(|_| drop(fs::remove_file(&unfinished)))?;
    fs::rename(unfinished, to)?;
    File::open(to.with_file_name("."))?.sync_all()
}

impl Store for MirroredStore {
    fn session(&self) -> Option<SessionId> {
        self.mirrors.borrow()[0].store.session()
    }

    fn get(&self, path: &str) -> Reply<Option<Node>> {
        self.read(|store| store.get(path))
    }

    fn watch(&self, path: &str) -> Reply<(Option<Node>, Watch)> {
        self.read(|store| store.watch(path))
    }

    fn children(&self, path: &str) -> Reply<Children> {
        self.read(|store| store.children(path))
    }

    fn watch_children(&self, path: &str) -> Reply<(Children, Watch)> {
        self.read(|store| store.watch_children(path))
    }

    fn multi(&self, ops: Vec<Op>) -> Reply<()> {
        ready(self.write(&ops)).boxed_local()
    }

    fn close(&self) -> LocalBoxFuture<'static, ()> {
        for mirror in self.mirrors.borrow().iter() {
            mirror.store.close().now_or_never();
        }
        ready(()).boxed_local()
    }
}

#[cfg(test)]
mod tests {
    use futures::executor::block_on;
    use tempfile::TempDir;

    use super::super::contract::{self, create};
    use super::*;

    struct Disks(TempDir, [DirectoryId; 2]);

    impl Disks {
        fn new() -> Disks {
            let ids = [(); 2].map(|()| DirectoryId::random());
            Disks(tempfile::tempdir().unwrap(), ids)
        }

        fn open(&self, present: &[usize]) -> Result<MirroredStore, StoreError> {
            let place = |&n: &usize| (self.1[n], self.0.path().join(n.to_string()));
            MirroredStore::open(&present.iter().map(place).collect::<Vec<_>>())
        }

        fn create(&self, present: &[usize], path: &str) {
            at_once(self.open(present).unwrap().multi(vec![create(path, b"")])).unwrap();
        }

        fn has(&self, present: &[usize], path: &str) -> bool {
            let found = at_once(self.open(present).unwrap().get(path));
            found.unwrap().is_some()
        }
    }

    #[test]
    fn it_keeps_the_contract() {
        let disks = Disks::new();
        let store = disks.open(&[0, 1]).unwrap();
        block_on(contract::check(1, &store));
        let reopen = || disks.open(&[1]).unwrap();
        block_on(contract::check_session_end(&store, reopen));
    }

    #[test]
    fn a_copy_that_was_away_or_is_new_is_brought_up_to_date() {
        let disks = Disks::new();
        disks.create(&[0], "/first");
        disks.create(&[1, 0], "/second");
        disks.create(&[1], "/third");
        assert!(disks.has(&[0], "/second") && !disks.has(&[0], "/third"));
        assert!(disks.has(&[0, 1], "/third"));
        assert!(disks.has(&[0], "/third") && disks.has(&[1], "/first"));
    }

    #[test]
    fn an_unreadable_copy_is_refused_until_it_is_moved_away() {
        let disks = Disks::new();
        disks.create(&[0, 1], "/both");
        let damaged = disks.0.path().join("0");
        fs::write(&damaged, [7; 4096]).unwrap();
        let refusal = disks.open(&[0, 1]).err().unwrap().to_string();
        assert!(refusal.contains("Move that file away"), "{refusal}");
        fs::remove_file(damaged).unwrap();
        assert!(disks.has(&[0, 1], "/both") && disks.has(&[0], "/both"));
    }

    #[test]
    fn copies_that_were_changed_apart_are_refused_and_kept() {
        let disks = Disks::new();
        disks.create(&[0, 1], "/both");
        disks.create(&[0], "/left");
        disks.create(&[1], "/right");
        let refusal = disks.open(&[0, 1]).err().unwrap().to_string();
        assert!(refusal.contains("changed apart"), "{refusal}");
        assert!(disks.has(&[0], "/left") && disks.has(&[1], "/right"));
    }
}
