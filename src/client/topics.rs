//! Creating, altering and deleting topics. Each can be repeated safely, so a lost response is retried.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::create_partitions_request::CreatePartitionsTopic;
use kafka_protocol::messages::create_topics_request::{CreatableTopic, CreatableTopicConfig};
use kafka_protocol::messages::delete_topics_request::DeleteTopicState;
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::describe_configs_response::DescribeConfigsResourceResult;
use kafka_protocol::messages::incremental_alter_configs_request::{
    AlterConfigsResource, AlterableConfig,
};
use kafka_protocol::messages::{
    CreatePartitionsRequest, CreateTopicsRequest, DeleteTopicsRequest, DescribeConfigsRequest,
    IncrementalAlterConfigsRequest, TopicName,
};
use kafka_protocol::protocol::StrBytes;

use super::admin::{only, text};
use super::{Client, ClientError, Edge, check};

/// Kafka's controller refuses a request that makes more than 10,000 metadata records.
const PARTITIONS_PER_REQUEST: usize = 1000;

/// A topic, among the kinds of resource that have settings.
const TOPIC_RESOURCE: i8 = 2;

/// What IncrementalAlterConfigs does to a key.
const SET: i8 = 0;
const DELETE: i8 = 1;

pub struct NewTopic {
    /// -1 takes the broker's default.
    pub partitions: i32,
    /// `None` takes the broker's default.
    pub replication_factor: Option<i16>,
    pub configs: Vec<(String, String)>,
}

impl NewTopic {
    fn topics_per_request(&self) -> usize {
        (PARTITIONS_PER_REQUEST / self.partitions.max(1) as usize).max(1)
    }
}

/// A value among those that [`Client::configs`] gives. Empty if there is none.
pub fn setting_in<'a>(configs: &'a [DescribeConfigsResourceResult], key: &str) -> &'a str {
    let found = configs.iter().find(|it| it.name.as_str() == key);
    found.and_then(|it| it.value.as_deref()).unwrap_or_default()
}

impl Client {
    /// Creates those of the topics that do not exist. Returns once every leader answers.
    pub fn create_topics(
        &mut self,
        names: &[TopicName],
        new: &NewTopic,
    ) -> Result<(), ClientError> {
        self.request_topics(names, new)?;
        // Kafka opens new logs one after another, so each lot gets a timeout of its own.
        for names in names.chunks(new.topics_per_request()) {
            self.list_offsets(names, Edge::Latest)?;
        }
        Ok(())
    }

    /// Asks for the topics, and returns those that were there before.
    pub fn request_topics(
        &mut self,
        names: &[TopicName],
        new: &NewTopic,
    ) -> Result<Vec<TopicName>, ClientError> {
        let configs = new.configs.iter().map(|(key, value)| {
            CreatableTopicConfig::default()
                .with_name(StrBytes::from_string(key.clone()))
                .with_value(Some(StrBytes::from_string(value.clone())))
        });
        let template = CreatableTopic::default()
            .with_num_partitions(new.partitions)
            .with_replication_factor(new.replication_factor.unwrap_or(-1))
            .with_configs(configs.collect());
        let mut existing = Vec::new();
        for names in names.chunks(new.topics_per_request()) {
            self.change(|client, controller, is_repeat| {
                let topics = names.iter().map(|n| template.clone().with_name(n.clone()));
                let request = CreateTopicsRequest::default()
                    .with_topics(topics.collect())
                    .with_timeout_ms(client.timeout_ms());
                let mut outcome = Ok(());
                for topic in client.call(controller, |_| request)?.topics {
                    if topic.error_code != ResponseError::TopicAlreadyExists.code() {
                        let subject = format!("creating topic {}", topic.name.0);
                        outcome =
                            outcome.and(check(topic.error_code, &subject, topic.error_message));
                    } else if !is_repeat {
                        existing.push(topic.name);
                    }
                }
                outcome
            })?;
        }
        Ok(existing)
    }

    /// Raises the number of a topic's partitions, which must be lower, to `total`.
    pub fn grow_topic(&mut self, name: &TopicName, total: i32) -> Result<(), ClientError> {
        let topic = CreatePartitionsTopic::default()
            .with_name(name.clone())
            .with_count(total)
            .with_assignments(None);
        let request = CreatePartitionsRequest::default()
            .with_topics(vec![topic])
            .with_timeout_ms(self.timeout_ms());
        let subject = format!("adding partitions to topic {}", name.0);
        self.change(|client, controller, is_repeat| {
            let answer = only(client.call(controller, |_| request.clone())?.results)?;
            if is_repeat && answer.error_code == ResponseError::InvalidPartitions.code() {
                let metadata = client.partial_metadata(std::slice::from_ref(name))?;
                if metadata.topics[0].leaders.len() == total as usize {
                    return Ok(());
                }
            }
            check(answer.error_code, &subject, answer.error_message)
        })
    }

    /// Every setting of a topic, by name.
    pub fn configs(
        &mut self,
        name: &TopicName,
    ) -> Result<Vec<DescribeConfigsResourceResult>, ClientError> {
        let resource = DescribeConfigsResource::default()
            .with_resource_type(TOPIC_RESOURCE)
            .with_resource_name(name.0.clone())
            .with_configuration_keys(None);
        let request = DescribeConfigsRequest::default().with_resources(vec![resource]);
        let mut answer = only(self.ask_any(&request)?.results)?;
        let subject = format!("reading the settings of topic {}", name.0);
        check(answer.error_code, &subject, answer.error_message)?;
        answer.configs.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(answer.configs)
    }

    pub fn set_config(
        &mut self,
        name: &TopicName,
        key: &str,
        value: &str,
    ) -> Result<(), ClientError> {
        self.alter_configs(name, &[(key, Some(value))])
    }

    /// A key without a value goes back to its default.
    pub fn alter_configs(
        &mut self,
        name: &TopicName,
        changes: &[(&str, Option<&str>)],
    ) -> Result<(), ClientError> {
        let config = |&(key, value): &(&str, Option<&str>)| {
            AlterableConfig::default()
                .with_name(text(key))
                .with_config_operation(if value.is_some() { SET } else { DELETE })
                .with_value(value.map(text))
        };
        let resource = AlterConfigsResource::default()
            .with_resource_type(TOPIC_RESOURCE)
            .with_resource_name(name.0.clone())
            .with_configs(changes.iter().map(config).collect());
        let request = IncrementalAlterConfigsRequest::default().with_resources(vec![resource]);
        let subject = format!("changing the settings of topic {}", name.0);
        self.change(|client, controller, _| {
            let answer = only(client.call(controller, |_| request.clone())?.responses)?;
            check(answer.error_code, &subject, answer.error_message)
        })
    }

    /// Deletes those of the topics that exist.
    pub fn delete_topics(&mut self, names: &[TopicName]) -> Result<(), ClientError> {
        self.change(|client, controller, _| {
            let request = DeleteTopicsRequest::default().with_timeout_ms(client.timeout_ms());
            let response = client.call(controller, |version| {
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
}
