//! The transactions of one partition that are open, or whose markers an election could still take.

use std::collections::{BTreeSet, VecDeque};

use bytes::{Buf, BufMut, TryGetError};

use super::{Producer, SnapshotError};

/// Uncommitted markers that are told apart. Past this, transactions become stable in runs, and a
/// truncation of the oldest has to read the log again.
pub(super) const UNCOMMITTED_MAX: usize = 1024;

/// Where a batch starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    pub offset: i64,
    /// In its segment.
    pub position: u32,
}

impl Place {
    pub(super) const NONE: Place = Place {
        offset: -1,
        position: 0,
    };

    pub(super) fn encode(self, out: &mut Vec<u8>) {
        out.put_i64(self.offset);
        out.put_u32(self.position);
    }

    pub(super) fn decode(input: &mut &[u8]) -> Result<Place, TryGetError> {
        Ok(Place {
            offset: input.try_get_i64()?,
            position: input.try_get_u32()?,
        })
    }
}

/// Every transaction that starts under `below` has a marker under `markers_below`, committed and synced.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Decided {
    pub below: i64,
    pub markers_below: i64,
}

/// Nothing from `start` on is stable until the log is committed up to `end_offset`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Held {
    start: Place,
    end_offset: i64,
}

/// A producer as it was before a marker.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Undo {
    pub marker_offset: i64,
    pub producer_id: i64,
    pub producer: Producer,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Transactions {
    /// It repeats what the producers say, in order.
    pub open: BTreeSet<Place>,
    /// Both of their fields ascend.
    held: VecDeque<Held>,
    undo: VecDeque<Undo>,
    /// Markers below this cannot be undone.
    pub undoable_from: i64,
    pub decided: Decided,
    /// Like [`Producer::guards_from`], for the markers of producers that have been forgotten.
    pub guards_from: i64,
}

impl Transactions {
    /// For a log that has none below `offset`.
    pub fn starting_at(offset: i64) -> Box<Transactions> {
        let mut transactions = Box::<Transactions>::default();
        transactions.decided.below = offset;
        transactions
    }

    pub fn first_unstable(&self, committed: i64) -> Option<Place> {
        let released = (self.held).partition_point(|held| held.end_offset <= committed);
        let held = self.held.get(released).map(|held| held.start);
        held.into_iter().chain(self.open.first().copied()).min()
    }

    pub fn on_marker(&mut self, undo: Undo) {
        if let Some(start) = undo.producer.transaction {
            let end_offset = undo.marker_offset + 1;
            self.open.remove(&start);
            while self.held.pop_back_if(|last| last.start > start).is_some() {}
            let is_full = self.held.len() >= UNCOMMITTED_MAX;
            match self.held.back_mut() {
                Some(last) if is_full => last.end_offset = end_offset,
                _ => self.held.push_back(Held { start, end_offset }),
            }
        }
        if self.undo.len() >= UNCOMMITTED_MAX {
            self.forget_markers_below(self.undo[0].marker_offset + 1);
        }
        self.undo.push_back(undo);
    }

    pub fn on_committed(&mut self, offset: i64) {
        let is_released = |held: &mut Held| held.end_offset <= offset;
        while self.held.pop_front_if(is_released).is_some() {}
        self.forget_markers_below(offset);
    }

    fn forget_markers_below(&mut self, offset: i64) {
        while let Some(undo) = self.undo.pop_front_if(|undo| undo.marker_offset < offset) {
            self.undoable_from = undo.marker_offset + 1;
        }
    }

    pub fn shrink(&mut self) {
        self.held.shrink_to_fit();
        self.undo.shrink_to_fit();
    }

    /// Takes the newest marker from `offset` on.
    pub fn undo_from(&mut self, offset: i64) -> Option<Undo> {
        self.undo.pop_back_if(|undo| undo.marker_offset >= offset)
    }

    /// The log now ends at `offset`, with these transactions open.
    pub fn truncate(&mut self, offset: i64, open: BTreeSet<Place>) {
        self.held.retain(|held| held.start.offset < offset);
        // Each may stand for earlier markers too.
        for held in &mut self.held {
            held.end_offset = held.end_offset.min(offset);
        }
        let first_open = open.first().map_or(offset, |start| start.offset);
        self.decided.below = self.decided.below.min(first_open);
        self.decided.markers_below = self.decided.markers_below.min(offset);
        (self.open, self.guards_from) = (open, 0);
    }

    pub fn encode(&self, out: &mut Vec<u8>) {
        out.put_i64(self.undoable_from);
        out.put_i64(self.decided.below);
        out.put_i64(self.decided.markers_below);
        out.put_u32(self.held.len() as u32);
        for held in &self.held {
            held.start.encode(out);
            out.put_i64(held.end_offset);
        }
        out.put_u32(self.undo.len() as u32);
        for undo in &self.undo {
            out.put_i64(undo.marker_offset);
            out.put_i64(undo.producer_id);
            undo.producer.encode(out);
        }
    }

    pub fn decode(input: &mut &[u8], open: BTreeSet<Place>) -> Result<Self, SnapshotError> {
        let mut transactions = Transactions {
            open,
            undoable_from: input.try_get_i64()?,
            decided: Decided {
                below: input.try_get_i64()?,
                markers_below: input.try_get_i64()?,
            },
            ..Transactions::default()
        };
        for _ in 0..input.try_get_u32()? {
            transactions.held.push_back(Held {
                start: Place::decode(input)?,
                end_offset: input.try_get_i64()?,
            });
        }
        for _ in 0..input.try_get_u32()? {
            transactions.undo.push_back(Undo {
                marker_offset: input.try_get_i64()?,
                producer_id: input.try_get_i64()?,
                producer: Producer::decode(input)?,
            });
        }
        Ok(transactions)
    }
}
