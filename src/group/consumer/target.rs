//! Keeps the target assignment in step with the members and the topics.
//!
//! It runs within heartbeats, so a group that nobody uses costs nothing when topics change.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::{Duration, Instant};

use sha2::{Digest, Sha256};

use super::Consumer;
use super::assignor::{self, Applicant};
use super::subscriptions::Resolved;
use crate::config::{Assignor, GroupConfig};
use crate::group::Client;
use crate::group::limits::PARTITION_BYTES;
use crate::group::record::{ConsumerKey, TargetEpoch};
use crate::group::step::Step;
use crate::metadata::{PartitionId, Principal, Topic, TopicId};

/// The shard's other work runs this long between two spells of matching patterns.
const MATCHING_PAUSE: Duration = Duration::from_millis(1);

#[derive(Default)]
pub struct Planner {
    /// How many partitions of each topic the group has been given room for.
    admitted: BTreeMap<TopicId, i32>,
    partitions: usize,
    /// Of the topics when they were last looked at.
    topics_version: Option<u64>,
    looked_at: Option<Instant>,
    assigned_at: Option<Instant>,
    /// Set while patterns have topics left to try.
    resume_at: Option<Instant>,
    /// The last member with a pattern to be heard from. As in Kafka, its rights bound all matches.
    viewer: Option<(Principal, IpAddr)>,
}

impl Planner {
    /// For a target that was computed elsewhere.
    pub fn count_in(&mut self, target: &[PartitionId]) {
        for id in target {
            let count = self.admitted.entry(id.topic).or_default();
            let more = (id.index + 1 - *count).max(0);
            *count += more;
            self.partitions += more as usize;
        }
    }

    pub fn view_as(&mut self, client: &Client) {
        let viewer = (client.principal.clone(), client.host);
        if self.viewer.replace(viewer).is_none() {
            self.topics_version = None;
        }
    }

    /// A new coordinator keeps the topics that the group had, until it hears who is asking.
    fn is_visible(&self, step: &Step<'_>, topic: &Topic) -> bool {
        step.topics.may_describe(self.viewer.as_ref(), &topic.name)
            || (self.viewer.is_none() && self.admitted.contains_key(&topic.id))
    }

    pub fn partitions(&self) -> usize {
        self.partitions
    }

    pub fn resume_at(&self) -> Option<Instant> {
        self.resume_at
    }

    /// Whether the subscriptions have been resolved against the topics as they are.
    fn is_current(&self, step: &Step<'_>) -> bool {
        self.topics_version == Some(step.topics.version())
    }

    /// Without room for more partitions, the group goes on with those it has, and tries again later.
    fn admit(&mut self, step: &mut Step<'_>, resolved: &mut Resolved) {
        let total = |resolved: &Resolved| -> usize {
            let topics = resolved.topics.values();
            topics.map(|topic| topic.partitions as usize).sum()
        };
        let fits = step.has_room(total(resolved).saturating_sub(self.partitions) * PARTITION_BYTES);
        if !fits {
            resolved.topics.retain(|id, topic| {
                topic.partitions = topic.partitions.min(*self.admitted.get(id).unwrap_or(&0));
                topic.partitions > 0
            });
        }
        self.topics_version = (fits && resolved.is_whole).then(|| step.topics.version());
        self.looked_at = Some(step.now);
        self.partitions = total(resolved);
        let topics = resolved.topics.iter();
        self.admitted = topics.map(|(id, topic)| (*id, topic.partitions)).collect();
    }

    fn metadata_hash(&self) -> i64 {
        if self.admitted.is_empty() {
            return 0;
        }
        let mut hash = Sha256::new();
        for (id, partitions) in &self.admitted {
            hash.update(id.0.as_bytes());
            hash.update(partitions.to_be_bytes());
        }
        i64::from_be_bytes(*hash.finalize().first_chunk().expect("it has 32 bytes"))
    }
}

impl Consumer {
    pub(super) fn has_fresh_target(&self) -> bool {
        self.target.epoch == self.group.epoch
    }

    pub(super) fn assignor(&self, config: &GroupConfig) -> Assignor {
        let default = config.consumer.assignors[0];
        self.members.favourite_assignor().unwrap_or(default)
    }

    /// Each half of this takes time in proportion to the whole group, so it is done at most once
    /// in the assignment interval, however many members join or topics are created.
    pub(super) fn update_target(&mut self, step: &mut Step<'_>) {
        let (now, interval) = (step.now, step.config.consumer.assignment_interval);
        let has_rested = |last: Option<Instant>| last.is_none_or(|last| now >= last + interval);
        let may_assign = has_rested(self.planner.assigned_at);
        let is_due = match self.planner.resume_at {
            Some(at) => at <= now,
            None if !self.has_fresh_target() => may_assign,
            None => !self.planner.is_current(step) && has_rested(self.planner.looked_at),
        };
        if !is_due {
            return;
        }
        let resolved = self
            .members
            .subscriptions
            .resolve(step.topics, step.room_bytes, |topic| {
                self.planner.is_visible(step, topic)
            });
        self.planner.resume_at = resolved.is_none().then(|| now + MATCHING_PAUSE);
        let Some(mut resolved) = resolved else { return };
        self.planner.admit(step, &mut resolved);
        let hash = self.planner.metadata_hash();
        if std::mem::replace(&mut self.group.metadata_hash, hash) != hash {
            self.members.changed.insert(ConsumerKey::GroupEpoch);
            if self.has_fresh_target() {
                self.raise_epoch();
            }
        }
        if !self.has_fresh_target() && may_assign {
            self.assign(step, &resolved);
        }
    }

    fn assign(&mut self, step: &Step<'_>, resolved: &Resolved) {
        // Static members come first, in an order that their restarts do not change.
        let mut members: Vec<_> = self.members.iter().collect();
        members.sort_by_key(|&(_, member)| {
            let instance_id = member.profile.instance_id.as_ref();
            (instance_id.is_none(), instance_id)
        });
        let applicants = members.iter().map(|(_, member)| Applicant {
            subscription: resolved.number_of(&member.profile.subscription),
            previous: &member.target,
        });
        let applicants: Vec<_> = applicants.collect();
        let targets = assignor::assign(self.assignor(step.config), &resolved.topics, &applicants);
        let ids: Vec<_> = members.into_iter().map(|(id, _)| id.clone()).collect();
        for (id, target) in ids.iter().zip(targets) {
            self.members.set_target(id, target);
        }
        self.planner.assigned_at = Some(step.now);
        self.stamp_target(step);
    }

    pub(super) fn stamp_target(&mut self, step: &Step<'_>) {
        self.target = TargetEpoch {
            epoch: self.group.epoch,
            timestamp_ms: step.wall_ms,
        };
        self.members.changed.insert(ConsumerKey::TargetEpoch);
    }
}
