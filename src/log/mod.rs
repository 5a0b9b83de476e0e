//! A partition's records, in Kafka's segment files behind the shard's journal.
//!
//! A batch passes these points, which only a follower's truncation moves back:
//!
//! - *appended*: it has its offsets, and its bytes are in its segment's tail in memory;
//! - *written*: the kernel holds it and all before it, in the journal or in the segment file, so it
//!   outlives the process;
//! - *flushed*: the disk holds it and all before it, in either place, so it outlives the host;
//! - *settled*: written, and flushed too where `flush.messages` says so. Only now does it count as
//!   this replica's, or go to followers;
//! - *committed*: settled on every replica in the ISR. Only now do consumers see it.
//!
//! Apart from those, it is *stored* once it is in the segment file and *synced* once that file is.

mod aborts;
mod age;
mod append;
mod checkpoint;
mod cleaner;
mod crowd;
mod directory;
mod disk;
mod floor;
mod flush;
mod index;
pub mod inspect;
mod journal;
mod open_files;
mod progress;
mod read;
mod recovery;
mod replay;
mod retention;
mod scanner;
mod search;
mod seek;
mod segment;
mod state;
mod storage;
mod transactions;
mod truncate;
mod upkeep;
mod write_behind;

use std::cell::{Cell, Ref, RefCell};
use std::io;
use std::path::{Path, PathBuf};
use std::rc::{Rc, Weak};
use std::sync::Arc;

pub use append::Appended;
pub use crowd::SHARD_PRODUCERS_MAX;
pub use directory::{Found, partition_dir, scan_partition_dirs, write_topic_id};
pub use journal::journal_path;
pub use read::Read;
pub use recovery::RecoveryError;
pub use replay::{JournalEntry, discard_journal, list_journals, read_journal};
pub use search::TimedOffset;
pub use storage::{Storage, StorageConfig};

use crate::config::LogConfig;
use crate::io::{Handle, Io, OpenMode, Signal};
use crate::metadata::{LogEnd, PartitionId};
use crate::replica::{Agreement, SequenceError};
use disk::Disk;
use segment::{FileKind, Segment};
use state::State;

