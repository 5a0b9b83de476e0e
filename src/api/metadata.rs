//! Metadata. Answers from this shard's copy of the topics, and creates missing ones on first use.

use std::collections::HashSet;
use std::hash::Hash;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::metadata_response::{
    MetadataResponseBroker, MetadataResponsePartition, MetadataResponseTopic,
};
use kafka_protocol::messages::{self, MetadataRequest, MetadataResponse};

use super::brokers::Brokers;
use super::topics::{TOPICS_MAX, wire_brokers, wire_name};
use super::{Context, Node};
use crate::metadata::{BrokerId, PartitionState, Topic, TopicId, TopicName};

const FIRST_VERSION_WITH_LISTENER_ERROR: i16 = 6;
const FIRST_VERSION_WITH_LOOKUP_BY_ID: i16 = 12;

pub(super) async fn handle(cx: Context, request: MetadataRequest) -> MetadataResponse {
    let node = &*cx.node;
    let view = &View {
        node,
        version: cx.version,
        brokers: Brokers::of(&cx),
    };
    // Version 0 has no null list, and asks for all topics with an empty one.
    let asked = request
        .topics
        .filter(|topics| cx.version > 0 || !topics.is_empty());
    let topics = match asked.map(|asked| look_up(view, &asked)) {
        None => all_topics(view),
        Some(Ok(topics)) => topics,
        Some(Err(Refused(topics))) => {
            return MetadataResponse::default()
                .with_error_code(ResponseError::InvalidRequest.code())
                .with_topics(topics);
        }
    };
    if request.allow_auto_topic_creation {
        // As in Kafka, this response still calls them unknown. The client's next request finds them.
        let unknown = ResponseError::UnknownTopicOrPartition.code();
        let missing = topics.iter().filter(|topic| topic.error_code == unknown);
        let names = missing.filter_map(|topic| Some(topic.name.as_ref()?.as_str()));
        node.auto_creator.create(node, names).await;
    }
    describe_cluster(view).with_topics(topics)
}

/// The cluster as one request sees it.
struct View<'a> {
    node: &'a Node,
    version: i16,
    brokers: Brokers,
}

/// The whole request is invalid, and these entries say so.
struct Refused(Vec<MetadataResponseTopic>);

fn all_topics(view: &View) -> Vec<MetadataResponseTopic> {
    let mut routes = view.node.shard.routes();
    routes.sort_unstable_by(|a, b| a.topic.name.cmp(&b.topic.name));
    routes
        .iter()
        .map(|route| describe(view, &route.topic))
        .collect()
}

/// Each topic is answered once, however often it is named. As in Kafka, a request that has any
/// ids is answered for those alone.
fn look_up(
    view: &View,
    asked: &[MetadataRequestTopic],
) -> Result<Vec<MetadataResponseTopic>, Refused> {
    let ids = distinct(
        asked
            .iter()
            .map(|topic| topic.topic_id)
            .filter(|id| !id.is_nil()),
    )?;
    if ids.is_empty() && asked.iter().all(|topic| topic.name.is_some()) {
        let names = distinct(asked.iter().filter_map(|topic| topic.name.as_ref()))?;
        return Ok(names.into_iter().map(|name| by_name(view, name)).collect());
    }
    if !ids.is_empty() && view.version >= FIRST_VERSION_WITH_LOOKUP_BY_ID {
        let mut topics: Vec<_> = ids.into_iter().map(|id| by_id(view, TopicId(id))).collect();
        // Kafka lists unknown ids first.
        topics.sort_by_key(|topic| topic.name.is_some());
        return Ok(topics);
    }
    let refuse = |topic: &MetadataRequestTopic| {
        failed(ResponseError::InvalidRequest)
            .with_name(Some(topic.name.clone().unwrap_or_default()))
            .with_topic_id(topic.topic_id)
    };
    Err(Refused(asked.iter().take(TOPICS_MAX).map(refuse).collect()))
}

