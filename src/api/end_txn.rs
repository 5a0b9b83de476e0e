//! EndTxn. The reply waits until the decision is committed to the log, and not for the markers.

use kafka_protocol::messages::{EndTxnRequest, EndTxnResponse};

use super::Context;
use super::transactions::{ask_for_producer, error_code};
use crate::txn::{Action, Producer};

const FENCED_FROM: i16 = 2;
const BUMPS_EPOCH_FROM: i16 = 5;

pub(super) async fn handle(cx: Context, request: EndTxnRequest) -> EndTxnResponse {
    let bumps_epoch = cx.version >= BUMPS_EPOCH_FROM;
    let action = Action::End {
        producer: Producer {
            id: request.producer_id.0,
            epoch: request.producer_epoch,
        },
        is_commit: request.committed,
        bumps_epoch,
    };
    let response = EndTxnResponse::default();
    match ask_for_producer(&cx.node, &request.transactional_id, action).await {
        Ok(next) if bumps_epoch => response
            .with_producer_id(next.id.into())
            .with_producer_epoch(next.epoch),
        Ok(_) => response,
        Err(error) => response.with_error_code(error_code(error, cx.version >= FENCED_FROM)),
    }
}
