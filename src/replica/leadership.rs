//! A partition's leader in one epoch: how far its followers are, how far records are replicated,
//! and what the ISR should become.
//!
//! Only the controller changes the ISR. The leader has one proposal out at a time, which has no
//! answer but a new partition epoch.

use std::time::Duration;

use crate::metadata::{
    BrokerEpoch, BrokerId, IsrIntent, IsrProposal, Members, PartitionId, PartitionState, Rule,
};
use crate::protocol::FloorReport;

/// How often [`Leadership::on_tick`] is called while it is wanted. Waits are counted in ticks, so a
/// leader that stalls does not blame its followers for the time.
pub const TICK: Duration = Duration::from_millis(250);
const TICKS_TO_RESEND: u32 = 2;
const TICKS_AFTER_REFUSAL: u32 = 2;
const TICKS_TO_HAND_OVER: u32 = 2;
const TICKS_WITHOUT_ROOM: u32 = 2;

/// The leader's own log.
#[derive(Clone, Copy, Debug)]
pub struct OwnLog {
    pub high_watermark: i64,
    /// Followers are sent only what is below this.
    pub settled_offset: i64,
    pub end_offset: i64,
    pub deleted_below: i64,
    pub has_failed: bool,
    pub lacks_room: bool,
}

#[derive(Debug)]
pub struct Leadership {
    id: PartitionId,
    state: PartitionState,
    min_isr: usize,
    /// Where the log ended at the election. Earlier leaders may have committed all below it.
    epoch_start: i64,
    lag_ticks_max: u32,
    followers: Vec<Follower>,
    /// With the ticks since it was last sent.
    proposal: Option<(IsrProposal, u32)>,
    quiet_ticks: u32,
    hand_over_ticks: u32,
    /// The settled offset, and the ticks for which it has stayed there with more to settle.
    stuck: (i64, u32),
    roomless_ticks: u32,
}

#[derive(Debug)]
struct Follower {
    id: BrokerId,
    /// What it holds, and in which of its lives it said so. Nothing counts from earlier epochs.
    progress: Option<(BrokerEpoch, i64)>,
    /// Likewise, of the old end of its log.
    floor: Option<(BrokerEpoch, FloorReport)>,
    /// The offset that it has to reach next, and the ticks that it has taken so far.
    behind: Option<(i64, u32)>,
    /// The high watermark at its last report.
    chased: i64,
    /// Ticks for which the high watermark waits for it, though it is not in the ISR. Under steady
    /// writes it could never catch up otherwise.
    awaited_ticks: u32,
}

impl Follower {
    fn offset(&self) -> i64 {
        self.progress.map_or(-1, |(_, offset)| offset)
    }

    fn floor(&self) -> FloorReport {
        self.floor.map(|(_, floor)| floor).unwrap_or_default()
    }
}

impl Leadership {
    pub fn new(
        id: PartitionId,
        state: &PartitionState,
        min_insync_replicas: usize,
        lag_max: Duration,
        log_end: i64,
    ) -> Leadership {
        let mut leadership = Leadership {
            id,
            state: state.clone(),
            min_isr: 0,
            epoch_start: log_end,
            lag_ticks_max: lag_max.div_duration_f64(TICK).ceil() as u32,
            followers: Vec::new(),
            proposal: None,
            quiet_ticks: 0,
            hand_over_ticks: 0,
            stuck: (0, 0),
            roomless_ticks: 0,
        };
        leadership.on_state(state, min_insync_replicas);
        leadership
    }

    /// A new state in the same leader epoch.
    pub fn on_state(&mut self, state: &PartitionState, min_insync_replicas: usize) {
        let was_refused = self.proposal.take().is_some()
            && (&state.isr, state.successor) == (&self.state.isr, self.state.successor);
        self.quiet_ticks = if was_refused { TICKS_AFTER_REFUSAL } else { 0 };
        if state.successor != self.state.successor {
            self.hand_over_ticks = 0;
        }
        self.state = state.clone();
        self.set_min_isr(min_insync_replicas);
        self.followers
            .retain(|follower| state.replicas.contains(&follower.id));
        for &id in state
            .replicas
            .iter()
            .filter(|id| Some(**id) != state.leader)
        {
            match self.followers.iter_mut().find(|follower| follower.id == id) {
                Some(follower) => follower.awaited_ticks = 0,
                None => self.followers.push(Follower {
                    id,
                    progress: None,
                    floor: None,
                    behind: None,
                    chased: i64::MAX,
                    awaited_ticks: 0,
                }),
            }
        }
    }

    /// A proposal that is out stays out: the controller may still store it.
    pub fn set_min_isr(&mut self, min_insync_replicas: usize) {
        self.min_isr = self.state.min_isr(min_insync_replicas);
    }

    pub fn has_min_isr(&self) -> bool {
        self.state.isr.len() >= self.min_isr
    }

    /// Whether the partition would go on committing without this replica.
    fn is_dispensable(&self) -> bool {
        self.state.isr.len() > self.min_isr
    }

