//! Gets a decided transaction's marker into the log of each of its partitions.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use futures::future::join_all;
use kafka_protocol::ResponseError;

use super::Coordinator;
use super::groups::Job;
use super::host::COMMIT_PATIENCE;
use super::owners::on_owners;
use crate::calls::{self, Call, Kind, wire_struct};
use crate::group::Reply;
use crate::metadata::{BrokerId, OFFSETS_TOPIC, PartitionId, TopicName};
use crate::records::Marker;
use crate::shard::Shard;
use crate::txn::Delivery;

/// Longer than a leader waits for its followers, so that its own answer comes first.
const CALL_PATIENCE: Duration = COMMIT_PATIENCE.saturating_add(Duration::from_secs(1));

const PAUSE_MIN: Duration = Duration::from_millis(5);
const PAUSE_MAX: Duration = Duration::from_millis(500);
/// An election takes less than this.
const WARN_AFTER: Duration = Duration::from_secs(30);

/// One transaction's markers for the partitions that one broker leads.
pub struct Markers {
    marker: Marker,
    bumps_epoch: bool,
    /// Each with its leader epoch. A copy that is delayed past an election is thus refused, where
    /// it could otherwise end its producer's next transaction.
    partitions: Vec<(PartitionId, i32)>,
}

wire_struct!(Markers {
    marker,
    bumps_epoch,
    partitions
});
wire_struct!(Marker {
    producer_id,
    producer_epoch,
    coordinator_epoch,
    is_commit
});

impl Call for Markers {
    const KIND: Kind = Kind::Markers;
    type Reply = Vec<Result<(), ResponseError>>;

    async fn serve(self, shard: Rc<Shard>) -> Self::Reply {
        let (marker, bumps_epoch) = (self.marker, self.bumps_epoch);
        on_owners(&shard, self.partitions, move |owner, id, leader_epoch| {
            let owner = owner.clone();
            async move {
                let partition = owner.partition(id);
                let partition = partition.ok_or(ResponseError::NotLeaderOrFollower)?;
                partition.check_leader(leader_epoch)?;
                write_marker(&owner, id, marker, bumps_epoch).await
            }
        })
        .await
    }
}

/// Writes a marker to a partition that this shard owns, and waits until it is committed. It must
/// be awaited to its end, as a call through the mesh is.
pub fn write_marker(
    shard: &Rc<Shard>,
    id: PartitionId,
    marker: Marker,
    bumps_epoch: bool,
) -> impl Future<Output = Result<(), ResponseError>> + use<> {
    let shard = shard.clone();
    async move {
        let partition = shard
            .partition(id)
            .ok_or_else(|| shard.absence(id).code())?;
        if (shard.route_by_id(id.topic)).is_some_and(|it| it.topic.name.as_str() == OFFSETS_TOPIC) {
            // The groups have to see it, in its place among their own records.
            let groups = shard.mesh.service::<Coordinator>().groups.clone();
            return match groups.serve(id, Job::Marker(marker, bumps_epoch)).await {
                Reply::Marker(Err(ResponseError::NotCoordinator)) => {
                    Err(ResponseError::NotLeaderOrFollower)
                }
                Reply::Marker(outcome) => outcome,
                _ => unreachable!("a reply is of its request's kind"),
            };
        }
        let receipt = partition.append_marker(marker, bumps_epoch);
        let receipt = receipt.map_err(|error| error.code())?;
        let outcome = partition.until(|| partition.outcome(&receipt));
        match shard
            .io
            .within(shard.io.now() + COMMIT_PATIENCE, outcome)
            .await
        {
            Some(outcome) => outcome.map_err(|error| error.code()),
            None => Err(ResponseError::RequestTimedOut),
        }
    }
}

/// Returns once every partition has its marker or is deleted, or once it is no longer wanted.
pub(super) async fn deliver(
    shard: &Rc<Shard>,
    delivery: &Delivery,
    marker: Marker,
    is_wanted: impl Fn() -> bool,
) {
    let (io, bumps_epoch) = (&shard.io, delivery.bumps_epoch());
    let mut left: Vec<&(TopicName, i32)> = delivery.partitions().iter().collect();
    let (mut pause, mut warn_at) = (PAUSE_MIN, Some(io.now() + WARN_AFTER));
    while is_wanted() {
        let sends = by_leader(shard, &mut left)
            .into_iter()
            .map(|(leader, share)| async move {
                let partitions = share.iter().map(|(_, target)| *target).collect();
                let markers = Markers {
                    marker,
                    bumps_epoch,
                    partitions,
                };
                let results = calls::call(shard, leader, markers, CALL_PATIENCE).await;
                let mut results = results.unwrap_or_default().into_iter();
                let failed = share
                    .into_iter()
                    .filter(move |_| !results.next().is_some_and(is_final));
                failed.map(|(partition, _)| partition)
            });
        left.extend(join_all(sends).await.into_iter().flatten());
        let Some((topic, index)) = left.first() else {
            return;
        };
        if warn_at.take_if(|at| *at <= io.now()).is_some() {
            tracing::warn!(
                "the transaction of producer {} waits for a marker in {} partitions, such as \
                 {topic}-{index}",
                marker.producer_id,
                left.len()
            );
        }
        io.sleep(pause).await;
        pause = PAUSE_MAX.min(pause * 2);
    }
}

/// A partition that has seen a later epoch of the producer has nothing open for this marker to end.
fn is_final(result: Result<(), ResponseError>) -> bool {
    matches!(result, Ok(()) | Err(ResponseError::InvalidProducerEpoch))
}

/// A partition as its transaction names it, and as a call does.
type Addressed<'a> = (&'a (TopicName, i32), (PartitionId, i32));

/// Leaves in `left` only the partitions that have no leader.
///
/// A coordinator knew each partition when it was added, and one that took over has heard of all
/// that happened before its election. So a partition that is unknown here has been deleted.
fn by_leader<'a>(
    shard: &Shard,
    left: &mut Vec<&'a (TopicName, i32)>,
) -> BTreeMap<BrokerId, Vec<Addressed<'a>>> {
    let (routes, mut shares) = (shard.route_table(), BTreeMap::<_, Vec<_>>::new());
    left.retain(|&partition| {
        let (topic, index) = (
            routes.by_name(&partition.0).map(|it| &it.topic),
            partition.1,
        );
        let Some((topic, state)) = topic.and_then(|it| Some((it.id, it.partition(index)?))) else {
            return false;
        };
        if let Some(leader) = state.leader {
            let target = (PartitionId { topic, index }, state.leader_epoch.0);
            shares.entry(leader).or_default().push((partition, target));
        }
        state.leader.is_none()
    });
    shares
}
