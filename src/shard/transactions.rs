//! What a leader does for transactions: admitting a transaction's first batch, and ending it.

use std::rc::Rc;

use super::{Acks, Partition, PartitionError, Receipt};
use crate::log::LogError;
use crate::metadata::LeaderEpoch;
use crate::records::{Marker, ValidBatch};
use crate::replica::Terms;

/// Taken before a coordinator is asked whether a transaction includes the partition. It shows at the
/// append whether that transaction may have ended meanwhile.
#[derive(Clone, Copy, Debug)]
pub struct Guard {
    /// A coordinator from before this epoch does not know how the last transaction ended.
    pub coordinator_epoch: i32,
    leader_epoch: LeaderEpoch,
    log_end: i64,
    bumps_epoch: bool,
}

impl Partition {
    /// `None` if the transaction is open here already. `bumps_epoch` is for transaction version 2.
    pub fn begin_verification(
        &self,
        producer_id: i64,
        epoch: i16,
        sequence: i32,
        bumps_epoch: bool,
    ) -> Result<Option<Guard>, PartitionError> {
        if !self.log.producers().knows(producer_id) && sequence >= 0 {
            // If this batch is refused, those behind it must not be taken for the first.
            let (refusals, now_ms) = (&mut self.refusals.borrow_mut(), self.shard.io.wall_ms());
            refusals.note_sequence(((), producer_id), epoch, sequence, now_ms);
        }
        if self.log.is_offline() {
            return Err(LogError::Offline.into());
        } else if !self.is_leader() {
            return Err(PartitionError::NotLeader);
        }
        let is_needed = self.log.producers().needs_verification(producer_id, epoch);
        Ok(is_needed.map_err(LogError::from)?.then(|| Guard {
            coordinator_epoch: self.log.producers().coordinator_epoch(producer_id),
            leader_epoch: self.leader_epoch(),
            log_end: self.log.log_end().offset,
            bumps_epoch,
        }))
    }

    /// Like [`Partition::append`], for a batch whose coordinator has answered since `guard` was taken.
    pub fn append_verified(
        self: &Rc<Self>,
        batch: ValidBatch,
        acks: Acks,
        is_overtaking: bool,
        guard: Option<Guard>,
    ) -> Result<Receipt, PartitionError> {
        if guard.is_some_and(|guard| guard.leader_epoch != self.leader_epoch()) {
            return Err(PartitionError::NotLeader);
        }
        let terms = Terms {
            is_overtaking,
            verified_at: guard.map(|guard| guard.log_end),
            bumps_epoch: guard.is_some_and(|guard| guard.bumps_epoch),
            ..Terms::default()
        };
        self.append_on(batch, acks, terms)
    }

    /// The receipt waits for all in-sync replicas. `bumps_epoch` is for transaction version 2.
    pub fn append_marker(
        self: &Rc<Self>,
        marker: Marker,
        bumps_epoch: bool,
    ) -> Result<Receipt, PartitionError> {
        let terms = Terms {
            bumps_epoch,
            ..Terms::default()
        };
        self.append_on(marker.batch(self.shard.io.wall_ms()), Acks::All, terms)
    }
}
