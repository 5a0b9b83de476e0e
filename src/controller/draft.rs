//! The rules of one partition: who is in sync, who may lead, and when a reassignment is done.
//!
//! They keep this true: every member of the ISR and of the ELR holds every committed record.

use std::collections::BTreeMap;

use super::Image;
use crate::config::MIN_INSYNC_REPLICAS;
use crate::metadata::{
    BrokerId, BrokerInfo, BrokerStatus, IsrProposal, Overrides, PartitionState, Rule, Scope, Topic,
};

/// A partition's next state.
pub(super) struct Draft<'a> {
    pub state: PartitionState,
    old: &'a PartitionState,
    topic: &'a Topic,
    brokers: &'a BTreeMap<BrokerId, BrokerInfo>,
    cluster_settings: &'a Overrides,
    raise_leader_epoch: bool,
    /// Set to raise it even if nothing else changes.
    pub raise_partition_epoch: bool,
}

impl<'a> Draft<'a> {
    pub fn new(topic: &'a Topic, old: &'a PartitionState, image: &'a Image) -> Self {
        Draft {
            state: old.clone(),
            old,
            topic,
            brokers: image.brokers(),
            cluster_settings: image.settings().of(&Scope::Cluster),
            raise_leader_epoch: false,
            raise_partition_epoch: false,
        }
    }

    /// Settles what follows from the edits and from the brokers' states. `None` if nothing changed.
    pub fn finish(mut self) -> Option<PartitionState> {
        self.evict();
        self.elect();
        self.complete_reassignment();
        self.plan_move();
        let PartitionState {
            offline, replicas, ..
        } = &mut self.state;
        offline.retain(|id| replicas.contains(id));
        let min_isr = self.state.min_isr(self.configured_min_isr());
        if self.state.isr.len() >= min_isr.max(1) || !Rule::EligibleLeaders.holds() {
            // Commits go on without the others, so they fall behind.
            self.forget_eligible();
        }
        let mut state = self.state;
        state.leader_epoch.0 += i32::from(self.raise_leader_epoch);
        (self.raise_partition_epoch || state != *self.old).then(|| {
            state.partition_epoch = state.partition_epoch.wrapping_add(1);
            state
        })
    }

    fn status(&self, id: BrokerId) -> BrokerStatus {
        let broker = self.brokers.get(&id);
        broker.map_or(BrokerStatus::Fenced, |broker| broker.status)
    }

    /// It is the leader that stops committing below this, so its file counts and not ours. It learns
    /// of a stored value no later than of any state that was decided under that value.
    fn configured_min_isr(&self) -> usize {
        let stored = [&self.topic.overrides, self.cluster_settings];
        let leader = self.state.leader.and_then(|id| self.brokers.get(&id));
        (stored.iter())
            .find_map(|overrides| overrides.get(MIN_INSYNC_REPLICAS)?.parse().ok())
            .or(leader.map(|leader| leader.min_insync_replicas))
            .unwrap_or(1)
    }

    /// Takes `id` out of the ISR with its log intact.
    pub fn leave(&mut self, id: BrokerId) {
        if self.state.leader == Some(id) {
            self.state.leader = None;
            self.raise_leader_epoch = true;
        }
        let may_leave = Rule::EligibleLeaders.holds() || self.state.isr.len() > 1;
        if may_leave && remove(&mut self.state.isr, id) {
            self.state.elr.push(id);
        }
    }

    /// For a replica that may have lost records.
    pub fn distrust(&mut self, id: BrokerId) {
        self.leave(id);
        if remove(&mut self.state.elr, id) {
            self.state.last_known_elr.push(id);
        }
    }

    pub fn take_offline(&mut self, id: BrokerId) {
        self.distrust(id);
        if !self.state.offline.contains(&id) {
            self.state.offline.push(id);
        }
    }

    /// If it leads again it does so in a new epoch, since offsets that it gave out before may
    /// come to name other records.
    pub fn restart(&mut self, id: BrokerId, is_clean: bool) {
        remove(&mut self.state.offline, id);
        self.leave(id);
        if self.state.replicas == [id] {
            // There is no better copy.
            let state = &mut self.state;
            state.elr.append(&mut state.last_known_elr);
        } else if !is_clean {
            self.distrust(id);
        }
    }

    pub fn lead(&mut self, id: BrokerId) {
        self.join(id);
        self.state.leader = Some(id);
        self.state.successor = None;
        self.raise_leader_epoch = true;
    }

    pub fn hand_over(&mut self) {
        if let Some(successor) = self.state.successor {
            self.lead(successor);
        }
    }

    pub fn forget_eligible(&mut self) {
        self.state.elr.clear();
        self.state.last_known_elr.clear();
    }

