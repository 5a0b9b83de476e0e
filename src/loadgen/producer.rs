//! One producer's connection to one broker: it sends requests and checks their acknowledgements.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::SeqCst;

use anyhow::{Context, Result, ensure};
use fastrand::Rng;
use kafka_protocol::messages::ProduceRequest;
use mio::event::Event;

use super::accumulator::Accumulator;
use super::batches::{Batches, Stamp, crc_field};
use super::checker::Identity;
use super::latency::{Due, Latency};
use super::ledger::Entry;
use super::link::Link;
use super::plan::{Acks, Producing, REQUEST_BYTES_MAX};
use super::run::{Run, nanos};
use super::wire::{self, Writer};

/// When a producer can next do something.
pub enum Next {
    /// Once its socket is ready or it is given records.
    Event,
    /// Its records have lingered enough at this time.
    At(u64),
    Now,
    /// Once the groups have caught up.
    Paused,
}

struct Batch {
    partition: usize,
    slot: usize,
    records: u32,
    due: Due,
}

#[derive(Default)]
struct Request {
    sent_ns: u64,
    bytes: usize,
    /// Sorted by partition.
    batches: Vec<Batch>,
}

#[derive(Clone, Copy, Default)]
struct Stream {
    records_sent: u64,
    acknowledged_end: i64,
}

pub struct Producer<'a> {
    settings: &'a Producing,
    number: usize,
    identity: Identity,
    link: Link,
    /// Both by slot.
    partitions: &'a [usize],
    streams: Vec<Stream>,
    waiting: Accumulator,
    in_flight: VecDeque<Request>,
    spare: Vec<Request>,
    rng: Rng,
}

impl<'a> Producer<'a> {
    pub fn new(
        settings: &'a Producing,
        number: usize,
        identity: Identity,
        link: Link,
        partitions: &'a [usize],
        full_records: u32,
    ) -> Self {
        Self {
            settings,
            number,
            identity,
            link,
            partitions,
            streams: vec![Stream::default(); partitions.len()],
            waiting: Accumulator::new(partitions.len(), number % partitions.len(), full_records),
            in_flight: VecDeque::new(),
            spare: Vec::new(),
            rng: Rng::with_seed(number as u64),
        }
    }

    /// Takes one record of a fixed rate. Returns whether that changes when to send.
    pub fn accept(&mut self, due_ns: u64) -> bool {
        if self.settings.shape.keyed {
            self.scatter(1, Some(due_ns));
        } else {
            self.waiting.add_sticky(1, Some(due_ns));
        }
        self.waiting.records() == 1 || self.has_full_request()
    }

    /// Sends what is ready. At the maximum rate it first claims records, unless the run has
    /// claimed more than `claimed_max`.
    pub fn send(&mut self, run: &Run, batches: &mut Batches, claimed_max: u64) -> Result<Next> {
        for _ in 0..self.settings.max_in_flight {
            if self.is_blocked() {
                return Ok(Next::Event);
            }
            let paused = run.load.rate.is_none() && run.claimed.load(SeqCst) > claimed_max;
            if run.load.rate.is_none() && !paused {
                self.refill(run, batches);
            }
            if self.waiting.records() == 0 {
                return Ok(if paused { Next::Paused } else { Next::Event });
            }
            let now_ns = run.now_ns();
            if run.load.rate.is_some() && !self.has_full_request() {
                let ready_ns = self.waiting.oldest_ns().unwrap_or(0) + nanos(self.settings.linger);
                if ready_ns > now_ns {
                    return Ok(Next::At(ready_ns));
                }
            }
            self.send_request(run, batches, now_ns)?;
        }
        Ok(if self.is_blocked() {
            Next::Event
        } else {
            Next::Now
        })
    }

    pub fn on_event(&mut self, event: &Event, run: &Run, latency: &mut Latency) -> Result<()> {
        let filled = self.link.fill(event);
        let (now_ns, window) = (run.now_ns(), run.window());
        let (version, layout) = (self.link.version, &run.logs.layout);
        while let Some(response) = self.link.response()? {
            let request = self
                .in_flight
                .pop_front()
                .context("the broker answered acks=0")?;
            let mut answers = 0;
            wire::decode_produce(response, version, layout, |partition, outcome| {
                let subject = || format!("producing to {}", layout.describe(partition));
                let base_offset = outcome.with_context(subject)?;
                let found = request
                    .batches
                    .binary_search_by_key(&partition, |b| b.partition);
                let batch = &request.batches[found
                    .ok()
                    .context("the broker acknowledged a batch that was not sent")?];
                let end = &mut self.streams[batch.slot].acknowledged_end;
                ensure!(
                    base_offset >= *end,
                    "{}: a batch was given offset {base_offset}, after one that ended at {end}",
                    subject()
                );
                *end = base_offset.saturating_add(batch.records.into());
                latency.record(&batch.due, batch.records, now_ns, &window);
                answers += 1;
                Ok(())
            })?;
            ensure!(
                answers == request.batches.len(),
                "a Produce response leaves out a partition"
            );
            self.complete(run, request);
        }
        filled.and_then(|()| self.link.flush()).context("producing")
    }

