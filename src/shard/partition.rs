//! A replica on its owner: its log, its role, and whoever waits for either to change.

use std::cell::{Cell, RefCell};
use std::cmp::Ordering;
use std::rc::{Rc, Weak};
use std::time::Instant;

use kafka_protocol::ResponseError;
use rustc_hash::FxHashSet;

use super::fetch::Watch;
use super::{PartitionError, Shard};
use crate::config::Side;
use crate::io::Signal;
use crate::log::{Log, Observer};
use crate::metadata::{BrokerId, LeaderEpoch, LogEnd, PartitionId, PartitionState};
use crate::replica::{Leadership, Refusals};

pub struct Partition {
    pub id: PartitionId,
    pub log: Rc<Log>,
    pub(super) shard: Rc<Shard>,
    pub(super) role: RefCell<Role>,
    leader_epoch: Cell<LeaderEpoch>,
    /// Of the last state that was applied.
    partition_epoch: Cell<Option<i32>>,
    /// While this is set, a follower is changing the log and a new state has to wait.
    deferred: RefCell<Option<Deferred>>,
    pub(super) refusals: RefCell<Refusals<()>>,
    /// When it last became the leader, if another broker may have led before.
    pub(super) took_over_at: Cell<Option<Instant>>,
    pub(super) was_refused_room: Cell<bool>,
    /// Each is told of the next change only.
    pub(super) watches: RefCell<FxHashSet<Watch>>,
    taps: RefCell<Vec<Weak<dyn Tap>>>,
    /// The settled and the committed offset that the watches and taps last heard of.
    announced: Cell<(i64, i64)>,
    /// It is among the shard's leaders that get ticks.
    pub(super) is_ticking: Cell<bool>,
    /// A task pulls for it, or is about to.
    is_followed: Cell<bool>,
    /// By side, whether its topic lists this replica as throttled.
    is_listed: Cell<[bool; 2]>,
    /// The log or the state.
    pub(super) changed: Signal,
    state_changed: Signal,
}

pub(super) enum Role {
    /// There is no leader, or this broker has yet to be admitted.
    Idle,
    Leader(Box<Leadership>),
    Follower(Following),
}

#[derive(Default)]
struct Deferred(Option<Option<PartitionState>>);

/// Whom a follower pulls from, and how.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Following {
    pub leader: BrokerId,
    pub leader_epoch: LeaderEpoch,
    /// It is outside the ISR, and either being added by a reassignment or listed by its topic.
    pub is_throttled: bool,
}

/// A follower's standing request to hear of its leader's log.
pub trait Tap {
    /// `is_urgent` unless only the high watermark or the floor has moved.
    fn on_change(self: Rc<Self>, is_urgent: bool);
}

impl Partition {
    pub(super) fn new(shard: Rc<Shard>, id: PartitionId, log: Rc<Log>) -> Rc<Partition> {
        let partition = Rc::new(Partition {
            id,
            announced: Cell::new((log.settled_offset(), log.committed_offset())),
            log,
            shard,
            role: RefCell::new(Role::Idle),
            leader_epoch: Cell::new(LeaderEpoch(-1)),
            partition_epoch: Cell::new(None),
            deferred: RefCell::new(None),
            refusals: RefCell::default(),
            took_over_at: Cell::new(None),
            was_refused_room: Cell::new(false),
            watches: RefCell::default(),
            taps: RefCell::default(),
            is_ticking: Cell::new(false),
            is_followed: Cell::new(false),
            is_listed: Cell::default(),
            changed: Signal::default(),
            state_changed: Signal::default(),
        });
        let observer = Rc::downgrade(&partition);
        partition.log.set_observer(observer);
        partition
    }

    pub fn leader_epoch(&self) -> LeaderEpoch {
        self.leader_epoch.get()
    }

    pub fn is_leader(&self) -> bool {
        matches!(*self.role.borrow(), Role::Leader(_))
    }

