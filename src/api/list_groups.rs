//! ListGroups: those that this broker coordinates. A client asks every broker.

use kafka_protocol::messages::{ListGroupsRequest, ListGroupsResponse};

use super::Context;
use crate::coordinator;
use crate::group::Filter;

pub(super) async fn handle(cx: Context, request: ListGroupsRequest) -> ListGroupsResponse {
    match coordinator::list(&cx.node.shard, &Filter::new(&request)).await {
        Ok(groups) => ListGroupsResponse::default().with_groups(groups),
        Err(error) => ListGroupsResponse::default().with_error_code(error.code()),
    }
}
