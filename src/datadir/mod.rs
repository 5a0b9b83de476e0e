//! The node's data directories: locked, versioned, and bound to one cluster and one node.
//!
//! Every directory is checked before any is written to, so a refused start changes nothing.
//! Missing data is never taken for empty logs. Reopening the same directories writes nothing,
//! and so works on a full disk.

mod absent;
mod dir;
mod stamp;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io;
use std::path::{self, Path, PathBuf};

use crate::metadata::{BrokerId, ClusterId, DirectoryId};
use absent::Absent;
use dir::Dir;
use stamp::Stamp;
pub use stamp::{FILE as STAMP_FILE, Home};

const METADATA_FILE: &str = "metadata.redb";

#[derive(Debug, thiserror::Error)]
#[error("cannot use data directory {}: {problem}", path.display())]
pub struct DataDirError {
    pub path: PathBuf,
    pub problem: Problem,
}

#[derive(Debug, thiserror::Error)]
pub enum Problem {
    #[error("it is in use: another process holds its lock")]
    InUse,
    #[error("it was written by Apache Kafka (it holds meta.properties); use an empty directory")]
    Kafka,
    #[error(
        "it is not empty (it holds {0:?}) and has no {file}, so Tailrace did not write it; use an empty directory",
        file = stamp::FILE
    )]
    Foreign(OsString),
    #[error(
        "it has format {0}, and this version reads only format {known}; run the newer version that wrote it",
        known = stamp::FORMAT
    )]
    Format(u32),
    #[error("its {file} is damaged: {0}", file = stamp::FILE)]
    Damaged(serde_json::Error),
    #[error("it belongs to node {found}, but node.id is {expected}")]
    OtherNode { found: BrokerId, expected: BrokerId },
    #[error("it belongs to cluster {found}, but {} belongs to cluster {expected}", other.display())]
    OtherCluster {
        found: ClusterId,
        expected: ClusterId,
        other: PathBuf,
    },
    #[error("it is a copy of {}: both have the same directory id", .0.display())]
    Copy(PathBuf),
    #[error("it is inside {}, which is also a data directory", .0.display())]
    Nested(PathBuf),
    #[error(
        "this node kept data there (directory id {0}), and it is now missing, empty or left out of log.dirs; mount it and list it again, or give it up with lost.directory.ids={0}"
    )]
    Dropped(DirectoryId),
    #[error(
        "it holds {found:?}, but the metadata store {} is missing; restore the store, or use empty directories",
        store.display()
    )]
    StoreLost { found: OsString, store: PathBuf },
    #[error(
        "it belongs to a single node, but zookeeper.connect is set; run `tailrace cluster adopt` to move its metadata into ZooKeeper, or use an empty directory"
    )]
    Single,
    #[error(
        "it belongs to cluster {0}, whose metadata is in ZooKeeper, but zookeeper.connect is not set"
    )]
    Member(ClusterId),
    #[error("its move into ZooKeeper was cut short; run `tailrace cluster adopt` again")]
    Moving,
    #[error("no node has run there; check log.dirs")]
    Unused,
    #[error("{0}")]
    Io(io::Error),
}

impl From<io::Error> for Problem {
    fn from(error: io::Error) -> Self {
        Problem::Io(error)
    }
}

/// Holds the locks until it is dropped.
pub struct DataDirs {
    /// Those that can be used.
    dirs: Vec<Dir>,
    absent: Absent,
    paths: Vec<PathBuf>,
    /// A blank directory's is chosen before it is stamped.
    ids: Vec<DirectoryId>,
    node_id: BrokerId,
    home: Home,
}

impl DataDirs {
    /// Locks and checks `paths` (at least one) for a node whose metadata is in `home`, making
    /// those that are new. It goes on without those that have failed, as long as one is left.
    pub fn lock(
        paths: &[PathBuf],
        node_id: BrokerId,
        home: Home,
        given_up: &[DirectoryId],
    ) -> Result<Self, DataDirError> {
        let (mut dirs, absent) = open_distinct(paths, given_up)?;
        check_home(&dirs, home)?;
        check(&dirs, &absent, node_id)?;
        for dir in &mut dirs {
            dir.create().map_err(|problem| dir.error(problem))?;
        }
        check_home(&dirs, home)?;
        check(&dirs, &absent, node_id)?;
        absent.report();
        Ok(DataDirs::of(dirs, absent, node_id, home))
    }

