//! The node's data directories: locked, versioned, and bound to one cluster and one node.
//!
//! Every directory is checked before any is written to, so a refused start changes nothing.
//! Missing data is never taken for empty logs. Reopening the same directories writes nothing,
//! and so works on a full disk.

mod dir;
mod stamp;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};

use crate::metadata::{BrokerId, ClusterId, DirectoryId};
use dir::Dir;
pub use stamp::Home;
use stamp::Stamp;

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
        "this node kept data there (directory id {0}), and it is now missing, empty or left out of log.dirs; mount it and list it again"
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
    dirs: Vec<Dir>,
    paths: Vec<PathBuf>,
    /// A blank directory's is chosen before it is stamped.
    ids: Vec<DirectoryId>,
    node_id: BrokerId,
    home: Home,
}

impl DataDirs {
    /// Locks and checks `paths` (at least one) for a node whose metadata is in `home`, making
    /// those that are missing.
    pub fn lock(paths: &[PathBuf], node_id: BrokerId, home: Home) -> Result<Self, DataDirError> {
        let mut dirs = open_distinct(paths)?;
        check_home(&dirs, home)?;
        check(&dirs, node_id)?;
        for dir in &mut dirs {
            dir.create().map_err(|problem| dir.error(problem))?;
        }
        check_home(&dirs, home)?;
        check(&dirs, node_id)?;
        Ok(DataDirs::of(dirs, node_id, home))
    }

    /// Locks and checks the directories of a node that has run before, wherever its metadata is.
    pub fn lock_used(paths: &[PathBuf], node_id: BrokerId) -> Result<Self, DataDirError> {
        let dirs = open_distinct(paths)?;
        check(&dirs, node_id)?;
        let home = home_of(&dirs).ok_or_else(|| dirs[0].error(Problem::Unused))?;
        Ok(DataDirs::of(dirs, node_id, home))
    }

    fn of(dirs: Vec<Dir>, node_id: BrokerId, home: Home) -> DataDirs {
        let id_of = |dir: &Dir| {
            (dir.stamp.as_ref()).map_or_else(DirectoryId::random, |stamp| stamp.directory_id)
        };
        DataDirs {
            paths: dirs.iter().map(|dir| dir.path.clone()).collect(),
            ids: dirs.iter().map(id_of).collect(),
            dirs,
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
            let other = stamped(&self.dirs).next().map(|(_, stamp)| stamp);
            let mut stamp = Stamp {
                format: stamp::FORMAT,
                cluster_id,
                node_id: self.node_id,
                directory_id,
                metadata: self.home,
                metadata_directory_id: other.map_or(directory_id, |o| o.metadata_directory_id),
                directories: directory_list(&self.dirs),
            };
            let dir = &mut self.dirs[index];
            (stamp.directories).insert(directory_id, dir.path.display().to_string());
            stamp.write(&dir.path).map_err(|error| dir.error(error))?;
            dir.stamp = Some(stamp);
        }
        list_all_in_each(&mut self.dirs)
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

    /// Each directory once, in the order given, as an absolute path with links resolved.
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

    /// Of the embedded store. A new node keeps it in the first directory.
    pub fn metadata_path(&self) -> Result<PathBuf, DataDirError> {
        match stamped(&self.dirs).next() {
            Some((_, stamp)) => metadata_path(&self.dirs, stamp),
            None => Ok(self.paths[0].join(METADATA_FILE)),
        }
    }
}

fn open_distinct(paths: &[PathBuf]) -> Result<Vec<Dir>, DataDirError> {
    let resolve = |path: &PathBuf| {
        dir::resolve(path).map_err(|error| DataDirError {
            path: path.clone(),
            problem: error.into(),
        })
    };
    let resolved: Vec<PathBuf> = paths.iter().map(resolve).collect::<Result<_, _>>()?;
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
            dirs.push(Dir::open(path.clone())?);
        }
    }
    Ok(dirs)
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

/// Checks that the stamped directories are this node's, and that none of its data is missing.
fn check(dirs: &[Dir], node_id: BrokerId) -> Result<(), DataDirError> {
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
    let mut listed = stamped(dirs).flat_map(|(_, stamp)| &stamp.directories);
    if let Some((&id, path)) = listed.find(|(id, _)| !present.contains_key(id)) {
        return Err(DataDirError {
            path: path.into(),
            problem: Problem::Dropped(id),
        });
    }
    if home_of(dirs) == Some(Home::ZooKeeper) {
        return Ok(());
    }
    let store = metadata_path(dirs, first)?;
    if !store.try_exists().map_err(|error| first_dir.error(error))? {
        for (dir, _) in stamped(dirs) {
            if let Some(found) = dir.find(holds_records).map_err(|error| dir.error(error))? {
                return Err(dir.error(Problem::StoreLost { found, store }));
            }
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

fn metadata_path(dirs: &[Dir], stamp: &Stamp) -> Result<PathBuf, DataDirError> {
    let id = stamp.metadata_directory_id;
    match stamped(dirs).find(|(_, other)| other.directory_id == id) {
        Some((dir, _)) => Ok(dir.path.join(METADATA_FILE)),
        None => Err(DataDirError {
            path: format!("of {METADATA_FILE}").into(),
            problem: Problem::Dropped(id),
        }),
    }
}

fn directory_list(dirs: &[Dir]) -> BTreeMap<DirectoryId, String> {
    let entries =
        stamped(dirs).map(|(dir, stamp)| (stamp.directory_id, dir.path.display().to_string()));
    entries.collect()
}

fn list_all_in_each(dirs: &mut [Dir]) -> Result<(), DataDirError> {
    let all = directory_list(dirs);
    for dir in dirs {
        let stamp = dir.stamp.as_mut().expect("all are stamped");
        if !stamp.directories.keys().eq(all.keys()) {
            stamp.directories = all.clone();
            stamp.write(&dir.path).map_err(|error| dir.error(error))?;
        }
    }
    Ok(())
}
