//! Decides the creation of topics. Checks run in Kafka's order, so a request with several faults
//! gets the same error from both.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::settings::size;
use super::{
    AssignmentError, Controller, PARTITIONS_MAX, PARTITIONS_PER_REQUEST_MAX, Record, TopicError,
    TopicResult, TopicSummary,
};
use crate::config::check_overrides;
use crate::metadata::{BrokerId, PartitionState, Topic, TopicId, TopicName};

/// Kafka's own metadata log. Tools assume that no topic has this name.
const RESERVED_TOPIC: &str = "__cluster_metadata";

/// A topic as a client asks for it: nothing here is checked yet.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct NewTopic {
    pub name: String,
    /// `None` takes the broker's default.
    pub partitions: Option<i32>,
    pub replication_factor: Option<i16>,
    /// Replicas by partition index, in place of the two counts.
    pub assignments: Vec<(i32, Vec<BrokerId>)>,
    pub settings: BTreeMap<String, Option<String>>,
}

impl NewTopic {
    /// With the broker's defaults.
    pub fn named(name: &str) -> NewTopic {
        NewTopic {
            name: name.to_owned(),
            ..NewTopic::default()
        }
    }
}

/// The topics accepted so far in one request, which the image does not hold yet.
#[derive(Default)]
struct Accepted {
    by_collision_key: BTreeMap<String, TopicName>,
    partition_count: usize,
    settings_bytes: usize,
}

impl Controller {
    /// One result for each of `topics`, in order.
    pub(super) fn create_topics(
        &mut self,
        topics: &[NewTopic],
        validate_only: bool,
        mut random: impl FnMut() -> u128,
    ) -> Result<Vec<TopicResult>, TopicError> {
        let asked = topics.iter().map(|topic| self.partitions_asked(topic));
        if asked.sum::<usize>() > PARTITIONS_PER_REQUEST_MAX {
            return Err(TopicError::RequestTooLarge);
        }
        let mut accepted = Accepted::default();
        let check = |new| self.create_topic(new, TopicId::generate(&mut random), &mut accepted);
        let checked: Vec<_> = topics.iter().map(check).collect();
        let create = |topic: Result<Topic, TopicError>| -> TopicResult {
            let topic = topic?;
            let summary = TopicSummary::of(&topic);
            if !validate_only {
                self.record(Record::Topic(Arc::new(topic)));
            }
            Ok(summary)
        };
        Ok(checked.into_iter().map(create).collect())
    }

    fn create_topic(
        &self,
        new: &NewTopic,
        id: TopicId,
        accepted: &mut Accepted,
    ) -> Result<Topic, TopicError> {
        assert!(!id.0.is_nil() && self.image.topic(id).is_none());
        let name = self.free_name(&new.name, accepted)?;
        let overrides = self.overrides(new)?;
        let in_use = self.image.partition_count() + accepted.partition_count;
        let partitions = if new.assignments.is_empty() {
            match self.counts(new) {
                (_, ..=0) => return Err(TopicError::ReplicationFactor),
                (..=0, _) => return Err(TopicError::Partitions),
                (count, wanted) => self.place(in_use, count as usize, wanted as usize)?,
            }
        } else {
            self.assign(new)?
        };
        // A full cluster must still be able to run consumer groups and transactions.
        let settings_bytes = accepted.settings_bytes + size(&overrides);
        if self.config.internal_topic(&new.name).is_none() {
            if in_use + partitions.len() > PARTITIONS_MAX {
                return Err(TopicError::ClusterFull);
            }
            self.check_room_for_settings(settings_bytes)?;
        }
        accepted.settings_bytes = settings_bytes;
        accepted.partition_count += partitions.len();
        accepted
            .by_collision_key
            .insert(name.collision_key(), name.clone());
        Ok(Topic {
            name,
            id,
            partitions,
            overrides,
        })
    }

