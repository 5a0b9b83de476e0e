//! Numbers the partitions of all the run's topics from zero, so that state lives in plain arrays.

use anyhow::Context;
use rustc_hash::FxHashMap;

use crate::client::Topic;

pub struct Layout {
    topics: Vec<Topic>,
    /// The position in `topics` and the partition index, by number.
    partitions: Vec<(u32, i32)>,
    /// Each topic's numbers, under both its name and its id.
    numbers: FxHashMap<Box<[u8]>, Numbers>,
}

/// The numbers of one topic's partitions.
#[derive(Clone, Copy)]
pub struct Numbers {
    first: usize,
    count: usize,
}

impl Numbers {
    pub fn of(self, index: i32) -> anyhow::Result<usize> {
        let known = usize::try_from(index)
            .ok()
            .filter(|index| *index < self.count);
        Ok(self.first + known.context("the broker named a partition outside this run")?)
    }
}

impl Layout {
    pub fn new(topics: Vec<Topic>) -> Self {
        let mut partitions = Vec::new();
        let mut numbers = FxHashMap::default();
        for (position, topic) in (0..).zip(&topics) {
            let range = Numbers {
                first: partitions.len(),
                count: topic.leaders.len(),
            };
            numbers.insert(topic.name.as_bytes().into(), range);
            numbers.insert(topic.id.as_bytes()[..].into(), range);
            partitions.extend((0..range.count as i32).map(|index| (position, index)));
        }
        Self {
            topics,
            partitions,
            numbers,
        }
    }

    pub fn topics(&self) -> &[Topic] {
        &self.topics
    }

    pub fn partitions(&self) -> usize {
        self.partitions.len()
    }

    /// A partition's topic and its index there.
    pub fn locate(&self, partition: usize) -> (&Topic, i32) {
        let (position, index) = self.partitions[partition];
        (&self.topics[position as usize], index)
    }

    pub fn same_topic(&self, one: usize, other: usize) -> bool {
        self.partitions[one].0 == self.partitions[other].0
    }

    pub fn find(&self, name_or_id: &[u8]) -> anyhow::Result<Numbers> {
        let numbers = self.numbers.get(name_or_id).copied();
        numbers.context("the broker named a topic outside this run")
    }

    /// `TOPIC-INDEX`, for messages.
    pub fn describe(&self, partition: usize) -> String {
        let (topic, index) = self.locate(partition);
        format!("{}-{index}", topic.name.0)
    }

    /// Topics `t0`, `t1` and so on, with these partition counts.
    #[cfg(test)]
    pub fn sample(counts: &[usize]) -> Self {
        let topic = |(position, count): (u128, &usize)| Topic {
            name: crate::client::topic_name(&format!("t{position}")),
            id: uuid::Uuid::from_u128(position + 1),
            leaders: vec![
                crate::client::Leader {
                    broker: 1,
                    epoch: 0
                };
                *count
            ],
        };
        Self::new((0..).zip(counts).map(topic).collect())
    }
}