    pub fn check_waits(&self, run: &Run, now_ns: u64) -> Result<()> {
        let oldest = self.in_flight.front();
        oldest.map_or(Ok(()), |request| {
            run.check_wait("Produce", request.sent_ns, now_ns)
        })
    }

    pub fn waiting(&self) -> &Accumulator {
        &self.waiting
    }

    pub fn is_idle(&self) -> bool {
        self.waiting.records() == 0 && self.in_flight.is_empty() && self.link.is_flushed()
    }

    /// Each partition, with the number of records sent to it.
    pub fn records_sent(&self) -> impl Iterator<Item = (usize, u64)> {
        self.partitions
            .iter()
            .copied()
            .zip(self.streams.iter().map(|s| s.records_sent))
    }

    fn is_blocked(&self) -> bool {
        self.in_flight.len() >= self.settings.max_in_flight || !self.link.is_flushed()
    }

    fn records_per_request(&self) -> u32 {
        self.settings.shape.records_per_request.unwrap_or(u32::MAX)
    }

    fn has_full_request(&self) -> bool {
        self.waiting.has_full_batch() || self.waiting.records() >= self.records_per_request().into()
    }

    fn scatter(&mut self, records: u32, due_ns: Option<u64>) {
        for _ in 0..records {
            self.waiting
                .add(self.rng.usize(..self.partitions.len()), 1, due_ns);
        }
    }

    /// Tops up to one request's worth of records.
    fn refill(&mut self, run: &Run, batches: &Batches) {
        let full_batches = (REQUEST_BYTES_MAX / batches.full_bytes).clamp(1, self.partitions.len());
        let capacity = full_batches as u32 * batches.full_records;
        let wanted = capacity.min(self.records_per_request());
        let records = run.claim(wanted.saturating_sub(self.waiting.records() as u32));
        // Under a backlog, keyed records fill every partition's batch just as others do.
        if self.settings.shape.keyed && wanted < capacity {
            self.scatter(records, None);
        } else {
            self.waiting.add_sticky(records, None);
        }
    }

    fn send_request(&mut self, run: &Run, templates: &mut Batches, now_ns: u64) -> Result<()> {
        let layout = &run.logs.layout;
        let partitions = self.partitions;
        let mut request = self.spare.pop().unwrap_or_default();
        let mut expected_bytes = 0;
        let fits = |slot: usize, records| {
            let first = expected_bytes == 0;
            expected_bytes += templates.size(layout, partitions[slot], records);
            first || expected_bytes <= REQUEST_BYTES_MAX
        };
        self.waiting.drain(
            self.records_per_request(),
            now_ns,
            fits,
            |slot, records, due| {
                request.batches.push(Batch {
                    partition: partitions[slot],
                    slot,
                    records,
                    due,
                });
            },
        );
        request
            .batches
            .sort_unstable_by_key(|batch| batch.partition);
        (request.sent_ns, request.bytes) = (now_ns, 0);

        let write = |out: &mut Writer, batch: &Batch| {
            let stream = &mut self.streams[batch.slot];
            let template = templates.get(layout, batch.partition, batch.records);
            let header = template.header(Stamp {
                timestamp_ms: run.wall_ms(now_ns),
                producer_id: self.identity.0,
                producer_epoch: self.identity.1,
                base_sequence: stream.records_sent as i32 & i32::MAX,
            });
            stream.records_sent += u64::from(batch.records);
            request.bytes += template.size();
            out.batch(&header, &template.body);
            if let Some(sent) = &run.sent {
                let entry = Entry {
                    crc: crc_field(&header),
                    due: batch.due.clone(),
                };
                sent.ledger.write(self.number, batch.partition, entry);
            }
        };
        let acks = self.settings.acks;
        self.link.queue::<ProduceRequest, _>(|frame, version| {
            let batches = &request.batches;
            wire::encode_produce(
                frame,
                version,
                acks as i16,
                layout,
                batches,
                |b| b.partition,
                write,
            );
        });
        if acks == Acks::None {
            self.complete(run, request);
        } else {
            self.in_flight.push_back(request);
        }
        // One write for each request, as in the Java client: fewer would favour a pipelining broker.
        self.link.flush().context("producing")
    }

    fn complete(&mut self, run: &Run, mut request: Request) {
        let counters = &run.counters;
        counters.produce_requests.fetch_add(1, SeqCst);
        counters
            .produced_batches
            .fetch_add(request.batches.len() as u64, SeqCst);
        counters
            .produced_bytes
            .fetch_add(request.bytes as u64, SeqCst);
        let records = request
            .batches
            .drain(..)
            .map(|batch| u64::from(batch.records));
        counters.produced.fetch_add(records.sum(), SeqCst);
        self.spare.push(request);
    }
}
