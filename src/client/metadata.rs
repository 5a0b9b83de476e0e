//! Where things are: brokers, partition leaders, and the offsets at either edge of each log.

use std::collections::BTreeMap;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::metadata_response::MetadataResponseTopic;
use kafka_protocol::messages::{BrokerId, ListOffsetsRequest, MetadataRequest, TopicName};
use rustc_hash::FxHashMap;
use uuid::Uuid;

use super::{Client, ClientError, check};

#[derive(Clone)]
pub struct Metadata {
    /// `HOST:PORT` by broker id.
    pub brokers: BTreeMap<i32, String>,
    pub controller: i32,
    /// In the order asked for.
    pub topics: Vec<Topic>,
}

#[derive(Clone)]
pub struct Topic {
    pub name: TopicName,
    /// Nil on a broker that predates topic ids.
    pub id: Uuid,
    /// By partition index.
    pub leaders: Vec<Leader>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Leader {
    pub broker: i32,
    pub epoch: i32,
}

/// An end of a log. The values are the timestamps that ListOffsets reserves for them.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Edge {
    Earliest = -2,
    Latest = -1,
}

pub(super) fn address(host: &str, port: i32) -> String {
    if host.contains(':') {
        format!("[{host}]:{port}")
    } else {
        format!("{host}:{port}")
    }
}

impl Client {
    /// Asks once. Every leader is one of the brokers: a missing one is a retriable error.
    pub fn metadata(&mut self, names: &[TopicName]) -> Result<Metadata, ClientError> {
        let metadata = self.partial_metadata(names)?;
        for topic in &metadata.topics {
            if !topic
                .leaders
                .iter()
                .all(|leader| metadata.brokers.contains_key(&leader.broker))
            {
                let subject = format!("topic {}", topic.name.0);
                check(ResponseError::LeaderNotAvailable.code(), &subject, None)?;
            }
        }
        Ok(metadata)
    }

    /// Asks once, and never creates a topic. A missing topic is a retriable error, and a partition
    /// with no leader names none of the brokers.
    pub fn partial_metadata(&mut self, names: &[TopicName]) -> Result<Metadata, ClientError> {
        let seed = self.any_broker()?;
        let response = self.call(&seed, |_| {
            let topic =
                |name: &TopicName| MetadataRequestTopic::default().with_name(Some(name.clone()));
            MetadataRequest::default()
                .with_topics(Some(names.iter().map(topic).collect()))
                .with_allow_auto_topic_creation(false)
        })?;
        check(response.error_code, "reading metadata", None)?;
        let brokers: BTreeMap<_, _> = response
            .brokers
            .iter()
            .map(|broker| (broker.node_id.0, address(&broker.host, broker.port)))
            .collect();
        for address in brokers.values() {
            if !self.seeds.contains(address) {
                self.seeds.push(address.clone());
            }
        }
        let mut answers: FxHashMap<_, _> = response
            .topics
            .into_iter()
            .filter_map(|topic| Some((topic.name.clone()?, topic)))
            .collect();
        let topics = names
            .iter()
            .map(|name| describe(name, answers.remove(name)))
            .collect::<Result<_, _>>()?;
        Ok(Metadata {
            brokers,
            controller: response.controller_id.0,
            topics,
        })
    }

    /// The offset at `edge` of every partition, by topic and then partition index, with the
    /// metadata under which every leader answered.
    pub fn list_offsets(
        &mut self,
        names: &[TopicName],
        edge: Edge,
    ) -> Result<(Metadata, Vec<Vec<i64>>), ClientError> {
        self.retry(|client| {
            let metadata = client.metadata(names)?;
            let mut found = FxHashMap::default();
            for (broker, address) in &metadata.brokers {
                let topics = led_by(&metadata, *broker, edge);
                if topics.is_empty() {
                    continue;
                }
                let request = ListOffsetsRequest::default()
                    .with_replica_id(BrokerId(-1))
                    .with_topics(topics)
                    .with_timeout_ms(client.timeout_ms());
                for topic in client.call(address, |_| request)?.topics {
                    let subject = format!("listing offsets of topic {}", topic.name.0);
                    for partition in topic.partitions {
                        check(partition.error_code, &subject, None)?;
                        let index = partition.partition_index as usize;
                        found.insert((topic.name.clone(), index), partition.offset);
                    }
                }
            }
            let of_topic = |topic: &Topic| {
                (0..topic.leaders.len())
                    .map(|index| found.get(&(topic.name.clone(), index)).copied())
                    .collect::<Option<Vec<_>>>()
            };
            let offsets = metadata.topics.iter().map(of_topic).collect::<Option<_>>();
            let offsets = offsets.ok_or_else(|| {
                ClientError::Protocol("a ListOffsets response leaves out a partition".to_owned())
            })?;
            Ok((metadata, offsets))
        })
    }
}

fn describe(name: &TopicName, answer: Option<MetadataResponseTopic>) -> Result<Topic, ClientError> {
    let subject = format!("topic {}", name.0);
    let incomplete = || ClientError::Protocol(format!("the metadata of {subject} is incomplete"));
    let mut answer = answer.ok_or_else(incomplete)?;
    check(answer.error_code, &subject, None)?;
    if answer.partitions.is_empty() {
        return Err(incomplete());
    }
    answer.partitions.sort_by_key(|p| p.partition_index);
    let mut leaders = Vec::new();
    for (index, partition) in (0..).zip(&answer.partitions) {
        if partition.partition_index != index {
            return Err(incomplete());
        }
        leaders.push(Leader {
            broker: partition.leader_id.0,
            epoch: partition.leader_epoch,
        });
    }
    Ok(Topic {
        name: name.clone(),
        id: answer.topic_id,
        leaders,
    })
}

fn led_by(metadata: &Metadata, broker: i32, edge: Edge) -> Vec<ListOffsetsTopic> {
    let of_topic = |topic: &Topic| {
        let partitions = (0..)
            .zip(&topic.leaders)
            .filter(|(_, leader)| leader.broker == broker)
            .map(|(index, leader)| {
                ListOffsetsPartition::default()
                    .with_partition_index(index)
                    .with_current_leader_epoch(leader.epoch)
                    .with_timestamp(edge as i64)
            });
        ListOffsetsTopic::default()
            .with_name(topic.name.clone())
            .with_partitions(partitions.collect())
    };
    let topics = metadata.topics.iter().map(of_topic);
    topics.filter(|t| !t.partitions.is_empty()).collect()
}
