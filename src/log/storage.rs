//! What the logs of one shard share: the journal, open files, and the queues for their disk work.

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::VecDeque;
use std::io;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use super::Log;
use super::disk::Disk;
use super::flush::GroupCommit;
use super::journal::Journal;
use super::open_files::OpenFiles;
use super::write_behind::Backlog;
use crate::io::Io;
use crate::metadata::TopicId;

/// Logs that are written at once. More would only queue in the kernel.
const WRITERS: usize = 8;
/// Logs that are synced at once. The file system commits them together.
const KEEPERS: usize = 32;

pub struct StorageConfig {
    pub open_files_max: usize,
    pub disk_reserve_bytes: u64,
    pub shard_count: usize,
}

pub struct Storage {
    pub(super) io: Io,
    config: StorageConfig,
    /// Absent during recovery, when every batch goes straight to its segment.
    journal: OnceCell<Rc<Journal>>,
    pub(super) files: RefCell<OpenFiles>,
    disks: RefCell<Vec<Rc<Disk>>>,
    pub(super) backlog: Backlog,
    pub(super) group_commit: GroupCommit,
    pub(super) writes: WorkQueue,
    pub(super) chores: WorkQueue,
    stopping: Cell<bool>,
    any_failed: Cell<bool>,
}

impl Storage {
    pub fn new(io: Io, config: StorageConfig) -> Rc<Storage> {
        Rc::new(Storage {
            io,
            files: RefCell::new(OpenFiles::new(config.open_files_max)),
            config,
            journal: OnceCell::new(),
            disks: RefCell::default(),
            backlog: Backlog::default(),
            group_commit: GroupCommit::default(),
            writes: WorkQueue::new(WRITERS),
            chores: WorkQueue::new(KEEPERS),
            stopping: Cell::new(false),
            any_failed: Cell::new(false),
        })
    }

    /// Empties the journal at `path` and starts using it. All shards must have recovered their logs.
    pub async fn start_journal(&self, path: &Path, bytes: usize, salt: u64) -> io::Result<()> {
        let journal = Journal::reset(&self.io, path, bytes, salt).await?;
        assert!(self.journal.set(journal).is_ok(), "a shard has one journal");
        Ok(())
    }

    /// Empties the journal after every log has been checkpointed, so the next start has nothing to
    /// replay. It is left as it is if it may hold the only copy of something.
    pub async fn stop_journal(&self) -> io::Result<()> {
        match self.journal() {
            Some(journal) if !self.any_failed.get() => journal.void().await,
            _ => Ok(()),
        }
    }

    /// Without this, a start after a crash could set the topic's journaled records aside.
    pub async fn note_deleted(&self, topic: TopicId) {
        if let Some(journal) = self.journal()
            && let Err(error) = journal.note_deleted(topic).await
        {
            tracing::warn!("cannot note a topic's deletion in the journal: {error}");
        }
    }

    /// Whether responses hold so many files open that a new one must not.
    pub fn is_short_of_files(&self) -> bool {
        self.files.borrow_mut().is_exhausted()
    }

    /// From now on every append is refused.
    pub fn refuse_appends(&self) {
        self.stopping.set(true);
    }

    /// Empties the queues, whose logs refer back here, so that a simulated process can be freed.
    #[cfg(test)]
    pub fn forget_logs(&self) {
        self.backlog.laps.take();
        self.group_commit.next.take();
        self.writes.waiting.take();
        self.chores.waiting.take();
    }

    pub(super) fn is_stopping(&self) -> bool {
        self.stopping.get()
    }

    pub(super) fn note_failure(&self) {
        self.any_failed.set(true);
    }

    pub(super) fn journal(&self) -> Option<&Rc<Journal>> {
        self.journal.get()
    }

    pub(super) fn disk_of(&self, partition_dir: &Path) -> Rc<Disk> {
        let dir = partition_dir
            .parent()
            .expect("a partition is in a data directory");
        let mut disks = self.disks.borrow_mut();
        if let Some(disk) = disks.iter().find(|disk| disk.dir == dir) {
            return disk.clone();
        }
        let disk = Rc::new(Disk::new(
            PathBuf::from(dir),
            self.config.disk_reserve_bytes,
            self.config.shard_count,
        ));
        disks.push(disk.clone());
        disk
    }
}

/// Logs that wait for one of a few workers, which exist only while there is work.
pub(super) struct WorkQueue {
    waiting: RefCell<VecDeque<Rc<Log>>>,
    workers: Cell<usize>,
    workers_max: usize,
}

impl WorkQueue {
    fn new(workers_max: usize) -> WorkQueue {
        WorkQueue {
            waiting: RefCell::default(),
            workers: Cell::new(0),
            workers_max,
        }
    }

    /// True if the caller has to start a worker, which takes logs until [`WorkQueue::next`] has none.
    pub fn push(&self, log: Rc<Log>) -> bool {
        self.waiting.borrow_mut().push_back(log);
        let hires = self.workers.get() < self.workers_max;
        self.workers.update(|workers| workers + usize::from(hires));
        hires
    }

    pub fn next(&self) -> Option<Rc<Log>> {
        let log = self.waiting.borrow_mut().pop_front();
        self.workers
            .update(|workers| workers - usize::from(log.is_none()));
        log
    }
}
