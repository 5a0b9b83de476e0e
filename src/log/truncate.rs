//! Takes records off the end of a follower's log, or all of them.
//!
//! The caller appends nothing meanwhile. A crash at any point leaves a prefix of the old log, and
//! the journal's entries for what was cut cannot come back behind new records: each cut starts a
//! new *generation*, and each entry names its own and the epoch of the batch before it.

use std::io;
use std::rc::Rc;

use super::index::Probe;
use super::read::Until;
use super::segment::{FileKind, Rewind, Segment, max_timestamp};
use super::upkeep::ChoreError;
use super::{Log, LogError, State, checkpoint};
use crate::io::OpenMode;
use crate::metadata::LogEnd;
use crate::records::{self, NO_TIMESTAMP};
use crate::replica::{Floor, Producers};

const WALK_BYTES: usize = 64 * 1024;

impl Log {
    /// Cuts the log back to what it may share with a leader in whose log `shared` ends an epoch.
    pub async fn truncate_to_agree(self: &Rc<Self>, shared: LogEnd) -> Result<(), LogError> {
        let own_end = self
            .epoch_end(shared.last_epoch)
            .map_or(self.first_offset(), |own| own.offset);
        // If a crash undid the cut, records of a later epoch than those that replace them would
        // make this log look the most complete. Otherwise the cut can wait for the next checkpoint.
        let must_be_durable = shared.last_epoch != self.log_end().last_epoch;
        self.truncate(own_end.min(shared.offset), must_be_durable)
            .await
    }

    async fn truncate(self: &Rc<Self>, offset: i64, must_be_durable: bool) -> Result<(), LogError> {
        self.alone(async {
            if offset <= self.first_offset() {
                self.clear(offset, 0, self.producers_before(offset)).await
            } else if offset >= self.log_end().offset {
                Ok(())
            } else if self.state_of(|state| state.is_compacted_at(offset)) {
                // After an unclean election. Values are gone for records that now never were.
                let first = self.first_offset();
                self.clear(first, 0, self.producers_before(first)).await
            } else {
                self.cut_at(offset, must_be_durable).await
            }
        })
        .await
    }

    /// Empties the log, and makes it start at `offset`. See [`Floor::inherited`] for `purge`.
    pub async fn restart_at(
        self: &Rc<Self>,
        offset: i64,
        purge: i64,
        producers: Producers,
    ) -> Result<(), LogError> {
        self.alone(self.clear(offset, purge, producers)).await
    }

    /// What a log that starts at `offset` has to know of the producers.
    pub fn producers_before(&self, offset: i64) -> Producers {
        self.state.borrow().producers.before(offset)
    }

    /// Runs `work` once all is settled, with no chore beside it. If it fails, the files no longer
    /// match the log, which then goes offline.
    async fn alone(
        self: &Rc<Self>,
        work: impl Future<Output = Result<(), ChoreError>>,
    ) -> Result<(), LogError> {
        let is_calm = || match self.check_sound() {
            Ok(()) => (self.settled_offset() == self.log_end().offset && !self.upkeep.active.get())
                .then_some(Ok(())),
            Err(error) => Some(Err(error)),
        };
        self.changed.until(is_calm).await?;
        self.upkeep.active.set(true);
        match work.await {
            Ok(()) => {}
            Err(ChoreError::Fault(error)) => self.fail(&error),
            Err(ChoreError::Shortage) => self.fail(&io::Error::other(
                "a truncation ran out of space or descriptors",
            )),
        }
        self.release_upkeep();
        self.announce();
        self.check_readable()
    }

    /// Changes the log in memory at a moment when no write is in flight, and starts a generation.
    async fn rewrite<T>(&self, change: impl FnOnce(&mut State) -> T) -> Result<T, ChoreError> {
        self.changed
            .until(|| (!self.writing.active.get()).then_some(()))
            .await;
        self.check_readable()?;
        let state = &mut *self.state.borrow_mut();
        let unstored_before = state.unstored_bytes();
        let result = change(state);
        state.generation += 1;
        self.rewrites.update(|rewrites| rewrites + 1);
        self.disk
            .on_settled(unstored_before - state.unstored_bytes());
        self.writing.want_at_most(state.end());
        Ok(result)
    }

