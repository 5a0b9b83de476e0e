//! Whether a log is worth compacting, and how far it may be.

use std::ops::Range;
use std::rc::Rc;

use crate::log::segment::Segment;
use crate::log::upkeep::Chore;
use crate::log::{Log, State};
use crate::replica::Decided;

pub struct Plan {
    /// The offsets whose keys are to be read. Empty if there are only tombstones to purge.
    pub dirty: Range<i64>,
    dirty_ratio: f64,
}

impl State {
    fn closed(&self) -> impl Iterator<Item = &Segment> {
        self.segments.range(..self.segments.len() - 1)
    }

    pub(super) fn records_max(&self, offsets: &Range<i64>) -> usize {
        let holding = self.closed().filter(|segment| {
            segment.summary.end_offset > offsets.start && segment.base_offset < offsets.end
        });
        holding.map(|it| it.summary.records_max as usize).sum()
    }

    pub(super) fn largest_closed_bytes(&self) -> u64 {
        let sizes = self.closed().map(|segment| segment.summary.size);
        sizes.max().unwrap_or(0).into()
    }

    /// An old value may go only for a record that neither an election nor a power cut can take.
    /// The same goes for the marker that decides on the record.
    pub(super) fn stable_offset(&self) -> i64 {
        let decided = self.producers.decided().map_or(i64::MAX, |it| it.below);
        self.progress
            .committed()
            .offset
            .min(self.progress.synced())
            .min(decided)
    }

    /// Whether a sync would let more of the closed segments be compacted.
    fn awaits_sync(&self) -> bool {
        let decidable = self.decided_once_synced().below;
        let gains = |now: Decided| {
            self.closed()
                .any(|it| (now.below + 1..=decidable).contains(&it.summary.end_offset))
        };
        self.progress.synced() < self.end().segment || self.producers.decided().is_some_and(gains)
    }
}

impl Log {
    /// `None` if there is nothing to do. Otherwise, the log with the largest number should go first.
    pub async fn need_for_compaction(self: &Rc<Self>) -> Option<f64> {
        if !self.may_compact() || self.log_end().offset == 0 {
            return None;
        }
        let (first_offset, now_ms) = (self.first_offset(), self.io().wall_ms());
        self.change_floor(|floor| floor.on_cleaned(first_offset));
        let floor = self.floor();
        let awaits_others = |segment: &Segment| {
            segment.has_tombstones_to_purge(now_ms, floor.clean())
                && !segment.has_tombstones_to_purge(now_ms, floor.purge())
        };
        if self.state_of(|state| state.closed().any(awaits_others)) {
            self.change_floor(|floor| floor.want_clean(floor.clean()));
        }
        if self.must_roll_to_compact() {
            self.finish(Chore::Roll).await;
        } else if self.state_of(|state| state.awaits_sync()) {
            self.request(Chore::Checkpoint);
        }
        self.plan_compaction().map(|plan| plan.dirty_ratio)
    }

    fn is_overdue(&self, segment: &Segment) -> bool {
        let age_ms = self.io().wall_ms().saturating_sub(segment.oldest_ms());
        segment.summary.size > 0 && age_ms > self.config().max_compaction_lag_ms
    }

    fn must_roll_to_compact(&self) -> bool {
        let state = self.state.borrow();
        let active = state.segments.back().expect("a log has an active segment");
        let committed = active.base_offset + 1..=state.progress.committed().offset;
        let wanted = state.floor.wanted();
        self.is_overdue(active) || (wanted > state.floor.clean() && committed.contains(&wanted))
    }

    pub(super) fn plan_compaction(&self) -> Option<Plan> {
        let (state, config, now_ms) = (self.state.borrow(), self.config(), self.io().wall_ms());
        let (floor, stable) = (state.floor, state.stable_offset());
        let clean = floor.clean().max(state.first_offset());
        let (mut end, mut bytes, mut dirty_bytes) = (clean, 0, 0);
        let (mut is_due, mut has_tombstones) = (floor.wanted() > clean, false);
        for segment in state.closed() {
            let summary = &segment.summary;
            let is_dirty = summary.end_offset > clean;
            let is_young = config.min_compaction_lag_ms > 0
                && now_ms.saturating_sub(segment.newest_ms()) < config.min_compaction_lag_ms;
            has_tombstones |= segment.has_tombstones_to_purge(now_ms, floor.purge());
            if summary.end_offset > stable || (is_dirty && is_young) {
                break;
            }
            bytes += u64::from(summary.size);
            if is_dirty {
                end = summary.end_offset;
                dirty_bytes += u64::from(summary.size);
                is_due |= self.is_overdue(segment);
            }
        }
        let dirty_ratio = dirty_bytes as f64 / bytes.max(1) as f64;
        if !(is_due || dirty_ratio > config.min_cleanable_ratio) {
            end = clean;
        }
        (end > clean || has_tombstones).then_some(Plan {
            dirty: clean..end,
            dirty_ratio,
        })
    }
}
