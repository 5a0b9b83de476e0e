//! The offset that a place in a log has: an edge, a time, or a distance from the end.

use std::collections::{BTreeMap, BTreeSet};

use kafka_protocol::ResponseError;
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::{BrokerId, ListOffsetsRequest, TopicName};

use super::{Client, ClientError, Metadata, Topic, TopicPartition, check};

pub type Offsets = BTreeMap<TopicPartition, i64>;

/// An end of a log. The values are the timestamps that ListOffsets reserves for them.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Edge {
    Earliest = -2,
    Latest = -1,
}

/// The values are the protocol's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Isolation {
    Uncommitted = 0,
    /// A log ends at its first open transaction.
    Committed = 1,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Position {
    Start,
    End,
    Offset(i64),
    /// So many offsets before the end.
    Last(i64),
    /// The first record at or after this many milliseconds since the Unix epoch.
    Time(i64),
}

impl Client {
    /// The offset at `edge` of every partition, by topic and then partition index, with the
    /// metadata under which every leader answered.
    pub fn list_offsets(
        &mut self,
        names: &[TopicName],
        edge: Edge,
    ) -> Result<(Metadata, Vec<Vec<i64>>), ClientError> {
        self.retry(|client| {
            let metadata = client.metadata(names)?;
            let (found, outcome) =
                client.ask_offsets(&metadata, &|_| true, edge as i64, Isolation::Uncommitted);
            outcome?;
            let of_topic = |topic: &Topic| topic.partitions().map(|key| found[&key]).collect();
            let offsets = metadata.topics.iter().map(of_topic).collect();
            Ok((metadata, offsets))
        })
    }

    /// Asks once, and leaves out the partitions whose leaders do not answer.
    pub fn known_offsets(&mut self, metadata: &Metadata, edge: Edge) -> Offsets {
        (self.ask_offsets(metadata, &|_| true, edge as i64, Isolation::Uncommitted)).0
    }

    /// Where `position` is in each partition. A place outside a log gives its nearer edge.
    pub fn resolve(
        &mut self,
        partitions: &BTreeSet<TopicPartition>,
        position: Position,
        isolation: Isolation,
    ) -> Result<Offsets, ClientError> {
        if partitions.is_empty() {
            return Ok(Offsets::new());
        }
        let mut names = Vec::from_iter(partitions.iter().map(|(name, _)| name.clone()));
        names.dedup();
        self.retry(|client| {
            let metadata = client.partial_metadata(&names)?;
            let mut ask = |timestamp, isolation| {
                let is_wanted = |key: &TopicPartition| partitions.contains(key);
                let (found, outcome) =
                    client.ask_offsets(&metadata, &is_wanted, timestamp, isolation);
                outcome?;
                // This broker has yet to hear of new partitions.
                if found.len() < partitions.len() {
                    check(
                        ResponseError::UnknownTopicOrPartition.code(),
                        "listing offsets",
                        None,
                    )?;
                }
                Ok::<_, ClientError>(found)
            };
            let (start, end) = (Edge::Earliest as i64, Edge::Latest as i64);
            // The end is asked for first, so that a record that comes in between is not skipped.
            let (mut ends, others) = match position {
                Position::Start => return ask(start, isolation),
                Position::End => return ask(end, isolation),
                Position::Offset(_) => (ask(end, Isolation::Uncommitted)?, ask(start, isolation)?),
                Position::Last(_) => (ask(end, isolation)?, ask(start, isolation)?),
                Position::Time(time) => (ask(end, isolation)?, ask(time, isolation)?),
            };
            for (end, other) in ends.values_mut().zip(others.into_values()) {
                *end = match position {
                    Position::Offset(offset) => offset.min(*end).max(other),
                    Position::Last(count) => (*end - count).max(other),
                    _ if other < 0 => *end,
                    _ => other,
                };
            }
            Ok(ends)
        })
    }

    /// Asks each leader once. With what was found comes a failure, unless that is everything.
    fn ask_offsets(
        &mut self,
        metadata: &Metadata,
        is_wanted: &dyn Fn(&TopicPartition) -> bool,
        timestamp: i64,
        isolation: Isolation,
    ) -> (Offsets, Result<(), ClientError>) {
        let (mut found, mut outcome) = (Offsets::new(), Ok(()));
        let subject = |name: &TopicName, index| format!("listing offsets of {}-{index}", name.0);
        for (broker, address) in &metadata.brokers {
            let topics = led_by(metadata, *broker, is_wanted, timestamp);
            if topics.is_empty() {
                continue;
            }
            let request = ListOffsetsRequest::default()
                .with_replica_id(BrokerId(-1))
                .with_isolation_level(isolation as i8)
                .with_topics(topics)
                .with_timeout_ms(self.timeout_ms());
            let topics = match self.call(address, |_| request) {
                Ok(response) => response.topics,
                Err(error) => {
                    outcome = outcome.and(Err(error));
                    continue;
                }
            };
            for topic in topics {
                for partition in topic.partitions {
                    let (index, code) = (partition.partition_index, partition.error_code);
                    if code == 0 {
                        found.insert((topic.name.clone(), index), partition.offset);
                    } else {
                        outcome = outcome.and(check(code, &subject(&topic.name, index), None));
                    }
                }
            }
        }
        let mut wanted = metadata.partitions().filter(is_wanted);
        if let Some((name, index)) = wanted.find(|key| !found.contains_key(key)) {
            let code = ResponseError::LeaderNotAvailable.code();
            outcome = outcome.and(check(code, &subject(&name, index), None));
        }
        (found, outcome)
    }
}

fn led_by(
    metadata: &Metadata,
    broker: i32,
    is_wanted: &dyn Fn(&TopicPartition) -> bool,
    timestamp: i64,
) -> Vec<ListOffsetsTopic> {
    let of_topic = |topic: &Topic| {
        let partitions = (topic.partitions().zip(&topic.leaders))
            .filter(|(key, leader)| leader.broker == broker && is_wanted(key))
            .map(|((_, index), leader)| {
                ListOffsetsPartition::default()
                    .with_partition_index(index)
                    .with_current_leader_epoch(leader.epoch)
                    .with_timestamp(timestamp)
            });
        ListOffsetsTopic::default()
            .with_name(topic.name.clone())
            .with_partitions(partitions.collect())
    };
    let topics = metadata.topics.iter().map(of_topic);
    topics.filter(|t| !t.partitions.is_empty()).collect()
}
