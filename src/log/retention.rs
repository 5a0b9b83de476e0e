//! Deletes the segments that are past `retention.ms` or `retention.bytes`, or below the start.

use std::io;
use std::rc::Rc;

use super::segment::FileKind;
use super::upkeep::Chore;
use super::{Health, Log};
use crate::io::OpenMode;

impl Log {
    /// Starts deleting the segments that are past retention, and forgets producers not seen since
    /// `producers_before_ms`.
    pub fn apply_retention(self: &Rc<Self>, producers_before_ms: i64) {
        self.expire_producers(producers_before_ms);
        if self.expired_segments() > 0 {
            self.request(Chore::Retention);
        }
    }

    /// How many of the oldest segments are past retention, by Kafka's rules.
    pub(super) fn expired_segments(&self) -> usize {
        let (state, config) = (self.state.borrow(), self.config());
        let mut size = config.retention_bytes.map_or(0, |_| self.size_bytes());
        let committed = state.progress.committed().offset;
        let expired = state.segments.iter().take_while(|segment| {
            size = size.saturating_sub(segment.summary.size.into());
            let age_ms = self.io().wall_ms().saturating_sub(segment.newest_ms());
            let is_past = config.retention_ms.is_some_and(|limit| age_ms > limit)
                || config.retention_bytes.is_some_and(|limit| size >= limit);
            let is_deleted = segment.summary.end_offset <= state.floor.deleted_below();
            ((config.deletes && is_past) || is_deleted)
                && segment.summary.size > 0
                && segment.summary.end_offset <= committed
        });
        expired.count()
    }

    /// Oldest first, so that a crash leaves no hole.
    pub(super) async fn delete_expired_segments(&self) -> io::Result<()> {
        for _ in 0..self.expired_segments() {
            if !self.mark_next_start().await? || self.check_readable().is_err() {
                break;
            }
            let segment = self
                .state_of(|state| state.segments.pop_front())
                .expect("it has a successor");
            let base_offset = segment.base_offset;
            self.disk
                .on_settled((segment.summary.size - segment.stored.unwrap_or(0)).into());
            drop(segment);
            self.state_of(|state| state.epochs.trim(state.first_offset()));
            self.announce();
            self.remove_files(base_offset).await?;
        }
        Ok(())
    }

    /// Whether the second segment has its file, which marks where the log starts once the first is
    /// gone. On a full disk the first may never be stored, so that file is then made out of turn.
    async fn mark_next_start(&self) -> io::Result<bool> {
        let next = self.state_of(|state| {
            state
                .segments
                .get(1)
                .map(|next| (next.base_offset, next.stored.is_some()))
        });
        let is_stuck =
            self.health.get() == Health::Stalled && self.state_of(|state| state.has_dir());
        match next {
            Some((base_offset, false)) if is_stuck => {
                self.file(base_offset, FileKind::Log, OpenMode::Create)
                    .await?;
                self.changed
                    .until(|| (!self.writing.in_flight.get()).then_some(()))
                    .await;
                self.with_segment(base_offset, |segment| {
                    segment.stored = segment.stored.or(Some(0))
                });
                Ok(true)
            }
            next => Ok(next.is_some_and(|(_, has_file)| has_file)),
        }
    }
}
