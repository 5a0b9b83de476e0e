//! What the APIs that name several groups have in common.

use kafka_protocol::ResponseError;

use crate::coordinator;
use crate::group::Exchange;
use crate::group::limits::REPLY_BYTES_MAX;
use crate::shard::Shard;

/// Groups answered before the shard's other work gets a turn.
const GROUPS_PER_TURN: usize = 64;

/// A short request can ask for the same large answer many times over, so their `size` is counted.
pub(super) async fn ask_each<R: Exchange>(
    shard: &Shard,
    requests: impl Iterator<Item = R>,
    size: impl Fn(&R::Response) -> usize,
) -> Vec<R::Response> {
    let mut answers = Vec::new();
    let mut bytes = 0;
    for request in requests {
        let answer = if bytes > REPLY_BYTES_MAX {
            R::response(request.into().refuse(ResponseError::InvalidRequest))
        } else {
            coordinator::ask(shard, request).await
        };
        bytes += size(&answer);
        answers.push(answer);
        if answers.len().is_multiple_of(GROUPS_PER_TURN) {
            shard.io.yield_now().await;
        }
    }
    answers
}
