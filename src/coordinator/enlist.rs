//! Makes sure that a transaction's coordinator knows of a partition before the first write to it.
//! Otherwise no marker would come, and the partition's readers would wait for ever.
//!
//! The partition gives a guard first, and the write has to show it. A marker that arrives in
//! between voids the guard, so a write cannot slip in behind the end of its transaction.

use std::future::ready;
use std::rc::Rc;
use std::time::Duration;

use kafka_protocol::ResponseError;
use kafka_protocol::protocol::StrBytes;

use super::owners::on_owners;
use super::transactions::ask_since;
use crate::calls::{self, Call, Kind, wire_struct};
use crate::group::partition_for;
use crate::metadata::{PartitionId, TRANSACTIONS_TOPIC};
use crate::shard::{Guard, Shard};
use crate::txn::{Action, Answer, Producer, Request};

/// The client's connection waits meanwhile.
const CALL_PATIENCE: Duration = Duration::from_secs(3);

/// Who refused a write, and with what.
#[derive(Clone, Copy, Debug)]
pub enum Unenlisted {
    Partition(ResponseError),
    /// `TransactionAbortable` if the partition was never added.
    Coordinator(ResponseError),
}

pub struct Enlist {
    transactional_id: StrBytes,
    producer: Producer,
    /// Under transaction version 2 the partitions are added. Before it, the client has done so.
    bumps_epoch: bool,
    partitions: Vec<PartitionId>,
    /// The newest that any of them has had a marker from.
    coordinator_epoch: i32,
}

wire_struct!(Enlist {
    transactional_id,
    producer,
    bumps_epoch,
    partitions,
    coordinator_epoch
});
wire_struct!(Producer { id, epoch });

impl Call for Enlist {
    const KIND: Kind = Kind::Enlist;
    /// Whether each partition is in the transaction.
    type Reply = Result<Vec<bool>, ResponseError>;

    async fn serve(self, shard: Rc<Shard>) -> Self::Reply {
        let Enlist {
            transactional_id,
            producer,
            bumps_epoch,
            partitions,
            coordinator_epoch,
        } = self;
        let action = match bumps_epoch {
            true => Action::Add {
                producer,
                partitions,
                bumps_epoch,
            },
            false => Action::Verify {
                producer,
                partitions,
            },
        };
        let request = Request::new(transactional_id, action);
        match ask_since(&shard, request, coordinator_epoch).await? {
            Answer::Included(included) => Ok(included),
            _ => unreachable!("a reply is of its request's kind"),
        }
    }
}

/// For each partition, given with the first sequence of its write: what to append that write with.
/// There is no guard, and the coordinator is not asked, where the transaction is open already.
pub async fn enlist(
    shard: &Rc<Shard>,
    transactional_id: StrBytes,
    producer: Producer,
    bumps_epoch: bool,
    writes: Vec<(PartitionId, i32)>,
) -> Vec<Result<Option<Guard>, Unenlisted>> {
    let ids: Vec<PartitionId> = writes.iter().map(|(id, _)| *id).collect();
    let guards = on_owners(shard, writes, move |owner, id, sequence| {
        let partition = owner.partition(id).ok_or_else(|| owner.absence(id));
        let guard = partition.and_then(|it| {
            it.begin_verification(producer.id, producer.epoch, sequence, bumps_epoch)
        });
        ready(guard.map_err(|error| error.code()))
    });
    let guards = guards.await.into_iter();
    let mut guards: Vec<_> = guards.map(|it| it.map_err(Unenlisted::Partition)).collect();
    let is_new = |guard: &Result<Option<Guard>, Unenlisted>| matches!(guard, Ok(Some(_)));
    let new = ids
        .into_iter()
        .zip(&guards)
        .filter(|(_, guard)| is_new(guard));
    let partitions: Vec<PartitionId> = new.map(|(id, _)| id).collect();
    let epochs = guards
        .iter()
        .flatten()
        .flatten()
        .map(|it| it.coordinator_epoch);
    let Some(coordinator_epoch) = epochs.max() else {
        return guards;
    };
    let request = Enlist {
        transactional_id,
        producer,
        bumps_epoch,
        partitions,
        coordinator_epoch,
    };
    let included = ask_coordinator(shard, request).await;
    for (place, guard) in guards.iter_mut().filter(|it| is_new(it)).enumerate() {
        let error = match &included {
            Ok(included) if included.get(place) == Some(&true) => continue,
            Ok(_) => ResponseError::TransactionAbortable,
            Err(error) => *error,
        };
        *guard = Err(Unenlisted::Coordinator(error));
    }
    guards
}

async fn ask_coordinator(shard: &Rc<Shard>, request: Enlist) -> Result<Vec<bool>, ResponseError> {
    let leader = shard.route_by_name(TRANSACTIONS_TOPIC).and_then(|route| {
        let index = partition_for(&request.transactional_id, route.topic.partitions.len());
        route.topic.partition(index)?.leader
    });
    let leader = leader.ok_or(ResponseError::CoordinatorNotAvailable)?;
    let reply = calls::call(shard, leader, request, CALL_PATIENCE).await;
    reply.unwrap_or(Err(ResponseError::CoordinatorNotAvailable))
}
