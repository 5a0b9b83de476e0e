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
    cluster_id: ClusterId,
    metadata_path: PathBuf,
}

impl DataDirs {
    /// Opens `paths` (at least one), making and stamping those that are new. A new node keeps
    /// its metadata store in the first.
    pub fn open(paths: &[PathBuf], node_id: BrokerId) -> Result<DataDirs, DataDirError> {
        let mut dirs = open_distinct(paths)?;
        check(&dirs, node_id)?;
        for dir in &mut dirs {
            dir.create().map_err(|problem| dir.error(problem))?;
        }
        check(&dirs, node_id)?;
        stamp_new(&mut dirs, node_id)?;
        list_all_in_each(&mut dirs)?;
        let (_, stamp) = stamped(&dirs).next().expect("all are stamped");
        Ok(DataDirs {
            paths: dirs.iter().map(|dir| dir.path.clone()).collect(),
            cluster_id: stamp.cluster_id,
            metadata_path: metadata_path(&dirs, stamp)?,
            dirs,
        })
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

    pub fn cluster_id(&self) -> ClusterId {
        self.cluster_id
    }

    pub fn metadata_path(&self) -> &Path {
        &self.metadata_path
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

/// A stamp lists only directories that are already stamped. So a crash part of the way through
/// never leaves one listed that would look dropped.
fn stamp_new(dirs: &mut [Dir], node_id: BrokerId) -> Result<(), DataDirError> {
    while let Some(index) = dirs.iter().position(|dir| dir.stamp.is_none()) {
        let directory_id = DirectoryId::random();
        let (cluster_id, metadata_directory_id) = match stamped(dirs).next() {
            Some((_, other)) => (other.cluster_id, other.metadata_directory_id),
            None => (ClusterId::random(), directory_id),
        };
        let mut directories = directory_list(dirs);
        let dir = &mut dirs[index];
        directories.insert(directory_id, dir.path.display().to_string());
        let stamp = Stamp {
            format: stamp::FORMAT,
            cluster_id,
            node_id,
            directory_id,
            metadata_directory_id,
            directories,
        };
        stamp.write(&dir.path).map_err(|error| dir.error(error))?;
        dir.stamp = Some(stamp);
    }
    Ok(())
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
