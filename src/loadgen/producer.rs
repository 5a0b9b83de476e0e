//! One producer: it decides when to send each leader a request, and what goes into it.

use std::collections::VecDeque;
use std::io;
use std::sync::atomic::Ordering::SeqCst;

use anyhow::{Context, Result};
use fastrand::Rng;
use kafka_protocol::messages::ProduceRequest;
use mio::event::Event;

use super::accumulator::{Accumulator, Sticky};
use super::batches::{Batches, Stamp, crc_field};
use super::checker::Identity;
use super::latency::{Due, Latencies};
use super::ledger::Entry;
use super::lines::{Lines, Network, Next, overdue};
use super::plan::{Acks, Producing, REQUEST_BYTES_MAX};
use super::request::Request;
use super::run::{Run, nanos};
use super::streams::{Batch, Streams};
use super::wire::{self, Writer};

struct Lane {
    in_flight: VecDeque<Request>,
    /// At the maximum rate, each lane takes records for its own partitions.
    sticky: Sticky,
}

pub struct Producer<'a> {
    settings: &'a Producing,
    number: usize,
    identity: Identity,
    lines: Lines,
    lanes: Vec<Lane>,
    /// Lanes take turns to go first, so that all get a share of scarce records.
    first_lane: usize,
    streams: Streams,
    waiting: Accumulator,
    sticky: Sticky,
    rng: Rng,
    /// Both only for their allocations.
    spare: Vec<Request>,
    drained: Vec<(usize, u32, Due)>,
}

impl<'a> Producer<'a> {
    /// It needs a call to `reroute` before any other.
    pub fn new(
        settings: &'a Producing,
        number: usize,
        identity: Identity,
        lines: Lines,
        streams: Streams,
        full_records: u32,
    ) -> Self {
        let partitions = streams.records_sent().len();
        Self {
            settings,
            number,
            identity,
            lines,
            lanes: Vec::new(),
            first_lane: number,
            streams,
            waiting: Accumulator::new(partitions, full_records),
            sticky: Sticky::new(number, full_records),
            rng: Rng::with_seed(number as u64),
            spare: Vec::new(),
            drained: Vec::new(),
        }
    }

    /// Adds lanes for new brokers. Waiting records find their lanes when they are sent.
    pub fn reroute(&mut self, network: &Network) {
        for _ in self.lanes.len()..self.lines.widen(network) {
            self.lanes.push(Lane {
                in_flight: VecDeque::new(),
                sticky: self.sticky,
            });
            self.waiting.add_lane();
        }
    }

    /// Takes one record of a fixed rate. Returns whether that changes when to send.
    pub fn accept(&mut self, network: &Network, due_ns: u64) -> bool {
        let routes = &network.table.routes;
        let partition = if self.settings.shape.keyed {
            self.rng.usize(..routes.len())
        } else {
            self.sticky.next(routes.len(), 1).0
        };
        let lane = self.streams.lane(partition, routes);
        self.waiting.add(partition, lane, 1, Some(due_ns));
        lane.is_some_and(|lane| {
            self.waiting.records(Some(lane)) == 1 || self.has_full_request(lane)
        })
    }

    /// Sends what is ready. At the maximum rate it first claims records, unless the run has
    /// claimed more than `claimed_max`.
    pub fn send(
        &mut self,
        run: &Run,
        network: &Network,
        batches: &mut Batches,
        claimed_max: u64,
    ) -> Result<Next> {
        self.first_lane = (self.first_lane + 1) % self.lanes.len();
        let mut next = Next::Now;
        for _ in 0..self.settings.max_in_flight {
            next = Next::Event;
            for lane in (self.first_lane..self.lanes.len()).chain(0..self.first_lane) {
                next = next.min(self.send_one(lane, run, network, batches, claimed_max)?);
            }
            if next != Next::Now {
                break;
            }
        }
        Ok(next)
    }

