//! InitProducerId, for idempotent producers. Each call gets an id that was never used, at epoch 0.

use std::cell::Cell;
use std::ops::Range;
use std::rc::Rc;
use std::time::Duration;

use futures::lock::Mutex;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::{InitProducerIdRequest, InitProducerIdResponse};

use super::topics::{CONTROLLER_WAIT_MS, ask_controller, deadline};
use super::{Context, Node};
use crate::controller::Command;
use crate::io::Queue;

const NONE: i16 = -1;

const REFILL_PAUSE: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct ProducerIds {
    /// What is left of this shard's block. Held while the next is fetched, so that a crowd of
    /// producers asks for only one.
    block: Mutex<Range<i64>>,
    spare: Cell<Option<Range<i64>>>,
    spare_taken: Queue<()>,
}

impl ProducerIds {
    async fn next(&self, node: &Node) -> Option<i64> {
        let mut block = self.block.lock().await;
        if block.is_empty() {
            *block = match self.spare.take() {
                Some(spare) => {
                    self.spare_taken.push(());
                    spare
                }
                None => allocate(node).await?,
            };
        }
        block.next()
    }
}

/// Keeps a block in hand, so that new producers can start while ZooKeeper is down. Never returns.
pub(super) async fn keep_spare_block(node: Rc<Node>) {
    let ids = &node.producer_ids;
    loop {
        match allocate(&node).await {
            Some(block) => {
                ids.spare.set(Some(block));
                ids.spare_taken.next().await;
            }
            None => node.shard.io.sleep(REFILL_PAUSE).await,
        }
    }
}

async fn allocate(node: &Node) -> Option<Range<i64>> {
    let reply = ask_controller(node, CONTROLLER_WAIT_MS, Command::AllocateProducerIds);
    reply.await.ok()?.into_producer_ids().ok()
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