    fn free_name(&self, name: &str, accepted: &Accepted) -> Result<TopicName, TopicError> {
        let name = TopicName::new(name)?;
        // Taking a name that collides with a coordinator's topic would keep that from being created.
        let key = name.collision_key();
        let shadows_internal = self.config.internal_topic(&key).is_some() && !name.is_internal();
        if name.as_str() == RESERVED_TOPIC {
            return Err(TopicError::Reserved(name));
        }
        let existing = self.image.colliding(&name).map(|topic| &topic.name);
        match existing.or_else(|| accepted.by_collision_key.get(&key)) {
            Some(existing) if *existing == name => Err(TopicError::Exists(name)),
            Some(existing) => Err(TopicError::Collides {
                name,
                existing: existing.clone(),
            }),
            None if shadows_internal => Err(TopicError::Collides {
                name,
                existing: TopicName::new(&key)?,
            }),
            None => Ok(name),
        }
    }

    fn overrides(&self, new: &NewTopic) -> Result<BTreeMap<String, String>, TopicError> {
        let mut given = BTreeMap::new();
        let mut nulls = Vec::new();
        for (key, value) in &new.settings {
            match value {
                Some(value) => drop(given.insert(key.clone(), value.clone())),
                None => nulls.push(key.as_str()),
            }
        }
        if !nulls.is_empty() {
            return Err(TopicError::NullSettings(nulls.join(",")));
        }
        let mut overrides = check_overrides(&given)?;
        if let Some(internal) = self.config.internal_topic(&new.name) {
            // Whoever creates it, retention must never remove a key's last record.
            overrides.insert("cleanup.policy".into(), "compact".into());
            let segment_bytes = internal.segment_bytes.to_string();
            // The coordinator's batches are stored as written, whatever the broker's codec.
            let defaults = [
                ("segment.bytes", segment_bytes),
                ("compression.type", "producer".into()),
            ];
            let min_isr = internal.min_insync_replicas.map(|count| count.to_string());
            // A lost decision would leave a transaction committed on some partitions only.
            let guarded = min_isr.map(|count| {
                [
                    ("min.insync.replicas", count),
                    ("unclean.leader.election.enable", "false".into()),
                ]
            });
            for (key, value) in defaults.into_iter().chain(guarded.into_iter().flatten()) {
                overrides.entry(key.into()).or_insert(value);
            }
        }
        Ok(overrides)
    }

    /// The partition count and replication factor, with defaults filled in.
    fn counts(&self, new: &NewTopic) -> (i32, i16) {
        let config = &self.config;
        let (partitions, replication_factor) = match config.internal_topic(&new.name) {
            Some(internal) => (internal.num_partitions, internal.replication_factor),
            None => (config.num_partitions, config.default_replication_factor),
        };
        (
            new.partitions.unwrap_or(partitions),
            new.replication_factor.unwrap_or(replication_factor),
        )
    }

    fn partitions_asked(&self, new: &NewTopic) -> usize {
        match new.assignments.len() {
            0 => self.counts(new).0.max(0) as usize,
            assigned => assigned,
        }
    }

    fn assign(&self, new: &NewTopic) -> Result<Vec<PartitionState>, TopicError> {
        if new.replication_factor.is_some() {
            return Err(TopicError::AssignedAndCounted("replication factor"));
        }
        if new.partitions.is_some() {
            return Err(TopicError::AssignedAndCounted("numPartitions"));
        }
        let expected = new.assignments[0].1.len();
        let mut by_index = BTreeMap::new();
        for (index, replicas) in &new.assignments {
            if by_index.contains_key(index) {
                return Err(AssignmentError::Repeated(*index).into());
            }
            by_index.insert(*index, self.place_on(*index, replicas, expected)?);
        }
        if !by_index.keys().copied().eq(0..by_index.len() as i32) {
            return Err(AssignmentError::Gap.into());
        }
        Ok(by_index.into_values().collect())
    }
}
