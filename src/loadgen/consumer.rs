//! One consumer: a fetch session with each leader, and one fetch in flight in each.

use std::io;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use anyhow::{Context, Result, bail};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::FetchRequest;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::protocol::Encodable;
use mio::event::Event;

use super::checker::Checker;
use super::latency::{Due, Latencies};
use super::lines::{Lines, Network, Next, overdue};
use super::members::Share;
use super::pacer::due_ns;
use super::routes::Route;
use super::run::Run;
use super::wire;
use crate::records::batches;

// The Java consumer's defaults.
const WAIT_MS_MAX: i32 = 500;
const RESPONSE_BYTES: i32 = 50 << 20;
const PARTITION_BYTES: i32 = 1 << 20;

#[derive(Default)]
struct Session {
    partitions: Vec<usize>,
    /// The partitions whose positions have moved since the last request.
    moved: Vec<usize>,
    /// Zero if the broker keeps no session for this connection.
    id: i32,
    /// At zero a fetch lists every partition, and replaces session `id`.
    epoch: i32,
    /// When the fetch in flight was sent.
    sent_ns: Option<u64>,
    /// Whether routes have changed under that fetch. Another lane may have read its records since.
    is_stale: bool,
}

impl Session {
    fn request(&mut self, run: &Run, group: usize, routes: &[Route]) -> FetchRequest {
        let (layout, positions) = (&run.logs.layout, &run.groups[group].positions);
        let listed = if self.epoch == 0 {
            // Whatever follows the last partition served goes first, so that none starves.
            let last = self
                .partitions
                .iter()
                .position(|p| Some(p) == self.moved.last());
            self.partitions.rotate_left(last.map_or(0, |last| last + 1));
            &self.partitions
        } else {
            self.moved.sort_unstable();
            &self.moved
        };
        let of_partition = |partition: &usize| {
            FetchPartition::default()
                .with_partition(layout.locate(*partition).1)
                .with_current_leader_epoch(routes[*partition].epoch)
                .with_fetch_offset(positions[*partition].load(Relaxed))
                .with_partition_max_bytes(PARTITION_BYTES)
        };
        let of_topic = |partitions: &[usize]| {
            let (topic, _) = layout.locate(partitions[0]);
            FetchTopic::default()
                .with_topic(topic.name.clone())
                .with_topic_id(topic.id)
                .with_partitions(partitions.iter().map(of_partition).collect())
        };
        let topics = listed
            .chunk_by(|a, b| layout.same_topic(*a, *b))
            .map(of_topic)
            .collect();
        self.moved.clear();
        FetchRequest::default()
            .with_max_wait_ms(WAIT_MS_MAX)
            .with_min_bytes(1)
            .with_max_bytes(RESPONSE_BYTES)
            .with_session_id(self.id)
            .with_session_epoch(self.epoch)
            .with_topics(topics)
    }
}

pub struct Consumer {
    group: usize,
    /// Each partition, with the route by which it is read.
    share: Vec<(usize, Option<Route>)>,
    lines: Lines,
    /// By lane.
    sessions: Vec<Session>,
    checker: Checker,
}

impl Consumer {
    /// It needs a call to `reroute` before any other.
    pub fn new(share: &Share, lines: Lines) -> Self {
        Self {
            group: share.group,
            share: share.partitions.iter().map(|p| (*p, None)).collect(),
            lines,
            sessions: Vec::new(),
            checker: Checker::default(),
        }
    }

    /// Starts anew each session in which a route has changed.
    pub fn reroute(&mut self, network: &Network) {
        self.sessions
            .resize_with(self.lines.widen(network), Session::default);
        let mut led = vec![Vec::new(); self.sessions.len()];
        let mut changed = vec![false; self.sessions.len()];
        for (partition, known) in &mut self.share {
            let route = network.table.routes[*partition];
            led[route.lane].push(*partition);
            if *known != Some(route) {
                changed[route.lane] = true;
                changed[known.replace(route).unwrap_or(route).lane] = true;
            }
        }
        for ((session, led), changed) in self.sessions.iter_mut().zip(led).zip(changed) {
            if changed {
                (session.partitions, session.epoch) = (led, 0);
                session.is_stale = session.sent_ns.is_some();
            }
        }
    }

