//! Decides the cluster's metadata. A command yields records and a reply; the caller stores the
//! records, applies them, and only then replies. No clock, disk or randomness.

mod create;
mod error;
mod image;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use crate::config::Config;
use crate::metadata::{BrokerId, OFFSETS_TOPIC, PARTITIONS_PER_TOPIC_MAX, Topic, TopicId};
pub use create::NewTopic;
pub use error::{AssignmentError, TopicError};
pub use image::{Image, Record};

/// As in Kafka. Topics are never larger, since each is made by one request.
pub const PARTITIONS_PER_REQUEST_MAX: usize = PARTITIONS_PER_TOPIC_MAX;

/// Over all topics.
pub const PARTITIONS_MAX: usize = 200_000;

pub const PRODUCER_IDS_PER_BLOCK: i64 = 1000;

pub type TopicResult = Result<Arc<Topic>, TopicError>;

pub struct Decision<T> {
    pub records: Vec<Record>,
    pub reply: T,
}

impl<T> Decision<T> {
    /// Changes nothing.
    pub fn reply(reply: T) -> Self {
        Decision {
            records: Vec::new(),
            reply,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum TopicRef {
    Name(String),
    Id(TopicId),
}

pub struct Controller {
    pub config: Arc<Config>,
    brokers: Vec<BrokerId>,
    pub image: Image,
}

impl Controller {
    pub fn new(config: Arc<Config>, brokers: Vec<BrokerId>) -> Controller {
        Controller {
            config,
            brokers,
            image: Image::default(),
        }
    }

    /// One result for each of `topics`, in order.
    pub fn delete_topics(&self, topics: &[TopicRef]) -> Decision<Vec<TopicResult>> {
        let mut ids = BTreeSet::new();
        let delete = |wanted: &TopicRef| {
            let topic = match wanted {
                TopicRef::Name(name) => self
                    .image
                    .topic_named(name)
                    .ok_or(TopicError::UnknownName)?,
                TopicRef::Id(id) => self.image.topic(*id).ok_or(TopicError::UnknownId)?,
            };
            if topic.name.as_str() == OFFSETS_TOPIC {
                return Err(TopicError::Protected(topic.name.clone()));
            }
            if !ids.insert(topic.id) {
                return Err(TopicError::AlreadySupplied);
            }
            Ok(topic.clone())
        };
        let reply = topics.iter().map(delete).collect();
        Decision {
            records: ids.into_iter().map(Record::TopicDeleted).collect(),
            reply,
        }
    }

    /// To be decided once the data of every deleted topic is gone.
    pub fn forget_deleted(&self) -> Vec<Record> {
        self.image.deleted().map(Record::TopicForgotten).collect()
    }

    /// A block that no broker has had before.
    pub fn allocate_producer_ids(&self) -> Decision<Range<i64>> {
        let first = self.image.next_producer_id();
        let next = first + PRODUCER_IDS_PER_BLOCK;
        Decision {
            records: vec![Record::ProducerIds { next }],
            reply: first..next,
        }
    }

    /// A broker that comes back leads its partitions in a new epoch: a power cut may have taken
    /// the end of their logs, and offsets from before then name other records.
    pub fn on_broker_restart(&self, broker: BrokerId) -> Vec<Record> {
        let mut records = Vec::new();
        for topic in self.image.topics() {
            if topic
                .partitions
                .iter()
                .any(|partition| partition.leader == broker)
            {
                let mut topic = Topic::clone(topic);
                for partition in topic
                    .partitions
                    .iter_mut()
                    .filter(|partition| partition.leader == broker)
                {
                    partition.leader_epoch.0 += 1;
                }
                records.push(Record::Topic(Arc::new(topic)));
            }
        }
        records
    }
}
