//! Where things are: brokers and partition leaders.

use std::collections::BTreeMap;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::metadata_response::MetadataResponseTopic;
use kafka_protocol::messages::{MetadataRequest, MetadataResponse, TopicName};
use rustc_hash::FxHashMap;
use uuid::Uuid;

use super::{Client, ClientError, TopicPartition, check};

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

impl Metadata {
    /// Leaves out the topics that the response has an error for.
    pub fn of(response: &MetadataResponse) -> Self {
        let topic =
            |answer: &MetadataResponseTopic| describe(answer.name.as_ref()?, Some(answer)).ok();
        Self {
            brokers: brokers(response),
            controller: response.controller_id.0,
            topics: response.topics.iter().filter_map(topic).collect(),
        }
    }

    pub fn partitions(&self) -> impl Iterator<Item = TopicPartition> {
        self.topics.iter().flat_map(Topic::partitions)
    }

    /// With its address, if the partition has one.
    pub(super) fn leader(&self, topic: &TopicName, index: i32) -> Option<(Leader, &str)> {
        let topic = self.topics.iter().find(|it| it.name == *topic)?;
        let leader = topic.leaders.get(index as usize)?;
        Some((*leader, self.brokers.get(&leader.broker)?))
    }
}

impl Topic {
    pub fn partitions(&self) -> impl Iterator<Item = TopicPartition> {
        (0..self.leaders.len() as i32).map(|index| (self.name.clone(), index))
    }
}

fn brokers(response: &MetadataResponse) -> BTreeMap<i32, String> {
    let brokers = response.brokers.iter();
    brokers
        .map(|broker| (broker.node_id.0, address(&broker.host, broker.port)))
        .collect()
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
        let response = self.overview(Some(names))?;
        let answers: FxHashMap<_, _> = (response.topics.iter())
            .filter_map(|topic| Some((topic.name.as_ref()?, topic)))
            .collect();
        let topics = names
            .iter()
            .map(|name| describe(name, answers.get(name).copied()))
            .collect::<Result<_, _>>()?;
        Ok(Metadata {
            brokers: brokers(&response),
            controller: response.controller_id.0,
            topics,
        })
    }

    /// Brings `metadata` up to date, or has the next attempt ask another broker.
    pub(super) fn refresh(&mut self, metadata: &mut Metadata) -> Result<(), ClientError> {
        let names = Vec::from_iter(metadata.topics.iter().map(|topic| topic.name.clone()));
        let fresh = self.partial_metadata(&names);
        let fresh = fresh.inspect_err(|_| self.turn_to_next_broker())?;
        let mut pairs = metadata.topics.iter().zip(&fresh.topics);
        if let Some((old, _)) = pairs.find(|(old, new)| old.id != new.id) {
            return Err(ClientError::Protocol(format!(
                "topic {} was deleted, and another has its name",
                old.name.0
            )));
        }
        *metadata = fresh;
        Ok(())
    }

    /// All that a broker says of the cluster and of these topics, or of every topic. Asks once.
    pub fn overview(
        &mut self,
        names: Option<&[TopicName]>,
    ) -> Result<MetadataResponse, ClientError> {
        let seed = self.any_broker()?;
        let response = self.call(&seed, |_| {
            let topic =
                |name: &TopicName| MetadataRequestTopic::default().with_name(Some(name.clone()));
            MetadataRequest::default()
                .with_topics(names.map(|names| names.iter().map(topic).collect()))
                .with_allow_auto_topic_creation(false)
        })?;
        check(response.error_code, "reading metadata", None)?;
        for address in brokers(&response).into_values() {
            if !self.seeds.contains(&address) {
                self.seeds.push(address);
            }
        }
        Ok(response)
    }
}

fn describe(
    name: &TopicName,
    answer: Option<&MetadataResponseTopic>,
) -> Result<Topic, ClientError> {
    let subject = format!("topic {}", name.0);
    let incomplete = || ClientError::Protocol(format!("the metadata of {subject} is incomplete"));
    let answer = answer.ok_or_else(incomplete)?;
    check(answer.error_code, &subject, None)?;
    if answer.partitions.is_empty() {
        return Err(incomplete());
    }
    let mut partitions = Vec::from_iter(&answer.partitions);
    partitions.sort_by_key(|p| p.partition_index);
    let mut leaders = Vec::new();
    for (index, partition) in (0..).zip(partitions) {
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
