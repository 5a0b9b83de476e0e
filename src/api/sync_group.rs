//! SyncGroup. The reply waits until the leader's assignment is committed.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::{SyncGroupRequest, SyncGroupResponse};

use super::Context;
use crate::coordinator;

pub(super) async fn handle(cx: Context, request: SyncGroupRequest) -> SyncGroupResponse {
    if cx.version >= 5 && (request.protocol_type.is_none() || request.protocol_name.is_none()) {
        let error = ResponseError::InconsistentGroupProtocol;
        return SyncGroupResponse::default().with_error_code(error.code());
    }
    let mut response = coordinator::ask(&cx.node.shard, request).await;
    // Clients do not expect this error here, but they do from the JoinGroup that this sends them to.
    if response.error_code == ResponseError::CoordinatorLoadInProgress.code() {
        response.error_code = ResponseError::RebalanceInProgress.code();
    }
    response
}
