//! A log's slow disk work: writing indexes, syncing, checkpoints, retention, and swapping in what
//! compaction has made.
//!
//! One worker at a time does a log's chores, so they never race each other. Appends and
//! write-behind go on meanwhile.

use std::cell::Cell;
use std::io;
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;

use super::cleaner::Swap;
use super::segment::FileKind;
use super::{Health, Log, LogError, Storage, checkpoint, directory, is_shortage};
use crate::io::{Handle, OpenMode};

/// Below this, reading the log after a crash costs less than a periodic checkpoint would.
const CHECKPOINT_MIN_BYTES: u64 = 256 * 1024;
const RETRY_PAUSE: Duration = Duration::from_secs(1);

#[derive(Clone, Copy)]
pub enum Chore {
    Index = 1,
    Sync = 2,
    Checkpoint = 4,
    Retention = 8,
    /// A checkpoint that puts the log's start on the disk for good.
    Start = 16,
    Roll = 32,
    Swap = 64,
}

/// A log's part in this.
#[derive(Default)]
pub struct Upkeep {
    /// A set of [`Chore`]s.
    due: Cell<u8>,
    /// Those that failed for lack of space or descriptors.
    put_off: Cell<u8>,
    /// It is in the queue of chores, or a worker has it.
    pub active: Cell<bool>,
    /// How often a worker has had it.
    passes: Cell<u64>,
    /// The newest segment whose name is known to be on the disk.
    named_segment: Cell<Option<i64>>,
}

impl Upkeep {
    /// For a log whose files are being made anew.
    pub fn forget_names(&self) {
        self.named_segment.set(None);
    }
}

pub enum ChoreError {
    /// Nothing was lost, and it can be tried again.
    Shortage,
    Fault(io::Error),
}

impl From<io::Error> for ChoreError {
    fn from(error: io::Error) -> ChoreError {
        if is_shortage(&error) {
            ChoreError::Shortage
        } else {
            ChoreError::Fault(error)
        }
    }
}

impl From<LogError> for ChoreError {
    fn from(error: LogError) -> ChoreError {
        ChoreError::Fault(io::Error::other(error))
    }
}

impl Storage {
    async fn do_queued_chores(self: Rc<Self>) {
        while let Some(log) = self.chores.next() {
            log.do_chores(log.upkeep.due.take()).await;
            log.release_upkeep();
        }
    }
}

impl Log {
    /// Checkpoints the log if it has grown enough for that to shorten a recovery.
    pub async fn checkpoint_if_grown(self: &Rc<Self>) {
        if self.bytes_since_checkpoint() >= CHECKPOINT_MIN_BYTES {
            self.finish(Chore::Checkpoint).await;
        }
    }

    /// Makes the segments whole without the journal, and lets the next start read none of them.
    /// False if that could not be done.
    pub async fn close(self: &Rc<Self>) -> bool {
        let is_checkpointed = || {
            let state = self.state.borrow();
            state.end().offset == 0 || state.segments.iter().all(|segment| segment.checkpointed)
        };
        // Compaction notices a stop within a slice, and removes its files.
        let is_cleaning = || self.cleaning.active.get() && self.storage.is_stopping();
        self.changed.until(|| (!is_cleaning()).then_some(())).await;
        self.await_chores().await;
        if !is_checkpointed() {
            self.finish(Chore::Checkpoint).await;
        }
        let is_closed = is_checkpointed() && self.health.get() == Health::Good;
        if !is_closed {
            self.storage.note_failure();
        }
        is_closed
    }

    pub(super) fn request(self: &Rc<Self>, chore: Chore) {
        self.request_all(chore as u8);
    }

    pub(super) async fn finish(self: &Rc<Self>, chore: Chore) {
        self.request(chore);
        self.await_chores().await;
    }

    /// Waits for the chores that are due now. Those that come up meanwhile do not prolong it.
    async fn await_chores(&self) {
        let upkeep = &self.upkeep;
        // The pass that is running may have begun too early. The one after it has not.
        let enough = upkeep.passes.get() + 2;
        self.changed
            .until(|| (!upkeep.active.get() || upkeep.passes.get() >= enough).then_some(()))
            .await;
    }

