//! Durations in fixed buckets, which can be added up over shards and brokers.

use std::time::Duration;

use serde::Serialize;

/// The longest duration in each bucket. One more bucket takes the rest.
pub const BOUNDS_MICROS: [u64; 19] = [
    25, 50, 100, 250, 500, 1_000, 2_500, 5_000, 10_000, 25_000, 50_000, 100_000, 250_000, 500_000,
    1_000_000, 2_500_000, 5_000_000, 10_000_000, 30_000_000,
];

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Histogram {
    pub buckets: [u64; BOUNDS_MICROS.len() + 1],
    pub sum_micros: u64,
}

impl Histogram {
    pub fn record(&mut self, duration: Duration) {
        let micros = duration.as_micros() as u64;
        self.buckets[BOUNDS_MICROS.partition_point(|bound| *bound < micros)] += 1;
        self.sum_micros = self.sum_micros.wrapping_add(micros);
    }

    pub fn count(&self) -> u64 {
        self.buckets.iter().sum()
    }

    pub fn add(&mut self, other: &Histogram) {
        for (own, count) in self.buckets.iter_mut().zip(other.buckets) {
            *own += count;
        }
        self.sum_micros = self.sum_micros.wrapping_add(other.sum_micros);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bucket_includes_its_bound_and_the_last_has_none() {
        let mut histogram = Histogram::default();
        for micros in [0, 25, 26, 30_000_000, 30_000_001] {
            histogram.record(Duration::from_micros(micros));
        }
        assert_eq!(histogram.buckets[..2], [2, 1]);
        assert_eq!(histogram.buckets[18..], [1, 1]);
        assert_eq!((histogram.count(), histogram.sum_micros), (5, 60_000_052));
    }
}
