//! Pipelined idempotent producers that remember what they sent and what was acknowledged, across crashes.
//!
//! Each producer is the only writer of its topic, so a record's sequence number is also its offset, and its
//! content follows from its place. Any loss, duplicate or reordering then shows as a wrong record.

use std::collections::VecDeque;
use std::io;
use std::net::SocketAddr;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::thread;

use kafka_protocol::messages::ProduceRequest;

use super::batch::{Batch, Record, assert_same_records};
use super::broker::Broker;
use super::client::{Client, newest};
use super::requests::{self, LATEST, Topic};
use super::{KIB, wait_until};

/// As many as a broker remembers batches for, and as real clients send.
const REQUESTS_IN_FLIGHT: usize = 5;
const PARTITIONS_PER_REQUEST: usize = 50;
/// Every so many requests, one of the first few partitions gets a batch too large for the journal.
const LARGE_EVERY: u32 = 3;
const LARGE_PARTITIONS: usize = 4;
const LARGE_VALUE_BYTES: usize = 150 * KIB;

/// One request: the offsets that it adds to each partition.
type Step = Vec<(usize, Range<i64>)>;

struct Producer {
    topic: Topic,
    id: i64,
    random: fastrand::Rng,
    /// By partition, the value size of every record sent.
    sent: Vec<Vec<usize>>,
    /// By partition, the offset below which everything was acknowledged.
    acknowledged: Vec<i64>,
    in_flight: VecDeque<Step>,
}

impl Producer {
    fn records(&self, partition: usize, offsets: Range<i64>) -> Vec<Record> {
        let record = |offset| Record {
            key: Some(format!("{}-{partition}@{offset}", self.topic.name).into()),
            ..Record::numbered(offset, self.sent[partition][offset as usize])
        };
        offsets.map(record).collect()
    }

    fn plan(&mut self) -> Step {
        let partitions = self.sent.len();
        let mut chosen = self
            .random
            .choose_multiple(0..partitions, PARTITIONS_PER_REQUEST);
        let large =
            (self.random.u32(..LARGE_EVERY) == 0).then(|| self.random.usize(..LARGE_PARTITIONS));
        chosen.extend(large.filter(|partition| !chosen.contains(partition)));
        let extend = |partition: usize| {
            let (count, value_bytes) = match large == Some(partition) {
                true => (4, LARGE_VALUE_BYTES),
                false => (self.random.usize(1..4), self.random.usize(..2 * KIB)),
            };
            let sizes = &mut self.sent[partition];
            let start = sizes.len();
            sizes.resize(start + count, value_bytes);
            (partition, start as i64..sizes.len() as i64)
        };
        chosen.into_iter().map(extend).collect()
    }

    fn send(&self, client: &mut Client, step: &Step) -> io::Result<()> {
        let batches = step.iter().map(|(partition, offsets)| {
            let batch = Batch::of(&self.records(*partition, offsets.clone()));
            (
                *partition as i32,
                batch.by(self.id, 0, offsets.start as i32).encode(),
            )
        });
        client.try_send(
            newest::<ProduceRequest>(),
            &requests::produce(&self.topic, batches),
        )
    }

    fn receive(&mut self, client: &mut Client) -> io::Result<()> {
        let answers = client
            .try_receive::<ProduceRequest>()?
            .responses
            .remove(0)
            .partition_responses;
        for (partition, offsets) in &self.in_flight[0] {
            let answer = answers
                .iter()
                .find(|answer| answer.index == *partition as i32)
                .unwrap();
            if answer.error_code != 0 {
                return Err(io::Error::other(format!("offsets {offsets:?}: {answer:?}")));
            }
            assert_eq!(
                answer.base_offset, offsets.start,
                "{}-{partition}",
                self.topic.name
            );
            self.acknowledged[*partition] = offsets.end;
        }
        self.in_flight.pop_front();
        Ok(())
    }

