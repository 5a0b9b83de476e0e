//! Directories that the node has used, and that are not there now.
//!
//! A mount that failed looks like a disk that was replaced. So an empty directory in an absent
//! one's place is left alone, until the operator gives the old one up.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use super::{DataDirError, Dir, Problem, stamped};
use crate::metadata::DirectoryId;

#[derive(Default)]
pub(super) struct Absent {
    /// May come back. Each with where it was last seen.
    pub awaited: BTreeMap<DirectoryId, String>,
    /// The configured directories that stand where those should be, and why each cannot be used.
    pub offline: Vec<DataDirError>,
    pub lost: BTreeSet<DirectoryId>,
}

impl Absent {
    /// Takes the empty stand-ins out of `dirs`. Each directory that is absent must have one, or be
    /// among the `unreadable`, or have been `given_up`.
    pub fn sort_out(
        dirs: &mut Vec<Dir>,
        mut unreadable: Vec<DataDirError>,
        given_up: &[DirectoryId],
    ) -> Result<Absent, DataDirError> {
        let mut absent = Absent::default();
        for (_, stamp) in stamped(dirs) {
            absent.awaited.extend(stamp.directories.clone());
            absent.lost.extend(&stamp.lost);
        }
        let is_awaited = |id: &&DirectoryId| absent.awaited.contains_key(id);
        absent.lost.extend(given_up.iter().filter(is_awaited));
        absent.awaited.retain(|id, _| !absent.lost.contains(id));
        for (_, stamp) in stamped(dirs) {
            absent.awaited.remove(&stamp.directory_id);
            absent.lost.remove(&stamp.directory_id);
        }

        let mut unplaced = Vec::new();
        for (&id, path) in &absent.awaited {
            let (path, problem) = (PathBuf::from(path), Problem::Dropped(id));
            let stand_in = (dirs.iter()).position(|dir| dir.stamp.is_none() && dir.path == path);
            match stand_in {
                Some(index) => absent.offline.push(dirs.remove(index).error(problem)),
                None => unplaced.push(DataDirError { path, problem }),
            }
        }
        // A link to a dead disk cannot be followed, so these are matched only by their number.
        if unplaced.len() != unreadable.len() {
            let is_among = |error: &DataDirError, others: &[DataDirError]| {
                others.iter().any(|other| other.path == error.path)
            };
            let (mut more, fewer) = match unplaced.len() > unreadable.len() {
                true => (unplaced, unreadable),
                false => (unreadable, unplaced),
            };
            more.sort_by_key(|error| is_among(error, &fewer));
            return Err(more.remove(0));
        }
        absent.offline.append(&mut unreadable);
        Ok(absent)
    }

    pub fn is_empty(&self) -> bool {
        self.awaited.is_empty() && self.lost.is_empty()
    }

    pub fn report(&self) {
        for error in &self.offline {
            tracing::error!("{error}");
        }
        for (id, path) in &self.awaited {
            tracing::error!(
                "the replicas that were in {path} are offline. Bring the disk back, or give it up with lost.directory.ids={id}"
            );
        }
    }
}
