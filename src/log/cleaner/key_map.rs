//! The keys of a run of offsets, and which offsets hold the latest record of their key.
//!
//! A key is known by 128 bits of a seeded hash: 60 choose its place and 68 are stored. Most probes
//! miss every cache, so they are made in groups whose loads overlap. An offset's bit is cleared when
//! its key comes again, so copying the mapped records needs no second probe.

use std::hint::black_box;
use std::io;
use std::ops::Range;

use memmap2::{Advice, MmapMut};
use twox_hash::XxHash3_128;

const OFFSET_BITS: u32 = 28;
const OFFSET_MASK: u32 = (1 << OFFSET_BITS) - 1;
const PLACE_BITS: u32 = 60;
const PROBES_AT_ONCE: usize = 64;
const LOAD_PERCENT_MAX: usize = 92;
/// The bits of the offsets take at most one part in this many of the memory.
const BITS_SHARE: usize = 16;
/// Fresh memory costs page faults, so it is cleared in steps.
const ELEMENTS_PER_STEP: usize = 1024;

/// The stored part of a hash. The last word's low bits are the relative offset plus 1, or 0 if free.
type Slot = [u32; 3];

#[derive(Clone, Copy)]
pub struct Probe {
    place: usize,
    slot: Slot,
}

/// Of 64 offsets.
type Bits = u64;

pub struct KeyMap {
    seed: u64,
    offsets: Range<i64>,
    /// The end of those that it was asked to cover, until it is given its first key.
    movable_to: Option<i64>,
    slot_memory: MmapMut,
    slot_count: usize,
    /// How many of the slots have been touched.
    prepared: usize,
    /// How many more keys it takes.
    room: usize,
    latest: Vec<Bits>,
    /// For each of `latest`, whether one of its offsets is a tombstone's.
    has_tombstone: Vec<bool>,
    queued: Vec<Probe>,
}

impl KeyMap {
    /// For as many of `offsets` as fit, which hold at most `records_max` records. It is of use once
    /// [`KeyMap::prepare`] has given false.
    pub fn new(
        offsets: Range<i64>,
        records_max: usize,
        bytes_max: usize,
        seed: u64,
    ) -> io::Result<KeyMap> {
        let span_max = (bytes_max / BITS_SHARE * 8).min(OFFSET_MASK as usize);
        let span = ((offsets.end - offsets.start) as usize).min(span_max);
        let words = span.div_ceil(64);
        let slots_max = (bytes_max - words * (size_of::<Bits>() + 1)) / size_of::<Slot>();
        let keys_max = span.min(records_max);
        let slot_count = slots_max.min(keys_max + keys_max / 2 + 2);
        let slot_memory = MmapMut::map_anon(slot_count * size_of::<Slot>())?;
        // The fault of a huge page can hold the shard for milliseconds. A kernel without them refuses.
        slot_memory.advise(Advice::NoHugePage).ok();
        Ok(KeyMap {
            seed,
            offsets: offsets.start..offsets.start + span as i64,
            movable_to: Some(offsets.end),
            slot_memory,
            prepared: 0,
            slot_count,
            room: slot_count * LOAD_PERCENT_MAX / 100,
            latest: Vec::with_capacity(words),
            has_tombstone: vec![false; words],
            queued: Vec::with_capacity(PROBES_AT_ONCE),
        })
    }

    fn slots(&self) -> &[Slot] {
        bytemuck::cast_slice(&self.slot_memory)
    }

    fn slots_mut(&mut self) -> &mut [Slot] {
        bytemuck::cast_slice_mut(&mut self.slot_memory)
    }

    /// Clears some more of its memory. False if there was none left.
    pub fn prepare(&mut self) -> bool {
        let step = |done: usize, all: usize| done..all.min(done + ELEMENTS_PER_STEP);
        let slots = step(self.prepared, self.slot_count);
        let words = step(self.latest.len(), self.has_tombstone.len());
        self.prepared = slots.end;
        self.slots_mut()[slots.clone()].fill(Slot::default());
        self.latest.resize(words.end, 0);
        !(slots.is_empty() && words.is_empty())
    }

    /// Those that it covers. The end falls back to the first key for which there is no room.
    pub fn offsets(&self) -> Range<i64> {
        self.offsets.clone()
    }

    /// There is no key to add below `offset`. If it has none yet, it moves on to start there.
    pub fn skip_to(&mut self, offset: i64) {
        if let Some(end) = self.movable_to {
            let start = offset.clamp(self.offsets.start, end);
            self.offsets = start..end.min(self.offsets.end + (start - self.offsets.start));
        }
    }

    #[inline]
    pub fn probe(&self, key: &[u8]) -> Probe {
        let hash = XxHash3_128::oneshot_with_seed(self.seed, key);
        let place = ((hash >> (128 - PLACE_BITS)) * self.slot_count as u128) >> PLACE_BITS;
        let rest = ((hash >> 64) as u32) << OFFSET_BITS;
        Probe {
            place: place as usize,
            slot: [hash as u32, (hash >> 32) as u32, rest],
        }
    }

    /// Offsets come in rising order, and [`KeyMap::flush`] follows the last.
    #[inline]
    pub fn add(&mut self, offset: i64, key: &[u8], is_tombstone: bool) {
        if !self.offsets.contains(&offset) {
            return;
        }
        let relative = (offset - self.offsets.start) as usize;
        self.movable_to = None;
        self.has_tombstone[relative / 64] |= is_tombstone;
        let mut probe = self.probe(key);
        probe.slot[2] |= relative as u32 + 1;
        self.queued.push(probe);
        if self.queued.len() == PROBES_AT_ONCE {
            self.flush();
        }
    }

