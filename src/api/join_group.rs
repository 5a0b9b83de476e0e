//! JoinGroup. The reply waits until the group's next generation is formed.

use kafka_protocol::messages::{JoinGroupRequest, JoinGroupResponse};
use uuid::Uuid;

use super::Context;
use crate::coordinator;
use crate::group::{Client, Join};

pub(super) const NULL_PROTOCOL_VERSION: i16 = 7;

pub(super) async fn handle(cx: Context, request: JoinGroupRequest) -> JoinGroupResponse {
    let join = Join {
        request,
        version: cx.version,
        client: Client {
            id: cx.client_id,
            host: cx.caller.address.ip(),
            principal: cx.caller.principal.clone(),
        },
        nonce: Uuid::new_v4(),
    };
    let mut response = coordinator::ask(&cx.node.shard, join).await;
    let name = response.protocol_name.unwrap_or_default();
    response.protocol_name =
        (cx.version < NULL_PROTOCOL_VERSION || !name.is_empty()).then_some(name);
    response
}