    pub fn on_event(
        &mut self,
        lane: usize,
        event: &Event,
        run: &Run,
        latencies: &mut Latencies,
    ) -> Result<()> {
        let Some(link) = self.lines.connected(lane) else {
            return Ok(());
        };
        let filled = link.fill(event);
        let (now_ns, version) = (run.now_ns(), link.version);
        while let Some(response) = link.response()? {
            let mut request = self.lanes[lane]
                .in_flight
                .pop_front()
                .context("the broker answered acks=0")?;
            request.settle(response, version, now_ns, &mut self.streams, run, latencies)?;
            self.spare.push(request);
        }
        filled
            .and_then(|()| link.flush())
            .or_else(|cause| self.give_up(lane, run, &cause))
    }

    /// Gives up a connection whose request is overdue. Returns whether there was one.
    pub fn check_waits(&mut self, run: &Run, now_ns: u64) -> Result<bool> {
        let sent = self
            .lanes
            .iter()
            .map(|lane| Some(lane.in_flight.front()?.sent_ns));
        overdue(run, sent, now_ns).map_or(Ok(false), |(lane, cause)| {
            self.give_up(lane, run, &cause).map(|()| true)
        })
    }

    pub fn waiting_records(&self) -> u64 {
        self.waiting.all_records()
    }

    pub fn oldest_waiting_ns(&self) -> Option<u64> {
        let lanes = (0..self.lanes.len()).map(Some).chain([None]);
        lanes.filter_map(|lane| self.waiting.oldest_ns(lane)).min()
    }

    pub fn is_idle(&self) -> bool {
        let is_empty =
            |lane: usize| self.lanes[lane].in_flight.is_empty() && self.lines.is_flushed(lane);
        self.waiting_records() == 0
            && !self.streams.has_failed()
            && (0..self.lanes.len()).all(is_empty)
    }

    /// By partition.
    pub fn records_sent(&self) -> impl Iterator<Item = u64> {
        self.streams.records_sent()
    }

    fn is_blocked(&self, lane: usize) -> bool {
        self.lanes[lane].in_flight.len() >= self.settings.max_in_flight
            || !self.lines.is_flushed(lane)
    }

    fn records_per_request(&self) -> u32 {
        self.settings.shape.records_per_request.unwrap_or(u32::MAX)
    }

    fn has_full_request(&self, lane: usize) -> bool {
        self.waiting.has_full_batch(lane)
            || self.waiting.records(Some(lane)) >= self.records_per_request().into()
    }

    /// Sends a lane's next request if it is ready. Failed batches go before new ones.
    fn send_one(
        &mut self,
        lane: usize,
        run: &Run,
        network: &Network,
        batches: &mut Batches,
        claimed_max: u64,
    ) -> Result<Next> {
        if self.is_blocked(lane) {
            return Ok(Next::Event);
        }
        let (now_ns, routes) = (run.now_ns(), &network.table.routes);
        if let Some(until_ns) = self.lines.resting_until(lane, now_ns) {
            return Ok(Next::At(until_ns));
        }
        let retry_ns = self.streams.next_retry_ns(lane, routes);
        let is_retry = retry_ns.is_some_and(|at_ns| at_ns <= now_ns);
        if !is_retry {
            let next = self.gather(lane, run, network, batches, claimed_max, now_ns);
            if next != Next::Now {
                return Ok(next.min(retry_ns.map_or(Next::Event, Next::At)));
            }
        }
        let mut request = self.spare.pop().unwrap_or_default();
        request.sent_ns = now_ns;
        if is_retry {
            self.streams
                .take_retries(lane, routes, now_ns, &mut request.batches);
        } else {
            self.take_new(lane, run, network, batches, &mut request);
        }
        self.transmit(lane, run, network, request)?;
        Ok(if self.is_blocked(lane) {
            Next::Event
        } else {
            Next::Now
        })
    }

    /// When a lane's new records make a request.
    fn gather(
        &mut self,
        lane: usize,
        run: &Run,
        network: &Network,
        batches: &Batches,
        claimed_max: u64,
        now_ns: u64,
    ) -> Next {
        if run.load.retry {
            self.waiting
                .regroup(|partition| self.streams.lane(partition, &network.table.routes));
        }
        let is_paced = run.load.rate.is_some();
        let is_paused = !is_paced && run.claimed.load(SeqCst) > claimed_max;
        if !is_paced && !is_paused && !network.led[lane].is_empty() {
            self.refill(lane, run, network, batches);
        }
        if self.waiting.records(Some(lane)) == 0 {
            return if is_paused { Next::Paused } else { Next::Event };
        }
        if is_paced && !self.has_full_request(lane) {
            let ready_ns =
                self.waiting.oldest_ns(Some(lane)).unwrap_or(0) + nanos(self.settings.linger);
            if ready_ns > now_ns {
                return Next::At(ready_ns);
            }
        }
        Next::Now
    }