    pub fn is_in_isr(&self, id: BrokerId) -> bool {
        self.state.isr.contains(&id)
    }

    pub fn is_handing_over(&self) -> bool {
        self.state.successor.is_some()
    }

    pub fn has_followers(&self) -> bool {
        !self.followers.is_empty()
    }

    pub fn epoch_start(&self) -> i64 {
        self.epoch_start
    }

    /// The followers in the ISR that hold everything below `offset`.
    pub fn followers_at(&self, offset: i64) -> impl Iterator<Item = BrokerId> {
        let holding = self
            .followers
            .iter()
            .filter(move |follower| follower.offset() >= offset);
        holding
            .map(|follower| follower.id)
            .filter(|id| self.state.isr.contains(id))
    }

    /// The high watermark may rise to here. It stays put below `min.insync.replicas`, so that those
    /// who left the ISR last still hold all that is committed.
    pub fn replicated(&self) -> i64 {
        if !self.has_min_isr() {
            return 0;
        }
        // The controller may store a proposal at any moment, or never.
        let proposed = self.proposal.as_ref().map(|(proposal, _)| &proposal.isr);
        let counts = |follower: &&Follower| match proposed {
            Some(proposed) if !Rule::WaitForProposedIsr.holds() => proposed.contains(&follower.id),
            _ => {
                self.state.isr.contains(&follower.id)
                    || proposed.is_some_and(|isr| isr.contains(&follower.id))
                    || follower.awaited_ticks > 0
            }
        };
        self.followers
            .iter()
            .filter(counts)
            .map(Follower::offset)
            .min()
            .unwrap_or(i64::MAX)
    }

    /// A follower whose log is a prefix of the leader's holds everything below `offset`. False if it
    /// is not a replica.
    pub fn on_progress(
        &mut self,
        id: BrokerId,
        broker_epoch: BrokerEpoch,
        offset: i64,
        high_watermark: i64,
    ) -> bool {
        let Some(follower) = self.followers.iter_mut().find(|follower| follower.id == id) else {
            return false;
        };
        if follower
            .progress
            .is_some_and(|(epoch, _)| epoch < broker_epoch)
        {
            // What it reached before a restart says nothing of how far behind it is now.
            follower.chased = i64::MAX;
        }
        if follower.progress < Some((broker_epoch, offset)) {
            follower.progress = Some((broker_epoch, offset));
            follower.behind.take_if(|(target, _)| offset >= *target);
            let is_close =
                offset >= follower.chased.max(self.epoch_start) && offset < high_watermark;
            if is_close && !self.state.isr.contains(&id) {
                follower.awaited_ticks = 2;
            }
            follower.chased = high_watermark;
        }
        true
    }

    /// True if that is news.
    pub fn on_floor(
        &mut self,
        id: BrokerId,
        broker_epoch: BrokerEpoch,
        floor: FloorReport,
    ) -> bool {
        let is_it = |follower: &&mut Follower| {
            follower.id == id
                && follower
                    .floor
                    .is_none_or(|(epoch, _)| epoch <= broker_epoch)
        };
        self.followers
            .iter_mut()
            .find(is_it)
            .is_some_and(|follower| {
                let before = follower.floor();
                follower.floor = Some((broker_epoch, floor));
                floor != before
            })
    }

    /// Every follower counts, also one that is offline.
    pub fn followers_clean_below(&self) -> i64 {
        let counted = self.followers.iter();
        let counted = counted.filter(|_| Rule::KeepTombstonesForReplicas.holds());
        let clean = counted.map(|follower| follower.floor().clean);
        clean.min().unwrap_or(i64::MAX)
    }

    /// Whether every follower that is alive or could be elected has done so. The others have to
    /// before they join the ISR.
    pub fn has_deleted_below(&self, offset: i64, members: &Members) -> bool {
        let counts = |id: &BrokerId| {
            self.state.isr.contains(id)
                || self.state.elr.contains(id)
                || (self.proposal.as_ref()).is_some_and(|(proposal, _)| proposal.isr.contains(id))
                || members.is_live(*id)
        };
        let mut followers = self.followers.iter();
        followers.all(|follower| follower.floor().deleted_below >= offset || !counts(&follower.id))
    }

    /// Stops waiting for followers outside the ISR that could not join it, such as stopping ones.
    pub fn await_only_live(&mut self, members: &Members) {
        for follower in self.followers.iter_mut().filter(|it| it.awaited_ticks > 0) {
            if !members.is_live(follower.id) {
                follower.awaited_ticks = 0;
            }
        }
    }

    /// A follower's log takes no appends, so there is no point in waiting for it.
    pub fn on_failed(&mut self, id: BrokerId, broker_epoch: BrokerEpoch, log: OwnLog) {
        // The report may be a late one, from a process that has since been replaced.
        let is_it = |it: &&mut Follower| {
            it.id == id
                && it.progress.is_some_and(|(epoch, offset)| {
                    epoch == broker_epoch && offset < log.settled_offset
                })
        };
        if let Some(follower) = self.followers.iter_mut().find(is_it) {
            follower.behind = Some((follower.offset() + 1, u32::MAX));
            follower.awaited_ticks = 0;
        }
    }

