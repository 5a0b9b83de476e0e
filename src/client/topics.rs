//! Creating, altering and deleting topics. Each can be repeated safely, so a lost response is retried.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::create_topics_request::{CreatableTopic, CreatableTopicConfig};
use kafka_protocol::messages::delete_topics_request::DeleteTopicState;
use kafka_protocol::messages::incremental_alter_configs_request::{
    AlterConfigsResource, AlterableConfig,
};
use kafka_protocol::messages::{
    CreateTopicsRequest, DeleteTopicsRequest, IncrementalAlterConfigsRequest, TopicName,
};
use kafka_protocol::protocol::StrBytes;

use super::{Client, ClientError, Edge, check};

/// Kafka's controller refuses a request that makes more than 10,000 metadata records.
const PARTITIONS_PER_REQUEST: usize = 1000;

/// A topic, among the kinds of resource that have settings.
const TOPIC_RESOURCE: i8 = 2;

pub struct NewTopic {
    pub partitions: i32,
    /// `None` takes the broker's default.
    pub replication_factor: Option<i16>,
    pub configs: Vec<(String, String)>,
}

impl Client {
    /// Creates those of the topics that do not exist. Returns once every leader answers.
    pub fn create_topics(
        &mut self,
        names: &[TopicName],
        new: &NewTopic,
    ) -> Result<(), ClientError> {
        let configs = new.configs.iter().map(|(key, value)| {
            CreatableTopicConfig::default()
                .with_name(StrBytes::from_string(key.clone()))
                .with_value(Some(StrBytes::from_string(value.clone())))
        });
        let template = CreatableTopic::default()
            .with_num_partitions(new.partitions)
            .with_replication_factor(new.replication_factor.unwrap_or(-1))
            .with_configs(configs.collect());
        let topics_per_request = (PARTITIONS_PER_REQUEST / new.partitions.max(1) as usize).max(1);
        for names in names.chunks(topics_per_request) {
            self.retry(|client| {
                let topics = names.iter().map(|n| template.clone().with_name(n.clone()));
                let request = CreateTopicsRequest::default()
                    .with_topics(topics.collect())
                    .with_timeout_ms(client.timeout_ms());
                let controller = client.controller()?;
                for topic in client.call(&controller, |_| request)?.topics {
                    if topic.error_code != ResponseError::TopicAlreadyExists.code() {
                        let subject = format!("creating topic {}", topic.name.0);
                        check(topic.error_code, &subject, topic.error_message)?;
                    }
                }
                Ok(())
            })?;
        }
        // Kafka opens new logs one after another, so each lot gets a timeout of its own.
        for names in names.chunks(topics_per_request) {
            self.list_offsets(names, Edge::Latest)?;
        }
        Ok(())
    }

    pub fn set_config(
        &mut self,
        name: &TopicName,
        key: &'static str,
        value: &'static str,
    ) -> Result<(), ClientError> {
        let config = AlterableConfig::default()
            .with_name(StrBytes::from_static_str(key))
            .with_value(Some(StrBytes::from_static_str(value)));
        let resource = AlterConfigsResource::default()
            .with_resource_type(TOPIC_RESOURCE)
            .with_resource_name(name.0.clone())
            .with_configs(vec![config]);
        let request = IncrementalAlterConfigsRequest::default().with_resources(vec![resource]);
        let subject = format!("setting {key} of topic {}", name.0);
        self.retry(|client| {
            let controller = client.controller()?;
            let response = client.call(&controller, |_| request.clone())?;
            let mut answers = response.responses.into_iter();
            answers.try_for_each(|answer| check(answer.error_code, &subject, answer.error_message))
        })
    }

    /// Deletes those of the topics that exist.
    pub fn delete_topics(&mut self, names: &[TopicName]) -> Result<(), ClientError> {
        self.retry(|client| {
            let request = DeleteTopicsRequest::default().with_timeout_ms(client.timeout_ms());
            let controller = client.controller()?;
            let response = client.call(&controller, |version| {
                if version < 6 {
                    return request.with_topic_names(names.to_vec());
                }
                let topic =
                    |name: &TopicName| DeleteTopicState::default().with_name(Some(name.clone()));
                request.with_topics(names.iter().map(topic).collect())
            })?;
            for topic in response.responses {
                if topic.error_code != ResponseError::UnknownTopicOrPartition.code() {
                    let subject = format!("deleting topic {}", topic.name.unwrap_or_default().0);
                    check(topic.error_code, &subject, topic.error_message)?;
                }
            }
            Ok(())
        })
    }

    fn controller(&mut self) -> Result<String, ClientError> {
        let mut metadata = self.metadata(&[])?;
        match metadata.brokers.remove(&metadata.controller) {
            Some(address) => Ok(address),
            None => self.any_broker(),
        }
    }
}
