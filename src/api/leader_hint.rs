//! Where a client that has the wrong leader or epoch should go.

use kafka_protocol::ResponseError::{self, FencedLeaderEpoch, NotLeaderOrFollower};

use crate::protocol::{LeaderHint, TopicKey};
use crate::shard::Shard;

pub(super) fn leader_hint(
    shard: &Shard,
    topic: &TopicKey,
    index: i32,
    error: ResponseError,
) -> Option<LeaderHint> {
    matches!(error, NotLeaderOrFollower | FencedLeaderEpoch).then_some(())?;
    let routes = shard.route_table();
    let state = routes.find(topic).ok()?.topic.partition(index)?;
    Some(LeaderHint {
        leader: state.leader?,
        epoch: state.leader_epoch,
        members: shard.members(),
    })
}
