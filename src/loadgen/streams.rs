//! One producer's batches to each partition, from their first send to their acknowledgement.
//!
//! Retries keep their order as the Java client's do. Once a batch has failed, its partition sends
//! nothing until all that followed it is answered. The failed batches then go again one at a time,
//! byte for byte, so that the leader knows any that it has already.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use anyhow::{Result, ensure};
use bytes::Bytes;

use super::latency::Due;
use super::plan::{BACKOFF, REQUEST_BYTES_MAX};
use super::routes::Route;
use super::run::nanos;
use crate::records::HEADER_BYTES;

#[derive(Clone)]
pub struct Batch {
    pub partition: usize,
    /// How many records the producer sent to the partition before it.
    pub position: u64,
    pub records: u32,
    pub due: Due,
    pub first_sent_ns: u64,
    pub is_retry: bool,
    pub header: [u8; HEADER_BYTES],
    pub body: Bytes,
}

impl Batch {
    pub fn size(&self) -> usize {
        HEADER_BYTES + self.body.len()
    }
}

#[derive(Clone, Copy, Default)]
struct Stream {
    records_sent: u64,
    /// Zero until the first acknowledgement.
    acknowledged_end: i64,
    acknowledged_ns: u64,
    in_flight: u8,
    /// Where the last batch went.
    route: Route,
}

#[derive(Default)]
struct Failed {
    /// In the order of their positions. Never empty.
    batches: VecDeque<Batch>,
    backoff_end_ns: u64,
}

pub struct Streams {
    /// By partition.
    streams: Vec<Stream>,
    failed: BTreeMap<usize, Failed>,
    retry: bool,
}

impl Streams {
    pub fn new(partitions: usize, retry: bool) -> Self {
        Self {
            streams: vec![Stream::default(); partitions],
            failed: BTreeMap::new(),
            retry,
        }
    }

    /// By partition.
    pub fn records_sent(&self) -> impl ExactSizeIterator<Item = u64> {
        self.streams.iter().map(|stream| stream.records_sent)
    }

    pub fn has_failed(&self) -> bool {
        !self.failed.is_empty()
    }

    /// The lane for a partition's new records, unless they have to wait for older ones.
    pub fn lane(&self, partition: usize, routes: &[Route]) -> Option<usize> {
        let (stream, lane) = (&self.streams[partition], routes[partition].lane);
        // A leader takes any sequence from a producer that it has not met, so a second batch could
        // overtake a first one that failed.
        let may_overtake = || stream.route.lane != lane || stream.acknowledged_end == 0;
        let waits = self.retry
            && (stream.in_flight > 0 && may_overtake() || self.failed.contains_key(&partition));
        (!waits).then_some(lane)
    }

    /// Notes that a new batch is sent, and returns its position.
    pub fn start(&mut self, partition: usize, route: Route, records: u32) -> u64 {
        let stream = &mut self.streams[partition];
        // With acks=0 nothing is ever answered.
        (stream.in_flight, stream.route) = (stream.in_flight.saturating_add(1), route);
        stream.records_sent += u64::from(records);
        stream.records_sent - u64::from(records)
    }

    /// Whether an earlier batch has failed. This one's answer then says nothing of its own.
    pub fn follows_failure(&self, batch: &Batch) -> bool {
        let failed = self.failed.get(&batch.partition);
        failed.is_some_and(|failed| failed.batches[0].position < batch.position)
    }

    /// Returns the time in which the partition had records to write and no acknowledgement.
    pub fn acknowledge(
        &mut self,
        batch: &Batch,
        base_offset: i64,
        now_ns: u64,
    ) -> Result<Range<u64>> {
        let stream = &mut self.streams[batch.partition];
        let end = stream.acknowledged_end;
        ensure!(
            base_offset >= end,
            "a batch was given offset {base_offset}, after one that ended at {end}"
        );
        stream.acknowledged_end = base_offset.saturating_add(batch.records.into());
        stream.in_flight = stream.in_flight.saturating_sub(1);
        let last_ns = std::mem::replace(&mut stream.acknowledged_ns, now_ns);
        Ok(last_ns.max(batch.due.first_ns())..now_ns)
    }

    pub fn fail(&mut self, mut batch: Batch, now_ns: u64) {
        let stream = &mut self.streams[batch.partition];
        stream.in_flight = stream.in_flight.saturating_sub(1);
        batch.is_retry = true;
        let failed = self.failed.entry(batch.partition).or_default();
        failed.backoff_end_ns = now_ns + nanos(BACKOFF);
        let at = failed
            .batches
            .partition_point(|other| other.position < batch.position);
        failed.batches.insert(at, batch);
    }

    /// When the first of a lane's failed batches can go again.
    pub fn next_retry_ns(&self, lane: usize, routes: &[Route]) -> Option<u64> {
        self.retries(lane, routes).map(|(_, at_ns)| at_ns).min()
    }

