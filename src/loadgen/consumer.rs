//! One consumer's connection to one broker: a fetch session, with one fetch in flight.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use anyhow::{Context, Result, bail};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::FetchRequest;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::protocol::Encodable;
use mio::event::Event;

use super::checker::Checker;
use super::latency::{Due, Latencies};
use super::link::Link;
use super::pacer::due_ns;
use super::run::Run;
use super::wire;
use crate::records::batches;

// The Java consumer's defaults.
const WAIT_MS_MAX: i32 = 500;
const RESPONSE_BYTES: i32 = 50 << 20;
const PARTITION_BYTES: i32 = 1 << 20;

pub struct Consumer {
    group: usize,
    link: Link,
    partitions: Vec<usize>,
    /// The partitions whose positions have moved since the last request.
    moved: Vec<usize>,
    checker: Checker,
    /// Zero if the broker keeps no session for this connection.
    session_id: i32,
    session_epoch: i32,
    /// When the fetch in flight was sent.
    sent_ns: Option<u64>,
}

impl Consumer {
    pub fn new(group: usize, link: Link, partitions: Vec<usize>) -> Self {
        Self {
            group,
            link,
            partitions,
            moved: Vec::new(),
            checker: Checker::default(),
            session_id: 0,
            session_epoch: 0,
            sent_ns: None,
        }
    }

    /// Sends a fetch if one is wanted. Returns when to try again, if the group is ahead of its rate.
    pub fn send(&mut self, run: &Run) -> Result<Option<u64>> {
        let group = &run.groups[self.group];
        if self.sent_ns.is_some() || group.is_done() {
            return Ok(None);
        }
        let now_ns = run.now_ns();
        if let (Some(rate), None) = (run.load.rate, &run.load.producing) {
            let ready_ns = due_ns(group.consumed.load(SeqCst), rate);
            if ready_ns > now_ns {
                return Ok(Some(ready_ns));
            }
        }
        let request = self.request(run);
        self.link
            .queue::<FetchRequest, _>(|frame, version| request.encode(&mut frame.bytes, version))?;
        self.sent_ns = Some(now_ns);
        self.link.flush().context("fetching")?;
        Ok(None)
    }

    fn request(&mut self, run: &Run) -> FetchRequest {
        let (layout, positions) = (&run.logs.layout, &run.groups[self.group].positions);
        let listed = if self.session_id == 0 {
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
            let (topic, index) = layout.locate(*partition);
            FetchPartition::default()
                .with_partition(index)
                .with_current_leader_epoch(topic.leaders[index as usize].epoch)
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
            .with_session_id(self.session_id)
            .with_session_epoch(self.session_epoch)
            .with_topics(topics)
    }

    pub fn on_event(&mut self, event: &Event, run: &Run, latencies: &mut Latencies) -> Result<()> {
        let filled = self.link.fill(event);
        self.read_response(run, latencies)?;
        filled.and_then(|()| self.link.flush()).context("fetching")
    }

    pub fn check_waits(&self, run: &Run, now_ns: u64) -> Result<()> {
        self.sent_ns
            .map_or(Ok(()), |sent_ns| run.check_wait("Fetch", sent_ns, now_ns))
    }

    fn read_response(&mut self, run: &Run, latencies: &mut Latencies) -> Result<()> {
        let version = self.link.version;
        let Some(response) = self.link.response()? else {
            return Ok(());
        };
        let (now_ns, window) = (run.now_ns(), run.window());
        let (layout, group) = (&run.logs.layout, &run.groups[self.group]);
        let (mut records, mut bytes) = (0, 0);
        let session = wire::decode_fetch(response, version, layout, |partition, outcome| {
            let first = group.positions[partition].load(Relaxed);
            let end = run.logs.ends[partition];
            let subject = |at| format!("reading {} at offset {at}", layout.describe(partition));
            let mut position = first;
            for batch in batches(outcome.with_context(|| subject(first))?) {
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
                self.moved.push(partition);
            }
            Ok(())
        })?;
        (self.session_id, self.session_epoch) = match session {
            // A broker may refuse a session, or evict one. The next fetch then asks for another.
            Ok(0) | Err(ResponseError::FetchSessionIdNotFound) => (0, 0),
            Ok(id) => (id, self.session_epoch.checked_add(1).unwrap_or(1)),
            Err(error) => bail!("fetching: {error}"),
        };
        if let (Some(sent_ns), None) = (self.sent_ns.take(), &run.sent) {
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
