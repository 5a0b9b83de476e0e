//! The members of one consumer group, with the tallies that let a heartbeat avoid visiting them all.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Index;
use std::rc::Rc;

use kafka_protocol::protocol::StrBytes;

use super::subscriptions::Subscriptions;
use crate::config::Assignor;
use crate::group::record::{ConsumerKey, Current, Profile};
use crate::group::tally::Tally;
use crate::metadata::PartitionId;

/// Its three records.
#[derive(Clone, Default)]
pub struct Member {
    pub profile: Rc<Profile>,
    pub target: Rc<[PartitionId]>,
    pub current: Rc<Current>,
}

#[derive(Default)]
pub struct Members {
    by_id: BTreeMap<StrBytes, Member>,
    /// From instance id to member id.
    instances: BTreeMap<StrBytes, StrBytes>,
    pub subscriptions: Subscriptions,
    /// Only a classic leader's assignment can give a partition more than one.
    holders: Tally<PartitionId>,
    held_partitions: usize,
    votes: Tally<Assignor>,
    offers: Tally<StrBytes>,
    classic: usize,
    profile_bytes: usize,
    /// The records that differ from what was last handed to the log.
    pub changed: BTreeSet<ConsumerKey>,
}

impl Members {
    pub fn insert(&mut self, id: &StrBytes, mut member: Member) {
        member.profile = self.count_profile(id, Rc::unwrap_or_clone(member.profile));
        self.count_current(&member.current);
        self.changed.extend(ConsumerKey::of_member(id));
        self.by_id.insert(id.clone(), member);
    }

    pub fn remove(&mut self, id: &StrBytes) -> Option<Member> {
        let member = self.by_id.remove(id)?;
        self.discount_profile(id, &member.profile);
        self.discount_current(&member.current);
        self.changed.extend(ConsumerKey::of_member(id));
        Some(member)
    }

    pub fn set_profile(&mut self, id: &StrBytes, profile: Profile) {
        // The new one is counted first, so that a pattern that both have keeps its matches.
        let profile = self.count_profile(id, profile);
        let old = std::mem::replace(&mut self.get_mut(id).profile, profile);
        self.discount_profile(id, &old);
        self.changed.insert(ConsumerKey::Profile(id.clone()));
    }

    pub fn set_target(&mut self, id: &StrBytes, target: Vec<PartitionId>) {
        if *self[id].target != *target {
            self.get_mut(id).target = target.into();
            self.changed.insert(ConsumerKey::Target(id.clone()));
        }
    }

    pub fn set_current(&mut self, id: &StrBytes, current: Current) {
        self.count_current(&current);
        let old = std::mem::replace(&mut self.get_mut(id).current, current.into());
        self.discount_current(&old);
        self.changed.insert(ConsumerKey::Current(id.clone()));
    }

    fn get_mut(&mut self, id: &StrBytes) -> &mut Member {
        self.by_id.get_mut(id).expect("the member was identified")
    }

    fn count_profile(&mut self, id: &StrBytes, mut profile: Profile) -> Rc<Profile> {
        profile.subscription = self.subscriptions.add(&profile.subscription);
        if let Some(instance_id) = &profile.instance_id {
            self.instances.insert(instance_id.clone(), id.clone());
        }
        profile
            .assignor
            .into_iter()
            .for_each(|it| self.votes.add(it));
        for protocol in profile.protocols() {
            self.offers.add(protocol.name.clone());
        }
        self.classic += usize::from(profile.classic.is_some());
        self.profile_bytes += id.len() + profile.size();
        profile.into()
    }

    fn discount_profile(&mut self, id: &StrBytes, profile: &Profile) {
        self.subscriptions.remove(&profile.subscription);
        if let Some(instance_id) = &profile.instance_id {
            let holder = self.id_of_instance(instance_id).and_then(|id| self.get(id));
            if holder.is_none_or(|holder| holder.profile.instance_id != profile.instance_id) {
                self.instances.remove(instance_id);
            }
        }
        profile.assignor.iter().for_each(|it| self.votes.remove(it));
        for protocol in profile.protocols() {
            self.offers.remove(&protocol.name);
        }
        self.classic -= usize::from(profile.classic.is_some());
        self.profile_bytes -= id.len() + profile.size();
    }

    fn count_current(&mut self, current: &Current) {
        for partition in current.held() {
            self.holders.add(partition);
            self.held_partitions += 1;
        }
    }

    fn discount_current(&mut self, current: &Current) {
        for partition in current.held() {
            self.holders.remove(&partition);
            self.held_partitions -= 1;
        }
    }

    pub fn get(&self, id: &StrBytes) -> Option<&Member> {
        self.by_id.get(id)
    }

    /// The group's own copy of a member's id.
    pub fn id(&self, id: &StrBytes) -> Option<&StrBytes> {
        self.by_id.get_key_value(id).map(|(id, _)| id)
    }

    pub fn id_of_instance(&self, instance_id: &StrBytes) -> Option<&StrBytes> {
        self.instances.get(instance_id)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&StrBytes, &Member)> {
        self.by_id.iter()
    }

    pub fn len(&self) -> usize {
        self.by_id.len()
    }

    pub fn is_empty(&self) -> bool {
        self.by_id.is_empty()
    }

    pub fn are_all_classic(&self) -> bool {
        self.classic == self.len()
    }

    pub fn all_classic_offer(&self, protocol: &StrBytes) -> bool {
        self.offers.of(protocol) == self.classic
    }

    /// How many members have the partition, or have yet to give it up.
    pub fn holders_of(&self, partition: &PartitionId) -> usize {
        self.holders.of(partition)
    }

    pub fn held_partitions(&self) -> usize {
        self.held_partitions
    }

    pub fn favourite_assignor(&self) -> Option<Assignor> {
        self.votes.commonest().copied()
    }

    /// Apart from their partitions.
    pub fn bytes(&self) -> usize {
        self.profile_bytes + self.subscriptions.bytes()
    }
}

impl Index<&StrBytes> for Members {
    type Output = Member;

    fn index(&self, id: &StrBytes) -> &Member {
        &self.by_id[id]
    }
}
