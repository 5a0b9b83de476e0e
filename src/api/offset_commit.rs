//! OffsetCommit. The reply waits until the offsets are committed to the log.

use kafka_protocol::messages::{OffsetCommitRequest, OffsetCommitResponse};

use super::Context;
use crate::coordinator;
use crate::group::Commit;

pub(super) async fn handle(cx: Context, request: OffsetCommitRequest) -> OffsetCommitResponse {
    let version = cx.version;
    coordinator::ask(
        &cx.node.shard,
        Commit {
            request,
            version,
            producer: None,
        },
    )
    .await
}
