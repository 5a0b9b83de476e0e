//! A consumer group as ListGroups and ConsumerGroupDescribe show it.

use kafka_protocol::messages::consumer_group_describe_response::{
    Assignment, DescribedGroup, Member, TopicPartitions,
};
use kafka_protocol::protocol::StrBytes;

use super::{Consumer, members};
use crate::config::GroupConfig;
use crate::group::{Topics, by_topic, copy_text};
use crate::metadata::PartitionId;

impl Consumer {
    pub fn state(&self) -> &'static str {
        if self.is_empty() {
            "Empty"
        } else if !self.has_fresh_target() {
            "Assigning"
        } else if self.is_stable() {
            "Stable"
        } else {
            "Reconciling"
        }
    }

    pub fn describe(&self, config: &GroupConfig, topics: &dyn Topics) -> DescribedGroup {
        let members = self.members.iter();
        DescribedGroup::default()
            .with_group_state(self.state().into())
            .with_group_epoch(self.group.epoch)
            .with_assignment_epoch(self.target.epoch)
            .with_assignor_name(self.assignor(config).name().into())
            .with_members(members.map(|(id, it)| describe(id, it, topics)).collect())
    }
}

fn describe(id: &StrBytes, member: &members::Member, topics: &dyn Topics) -> Member {
    let (profile, subscription) = (&member.profile, &member.profile.subscription);
    let mut held: Vec<_> = member.current.held().collect();
    held.sort_unstable();
    Member::default()
        .with_member_id(id.clone())
        .with_instance_id(profile.instance_id.clone())
        .with_rack_id(profile.rack_id.clone())
        .with_member_epoch(member.current.epoch)
        .with_client_id(profile.client_id.clone())
        .with_client_host(profile.client_host.clone())
        .with_subscribed_topic_names(subscription.names.iter().cloned().map(Into::into).collect())
        .with_subscribed_topic_regex(Some(subscription.pattern.clone()))
        .with_assignment(assignment(&held, topics))
        .with_target_assignment(assignment(&member.target, topics))
        .with_member_type(profile.classic.is_none().into())
}

fn assignment(partitions: &[PartitionId], topics: &dyn Topics) -> Assignment {
    let existing = by_topic(partitions.iter().copied()).into_iter();
    let existing = existing.filter_map(|(id, indexes)| {
        let topic = TopicPartitions::default()
            .with_topic_id(id.0)
            .with_topic_name(copy_text(&topics.with_id(id)?.name).into());
        Some(topic.with_partitions(indexes))
    });
    Assignment::default().with_topic_partitions(existing.collect())
}
