//! Why a partition refuses, and the code that a client gets for it.

use kafka_protocol::ResponseError;

use crate::log::LogError;

#[derive(Debug, thiserror::Error)]
pub enum PartitionError {
    #[error("this broker does not lead the partition")]
    NotLeader,
    #[error("the ISR is smaller than min.insync.replicas")]
    NotEnoughReplicas,
    /// The batch may yet be committed, as may one that has timed out.
    #[error("the ISR fell below min.insync.replicas before the batch was committed")]
    NotEnoughReplicasAfterAppend,
    #[error("the producer's first batch for this partition may still be on its way")]
    FirstBatchAwaited,
    #[error("the batch was not committed within the request's timeout")]
    TimedOut,
    #[error(transparent)]
    Log(#[from] LogError),
}

impl PartitionError {
    pub fn code(&self) -> ResponseError {
        match self {
            PartitionError::NotLeader => ResponseError::NotLeaderOrFollower,
            // Every client retries this code, and keeps its order.
            PartitionError::NotEnoughReplicas | PartitionError::FirstBatchAwaited => {
                ResponseError::NotEnoughReplicas
            }
            PartitionError::NotEnoughReplicasAfterAppend => {
                ResponseError::NotEnoughReplicasAfterAppend
            }
            PartitionError::TimedOut => ResponseError::RequestTimedOut,
            PartitionError::Log(error) => log_error_code(error),
        }
    }
}

pub fn log_error_code(error: &LogError) -> ResponseError {
    match error {
        LogError::Deleted => ResponseError::UnknownTopicOrPartition,
        LogError::Stopping | LogError::NotNext => ResponseError::NotLeaderOrFollower,
        LogError::DiskFull | LogError::Offline | LogError::Unreadable(_) => {
            ResponseError::KafkaStorageError
        }
        // The one code that tells a client that its batch may or may not be in the log.
        LogError::Unfinished => ResponseError::RequestTimedOut,
        LogError::LargerThanSegment => ResponseError::RecordListTooLarge,
        LogError::OffsetOutOfRange => ResponseError::OffsetOutOfRange,
        LogError::Sequence(error) => error.error_code(),
    }
}
