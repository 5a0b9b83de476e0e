//! The settings of the transaction coordinator, and of the topics that hold the coordinators' state.

use std::time::Duration;

use super::Config;
use super::sources::Sources;
use crate::metadata::{OFFSETS_TOPIC, TRANSACTIONS_TOPIC};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TransactionConfig {
    pub max_timeout_ms: i32,
    pub id_expiration: Duration,
    pub topic: InternalTopicConfig,
}

/// How a coordinator's topic is created.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct InternalTopicConfig {
    pub num_partitions: i32,
    pub replication_factor: i16,
    pub segment_bytes: u64,
    /// `None` leaves it to the broker's setting.
    pub min_insync_replicas: Option<usize>,
}

pub(super) fn read(sources: &Sources) -> TransactionConfig {
    // The table's ranges make each of the casts below exact.
    let int = |key: &str| sources.value(key).int();
    TransactionConfig {
        max_timeout_ms: int("transaction.max.timeout.ms") as i32,
        id_expiration: Duration::from_millis(int("transactional.id.expiration.ms") as u64),
        topic: InternalTopicConfig {
            num_partitions: int("transaction.state.log.num.partitions") as i32,
            replication_factor: int("transaction.state.log.replication.factor") as i16,
            segment_bytes: int("transaction.state.log.segment.bytes") as u64,
            min_insync_replicas: Some(int("transaction.state.log.min.isr") as usize),
        },
    }
}

impl Config {
    /// `None` unless the topic holds the state of one of this broker's coordinators.
    pub fn internal_topic(&self, name: &str) -> Option<&InternalTopicConfig> {
        match name {
            OFFSETS_TOPIC => Some(&self.offsets_topic),
            TRANSACTIONS_TOPIC => Some(&self.transactions.topic),
            _ => None,
        }
    }
}
