//! Where an earlier leader's records end, which shows a truncation even after the log has grown again.

use kafka_protocol::messages::offset_for_leader_epoch_request::{
    OffsetForLeaderPartition, OffsetForLeaderTopic,
};
use kafka_protocol::messages::{BrokerId, OffsetForLeaderEpochRequest, TopicName};

use super::{Client, ClientError, Edge, Topic, check};

impl Client {
    /// `epochs` and the ends go by partition index. Where the leader is still in that epoch, or
    /// cannot say, the end is the log's.
    pub fn epoch_ends(
        &mut self,
        name: &TopicName,
        epochs: &[i32],
    ) -> Result<(Topic, Vec<i64>), ClientError> {
        let subject = format!("reading the leader epochs of topic {}", name.0);
        self.retry(|client| {
            let (mut metadata, mut ends) =
                client.list_offsets(std::slice::from_ref(name), Edge::Latest)?;
            let (topic, mut ends) = (metadata.topics.remove(0), ends.remove(0));
            for (broker, address) in &metadata.brokers {
                let partitions = ((0..).zip(&topic.leaders).zip(epochs))
                    .filter(|((_, leader), epoch)| {
                        leader.broker == *broker && leader.epoch > **epoch
                    })
                    .map(|((index, leader), epoch)| {
                        OffsetForLeaderPartition::default()
                            .with_partition(index)
                            .with_current_leader_epoch(leader.epoch)
                            .with_leader_epoch(*epoch)
                    });
                let asked = OffsetForLeaderTopic::default()
                    .with_topic(name.clone())
                    .with_partitions(partitions.collect());
                if asked.partitions.is_empty() {
                    continue;
                }
                let request = OffsetForLeaderEpochRequest::default()
                    .with_replica_id(BrokerId(-1))
                    .with_topics(vec![asked]);
                let topics = client.call(address, |_| request)?.topics;
                for answer in topics.iter().flat_map(|it| &it.partitions) {
                    check(answer.error_code, &subject, None)?;
                    let end = ends.get_mut(answer.partition as usize);
                    if let Some(end) = end.filter(|_| answer.end_offset >= 0) {
                        *end = answer.end_offset;
                    }
                }
            }
            Ok((topic, ends))
        })
    }
}