    /// Sends again whatever was not acknowledged, then new requests for as long as `more` says.
    fn run(&mut self, address: SocketAddr, mut more: impl FnMut() -> bool) -> io::Result<()> {
        let mut client = Client::try_connect(address)?;
        self.in_flight
            .iter()
            .try_for_each(|step| self.send(&mut client, step))?;
        while more() {
            if self.in_flight.len() == REQUESTS_IN_FLIGHT {
                self.receive(&mut client)?;
            }
            let step = self.plan();
            self.in_flight.push_back(step);
            self.send(&mut client, self.in_flight.back().unwrap())?;
        }
        while !self.in_flight.is_empty() {
            self.receive(&mut client)?;
        }
        Ok(())
    }
}

pub struct Load {
    producers: Vec<Producer>,
}

impl Load {
    /// Creates the topics `load0`, `load1` and so on, each with a producer of its own.
    pub fn new(broker: &Broker, topics: u64, partitions: usize, settings: &[&str]) -> Load {
        let mut client = broker.client();
        let producer = |number| Producer {
            topic: client.create_topic(&format!("load{number}"), partitions as i32, settings),
            id: client.producer_id(),
            random: fastrand::Rng::with_seed(number),
            sent: vec![Vec::new(); partitions],
            acknowledged: vec![0; partitions],
            in_flight: VecDeque::new(),
        };
        Load {
            producers: (0..topics).map(producer).collect(),
        }
    }

    /// Has each producer retry what is open and send this many new requests, all of which must be acknowledged.
    pub fn run(&mut self, broker: &Broker, requests: usize) {
        for producer in &mut self.producers {
            let mut left = 0..requests;
            producer
                .run(broker.address(), || left.next().is_some())
                .unwrap();
        }
    }

    /// Produces at full speed, and calls `fault` in the thick of it, after about this many requests.
    pub fn run_into(
        &mut self,
        broker: &mut Broker,
        requests: usize,
        fault: impl FnOnce(&mut Broker),
    ) {
        let (address, sent, faulted) = (
            broker.address(),
            AtomicUsize::new(0),
            AtomicBool::new(false),
        );
        // The ceiling ends the producers if the fault never comes.
        let more = || sent.fetch_add(1, SeqCst) < requests + 2000;
        thread::scope(|scope| {
            let start = |producer| {
                scope.spawn(|| {
                    let result = Producer::run(producer, address, more);
                    assert!(
                        result.is_ok() || faulted.load(SeqCst),
                        "before the fault: {result:?}"
                    );
                })
            };
            let threads: Vec<_> = self.producers.iter_mut().map(start).collect();
            wait_until("the load to build up", || {
                sent.load(SeqCst) >= requests || threads.iter().any(|thread| thread.is_finished())
            });
            faulted.store(true, SeqCst);
            fault(broker);
        });
    }

    pub fn unacknowledged_requests(&self) -> usize {
        self.producers
            .iter()
            .map(|producer| producer.in_flight.len())
            .sum()
    }

    pub fn records_sent(&self) -> usize {
        self.producers
            .iter()
            .flat_map(|producer| &producer.sent)
            .map(Vec::len)
            .sum()
    }

    /// Every log reaches at least as far as was acknowledged.
    pub fn assert_none_lost(&self, broker: &Broker) {
        let mut client = broker.client();
        for producer in &self.producers {
            let topic = client.topic(&producer.topic.name);
            let request =
                requests::list_offsets(&topic, (0..topic.partitions).map(|index| (index, LATEST)));
            for end in &client.call(&request).topics[0].partitions {
                let acknowledged = producer.acknowledged[end.partition_index as usize];
                assert!(
                    end.offset >= acknowledged,
                    "{}: {acknowledged} acknowledged, but {end:?}",
                    topic.name
                );
            }
        }
    }

    /// Every log holds the first records that were sent to it, in order and nothing else. Returns their number.
    pub fn assert_clean_prefixes(&self, broker: &Broker) -> usize {
        let mut client = broker.client();
        let mut total = 0;
        for producer in &self.producers {
            for (partition, sent) in producer.sent.iter().enumerate() {
                let found = client.records(&producer.topic, partition as i32);
                let expected = producer.records(partition, 0..found.len().min(sent.len()) as i64);
                assert_same_records(
                    &found,
                    &expected,
                    &format!("{}-{partition}", producer.topic.name),
                );
                total += found.len();
            }
        }
        total
    }
}
