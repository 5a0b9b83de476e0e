//! The schedule of a fixed rate. It never slips: a record that is sent late keeps its intended
//! time, so a stall shows in the latency of every record that it held up.

const SECOND_NS: u128 = 1_000_000_000;

/// When record number `record` of a run is due, in nanoseconds from its start.
pub fn due_ns(record: u64, rate: u64) -> u64 {
    (u128::from(record) * SECOND_NS / u128::from(rate)) as u64
}

/// One thread's part of the schedule. The run's records go to its producers in turn.
pub struct Pacer {
    rate: u64,
    /// The numbers of this thread's producers, ascending, and how many the run has in all.
    mine: Vec<u64>,
    producers: u64,
    round: u64,
    turn: usize,
    next_ns: u64,
}

impl Pacer {
    pub fn new(rate: u64, mine: Vec<u64>, producers: u64) -> Self {
        let next_ns = mine.first().map_or(u64::MAX, |first| due_ns(*first, rate));
        Self {
            rate,
            mine,
            producers,
            round: 0,
            turn: 0,
            next_ns,
        }
    }

    pub fn next_ns(&self) -> u64 {
        self.next_ns
    }

    /// The next record, if it is due: its producer's position in `mine`, and its intended time.
    pub fn pop(&mut self, now_ns: u64) -> Option<(usize, u64)> {
        if self.next_ns > now_ns {
            return None;
        }
        let due = (self.turn, self.next_ns);
        self.turn += 1;
        if self.turn == self.mine.len() {
            (self.round, self.turn) = (self.round + 1, 0);
        }
        self.next_ns = due_ns(
            self.round * self.producers + self.mine[self.turn],
            self.rate,
        );
        Some(due)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn due(pacer: &mut Pacer, now_ns: u64) -> Vec<(usize, u64)> {
        std::iter::from_fn(|| pacer.pop(now_ns)).collect()
    }

    #[test]
    fn records_held_up_by_a_stall_keep_their_intended_times() {
        let mut pacer = Pacer::new(1000, vec![0], 1);
        assert_eq!(due(&mut pacer, 0), [(0, 0)]);
        assert_eq!(due(&mut pacer, 999_999), []);
        assert_eq!(
            due(&mut pacer, 3_500_000),
            [(0, 1_000_000), (0, 2_000_000), (0, 3_000_000)]
        );
        assert_eq!(pacer.next_ns(), 4_000_000);
    }

    #[test]
    fn an_awkward_rate_does_not_drift() {
        let mut pacer = Pacer::new(30_007, vec![0], 1);
        assert_eq!(due(&mut pacer, 9_999_999_999).len(), 300_070);
        assert_eq!(pacer.next_ns(), 10_000_000_000);
    }

    #[test]
    fn threads_with_unequal_shares_keep_one_schedule() {
        let mut first = Pacer::new(1_000_000_000, vec![0, 2], 3);
        let mut second = Pacer::new(1_000_000_000, vec![1], 3);
        assert_eq!(due(&mut first, 5), [(0, 0), (1, 2), (0, 3), (1, 5)]);
        assert_eq!(due(&mut second, 5), [(0, 1), (0, 4)]);
        assert_eq!(due(&mut Pacer::new(1, Vec::new(), 3), 5), []);
    }
}
