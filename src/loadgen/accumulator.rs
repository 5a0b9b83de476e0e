//! The records that wait on one producer's connection to one broker, gathered into batches as the
//! Java producer gathers them. A slot is a partition's position among those of that broker.

use std::collections::VecDeque;

use super::latency::Due;

#[derive(Default)]
struct Slot {
    records: u32,
    /// When each record was due. Empty at the maximum rate.
    times: VecDeque<u64>,
}

pub struct Accumulator {
    slots: Vec<Slot>,
    /// The slots that have records, in the order in which they will be drained.
    queue: VecDeque<usize>,
    full_records: u32,
    full_slots: usize,
    records: u64,
    /// Records without keys fill one batch, and then move on to the next slot.
    sticky: usize,
    sticky_room: u32,
}

impl Accumulator {
    pub fn new(slots: usize, first_slot: usize, full_records: u32) -> Self {
        Self {
            slots: (0..slots).map(|_| Slot::default()).collect(),
            queue: VecDeque::new(),
            full_records,
            full_slots: 0,
            records: 0,
            sticky: first_slot,
            sticky_room: full_records,
        }
    }

    pub fn records(&self) -> u64 {
        self.records
    }

    pub fn has_full_batch(&self) -> bool {
        self.full_slots > 0
    }

    /// When the record that has waited longest was due.
    pub fn oldest_ns(&self) -> Option<u64> {
        self.queue
            .iter()
            .filter_map(|slot| self.slots[*slot].times.front().copied())
            .min()
    }

    pub fn add(&mut self, slot: usize, records: u32, due_ns: Option<u64>) {
        let waiting = &mut self.slots[slot];
        if waiting.records == 0 {
            self.queue.push_back(slot);
        }
        let was_full = waiting.records >= self.full_records;
        waiting.records += records;
        self.full_slots += usize::from(!was_full && waiting.records >= self.full_records);
        self.records += u64::from(records);
        if let Some(due_ns) = due_ns {
            waiting
                .times
                .extend(std::iter::repeat_n(due_ns, records as usize));
        }
    }

    pub fn add_sticky(&mut self, mut records: u32, due_ns: Option<u64>) {
        while records > 0 {
            let taken = records.min(self.sticky_room);
            self.add(self.sticky, taken, due_ns);
            records -= taken;
            self.sticky_room -= taken;
            if self.sticky_room == 0 {
                self.sticky = (self.sticky + 1) % self.slots.len();
                self.sticky_room = self.full_records;
            }
        }
    }

    /// Takes the first batch of each slot, up to `records_max` in all, while `fits` accepts its
    /// slot and record count. Records with no time of their own are due at `now_ns`.
    pub fn drain(
        &mut self,
        mut records_max: u32,
        now_ns: u64,
        mut fits: impl FnMut(usize, u32) -> bool,
        mut take: impl FnMut(usize, u32, Due),
    ) {
        for _ in 0..self.queue.len() {
            let slot = self.queue[0];
            let waiting = &mut self.slots[slot];
            let records = waiting.records.min(self.full_records).min(records_max);
            if records == 0 || !fits(slot, records) {
                break;
            }
            let due = if records == 1 || waiting.times.is_empty() {
                Due::Together(waiting.times.pop_front().unwrap_or(now_ns))
            } else {
                Due::Each(waiting.times.drain(..records as usize).collect())
            };
            let was_full = waiting.records >= self.full_records;
            waiting.records -= records;
            self.full_slots -= usize::from(was_full && waiting.records < self.full_records);
            self.records -= u64::from(records);
            records_max -= records;
            self.queue.pop_front();
            if waiting.records > 0 {
                self.queue.push_back(slot);
            }
            take(slot, records, due);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn drain(from: &mut Accumulator, records_max: u32, batches_max: usize) -> Vec<(usize, u32)> {
        let (mut taken, mut offers) = (Vec::new(), 1..);
        let fits = |_, _| offers.next() <= Some(batches_max);
        from.drain(records_max, 0, fits, |slot, records, _| {
            taken.push((slot, records))
        });
        taken
    }

    #[test]
    fn a_request_takes_one_batch_from_each_partition() {
        let mut waiting = Accumulator::new(2, 1, 4);
        waiting.add_sticky(3, None);
        assert!(!waiting.has_full_batch());
        waiting.add_sticky(7, None);
        assert!(waiting.has_full_batch());
        assert_eq!(drain(&mut waiting, 100, 9), [(1, 4), (0, 4)]);
        assert!(!waiting.has_full_batch());
        assert_eq!(drain(&mut waiting, 100, 9), [(1, 2)]);
        assert_eq!(waiting.records(), 0);
    }

    #[test]
    fn what_a_full_request_leaves_out_goes_first_in_the_next() {
        let mut waiting = Accumulator::new(3, 0, 2);
        waiting.add_sticky(8, None);
        assert_eq!(drain(&mut waiting, 100, 1), [(0, 2)]);
        assert_eq!(drain(&mut waiting, 3, 9), [(1, 2), (2, 1)]);
        assert_eq!(drain(&mut waiting, 100, 9), [(0, 2), (2, 1)]);
    }

    #[test]
    fn records_keep_their_own_times() {
        let mut waiting = Accumulator::new(2, 0, 2);
        for (slot, due_ns) in [(1, 10), (1, 20), (1, 30), (0, 40)] {
            waiting.add(slot, 1, Some(due_ns));
        }
        assert_eq!(waiting.oldest_ns(), Some(10));
        let mut times = Vec::new();
        waiting.drain(
            100,
            99,
            |_, _| true,
            |_, _, due| match due {
                Due::Together(due_ns) => times.push(vec![due_ns]),
                Due::Each(each) => times.push(each.to_vec()),
            },
        );
        assert_eq!(times, [vec![10, 20], vec![40]]);
        assert_eq!(waiting.oldest_ns(), Some(30));
    }
}
