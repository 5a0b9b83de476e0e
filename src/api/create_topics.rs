//! CreateTopics. Replies once the topics are stored and every shard serves them.

use kafka_protocol::messages::create_topics_request::CreatableTopic;
use kafka_protocol::messages::create_topics_response::{
    CreatableTopicConfigs, CreatableTopicResult,
};
use kafka_protocol::messages::{CreateTopicsRequest, CreateTopicsResponse, TopicName};

use super::Context;
use super::topics::{Refusal, TOPICS_MAX, await_decision, split_repeated, wire_name};
use crate::config::{Config, TopicSetting};
use crate::controller::{NewTopic, PARTITIONS_PER_REQUEST_MAX, TopicError};
use crate::metadata::{BrokerId, Topic};

const FIRST_VERSION_WITH_SETTINGS: i16 = 5;

/// On the wire, for a count that the broker is to choose.
const DEFAULT: i16 = -1;

pub(super) async fn handle(cx: Context, request: CreateTopicsRequest) -> CreateTopicsResponse {
    let topics = request.topics.iter().take(TOPICS_MAX);
    let names: Vec<TopicName> = topics.map(|topic| topic.name.clone()).collect();
    let results = create(&cx, &names, request)
        .await
        .unwrap_or_else(|refusal| {
            names
                .iter()
                .map(|name| refused(name, refusal.clone()))
                .collect()
        });
    CreateTopicsResponse::default().with_topics(results)
}

async fn create(
    cx: &Context,
    names: &[TopicName],
    request: CreateTopicsRequest,
) -> Result<Vec<CreatableTopicResult>, Refusal> {
    // Every topic has a partition, so the controller would say the same after more work.
    if names.len() > PARTITIONS_PER_REQUEST_MAX {
        return Err(TopicError::RequestTooLarge.into());
    }
    let (single, repeated) = split_repeated(0..names.len(), |&index| &names[index]);
    let topics = single
        .iter()
        .map(|&index| new_topic(&request.topics[index]));
    let decision = cx
        .node
        .cluster
        .create_topics(topics.collect(), request.validate_only);
    // Decoded, these can be many times the size of their frame, and the wait may be long.
    drop(request.topics);
    let decided = await_decision(&cx.node.shard.io, request.timeout_ms, decision).await?;
    let mut results = Vec::with_capacity(names.len());
    for (index, result) in single.into_iter().zip(decided) {
        results.push(match result {
            Ok(topic) => created(&cx.node.shard.config, cx.version, &topic),
            Err(error @ TopicError::RequestTooLarge) => return Err(error.into()),
            Err(error) => refused(&names[index], error.into()),
        });
    }
    let duplicate =
        |index: usize| refused(&names[index], Refusal::invalid("Duplicate topic name."));
    results.extend(repeated.into_iter().map(duplicate));
    Ok(results)
}

fn new_topic(asked: &CreatableTopic) -> NewTopic {
    let assignments = asked.assignments.iter().map(|assignment| {
        let replicas = assignment.broker_ids.iter().map(|id| BrokerId(id.0));
        (assignment.partition_index, replicas.collect())
    });
    let settings = asked.configs.iter().map(|setting| {
        let value = setting.value.as_ref().map(|value| value.to_string());
        (setting.name.to_string(), value)
    });
    NewTopic {
        name: asked.name.to_string(),
        partitions: Some(asked.num_partitions).filter(|&count| count != i32::from(DEFAULT)),
        replication_factor: Some(asked.replication_factor).filter(|&count| count != DEFAULT),
        assignments: assignments.collect(),
        settings: settings.collect(),
    }
}

fn created(config: &Config, version: i16, topic: &Topic) -> CreatableTopicResult {
    let mut result = CreatableTopicResult::default()
        .with_name(wire_name(&topic.name))
        .with_topic_id(topic.id.0)
        .with_error_message(None)
        .with_num_partitions(topic.partitions.len() as i32)
        .with_replication_factor(topic.partitions[0].replicas.len() as i16);
    if version >= FIRST_VERSION_WITH_SETTINGS {
        let settings = config.describe_topic(&topic.overrides).into_iter();
        result.configs = Some(settings.map(describe_setting).collect());
    }
    result
}

fn describe_setting(setting: TopicSetting) -> CreatableTopicConfigs {
    CreatableTopicConfigs::default()
        .with_name(setting.name.into())
        .with_value(Some(setting.value.into()))
        .with_config_source(setting.source as i8)
}

fn refused(name: &TopicName, refusal: Refusal) -> CreatableTopicResult {
    CreatableTopicResult::default()
        .with_name(name.clone())
        .with_error_code(refusal.code)
        .with_error_message(refusal.message)
}
