//! The APIs that describe topics and brokers. A topic that may not be described is left out of a
//! listing, and is refused by name whether or not it exists.

use std::collections::HashSet;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_topic_partitions_request::TopicRequest;
use kafka_protocol::messages::describe_topic_partitions_response::DescribeTopicPartitionsResponseTopic;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::metadata_response::MetadataResponseTopic;
use kafka_protocol::messages::{
    ApiVersionsRequest, ApiVersionsResponse, DescribeClusterRequest, DescribeClusterResponse,
    DescribeTopicPartitionsRequest, DescribeTopicPartitionsResponse, MetadataRequest,
    MetadataResponse,
};

use super::changes::Change;
use super::{Gate, Handler};
use crate::api::topics::{TOPICS_MAX, wire_name};
use crate::metadata::Operation::{Create, Describe};
use crate::metadata::ResourceType::{Cluster, Topic};
use crate::metadata::{CLUSTER_NAME, TopicName};

/// Needs no rights.
pub(in crate::api) async fn api_versions(
    _: &Gate,
    request: ApiVersionsRequest,
    handler: impl Handler<ApiVersionsRequest>,
) -> ApiVersionsResponse {
    handler.run(request).await
}

/// Needs no rights.
pub(in crate::api) async fn describe_cluster(
    gate: &Gate,
    request: DescribeClusterRequest,
    handler: impl Handler<DescribeClusterRequest>,
) -> DescribeClusterResponse {
    let wants_operations = request.include_cluster_authorized_operations;
    let mut response = handler.run(request).await;
    if wants_operations && response.error_code == 0 {
        response.cluster_authorized_operations = cluster_operations(gate);
    }
    response
}

fn cluster_operations(gate: &Gate) -> i32 {
    match gate.allows_cluster(Describe) {
        true => gate.operations(Cluster, CLUSTER_NAME),
        false => 0,
    }
}

/// Needs DESCRIBE on each topic, and to create one CREATE on it or on the cluster.
pub(in crate::api) async fn metadata(
    gate: &Gate,
    mut request: MetadataRequest,
    handler: impl Handler<MetadataRequest>,
) -> MetadataResponse {
    let is_all = (request.topics.as_ref()).is_none_or(|it| gate.version == 0 && it.is_empty());
    let mut asked = request.topics.iter().flatten();
    let is_by_name = !is_all && asked.all(|it| it.topic_id.is_nil() && it.name.is_some());
    let creates = request.allow_auto_topic_creation && gate.shard.config.auto_create_topics;
    let is_new = |name: &str| creates && gate.shard.route_table().by_name(name).is_none();
    let (mut refused, mut new) = (Vec::new(), Vec::new());
    if let Some(topics) = request.topics.as_mut().filter(|_| is_by_name) {
        refused = screen_names(gate, topics, is_new);
        let names = topics.iter().flat_map(|topic| &topic.name);
        let names = names.filter(|name| is_new(name)).take(TOPICS_MAX);
        new.extend(names.flat_map(|name| TopicName::new(name)));
    }
    // In version 0, the list that is left would ask for all topics.
    let is_emptied = is_by_name && request.topics.as_ref().is_some_and(Vec::is_empty);
    let wants_topic_operations = request.include_topic_authorized_operations;
    let wants_cluster_operations = request.include_cluster_authorized_operations;

    let creation = |name: &str| Change::of(Topic, name, "created on first use".into());
    let changes = gate.changes(new.iter().map(|name| (name, creation(name))));
    let mut response = handler.run(request).await;
    let created = new.iter().filter(|name| !is_new(name));
    changes.settle(created.map(|name| (name, 0)));
    if response.error_code != 0 {
        return response;
    }

    if is_emptied {
        response.topics.clear();
    } else if is_all {
        let is_shown = |name: &str| gate.allows(Describe, Topic, name);
        (response.topics).retain(|topic| topic.name.as_ref().is_some_and(|name| is_shown(name)));
    } else if !is_by_name {
        refused = gate.split(
            &mut response.topics,
            |topic| gate.refusal(Describe, Topic, topic.name.as_ref()?),
            |topic, code| refused_topic(code).with_topic_id(topic.topic_id),
        );
    }
    for topic in response
        .topics
        .iter_mut()
        .filter(|_| wants_topic_operations)
    {
        if let Some(name) = &topic.name {
            topic.topic_authorized_operations = gate.operations(Topic, name);
        }
    }
    if wants_cluster_operations {
        response.cluster_authorized_operations = cluster_operations(gate);
    }
    response.topics.append(&mut refused);
    response
}