/// In the order of first mention.
fn distinct<T: Copy + Eq + Hash>(items: impl Iterator<Item = T>) -> Result<Vec<T>, Refused> {
    let mut seen = HashSet::new();
    let items: Vec<T> = items
        .filter(|item| seen.insert(*item))
        .take(TOPICS_MAX + 1)
        .collect();
    if items.len() > TOPICS_MAX {
        return Err(Refused(Vec::new()));
    }
    Ok(items)
}

fn by_name(view: &View, name: &messages::TopicName) -> MetadataResponseTopic {
    if let Some(route) = view.node.shard.route_by_name(name) {
        return describe(view, &route.topic);
    }
    let missing = match TopicName::new(name) {
        Ok(name) => {
            failed(ResponseError::UnknownTopicOrPartition).with_is_internal(name.is_internal())
        }
        Err(_) => failed(ResponseError::InvalidTopicException),
    };
    missing.with_name(Some(name.clone()))
}

fn by_id(view: &View, id: TopicId) -> MetadataResponseTopic {
    match view.node.shard.route_by_id(id) {
        Some(route) => describe(view, &route.topic),
        None => failed(ResponseError::UnknownTopicId)
            .with_name(None)
            .with_topic_id(id.0),
    }
}

fn failed(error: ResponseError) -> MetadataResponseTopic {
    MetadataResponseTopic::default().with_error_code(error.code())
}

fn describe(view: &View, topic: &Topic) -> MetadataResponseTopic {
    let partitions = (0..)
        .zip(&topic.partitions)
        .map(|(index, state)| describe_partition(view, state).with_partition_index(index));
    MetadataResponseTopic::default()
        .with_name(Some(wire_name(&topic.name)))
        .with_topic_id(topic.id.0)
        .with_is_internal(topic.is_internal())
        .with_partitions(partitions.collect())
}

fn describe_partition(view: &View, state: &PartitionState) -> MetadataResponsePartition {
    let is_serving = |id: &BrokerId| view.brokers.serving(*id).is_some();
    let leader = state.leader.filter(is_serving);
    let mut partition = MetadataResponsePartition::default()
        .with_leader_id(leader.map_or(-1, |id| id.0).into())
        .with_leader_epoch(state.leader_epoch.0)
        .with_replica_nodes(wire_brokers(&state.replicas))
        .with_isr_nodes(wire_brokers(&state.isr))
        .with_offline_replicas(view.brokers.offline(state));
    // Clients of version 0 expect every replica to be among the brokers.
    if view.version == 0 && !state.replicas.iter().all(is_serving) {
        partition
            .replica_nodes
            .retain(|id| is_serving(&BrokerId(id.0)));
        partition.isr_nodes.retain(|id| is_serving(&BrokerId(id.0)));
        partition.error_code = ResponseError::ReplicaNotAvailable.code();
    }
    if leader.is_none() {
        let members = view.node.shard.members();
        let lacks_listener = state.leader.is_some_and(|id| members.serving(id).is_some());
        partition.error_code = match view.version {
            FIRST_VERSION_WITH_LISTENER_ERROR.. if lacks_listener => {
                ResponseError::ListenerNotFound.code()
            }
            _ => ResponseError::LeaderNotAvailable.code(),
        };
    }
    partition
}

fn describe_cluster(view: &View) -> MetadataResponse {
    let serving = view.brokers.all().filter(|broker| !broker.is_fenced);
    let brokers = serving.map(|broker| {
        MetadataResponseBroker::default()
            .with_node_id(broker.id.0.into())
            .with_host(broker.host.clone())
            .with_port(broker.port)
            .with_rack(broker.rack.clone())
    });
    MetadataResponse::default()
        .with_brokers(brokers.collect())
        .with_cluster_id(Some(view.node.cluster_id.to_string().into()))
        .with_controller_id(view.brokers.controller.0.into())
}
