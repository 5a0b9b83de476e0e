//! Adds partitions to topics. Checks run in Kafka's order.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::reassign::replication_factor;
use super::{
    AssignmentError, Controller, PARTITIONS_MAX, PARTITIONS_PER_REQUEST_MAX, Record, TopicError,
    TopicResult, TopicSummary,
};
use crate::metadata::{BrokerId, PARTITIONS_PER_TOPIC_MAX, Topic};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct NewPartitions {
    pub topic: String,
    /// With those that it already has.
    pub count: i32,
    /// The replicas of each new partition. `None` leaves them to the controller.
    pub assignments: Option<Vec<Vec<BrokerId>>>,
}

impl Controller {
    /// One result for each of `topics`, in order.
    pub(super) fn create_partitions(
        &mut self,
        topics: &[NewPartitions],
        validate_only: bool,
    ) -> Vec<TopicResult> {
        let (existing, mut added) = (self.image.partition_count(), 0);
        let grow = |new| -> TopicResult {
            let topic = self.grown(new, existing, &mut added)?;
            let summary = TopicSummary::of(&topic);
            if !validate_only {
                self.record(Record::Topic(Arc::new(topic)));
            }
            Ok(summary)
        };
        topics.iter().map(grow).collect()
    }

    /// `added` counts the partitions that this request has been granted.
    fn grown(
        &self,
        new: &NewPartitions,
        existing: usize,
        added: &mut usize,
    ) -> Result<Topic, TopicError> {
        let topic = (self.image.topic_named(&new.topic)).ok_or(TopicError::UnknownName)?;
        let (name, count) = (topic.name.clone(), new.count);
        let current = topic.partitions.len() as i32;
        if count == current {
            return Err(TopicError::SameCount(current));
        }
        if count < current {
            return Err(TopicError::SmallerCount {
                name,
                current,
                count,
            });
        }
        let additional = (count - current) as usize;
        match new.assignments.as_ref().map(Vec::len) {
            Some(given) if given != additional => {
                return Err(AssignmentError::Count { additional, given }.into());
            }
            _ if self.config.internal_topic(&name).is_some() => {
                return Err(TopicError::FixedCount(name));
            }
            _ if *added + additional > PARTITIONS_PER_REQUEST_MAX => {
                return Err(TopicError::RequestTooLarge);
            }
            _ if count as usize > PARTITIONS_PER_TOPIC_MAX => return Err(TopicError::TopicFull),
            _ if existing + *added + additional > PARTITIONS_MAX => {
                return Err(TopicError::ClusterFull);
            }
            _ => {}
        }
        let wanted = replication_factor(&topic.partitions[0]);
        let partitions = match &new.assignments {
            None => self.place(existing + *added, additional, wanted)?,
            Some(assignments) => (current..)
                .zip(assignments)
                .map(|(index, replicas)| self.place_on(index, replicas, wanted))
                .collect::<Result<_, _>>()?,
        };
        *added += additional;
        let mut topic = Topic::clone(topic);
        topic.partitions.extend(partitions);
        Ok(topic)
    }
}
