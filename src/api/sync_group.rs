//! SyncGroup. The reply waits until the leader's assignment is committed.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::{SyncGroupRequest, SyncGroupResponse};

use super::Context;
use crate::coordinator;

pub(super) async fn handle(cx: Context, request: SyncGroupRequest) -> SyncGroupResponse {
    let mut response = coordinator::ask(&cx.node.shard, request).await;
    // Clients do not expect this error here, but they do from the JoinGroup that this sends them to.
    if response.error_code == ResponseError::CoordinatorLoadInProgress.code() {
        response.error_code = ResponseError::RebalanceInProgress.code();
    }
    response
}
