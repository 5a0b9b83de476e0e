//! InitProducerId. Without a transactional id, each call gets an id that was never used, at epoch 0.

use std::cell::Cell;
use std::ops::Range;
use std::rc::Rc;
use std::time::Duration;

use futures::lock::Mutex;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::{InitProducerIdRequest, InitProducerIdResponse};

use super::topics::{CONTROLLER_WAIT_MS, ask_controller, deadline};
use super::transactions::{ask_for_producer, error_code};
use super::{Context, Node};
use crate::controller::Command;
use crate::io::Queue;
use crate::txn::{Action, Producer};

const NONE: i16 = -1;
const FENCED_FROM: i16 = 4;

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

/// A producer id that was never used.
pub(super) async fn fresh_id(node: &Node) -> Result<i64, ResponseError> {
    // This also bounds the wait behind others who are asking for a block.
    let (io, deadline) = (&node.shard.io, deadline(node, CONTROLLER_WAIT_MS));
    let id = io.within(deadline, node.producer_ids.next(node)).await;
    id.flatten().ok_or(ResponseError::CoordinatorLoadInProgress)
}

pub(super) async fn handle(cx: Context, request: InitProducerIdRequest) -> InitProducerIdResponse {
    let response = InitProducerIdResponse::default();
    match assign(&cx.node, &request).await {
        Ok(Producer { id, epoch }) => response
            .with_producer_id(id.into())
            .with_producer_epoch(epoch),
        Err(error) => response
            .with_error_code(error_code(error, cx.version >= FENCED_FROM))
            .with_producer_epoch(NONE),
    }
}

async fn assign(node: &Node, request: &InitProducerIdRequest) -> Result<Producer, ResponseError> {
    let (id, epoch) = (request.producer_id.0, request.producer_epoch);
    if (id == i64::from(NONE)) != (epoch == NONE) {
        return Err(ResponseError::InvalidRequest);
    }
    let Some(transactional_id) = &request.transactional_id else {
        return fresh_id(node).await.map(|id| Producer { id, epoch: 0 });
    };
    let action = Action::Init {
        timeout_ms: request.transaction_timeout_ms,
        current: (epoch != NONE).then_some(Producer { id, epoch }),
    };
    ask_for_producer(node, transactional_id, action).await
}
