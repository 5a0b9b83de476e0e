//! A fetch's work on the shard that owns the partitions.

use std::rc::Rc;
use std::sync::Arc;

use kafka_protocol::ResponseError;

use super::Watch;
use crate::log::Read;
use crate::metadata::PartitionId;
use crate::protocol::PartitionOffsets;
use crate::shard::{Partition, Shard, log_error_code};

/// Reads from files that are made before the shard's other work gets a turn.
const FILES_PER_TURN: usize = 256;

pub struct ReadOrder {
    pub watch: Watch,
    pub id: PartitionId,
    pub leader_epoch: i32,
    pub last_fetched_epoch: Option<i32>,
    pub offset: i64,
    pub max_bytes: usize,
    pub whole_batches: bool,
    pub is_read_committed: bool,
    /// The consumer's, if it may be sent to a follower there.
    pub rack: Option<Arc<str>>,
}

pub struct ReadResult {
    pub slot: u32,
    pub outcome: Result<(PartitionOffsets, Read), ResponseError>,
}

/// Reads in order until `budget` bytes are found. Later partitions report only their offsets.
pub fn read_all(
    shard: Rc<Shard>,
    orders: Vec<ReadOrder>,
    budget: usize,
) -> impl Future<Output = Vec<ReadResult>> {
    // Before any wait, so that no change goes unseen and no removal overtakes its watch.
    let watch = |order: &ReadOrder| {
        let partition = shard.partition(order.id)?;
        partition.watches.borrow_mut().insert(order.watch);
        Some(partition)
    };
    let partitions: Vec<_> = orders.iter().map(watch).collect();
    async move {
        let mut results = Vec::with_capacity(orders.len());
        let (mut bytes, mut files) = (0, 0);
        for (order, partition) in orders.iter().zip(partitions) {
            let has_room = bytes == 0 || (bytes < budget && !shard.storage.is_short_of_files());
            let max_bytes = has_room.then(|| order.max_bytes.min(budget.saturating_sub(bytes)));
            let outcome = match partition {
                Some(partition) => read_one(&shard, &partition, order, max_bytes).await,
                None => Err(shard.absence(order.id).code()),
            };
            if let Ok((_, read)) = &outcome {
                // A batch that is over the limit goes out only if it comes first.
                if bytes == 0 || Some(read.first_batch_bytes) <= max_bytes {
                    bytes += read.records.len();
                }
                if read.records.starts_in_file() {
                    files += 1;
                    if files % FILES_PER_TURN == 0 {
                        shard.io.yield_now().await;
                    }
                }
            }
            results.push(ReadResult {
                slot: order.watch.slot,
                outcome,
            });
        }
        results
    }
}

async fn read_one(
    shard: &Shard,
    partition: &Partition,
    order: &ReadOrder,
    max_bytes: Option<usize>,
) -> Result<(PartitionOffsets, Read), ResponseError> {
    partition.check_epoch(order.leader_epoch)?;
    let log = &partition.log;
    // A follower cannot tell an offset that is out of range from one that it has yet to reach.
    let may_follow = || {
        order.rack.is_some()
            && partition.following().is_some()
            && log.check_holds(order.offset).is_ok()
    };
    if !partition.is_leader() && !may_follow() {
        return Err(ResponseError::NotLeaderOrFollower);
    }
    let offsets = |preferred_replica, diverging_epoch| PartitionOffsets {
        preferred_replica,
        diverging_epoch,
        high_watermark: log.committed_offset(),
        last_stable_offset: log.last_stable_offset(),
        log_start_offset: log.start_offset(),
    };
    if let Some(epoch) = order.last_fetched_epoch {
        let end = partition
            .end_of_epoch(epoch)
            .filter(|_| order.offset >= log.start_offset());
        let end = end.ok_or(ResponseError::OffsetOutOfRange)?;
        if end.last_epoch < epoch || end.offset < order.offset {
            return Ok((offsets(None, Some(end)), Read::default()));
        }
    }
    let nearer = order
        .rack
        .as_ref()
        .filter(|_| order.offset >= log.start_offset());
    let preferred_replica = nearer.and_then(|rack| partition.replica_in_rack(rack, order.offset));
    let (max_bytes, epoch) = (
        max_bytes.filter(|_| preferred_replica.is_none()),
        partition.leader_epoch(),
    );
    let mut read = match max_bytes {
        Some(max_bytes) if order.is_read_committed => {
            log.read_committed(order.offset, max_bytes).await
        }
        Some(max_bytes) => log.read(order.offset, max_bytes).await,
        None => log.check_holds(order.offset).map(|()| Read::default()),
    };
    if let Ok(read) = &mut read
        && order.whole_batches
        && !read.records.is_empty()
    {
        log.drop_cut_batch(order.offset, read).await;
    }
    if let Ok(Read { records, .. }) = &mut read
        && records.starts_in_file()
        && shard.storage.is_short_of_files()
    {
        *records = records
            .load(&shard.io)
            .await
            .map_err(|error| log_error_code(&error.into()))?
            .into();
    }
    if partition.leader_epoch() != epoch {
        return Err(ResponseError::NotLeaderOrFollower);
    }
    let read = read.map_err(|error| log_error_code(&error))?;
    Ok((offsets(preferred_replica, None), read))
}

pub fn unwatch_all(shard: Rc<Shard>, watches: Vec<(PartitionId, Watch)>) {
    for (id, watch) in watches {
        if let Some(partition) = shard.partition(id) {
            partition.watches.borrow_mut().remove(&watch);
        }
    }
}
