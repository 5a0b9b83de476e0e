//! The members of one group, with the tallies that let a join or a leave avoid visiting them all.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::Index;
use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::protocol::StrBytes;

use super::timeout;
use crate::group::java_hash;
use crate::group::limits::MEMBER_BYTES;
use crate::group::record::{MemberMetadata, Protocol};
use crate::group::tally::Tally;

pub struct Member {
    pub instance_id: Option<StrBytes>,
    pub client_id: StrBytes,
    pub client_host: StrBytes,
    pub terms: Terms,
    pub assignment: Bytes,
}

/// What a member states afresh each time it joins.
pub struct Terms {
    pub rebalance_timeout_ms: i32,
    pub session_timeout_ms: i32,
    /// Most preferred first, each name once.
    pub protocols: Vec<Protocol>,
}

impl Member {
    /// The log keeps only the protocol that was chosen.
    pub fn restore(stored: &MemberMetadata, protocol: StrBytes) -> Self {
        Self {
            instance_id: stored.instance_id.clone(),
            client_id: stored.client_id.clone(),
            client_host: stored.client_host.clone(),
            terms: Terms {
                rebalance_timeout_ms: stored.rebalance_timeout_ms,
                session_timeout_ms: stored.session_timeout_ms,
                protocols: vec![Protocol {
                    name: protocol,
                    metadata: stored.subscription.clone(),
                }],
            },
            assignment: stored.assignment.clone(),
        }
    }

    pub fn to_stored(&self, id: &StrBytes, protocol: &str) -> MemberMetadata {
        MemberMetadata {
            member_id: id.clone(),
            instance_id: self.instance_id.clone(),
            client_id: self.client_id.clone(),
            client_host: self.client_host.clone(),
            rebalance_timeout_ms: self.terms.rebalance_timeout_ms,
            session_timeout_ms: self.terms.session_timeout_ms,
            subscription: self.metadata(protocol),
            assignment: self.assignment.clone(),
        }
    }

    pub fn metadata(&self, protocol: &str) -> Bytes {
        let offered = self
            .terms
            .protocols
            .iter()
            .find(|offered| offered.name == *protocol);
        offered
            .expect("every member offers the group's protocol")
            .metadata
            .clone()
    }

    pub fn session_timeout(&self) -> Duration {
        timeout(self.terms.session_timeout_ms)
    }

    pub fn bytes(&self, id: &str) -> usize {
        MEMBER_BYTES
            + id.len()
            + self.instance_id.as_ref().map_or(0, |id| id.len())
            + self.client_id.len()
            + self.terms.bytes()
            + self.assignment.len()
    }
}

impl Terms {
    pub fn bytes(&self) -> usize {
        self.protocols.iter().map(Protocol::size).sum()
    }
}

#[derive(Default)]
pub struct Roster {
    members: BTreeMap<StrBytes, Box<Member>>,
    /// From instance id to member id.
    instances: BTreeMap<StrBytes, StrBytes>,
    /// How many members offer each protocol.
    offers: Tally<StrBytes>,
    bytes: usize,
}

impl Roster {
    pub fn insert(&mut self, id: StrBytes, member: Member) {
        self.bytes += member.bytes(&id);
        for protocol in &member.terms.protocols {
            self.offers.add(protocol.name.clone());
        }
        if let Some(instance_id) = &member.instance_id {
            self.instances.insert(instance_id.clone(), id.clone());
        }
        self.members.insert(id, Box::new(member));
    }

    pub fn remove(&mut self, id: &StrBytes) -> Option<Member> {
        let member = self.members.remove(id)?;
        self.bytes -= member.bytes(id);
        for protocol in &member.terms.protocols {
            self.offers.remove(&protocol.name);
        }
        if let Some(instance_id) = &member.instance_id {
            self.instances.remove(instance_id);
        }
        Some(*member)
    }

    pub fn set_terms(&mut self, id: &StrBytes, terms: Terms) {
        let member = self.remove(id).expect("the member was identified");
        self.insert(id.clone(), Member { terms, ..member });
    }

    pub fn assign(&mut self, mut assignment_of: impl FnMut(&StrBytes) -> Bytes) {
        for (id, member) in &mut self.members {
            self.bytes -= member.assignment.len();
            member.assignment = assignment_of(id);
            self.bytes += member.assignment.len();
        }
    }

    /// The roster's own copy of a member's id.
    pub fn id(&self, id: &StrBytes) -> Option<&StrBytes> {
        self.members.get_key_value(id).map(|(id, _)| id)
    }

    pub fn first_id(&self) -> Option<&StrBytes> {
        self.members.keys().next()
    }

    pub fn id_of_instance(&self, instance_id: &StrBytes) -> Option<&StrBytes> {
        self.instances.get(instance_id)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&StrBytes, &Member)> {
        self.members.iter().map(|(id, member)| (id, &**member))
    }

    pub fn len(&self) -> usize {
        self.members.len()
    }

    pub fn is_empty(&self) -> bool {
        self.members.is_empty()
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// The longest that any member asked for.
    pub fn rebalance_timeout(&self) -> Duration {
        timeout(
            self.iter()
                .map(|(_, member)| member.terms.rebalance_timeout_ms)
                .max()
                .unwrap_or(0),
        )
    }

    pub fn all_offer(&self, protocol: &StrBytes) -> bool {
        self.offers.of(protocol) == self.len()
    }

    /// Each member votes for its favourite among the protocols that all offer.
    pub fn elect_protocol(&self) -> Option<StrBytes> {
        let mut votes: BTreeMap<&StrBytes, usize> = BTreeMap::new();
        for (_, member) in self.iter() {
            let mut names = member.terms.protocols.iter().map(|protocol| &protocol.name);
            *votes
                .entry(names.find(|name| self.all_offer(name))?)
                .or_default() += 1;
        }
        let winner = votes
            .into_iter()
            .min_by_key(|(name, votes)| (Reverse(*votes), tie_rank(name)));
        winner.map(|(name, _)| name.clone())
    }
}

/// Kafka gives a tie to the first name in a Java `HashMap` of 16 buckets.
fn tie_rank(name: &str) -> u32 {
    let hash = java_hash(name) as u32;
    (hash ^ (hash >> 16)) % 16
}

impl Index<&StrBytes> for Roster {
    type Output = Member;

    fn index(&self, id: &StrBytes) -> &Member {
        &self.members[id]
    }
}
