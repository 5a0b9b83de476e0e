//! ListTransactions: the ids that this broker coordinates. A client asks every broker.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::list_transactions_response::TransactionState;
use kafka_protocol::messages::{ListTransactionsRequest, ListTransactionsResponse};

use super::Context;
use crate::coordinator;
use crate::group::Pattern;
use crate::shard::Shard;
use crate::txn::Filter;

/// Of states and producer ids together.
const FILTERS_MAX: usize = 100_000;

/// Steps of matching before the shard's other work gets a turn.
const STEPS_PER_TURN: usize = 1 << 20;
/// For one id. A pattern that could take more is refused.
const STEPS_MAX: usize = 16 * STEPS_PER_TURN;

pub(super) async fn handle(
    cx: Context,
    request: ListTransactionsRequest,
) -> ListTransactionsResponse {
    let response = ListTransactionsResponse::default();
    match list(&cx.node.shard, &request).await {
        Ok(states) => response
            .with_unknown_state_filters(Filter::unknown_states(&request))
            .with_transaction_states(states),
        Err(error) => response.with_error_code(error.code()),
    }
}

async fn list(
    shard: &Shard,
    request: &ListTransactionsRequest,
) -> Result<Vec<TransactionState>, ResponseError> {
    if request.state_filters.len() + request.producer_id_filters.len() > FILTERS_MAX {
        return Err(ResponseError::InvalidRequest);
    }
    let pattern = request.transactional_id_pattern.as_deref();
    let pattern = pattern.filter(|text| !text.is_empty()).map(Pattern::new);
    let pattern = (pattern.transpose()).map_err(|_| ResponseError::InvalidRegularExpression)?;
    let filter = Filter::new(request, shard.io.wall_ms());
    let states = coordinator::list_transactions(shard, filter).await?;
    let Some(pattern) = pattern else {
        return Ok(states);
    };
    let (mut matches, mut matched, mut steps) = (pattern.matcher(), Vec::new(), 0);
    for state in states {
        steps += pattern.steps(&state.transactional_id);
        if steps > STEPS_MAX {
            return Err(ResponseError::InvalidRegularExpression);
        }
        if matches(&state.transactional_id) {
            matched.push(state);
        }
        if steps >= STEPS_PER_TURN {
            steps = 0;
            shard.io.yield_now().await;
        }
    }
    Ok(matched)
}
