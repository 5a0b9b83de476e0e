//! ConsumerGroupHeartbeat. A reply waits until what it says is committed to the log.

use kafka_protocol::messages::{ConsumerGroupHeartbeatRequest, ConsumerGroupHeartbeatResponse};
use uuid::Uuid;

use super::Context;
use crate::coordinator;
use crate::group::{Client, ConsumerHeartbeat};

/// From here on, a member chooses its own id.
const OWN_ID_VERSION: i16 = 1;

pub(super) async fn handle(
    cx: Context,
    mut request: ConsumerGroupHeartbeatRequest,
) -> ConsumerGroupHeartbeatResponse {
    let shard = &cx.node.shard;
    if cx.version < OWN_ID_VERSION && request.member_epoch == 0 && request.member_id.is_empty() {
        request.member_id = Uuid::from_u128(shard.io.random()).to_string().into();
    }
    let client = Client {
        id: cx.client_id,
        host: cx.caller.address.ip(),
        principal: cx.caller.principal.clone(),
    };
    coordinator::ask(shard, ConsumerHeartbeat { request, client }).await
}
