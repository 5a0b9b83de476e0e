//! InitProducerId, for idempotent producers. Each call gets an id that was never used, at epoch 0.

use std::ops::Range;

use futures::lock::Mutex;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::{InitProducerIdRequest, InitProducerIdResponse};

use super::topics::{CONTROLLER_WAIT_MS, ask_controller, deadline};
use super::{Context, Node};
use crate::controller::Command;

const NONE: i16 = -1;

/// What is left of this shard's block of ids.
#[derive(Default)]
pub(super) struct ProducerIds {
    /// Held while the next block is fetched, so that a crowd of producers asks for only one.
    block: Mutex<Range<i64>>,
}

impl ProducerIds {
    async fn next(&self, node: &Node) -> Option<i64> {
        let mut block = self.block.lock().await;
        if block.is_empty() {
            let reply = ask_controller(node, CONTROLLER_WAIT_MS, Command::AllocateProducerIds);
            *block = reply.await.ok()?.into_producer_ids().ok()?;
        }
        block.next()
    }
}

pub(super) async fn handle(cx: Context, request: InitProducerIdRequest) -> InitProducerIdResponse {
    let response = InitProducerIdResponse::default();
    match assign(&cx, &request).await {
        Ok(id) => response.with_producer_id(id.into()).with_producer_epoch(0),
        Err(error) => response
            .with_error_code(error.code())
            .with_producer_epoch(NONE),
    }
}

async fn assign(cx: &Context, request: &InitProducerIdRequest) -> Result<i64, ResponseError> {
    if (request.producer_id.0 == i64::from(NONE)) != (request.producer_epoch == NONE) {
        return Err(ResponseError::InvalidRequest);
    }
    match &request.transactional_id {
        Some(id) if id.is_empty() => Err(ResponseError::InvalidRequest),
        // There are no transactions. librdkafka would retry an "unsupported" code without end,
        // and this one both stops clients and points at the setting.
        Some(_) => Err(ResponseError::TransactionalIdAuthorizationFailed),
        None => {
            let node = &*cx.node;
            // This also bounds the wait behind others who are asking for a block.
            let id = node.shard.io.within(
                deadline(node, CONTROLLER_WAIT_MS),
                node.producer_ids.next(node),
            );
            id.await
                .flatten()
                .ok_or(ResponseError::CoordinatorLoadInProgress)
        }
    }
}
