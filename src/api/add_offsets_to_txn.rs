//! AddOffsetsToTxn: adds a group's partition of `__consumer_offsets` to a transaction.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::{AddOffsetsToTxnRequest, AddOffsetsToTxnResponse};

use super::find_coordinator::internal_topic;
use super::transactions::{ask, error_code};
use super::{Context, Node};
use crate::group::partition_for;
use crate::metadata::{OFFSETS_TOPIC, PartitionId};
use crate::txn::{Action, Producer, Reply};

const FENCED_FROM: i16 = 2;

pub(super) async fn handle(
    cx: Context,
    request: AddOffsetsToTxnRequest,
) -> AddOffsetsToTxnResponse {
    let error = add(&cx.node, &request).await.err();
    let code = error.map_or(0, |error| error_code(error, cx.version >= FENCED_FROM));
    AddOffsetsToTxnResponse::default().with_error_code(code)
}

async fn add(node: &Node, request: &AddOffsetsToTxnRequest) -> Reply {
    // A producer looks for the group's coordinator only after this.
    let offsets = internal_topic(node, OFFSETS_TOPIC).await;
    let offsets = offsets.map_err(|_| ResponseError::CoordinatorNotAvailable)?;
    let action = Action::Add {
        producer: Producer {
            id: request.producer_id.0,
            epoch: request.producer_epoch,
        },
        partitions: vec![PartitionId {
            topic: offsets.id,
            index: partition_for(&request.group_id, offsets.partitions.len()),
        }],
        bumps_epoch: false,
    };
    ask(node, &request.transactional_id, action).await
}
