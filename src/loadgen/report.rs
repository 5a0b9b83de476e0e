//! What a run tells its caller, as it goes and at the end.

use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use anyhow::Result;
use nix::time::ClockId;
use serde::Serialize;

use super::latency::{Latencies, Percentiles};
use super::run::Run;

/// Receives a run's news on the thread that started the run. An error ends the run.
pub trait Observer {
    /// Called several times a second while there is load, and as each other phase begins.
    fn progress(&mut self, phase: &'static str, totals: &Totals) -> Result<()>;
    /// Called as the measured window starts, and as it ends.
    fn window(&mut self, boundary: Boundary, totals: &Totals) -> Result<()>;
    /// Whether the measured window is to end now. Asked as often as `progress` is called.
    fn wants_end(&self) -> bool;
}

#[derive(Clone, Copy)]
pub enum Boundary {
    Start,
    End,
}

/// A run's counters at one moment.
#[derive(Clone, Copy, Default)]
pub struct Totals {
    pub elapsed: Duration,
    pub produced: u64,
    pub consumed: u64,
    produced_bytes: u64,
    produced_batches: u64,
    produce_requests: u64,
    retried: u64,
    consumed_bytes: u64,
    fetch_requests: u64,
    cpu: Duration,
}

impl Totals {
    pub(super) fn of(run: &Run) -> Result<Self> {
        let counters = &run.counters;
        Ok(Self {
            elapsed: Duration::from_nanos(run.now_ns()),
            produced: counters.produced.load(SeqCst),
            consumed: run.consumed(),
            produced_bytes: counters.produced_bytes.load(SeqCst),
            produced_batches: counters.produced_batches.load(SeqCst),
            produce_requests: counters.produce_requests.load(SeqCst),
            retried: counters.retried.load(SeqCst),
            consumed_bytes: counters.consumed_bytes.load(SeqCst),
            fetch_requests: counters.fetch_requests.load(SeqCst),
            cpu: ClockId::CLOCK_PROCESS_CPUTIME_ID.now()?.into(),
        })
    }
}

/// The figures of the measured window. docs/bench.md defines each.
#[derive(Serialize)]
pub struct Report {
    pub mode: &'static str,
    pub seconds: f64,
    pub records: u64,
    pub records_per_second: f64,
    pub bytes_per_second: f64,
    pub produced: u64,
    pub consumed: u64,
    pub produce_requests: u64,
    pub produced_batches: u64,
    pub fetch_requests: u64,
    pub retried_records: u64,
    pub longest_pause_us: Option<f64>,
    pub ack_latency_us: Option<Percentiles>,
    pub end_to_end_latency_us: Option<Percentiles>,
    pub fetch_latency_us: Option<Percentiles>,
    pub generator_cpu_seconds: f64,
    pub offered_records: u64,
    pub checked_records: u64,
}

impl Report {
    pub(super) fn new(run: &Run, [start, end]: [Totals; 2], latencies: &Latencies) -> Self {
        let load = run.load;
        let seconds = (end.elapsed - start.elapsed).as_secs_f64();
        let (produced, consumed) = (end.produced - start.produced, end.consumed - start.consumed);
        let produced_bytes = end.produced_bytes - start.produced_bytes;
        let (mode, records, bytes) = match (&load.producing, &load.consuming) {
            (None, _) => (
                "consume",
                consumed,
                end.consumed_bytes - start.consumed_bytes,
            ),
            (Some(_), None) => ("produce", produced, produced_bytes),
            (Some(_), Some(_)) => ("end-to-end", produced, produced_bytes),
        };
        Self {
            mode,
            seconds,
            records,
            records_per_second: records as f64 / seconds,
            bytes_per_second: bytes as f64 / seconds,
            produced,
            consumed,
            produce_requests: end.produce_requests - start.produce_requests,
            produced_batches: end.produced_batches - start.produced_batches,
            fetch_requests: end.fetch_requests - start.fetch_requests,
            retried_records: end.retried - start.retried,
            longest_pause_us: latencies.longest_pause_ns.map(|ns| ns as f64 / 1e3),
            ack_latency_us: latencies.ack.percentiles(),
            end_to_end_latency_us: latencies.end_to_end.percentiles(),
            fetch_latency_us: latencies.fetch.percentiles(),
            generator_cpu_seconds: (end.cpu - start.cpu).as_secs_f64(),
            offered_records: run.claimed.load(SeqCst),
            checked_records: run.consumed(),
        }
    }
}