    /// Tops a lane up to one request's worth of records. Those that are held back count too, or
    /// they would pile up for as long as their partition fails.
    fn refill(&mut self, lane: usize, run: &Run, network: &Network, batches: &Batches) {
        let led = &network.led[lane];
        let full_batches = (REQUEST_BYTES_MAX / batches.full_bytes).clamp(1, led.len());
        let capacity = full_batches as u32 * batches.full_records;
        let wanted = capacity.min(self.records_per_request());
        let waiting = self.waiting.records(Some(lane)) + self.waiting.records(None);
        let mut records = run.claim(wanted.saturating_sub(waiting as u32));
        // Under a backlog, keyed records fill every partition's batch just as others do.
        let scatters = self.settings.shape.keyed && wanted < capacity;
        while records > 0 {
            let (choice, taken) = if scatters {
                (self.rng.usize(..led.len()), 1)
            } else {
                self.lanes[lane].sticky.next(led.len(), records)
            };
            let to = self.streams.lane(led[choice], &network.table.routes);
            self.waiting.add(led[choice], to, taken, None);
            records -= taken;
        }
    }

    /// Makes a lane's waiting records into batches.
    fn take_new(
        &mut self,
        lane: usize,
        run: &Run,
        network: &Network,
        templates: &mut Batches,
        request: &mut Request,
    ) {
        let (layout, now_ns) = (&run.logs.layout, request.sent_ns);
        let mut expected_bytes = 0;
        let fits = |partition, records| {
            let first = expected_bytes == 0;
            expected_bytes += templates.size(layout, partition, records);
            first || expected_bytes <= REQUEST_BYTES_MAX
        };
        let records_max = self.records_per_request();
        let take = |partition, records, due| self.drained.push((partition, records, due));
        self.waiting.drain(lane, records_max, now_ns, fits, take);
        self.drained
            .sort_unstable_by_key(|(partition, ..)| *partition);

        for (partition, records, due) in self.drained.drain(..) {
            let position = self
                .streams
                .start(partition, network.table.routes[partition], records);
            let template = templates.get(layout, partition, records);
            let header = template.header(Stamp {
                timestamp_ms: run.wall_ms(now_ns),
                producer_id: self.identity.0,
                producer_epoch: self.identity.1,
                base_sequence: position as i32 & i32::MAX,
            });
            if let Some(sent) = &run.sent {
                let entry = Entry {
                    crc: crc_field(&header),
                    due: due.clone(),
                };
                sent.ledger.write(self.number, partition, entry);
            }
            request.batches.push(Batch {
                partition,
                position,
                records,
                due,
                first_sent_ns: now_ns,
                is_retry: false,
                header,
                body: template.body.clone(),
            });
        }
    }

    fn transmit(
        &mut self,
        lane: usize,
        run: &Run,
        network: &Network,
        mut request: Request,
    ) -> Result<()> {
        let (acks, layout) = (self.settings.acks, &run.logs.layout);
        let sent = self.lines.connect(lane, network).and_then(|link| {
            link.queue::<ProduceRequest, _>(|frame, version| {
                let write = |out: &mut Writer, batch: &Batch| out.batch(&batch.header, &batch.body);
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
            // One write for each request, as in the Java client: fewer would favour a pipelining broker.
            link.flush()
        });
        if acks == Acks::None {
            request.count_as_written(run);
            self.spare.push(request);
        } else {
            self.lanes[lane].in_flight.push_back(request);
        }
        sent.or_else(|cause| self.give_up(lane, run, &cause))
    }

    /// Closes a lane's connection, and fails what was in flight on it.
    fn give_up(&mut self, lane: usize, run: &Run, cause: &io::Error) -> Result<()> {
        self.lines.give_up(lane, run, cause).context("producing")?;
        let mut requests = self.lanes[lane].in_flight.drain(..);
        requests.try_for_each(|mut request| request.fail(&mut self.streams, run, cause))
    }
}
