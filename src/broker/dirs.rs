//! The data directories, and what becomes of their replicas when one fails.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use super::host::ShardHost;
use crate::io::OpenMode;
use crate::metadata::{BrokerId, DirectoryId, PartitionState};

const PROBE_INTERVAL: Duration = Duration::from_millis(500);

/// What a file system answers once it has shut down, gone read-only or gone away.
const FATAL_ERRORS: [i32; 9] = [
    libc::EIO,
    libc::EROFS,
    libc::EUCLEAN,
    libc::ENOENT,
    libc::ENOTDIR,
    libc::ENODEV,
    libc::ENXIO,
    libc::ESTALE,
    libc::ENOTCONN,
];

/// The data directories as they are at the start. They are named by their place in `paths`.
#[derive(Default)]
pub struct Dirs {
    /// Those that exist and work.
    pub paths: Vec<PathBuf>,
    pub ids: Vec<DirectoryId>,
    /// Those of `log.dirs`.
    pub shared: Vec<usize>,
    /// For each shard, the one that is its own.
    pub of_shards: Vec<Option<usize>>,
    /// Those that have failed, and may come back.
    pub offline: Vec<PathBuf>,
    /// Whether one has ever been given up.
    pub has_lost_any: bool,
    /// A file that each has. Opening it costs the disk nothing, and shows whether it has failed.
    pub probe_file: Option<&'static str>,
}

/// Every directory with a flag that any thread raises when it finds it failed.
#[derive(Clone)]
pub struct Health {
    /// Those that worked at the start come first, in their order.
    pub flags: Vec<(PathBuf, Arc<AtomicBool>)>,
    has_offline: bool,
    has_lost_any: bool,
    probe_file: Option<&'static str>,
}

impl Health {
    pub fn of(dirs: &Dirs) -> Health {
        let flagged =
            |has_failed| move |dir: &PathBuf| (dir.clone(), Arc::new(AtomicBool::new(has_failed)));
        let offline = dirs.offline.iter().map(flagged(true));
        Health {
            flags: dirs
                .paths
                .iter()
                .map(flagged(false))
                .chain(offline)
                .collect(),
            has_offline: !dirs.offline.is_empty(),
            has_lost_any: dirs.has_lost_any,
            probe_file: dirs.probe_file,
        }
    }

    pub fn paths(&self) -> Vec<PathBuf> {
        self.flags.iter().map(|(dir, _)| dir.clone()).collect()
    }

    /// Whether `path` lies in a directory that has failed.
    pub fn has_failed(&self, path: &Path) -> bool {
        (self.flags.iter()).any(|(dir, flag)| path.starts_with(dir) && flag.load(SeqCst))
    }

    /// Whether even an empty log needs its directory, so as not to be taken for a lost one.
    pub fn needs_empty_logs(&self) -> bool {
        self.flags.len() > 1 || self.has_lost_any
    }

    /// Whether a replica that a start does not find has to stay offline, and not begin empty. Its
    /// records may come back with their disk, or have no other copy.
    pub fn must_stay_offline(&self, node: BrokerId, state: &PartitionState) -> bool {
        let is_only_copy =
            (state.replicas.iter()).all(|id| *id == node || state.adding.contains(id));
        self.has_offline || (self.has_lost_any && is_only_copy)
    }
}

impl ShardHost {
    /// From now on, a directory that fails takes its replicas offline.
    pub fn watch_dirs(&self) {
        if self.health.probe_file.is_some() {
            for dir in &self.dirs {
                self.io.spawn(self.clone().watch_dir(dir.clone()));
            }
        }
    }

    async fn watch_dir(self, dir: PathBuf) {
        while self.probe(&dir).await {
            self.io.sleep(PROBE_INTERVAL).await;
        }
        tracing::error!(
            "the data directory {dir:?} has failed, and its replicas are offline until the broker restarts"
        );
        let shards = &self.shards;
        (shards.each(|_| |shard| async move { shard.take_failed_dirs_offline() })).await;
    }

    /// Whether the data directory still works. If not, it gets no new replica.
    pub async fn probe(&self, dir: &Path) -> bool {
        let place = self.dirs.iter().position(|path| path == dir);
        let place = place.expect("it is a data directory");
        let (_, has_failed) = &self.health.flags[place];
        let is_fatal = |code| FATAL_ERRORS.contains(&code);
        if let Some(name) = self.health.probe_file
            && let Err(error) = self.io.open(&dir.join(name), OpenMode::Existing).await
            && error.raw_os_error().is_some_and(is_fatal)
        {
            tracing::error!("cannot open {name} in {dir:?}: {error}");
            has_failed.store(true, SeqCst);
        }
        let works = !has_failed.load(SeqCst);
        if !works {
            self.replicas.borrow_mut().placement.avoid(place);
        }
        works
    }
}