    fn join(&mut self, id: BrokerId) {
        remove(&mut self.state.elr, id);
        remove(&mut self.state.last_known_elr, id);
        if !self.state.isr.contains(&id) {
            self.state.isr.push(id);
        }
    }

    /// Takes all of the leader's proposal or none of it.
    pub fn change_isr(&mut self, proposal: &IsrProposal) {
        let state = &self.state;
        let may_join = |id: BrokerId| {
            let is_same_run = |broker: &BrokerInfo| {
                proposal.joining.contains(&(id, broker.epoch)) || !Rule::CheckBrokerEpochs.holds()
            };
            state.replicas.contains(&id)
                && !state.offline.contains(&id)
                && self.status(id) == BrokerStatus::Live
                && self.brokers.get(&id).is_some_and(is_same_run)
        };
        let isr = &proposal.isr;
        if !state.leader.is_some_and(|id| isr.contains(&id))
            || !isr
                .iter()
                .all(|&id| state.isr.contains(&id) || may_join(id))
        {
            return;
        }
        for &id in isr {
            self.join(id);
        }
        for &id in self.old.isr.iter().filter(|id| !isr.contains(id)) {
            self.leave(id);
        }
    }

    /// The new replicas join the old, and `finish` drops the old once that is safe.
    pub fn reassign(&mut self, target: &[BrokerId]) {
        let old = self.old;
        let is_original = |id: &BrokerId| old.replicas.contains(id) && !old.adding.contains(id);
        let is_needed = |id: &BrokerId| {
            is_original(id)
                || [&old.isr, &old.elr, &old.last_known_elr]
                    .iter()
                    .any(|set| set.contains(id))
        };
        let unwanted = old.replicas.iter().filter(|id| !target.contains(id));
        let (mut removing, dropped): (Vec<_>, Vec<_>) = unwanted.copied().partition(is_needed);
        removing.sort_unstable();
        self.raise_leader_epoch |= !dropped.is_empty();
        let state = &mut self.state;
        state.replicas = [target, &removing[..]].concat();
        state.removing = removing;
        state.adding.clone_from(&state.replicas);
        state.adding.retain(|id| !is_original(id));
        state.adding.sort_unstable();
    }

    /// A stopping leader stays until it has handed over.
    fn evict(&mut self) {
        for id in self.state.isr.clone() {
            match self.status(id) {
                BrokerStatus::Live => {}
                BrokerStatus::Stopping if self.state.leader == Some(id) => {}
                _ => self.leave(id),
            }
        }
    }

    fn elect(&mut self) {
        if self.state.leader.is_none()
            && let Some(id) = self
                .first_live(&self.state.isr)
                .or_else(|| self.first_live(&self.state.elr))
        {
            self.lead(id);
        }
    }

    /// In the order of the replicas, and leaving out the leader.
    fn first_live(&self, among: &[BrokerId]) -> Option<BrokerId> {
        self.state.replicas.iter().copied().find(|&id| {
            among.contains(&id)
                && self.status(id) == BrokerStatus::Live
                && self.state.leader != Some(id)
        })
    }

    /// Whether the new replicas are in sync, and enough would be without the old.
    fn can_shrink(&self) -> bool {
        let state = &self.state;
        let stays = |id: &&BrokerId| !state.removing.contains(id);
        let staying = state.replicas.iter().filter(stays).count();
        let in_sync = state.isr.iter().filter(stays).count();
        state.is_reassigning()
            && in_sync >= self.configured_min_isr().min(staying)
            && (state.adding.iter().filter(stays)).all(|id| state.isr.contains(id))
    }

    fn complete_reassignment(&mut self) {
        let stays = |leader| !self.state.removing.contains(&leader);
        if !self.can_shrink() || !self.state.leader.is_some_and(stays) {
            return;
        }
        let state = &mut self.state;
        state.adding.clear();
        for id in std::mem::take(&mut state.removing) {
            remove(&mut state.replicas, id);
            remove(&mut state.isr, id);
            // Or the leader could count old progress for a replica that is added back empty.
            self.raise_leader_epoch = true;
        }
    }

    fn plan_move(&mut self) {
        let Some(leader) = self.state.leader else {
            self.state.successor = None;
            return;
        };
        let state = &self.state;
        let must_move = self.status(leader) == BrokerStatus::Stopping
            || (state.removing.contains(&leader) && self.can_shrink());
        self.state.successor = (state.successor.filter(|id| state.isr.contains(id)))
            .or_else(|| self.first_live(&state.isr).filter(|_| must_move));
    }
}

/// Whether it was there.
fn remove(ids: &mut Vec<BrokerId>, id: BrokerId) -> bool {
    let position = ids.iter().position(|&other| other == id);
    position.map(|position| ids.remove(position)).is_some()
}
