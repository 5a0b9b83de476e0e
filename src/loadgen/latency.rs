//! Latency histograms. Each sample runs from when a record was due, not from when it was sent.

use std::ops::Range;
use std::sync::Arc;

use hdrhistogram::Histogram;
use serde::Serialize;

/// Longer waits are counted as this long.
const LATENCY_NS_MAX: u64 = 3_600_000_000_000;

/// When the records of one batch were due, in nanoseconds from the start of the run.
#[derive(Clone)]
pub enum Due {
    Together(u64),
    Each(Arc<[u64]>),
}

impl Due {
    pub fn first_ns(&self) -> u64 {
        match self {
            Self::Together(due_ns) => *due_ns,
            Self::Each(times) => times[0],
        }
    }
}

pub struct Latency(Histogram<u64>);

/// In microseconds.
#[derive(Serialize)]
pub struct Percentiles {
    pub count: u64,
    pub mean: f64,
    pub p50: f64,
    pub p90: f64,
    pub p99: f64,
    pub p999: f64,
    pub max: f64,
}

impl Default for Latency {
    fn default() -> Self {
        Self(Histogram::new_with_max(LATENCY_NS_MAX, 3).expect("the bounds are valid"))
    }
}

impl Latency {
    /// Counts those of a batch's `records` that were due in `window`.
    pub fn record(&mut self, due: &Due, records: u32, now_ns: u64, window: &Range<u64>) {
        let mut record = |due_ns: u64, count| {
            if window.contains(&due_ns) {
                self.0
                    .saturating_record_n(now_ns.saturating_sub(due_ns), count);
            }
        };
        match due {
            Due::Together(due_ns) => record(*due_ns, records.into()),
            Due::Each(times) => times.iter().for_each(|due_ns| record(*due_ns, 1)),
        }
    }

    pub fn percentiles(&self) -> Option<Percentiles> {
        let at = |quantile| self.0.value_at_quantile(quantile) as f64 / 1e3;
        (!self.0.is_empty()).then(|| Percentiles {
            count: self.0.len(),
            mean: self.0.mean().round() / 1e3,
            p50: at(0.5),
            p90: at(0.9),
            p99: at(0.99),
            p999: at(0.999),
            max: at(1.0),
        })
    }
}

#[derive(Default)]
pub struct Latencies {
    pub ack: Latency,
    pub end_to_end: Latency,
    pub fetch: Latency,
    pub longest_pause_ns: Option<u64>,
}

impl Latencies {
    /// Counts a partition's wait for an acknowledgement, in full, if any of it is in `window`.
    pub fn record_pause(&mut self, pause: Range<u64>, window: &Range<u64>) {
        if pause.start < window.end && pause.end >= window.start {
            self.longest_pause_ns = self.longest_pause_ns.max(Some(pause.end - pause.start));
        }
    }

    pub fn merge(&mut self, other: &Self) {
        self.longest_pause_ns = self.longest_pause_ns.max(other.longest_pause_ns);
        self.ack.0 += &other.ack.0;
        self.end_to_end.0 += &other.end_to_end.0;
        self.fetch.0 += &other.fetch.0;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pause_counts_if_it_touches_the_window() {
        let mut latencies = Latencies::default();
        let mut after = |pause| {
            latencies.record_pause(pause, &(1000..2000));
            latencies.longest_pause_ns
        };
        assert_eq!([after(0..900), after(2000..9000)], [None, None]);
        assert_eq!(
            [after(800..1100), after(1200..1300), after(1900..2500)],
            [Some(300), Some(300), Some(600)]
        );
    }

    #[test]
    fn records_due_in_the_window_count_however_late_they_arrive() {
        let mut latency = Latency::default();
        let window = 1000..2000;
        latency.record(&Due::Together(999), 50, 1500, &window);
        assert!(latency.percentiles().is_none());

        latency.record(&Due::Together(1000), 8, 1100, &window);
        latency.record(&Due::Each([1500, 1900, 2000].into()), 3, 3000, &window);
        let found = latency.percentiles().unwrap();
        assert_eq!(
            (found.count, found.p50, found.p90, found.max),
            (10, 0.1, 1.1, 1.5)
        );
    }
}
