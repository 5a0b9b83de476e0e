//! Turns a live classic group into a consumer group, and back. Everyone keeps their partitions.

use kafka_protocol::ResponseError;
use kafka_protocol::protocol::StrBytes;

use super::enrol::members_max;
use super::members::Member;
use super::{Consumer, Denial, FIRST_EPOCH};
use crate::group::classic::{self, Classic, Terms};
use crate::group::limits::{CONSUMER_GROUP_BYTES_MAX, ID_BYTES_MAX};
use crate::group::record::{ClassicTerms, Current, MemberState, Profile, Subscription};
use crate::group::step::Step;
use crate::group::{copy_text, embedded};
use crate::metadata::PartitionId;

/// With the partitions that it says it owns. `None` unless its metadata is a consumer's.
pub fn profile_of(
    step: &Step<'_>,
    member: &classic::Member,
) -> Option<(Profile, Vec<PartitionId>)> {
    let terms = &member.terms;
    let subscription = embedded::subscription(&terms.protocols[0].metadata)?;
    let owned = embedded::owned(&subscription, step.topics);
    let rack_id = subscription.rack_id.as_deref();
    let rack_id = rack_id.filter(|rack| (1..=ID_BYTES_MAX).contains(&rack.len()));
    let profile = Profile {
        instance_id: member.instance_id.clone(),
        rack_id: rack_id.map(copy_text),
        client_id: member.client_id.clone(),
        client_host: member.client_host.clone(),
        subscription: Subscription::new(subscription.topics, StrBytes::new()),
        rebalance_timeout_ms: terms.rebalance_timeout_ms,
        assignor: None,
        classic: Some(ClassicTerms {
            session_timeout_ms: terms.session_timeout_ms,
            protocols: terms.protocols.clone(),
        }),
    };
    Some((profile, owned))
}

fn upgraded(step: &Step<'_>, generation: i32, member: &classic::Member) -> Option<Member> {
    let (profile, mut owned) = profile_of(step, member)?;
    let assigned = embedded::assigned(&member.assignment, step.topics)?;
    // A cooperative member has these until it joins again, whatever its leader assigned.
    owned.retain(|id| assigned.binary_search(id).is_err());
    let held = |ids: &[PartitionId]| ids.iter().map(|id| (*id, generation)).collect();
    let current = Current {
        epoch: generation,
        previous_epoch: generation,
        state: if owned.is_empty() {
            MemberState::Stable
        } else {
            MemberState::Unrevoked
        },
        assigned: held(&assigned),
        revoking: held(&owned),
    };
    Some(Member {
        profile: profile.into(),
        target: assigned.into(),
        current: current.into(),
    })
}

impl Consumer {
    /// What `classic` would become. It is left as it is.
    pub fn upgrade(step: &mut Step<'_>, classic: &Classic) -> Result<Self, Denial> {
        let refuse = |reason: &str| {
            let message =
                format!("Cannot upgrade the classic group to a consumer group: {reason}.");
            Denial::new(ResponseError::GroupIdNotFound, message)
        };
        if classic.is_empty() {
            return Ok(Self::new(step));
        } else if !step.config.consumer.may_upgrade {
            return Err(refuse("group.consumer.migration.policy forbids it"));
        } else if !classic.has_consumers() {
            return Err(refuse("its members are not consumers"));
        } else if classic.members().count() > members_max(step.config) {
            return Err(refuse("it has more members than group.consumer.max.size"));
        }
        let mut consumer = Self::in_epoch(step, classic.generation().max(FIRST_EPOCH));
        for (id, member) in classic.members() {
            let member = upgraded(step, classic.generation(), member)
                .ok_or_else(|| refuse("it uses a custom assignor, or has malformed metadata"))?;
            consumer.resume(step, id, member);
            if consumer.members.subscriptions.room_for_topics().is_none()
                || consumer.bytes() > CONSUMER_GROUP_BYTES_MAX
                || !step.has_room(consumer.bytes())
            {
                return Err(ResponseError::GroupMaxSizeReached.into());
            }
        }
        Ok(consumer)
    }

    /// The classic group that this becomes, once it has only classic members. That is written.
    /// Its generation is the epoch that they know, so they can still commit before they join again.
    pub fn downgrade(&self, step: &mut Step<'_>, is_settled: bool) -> Option<Classic> {
        if self.is_empty()
            || !self.members.are_all_classic()
            || !step.config.consumer.may_downgrade
            || self.members.len() > step.config.max_size
        {
            return None;
        }
        let members = self.members.iter().map(|(id, member)| {
            let (profile, assigned) = (&member.profile, member.current.assigned_ids());
            let terms = profile.classic.as_ref().expect("all are classic");
            let member = classic::Member {
                instance_id: profile.instance_id.clone(),
                client_id: profile.client_id.clone(),
                client_host: profile.client_host.clone(),
                terms: Terms {
                    rebalance_timeout_ms: profile.rebalance_timeout_ms,
                    session_timeout_ms: terms.session_timeout_ms,
                    protocols: terms.protocols.clone(),
                },
                assignment: embedded::assignment(
                    assigned,
                    &terms.protocols[0].metadata,
                    step.topics,
                ),
            };
            (id.clone(), member)
        });
        let members = members.collect();
        Some(Classic::adopt(step, self.group.epoch, members, is_settled))
    }
}
