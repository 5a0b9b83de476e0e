//! One member of a group of the consumer protocol, in which the broker assigns.

use std::collections::BTreeSet;
use std::time::Duration;

use kafka_protocol::messages::ConsumerGroupHeartbeatRequest;
use kafka_protocol::messages::consumer_group_heartbeat_request::TopicPartitions;
use kafka_protocol::protocol::StrBytes;
use uuid::Uuid;

use super::group::Session;
use super::{Client, ClientError, Topic, check};

const JOINING_EPOCH: i32 = 0;
const LEAVING_EPOCH: i32 = -1;

/// It subscribes to one topic.
pub struct ConsumerMember {
    client: Client,
    session: Session,
    topic: Topic,
    owned: BTreeSet<i32>,
    /// Whether the coordinator has yet to hear of `owned`.
    is_unreported: bool,
}

impl ConsumerMember {
    pub fn new(client: Client, group: &str, topic: &Topic) -> Self {
        let mut session = Session::new(group);
        session.member_id = StrBytes::from_string(Uuid::new_v4().to_string());
        session.generation = JOINING_EPOCH;
        Self {
            client,
            session,
            topic: topic.clone(),
            owned: BTreeSet::new(),
            is_unreported: true,
        }
    }

    /// Returns once the coordinator is found and answers.
    pub fn connect(&mut self) -> Result<(), ClientError> {
        self.session.committed(&mut self.client).map(drop)
    }

    pub fn owned(&self) -> &BTreeSet<i32> {
        &self.owned
    }

    /// The first one joins. Returns the wait before the next: none after a new assignment, which
    /// the next one acknowledges.
    pub fn heartbeat(&mut self) -> Result<Duration, ClientError> {
        let mut request = ConsumerGroupHeartbeatRequest::default()
            .with_group_id(self.session.group.clone())
            .with_member_id(self.session.member_id.clone())
            .with_member_epoch(self.session.generation);
        if self.session.generation == JOINING_EPOCH {
            request.rebalance_timeout_ms = self.client.timeout_ms();
            request.subscribed_topic_names = Some(vec![self.topic.name.clone()]);
        }
        if self.is_unreported {
            let owned = TopicPartitions::default()
                .with_topic_id(self.topic.id)
                .with_partitions(self.owned.iter().copied().collect());
            request.topic_partitions =
                Some(Vec::from_iter((!self.owned.is_empty()).then_some(owned)));
        }
        let response = self.session.run(&mut self.client, |session, client, at| {
            let mut response = client.call(at, |_| request.clone())?;
            let message = response.error_message.take();
            check(response.error_code, &session.subject, message)?;
            Ok(response)
        })?;
        self.session.generation = response.member_epoch;
        self.is_unreported = false;
        if let Some(assignment) = response.assignment {
            let topics = assignment.topic_partitions.into_iter();
            let assigned = topics.flat_map(|topic| topic.partitions).collect();
            self.is_unreported = self.owned != assigned;
            self.owned = assigned;
        }
        if self.is_unreported {
            return Ok(Duration::ZERO);
        }
        let interval_ms = response.heartbeat_interval_ms.max(0);
        Ok(Duration::from_millis(interval_ms as u64))
    }

    pub fn leave(mut self) -> Result<(), ClientError> {
        self.session.generation = LEAVING_EPOCH;
        self.heartbeat().map(drop)
    }
}