/// Each refused topic is answered once, however often it is named.
fn screen_names(
    gate: &Gate,
    topics: &mut Vec<MetadataRequestTopic>,
    is_new: impl Fn(&str) -> bool,
) -> Vec<MetadataResponseTopic> {
    let refusal = |topic: &MetadataRequestTopic| {
        let name = topic.name.as_ref()?;
        gate.refusal(Describe, Topic, name).or_else(|| {
            let needs_create = is_new(name) && !gate.allows_cluster(Create);
            needs_create.then(|| gate.refusal(Create, Topic, name))?
        })
    };
    let answer =
        |topic: &MetadataRequestTopic, code| refused_topic(code).with_name(topic.name.clone());
    let (mut refused, mut seen) = (gate.split(topics, refusal, answer), HashSet::new());
    refused.retain(|topic| seen.insert(topic.name.clone()));
    refused
}

fn refused_topic(code: i16) -> MetadataResponseTopic {
    MetadataResponseTopic::default()
        .with_error_code(code)
        .with_name(None)
}

/// Needs DESCRIBE on each topic. The handler is given only names that pass, so that a page's cursor
/// cannot name another.
pub(in crate::api) async fn describe_topic_partitions(
    gate: &Gate,
    mut request: DescribeTopicPartitionsRequest,
    handler: impl Handler<DescribeTopicPartitionsRequest>,
) -> DescribeTopicPartitionsResponse {
    let mut refused = Vec::new();
    let first = (request.cursor.as_ref()).map(|cursor| cursor.topic_name.clone());
    let has_first =
        |topics: &[TopicRequest]| topics.iter().any(|it| Some(&it.name) == first.as_ref());
    // The handler refuses such a request whole, and shows nothing.
    let is_invalid = request.cursor.as_ref().is_some_and(|cursor| {
        cursor.partition_index < 0 || !(request.topics.is_empty() || has_first(&request.topics))
    });
    if gate.authorizer.is_enabled() && !is_invalid {
        let from = first.as_ref().map_or("", |name| name.as_str());
        if request.topics.is_empty() {
            request.topics = first_visible(gate, from);
        } else {
            request.topics.retain(|topic| topic.name.as_str() >= from);
            refused = gate.split(
                &mut request.topics,
                |topic| gate.refusal(Describe, Topic, &topic.name),
                |topic, code| {
                    DescribeTopicPartitionsResponseTopic::default()
                        .with_name(Some(topic.name.clone()))
                        .with_error_code(code)
                },
            );
        }
        if request.topics.is_empty() {
            return DescribeTopicPartitionsResponse::default().with_topics(refused);
        }
        request.cursor.take_if(|_| !has_first(&request.topics));
    }
    let mut response = handler.run(request).await;
    for topic in &mut response.topics {
        let is_answered = topic.error_code != ResponseError::InvalidRequest.code();
        if let Some(name) = topic.name.as_ref().filter(|_| is_answered) {
            topic.topic_authorized_operations = gate.operations(Topic, name);
        }
    }
    response.topics.append(&mut refused);
    response
}

/// Enough for the largest page, its cursor and the next.
fn first_visible(gate: &Gate, from: &str) -> Vec<TopicRequest> {
    let routes = gate.shard.route_table();
    let names = routes.all().map(|route| route.topic.name.as_str());
    let mut names: Vec<&str> = names.filter(|name| *name >= from).collect();
    names.sort_unstable();
    (names.into_iter())
        .filter(|name| gate.allows(Describe, Topic, name))
        .take(gate.shard.config.partitions_per_page + 2)
        .map(|name| TopicRequest::default().with_name(wire_name(name)))
        .collect()
}
