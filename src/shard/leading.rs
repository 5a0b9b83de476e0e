//! What a partition does as its leader: appends, acknowledgements, and looking after the ISR.

use std::rc::Rc;
use std::time::Duration;

use super::partition::Role;
use super::{Partition, PartitionError};
use crate::config::Side;
use crate::log::LogError;
use crate::metadata::{BrokerEpoch, BrokerId, LeaderEpoch, Rule};
use crate::records::{BatchHeader, NO_TIMESTAMP, ValidBatch};
use crate::replica::{Leadership, OwnLog, Terms};

/// The Java producer gives a request up after 30 s. Other clients send a first batch alone.
const FIRST_BATCH_PATIENCE: Duration = Duration::from_secs(45);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Acks {
    Leader,
    All,
}

/// A batch in the leader's log. The offsets mean that batch only while the epoch lasts.
#[derive(Clone, Copy, Debug)]
pub struct Receipt {
    pub base_offset: i64,
    /// [`NO_TIMESTAMP`] unless the topic has `LogAppendTime`.
    pub append_time_ms: i64,
    end_offset: i64,
    epoch: LeaderEpoch,
    acks: Acks,
}

impl Partition {
    pub(super) fn lead<T>(&self, with: impl FnOnce(&mut Leadership) -> T) -> Option<T> {
        match &mut *self.role.borrow_mut() {
            Role::Leader(leadership) => Some(with(leadership)),
            _ => None,
        }
    }

    /// `is_overtaking` says that an earlier batch of its producer was refused before it got here.
    pub fn append(
        self: &Rc<Self>,
        batch: ValidBatch,
        acks: Acks,
        is_overtaking: bool,
    ) -> Result<Receipt, PartitionError> {
        self.append_verified(batch, acks, is_overtaking, None)
    }

    pub(super) fn append_on(
        self: &Rc<Self>,
        mut batch: ValidBatch,
        acks: Acks,
        mut terms: Terms,
    ) -> Result<Receipt, PartitionError> {
        let (header, epoch, now_ms) = (
            *batch.header(),
            self.leader_epoch(),
            self.shard.io.wall_ms(),
        );
        // Here and not where it was checked, so that times rise with offsets.
        let is_stamped = self.log.config().log_append_time;
        if is_stamped {
            batch.set_append_time(now_ms);
        }
        terms.is_overtaking = terms.is_overtaking
            || self
                .refusals
                .borrow_mut()
                .is_overtaking(|| (), &header, now_ms);
        let appended = match self
            .lead(|leadership| (leadership.is_handing_over(), leadership.has_min_isr()))
        {
            None if self.log.is_offline() => Err(LogError::Offline.into()),
            None | Some((true, _)) => Err(PartitionError::NotLeader),
            Some((_, false)) if acks == Acks::All => Err(PartitionError::NotEnoughReplicas),
            Some(_) if self.may_lack_first_batch(&header) => Err(PartitionError::FirstBatchAwaited),
            Some(_) => self
                .log
                .append(batch, epoch, terms)
                .map_err(PartitionError::Log),
        };
        if appended
            .as_ref()
            .is_err_and(|error| error.code().is_retriable())
        {
            self.refusals.borrow_mut().note((), &header, now_ms);
        }
        if matches!(appended, Err(PartitionError::Log(LogError::DiskFull))) {
            self.was_refused_room.set(true);
        }
        // A write that never ends announces nothing.
        if self.was_refused_room.get() || self.log.settled_offset() < self.log.log_end().offset {
            self.start_ticking();
        }
        if appended.is_ok() && !header.is_control() {
            (self.shard.metrics).on_appended(self.id.topic, header.record_count(), header.size());
        }
        appended.map(|appended| Receipt {
            base_offset: appended.base_offset,
            append_time_ms: match is_stamped {
                true => appended.max_timestamp,
                false => NO_TIMESTAMP,
            },
            end_offset: appended.end_offset,
            epoch,
            acks,
        })
    }

    /// A producer that is new to the partition may have sent its first batch to the last leader,
    /// and later ones here before it learns that the first has to be sent again.
    fn may_lack_first_batch(&self, header: &BatchHeader) -> bool {
        self.took_over_at
            .get()
            .is_some_and(|at| self.shard.io.now() < at + FIRST_BATCH_PATIENCE)
            && header.has_producer_id()
            && header.base_sequence() > 0
            && !self.log.producers().knows(header.producer_id())
    }

    /// Whether it has refused a producer for lack of space, and would still.
    pub fn lacks_room(&self) -> bool {
        self.was_refused_room
            .update(|was| was && !self.log.has_room());
        self.was_refused_room.get()
    }

    pub fn is_settled(&self, receipt: &Receipt) -> bool {
        self.log.settled_offset() >= receipt.end_offset
    }