    /// Sends the fetches that are wanted.
    pub fn send(&mut self, run: &Run, network: &Network) -> Result<Next> {
        let group = &run.groups[self.group];
        if group.is_done() {
            return Ok(Next::Event);
        }
        let now_ns = run.now_ns();
        if let (Some(rate), None) = (run.load.rate, &run.load.producing) {
            let ready_ns = due_ns(group.consumed.load(SeqCst), rate);
            if ready_ns > now_ns {
                return Ok(Next::At(ready_ns));
            }
        }
        let mut next = Next::Event;
        for lane in 0..self.sessions.len() {
            let session = &self.sessions[lane];
            if session.sent_ns.is_some() || session.partitions.is_empty() {
                continue;
            }
            if self.lines.resting_until(lane, now_ns).is_none() {
                self.fetch(lane, run, network, now_ns)?;
            }
            next = next.min(
                self.lines
                    .resting_until(lane, now_ns)
                    .map_or(Next::Event, Next::At),
            );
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
        let served = link.fill(event).and_then(|()| link.flush());
        self.read_response(lane, run, latencies)?;
        served.or_else(|cause| self.give_up(lane, run, &cause))
    }

    /// Gives up a connection whose fetch is overdue. Returns whether there was one.
    pub fn check_waits(&mut self, run: &Run, now_ns: u64) -> Result<bool> {
        let sent = self.sessions.iter().map(|session| session.sent_ns);
        overdue(run, sent, now_ns).map_or(Ok(false), |(lane, cause)| {
            self.give_up(lane, run, &cause).map(|()| true)
        })
    }

    fn fetch(&mut self, lane: usize, run: &Run, network: &Network, now_ns: u64) -> Result<()> {
        let session = &mut self.sessions[lane];
        let request = session.request(run, self.group, &network.table.routes);
        session.sent_ns = Some(now_ns);
        let sent = match self.lines.connect(lane, network) {
            Ok(link) => {
                link.queue::<FetchRequest, _>(|frame, version| {
                    request.encode(&mut frame.bytes, version)
                })?;
                link.flush()
            }
            Err(cause) => Err(cause),
        };
        sent.or_else(|cause| self.give_up(lane, run, &cause))
    }

    fn give_up(&mut self, lane: usize, run: &Run, cause: &io::Error) -> Result<()> {
        let session = &mut self.sessions[lane];
        *session = Session {
            partitions: std::mem::take(&mut session.partitions),
            ..Session::default()
        };
        self.lines.give_up(lane, run, cause).context("fetching")
    }

    fn read_response(&mut self, lane: usize, run: &Run, latencies: &mut Latencies) -> Result<()> {
        let Some(link) = self.lines.connected(lane) else {
            return Ok(());
        };
        let version = link.version;
        let Some(response) = link.response()? else {
            return Ok(());
        };
        let session = &mut self.sessions[lane];
        let sent_ns = session.sent_ns.take();
        if std::mem::take(&mut session.is_stale) {
            return Ok(());
        }
        let (now_ns, window) = (run.now_ns(), run.window());
        let (layout, group) = (&run.logs.layout, &run.groups[self.group]);
        let (mut records, mut bytes, mut is_refused) = (0, 0, false);
        let answer = wire::decode_fetch(response, version, layout, |partition, outcome| {
            let first = group.positions[partition].load(Relaxed);
            let end = run.logs.ends[partition];
            let subject = |at| format!("reading {} at offset {at}", layout.describe(partition));
            let mut position = first;
            let served = match outcome {
                Ok(served) => served,
                Err(refusal) => {
                    is_refused = true;
                    return run
                        .excuse(partition, refusal)
                        .with_context(|| subject(first));
                }
            };
            for batch in batches(served) {
                let (header, body) = batch.with_context(|| subject(position))?;
                let due = self
                    .checker
                    .check(run.sent.as_ref(), partition, position, &header, body);
                if let Some(due) = due.with_context(|| subject(position))? {
                    latencies.end_to_end.record(
                        &due,
                        header.record_count() as u32,
                        now_ns,
                        &window,
                    );
                }
                bytes += if position < end {
                    header.size() as u64
                } else {
                    0
                };
                position = header.last_offset().saturating_add(1);
            }
            if position != first {
                records += (position.min(end) - first.min(end)) as u64;
                group.positions[partition].store(position, Relaxed);
                session.moved.push(partition);
            }
            Ok(())
        })?;
        (session.id, session.epoch) = match answer {
            // A broker may refuse a session, or evict one. The next fetch then asks for another.
            Ok(0) | Err(ResponseError::FetchSessionIdNotFound) => (0, 0),
            Ok(id) if is_refused => (id, 0),
            Ok(id) => (id, session.epoch.checked_add(1).unwrap_or(1)),
            Err(error) if run.load.retry && error.is_retriable() => {
                is_refused = true;
                (0, 0)
            }
            Err(error) => bail!("fetching: {error}"),
        };
        if is_refused {
            self.lines.back_off(lane, now_ns);
        }
        if let (Some(sent_ns), None) = (sent_ns, &run.sent) {
            latencies
                .fetch
                .record(&Due::Together(sent_ns), 1, now_ns, &window);
        }
        run.counters.fetch_requests.fetch_add(1, SeqCst);
        run.counters.consumed_bytes.fetch_add(bytes, SeqCst);
        group.consumed.fetch_add(records, SeqCst);
        if group.is_done() {
            run.conductor.unpark();
        }
        Ok(())
    }
}
