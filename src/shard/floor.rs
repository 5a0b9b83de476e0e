//! What a leader does about the old end of its partition: DeleteRecords, and letting tombstones go.

use std::rc::Rc;
use std::time::{Duration, Instant};

use kafka_protocol::ResponseError;

use super::{Partition, log_error_code};
use crate::metadata::{BrokerEpoch, BrokerId, LeaderEpoch};
use crate::protocol::FloorReport;

/// In place of an offset: all that is committed.
const HIGH_WATERMARK: i64 = -1;
/// As in Kafka, a request's timeout is for the followers. The leader's own disk gets at least this.
const DISK_PATIENCE: Duration = Duration::from_secs(30);

/// Records that are hidden on the leader, and may yet come back after a crash or an election.
#[derive(Clone, Copy)]
pub struct Deletion {
    offset: i64,
    epoch: LeaderEpoch,
    begun: Instant,
}

impl Partition {
    /// Refuses what Kafka refuses, in its order.
    pub fn delete_records(&self, offset: i64) -> Result<Deletion, ResponseError> {
        self.check_leader(-1)?;
        let log = &self.log;
        log.check_readable()
            .map_err(|error| log_error_code(&error))?;
        if log.config().compacts && !log.config().deletes {
            return Err(ResponseError::PolicyViolation);
        }
        let committed = log.committed_offset();
        let offset = match offset {
            0.. if offset <= committed => offset,
            HIGH_WATERMARK | 0.. if !self.knows_high_watermark() => {
                return Err(ResponseError::LeaderNotAvailable);
            }
            HIGH_WATERMARK => committed,
            _ => return Err(ResponseError::OffsetOutOfRange),
        };
        log.delete_below(offset);
        Ok(Deletion {
            offset,
            epoch: self.leader_epoch(),
            begun: self.shard.io.now(),
        })
    }

    /// Gives the log's start once the deletion is on the disk of every replica that is alive or
    /// could be elected.
    pub async fn await_deletion(
        &self,
        deletion: Deletion,
        timeout: Duration,
    ) -> Result<i64, ResponseError> {
        let Deletion { offset, begun, .. } = deletion;
        let is_here = || self.log.floor().report().deleted_below >= offset;
        let is_everywhere = || {
            let members = self.shard.members();
            self.lead(|leadership| leadership.has_deleted_below(offset, &members)) == Some(true)
        };
        let stages: [(Duration, &dyn Fn() -> bool); 2] = [
            (timeout.max(DISK_PATIENCE), &is_here),
            (timeout, &is_everywhere),
        ];
        for (timeout, is_done) in stages {
            let outcome = self.until(|| match self.log.check_readable() {
                _ if !self.leads_in(deletion.epoch) => {
                    Some(Err(self.shard.absence(self.id).code()))
                }
                Err(error) => Some(Err(log_error_code(&error))),
                Ok(()) => is_done().then_some(Ok(())),
            });
            let outcome = self.shard.io.within(begun + timeout, outcome).await;
            outcome.unwrap_or(Err(ResponseError::RequestTimedOut))?;
        }
        Ok(self.log.start_offset())
    }

    pub fn on_follower_floor(
        self: &Rc<Self>,
        follower: BrokerId,
        broker_epoch: BrokerEpoch,
        report: FloorReport,
    ) {
        if self.lead(|leadership| leadership.on_floor(follower, broker_epoch, report)) == Some(true)
        {
            self.review_purge();
            self.review();
            self.changed.notify();
        }
    }

    /// A follower hears from its leader how far the others are.
    pub(super) fn review_purge(&self) {
        let clean = self.lead(|leadership| leadership.followers_clean_below());
        self.log.allow_purge(clean.unwrap_or(0));
    }
}
