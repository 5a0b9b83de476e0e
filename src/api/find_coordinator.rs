//! FindCoordinator. This broker coordinates every group, once the offsets topic exists.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::find_coordinator_response::Coordinator;
use kafka_protocol::messages::{FindCoordinatorRequest, FindCoordinatorResponse};
use kafka_protocol::protocol::StrBytes;

use super::{Context, Node};
use crate::metadata::OFFSETS_TOPIC;

const BATCHED_VERSION: i16 = 4;
const GROUP_KEY_TYPE: i8 = 0;
const TRANSACTION_KEY_TYPE: i8 = 1;

/// Keys in one request. Past this, the reply names only the first, and refuses it.
const KEYS_MAX: usize = 100_000;

pub(super) async fn handle(
    cx: Context,
    request: FindCoordinatorRequest,
) -> FindCoordinatorResponse {
    let mut keys = request.coordinator_keys;
    let found = if keys.len() > KEYS_MAX {
        keys.truncate(1);
        refusal(
            ResponseError::InvalidRequest,
            format!("A request may name at most {KEYS_MAX} keys."),
        )
    } else if request.key_type == GROUP_KEY_TYPE {
        group_coordinator(&cx.node).await
    } else if request.key_type == TRANSACTION_KEY_TYPE {
        // Producers give up on this code, where others make some retry until they time out.
        let error = ResponseError::TransactionalIdAuthorizationFailed;
        refusal(error, "This broker does not support transactions.".into())
    } else {
        let message = "This broker coordinates consumer groups only.";
        refusal(ResponseError::InvalidRequest, message.into())
    };
    if cx.version >= BATCHED_VERSION {
        let coordinators = keys.into_iter().map(|key| found.clone().with_key(key));
        return FindCoordinatorResponse::default().with_coordinators(coordinators.collect());
    }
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

async fn group_coordinator(node: &Node) -> Coordinator {
    if let Err(cause) = ensure_offsets_topic(node).await {
        return refusal(
            ResponseError::CoordinatorNotAvailable,
            format!("Cannot create {OFFSETS_TOPIC}. {cause}"),
        );
    }
    Coordinator::default()
        .with_node_id(node.shard.config.node_id.0.into())
        .with_host(node.endpoint.host.clone().into())
        .with_port(node.endpoint.port.into())
}

async fn ensure_offsets_topic(node: &Node) -> anyhow::Result<()> {
    if node.shard.route_by_name(OFFSETS_TOPIC).is_none() {
        node.cluster.create_offsets_topic().await??;
    }
    Ok(())
}

fn refusal(error: ResponseError, message: String) -> Coordinator {
    Coordinator::default()
        .with_error_code(error.code())
        .with_error_message(Some(message.into()))
        .with_node_id((-1).into())
        .with_port(-1)
}
