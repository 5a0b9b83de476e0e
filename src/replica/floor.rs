//! What has been taken from the old end of a log, by DeleteRecords and by compaction.
//!
//! A log is *clean* below an offset once it has no record that a later one below that offset
//! replaces. A tombstone is *purged* only where every replica is clean: from then on no replica can
//! keep, or hand on, the value that it deleted.

use bytes::{Buf, BufMut, TryGetError};

use crate::metadata::Rule;
use crate::protocol::{FloorOrder, FloorReport};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Floor {
    deleted_below: i64,
    /// What a power cut would leave of `deleted_below`.
    deleted_durably: i64,
    clean: i64,
    /// Values may be gone for later records below this, also after a pass that did not end, or one
    /// on the log that this was copied from.
    replaced_below: i64,
    /// Tombstones below this may be gone. Never above `clean`.
    purge: i64,
    /// The other replicas are clean below this.
    allowed: i64,
    /// Expired tombstones wait for every replica to be clean below this.
    wanted: i64,
}

impl Floor {
    /// For an empty log that will be copied from one that may lack the tombstones below `purge`.
    pub fn inherited(purge: i64) -> Floor {
        Floor {
            clean: purge,
            purge,
            ..Floor::default()
        }
    }

    pub fn deleted_below(&self) -> i64 {
        self.deleted_below
    }

    pub fn clean(&self) -> i64 {
        self.clean
    }

    pub fn replaced_below(&self) -> i64 {
        self.replaced_below
    }

    /// Whether a log that was cut at `offset` could lack the last value of a key.
    pub fn relies_on(&self, offset: i64) -> bool {
        offset < self.clean.max(self.replaced_below)
    }

    pub fn purge(&self) -> i64 {
        self.purge
    }

    pub fn wanted(&self) -> i64 {
        self.wanted
    }

    pub fn report(&self) -> FloorReport {
        FloorReport {
            deleted_below: self.deleted_durably,
            clean: self.clean,
            replaced_below: self.replaced_below,
        }
    }

    pub fn order(&self) -> FloorOrder {
        FloorOrder {
            deleted_below: self.deleted_below,
            purge: self.purge,
            wanted: self.wanted,
            replaced_below: self.replaced_below,
        }
    }

    pub fn delete_below(&mut self, offset: i64) {
        self.deleted_below = self.deleted_below.max(offset);
    }

    pub fn on_deletion_durable(&mut self, offset: i64) {
        self.deleted_durably = offset;
    }

    /// Comes before any value goes for a record below `offset`.
    pub fn replace_below(&mut self, offset: i64) {
        self.replaced_below = self.replaced_below.max(offset);
    }

    pub fn on_cleaned(&mut self, offset: i64) {
        self.clean = self.clean.max(offset);
        self.allow_purge(self.allowed);
    }

    /// A lower offset than before takes nothing back, and holds up what comes next.
    pub fn allow_purge(&mut self, offset: i64) {
        self.allowed = offset;
        self.purge = self.purge.max(offset.min(self.clean));
    }

    pub fn want_clean(&mut self, offset: i64) {
        self.wanted = self.wanted.max(offset);
    }

    /// The log now ends at `end`, and the offsets from there on will name other records.
    pub fn truncate(&mut self, end: i64) {
        self.deleted_below = self.deleted_below.min(end);
        self.deleted_durably = self.deleted_durably.min(end);
        self.replaced_below = self.replaced_below.min(end);
    }

    /// Whether a follower can carry its log on from this one. It cannot if it may have a value whose
    /// tombstone is gone here, as after a time away from the partition or a restored backup. Nor can
    /// it if it counts on getting a cleaner log than this, or records that this one may never have had.
    pub fn can_feed(&self, follower: FloorReport, follower_end: i64) -> bool {
        let misses_tombstones = follower.clean.max(follower_end) < self.purge;
        let expects_more = follower.clean > self.clean.max(follower_end)
            || follower.replaced_below > self.replaced_below.max(follower_end);
        !(misses_tombstones || expects_more) || !Rule::KeepTombstonesForReplicas.holds()
    }

    pub fn encode(&self, out: &mut Vec<u8>) {
        out.put_i64(self.deleted_below);
        out.put_i64(self.clean);
        out.put_i64(self.purge);
        out.put_i64(self.replaced_below);
    }

    pub fn decode(input: &mut &[u8]) -> Result<Floor, TryGetError> {
        let deleted_below = input.try_get_i64()?;
        Ok(Floor {
            deleted_below,
            deleted_durably: deleted_below,
            clean: input.try_get_i64()?,
            purge: input.try_get_i64()?,
            replaced_below: input.try_get_i64()?,
            ..Floor::default()
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tombstones_go_only_where_this_log_and_the_others_are_clean() {
        let mut floor = Floor::default();
        floor.allow_purge(50);
        floor.on_cleaned(30);
        assert_eq!(floor.purge(), 30);
        floor.on_cleaned(80);
        assert_eq!(floor.purge(), 50);
        floor.allow_purge(0);
        floor.on_cleaned(90);
        assert_eq!(floor.purge(), 50);
    }

    #[test]
    fn a_follower_that_may_have_missed_a_tombstone_starts_again() {
        let can_feed = |clean, end| {
            let report = FloorReport {
                clean,
                ..FloorReport::default()
            };
            Floor::inherited(50).can_feed(report, end)
        };
        assert!(can_feed(0, 50) && can_feed(50, 10) && can_feed(70, 70));
        assert!(!can_feed(49, 49) && !can_feed(70, 60));
    }

    #[test]
    fn a_pass_that_did_not_end_is_remembered() {
        let (mut floor, mut stored) = (Floor::default(), Vec::new());
        floor.on_cleaned(100);
        floor.replace_below(200);
        floor.encode(&mut stored);
        let floor = Floor::decode(&mut &stored[..]).unwrap();
        assert!(floor.relies_on(199) && !floor.relies_on(200));

        let can_feed = |leader: Floor, end| leader.can_feed(floor.report(), end);
        assert!(can_feed(floor, 120) && can_feed(Floor::default(), 200));
        assert!(!can_feed(Floor::default(), 120));
    }
}
