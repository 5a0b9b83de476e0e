//! Offsets that are committed in a transaction: staged when written, and settled by its marker.

use std::collections::BTreeSet;

use kafka_protocol::ResponseError;

use super::{Groups, Key, Queued};
use crate::group::record::Change;
use crate::group::{Append, Effects, Input, Reply, Ticket};
use crate::records::Marker;

impl Groups {
    /// Writes a marker behind the records that are on their way.
    pub fn on_marker(
        &mut self,
        ticket: Ticket,
        marker: Marker,
        bumps_epoch: bool,
        out: &mut Effects,
    ) {
        out.appends.push(Append::Marker(marker, bumps_epoch));
        self.unfinished.push_back(Queued::Marker(ticket, marker));
    }

    pub fn replay_marker(&mut self, marker: Marker) {
        for key in self.apply_marker(marker) {
            self.remove_if_bare(key);
        }
    }

    pub(super) fn finish_marker(
        &mut self,
        ticket: Ticket,
        marker: Marker,
        input: Input<'_>,
        outcome: Result<(), ResponseError>,
        out: &mut Effects,
    ) {
        if outcome.is_ok() {
            for key in self.apply_marker(marker) {
                self.settle(key, input.now);
            }
        }
        out.replies.push((ticket, Reply::Marker(outcome)));
    }

    pub(super) fn stage(&mut self, key: Key, producer_id: i64, change: &Change) {
        self.groups[key].staged.stage(producer_id, change);
        self.stagers.insert((producer_id, key));
    }

    /// The groups that have staged offsets.
    pub(super) fn staging(&self) -> BTreeSet<Key> {
        self.stagers.iter().map(|(_, key)| *key).collect()
    }

    /// Returns the groups that it has changed.
    fn apply_marker(&mut self, marker: Marker) -> Vec<Key> {
        let id = marker.producer_id;
        let stagers = self.stagers.range((id, Key::MIN)..=(id, Key::MAX));
        let keys: Vec<Key> = stagers.map(|(_, key)| *key).collect();
        for &key in &keys {
            self.stagers.remove(&(id, key));
            for change in self.groups[key].staged.end(id, marker.is_commit) {
                self.store(key, &change);
            }
        }
        keys
    }
}