    pub fn leads_in(&self, epoch: LeaderEpoch) -> bool {
        self.is_leader() && self.leader_epoch() == epoch
    }

    pub fn following(&self) -> Option<Following> {
        match *self.role.borrow() {
            Role::Follower(following) => Some(following),
            _ => None,
        }
    }

    /// For the task that pulls for it, which has to end at the first `None`.
    pub fn keep_following(&self) -> Option<Following> {
        self.is_followed.set(self.following().is_some());
        self.following()
    }

    /// Waits until `holds` does, which may depend on the role and on [`Log::floor`].
    pub async fn until_state(&self, holds: impl Fn() -> bool) {
        self.state_changed.until(|| holds().then_some(())).await
    }

    /// Waits until `check` gives a value, which may depend on the role and the log.
    pub async fn until<T>(&self, check: impl FnMut() -> Option<T>) -> T {
        self.changed.until(check).await
    }

    /// Checks the epoch that a client believes to be current. It sends -1 if it knows none.
    /// As in Kafka, a replica that is offline says so first, whatever its role was.
    pub fn check_epoch(&self, believed: i32) -> Result<(), ResponseError> {
        match believed.cmp(&self.leader_epoch().0) {
            _ if self.log.is_offline() => Err(ResponseError::KafkaStorageError),
            _ if believed == -1 => Ok(()),
            Ordering::Less => Err(ResponseError::FencedLeaderEpoch),
            Ordering::Equal => Ok(()),
            Ordering::Greater => Err(ResponseError::UnknownLeaderEpoch),
        }
    }

    pub fn check_leader(&self, believed_epoch: i32) -> Result<(), ResponseError> {
        self.check_epoch(believed_epoch)?;
        self.is_leader()
            .then_some(())
            .ok_or(PartitionError::NotLeader.code())
    }

    /// The newest epoch that is not after `last_epoch` and where it ends, as clients are told.
    pub fn end_of_epoch(&self, last_epoch: i32) -> Option<LogEnd> {
        let (log, current) = (&self.log, self.leader_epoch().0);
        let (last_epoch, offset) = match log.epoch_end(last_epoch) {
            _ if last_epoch == -1 || last_epoch > current => return None,
            _ if last_epoch == current => (last_epoch, log.log_end().offset),
            Some(end) => (end.last_epoch, end.offset.max(log.start_offset())),
            // All that the log has is newer.
            None => (last_epoch, log.start_offset()),
        };
        Some(LogEnd { last_epoch, offset })
    }

    /// It is told for as long as it lives.
    pub fn add_tap(&self, tap: Weak<dyn Tap>) {
        let mut taps = self.taps.borrow_mut();
        taps.retain(|tap| tap.strong_count() > 0);
        taps.push(tap);
    }

    pub fn is_listed(&self, side: Side) -> bool {
        self.is_listed.get()[side as usize]
    }

    /// The lists can change while the epochs stay.
    pub(super) fn set_listed(&self, is_listed: [bool; 2], state: &PartitionState) {
        if self.is_listed.replace(is_listed) != is_listed && self.following().is_some() {
            if let Role::Follower(following) = &mut *self.role.borrow_mut() {
                following.is_throttled = self.pulls_throttled(state);
            }
            self.changed.notify();
            self.state_changed.notify();
        }
    }

    fn pulls_throttled(&self, state: &PartitionState) -> bool {
        let own_id = self.shard.config.node_id;
        (state.adding.contains(&own_id) || self.is_listed(Side::Follower))
            && !state.isr.contains(&own_id)
    }

    /// Runs a follower's truncation. The role stays as it is until that is over.
    pub async fn keeping_role<T>(self: &Rc<Self>, work: impl Future<Output = T>) -> T {
        self.deferred.replace(Some(Deferred::default()));
        let result = work.await;
        if let Some(Deferred(Some(state))) = self.deferred.take() {
            self.apply(state.as_ref());
        }
        result
    }

