//! Heartbeat: keeps a member in its group, and tells it when a rebalance has begun.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::{HeartbeatRequest, HeartbeatResponse};

use super::Context;
use crate::coordinator;

pub(super) async fn handle(cx: Context, request: HeartbeatRequest) -> HeartbeatResponse {
    let mut response = coordinator::ask(&cx.node.shard, request).await;
    // No session runs out during a load, and clients do not expect this error here.
    if response.error_code == ResponseError::CoordinatorLoadInProgress.code() {
        response.error_code = 0;
    }
    response
}
