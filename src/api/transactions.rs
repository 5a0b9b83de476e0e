//! What the APIs of transactions have in common.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::TransactionalId;

use super::Node;
use super::init_producer_id::fresh_id;
use crate::coordinator;
use crate::txn::{Action, Answer, Producer, Reply, Request};

/// Finds the coordinator a producer id if it needs one.
pub(super) async fn ask(node: &Node, transactional_id: &TransactionalId, action: Action) -> Reply {
    let mut request = Request::new(transactional_id.0.clone(), action);
    match coordinator::ask_transaction(&node.shard, request.clone()).await {
        Ok(Answer::NeedsId) => request.fresh_id = Some(fresh_id(node).await?),
        reply => return reply,
    }
    coordinator::ask_transaction(&node.shard, request).await
}

/// For an action that is answered with a producer.
pub(super) async fn ask_for_producer(
    node: &Node,
    transactional_id: &TransactionalId,
    action: Action,
) -> Result<Producer, ResponseError> {
    match ask(node, transactional_id, action).await? {
        Answer::Producer(producer) => Ok(producer),
        _ => unreachable!("a reply is of its request's kind"),
    }
}

/// Older versions of a request have no `PRODUCER_FENCED`.
pub(super) fn error_code(error: ResponseError, knows_fenced: bool) -> i16 {
    match error {
        ResponseError::ProducerFenced if !knows_fenced => {
            ResponseError::InvalidProducerEpoch.code()
        }
        error => error.code(),
    }
}

/// A coordinator's refusal of a write. Its client is never told that it is fenced, since its
/// transaction may only have timed out.
pub(super) fn write_error(error: ResponseError, knows_abortable: bool) -> ResponseError {
    match error {
        ResponseError::ProducerFenced => ResponseError::InvalidProducerEpoch,
        ResponseError::TransactionAbortable if !knows_abortable => ResponseError::InvalidTxnState,
        error => error,
    }
}

/// Whether the same write may succeed later, which not every client knows of these codes.
pub(super) fn is_passing(error: ResponseError, bumps_epoch: bool) -> bool {
    error.is_retriable() || (error == ResponseError::ConcurrentTransactions && !bumps_epoch)
}
