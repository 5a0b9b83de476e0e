//! Administrators. The checker learns from the store what came of their requests.

use std::rc::Rc;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::alter_partition_reassignments_request::{
    ReassignablePartition, ReassignableTopic,
};
use kafka_protocol::messages::create_partitions_request::CreatePartitionsTopic;
use kafka_protocol::messages::create_topics_request::{CreatableTopic, CreatableTopicConfig};
use kafka_protocol::messages::delete_records_request::{
    DeleteRecordsPartition, DeleteRecordsTopic,
};
use kafka_protocol::messages::delete_topics_request::DeleteTopicState;
use kafka_protocol::messages::{
    self, AlterPartitionReassignmentsRequest, CreatePartitionsRequest, CreateTopicsRequest,
    DeleteRecordsRequest, DeleteTopicsRequest, ElectLeadersRequest,
};
use kafka_protocol::protocol::Request;

use super::{Clients, Connection};
use crate::client::topic_name;
use crate::metadata::{BrokerId, Topic};
use crate::sim::check::History;

const TIMEOUT_MS: i32 = 30_000;

impl Clients {
    /// Tries until the topic is there. Too few brokers may be up for a while.
    pub(super) async fn create(self: Rc<Self>, name: String) {
        let settings = self.load.topic_settings.iter().map(|(key, value)| {
            CreatableTopicConfig::default()
                .with_name((*key).into())
                .with_value(Some(value.clone().into()))
        });
        let topic = CreatableTopic::default()
            .with_name(topic_name(&name))
            .with_num_partitions(self.load.partitions)
            .with_replication_factor(-1)
            .with_configs(settings.collect());
        let request = CreateTopicsRequest::default()
            .with_topics(vec![topic])
            .with_timeout_ms(TIMEOUT_MS);
        let code = |answer: messages::CreateTopicsResponse| answer.topics[0].error_code;
        (self.insist(7, &request, code, ResponseError::TopicAlreadyExists)).await;
    }

    pub fn recreate(self: &Rc<Self>, topic: &Topic) {
        tracing::warn!("ADMIN deletes and creates {}", topic.name);
        self.deletions.borrow_mut().insert(topic.id);
        let request = DeleteTopicsRequest::default()
            .with_topics(vec![DeleteTopicState::default().with_topic_id(topic.id.0)])
            .with_timeout_ms(TIMEOUT_MS);
        let (clients, name) = (self.clone(), topic.name.to_string());
        self.must_finish(format!("recreating {name}"), async move {
            let code = |answer: messages::DeleteTopicsResponse| answer.responses[0].error_code;
            (clients.insist(6, &request, code, ResponseError::UnknownTopicId)).await;
            clients.create(name).await;
        });
    }

    pub fn grow(self: &Rc<Self>, topic: &Topic) {
        tracing::warn!("ADMIN adds a partition to {}", topic.name);
        let topic = CreatePartitionsTopic::default()
            .with_name(topic_name(&topic.name))
            .with_count(topic.partitions.len() as i32 + 1)
            .with_assignments(None);
        let request = CreatePartitionsRequest::default().with_topics(vec![topic]);
        self.try_once(3, request.with_timeout_ms(TIMEOUT_MS));
    }

    /// No `target` cancels.
    pub fn reassign(self: &Rc<Self>, topic: &Topic, index: i32, target: Option<Vec<BrokerId>>) {
        tracing::warn!("ADMIN moves {}-{index} to {target:?}", topic.name);
        let target = target.map(|ids| ids.iter().map(|id| id.0.into()).collect());
        let partition = ReassignablePartition::default()
            .with_partition_index(index)
            .with_replicas(target);
        let topic = ReassignableTopic::default()
            .with_name(topic_name(&topic.name))
            .with_partitions(vec![partition]);
        let request = AlterPartitionReassignmentsRequest::default().with_topics(vec![topic]);
        self.try_once(0, request);
    }

    /// Tries a few times.
    pub fn delete_records(self: &Rc<Self>, history: Rc<History>, offset: i64) {
        tracing::warn!("ADMIN deletes the records of {history} below {offset}");
        let partition = DeleteRecordsPartition::default()
            .with_partition_index(history.id.index)
            .with_offset(offset);
        let topic = DeleteRecordsTopic::default()
            .with_name(topic_name(&history.topic))
            .with_partitions(vec![partition]);
        let timeout = self.load.request_timeout;
        let request = DeleteRecordsRequest::default()
            .with_topics(vec![topic])
            .with_timeout_ms(timeout.as_millis() as i32 / 2);
        let clients = self.clone();
        self.must_finish("deleting records".to_owned(), async move {
            let talk = async |to: &mut Connection| {
                let code = to.call(2, &request).await?.topics[0].partitions[0].error_code;
                // A deposed leader may have a shorter log.
                let expected = [
                    ResponseError::PolicyViolation,
                    ResponseError::OffsetOutOfRange,
                ];
                clients.check("DeleteRecords", code, &expected)
            };
            let mut failures = 0;
            while failures < 3 {
                if let Some(route) = clients.route(history.id)
                    && (clients
                        .with_connection(&mut None, route.leader, timeout, &talk)
                        .await)
                        .is_some()
                {
                    // It asks by name, so a namesake may have answered.
                    if clients.deletions.borrow().is_empty() {
                        history.on_deleted_below(offset);
                    }
                    return;
                }
                clients.back_off(&mut failures).await;
            }
        });
    }

    pub fn elect_preferred_leaders(self: &Rc<Self>) {
        tracing::warn!("ADMIN elects the preferred leaders");
        let request = ElectLeadersRequest::default().with_topic_partitions(None);
        self.try_once(2, request);
    }

    fn try_once<R: Request + 'static>(self: &Rc<Self>, version: i16, request: R) {
        let clients = self.clone();
        self.must_finish("an admin request".to_owned(), async move {
            clients.ask_any(version, &request).await;
        });
    }

    /// Asks until it succeeds, or `done_before` shows that an earlier attempt has.
    async fn insist<R: Request>(
        &self,
        version: i16,
        request: &R,
        code: impl Fn(R::Response) -> i16,
        done_before: ResponseError,
    ) {
        let mut failures = 0;
        loop {
            match self.ask_any(version, request).await.map(&code) {
                Some(code) if code == 0 || code == done_before.code() => return,
                code => tracing::debug!("API {} gets {code:?}", R::KEY),
            }
            self.back_off(&mut failures).await;
        }
    }
}
