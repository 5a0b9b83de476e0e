//! Writing and reading encoded batches, a request at a time.

use std::collections::BTreeMap;

use bytes::Bytes;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::{FetchRequest, ProduceRequest};

use super::{Client, ClientError, Metadata, Topic, check};

/// The last version of Produce and of Fetch that names topics.
pub(super) const NAMED_VERSION_MAX: i16 = 12;

impl Client {
    /// Appends `batch` to every partition of `topics`, with acks=all. It is never sent twice.
    pub fn produce_to_all(
        &mut self,
        metadata: &Metadata,
        topics: &[Topic],
        batch: &Bytes,
    ) -> Result<(), ClientError> {
        let mut by_leader = BTreeMap::<i32, BTreeMap<_, Vec<_>>>::new();
        for topic in topics {
            for (index, leader) in (0..).zip(&topic.leaders) {
                let partition = PartitionProduceData::default()
                    .with_index(index)
                    .with_records(Some(batch.clone()));
                let led = by_leader.entry(leader.broker).or_default();
                led.entry(&topic.name).or_default().push(partition);
            }
        }
        for (leader, led) in by_leader {
            let topics = led.into_iter().map(|(name, partitions)| {
                TopicProduceData::default()
                    .with_name(name.clone())
                    .with_partition_data(partitions)
            });
            let request = ProduceRequest::default()
                .with_acks(-1)
                .with_timeout_ms(self.timeout_ms())
                .with_topic_data(topics.collect());
            let address = &metadata.brokers[&leader];
            let response = self.call_up_to(address, NAMED_VERSION_MAX, |_| request)?;
            for topic in response.responses {
                let subject = format!("producing to topic {}", topic.name.0);
                for partition in topic.partition_responses {
                    check(partition.error_code, &subject, partition.error_message)?;
                }
            }
        }
        Ok(())
    }

    /// Batches of the first topic's first partition from `offset` on: at least one, if there is
    /// one, and the last may be cut short.
    pub fn fetch_first(
        &mut self,
        metadata: &Metadata,
        offset: i64,
        bytes_max: i32,
    ) -> Result<Bytes, ClientError> {
        let topic = &metadata.topics[0];
        let partition = FetchPartition::default()
            .with_fetch_offset(offset)
            .with_partition_max_bytes(bytes_max);
        let request = FetchRequest::default()
            .with_max_bytes(bytes_max)
            .with_topics(vec![
                FetchTopic::default()
                    .with_topic(topic.name.clone())
                    .with_partitions(vec![partition]),
            ]);
        let address = &metadata.brokers[&topic.leaders[0].broker];
        let response = self.call_up_to(address, NAMED_VERSION_MAX, |_| request)?;
        let subject = format!("fetching from topic {}", topic.name.0);
        check(response.error_code, &subject, None)?;
        let mut partitions = response.responses.into_iter().flat_map(|t| t.partitions);
        let partition = partitions.next().ok_or_else(|| {
            ClientError::Protocol("a Fetch response leaves out a partition".to_owned())
        })?;
        check(partition.error_code, &subject, None)?;
        Ok(partition.records.unwrap_or_default())
    }
}
