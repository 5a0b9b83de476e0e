//! The step of a transactional Produce that comes before its appends.

use std::rc::Rc;

use kafka_protocol::ResponseError;
use kafka_protocol::protocol::StrBytes;

use super::produce::{bare, explained};
use super::transactions::{is_passing, write_error};
use crate::coordinator::{self, Unenlisted};
use crate::metadata::PartitionId;
use crate::protocol::ProduceError;
use crate::records::BatchHeader;
use crate::shard::{Guard, Shard};
use crate::txn::Producer;

const ABORTABLE_FROM: i16 = 11;
const BUMPS_EPOCH_FROM: i16 = 12;

/// For each batch of a request, the guard to append it with.
pub(super) async fn verify(
    shard: &Rc<Shard>,
    transactional_id: StrBytes,
    version: i16,
    batches: Vec<(PartitionId, BatchHeader)>,
) -> Vec<Result<Option<Guard>, Box<ProduceError>>> {
    let producer_of = |header: &BatchHeader| {
        header.is_transactional().then(|| Producer {
            id: header.producer_id(),
            epoch: header.producer_epoch(),
        })
    };
    let Some(producer) = batches.iter().find_map(|(_, header)| producer_of(header)) else {
        return batches.iter().map(|_| Ok(None)).collect();
    };
    let own = batches
        .iter()
        .filter(|it| producer_of(&it.1) == Some(producer));
    let writes = own.map(|(id, it)| (*id, it.base_sequence())).collect();
    let bumps_epoch = version >= BUMPS_EPOCH_FROM;
    let guards = coordinator::enlist(shard, transactional_id, producer, bumps_epoch, writes);
    let mut guards = guards.await.into_iter();
    let verified = batches.iter().map(|(_, header)| match producer_of(header) {
        None => Ok(None),
        Some(other) if other != producer => Err(explained(
            ResponseError::InvalidProducerIdMapping,
            "the batches of a transaction must have one producer id and epoch",
        )),
        Some(_) => (guards.next().expect("one for each write")).map_err(|it| refusal(it, version)),
    });
    verified.collect()
}

fn refusal(refused: Unenlisted, version: i16) -> Box<ProduceError> {
    match refused {
        Unenlisted::Partition(error) => bare(error),
        // Every client retries this code, and keeps its order.
        Unenlisted::Coordinator(error) if is_passing(error, version >= BUMPS_EPOCH_FROM) => {
            explained(
                ResponseError::NotEnoughReplicas,
                format_args!(
                    "the transaction's coordinator cannot confirm the partition yet: {error}"
                ),
            )
        }
        Unenlisted::Coordinator(error) => match write_error(error, version >= ABORTABLE_FROM) {
            code @ ResponseError::InvalidTxnState => {
                explained(code, "Partition was not added to the transaction")
            }
            code => bare(code),
        },
    }
}
