//! What the logs of one shard share: data directories, open files, and the queues for their disk work.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::io;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use super::Log;
use super::crowd::Crowd;
use super::disk::Disk;
use super::journal::Journal;
use super::open_files::OpenFiles;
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
    pub(super) files: RefCell<OpenFiles>,
    disks: RefCell<Vec<Rc<Disk>>>,
    pub(super) writes: WorkQueue,
    pub(super) chores: WorkQueue,
    pub crowd: Crowd,
    stopping: Cell<bool>,
    any_failed: Cell<bool>,
}

impl Storage {
    pub fn new(io: Io, config: StorageConfig) -> Rc<Storage> {
        Rc::new(Storage {
            io,
            files: RefCell::new(OpenFiles::new(config.open_files_max)),
            config,
            disks: RefCell::default(),
            writes: WorkQueue::new(WRITERS),
            chores: WorkQueue::new(KEEPERS),
            crowd: Crowd::default(),
            stopping: Cell::new(false),
            any_failed: Cell::new(false),
        })
    }

    /// Empties the journal at `path` and starts using it. All shards must have recovered their logs.
    pub async fn start_journal(&self, path: &Path, bytes: usize, salt: u64) -> io::Result<()> {
        self.disk_of(path).start_journal(path, bytes, salt).await
    }

    /// Empties the journals after every log has been checkpointed, so the next start has nothing to
    /// replay. They are left as they are if they may hold the only copy of something.
    pub async fn stop_journals(&self) -> io::Result<()> {
        if !self.any_failed.get() {
            for journal in self.working_journals() {
                journal.void().await?;
            }
        }
        Ok(())
    }

    /// Without this, a start after a crash could set the topic's journaled records aside.
    pub async fn note_deleted(&self, topic: TopicId) {
        for journal in self.working_journals() {
            if let Err(error) = journal.note_deleted(topic).await {
                tracing::warn!("cannot note a topic's deletion in a journal: {error}");
            }
        }
    }

    /// Comes before any log in `dir`. Any thread may raise `has_failed`.
    pub fn add_dir(&self, dir: PathBuf, has_failed: Arc<AtomicBool>) {
        let (io, config) = (self.io.clone(), &self.config);
        let disk = Disk::new(
            io,
            dir,
            has_failed,
            config.disk_reserve_bytes,
            config.shard_count,
        );
        self.disks.borrow_mut().push(Rc::new(disk));
    }

    pub fn has_failed(&self, dir: &Path) -> bool {
        let disks = self.disks.borrow();
        disks
            .iter()
            .any(|disk| disk.dir == dir && disk.has_failed())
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
        for disk in self.disks.take() {
            disk.backlog.laps.take();
            disk.group_commit.next.take();
        }
        self.writes.waiting.take();
        self.chores.waiting.take();
    }

    pub(super) fn is_stopping(&self) -> bool {
        self.stopping.get()
    }

    pub(super) fn note_failure(&self) {
        self.any_failed.set(true);
    }

    fn working_journals(&self) -> Vec<Rc<Journal>> {
        let disks = self.disks.borrow();
        let working = disks.iter().filter(|disk| !disk.has_failed());
        working.filter_map(|disk| disk.journal().cloned()).collect()
    }

    /// Of a partition's directory, or a journal.
    pub(super) fn disk_of(&self, path: &Path) -> Rc<Disk> {
        let disks = self.disks.borrow();
        let disk = disks.iter().find(|disk| path.parent() == Some(&disk.dir));
        disk.expect("it is in a data directory").clone()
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
