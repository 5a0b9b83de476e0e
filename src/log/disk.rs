//! One shard's view of one data directory: its journal, its health and its free space.
//!
//! A log's batches are journaled in its own directory, so a disk that fails takes no record of
//! another's with it. Producers are kept from filling a disk, so that what has been acknowledged
//! can still be stored, and consumer groups and retention still have room to work.

use std::cell::{Cell, OnceCell};
use std::io;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use super::flush::GroupCommit;
use super::journal::Journal;
use super::write_behind::Backlog;
use super::{Health, Log};
use crate::io::Io;

/// How long a measurement of the free space is trusted, since others may use the disk too.
const TRUSTED_FOR: Duration = Duration::from_millis(100);
/// What compaction leaves each shard's producers above the reserve.
const HEADROOM_BYTES: u64 = 4 << 20;

pub struct Disk {
    pub dir: PathBuf,
    pub(super) io: Io,
    /// Shared by all threads, and never lowered.
    has_failed: Arc<AtomicBool>,
    /// Absent during recovery, when every batch goes straight to its segment.
    journal: OnceCell<Rc<Journal>>,
    pub(super) backlog: Backlog,
    pub(super) group_commit: GroupCommit,
    reserve_bytes: u64,
    shard_count: u64,
    /// Appended, but not yet taken from the free space.
    unstored_bytes: Cell<u64>,
    /// What this shard may append before it measures again.
    allowance_bytes: Cell<u64>,
    measured: Cell<Option<Instant>>,
    is_full: Cell<bool>,
}

impl Disk {
    pub fn new(
        io: Io,
        dir: PathBuf,
        has_failed: Arc<AtomicBool>,
        reserve_bytes: u64,
        shard_count: usize,
    ) -> Disk {
        Disk {
            dir,
            io,
            has_failed,
            journal: OnceCell::new(),
            backlog: Backlog::default(),
            group_commit: GroupCommit::default(),
            reserve_bytes,
            shard_count: shard_count as u64,
            unstored_bytes: Cell::new(0),
            allowance_bytes: Cell::new(0),
            measured: Cell::new(None),
            is_full: Cell::new(false),
        }
    }

    pub async fn start_journal(&self, path: &Path, bytes: usize, salt: u64) -> io::Result<()> {
        let journal = Journal::reset(&self.io, path, bytes, salt, self.has_failed.clone()).await?;
        let is_first = self.journal.set(journal).is_ok();
        assert!(is_first, "a shard has one journal in a directory");
        Ok(())
    }

    pub fn journal(&self) -> Option<&Rc<Journal>> {
        self.journal.get()
    }

    pub fn has_failed(&self) -> bool {
        self.has_failed.load(Ordering::SeqCst)
    }

    pub fn has_room(&self, io: &Io, bytes: usize) -> bool {
        let fits = || self.allowance_bytes.get() >= bytes as u64;
        let is_stale = self
            .measured
            .get()
            .is_none_or(|at| io.now() > at + TRUSTED_FOR);
        if is_stale || !(fits() || self.is_full.get()) {
            self.measured.set(Some(io.now()));
            let free = self.free_bytes();
            let share = free.saturating_sub(self.reserve_bytes) / self.shard_count;
            self.allowance_bytes
                .set(share.saturating_sub(self.unstored_bytes.get()));
            match (self.is_full.replace(!fits()), fits()) {
                (false, false) => tracing::warn!(
                    "refusing writes to {:?}: {free} bytes are free, and log.disk.reserve.bytes is {}",
                    self.dir,
                    self.reserve_bytes
                ),
                (true, true) => tracing::info!("{:?} has room for writes again", self.dir),
                _ => {}
            }
        }
        !self.is_full.get()
    }

    /// A disk that cannot be measured will report its trouble when it is written to.
    fn free_bytes(&self) -> u64 {
        (self.io.driver().space(&self.dir)).map_or(u64::MAX, |space| space.free_bytes)
    }

    /// What can be written before only `kept_bytes` are free.
    pub fn room_above(&self, kept_bytes: u64) -> u64 {
        (self.free_bytes()).saturating_sub(kept_bytes.saturating_add(self.unstored_bytes.get()))
    }

    /// While this much is free, no producer is refused.
    pub fn kept_for_producers(&self) -> u64 {
        self.reserve_bytes + HEADROOM_BYTES * self.shard_count
    }

    /// What the next compacted segment has to leave free. It may use half of the reserve only on a
    /// disk that is as good as full already, where nothing else may ever make room.
    pub fn kept_from_compaction(&self) -> u64 {
        match self.room_above(self.kept_for_producers()) {
            0 => self.reserve_bytes / 2,
            _ => self.kept_for_producers(),
        }
    }

    pub fn room_to_compact(&self) -> u64 {
        self.room_above(self.kept_from_compaction())
    }

    pub fn on_appended(&self, bytes: usize) {
        self.unstored_bytes
            .update(|unstored| unstored + bytes as u64);
        self.allowance_bytes
            .update(|allowance| allowance.saturating_sub(bytes as u64));
    }

    /// The bytes are in their file, or never will be.
    pub fn on_settled(&self, bytes: u64) {
        self.unstored_bytes.update(|unstored| unstored - bytes);
    }
}

impl Log {
    /// Until the next start.
    pub fn is_offline(&self) -> bool {
        self.health.get() == Health::Failed
    }

    pub fn dir_has_failed(&self) -> bool {
        self.disk.has_failed()
    }

    pub fn take_offline(&self) {
        if self.check_readable().is_ok() {
            self.health.set(Health::Failed);
            self.storage.note_failure();
            self.announce();
        }
    }

    /// Starts making an empty log's directory now, which shows a later start where the log is.
    pub fn make_files(self: &Rc<Self>) {
        self.write_all();
    }
}