#[derive(Debug, thiserror::Error)]
pub enum LogError {
    #[error("the partition has been deleted")]
    Deleted,
    #[error("the broker is stopping")]
    Stopping,
    #[error("the broker's disk is full")]
    DiskFull,
    #[error("the partition is offline after a disk error")]
    Offline,
    /// The batch may yet be stored.
    #[error("the write did not finish")]
    Unfinished,
    #[error("the batch is larger than the topic's segments")]
    LargerThanSegment,
    #[error("the offset is outside the log")]
    OffsetOutOfRange,
    #[error("the batch does not follow the log's last")]
    NotNext,
    #[error(transparent)]
    Sequence(#[from] SequenceError),
    #[error("cannot read the log: {0}")]
    Unreadable(#[from] io::Error),
}

/// Told when there is more to read, or when the log's start or health has changed.
pub trait Observer {
    fn on_log_changed(self: Rc<Self>);
    /// [`Log::floor`] has changed.
    fn on_floor_changed(self: Rc<Self>);
}

/// What a log is and where it lives.
pub struct LogSpec {
    pub id: PartitionId,
    pub dir: PathBuf,
    /// Until [`Log::set_config`] replaces it.
    pub config: Arc<LogConfig>,
    /// May use the disk space that is kept from producers.
    pub is_internal: bool,
}

pub struct Log {
    spec: LogSpec,
    config: RefCell<Arc<LogConfig>>,
    storage: Rc<Storage>,
    disk: Rc<Disk>,
    state: RefCell<State>,
    health: Cell<Health>,
    has_warned_of_index: Cell<bool>,
    writing: write_behind::Writing,
    upkeep: upkeep::Upkeep,
    flushing: flush::Flushing,
    cleaning: cleaner::Cleaning,
    rewrites: Cell<u64>,
    /// Anything that a task may wait for.
    changed: Signal,
    observer: RefCell<Option<Weak<dyn Observer>>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Health {
    Good,
    /// Out of space or descriptors. Appends are refused, and the write is tried again.
    Stalled,
    /// A write or a sync failed, so the files cannot be trusted until they are recovered.
    Failed,
    Deleted,
}

impl Log {
    /// A log with no records. It has no directory until it has something to put there.
    pub fn empty(storage: &Rc<Storage>, spec: LogSpec) -> Rc<Log> {
        Log::new(storage, spec, State::empty(0, storage.io.wall_ms(), 0))
    }

    fn new(storage: &Rc<Storage>, spec: LogSpec, state: State) -> Rc<Log> {
        let producers = state.producers.len();
        storage.crowd.note(producers, producers);
        Rc::new(Log {
            disk: storage.disk_of(&spec.dir),
            config: RefCell::new(spec.config.clone()),
            spec,
            storage: storage.clone(),
            state: RefCell::new(state),
            health: Cell::new(Health::Good),
            has_warned_of_index: Cell::new(false),
            writing: write_behind::Writing::default(),
            upkeep: upkeep::Upkeep::default(),
            flushing: flush::Flushing::default(),
            cleaning: cleaner::Cleaning::default(),
            rewrites: Cell::new(0),
            changed: Signal::default(),
            observer: RefCell::new(None),
        })
    }

    pub fn set_observer(&self, observer: Weak<dyn Observer>) {
        self.observer.replace(Some(observer));
    }

    /// Where the log starts for consumers. After DeleteRecords that may be inside a batch.
    pub fn start_offset(&self) -> i64 {
        self.state.borrow().start_offset()
    }

    /// Where its first segment starts, and so where a follower's copy does.
    pub fn first_offset(&self) -> i64 {
        self.state.borrow().first_offset()
    }

    /// Rises whenever a truncation or compaction changes what lies at some position of a segment.
    pub fn rewrites(&self) -> u64 {
        self.rewrites.get()
    }

    /// Of its segments, with what has yet to be stored in them.
    pub fn size_bytes(&self) -> u64 {
        let segments = &self.state.borrow().segments;
        segments.iter().map(|it| u64::from(it.summary.size)).sum()
    }

    /// The high watermark: the offset after the last committed record.
    pub fn committed_offset(&self) -> i64 {
        self.state.borrow().progress.committed().offset
    }

    pub fn settled_offset(&self) -> i64 {
        self.state.borrow().progress.settled().offset
    }

    /// Of all that has been appended.
    pub fn log_end(&self) -> LogEnd {
        let state = self.state.borrow();
        LogEnd {
            last_epoch: state.epochs.last(),
            offset: state.end().offset,
        }
    }

    /// See [`Epochs::at`].
    pub fn epoch_at(&self, offset: i64) -> Option<LogEnd> {
        let state = self.state.borrow();
        state.epochs.at(offset, state.end().offset)
    }

    /// See [`Epochs::end_of`].
    pub fn epoch_end(&self, epoch: i32) -> Option<LogEnd> {
        let state = self.state.borrow();
        state.epochs.end_of(epoch, state.end().offset)
    }

    pub fn compare(&self, follower: LogEnd) -> Agreement {
        let state = self.state.borrow();
        state
            .epochs
            .compare(follower, state.first_offset(), state.end().offset)
    }

    /// Settled records below `offset` may be committed. A lower offset takes nothing back.
    pub fn set_replicated(&self, offset: i64) {
        let before = self.committed_offset();
        self.state.borrow_mut().progress.set_replicated(offset);
        if self.committed_offset() > before {
            self.announce();
        }
    }

    /// Puts this log's journal entries after those of any replica that this broker held before
    /// the partition reached `partition_epoch`.
    pub fn supersede(&self, partition_epoch: i32) {
        let generation = &mut self.state.borrow_mut().generation;
        *generation = (*generation).max((partition_epoch as u64) << 32);
    }

    /// Whether what has been appended will settle.
    pub fn check_sound(&self) -> Result<(), LogError> {
        match self.health.get() {
            Health::Good => Ok(()),
            Health::Stalled | Health::Failed => Err(LogError::Unfinished),
            Health::Deleted => Err(LogError::Deleted),
        }
    }

    pub fn check_readable(&self) -> Result<(), LogError> {
        match self.health.get() {
            Health::Good | Health::Stalled => Ok(()),
            Health::Failed => Err(LogError::Offline),
            Health::Deleted => Err(LogError::Deleted),
        }
    }

    fn io(&self) -> &Io {
        &self.storage.io
    }

    pub fn dir(&self) -> &Path {
        &self.spec.dir
    }

    /// Not to be held across a wait.
    pub fn config(&self) -> Ref<'_, LogConfig> {
        Ref::map(self.config.borrow(), |config| &**config)
    }

    /// True if a setting has changed.
    pub fn set_config(&self, config: &Arc<LogConfig>) -> bool {
        self.config.replace(config.clone()) != *config
    }

    /// For a segment that retention cannot have deleted since the caller last saw it.
    fn with_segment<T>(&self, base_offset: i64, use_it: impl FnOnce(&mut Segment) -> T) -> T {
        use_it(
            self.state
                .borrow_mut()
                .segment(base_offset)
                .expect("the segment is in the log"),
        )
    }

    /// Tells waiting tasks and the observer that readers would now see something else.
    fn announce(&self) {
        self.changed.notify();
        if let Some(observer) = self.observer.borrow().as_ref().and_then(Weak::upgrade) {
            observer.on_log_changed();
        }
    }

    /// Applies `change`, and announces it if it settled anything.
    fn advance(&self, change: impl FnOnce(&mut State)) {
        let before = self.settled_offset();
        change(&mut self.state.borrow_mut());
        if self.settled_offset() > before {
            self.announce();
        } else {
            self.changed.notify();
        }
    }

    /// Takes the log offline until the next start. After a failed sync Linux forgets which pages
    /// were dirty, so trying again would report success for data that is lost.
    fn fail(&self, error: &io::Error) {
        if self.check_readable().is_ok() {
            tracing::error!(
                "{:?} is offline until the broker restarts: {error}",
                self.spec.dir
            );
            self.take_offline();
        }
    }

    fn path(&self, base_offset: i64, kind: FileKind) -> PathBuf {
        self.spec.dir.join(kind.file_name(base_offset))
    }

    /// One of a segment's files, through the shard's cache of open ones.
    async fn file(&self, base_offset: i64, kind: FileKind, mode: OpenMode) -> io::Result<Handle> {
        let key = (self.spec.id, base_offset, kind);
        loop {
            let has_name = || (self.cleaning.renaming.get() != Some(base_offset)).then_some(());
            self.changed.until(has_name).await;
            if let Some(file) = self.storage.files.borrow_mut().get(&key) {
                return Ok(file);
            }
            let rewrites = self.rewrites();
            let file = self.io().open(&self.path(base_offset, kind), mode).await?;
            // If the log was deleted meanwhile, the path may already be another topic's.
            let is_gone = self.state.borrow_mut().segment(base_offset).is_none();
            if self.health.get() == Health::Deleted || is_gone {
                return Err(io::ErrorKind::NotFound.into());
            }
            // Otherwise this may be the file that compaction has just replaced.
            if self.rewrites() == rewrites {
                self.storage.files.borrow_mut().insert(key, file.clone());
                return Ok(file);
            }
        }
    }

    async fn remove_files(&self, base_offset: i64) -> io::Result<()> {
        self.close_files(base_offset);
        for kind in FileKind::ALL {
            self.io().unlink(&self.path(base_offset, kind)).await?;
        }
        // A read may have opened one meanwhile.
        self.close_files(base_offset);
        Ok(())
    }

    /// Takes a segment's files out of the cache of open ones.
    fn close_files(&self, base_offset: i64) {
        for kind in FileKind::ALL {
            self.storage
                .files
                .borrow_mut()
                .remove(&(self.spec.id, base_offset, kind));
        }
    }
}

/// Whether an operation failed for lack of something that may come back, and changed nothing.
fn is_shortage(error: &io::Error) -> bool {
    let shortages = [
        libc::ENOSPC,
        libc::EDQUOT,
        libc::EMFILE,
        libc::ENFILE,
        libc::ENOMEM,
    ];
    error
        .raw_os_error()
        .is_some_and(|code| shortages.contains(&code))
}
