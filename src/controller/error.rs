//! Why a command is refused. Where Kafka has the error, the words are Kafka's.

use std::fmt;

use kafka_protocol::ResponseError;
use serde::{Deserialize, Serialize};

use super::{PARTITIONS_MAX, TOPIC_SETTINGS_BYTES_MAX};
use crate::config::SettingError;
use crate::metadata::{BrokerId, NameError, PARTITIONS_PER_TOPIC_MAX, TopicName};

/// A message may quote the client's own text, and older versions cannot carry a long string.
const MESSAGE_BYTES_MAX: usize = 1024;

/// An error as a client is told it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Refusal {
    pub code: i16,
    pub message: Option<String>,
}

impl Refusal {
    pub fn new(error: ResponseError, message: impl ToString) -> Refusal {
        let message = message.to_string();
        let message = &message[..message.floor_char_boundary(MESSAGE_BYTES_MAX)];
        Refusal {
            code: error.code(),
            message: Some(message.to_owned()),
        }
    }

    pub fn invalid(message: &str) -> Refusal {
        Refusal::new(ResponseError::InvalidRequest, message)
    }

    /// Clients show their own words for the code.
    pub fn bare(error: ResponseError) -> Refusal {
        Refusal {
            code: error.code(),
            message: None,
        }
    }

    pub fn is(&self, error: ResponseError) -> bool {
        self.code == error.code()
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.message, ResponseError::try_from_code(self.code)) {
            (Some(message), _) => f.write_str(message),
            (None, Some(error)) => write!(f, "{error}"),
            (None, None) => Ok(()),
        }
    }
}

impl From<TopicError> for Refusal {
    fn from(error: TopicError) -> Refusal {
        Refusal::new(error.error_code(), error)
    }
}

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
    #[error(
        "Unable to replicate the partition {wanted} time(s): All brokers are currently fenced."
    )]
    NoLiveBrokers { wanted: usize },
    #[error("Topic already has {0} partition(s).")]
    SameCount(i32),
    #[error(
        "The topic {name} currently has {current} partition(s); {count} would not be an increase."
    )]
    SmallerCount {
        name: TopicName,
        current: i32,
        count: i32,
    },
    #[error("Topic '{0}' cannot grow: its coordinator would lose what it has stored.")]
    FixedCount(TopicName),
    #[error("A topic can have at most {PARTITIONS_PER_TOPIC_MAX} partitions.")]
    TopicFull,
    #[error("A manual partition assignment was specified, but {0} was not set to -1.")]
    AssignedAndCounted(&'static str),
    #[error(transparent)]
    Assignment(#[from] AssignmentError),
    #[error("Excessively large number of partitions per request.")]
    RequestTooLarge,
    #[error("The cluster would have more than its limit of {PARTITIONS_MAX} partitions.")]
    ClusterFull,
    #[error("The settings of all topics would take more than {TOPIC_SETTINGS_BYTES_MAX} bytes.")]
    SettingsFull,
    #[error("This server does not host this topic-partition.")]
    UnknownName,
    #[error("This server does not host this topic ID.")]
    UnknownId,
    #[error("The provided topic name maps to an ID that was already supplied.")]
    AlreadySupplied,
    #[error("Topic '{0}' holds the state of a coordinator and cannot be deleted.")]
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
    #[error(
        "All brokers specified in the manual partition assignment for partition {0} are fenced or in controlled shutdown."
    )]
    AllFenced(i32),
    #[error(
        "Attempted to add {additional} additional partition(s), but only {given} assignment(s) were specified."
    )]
    Count { additional: usize, given: usize },
}

impl TopicError {
    pub fn error_code(&self) -> ResponseError {
        match self {
            Self::Name(_) | Self::Collides { .. } => ResponseError::InvalidTopicException,
            Self::Exists(_) => ResponseError::TopicAlreadyExists,
            Self::Setting(_) | Self::NullSettings(_) => ResponseError::InvalidConfig,
            Self::Partitions | Self::SameCount(_) | Self::SmallerCount { .. } => {
                ResponseError::InvalidPartitions
            }
            Self::ReplicationFactor | Self::TooFewBrokers { .. } | Self::NoLiveBrokers { .. } => {
                ResponseError::InvalidReplicationFactor
            }
            Self::Assignment(_) => ResponseError::InvalidReplicaAssignment,
            Self::RequestTooLarge | Self::TopicFull | Self::ClusterFull | Self::SettingsFull => {
                ResponseError::PolicyViolation
            }
            Self::UnknownName => ResponseError::UnknownTopicOrPartition,
            Self::UnknownId => ResponseError::UnknownTopicId,
            Self::Reserved(_)
            | Self::AssignedAndCounted(_)
            | Self::AlreadySupplied
            | Self::FixedCount(_)
            | Self::Protected(_) => ResponseError::InvalidRequest,
        }
    }
}
