//! A Produce request that has been sent, and what its answer, or the lack of one, means for each batch.

use std::fmt::Display;
use std::sync::atomic::Ordering::SeqCst;

use anyhow::{Context, Result, ensure};
use kafka_protocol::ResponseError;

use super::latency::Latencies;
use super::run::{Run, nanos};
use super::streams::{Batch, Streams};
use super::wire;

/// Each method leaves it empty, to be used again.
#[derive(Default)]
pub struct Request {
    pub sent_ns: u64,
    /// Sorted by partition.
    pub batches: Vec<Batch>,
}

impl Request {
    /// Acknowledges or fails each batch, as the response that came at `now_ns` says.
    pub fn settle(
        &mut self,
        response: &[u8],
        version: i16,
        now_ns: u64,
        streams: &mut Streams,
        run: &Run,
        latencies: &mut Latencies,
    ) -> Result<()> {
        let (layout, window) = (&run.logs.layout, run.window());
        let (mut answers, mut tally) = (0, Tally::default());
        wire::decode_produce(response, version, layout, |partition, outcome| {
            let subject = || format!("producing to {}", layout.describe(partition));
            let found = self
                .batches
                .binary_search_by_key(&partition, |b| b.partition);
            let batch = &self.batches[found
                .ok()
                .context("the broker answered a batch that was not sent")?];
            answers += 1;
            let error = match (outcome, streams.follows_failure(batch)) {
                (Ok(base_offset), false) => {
                    let pause = streams.acknowledge(batch, base_offset, now_ns);
                    latencies.record_pause(pause.with_context(subject)?, &window);
                    latencies
                        .ack
                        .record(&batch.due, batch.records, now_ns, &window);
                    tally.add(batch);
                    return Ok(());
                }
                (Ok(_), true) => ResponseError::OutOfOrderSequenceNumber,
                (Err(refusal), true)
                    if refusal.error == ResponseError::OutOfOrderSequenceNumber =>
                {
                    refusal.error
                }
                (Err(refusal), _) => {
                    run.excuse(partition, refusal).with_context(subject)?;
                    refusal.error
                }
            };
            retry(streams, run, batch.clone(), now_ns, &error)
        })?;
        ensure!(
            answers == self.batches.len(),
            "a Produce response leaves out a partition"
        );
        tally.publish(run);
        self.batches.clear();
        Ok(())
    }

    /// With acks=0 there is no answer to wait for.
    pub fn count_as_written(&mut self, run: &Run) {
        let mut tally = Tally::default();
        self.batches.drain(..).for_each(|batch| tally.add(&batch));
        tally.publish(run);
    }

    /// No answer will come.
    pub fn fail(&mut self, streams: &mut Streams, run: &Run, cause: &dyn Display) -> Result<()> {
        let now_ns = run.now_ns();
        let mut batches = self.batches.drain(..);
        batches.try_for_each(|batch| retry(streams, run, batch, now_ns, cause))
    }
}

/// Has a batch sent again, unless its time is up.
fn retry(
    streams: &mut Streams,
    run: &Run,
    batch: Batch,
    now_ns: u64,
    cause: &dyn Display,
) -> Result<()> {
    let timeout = run.load.timeout;
    ensure!(
        now_ns - batch.first_sent_ns <= nanos(timeout),
        "producing to {}: still failing after {timeout:?}: {cause}",
        run.logs.layout.describe(batch.partition)
    );
    if !batch.is_retry {
        run.counters.retried.fetch_add(batch.records.into(), SeqCst);
    }
    streams.fail(batch, now_ns);
    Ok(())
}

/// What one request wrote.
#[derive(Default)]
struct Tally {
    batches: u64,
    bytes: u64,
    records: u64,
}

impl Tally {
    fn add(&mut self, batch: &Batch) {
        self.batches += 1;
        self.bytes += batch.size() as u64;
        self.records += u64::from(batch.records);
    }

    fn publish(self, run: &Run) {
        let counters = &run.counters;
        counters.produce_requests.fetch_add(1, SeqCst);
        counters.produced_batches.fetch_add(self.batches, SeqCst);
        counters.produced_bytes.fetch_add(self.bytes, SeqCst);
        counters.produced.fetch_add(self.records, SeqCst);
    }
}
