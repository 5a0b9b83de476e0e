//! An idempotent producer that writes the same records to every partition of a topic, one request at a time.

use kafka_protocol::error::ParseResponseErrorCode;

use crate::support::batch::{Batch, Record, numbered};
use crate::support::cluster::Cluster;
use crate::support::requests::{self, Topic};
use crate::support::wait_to_see;

/// It is its topic's only writer, so a record's sequence number is also its offset.
pub struct Writer {
    pub topic: Topic,
    pub id: i64,
    pub sent: Vec<Record>,
    pub last: Option<Batch>,
}

impl Writer {
    pub fn new(cluster: &Cluster, topic: Topic) -> Writer {
        Writer {
            topic,
            id: cluster.client().producer_id(),
            sent: Vec::new(),
            last: None,
        }
    }

    /// To a new topic with these replicas for each partition.
    pub fn to(cluster: &Cluster, name: &str, replicas: &[&[i32]], settings: &[&str]) -> Writer {
        Writer::new(cluster, cluster.create_topic(name, replicas, settings))
    }

    pub fn end(&self) -> i64 {
        self.sent.len() as i64
    }

    /// The next batch, which counts as sent.
    pub fn next(&mut self, count: i64, value_bytes: usize) -> Batch {
        let start = self.end();
        let records = numbered(start..start + count, value_bytes);
        let batch = Batch::of(&records).by(self.id, 0, start as i32);
        self.sent.extend(records);
        self.last.insert(batch).clone()
    }

    /// Batches of ten records, with acks=all.
    #[track_caller]
    pub fn write(&mut self, cluster: &Cluster, batches: usize, value_bytes: usize) {
        for _ in 0..batches {
            self.next(10, value_bytes);
            self.send_last(cluster);
        }
    }

    /// Retries as a client would. However often a batch is sent, it must be acknowledged at its own offset.
    #[track_caller]
    pub fn send_last(&self, cluster: &Cluster) {
        let batch = self.last.as_ref().unwrap();
        for partition in 0..self.topic.partitions {
            let answer = wait_to_see(
                "a write to be acknowledged",
                || (cluster.leader(&self.topic, partition)).produce(&self.topic, partition, batch),
                |answer| {
                    !answer
                        .error_code
                        .err()
                        .is_some_and(|one| one.is_retriable())
                },
            );
            assert_eq!(
                (answer.error_code, answer.base_offset),
                (0, batch.base_sequence.into()),
                "{}: {answer:?}",
                self.topic.name
            );
        }
    }

    /// Every leader serves what was sent, and nothing else.
    #[track_caller]
    pub fn assert_kept(&self, cluster: &Cluster) {
        for partition in 0..self.topic.partitions {
            cluster.assert_records(&self.topic, partition, &self.sent);
        }
    }
}

/// Sends a batch to partition 0 with acks=1, and returns its offset.
#[track_caller]
pub fn write_to_leader_alone(cluster: &Cluster, topic: &Topic, batch: &Batch) -> i64 {
    let request = requests::produce(topic, [(0, batch.encode())]).with_acks(1);
    let answer = cluster.leader(topic, 0).call(&request);
    let answer = &answer.responses[0].partition_responses[0];
    assert_eq!(answer.error_code, 0, "{answer:?}");
    answer.base_offset
}
