//! InitProducerId, for idempotent producers. Each call gets an id that was never used, at epoch 0.

use std::ops::Range;

use futures::lock::Mutex;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::{InitProducerIdRequest, InitProducerIdResponse};

use super::Context;
use crate::cluster::{ClusterError, ClusterHandle};

const NONE: i16 = -1;

/// What is left of this shard's block of ids.
#[derive(Default)]
pub(super) struct ProducerIds {
    /// Held while the next block is fetched, so that a crowd of producers asks for only one.
    block: Mutex<Range<i64>>,
}

impl ProducerIds {
    async fn next(&self, cluster: &ClusterHandle) -> Result<i64, ClusterError> {
        let mut block = self.block.lock().await;
        if block.is_empty() {
            *block = cluster.allocate_producer_ids().await?;
        }
        Ok(block.next().expect("a new block is not empty"))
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
            let id = cx.node.producer_ids.next(&cx.node.cluster).await;
            id.map_err(|_| ResponseError::CoordinatorLoadInProgress)
        }
    }
}
