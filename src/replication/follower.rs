//! One follower's course: pull, and do what it takes whenever that stops.

use std::rc::Rc;
use std::time::Duration;

use super::Replication;
use super::puller::{Source, Stop};
use crate::metadata::{LogEnd, Rule};
use crate::protocol::Ending;
use crate::replica::Producers;
use crate::shard::{Following, Partition};

/// A new leader may hear of its election a moment after its followers, so the first pause is short.
const PAUSE_MIN: Duration = Duration::from_millis(5);
const PAUSE_MAX: Duration = Duration::from_secs(1);

/// Runs for as long as the partition is a follower, of whichever leader.
pub async fn follow(replication: Rc<Replication>, partition: Rc<Partition>) {
    while let Some(following) = partition.keep_following() {
        follow_one(&replication, &partition, following).await;
    }
}

async fn follow_one(
    replication: &Rc<Replication>,
    partition: &Rc<Partition>,
    following: Following,
) {
    let (io, log) = (&replication.shard.io, &partition.log);
    let is_outdated = || partition.following() != Some(following);
    let mut source = Source {
        leader: following.leader,
        shard: replication.shard.mesh.here().0,
        is_throttled: following.is_throttled,
    };
    if !Rule::TruncateByEpoch.holds() {
        let offset = log.committed_offset();
        let cut = log.truncate_to_agree(LogEnd {
            offset,
            ..log.log_end()
        });
        partition.keeping_role(cut).await.ok();
    }
    let (mut pause, mut has_warned) = (PAUSE_MIN, false);
    while !is_outdated() {
        if log.check_readable().is_err() {
            return partition.until_state(is_outdated).await;
        }
        // Back in the ISR, it would only have to step down again.
        if partition.lacks_room() {
            io.within(io.now() + PAUSE_MAX, partition.until_state(is_outdated))
                .await;
            continue;
        }
        let before = log.log_end();
        let goes_on = match replication.pull(source, partition, following).await {
            _ if is_outdated() => return,
            Stop::Again => true,
            Stop::Leader(Ending::Moved(shard)) => {
                std::mem::replace(&mut source.shard, shard) != shard
            }
            Stop::Leader(Ending::Diverged(shared)) => {
                let truncated = partition.keeping_role(log.truncate_to_agree(shared)).await;
                tracing::debug!(
                    "truncated {:?} from {before:?} to {:?}",
                    partition.id,
                    log.log_end()
                );
                truncated.is_ok() && log.log_end() != before
            }
            Stop::Leader(Ending::Restart {
                offset,
                purge,
                producers,
            }) if let Ok(producers) = Producers::decode(&mut &producers[..]) => {
                tracing::debug!(
                    "emptying {:?}, which ended at {before:?}, to start at {offset}",
                    partition.id
                );
                partition
                    .keeping_role(log.restart_at(offset, purge, producers))
                    .await
                    .is_ok()
                    && log.log_end() != before
            }
            Stop::BadBatch => {
                if !std::mem::replace(&mut has_warned, true) {
                    let (leader, offset) = (following.leader, log.log_end().offset);
                    tracing::warn!(
                        "broker {leader} sent a damaged batch for offset {offset} of {:?}",
                        log.dir()
                    );
                }
                false
            }
            Stop::Leader(Ending::NotNow | Ending::Restart { .. }) | Stop::Refused => false,
        };
        if log.log_end() != before {
            pause = PAUSE_MIN;
        }
        if !goes_on {
            io.within(io.now() + pause, partition.until_state(is_outdated))
                .await;
            pause = PAUSE_MAX.min(pause * 2);
        }
    }
}
