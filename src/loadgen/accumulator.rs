//! The records that wait in one producer, gathered into batches as the Java producer gathers them.
//! A partition with records is in the queue of one lane, or is held back from all of them.

use std::collections::VecDeque;

use super::latency::Due;

/// The position of the queue that no request takes from. Those of the lanes follow it.
const HELD: usize = 0;

#[derive(Default)]
struct Slot {
    records: u32,
    /// The position of its queue, while it has records.
    queue: u32,
    /// When each record was due. Empty at the maximum rate.
    times: VecDeque<u64>,
}

#[derive(Default)]
struct Queue {
    /// In the order in which they will be drained.
    partitions: VecDeque<usize>,
    full_partitions: usize,
    records: u64,
}

pub struct Accumulator {
    /// By partition.
    slots: Vec<Slot>,
    queues: Vec<Queue>,
    full_records: u32,
}

fn queue_of(lane: Option<usize>) -> usize {
    lane.map_or(HELD, |lane| lane + 1)
}

impl Accumulator {
    pub fn new(partitions: usize, full_records: u32) -> Self {
        Self {
            slots: (0..partitions).map(|_| Slot::default()).collect(),
            queues: vec![Queue::default()],
            full_records,
        }
    }

    pub fn add_lane(&mut self) {
        self.queues.push(Queue::default());
    }

    /// The records that wait for a lane or, with `None`, are held back.
    pub fn records(&self, lane: Option<usize>) -> u64 {
        self.queues[queue_of(lane)].records
    }

    pub fn all_records(&self) -> u64 {
        self.queues.iter().map(|queue| queue.records).sum()
    }

    pub fn has_full_batch(&self, lane: usize) -> bool {
        self.queues[queue_of(Some(lane))].full_partitions > 0
    }

    /// When the record that has waited longest there was due.
    pub fn oldest_ns(&self, lane: Option<usize>) -> Option<u64> {
        self.queues[queue_of(lane)]
            .partitions
            .iter()
            .filter_map(|partition| self.slots[*partition].times.front().copied())
            .min()
    }

    /// A partition that has records already stays in its queue.
    pub fn add(
        &mut self,
        partition: usize,
        lane: Option<usize>,
        records: u32,
        due_ns: Option<u64>,
    ) {
        let slot = &mut self.slots[partition];
        if slot.records == 0 {
            slot.queue = queue_of(lane) as u32;
            self.queues[queue_of(lane)].partitions.push_back(partition);
        }
        let queue = &mut self.queues[slot.queue as usize];
        let was_full = slot.records >= self.full_records;
        slot.records += records;
        queue.full_partitions += usize::from(!was_full && slot.records >= self.full_records);
        queue.records += u64::from(records);
        if let Some(due_ns) = due_ns {
            slot.times
                .extend(std::iter::repeat_n(due_ns, records as usize));
        }
    }

    /// Moves each partition that has records to the queue where it now belongs.
    pub fn regroup(&mut self, lane_of: impl Fn(usize) -> Option<usize>) {
        for from in 0..self.queues.len() {
            let mut partitions = std::mem::take(&mut self.queues[from].partitions);
            partitions.retain(|&partition| {
                let lane = lane_of(partition);
                let stays = queue_of(lane) == from;
                if !stays {
                    let records = std::mem::take(&mut self.slots[partition].records);
                    self.queues[from].records -= u64::from(records);
                    self.queues[from].full_partitions -= usize::from(records >= self.full_records);
                    self.add(partition, lane, records, None);
                }
                stays
            });
            self.queues[from].partitions = partitions;
        }
    }

    /// Takes the first batch of each of a lane's partitions, up to `records_max` in all, while
    /// `fits` accepts its partition and record count. Records with no time of their own are due at
    /// `now_ns`.
    pub fn drain(
        &mut self,
        lane: usize,
        mut records_max: u32,
        now_ns: u64,
        mut fits: impl FnMut(usize, u32) -> bool,
        mut take: impl FnMut(usize, u32, Due),
    ) {
        let queue = &mut self.queues[queue_of(Some(lane))];
        for _ in 0..queue.partitions.len() {
            let partition = queue.partitions[0];
            let slot = &mut self.slots[partition];
            let records = slot.records.min(self.full_records).min(records_max);
            if records == 0 || !fits(partition, records) {
                break;
            }
            let due = if records == 1 || slot.times.is_empty() {
                Due::Together(slot.times.pop_front().unwrap_or(now_ns))
            } else {
                Due::Each(slot.times.drain(..records as usize).collect())
            };
            let was_full = slot.records >= self.full_records;
            slot.records -= records;
            queue.full_partitions -= usize::from(was_full && slot.records < self.full_records);
            queue.records -= u64::from(records);
            records_max -= records;
            queue.partitions.pop_front();
            if slot.records > 0 {
                queue.partitions.push_back(partition);
            }
            take(partition, records, due);
        }
    }
}