    /// Takes one request's worth of a lane's failed batches, in the order of their partitions.
    pub fn take_retries(
        &mut self,
        lane: usize,
        routes: &[Route],
        now_ns: u64,
        out: &mut Vec<Batch>,
    ) {
        let ready: Vec<_> = self
            .retries(lane, routes)
            .filter(|(_, at_ns)| *at_ns <= now_ns)
            .collect();
        let mut bytes = 0;
        for (partition, _) in ready {
            let Entry::Occupied(mut failed) = self.failed.entry(partition) else {
                continue;
            };
            bytes += failed.get().batches[0].size();
            if bytes > REQUEST_BYTES_MAX && !out.is_empty() {
                break;
            }
            out.extend(failed.get_mut().batches.pop_front());
            if failed.get().batches.is_empty() {
                failed.remove();
            }
            let stream = &mut self.streams[partition];
            (stream.in_flight, stream.route) = (1, routes[partition]);
        }
    }

    /// A lane's partitions that have only failed batches, each with when it may send. There is no
    /// backoff for a new leader, or after an acknowledgement.
    fn retries(&self, lane: usize, routes: &[Route]) -> impl Iterator<Item = (usize, u64)> {
        self.failed.iter().filter_map(move |(&partition, failed)| {
            let (stream, route) = (&self.streams[partition], routes[partition]);
            let has_news = route != stream.route
                || stream.acknowledged_ns + nanos(BACKOFF) > failed.backoff_end_ns;
            let at_ns = if has_news { 0 } else { failed.backoff_end_ns };
            (route.lane == lane && stream.in_flight == 0).then_some((partition, at_ns))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const OLD: [Route; 1] = [Route { lane: 0, epoch: 1 }];
    const NEW: [Route; 1] = [Route { lane: 1, epoch: 2 }];
    const MS: u64 = 1_000_000;

    /// Sends ten records to the old leader.
    fn send(streams: &mut Streams, now_ns: u64) -> Batch {
        Batch {
            partition: 0,
            position: streams.start(0, OLD[0], 10),
            records: 10,
            due: Due::Together(now_ns),
            first_sent_ns: now_ns,
            is_retry: false,
            header: [0; HEADER_BYTES],
            body: Bytes::new(),
        }
    }

    /// A partition whose first batch was acknowledged at time 1.
    fn started() -> Streams {
        let mut streams = Streams::new(1, true);
        let first = send(&mut streams, 0);
        assert_eq!(streams.lane(0, &OLD), None);
        streams.acknowledge(&first, 0, 1).unwrap();
        streams
    }

    fn retry(streams: &mut Streams, routes: &[Route], now_ns: u64) -> Option<Batch> {
        let mut out = Vec::new();
        streams.take_retries(routes[0].lane, routes, now_ns, &mut out);
        out.pop()
    }

    #[test]
    fn failed_batches_go_again_in_order_and_one_at_a_time() {
        let mut streams = started();
        let [one, two] = [MS, MS].map(|at| send(&mut streams, at));
        assert_eq!(streams.lane(0, &OLD), Some(0));
        streams.fail(one, 2 * MS);
        assert!(streams.follows_failure(&two));
        assert_eq!(
            (streams.lane(0, &OLD), streams.next_retry_ns(0, &OLD)),
            (None, None)
        );
        streams.fail(two, 3 * MS);
        assert_eq!(streams.next_retry_ns(0, &OLD), Some(23 * MS));
        assert!(retry(&mut streams, &OLD, 22 * MS).is_none());

        let one = retry(&mut streams, &OLD, 23 * MS).unwrap();
        assert!(retry(&mut streams, &OLD, 23 * MS).is_none());
        streams.fail(one, 24 * MS);
        let one = retry(&mut streams, &NEW, 25 * MS).unwrap();
        assert_eq!((one.position, streams.follows_failure(&one)), (10, false));
        assert_eq!(streams.acknowledge(&one, 10, 26 * MS).unwrap(), MS..26 * MS);
        assert_eq!(streams.lane(0, &NEW), None);

        let two = retry(&mut streams, &NEW, 26 * MS).unwrap();
        assert_eq!((two.position, streams.lane(0, &NEW)), (20, Some(1)));
        assert_eq!(
            streams.acknowledge(&two, 20, 27 * MS).unwrap(),
            26 * MS..27 * MS
        );
        assert!(!streams.has_failed());
    }

    #[test]
    fn a_new_leader_is_sent_nothing_until_the_old_one_has_answered() {
        let mut streams = started();
        let batch = send(&mut streams, 2);
        assert_eq!(streams.lane(0, &NEW), None);
        streams.acknowledge(&batch, 10, 3).unwrap();
        assert_eq!(streams.lane(0, &NEW), Some(1));
    }

    #[test]
    fn a_leader_that_has_lost_acknowledged_records_is_caught() {
        let mut streams = started();
        let batch = send(&mut streams, 2);
        assert!(streams.acknowledge(&batch, 9, 3).is_err());
    }
}