    /// Whether the batch may be acknowledged, or `None` while that is open.
    pub fn outcome(&self, receipt: &Receipt) -> Option<Result<(), PartitionError>> {
        let reached = match receipt.acks {
            Acks::Leader => self.log.settled_offset(),
            Acks::All => self.log.committed_offset(),
        };
        match self.log.check_sound() {
            _ if !self.leads_in(receipt.epoch) && Rule::FailWaitersOnRoleChange.holds() => {
                Some(Err(self.shard.absence(self.id)))
            }
            _ if reached >= receipt.end_offset => Some(Ok(())),
            Err(error) => Some(Err(error.into())),
            Ok(())
                if receipt.acks == Acks::All
                    && self.lead(|leadership| leadership.has_min_isr()) == Some(false) =>
            {
                Some(Err(PartitionError::NotEnoughReplicasAfterAppend))
            }
            Ok(()) => None,
        }
    }

    /// Whether it leads and takes no appends, until its successor has taken over.
    pub fn is_handing_over(&self) -> bool {
        self.lead(|leadership| leadership.is_handing_over()) == Some(true)
    }

    /// Whether it leads, with a high watermark that is not below any earlier leader's.
    pub fn knows_high_watermark(&self) -> bool {
        self.lead(|leadership| leadership.epoch_start())
            .is_some_and(|start| self.log.committed_offset() >= start)
    }

    /// Whether what it sends to `follower` counts against the leader's throttle.
    pub fn throttles(&self, follower: BrokerId) -> bool {
        self.is_listed(Side::Leader)
            && self.lead(|leadership| leadership.is_in_isr(follower)) == Some(false)
    }

    /// A follower in the ISR that is in `rack` and has reached `offset`, unless the leader is there.
    pub fn replica_in_rack(&self, rack: &str, offset: i64) -> Option<BrokerId> {
        let members = self.shard.members();
        let is_in_rack = |id: &BrokerId| {
            members
                .brokers
                .get(id)
                .is_some_and(|broker| broker.rack.as_deref() == Some(rack))
        };
        let elsewhere = !is_in_rack(&self.shard.config.node_id);
        self.lead(|leadership| leadership.followers_at(offset).find(is_in_rack))?
            .filter(|_| elsewhere)
    }

    /// A follower whose log agrees with this one holds everything below `offset`. False unless this
    /// is its leader.
    pub fn on_follower_progress(
        self: &Rc<Self>,
        follower: BrokerId,
        broker_epoch: BrokerEpoch,
        offset: i64,
    ) -> bool {
        let high_watermark = self.log.committed_offset();
        let is_follower = self.lead(|leadership| {
            leadership.on_progress(follower, broker_epoch, offset, high_watermark)
        });
        self.review();
        is_follower == Some(true)
    }

    pub(super) fn on_reconfigured(self: &Rc<Self>) {
        let min_insync_replicas = self.log.config().min_insync_replicas;
        self.lead(|leadership| leadership.set_min_isr(min_insync_replicas));
        self.review();
        self.changed.notify();
    }

    pub fn on_follower_failed(self: &Rc<Self>, follower: BrokerId, broker_epoch: BrokerEpoch) {
        let log = self.own_log();
        self.lead(|leadership| leadership.on_failed(follower, broker_epoch, log));
        self.review();
    }

    fn own_log(&self) -> OwnLog {
        OwnLog {
            high_watermark: self.log.committed_offset(),
            settled_offset: self.log.settled_offset(),
            end_offset: self.log.log_end().offset,
            deleted_below: self.log.floor().deleted_below(),
            lacks_room: self.lacks_room(),
            has_failed: matches!(self.log.check_readable(), Err(LogError::Offline)),
        }
    }

    /// Brings the high watermark and the ISR up to date. Every input of a leader ends here.
    pub(super) fn review(self: &Rc<Self>) {
        let replicated = self.lead(|leadership| {
            leadership.await_only_live(&self.shard.members.borrow());
            leadership.replicated()
        });
        let Some(replicated) = replicated else {
            return;
        };
        self.log.set_replicated(replicated);
        let log = self.own_log();
        let proposed = self.lead(|leadership| {
            Some((
                leadership.propose(log, &self.shard.members.borrow())?,
                leadership.replicated(),
            ))
        });
        if let Some((proposal, replicated)) = proposed.flatten() {
            self.log.set_replicated(replicated);
            self.shard.proposals.push(proposal);
        }
        if self.lead(|leadership| leadership.wants_ticks(log)) == Some(true) {
            self.start_ticking();
        }
    }

    pub(super) fn start_ticking(self: &Rc<Self>) {
        if !self.is_ticking.get()
            && self.lead(|leadership| leadership.has_followers()) == Some(true)
        {
            self.is_ticking.set(true);
            self.shard.ticking.push(self.clone());
        }
    }

    pub(super) fn on_tick(self: &Rc<Self>) {
        self.is_ticking.set(false);
        let log = self.own_log();
        if let Some(proposal) = self.lead(|leadership| leadership.on_tick(log)).flatten() {
            self.shard.proposals.push(proposal);
        }
        self.review();
    }
}
