//! The groups and their offsets, for the metrics.

use std::ops::Bound;

use kafka_protocol::protocol::StrBytes;

use super::{Group, Groups};
use crate::metadata::{TopicId, TopicName};

#[derive(Debug)]
pub struct Census {
    pub id: StrBytes,
    pub state: &'static str,
    pub members: usize,
    pub topics: Vec<TopicCensus>,
}

#[derive(Debug)]
pub struct TopicCensus {
    pub name: TopicName,
    pub id: TopicId,
    /// Each partition's index and committed offset.
    pub offsets: Vec<(i32, i64)>,
}

impl Groups {
    /// With no topics yet, since a group may have too many for one turn.
    pub fn census(&self) -> impl Iterator<Item = Census> {
        self.groups.iter().map(|(_, Group { id, membership, .. })| {
            let (state, members) = match &membership.consumer {
                Some(consumer) => (consumer.state(), consumer.len()),
                None => (
                    membership.classic.state(),
                    membership.classic.member_count(),
                ),
            };
            Census {
                id: id.clone(),
                state,
                members,
                topics: Vec::new(),
            }
        })
    }

    /// The topic that follows those in `group`.
    pub fn next_topic(&self, group: &Census) -> Option<TopicCensus> {
        let stored = &self.groups[self.find(&group.id)?].stored;
        let last = group.topics.last();
        let after = last.map_or(Bound::Unbounded, |topic| Bound::Excluded(&topic.name));
        let mut later = (stored.topics()).range::<TopicName, _>((after, Bound::Unbounded));
        let (name, topic) = later.next()?;
        let offsets = topic.partitions.iter();
        Some(TopicCensus {
            name: name.clone(),
            id: topic.id,
            offsets: offsets.map(|(index, it)| (*index, it.offset)).collect(),
        })
    }
}
