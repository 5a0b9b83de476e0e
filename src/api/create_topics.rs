//! CreateTopics. Replies once the topics are stored and every shard of this broker knows them.

use kafka_protocol::messages::create_topics_request::CreatableTopic;
use kafka_protocol::messages::create_topics_response::{
    CreatableTopicConfigs, CreatableTopicResult,
};
use kafka_protocol::messages::{CreateTopicsRequest, CreateTopicsResponse, TopicName};

use super::Context;
use super::topics::{TOPICS_MAX, ask_controller, read_brokers, split_repeated, wire_name};
use crate::config::{Defaults, Described};
use crate::controller::{
    Command, NewTopic, PARTITIONS_PER_REQUEST_MAX, Refusal, TopicError, TopicSummary,
};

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
    let command = Command::CreateTopics {
        topics: topics.collect(),
        validate_only: request.validate_only,
    };
    // Decoded, these can be many times the size of their frame, and the wait may be long.
    drop(request.topics);
    let decided = ask_controller(&cx.node, request.timeout_ms, command)
        .await?
        .into_topics()?;
    let (shard, stored) = (&cx.node.shard, cx.node.shard.settings());
    let defaults = (cx.version >= FIRST_VERSION_WITH_SETTINGS)
        .then(|| shard.config.layers(&stored).describe_topics());
    let mut results = Vec::with_capacity(names.len());
    for (index, result) in single.into_iter().zip(decided) {
        results.push(match result {
            Ok(topic) => created(&topic, defaults.as_ref()),
            Err(refusal) => refused(&names[index], refusal),
        });
    }
    let duplicate =
        |index: usize| refused(&names[index], Refusal::invalid("Duplicate topic name."));
    results.extend(repeated.into_iter().map(duplicate));
    Ok(results)
}

fn new_topic(asked: &CreatableTopic) -> NewTopic {
    let assignments = asked.assignments.iter().map(|assignment| {
        (
            assignment.partition_index,
            read_brokers(&assignment.broker_ids),
        )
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

fn created(topic: &TopicSummary, defaults: Option<&Defaults>) -> CreatableTopicResult {
    let mut result = CreatableTopicResult::default()
        .with_name(wire_name(&topic.name))
        .with_topic_id(topic.id.0)
        .with_error_message(None)
        .with_num_partitions(topic.partitions as i32)
        .with_replication_factor(topic.replication_factor as i16);
    if let Some(defaults) = defaults {
        let settings = defaults.under(&topic.overrides);
        result.configs = Some(settings.map(|it| describe_setting(&it)).collect());
    }
    result
}

fn describe_setting(setting: &Described) -> CreatableTopicConfigs {
    CreatableTopicConfigs::default()
        .with_name(setting.name.into())
        .with_value(setting.value.clone().map(Into::into))
        .with_config_source(setting.source as i8)
}

fn refused(name: &TopicName, refusal: Refusal) -> CreatableTopicResult {
    CreatableTopicResult::default()
        .with_name(name.clone())
        .with_error_code(refusal.code)
        .with_error_message(refusal.message.map(Into::into))
}