    /// Gives the proposal that has waited too long for its effect, to be sent again.
    pub fn on_tick(&mut self, log: OwnLog) -> Option<IsrProposal> {
        for follower in &mut self.followers {
            follower.awaited_ticks = follower.awaited_ticks.saturating_sub(1);
            follower.behind = match follower.behind {
                Some((target, ticks)) => Some((target, ticks.saturating_add(1))),
                None => (follower.offset() < log.settled_offset).then_some((log.settled_offset, 0)),
            };
        }
        let is_stuck = log.settled_offset < log.end_offset && log.settled_offset == self.stuck.0;
        let count = |holds, ticks: u32| if holds { ticks.saturating_add(1) } else { 0 };
        self.stuck = (log.settled_offset, count(is_stuck, self.stuck.1));
        self.roomless_ticks = count(log.lacks_room, self.roomless_ticks);
        self.quiet_ticks = self.quiet_ticks.saturating_sub(1);
        self.hand_over_ticks += u32::from(self.is_handing_over());
        let (proposal, ticks) = self.proposal.as_mut()?;
        *ticks = (*ticks + 1) % TICKS_TO_RESEND;
        (*ticks == 0).then(|| proposal.clone())
    }

    /// False once nothing can happen without an append, a report or a new state.
    pub fn wants_ticks(&self, log: OwnLog) -> bool {
        let is_watched = |follower: &Follower| {
            follower.awaited_ticks > 0
                || (self.state.isr.contains(&follower.id) && follower.offset() < log.settled_offset)
        };
        let is_troubled = log.lacks_room || log.settled_offset < log.end_offset;
        self.proposal.is_some()
            || (is_troubled && self.is_dispensable())
            || self.quiet_ticks > 0
            || self.is_handing_over()
            || self.followers.iter().any(is_watched)
    }

    /// A new proposal, if one is due. [`Leadership::replicated`] has to be applied before it is sent.
    pub fn propose(&mut self, log: OwnLog, members: &Members) -> Option<IsrProposal> {
        if self.proposal.is_some() || self.quiet_ticks > 0 || !self.has_followers() {
            return None;
        }
        let (mut leaving, mut joining) = (Vec::new(), Vec::new());
        let is_hung = self.stuck.0 == log.settled_offset && self.stuck.1 >= self.lag_ticks_max;
        let is_full = log.lacks_room && self.roomless_ticks >= TICKS_WITHOUT_ROOM;
        let intent = if log.has_failed || ((is_hung || is_full) && self.is_dispensable()) {
            leaving.extend(self.state.leader);
            if log.has_failed {
                IsrIntent::Resign
            } else {
                IsrIntent::StepDown
            }
        } else if let Some(successor) = self.state.successor {
            let has_all = self.followers_at(log.end_offset).any(|id| id == successor)
                && log.high_watermark >= log.end_offset;
            (has_all || self.hand_over_ticks >= TICKS_TO_HAND_OVER)
                .then_some(IsrIntent::HandOver)?
        } else {
            for follower in &self.followers {
                let is_lagging = follower
                    .behind
                    .is_some_and(|(_, ticks)| ticks >= self.lag_ticks_max);
                if self.state.isr.contains(&follower.id) {
                    leaving.extend(is_lagging.then_some(follower.id));
                } else if !is_lagging {
                    joining.extend(
                        self.may_join(follower, log, members)
                            .map(|epoch| (follower.id, epoch)),
                    );
                }
            }
            (!leaving.is_empty() || !joining.is_empty()).then_some(IsrIntent::Change)?
        };
        let staying = self
            .state
            .isr
            .iter()
            .copied()
            .filter(|id| !leaving.contains(id));
        let proposal = IsrProposal {
            id: self.id,
            leader_epoch: self.state.leader_epoch,
            partition_epoch: self.state.partition_epoch,
            intent,
            isr: staying.chain(joining.iter().map(|(id, _)| *id)).collect(),
            joining,
        };
        self.proposal = Some((proposal.clone(), 0));
        Some(proposal)
    }

    fn may_join(&self, follower: &Follower, log: OwnLog, members: &Members) -> Option<BrokerEpoch> {
        let ((epoch, offset), broker) = (follower.progress?, members.brokers.get(&follower.id)?);
        // A broker that has restarted may have lost what it once reported.
        let is_same_life = broker.epoch == epoch || !Rule::CheckBrokerEpochs.holds();
        let has_all_committed = offset >= log.high_watermark.max(self.epoch_start);
        let has_deleted = follower.floor().deleted_below >= log.deleted_below;
        (members.is_live(follower.id) && is_same_life && has_all_committed && has_deleted)
            .then_some(epoch)
    }
}