    async fn cut_at(self: &Rc<Self>, offset: i64, must_be_durable: bool) -> Result<(), ChoreError> {
        let rewind = self.plan_rewind(offset).await?;
        let (base_offset, offset) = (rewind.base_offset, rewind.end_offset);
        // A timer may do this during the wait below, and take away what the answer counts on.
        let committed = self.committed_offset();
        self.state_of(|state| state.producers.on_committed(committed));
        let can_truncate = self.producers().can_truncate(offset);
        let replayed = match can_truncate {
            true => None,
            // As a rule only after an unclean election, since committed markers go.
            false => Some(self.replay_producers(offset).await?),
        };
        let (dropped, cuts_files) = self
            .rewrite(|state| {
                let dropped = state.segments.split_off(state.segment_index(offset) + 1);
                let cuts_files = state.active().rewind(&rewind);
                state.epochs.truncate(offset);
                match replayed {
                    Some(producers) => state.producers = producers,
                    None => state.producers.truncate(offset),
                }
                state.floor.truncate(offset);
                state.progress.on_truncated(state.end());
                (stored_bases(dropped), cuts_files)
            })
            .await?;
        if !(must_be_durable || cuts_files || !dropped.is_empty()) {
            return Ok(());
        }
        // The old checkpoint may describe what is about to go.
        self.checkpoint().await?;
        self.sync_dir(&self.spec.dir).await?;
        self.remove_segments(&dropped).await?;
        let indexes = self.with_segment(base_offset, |segment| segment.index_kinds());
        for kind in indexes.chain([FileKind::Log]) {
            let len = self.with_segment(base_offset, |segment| match kind {
                FileKind::Log => segment.summary.size,
                _ => segment.index(kind).size(),
            });
            let file = self.file(base_offset, kind, OpenMode::Existing).await?;
            self.io().driver().truncate(&file, len.into()).await?;
            self.sync_file(file).await?;
        }
        Ok(())
    }

    /// What the segment that holds `offset` was like before the batch that holds it.
    async fn plan_rewind(&self, offset: i64) -> Result<Rewind, LogError> {
        let base_offset = self.state.borrow().segment_base(offset);
        let (header, size) = self
            .header_at(offset, Until::Settled)
            .await?
            .ok_or(LogError::OffsetOutOfRange)?;
        let end_offset = header.base_offset();
        let last_kept = end_offset - 1 - base_offset;
        let offsets = self
            .index_floor(base_offset, FileKind::OffsetIndex, Probe::Key(last_kept))
            .await?;
        let offsets = offsets.filter(|entry| entry.value < size);
        let times = self
            .index_floor(base_offset, FileKind::TimeIndex, Probe::Value(last_kept))
            .await?;

        // The time index has the largest timestamp up to the offset index's last entry.
        let mut newest = times.map_or((NO_TIMESTAMP, base_offset), |entry| {
            (entry.key, base_offset + i64::from(entry.value))
        });
        let mut next = base_offset + offsets.map_or(0, |entry| entry.key);
        while next < end_offset {
            let bytes = self
                .read_until(next, WALK_BYTES, Until::Settled)
                .await?
                .records
                .load(self.io())
                .await?;
            let kept = records::batches(&bytes)
                .map_while(Result::ok)
                .take_while(|(header, _)| header.base_offset() < end_offset);
            let walked_from = next;
            for (header, _) in kept {
                if max_timestamp(&header) > newest.0 {
                    newest = (header.max_timestamp(), header.last_offset());
                }
                next = header.last_offset() + 1;
            }
            if next <= walked_from {
                return Err(io::Error::from(io::ErrorKind::InvalidData).into());
            }
        }
        Ok(Rewind {
            base_offset,
            end_offset,
            size,
            offsets,
            times,
            newest,
            aborts: self.outline_before(base_offset, end_offset).await?,
        })
    }

    async fn clear(
        self: &Rc<Self>,
        offset: i64,
        purge: i64,
        producers: Producers,
    ) -> Result<(), ChoreError> {
        self.storage.crowd.note(producers.len(), producers.len());
        let dropped = self
            .rewrite(|state| {
                let mut empty = State::empty(offset, self.io().wall_ms(), state.generation);
                (empty.floor, empty.producers) = (Floor::inherited(purge), producers);
                stored_bases(std::mem::replace(state, empty).segments)
            })
            .await?;
        if !dropped.is_empty() {
            // No write may make the new segment's file while an old one could have its name.
            self.writing.want_nothing();
            let contents = checkpoint::encode_blank(self.state.borrow().generation);
            self.write_checkpoint(contents).await?;
            self.sync_dir(&self.spec.dir).await?;
            self.remove_segments(&dropped).await?;
        }
        self.upkeep.forget_names();
        self.checkpoint().await?;
        self.sync_dir(&self.spec.dir).await
    }

    /// Newest first, so that a crash leaves no hole.
    async fn remove_segments(&self, base_offsets: &[i64]) -> Result<(), ChoreError> {
        for &base_offset in base_offsets.iter().rev() {
            self.remove_files(base_offset).await?;
        }
        if base_offsets.is_empty() {
            Ok(())
        } else {
            self.sync_dir(&self.spec.dir).await
        }
    }
}

impl State {
    fn is_compacted_at(&self, offset: i64) -> bool {
        self.floor.relies_on(offset) || self.segments[self.segment_index(offset)].summary.has_gaps
    }
}

/// The base offsets of those that have files.
fn stored_bases(segments: impl IntoIterator<Item = Segment>) -> Vec<i64> {
    let stored = segments
        .into_iter()
        .filter(|segment| segment.stored.is_some());
    stored.map(|segment| segment.base_offset).collect()
}
