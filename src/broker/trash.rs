//! Takes partition directories out of use.
//!
//! A deleted one is renamed at once, which frees its name, and removed in the background, since
//! that can take minutes. What the metadata does not account for is set aside and never removed.

use std::collections::BTreeSet;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use bytes::Bytes;
use futures::{StreamExt, stream};

use crate::io::{Io, OpenMode};
use crate::log::JournalEntry;
use crate::metadata::PartitionId;

const DELETED_DIR: &str = "deleted";
const STRAY_DIR: &str = "stray";
const RENAMES_AT_ONCE: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    /// Only ever on a record that says so.
    Deleted,
    SetAside,
}

/// Goes on with the removals that an earlier run left unfinished.
pub fn resume(io: &Io, data_dir: &Path) -> io::Result<()> {
    let dir = data_dir.join(DELETED_DIR);
    let entries = match io.driver().list_dir(&dir) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
        other => other?,
    };
    for entry in entries {
        io.driver().remove_tree(dir.join(entry.name));
    }
    Ok(())
}

/// Frees the names of these directories for good. They need not exist. Gives those that stay.
pub async fn clear(io: &Io, dirs: Vec<(PathBuf, Fate)>) -> Vec<(PathBuf, io::Error)> {
    let clearing = stream::iter(&dirs).map(|(dir, fate)| clear_one(io, dir, *fate));
    let outcomes: Vec<_> = clearing.buffered(RENAMES_AT_ONCE).collect().await;
    let (mut parents, mut doomed, mut stuck) = (BTreeSet::new(), Vec::new(), Vec::new());
    for ((dir, _), outcome) in dirs.iter().zip(outcomes) {
        match outcome {
            Ok(moved) => {
                parents.extend(dir.parent());
                doomed.extend(moved);
            }
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            Err(error) => stuck.push((dir.clone(), error)),
        }
    }
    // A power cut must not bring back a directory that has lost some of its files.
    for parent in parents {
        if let Err(error) = io.sync_dir(parent).await {
            tracing::warn!("cannot sync {parent:?}: {error}");
        }
    }
    for dir in doomed {
        io.driver().remove_tree(dir);
    }
    stuck
}

/// Gives what is left to remove.
async fn clear_one(io: &Io, dir: &Path, fate: Fate) -> io::Result<Option<PathBuf>> {
    io.open(dir, OpenMode::Directory).await?;
    if fate == Fate::SetAside {
        let moved = move_into(io, dir, STRAY_DIR).await?;
        io.sync_dir(&dir.with_file_name(STRAY_DIR)).await?;
        tracing::warn!("{dir:?} belongs to no topic's replica here, and is now {moved:?}");
        return Ok(None);
    }
    if let Ok(moved) = move_into(io, dir, DELETED_DIR).await {
        return Ok(Some(moved));
    }
    // A full disk has no room for the new name, and needs the removal most. Once the directory is
    // empty, a new log may have it.
    for entry in io.driver().list_dir(dir)? {
        io.unlink(&dir.join(entry.name)).await?;
    }
    io.sync_dir(dir).await?;
    Ok(move_into(io, dir, DELETED_DIR).await.ok())
}

/// Keeps a journal's batches of one partition, in order of offset, as a segment would hold them.
pub async fn keep_entries(
    io: &Io,
    data_dir: &Path,
    id: PartitionId,
    mut entries: Vec<JournalEntry>,
) -> io::Result<()> {
    entries.sort_by_key(|entry| entry.header.base_offset());
    let dir = data_dir.join(STRAY_DIR);
    let name = format!("{}-{}.{:032x}.log", id.topic, id.index, io.random());
    let batches = entries
        .into_iter()
        .flat_map(|entry| [Bytes::copy_from_slice(entry.header.as_bytes()), entry.body]);
    io.make_dir(&dir).await?;
    let path = dir.join(name);
    let file = io.open(&path, OpenMode::Replace).await?;
    if let Err(error) = io.write(&file, 0, batches.map(Into::into).collect()).await {
        io.unlink(&path).await?;
        return Err(error);
    }
    io.sync(file).await?;
    io.sync_dir(&dir).await?;
    io.sync_dir(data_dir).await?;
    tracing::warn!("a journal has records of no replica here; they are kept in {path:?}");
    Ok(())
}

async fn move_into(io: &Io, dir: &Path, sibling: &str) -> io::Result<PathBuf> {
    let target = dir.with_file_name(sibling);
    io.make_dir(&target).await?;
    // A topic's name may already be as long as a file's can be.
    let target = target.join(format!("{:032x}", io.random()));
    io.rename(dir, &target).await?;
    Ok(target)
}