/// Records without keys fill one partition's batch, and then move on to the next.
#[derive(Clone, Copy)]
pub struct Sticky {
    turn: usize,
    room: u32,
    full_records: u32,
}

impl Sticky {
    pub fn new(turn: usize, full_records: u32) -> Self {
        Self {
            turn,
            room: full_records,
            full_records,
        }
    }

    /// Which of `choices` partitions is next, and how many of `records` go to it.
    pub fn next(&mut self, choices: usize, records: u32) -> (usize, u32) {
        let (choice, taken) = (self.turn % choices, records.min(self.room));
        self.room -= taken;
        if self.room == 0 {
            (self.turn, self.room) = (choice + 1, self.full_records);
        }
        (choice, taken)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Two lanes, with these records for partitions in the first.
    fn waiting(full_records: u32, records: &[(usize, u32)]) -> Accumulator {
        let mut waiting = Accumulator::new(3, full_records);
        waiting.add_lane();
        waiting.add_lane();
        for (partition, records) in records {
            waiting.add(*partition, Some(0), *records, None);
        }
        waiting
    }

    fn drain(
        from: &mut Accumulator,
        lane: usize,
        records_max: u32,
        batches_max: usize,
    ) -> Vec<(usize, u32)> {
        let (mut taken, mut offers) = (Vec::new(), 1..);
        let fits = |_, _| offers.next() <= Some(batches_max);
        from.drain(lane, records_max, 0, fits, |partition, records, _| {
            taken.push((partition, records))
        });
        taken
    }

    #[test]
    fn records_without_keys_fill_one_batch_after_another() {
        let mut sticky = Sticky::new(1, 4);
        assert_eq!(
            [3, 7, 6, 2].map(|records| sticky.next(2, records)),
            [(1, 3), (1, 1), (0, 4), (1, 2)]
        );
    }

    #[test]
    fn a_request_takes_one_batch_from_each_partition() {
        let mut waiting = waiting(4, &[(1, 6), (0, 4)]);
        assert!(waiting.has_full_batch(0));
        assert_eq!(drain(&mut waiting, 0, 100, 9), [(1, 4), (0, 4)]);
        assert!(!waiting.has_full_batch(0));
        assert_eq!(drain(&mut waiting, 0, 100, 9), [(1, 2)]);
        assert_eq!(waiting.all_records(), 0);
    }

    #[test]
    fn what_a_full_request_leaves_out_goes_first_in_the_next() {
        let mut waiting = waiting(2, &[(0, 4), (1, 2), (2, 2)]);
        assert_eq!(drain(&mut waiting, 0, 100, 1), [(0, 2)]);
        assert_eq!(drain(&mut waiting, 0, 3, 9), [(1, 2), (2, 1)]);
        assert_eq!(drain(&mut waiting, 0, 100, 9), [(0, 2), (2, 1)]);
    }

    #[test]
    fn records_follow_their_partition_to_another_lane() {
        let mut waiting = waiting(4, &[(0, 1), (1, 5), (2, 4)]);
        waiting.regroup(|partition| [Some(0), Some(1), None][partition]);
        assert_eq!(
            [Some(0), Some(1), None].map(|lane| waiting.records(lane)),
            [1, 5, 4]
        );
        assert_eq!(
            [0, 1].map(|lane| waiting.has_full_batch(lane)),
            [false, true]
        );
        assert_eq!(drain(&mut waiting, 1, 100, 9), [(1, 4)]);
        waiting.regroup(|_| Some(0));
        assert_eq!(drain(&mut waiting, 0, 100, 9), [(0, 1), (2, 4), (1, 1)]);
    }

    #[test]
    fn records_keep_their_own_times() {
        let mut waiting = waiting(2, &[]);
        for (partition, due_ns) in [(1, 10), (1, 20), (1, 30), (0, 40)] {
            waiting.add(partition, None, 1, Some(due_ns));
        }
        assert_eq!(waiting.oldest_ns(None), Some(10));
        waiting.regroup(|_| Some(0));
        let mut times = Vec::new();
        waiting.drain(
            0,
            100,
            99,
            |_, _| true,
            |_, _, due| match due {
                Due::Together(due_ns) => times.push(vec![due_ns]),
                Due::Each(each) => times.push(each.to_vec()),
            },
        );
        assert_eq!(times, [vec![10, 20], vec![40]]);
        assert_eq!(waiting.oldest_ns(Some(0)), Some(30));
    }
}
