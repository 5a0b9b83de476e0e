//! Decides what is left of each batch. It does no I/O.

use std::io;

use rustc_hash::FxHashSet;

use super::key_map::{KeyMap, Probe};
use crate::log::seek::damaged;
use crate::records::{BatchFilter, BatchHeader, Retained};

pub struct Sieve {
    pub map: KeyMap,
    /// Expired tombstones below this offset go.
    purge: i64,
    /// The producers of which records have been kept since their last marker, if the log has markers.
    unmarked: Option<FxHashSet<i64>>,
    filter: BatchFilter,
    bytes_counted: u64,
    probes: Vec<Probe>,
    is_replaced: Vec<bool>,
}

pub struct Sifted<'a> {
    pub retained: Retained<'a>,
    pub has_tombstone: bool,
}

impl<'a> From<Retained<'a>> for Sifted<'a> {
    fn from(retained: Retained<'a>) -> Sifted<'a> {
        Sifted {
            retained,
            has_tombstone: false,
        }
    }
}

/// A damaged key must not replace a good record, and damaged bytes must not get a new checksum.
fn check(header: &BatchHeader, body: &[u8]) -> io::Result<()> {
    match header.crc_matches(body) {
        true => Ok(()),
        false => Err(damaged(format_args!(
            "the batch at offset {} fails its checksum",
            header.base_offset()
        ))),
    }
}

/// Notes what is left of a batch that was not aborted, and takes that out of its transaction.
fn commit<'a>(
    unmarked: &mut Option<FxHashSet<i64>>,
    header: &BatchHeader,
    body: &'a [u8],
    retained: Retained<'a>,
) -> io::Result<Retained<'a>> {
    let (kept, kept_body) = match retained {
        Retained::Nothing => return Ok(retained),
        Retained::Whole => (*header, body),
        Retained::Rewritten(header, body) => (header, body),
    };
    if let Some(unmarked) = unmarked.as_mut().filter(|_| header.has_producer_id()) {
        unmarked.insert(header.producer_id());
    }
    if !header.is_transactional() {
        return Ok(retained);
    }
    check(&kept, kept_body)?;
    Ok(Retained::Rewritten(
        kept.without_transaction(kept_body),
        kept_body,
    ))
}

impl Sieve {
    pub fn new(map: KeyMap, purge: i64, has_transactions: bool) -> Sieve {
        Sieve {
            map,
            purge,
            unmarked: has_transactions.then(FxHashSet::default),
            filter: BatchFilter::default(),
            bytes_counted: 0,
            probes: Vec::new(),
            is_replaced: Vec::new(),
        }
    }

    /// Since the last call.
    pub fn take_bytes_inflated(&mut self) -> usize {
        let total = self.filter.bytes_inflated();
        (total - std::mem::replace(&mut self.bytes_counted, total)) as usize
    }

    pub fn map_keys(
        &mut self,
        header: &BatchHeader,
        body: &[u8],
        is_aborted: bool,
    ) -> io::Result<()> {
        check(header, body)?;
        if header.record_count() == 0 || header.is_control() || is_aborted {
            self.map.skip_to(header.last_offset() + 1);
        } else {
            self.map.skip_to(header.base_offset());
            for entry in self.filter.open(header, body).map_err(damaged)?.entries() {
                let entry = entry.map_err(damaged)?;
                if let Some(key) = entry.key {
                    self.map.add(entry.offset, key, entry.is_tombstone);
                }
            }
        }
        Ok(())
    }

    /// A record with no key goes, as in Kafka. It dates from before the topic was compacted.
    pub fn sift<'a>(
        &'a mut self,
        header: &BatchHeader,
        body: &'a [u8],
        is_aborted: bool,
        (now_ms, delete_retention_ms): (i64, i64),
    ) -> io::Result<Sifted<'a>> {
        let (map, mapped) = (&self.map, self.map.offsets());
        let offsets = header.base_offset()..header.last_offset() + 1;
        let is_expired = offsets.end <= self.purge
            && (header.delete_horizon_ms()).is_some_and(|horizon_ms| horizon_ms <= now_ms);
        // A tombstone's time starts only when the values that it deletes go.
        let horizon_ms = now_ms.saturating_add(delete_retention_ms);
        let horizon_ms = (offsets.end <= mapped.end).then_some(horizon_ms);
        if offsets.start >= mapped.end {
            return Ok(Retained::Whole.into());
        } else if header.is_control() {
            // A pass with no keys does not see every segment.
            return self.sift_marker(
                header,
                body,
                is_expired,
                horizon_ms.filter(|_| !mapped.is_empty()),
            );
        } else if header.record_count() == 0 || is_aborted {
            return Ok(Retained::Nothing.into());
        } else if offsets.start >= mapped.start && offsets.end <= mapped.end {
            match map.count_latest(offsets.clone()) {
                (0, _) => return Ok(Retained::Nothing.into()),
                (count, false) if count == header.record_count() as u32 => {
                    return Ok(commit(&mut self.unmarked, header, body, Retained::Whole)?.into());
                }
                _ => {}
            }
        }

        check(header, body)?;
        let open = self.filter.open(header, body).map_err(damaged)?;
        self.probes.clear();
        self.is_replaced.clear();
        if offsets.start < mapped.start && !mapped.is_empty() {
            let keys = open.entries().filter_map(|entry| entry.ok()?.key);
            self.probes.extend(keys.map(|key| map.probe(key)));
            map.look_up(&self.probes, &mut self.is_replaced);
        }
        let mut is_replaced = self.is_replaced.iter();
        let mut has_tombstone = false;
        let retained = open.retain(horizon_ms, |entry| {
            let is_latest = match entry.offset {
                offset if offset >= mapped.end => true,
                offset if offset >= mapped.start => map.is_latest(offset),
                _ => entry.key.is_some() && is_replaced.next() != Some(&true),
            };
            let is_kept = is_latest && !(entry.is_tombstone && is_expired);
            has_tombstone |= is_kept && entry.is_tombstone;
            is_kept
        });
        Ok(Sifted {
            retained: commit(&mut self.unmarked, header, body, retained.map_err(damaged)?)?,
            has_tombstone,
        })
    }

    /// As in Kafka, a marker's time starts once its transaction has no records left.
    fn sift_marker<'a>(
        &'a mut self,
        header: &BatchHeader,
        body: &'a [u8],
        is_expired: bool,
        horizon_ms: Option<i64>,
    ) -> io::Result<Sifted<'a>> {
        let has_records =
            (self.unmarked.as_mut()).is_some_and(|it| it.remove(&header.producer_id()));
        if header.record_count() == 0 || is_expired {
            return Ok(Retained::Nothing.into());
        }
        check(header, body)?;
        let open = self.filter.open(header, body).map_err(damaged)?;
        let retained = open.retain(horizon_ms.filter(|_| !has_records), |_| true);
        Ok(Sifted {
            retained: retained.map_err(damaged)?,
            has_tombstone: true,
        })
    }
}
