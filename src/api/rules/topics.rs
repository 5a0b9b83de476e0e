//! The APIs that create, grow and delete topics.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::create_partitions_response::CreatePartitionsTopicResult;
use kafka_protocol::messages::create_topics_request::CreatableTopic;
use kafka_protocol::messages::create_topics_response::CreatableTopicResult;
use kafka_protocol::messages::delete_topics_response::DeletableTopicResult;
use kafka_protocol::messages::{
    CreatePartitionsRequest, CreatePartitionsResponse, CreateTopicsRequest, CreateTopicsResponse,
    DeleteTopicsRequest, DeleteTopicsResponse, TopicName,
};
use uuid::Uuid;

use super::changes::{Change, listed, setting};
use super::{Gate, Handler};
use crate::api::topics::wire_name;
use crate::metadata::Operation::{Alter, Create, Delete, Describe, DescribeConfigs};
use crate::metadata::ResourceType::Topic;
use crate::metadata::TopicId;

const CREATED_SETTINGS_FROM: i16 = 5;

/// Needs CREATE on each topic or on the cluster, and DESCRIBE_CONFIGS to be told what was made.
pub(in crate::api) async fn create_topics(
    gate: &Gate,
    mut request: CreateTopicsRequest,
    handler: impl Handler<CreateTopicsRequest>,
) -> CreateTopicsResponse {
    let needs_each = !gate.allows_cluster(Create);
    let refused = gate.split(
        &mut request.topics,
        |topic| needs_each.then(|| gate.refusal(Create, Topic, &topic.name))?,
        |topic, code| {
            CreatableTopicResult::default()
                .with_name(topic.name.clone())
                .with_error_code(code)
                .with_error_message(Some("Authorization failed.".into()))
        },
    );
    let asked = request.topics.iter().filter(|_| !request.validate_only);
    let changes = gate.changes(asked.map(|topic| (topic.name.clone(), creation(topic))));
    let mut response = handler.run(request).await;
    changes.settle((response.topics.iter()).map(|it| (it.name.clone(), it.error_code)));
    for topic in response.topics.iter_mut().filter(|it| it.error_code == 0) {
        if gate.version >= CREATED_SETTINGS_FROM
            && !gate.allows(DescribeConfigs, Topic, &topic.name)
        {
            *topic = CreatableTopicResult::default()
                .with_name(topic.name.clone())
                .with_topic_id(topic.topic_id)
                .with_error_message(None)
                .with_topic_config_error_code(ResponseError::TopicAuthorizationFailed.code());
        }
    }
    response.topics.extend(refused);
    response
}

fn creation(topic: &CreatableTopic) -> Change {
    let counts = [
        (
            "partitions",
            topic.num_partitions.max(topic.assignments.len() as i32),
        ),
        ("replicas", topic.replication_factor.into()),
    ];
    let given = counts.into_iter().filter(|(_, count)| *count > 0);
    let counts = given.map(|(name, count)| format!("{name}={count}"));
    let settings = (topic.configs.iter()).map(|it| setting(&it.name, "=", it.value.as_deref()));
    Change::of(Topic, &topic.name, listed(counts.chain(settings)))
}

/// Needs ALTER on each topic.
pub(in crate::api) async fn create_partitions(
    gate: &Gate,
    mut request: CreatePartitionsRequest,
    handler: impl Handler<CreatePartitionsRequest>,
) -> CreatePartitionsResponse {
    let refused = gate.split(
        &mut request.topics,
        |topic| gate.refusal(Alter, Topic, &topic.name),
        |topic, code| {
            CreatePartitionsTopicResult::default()
                .with_name(topic.name.clone())
                .with_error_code(code)
        },
    );
    let asked = request.topics.iter().filter(|_| !request.validate_only);
    let changes = gate.changes(asked.map(|topic| {
        let change = Change::of(Topic, &topic.name, format!("partitions={}", topic.count));
        (topic.name.clone(), change)
    }));
    let mut response = handler.run(request).await;
    changes.settle((response.results.iter()).map(|it| (it.name.clone(), it.error_code)));
    response.results.splice(..0, refused);
    response
}

/// One entry of DeleteTopics. A valid one has a name or an id, and not both.
type Target<'a> = (Option<&'a TopicName>, Uuid);

/// Needs DELETE on each topic or on the cluster.
pub(in crate::api) async fn delete_topics(
    gate: &Gate,
    mut request: DeleteTopicsRequest,
    handler: impl Handler<DeleteTopicsRequest>,
) -> DeleteTopicsResponse {
    let name_of = |(name, id): Target| {
        let route = || gate.shard.route_by_id(TopicId(id));
        (name.cloned()).or_else(|| Some(wire_name(&route()?.topic.name)))
    };
    let needs_each = gate.shard.config.delete_topic_enable && !gate.allows_cluster(Delete);
    let refusal = |target: Target| needs_each.then(|| deletion_refusal(gate, target))?;
    let answer = |target: Target, code| {
        let is_shown = |name: &TopicName| target.0.is_some() || gate.allows(Describe, Topic, name);
        DeletableTopicResult::default()
            .with_name(name_of(target).filter(is_shown))
            .with_topic_id(target.1)
            .with_error_code(code)
    };
    let mut refused = gate.split(
        &mut request.topic_names,
        |name| refusal((Some(name), Uuid::nil())),
        |name, code| answer((Some(name), Uuid::nil()), code),
    );
    refused.extend(gate.split(
        &mut request.topics,
        |topic| refusal((topic.name.as_ref(), topic.topic_id)),
        |topic, code| answer((topic.name.as_ref(), topic.topic_id), code),
    ));
    let old = request
        .topic_names
        .iter()
        .map(|name| (Some(name), Uuid::nil()));
    let new = request
        .topics
        .iter()
        .map(|topic| (topic.name.as_ref(), topic.topic_id));
    // Invalid entries were never checked, and must not let anyone write to the audit log.
    let valid = old
        .chain(new)
        .filter(|(name, id)| name.is_some() == id.is_nil());
    // A result has both a name and an id once the topic is found, so each is tried as a key.
    let changes = gate.changes(valid.map(|(name, id)| {
        let shown =
            name_of((name, id)).map_or_else(|| TopicId(id).to_string(), |it| it.to_string());
        (
            (name.cloned(), id),
            Change::of(Topic, &shown, String::new()),
        )
    }));
    let mut response = handler.run(request).await;
    changes.settle(response.responses.iter().flat_map(|it| {
        [(it.name.clone(), Uuid::nil()), (None, it.topic_id)].map(|key| (key, it.error_code))
    }));
    response.responses.extend(refused);
    response
}

fn deletion_refusal(gate: &Gate, (name, id): Target) -> Option<i16> {
    match (name, id.is_nil()) {
        // The handler calls these invalid.
        (None, true) | (Some(_), false) => None,
        (None, false) => gate.topic_refusal(Delete, ("", id), 0),
        (Some(name), true) if !gate.allows(Describe, Topic, name) => gate
            .refusal(Delete, Topic, name)
            .or_else(|| gate.refusal(Describe, Topic, name)),
        (Some(name), true) => {
            let code = gate.refusal(Delete, Topic, name)?;
            let unknown = ResponseError::UnknownTopicOrPartition.code();
            Some(gate.shard.route_by_name(name).map_or(unknown, |_| code))
        }
    }
}