    /// Takes the role that `state` gives this broker, or none. Waiters of the old role see that in
    /// the same step, before anything can truncate what they wait for.
    pub(super) fn apply(self: &Rc<Self>, state: Option<&PartitionState>) {
        if let Some(deferred) = &mut *self.deferred.borrow_mut() {
            deferred.0 = Some(state.cloned());
            return;
        }
        // An offline log may be an empty stand-in for a lost one, which nobody must read.
        let state = state.filter(|_| !self.log.is_offline());
        let partition_epoch = state.map(|state| state.partition_epoch);
        let epochs = (
            partition_epoch,
            state.map_or(self.leader_epoch(), |state| state.leader_epoch),
        );
        let before = (
            self.partition_epoch.replace(epochs.0),
            self.leader_epoch.replace(epochs.1),
        );
        if before == epochs {
            return;
        }
        let (was_leader, was_following) =
            (self.is_leader() && before.1 == epochs.1, self.following());
        let own_id = self.shard.config.node_id;
        let min_insync_replicas = self.log.config().min_insync_replicas;
        let role = match (state, self.role.replace(Role::Idle)) {
            (Some(state), Role::Leader(mut leadership))
                if was_leader && state.leader == Some(own_id) =>
            {
                leadership.on_state(state, min_insync_replicas);
                Role::Leader(leadership)
            }
            (Some(state), _) => {
                self.log.supersede(state.partition_epoch);
                match state.leader {
                    Some(leader) if leader == own_id => {
                        self.log.stop_following_floor();
                        let is_heir = state.leader_epoch.0 > 0 && state.replicas.len() > 1;
                        self.took_over_at.set(is_heir.then(|| self.shard.io.now()));
                        let (lag_max, end) = (
                            self.shard.config.replica_lag_time_max,
                            self.log.log_end().offset,
                        );
                        Role::Leader(Box::new(Leadership::new(
                            self.id,
                            state,
                            min_insync_replicas,
                            lag_max,
                            end,
                        )))
                    }
                    Some(leader) => Role::Follower(Following {
                        leader,
                        leader_epoch: state.leader_epoch,
                        is_throttled: self.pulls_throttled(state),
                    }),
                    None => Role::Idle,
                }
            }
            (None, _) => Role::Idle,
        };
        self.role.replace(role);

        if !(was_leader && self.is_leader())
            && (was_following.is_none() || was_following != self.following())
        {
            // What the last leader knew of replication says nothing of what is appended from now on.
            self.log.set_replicated(0);
            self.fire_watches();
            self.tell_taps(true);
            if self.following().is_some() && !self.is_followed.replace(true) {
                self.shard.followed.push(self.clone());
            }
        }
        self.review_purge();
        self.review();
        self.changed.notify();
        self.state_changed.notify();
    }

    fn fire_watches(&self) {
        let mut watches = self.watches.borrow_mut();
        if !watches.is_empty() {
            watches.drain().for_each(|watch| watch.fire(&self.shard));
        }
    }

    fn tell_taps(&self, is_urgent: bool) {
        for tap in self.taps.borrow().iter().filter_map(Weak::upgrade) {
            tap.on_change(is_urgent);
        }
    }
}

impl Observer for Partition {
    fn on_floor_changed(self: Rc<Self>) {
        self.changed.notify();
        self.state_changed.notify();
        self.tell_taps(false);
    }

    fn on_log_changed(self: Rc<Self>) {
        self.changed.notify();
        let (settled, committed) = (self.log.settled_offset(), self.log.committed_offset());
        let (settled_before, committed_before) = self.announced.replace((settled, committed));
        // With neither offset moved, it is the log's start or its health.
        let is_other = (settled, committed) == (settled_before, committed_before);
        if committed != committed_before || is_other {
            self.fire_watches();
        }
        self.tell_taps(settled != settled_before || is_other);
        if settled > committed || is_other {
            self.start_ticking();
        }
        if self.log.is_offline() {
            self.shard.failed.push(self.clone());
        }
    }
}
