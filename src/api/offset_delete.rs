//! OffsetDelete: removes a group's offsets for topics that it does not subscribe to.

use kafka_protocol::messages::{OffsetDeleteRequest, OffsetDeleteResponse};

use super::Context;
use crate::coordinator;

pub(super) async fn handle(cx: Context, request: OffsetDeleteRequest) -> OffsetDeleteResponse {
    coordinator::ask(&cx.node.shard, request).await
}
