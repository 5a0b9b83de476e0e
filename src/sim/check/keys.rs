//! The records of a compacted partition, and which of them a copy of its log may lack.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use super::Invariant;
use crate::records::{BatchHeader, Decoder};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Keyed {
    offset: i64,
    timestamp: i64,
    key: Vec<u8>,
    /// A checksum, or `None` for a tombstone.
    value: Option<u32>,
}

pub fn keyed(header: &BatchHeader, body: &[u8]) -> Vec<Keyed> {
    if header.is_control() {
        return Vec::new();
    }
    let mut decoder = Decoder::new();
    let records = decoder.records(header, body).unwrap().map(Result::unwrap);
    let keyed = records.map(|record| Keyed {
        offset: record.offset,
        timestamp: record.timestamp,
        key: record.key.unwrap().to_vec(),
        value: record.value.map(crc32c::crc32c),
    });
    keyed.collect()
}

/// How many records a copy lacks.
#[derive(Clone, Copy, Debug, Default)]
pub struct Removed {
    pub replaced: usize,
    /// Those that were the last of their key.
    pub tombstones: usize,
    pub aborted: usize,
}

/// Every record that was ever committed.
#[derive(Default)]
pub struct Keys {
    records: BTreeMap<i64, Keyed>,
    /// Records of open and aborted transactions replace none.
    latest: BTreeMap<Vec<u8>, i64>,
    aborted: BTreeSet<i64>,
}

impl Keys {
    pub fn on_committed(&mut self, records: Vec<Keyed>) {
        self.records
            .extend(records.into_iter().map(|it| (it.offset, it)));
    }

    /// At once for records outside a transaction, and otherwise at its marker.
    pub fn on_decided(&mut self, offsets: Range<i64>, is_commit: bool) {
        for (offset, record) in self.records.range(offsets) {
            if is_commit {
                let latest = self.latest.entry(record.key.clone()).or_default();
                *latest = (*latest).max(*offset);
            } else {
                self.aborted.insert(*offset);
            }
        }
    }

    /// Checks what a copy has of `offsets`.
    pub fn audit(
        &self,
        offsets: Range<i64>,
        held: &[Keyed],
    ) -> Result<Removed, (Invariant, String)> {
        let mut held = held
            .iter()
            .filter(|it| offsets.contains(&it.offset))
            .peekable();
        let (mut removed, mut have_value) = (Removed::default(), BTreeSet::new());
        for record in self
            .records
            .range(offsets.clone())
            .map(|(_, record)| record)
        {
            match (held.next_if_eq(&record).is_some(), record.value) {
                (is_held, _) if self.aborted.contains(&record.offset) => {
                    removed.aborted += usize::from(!is_held)
                }
                (true, Some(_)) => drop(have_value.insert(&record.key)),
                (true, None) => drop(have_value.remove(&record.key)),
                _ if self.latest.get(&record.key) > Some(&record.offset) => removed.replaced += 1,
                (_, Some(_)) => return Err((Invariant::LatestStays, format!("lacks {record:?}"))),
                _ if have_value.contains(&record.key) => {
                    let detail = format!("has a value, but not {record:?}");
                    return Err((Invariant::DeletedStaysDeleted, detail));
                }
                _ => removed.tombstones += 1,
            }
        }
        match held.next() {
            Some(stranger) => Err((Invariant::ReplicasAgree, format!("has {stranger:?}"))),
            None => Ok(removed),
        }
    }
}
