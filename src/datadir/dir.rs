//! One data directory: finding it, locking it and telling whose it is. Only `create` writes.

use std::ffi::OsString;
use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::{self, Component, Path, PathBuf};

use super::stamp::{self, Stamp};
use super::{DataDirError, Problem};

const KAFKA_STAMP: &str = "meta.properties";

pub(super) struct Dir {
    /// Absolute, with links resolved.
    pub path: PathBuf,
    /// On the directory itself, so that locking creates nothing. `None` until it exists.
    lock: Option<File>,
    pub stamp: Option<Stamp>,
}

impl Dir {
    /// Locks and inspects the directory, if it exists.
    pub fn open(path: PathBuf) -> Result<Dir, DataDirError> {
        let mut dir = Dir {
            path,
            lock: None,
            stamp: None,
        };
        dir.inspect().map_err(|problem| dir.error(problem))?;
        Ok(dir)
    }

    fn inspect(&mut self) -> Result<(), Problem> {
        // Opening anything else could hang: a named pipe waits for its writer.
        match fs::metadata(&self.path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
            Ok(found) if !found.is_dir() => {
                return Err(io::Error::from(ErrorKind::NotADirectory).into());
            }
            other => other?,
        };
        let lock = File::open(&self.path)?;
        lock.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => Problem::InUse,
            TryLockError::Error(error) => error.into(),
        })?;
        self.lock = Some(lock);
        if self.path.join(KAFKA_STAMP).try_exists()? {
            return Err(Problem::Kafka);
        }
        self.stamp = Stamp::read(&self.path)?;
        let is_foreign = |name: &str| name != "lost+found" && name != stamp::UNFINISHED_FILE;
        if self.stamp.is_none()
            && let Some(name) = self.find(is_foreign)?
        {
            return Err(Problem::Foreign(name));
        }
        Ok(())
    }

    /// Makes the directory and its parents, durably, unless it exists.
    pub fn create(&mut self) -> Result<(), Problem> {
        if self.lock.is_some() {
            return Ok(());
        }
        let missing = self
            .path
            .ancestors()
            .take_while(|dir| !dir.exists())
            .count();
        fs::create_dir_all(&self.path)?;
        for parent in self.path.ancestors().skip(1).take(missing) {
            File::open(parent)?.sync_all()?;
        }
        // Another process may have got here first.
        self.inspect()
    }

    /// The name of some entry that is `wanted`.
    pub fn find(&self, wanted: impl Fn(&str) -> bool) -> io::Result<Option<OsString>> {
        for entry in fs::read_dir(&self.path)? {
            let name = entry?.file_name();
            if wanted(&name.to_string_lossy()) {
                return Ok(Some(name));
            }
        }
        Ok(None)
    }

    /// Compares inodes too, since a bind mount gives one directory two real paths.
    pub fn is(&self, resolved: &Path) -> bool {
        let inode = |path| {
            fs::metadata(path)
                .ok()
                .map(|found| (found.dev(), found.ino()))
        };
        self.path == resolved
            || inode(resolved).is_some_and(|other| inode(&self.path) == Some(other))
    }

    pub fn error(&self, problem: impl Into<Problem>) -> DataDirError {
        DataDirError {
            path: self.path.clone(),
            problem: problem.into(),
        }
    }
}

/// Like `fs::canonicalize`, but the path need not exist yet.
pub(super) fn resolve(path: &Path) -> io::Result<PathBuf> {
    let mut resolved = PathBuf::new();
    for component in path::absolute(path)?.components() {
        if component == Component::ParentDir {
            resolved.pop();
            continue;
        }
        resolved.push(component);
        match fs::canonicalize(&resolved) {
            Err(error) if error.kind() == ErrorKind::NotFound && !resolved.is_symlink() => {}
            real => resolved = real?,
        }
    }
    Ok(resolved)
}