    pub(super) fn release_upkeep(self: &Rc<Self>) {
        self.upkeep.active.set(false);
        self.changed.notify();
        self.request_all(0);
    }

    pub(super) fn resume_chores(self: &Rc<Self>) {
        self.request_all(self.upkeep.put_off.take());
    }

    fn request_all(self: &Rc<Self>, chores: u8) {
        let upkeep = &self.upkeep;
        upkeep.due.update(|due| due | chores);
        if upkeep.due.get() != 0
            && self.check_readable().is_ok()
            && !upkeep.active.replace(true)
            && self.storage.chores.push(self.clone())
        {
            self.io()
                .spawn_background(self.storage.clone().do_queued_chores());
        }
    }

    async fn do_chores(self: &Rc<Self>, mut chores: u8) {
        let has = |chores: u8, chore: Chore| chores & chore as u8 != 0;
        if has(chores, Chore::Swap)
            && let Err(ChoreError::Fault(error)) = Box::pin(self.swap_staged()).await
        {
            self.fail(&error);
        }
        // An empty segment has to remain, to carry the log's end offset.
        let is_all_expired = || self.expired_segments() == self.state.borrow().segments.len();
        if (has(chores, Chore::Retention) && is_all_expired())
            || (has(chores, Chore::Roll) && self.state_of(|state| state.active().summary.size > 0))
        {
            self.roll();
            // A swap that came in meanwhile stays due.
            chores |= self
                .upkeep
                .due
                .replace(self.upkeep.due.get() & Chore::Swap as u8);
        }
        chores &= !(Chore::Swap as u8 | Chore::Roll as u8);
        let result = if self.check_readable().is_err() {
            // After a swap that failed half way, only the checkpoint on the disk is true.
            Ok(())
        } else if has(chores, Chore::Start) {
            self.store_start().await
        } else if has(chores, Chore::Checkpoint) {
            self.checkpoint().await
        } else if has(chores, Chore::Sync) {
            self.sync().await
        } else if has(chores, Chore::Index) {
            self.store_indexes(self.state_of(|state| state.end().segment))
                .await
                .map(drop)
        } else {
            Ok(())
        };
        self.on_chore_finished(result, chores & !(Chore::Retention as u8));
        // Also when the rest failed, since this is what makes room on a full disk.
        if has(chores, Chore::Retention) {
            let result = self.delete_expired_segments().await;
            self.on_chore_finished(result.map_err(ChoreError::from), Chore::Retention as u8);
        }
        self.upkeep.passes.update(|passes| passes + 1);
    }

    fn on_chore_finished(self: &Rc<Self>, result: Result<(), ChoreError>, chores: u8) {
        match result {
            Ok(()) => {}
            Err(ChoreError::Fault(error)) => self.fail(&error),
            Err(ChoreError::Shortage) => {
                if self
                    .upkeep
                    .put_off
                    .replace(self.upkeep.put_off.get() | chores)
                    == 0
                {
                    let log = self.clone();
                    self.io().spawn(async move {
                        log.io().sleep(RETRY_PAUSE).await;
                        log.resume_chores();
                    });
                }
            }
        }
    }

    pub(super) fn state_of<T>(&self, read: impl FnOnce(&mut super::State) -> T) -> T {
        read(&mut self.state.borrow_mut())
    }

    /// Any error is a fault here, lack of space too: the pages are no longer marked as dirty.
    pub(super) async fn sync_file(&self, file: Handle) -> Result<(), ChoreError> {
        self.io().sync(file).await.map_err(ChoreError::Fault)
    }

    pub(super) async fn sync_dir(&self, dir: &std::path::Path) -> Result<(), ChoreError> {
        self.sync_file(self.io().open(dir, OpenMode::Directory).await?)
            .await
    }

