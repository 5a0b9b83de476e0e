//! What others may know of a classic group: administrators, expiry, and a change of protocol.

use std::collections::BTreeSet;

use kafka_protocol::messages::describe_groups_response::{DescribedGroup, DescribedGroupMember};
use kafka_protocol::protocol::StrBytes;

use super::{Classic, Member, Phase};
use crate::group::{Usage, embedded};

impl Classic {
    pub fn state(&self) -> &'static str {
        match self.phase {
            Phase::Empty => "Empty",
            Phase::Gathering { .. } | Phase::Preparing => "PreparingRebalance",
            Phase::Completing | Phase::Storing => "CompletingRebalance",
            Phase::Stable => "Stable",
        }
    }

    pub fn is_empty(&self) -> bool {
        self.phase == Phase::Empty
    }

    pub fn member_count(&self) -> usize {
        self.roster.len()
    }

    pub fn generation(&self) -> i32 {
        self.generation
    }

    pub fn protocol_type(&self) -> &StrBytes {
        &self.protocol_type
    }

    pub fn protocol(&self) -> Option<&StrBytes> {
        self.protocol.as_ref()
    }

    pub fn has_consumers(&self) -> bool {
        self.protocol_type == *embedded::PROTOCOL_TYPE
    }

    pub fn members(&self) -> impl Iterator<Item = (&StrBytes, &Member)> {
        self.roster.iter()
    }

    /// During a rebalance it has no protocol to show, and so no metadata.
    pub fn describe(&self) -> DescribedGroup {
        let protocol = self.protocol().filter(|_| self.phase == Phase::Stable);
        let members = self.members().map(|(id, member)| {
            DescribedGroupMember::default()
                .with_member_id(id.clone())
                .with_group_instance_id(member.instance_id.clone())
                .with_client_id(member.client_id.clone())
                .with_client_host(member.client_host.clone())
                .with_member_metadata(protocol.map(|it| member.metadata(it)).unwrap_or_default())
                .with_member_assignment(member.assignment.clone())
        });
        DescribedGroup::default()
            .with_group_state(self.state().into())
            .with_protocol_type(self.protocol_type.clone())
            .with_protocol_data(protocol.cloned().unwrap_or_default())
            .with_members(members.collect())
    }

    pub fn usage(&self) -> Usage {
        if self.is_empty() {
            Usage::None {
                since_ms: self.emptied_ms,
            }
        } else if self.has_consumers() {
            Usage::Consumers {
                topics: self.subscribed_topics(),
                is_rebalancing: self.phase != Phase::Stable,
            }
        } else {
            Usage::Opaque
        }
    }

    fn subscribed_topics(&self) -> Option<BTreeSet<StrBytes>> {
        let mut topics = BTreeSet::new();
        for (_, member) in self.members() {
            topics.extend(embedded::subscribed_topics(
                &member.terms.protocols[0].metadata,
            )?);
        }
        Some(topics)
    }
}
