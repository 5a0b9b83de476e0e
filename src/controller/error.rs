//! Why a topic cannot be created or deleted. Where Kafka has the error, the words are Kafka's.

use kafka_protocol::ResponseError;

use super::PARTITIONS_MAX;
use crate::config::SettingError;
use crate::metadata::{BrokerId, NameError, TopicName};

#[derive(Clone, Debug, thiserror::Error, PartialEq, Eq)]
pub enum TopicError {
    #[error(transparent)]
    Name(#[from] NameError),
    #[error("Creation of internal topic {0} is prohibited.")]
    Reserved(TopicName),
    #[error("Topic '{0}' already exists.")]
    Exists(TopicName),
    #[error("Topic '{name}' collides with existing topic: {existing}")]
    Collides {
        name: TopicName,
        existing: TopicName,
    },
    #[error(transparent)]
    Setting(#[from] SettingError),
    #[error("Null value not supported for topic configs: {0}")]
    NullSettings(String),
    #[error("Number of partitions was set to an invalid non-positive value.")]
    Partitions,
    #[error("Replication factor must be larger than 0, or -1 to use the default value.")]
    ReplicationFactor,
    #[error(
        "Unable to replicate the partition {wanted} time(s): The target replication factor of {wanted} cannot be reached because only {brokers} broker(s) are registered."
    )]
    TooFewBrokers { wanted: usize, brokers: usize },
    #[error("A manual partition assignment was specified, but {0} was not set to -1.")]
    AssignedAndCounted(&'static str),
    #[error(transparent)]
    Assignment(#[from] AssignmentError),
    #[error("Excessively large number of partitions per request.")]
    RequestTooLarge,
    #[error("The cluster would have more than its limit of {PARTITIONS_MAX} partitions.")]
    ClusterFull,
    #[error("This server does not host this topic-partition.")]
    UnknownName,
    #[error("This server does not host this topic ID.")]
    UnknownId,
    #[error("The provided topic name maps to an ID that was already supplied.")]
    AlreadySupplied,
    #[error("Topic '{0}' holds the committed offsets of consumer groups and cannot be deleted.")]
    Protected(TopicName),
}

#[derive(Clone, Debug, thiserror::Error, PartialEq, Eq)]
pub enum AssignmentError {
    #[error("Found multiple manual partition assignments for partition {0}")]
    Repeated(i32),
    #[error("The manual partition assignment includes an empty replica list.")]
    Empty,
    #[error(
        "The manual partition assignment includes broker {0}, but no such broker is registered."
    )]
    UnknownBroker(BrokerId),
    #[error("The manual partition assignment includes the broker {0} more than once.")]
    RepeatedBroker(BrokerId),
    #[error(
        "The manual partition assignment includes a partition with {found} replica(s), but this is not consistent with previous partitions, which have {expected} replica(s)."
    )]
    Uneven { found: usize, expected: usize },
    #[error("partitions should be a consecutive 0-based integer sequence")]
    Gap,
}

impl TopicError {
    pub fn error_code(&self) -> ResponseError {
        match self {
            Self::Name(_) | Self::Collides { .. } => ResponseError::InvalidTopicException,
            Self::Exists(_) => ResponseError::TopicAlreadyExists,
            Self::Setting(_) | Self::NullSettings(_) => ResponseError::InvalidConfig,
            Self::Partitions => ResponseError::InvalidPartitions,
            Self::ReplicationFactor | Self::TooFewBrokers { .. } => {
                ResponseError::InvalidReplicationFactor
            }
            Self::Assignment(_) => ResponseError::InvalidReplicaAssignment,
            Self::RequestTooLarge | Self::ClusterFull => ResponseError::PolicyViolation,
            Self::UnknownName => ResponseError::UnknownTopicOrPartition,
            Self::UnknownId => ResponseError::UnknownTopicId,
            Self::Reserved(_)
            | Self::AssignedAndCounted(_)
            | Self::AlreadySupplied
            | Self::Protected(_) => ResponseError::InvalidRequest,
        }
    }
}