    /// Locks and checks the directories of a node that has run before, wherever its metadata is.
    /// None may be offline.
    pub fn lock_used(paths: &[PathBuf], node_id: BrokerId) -> Result<Self, DataDirError> {
        let (dirs, mut absent) = open_distinct(paths, &[])?;
        check(&dirs, &absent, node_id)?;
        if let Some(error) = absent.offline.pop() {
            return Err(error);
        }
        let home = home_of(&dirs).ok_or_else(|| dirs[0].error(Problem::Unused))?;
        Ok(DataDirs::of(dirs, absent, node_id, home))
    }

    fn of(dirs: Vec<Dir>, absent: Absent, node_id: BrokerId, home: Home) -> DataDirs {
        let id_of = |dir: &Dir| {
            (dir.stamp.as_ref()).map_or_else(DirectoryId::random, |stamp| stamp.directory_id)
        };
        DataDirs {
            paths: dirs.iter().map(|dir| dir.path.clone()).collect(),
            ids: dirs.iter().map(id_of).collect(),
            dirs,
            absent,
            node_id,
            home,
        }
    }

    /// Binds the blank directories to the cluster, which must be the others' too.
    pub fn stamp(&mut self, cluster_id: ClusterId) -> Result<(), DataDirError> {
        assert!(self.cluster_id().is_none_or(|id| id == cluster_id));
        // A stamp lists only directories that are already stamped. So a crash part of the way
        // through never leaves one listed that would look dropped.
        while let Some(index) = self.dirs.iter().position(|dir| dir.stamp.is_none()) {
            let directory_id = self.ids[index];
            let mut stamp = Stamp {
                format: stamp::FORMAT,
                cluster_id,
                node_id: self.node_id,
                directory_id,
                metadata: self.home,
                directories: directory_list(&self.dirs, &self.absent),
                lost: self.absent.lost.clone(),
            };
            let dir = &mut self.dirs[index];
            (stamp.directories).insert(directory_id, dir.path.display().to_string());
            stamp.write(&dir.path).map_err(|error| dir.error(error))?;
            dir.stamp = Some(stamp);
        }
        list_all_in_each(&mut self.dirs, &self.absent)
    }

    pub fn home(&self) -> Home {
        self.home
    }

    /// Only to or from `Home::Moving`, which is what a node counts as if this is cut short.
    pub fn set_home(&mut self, home: Home) -> Result<(), DataDirError> {
        for dir in &mut self.dirs {
            if let Some(stamp) = dir.stamp.as_mut().filter(|stamp| stamp.metadata != home) {
                stamp.metadata = home;
                stamp.write(&dir.path).map_err(|error| dir.error(error))?;
            }
        }
        self.home = home;
        Ok(())
    }

    /// In the order of `paths()`.
    pub fn ids(&self) -> &[DirectoryId] {
        &self.ids
    }

    /// Each usable directory once, in the order given, as an absolute path with links resolved.
    pub fn paths(&self) -> &[PathBuf] {
        &self.paths
    }

    /// Where a path, as the settings spell it, is in `paths()`.
    pub fn index_of(&self, path: &Path) -> Option<usize> {
        let resolved = dir::resolve(path).ok()?;
        self.dirs.iter().position(|dir| dir.is(&resolved))
    }

    /// `None` while every directory is blank.
    pub fn cluster_id(&self) -> Option<ClusterId> {
        stamped(&self.dirs)
            .next()
            .map(|(_, stamp)| stamp.cluster_id)
    }

    /// Those that are configured, and cannot be used.
    pub fn offline_paths(&self) -> Vec<PathBuf> {
        let offline = self.absent.offline.iter();
        offline.map(|error| error.path.clone()).collect()
    }

    /// Whether a directory was ever given up.
    pub fn has_lost_any(&self) -> bool {
        !self.absent.lost.is_empty()
    }

    /// Where the embedded store keeps its copies.
    pub fn metadata_copies(&self) -> Vec<(DirectoryId, PathBuf)> {
        let paths = self.paths.iter().map(|path| path.join(METADATA_FILE));
        self.ids.iter().copied().zip(paths).collect()
    }
}

