//! DescribeTransactions.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_transactions_response::TransactionState;
use kafka_protocol::messages::{DescribeTransactionsRequest, DescribeTransactionsResponse};

use super::Context;
use super::transactions::ask;
use crate::txn::{Action, Answer};

/// A short request can ask for one large transaction many times over. Ids past this are refused.
const PARTITIONS_PER_REPLY_MAX: usize = 500_000;

/// Past this, the reply names only the first, and refuses it.
const IDS_MAX: usize = 100_000;

/// Ids answered before the shard's other work gets a turn.
const IDS_PER_TURN: usize = 64;

pub(super) async fn handle(
    cx: Context,
    request: DescribeTransactionsRequest,
) -> DescribeTransactionsResponse {
    let (mut states, mut partitions) = (Vec::new(), 0);
    let mut ids = request.transactional_ids;
    let has_too_many = ids.len() > IDS_MAX;
    ids.truncate(if has_too_many { 1 } else { IDS_MAX });
    for id in ids {
        let reply = match has_too_many || partitions > PARTITIONS_PER_REPLY_MAX {
            true => Err(ResponseError::InvalidRequest),
            false => ask(&cx.node, &id, Action::Describe).await,
        };
        let state = match reply {
            Ok(Answer::Described(state)) => *state,
            Ok(_) => unreachable!("a reply is of its request's kind"),
            Err(error) => TransactionState::default().with_error_code(error.code()),
        };
        partitions += state
            .topics
            .iter()
            .map(|it| it.partitions.len())
            .sum::<usize>();
        states.push(state.with_transactional_id(id));
        if states.len().is_multiple_of(IDS_PER_TURN) {
            cx.node.shard.io.yield_now().await;
        }
    }
    DescribeTransactionsResponse::default().with_transaction_states(states)
}