    pub fn flush(&mut self) {
        let mut queued = std::mem::take(&mut self.queued);
        self.warm(&queued);
        for probe in queued.drain(..) {
            let (place, relative) = (self.find(probe), relative_offset(probe.slot));
            let relative = relative.expect("it was queued with its offset");
            match relative_offset(self.slots()[place]) {
                Some(older) => self.latest[older / 64] &= !(1 << (older % 64)),
                None if self.room == 0 => {
                    self.offsets.end = self.offsets.start + relative as i64;
                    break;
                }
                None => self.room -= 1,
            }
            self.slots_mut()[place] = probe.slot;
            self.latest[relative / 64] |= 1 << (relative % 64);
        }
        self.queued = queued;
    }

    /// Appends to `found` whether it has each probe's key.
    pub fn look_up(&self, probes: &[Probe], found: &mut Vec<bool>) {
        for group in probes.chunks(PROBES_AT_ONCE) {
            self.warm(group);
            let has = |probe: &Probe| relative_offset(self.slots()[self.find(*probe)]).is_some();
            found.extend(group.iter().map(has));
        }
    }

    #[inline]
    pub fn is_latest(&self, offset: i64) -> bool {
        let relative = (offset - self.offsets.start) as usize;
        (self.latest[relative / 64] >> (relative % 64)) & 1 == 1
    }

    /// How many of `offsets`, which it covers, are the latest of their key, and whether one of them
    /// may be a tombstone's.
    pub fn count_latest(&self, offsets: Range<i64>) -> (u32, bool) {
        let first = (offsets.start - self.offsets.start) as usize;
        let last = (offsets.end - 1 - self.offsets.start) as usize;
        let words = first / 64..=last / 64;
        let whole = self.latest[words.clone()].iter();
        let before = self.latest[first / 64] & !(Bits::MAX << (first % 64));
        let after = self.latest[last / 64] >> (last % 64) >> 1;
        let count = whole.map(|bits| bits.count_ones()).sum::<u32>();
        (
            count - before.count_ones() - after.count_ones(),
            self.has_tombstone[words].contains(&true),
        )
    }

    /// Loads that do not depend on each other wait for memory together.
    fn warm(&self, probes: &[Probe]) {
        let loads = probes.iter().map(|probe| self.slots()[probe.place][2]);
        black_box(loads.fold(0, |all, word| all ^ word));
    }

    /// The place that has the key, or the free one that would take it. Some are always free.
    #[inline]
    fn find(&self, probe: Probe) -> usize {
        let (mut place, [low, high, rest]) = (probe.place, probe.slot);
        loop {
            let slot = self.slots()[place];
            let is_same = slot[0] == low && slot[1] == high && slot[2] ^ rest <= OFFSET_MASK;
            if is_same || slot[2] & OFFSET_MASK == 0 {
                return place;
            }
            place += 1;
            if place == self.slot_count {
                place = 0;
            }
        }
    }
}

#[inline]
fn relative_offset(slot: Slot) -> Option<usize> {
    ((slot[2] & OFFSET_MASK) as usize).checked_sub(1)
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    #[test]
    fn a_sparse_log_takes_few_slots_and_its_first_gap_no_bits() {
        const FAR: i64 = 1 << 35;
        let mut map = KeyMap::new(0..FAR + 10, 2, 1 << 20, 0).unwrap();
        while map.prepare() {}
        assert!(map.slots().len() < 10);
        for offset in [FAR, FAR + 9] {
            map.skip_to(offset);
            map.add(offset, b"key", false);
        }
        map.flush();
        assert_eq!(map.offsets(), FAR..FAR + 10);
        assert!(!map.is_latest(FAR) && map.is_latest(FAR + 9));
    }

    #[test]
    fn it_agrees_with_a_plain_map_up_to_where_it_filled() {
        const FIRST: i64 = 1 << 40;
        for seed in 0..200 {
            let rng = &mut fastrand::Rng::with_seed(seed);
            let (key_count, bytes_max) = (rng.u32(1..600), rng.usize(1024..8192));
            let keys: Vec<_> = (0..rng.usize(1..900))
                .map(|_| rng.u32(..key_count))
                .collect();
            let mut map = KeyMap::new(
                FIRST..FIRST + keys.len() as i64,
                keys.len(),
                bytes_max,
                seed,
            )
            .unwrap();
            while map.prepare() {}
            assert!(size_of_val(map.slots()) + size_of_val(&*map.latest) <= bytes_max);
            for (offset, key) in (FIRST..).zip(&keys) {
                map.add(offset, &key.to_be_bytes(), false);
            }
            map.flush();

            let covered = map.offsets();
            assert!(covered.end - FIRST >= keys.len().min(70) as i64);
            let plain: BTreeMap<_, _> = keys.iter().zip(covered.clone()).collect();
            let latest = |offset: &i64| plain[&keys[(offset - FIRST) as usize]] == *offset;
            assert!(covered.clone().all(|at| map.is_latest(at) == latest(&at)));
            let start = rng.i64(covered.clone());
            let part = start..rng.i64(start + 1..=covered.end);
            let count = part.clone().filter(latest).count() as u32;
            assert_eq!(map.count_latest(part), (count, false));

            let probes: Vec<_> = (0..key_count)
                .map(|key| map.probe(&key.to_be_bytes()))
                .collect();
            let mut found = Vec::new();
            map.look_up(&probes, &mut found);
            assert!((0..key_count).map(|key| plain.contains_key(&key)).eq(found));
        }
    }
}