fn open_distinct(
    paths: &[PathBuf],
    given_up: &[DirectoryId],
) -> Result<(Vec<Dir>, Absent), DataDirError> {
    let (mut resolved, mut unreadable) = (Vec::new(), Vec::new());
    for path in paths {
        match dir::resolve(path) {
            Ok(path) => resolved.push(path),
            Err(error) => unreadable.push(DataDirError {
                path: path::absolute(path).unwrap_or_else(|_| path.clone()),
                problem: error.into(),
            }),
        }
    }
    let mut dirs: Vec<Dir> = Vec::new();
    for path in &resolved {
        if let Some(outer) = resolved
            .iter()
            .find(|outer| path != *outer && path.starts_with(outer))
        {
            return Err(DataDirError {
                path: path.clone(),
                problem: Problem::Nested(outer.clone()),
            });
        }
        if !dirs.iter().any(|dir| dir.is(path)) {
            match Dir::open(path.clone()) {
                Err(error) if matches!(error.problem, Problem::Io(_)) => unreadable.push(error),
                opened => dirs.push(opened?),
            }
        }
    }
    unreadable.sort_by(|a, b| a.path.cmp(&b.path));
    unreadable.dedup_by(|a, b| a.path == b.path);
    let absent = Absent::sort_out(&mut dirs, unreadable, given_up)?;
    Ok((dirs, absent))
}

fn stamped(dirs: &[Dir]) -> impl Iterator<Item = (&Dir, &Stamp)> {
    dirs.iter()
        .filter_map(|dir| Some((dir, dir.stamp.as_ref()?)))
}

/// A move is unfinished for as long as any directory says so.
fn home_of(dirs: &[Dir]) -> Option<Home> {
    let is_in = |home: &Home| stamped(dirs).any(|(_, stamp)| stamp.metadata == *home);
    [Home::Moving, Home::ZooKeeper, Home::Embedded]
        .into_iter()
        .find(is_in)
}

fn check_home(dirs: &[Dir], home: Home) -> Result<(), DataDirError> {
    let Some((dir, stamp)) = stamped(dirs).find(|(_, stamp)| stamp.metadata != home) else {
        return Ok(());
    };
    Err(dir.error(match stamp.metadata {
        _ if home_of(dirs) == Some(Home::Moving) => Problem::Moving,
        Home::Embedded => Problem::Single,
        _ => Problem::Member(stamp.cluster_id),
    }))
}

/// Checks that the stamped directories are this node's, and that its metadata is not missing.
fn check(dirs: &[Dir], absent: &Absent, node_id: BrokerId) -> Result<(), DataDirError> {
    let Some((first_dir, first)) = stamped(dirs).next() else {
        return Ok(());
    };
    let mut present = BTreeMap::new();
    for (dir, stamp) in stamped(dirs) {
        if stamp.cluster_id != first.cluster_id {
            return Err(dir.error(Problem::OtherCluster {
                found: stamp.cluster_id,
                expected: first.cluster_id,
                other: first_dir.path.clone(),
            }));
        }
        if stamp.node_id != node_id {
            return Err(dir.error(Problem::OtherNode {
                found: stamp.node_id,
                expected: node_id,
            }));
        }
        if let Some(original) = present.insert(stamp.directory_id, &dir.path) {
            return Err(dir.error(Problem::Copy(original.clone())));
        }
    }
    let store = |dir: &Dir| dir.path.join(METADATA_FILE);
    let may_have_store = |dir: &Dir| store(dir).try_exists().unwrap_or(true);
    if home_of(dirs) == Some(Home::ZooKeeper) || dirs.iter().any(may_have_store) {
        return Ok(());
    }
    for (dir, _) in stamped(dirs) {
        let found = dir.find(holds_records).map_err(|error| dir.error(error))?;
        // The only copy may be on a disk that is away.
        if let Some(found) = found.or((!absent.is_empty()).then(|| stamp::FILE.into())) {
            let store = store(dir);
            return Err(dir.error(Problem::StoreLost { found, store }));
        }
    }
    Ok(())
}

/// Matches `TOPIC-PARTITION` and `*.journal`, which are made only after the store is.
fn holds_records(name: &str) -> bool {
    let is_partition = name
        .rsplit_once('-')
        .is_some_and(|(_, index)| index.parse::<u32>().is_ok());
    is_partition || name.ends_with(".journal")
}

fn directory_list(dirs: &[Dir], absent: &Absent) -> BTreeMap<DirectoryId, String> {
    let entries =
        stamped(dirs).map(|(dir, stamp)| (stamp.directory_id, dir.path.display().to_string()));
    entries.chain(absent.awaited.clone()).collect()
}

fn list_all_in_each(dirs: &mut [Dir], absent: &Absent) -> Result<(), DataDirError> {
    let all = directory_list(dirs, absent);
    for dir in dirs {
        let stamp = dir.stamp.as_mut().expect("all are stamped");
        if (&stamp.directories, &stamp.lost) != (&all, &absent.lost) {
            (stamp.directories, stamp.lost) = (all.clone(), absent.lost.clone());
            stamp.write(&dir.path).map_err(|error| dir.error(error))?;
        }
    }
    Ok(())
}
