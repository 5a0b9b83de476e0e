//! FindCoordinator. It is the leader of the key's partition of an internal topic.

use std::sync::Arc;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::find_coordinator_response::Coordinator;
use kafka_protocol::messages::{FindCoordinatorRequest, FindCoordinatorResponse};
use kafka_protocol::protocol::StrBytes;

use super::auto_create::ensure_topics;
use super::brokers::Brokers;
use super::{Context, Node};
use crate::controller::Refusal;
use crate::group::partition_for;
use crate::metadata::{OFFSETS_TOPIC, TRANSACTIONS_TOPIC, Topic};

pub(super) const BATCHED_VERSION: i16 = 4;
pub(super) const GROUP_KEY_TYPE: i8 = 0;
pub(super) const TRANSACTION_KEY_TYPE: i8 = 1;

/// Keys in one request. Past this, the reply names only the first, and refuses it.
const KEYS_MAX: usize = 100_000;

pub(super) async fn handle(
    cx: Context,
    request: FindCoordinatorRequest,
) -> FindCoordinatorResponse {
    let mut keys = request.coordinator_keys;
    let topic = if keys.len() > KEYS_MAX {
        keys.truncate(1);
        let message = format!("A request may name at most {KEYS_MAX} keys.");
        Err(Refusal::invalid(&message))
    } else if request.key_type == GROUP_KEY_TYPE {
        internal_topic(&cx.node, OFFSETS_TOPIC).await
    } else if request.key_type == TRANSACTION_KEY_TYPE {
        internal_topic(&cx.node, TRANSACTIONS_TOPIC).await
    } else {
        Err(Refusal::invalid(
            "This broker coordinates consumer groups and transactions only.",
        ))
    };
    let brokers = Brokers::of(&cx);
    let find = |key: &str| {
        let found = topic
            .clone()
            .and_then(|topic| coordinator(&brokers, &topic, key));
        found.unwrap_or_else(refused)
    };
    if cx.version >= BATCHED_VERSION {
        let coordinators = keys.into_iter().map(|key| find(&key).with_key(key));
        return FindCoordinatorResponse::default().with_coordinators(coordinators.collect());
    }
    let found = find(&request.key);
    // Kafka's message for no error, in these versions, is the error's name.
    let message = if found.error_code == 0 {
        Some(StrBytes::from_static_str("NONE"))
    } else {
        found.error_message
    };
    FindCoordinatorResponse::default()
        .with_error_code(found.error_code)
        .with_error_message(message)
        .with_node_id(found.node_id)
        .with_host(found.host)
        .with_port(found.port)
}

/// Creates it if there is none.
pub(super) async fn internal_topic(node: &Node, name: &str) -> Result<Arc<Topic>, Refusal> {
    let unavailable = ResponseError::CoordinatorNotAvailable;
    if node.shard.route_by_name(name).is_none() {
        let results = ensure_topics(node, &[name]).await;
        let created: Result<(), Refusal> =
            results.and_then(|results| results.into_iter().collect());
        created
            .map_err(|cause| Refusal::new(unavailable, format!("Cannot create {name}. {cause}")))?;
    }
    let route = node.shard.route_by_name(name);
    route
        .map(|route| route.topic.clone())
        .ok_or(Refusal::bare(unavailable))
}

fn coordinator(brokers: &Brokers, topic: &Topic, key: &str) -> Result<Coordinator, Refusal> {
    let state = topic.partition(partition_for(key, topic.partitions.len()));
    let leader = state.and_then(|state| brokers.serving(state.leader?));
    let leader = leader.ok_or(Refusal::bare(ResponseError::CoordinatorNotAvailable))?;
    Ok(Coordinator::default()
        .with_node_id(leader.id.0.into())
        .with_host(leader.host.clone())
        .with_port(leader.port))
}

fn refused(refusal: Refusal) -> Coordinator {
    Coordinator::default()
        .with_error_code(refusal.code)
        .with_error_message(refusal.message.map(Into::into))
        .with_node_id((-1).into())
        .with_port(-1)
}
