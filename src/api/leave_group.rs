//! LeaveGroup. From version 3 one request may remove several members.

use kafka_protocol::messages::leave_group_request::MemberIdentity;
use kafka_protocol::messages::{LeaveGroupRequest, LeaveGroupResponse};

use super::Context;
use crate::coordinator;

const BATCHED_VERSION: i16 = 3;

pub(super) async fn handle(cx: Context, mut request: LeaveGroupRequest) -> LeaveGroupResponse {
    if cx.version >= BATCHED_VERSION {
        return coordinator::ask(&cx.node.shard, request).await;
    }
    request.members = vec![MemberIdentity::default().with_member_id(request.member_id.clone())];
    let mut response = coordinator::ask(&cx.node.shard, request).await;
    if let Some(member) = response.members.pop() {
        response.error_code = member.error_code;
    }
    response
}