    /// Puts all that has been appended on the disk, in files that can be found after a power cut.
    async fn sync(self: &Rc<Self>) -> Result<(), ChoreError> {
        let decided = self.state.borrow().decided_once_synced();
        let (end, unsynced) = self.state_of(|state| {
            let synced = state.progress.synced();
            let unsynced = state.segments.iter().rev().take_while(|segment| {
                segment.summary.end_offset > synced || segment.summary.size == 0
            });
            (
                state.end(),
                unsynced
                    .map(|segment| segment.base_offset)
                    .collect::<Vec<_>>(),
            )
        });
        if !self.store_all().await {
            return Err(ChoreError::Shortage);
        }
        for &base_offset in unsynced.iter().rev() {
            self.sync_file(
                self.file(base_offset, FileKind::Log, OpenMode::Existing)
                    .await?,
            )
            .await?;
        }
        let named = self.upkeep.named_segment.get();
        if named.is_none() {
            let id_file = self.spec.dir.join(directory::ID_FILE_NAME);
            self.sync_file(self.io().open(&id_file, OpenMode::Existing).await?)
                .await?;
            self.sync_dir(&self.disk.dir).await?;
        }
        if named != Some(end.segment) {
            self.sync_dir(&self.spec.dir).await?;
            self.upkeep.named_segment.set(Some(end.segment));
        }
        self.advance(|state| {
            state.progress.on_synced(end.offset);
            state.producers.on_decided(decided);
        });
        Ok(())
    }

    /// Writes a segment's pending index entries, and gives the files.
    async fn store_indexes(&self, base_offset: i64) -> Result<Vec<Handle>, ChoreError> {
        let mut files = Vec::new();
        for kind in self.with_segment(base_offset, |segment| segment.index_kinds()) {
            let (position, entries) =
                self.with_segment(base_offset, |segment| segment.index(kind).pending());
            let mode = if position == 0 {
                OpenMode::Create
            } else {
                OpenMode::Existing
            };
            let (file, len) = (self.file(base_offset, kind, mode).await?, entries.len());
            self.io()
                .write(&file, position, vec![entries.into()])
                .await?;
            self.with_segment(base_offset, |segment| segment.index(kind).on_stored(len));
            files.push(file);
        }
        Ok(files)
    }

    pub(super) async fn checkpoint(self: &Rc<Self>) -> Result<(), ChoreError> {
        self.checkpoint_with(None).await
    }

    pub(super) async fn checkpoint_with(
        self: &Rc<Self>,
        swap: Option<&Swap>,
    ) -> Result<(), ChoreError> {
        let (contents, changed) = self.state_of(|state| {
            let changed = state
                .segments
                .iter()
                .filter(|segment| !segment.checkpointed);
            let changed: Vec<_> = changed
                .map(|segment| (segment.base_offset, segment.summary))
                .collect();
            (checkpoint::encode(state, swap), changed)
        });
        self.sync().await?;
        for (base_offset, _) in &changed {
            for file in self.store_indexes(*base_offset).await? {
                self.sync_file(file).await?;
            }
        }
        // Without its name, the next start would have to read the whole log.
        let has_aborts =
            |(base_offset, _): &(i64, _)| self.with_segment(*base_offset, |it| it.aborts.is_some());
        if changed.iter().any(has_aborts) {
            self.sync_dir(&self.spec.dir).await?;
        }
        self.write_checkpoint(contents).await?;
        for (base_offset, summary) in changed {
            self.with_segment(base_offset, |segment| {
                segment.checkpointed = segment.summary == summary;
                segment.checkpointed_size = summary.size;
            });
        }
        Ok(())
    }

    pub(super) async fn write_checkpoint(&self, contents: Bytes) -> Result<(), ChoreError> {
        // The rename need not be synced: the checkpoint before it is true too.
        let temporary = self.spec.dir.join(checkpoint::TEMPORARY_FILE_NAME);
        self.sync_file(self.io().write_file(&temporary, contents).await?)
            .await?;
        self.io()
            .rename(&temporary, &self.spec.dir.join(checkpoint::FILE_NAME))
            .await?;
        Ok(())
    }

    fn bytes_since_checkpoint(&self) -> u64 {
        let state = self.state.borrow();
        let changed = state
            .segments
            .iter()
            .rev()
            .take_while(|segment| !segment.checkpointed);
        changed
            .map(|segment| u64::from(segment.summary.size - segment.checkpointed_size))
            .sum()
    }
}
