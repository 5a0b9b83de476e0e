//! Why a batch is refused, and the code that Kafka gives for each reason.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::produce_response::BatchIndexAndErrorMessage;
use kafka_protocol::protocol::StrBytes;

use super::{Compression, INFLATED_BYTES_MAX};

/// The most records that one error names, so that a small batch cannot draw a huge reply.
pub const RECORD_ERRORS_MAX: usize = 100;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum BatchError {
    #[error("there is no complete record batch")]
    Incomplete,
    #[error("a partition's records must be exactly one batch")]
    MoreThanOneBatch,
    #[error("a batch length of {0} is too small for a batch")]
    Length(i32),
    #[error("a batch of {0} bytes is shorter than its header")]
    ShorterThanHeader(usize),
    #[error("message format {0} is not supported; batches must have magic 2")]
    OldMagic(i8),
    #[error("the batch has the unknown magic {0}")]
    UnknownMagic(i8),
    #[error("the batch has the unknown compression type {0}")]
    UnknownCompression(u8),
    #[error("zstd needs Produce version 7 or later")]
    ZstdNotAllowed,
    #[error("a transactional batch needs a request with a transactional id")]
    Transactional,
    #[error("the batch's base offset must be 0, but it is {0}")]
    BaseOffset(i64),
    #[error("the batch has {size} bytes, and the limit is {max}")]
    TooLarge { size: usize, max: usize },
    #[error("with the topic's compression ({codec}) the batch is over the limit of {max} bytes")]
    TooLargeAs { codec: Compression, max: usize },
    #[error("the batch's CRC does not match its contents")]
    Crc,
    #[error(
        "a record count of {count} does not go with a last offset delta of {last_offset_delta}"
    )]
    RecordCount { count: i32, last_offset_delta: i32 },
    #[error("clients may not write control batches")]
    Control,
    #[error("the batch has a producer id and the negative sequence {0}")]
    NegativeSequence(i32),
    #[error("the batch is not valid {codec}: {reason}")]
    Decompression {
        codec: Compression,
        reason: &'static str,
    },
    #[error("the batch decompresses to more than {INFLATED_BYTES_MAX} bytes")]
    InflatesTooLarge,
    #[error("record {index} is malformed or missing")]
    MalformedRecord { index: i32 },
    #[error("record {index} has the offset delta {delta}")]
    OffsetDelta { index: i32, delta: i32 },
    #[error("bytes remain after the batch's last record")]
    TrailingBytes,
    #[error("one or more records are refused, the first because {}", faults[0].1)]
    Records {
        /// The first [`RECORD_ERRORS_MAX`], each with its record's index. Never empty.
        faults: Vec<(i32, RecordFault)>,
        /// Of any record, listed or not.
        has_bad_timestamp: bool,
    },
}

/// What is wrong with one record.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum RecordFault {
    #[error("a compacted topic takes no record without a key")]
    NoKey,
    #[error("timestamp {timestamp} is outside [{earliest}, {latest}]")]
    Timestamp {
        timestamp: i64,
        earliest: i64,
        latest: i64,
    },
    #[error("producers may not set the timestamp type to LogAppendTime")]
    LogAppendTime,
}

impl BatchError {
    /// The code for a Produce response.
    pub fn error_code(&self) -> ResponseError {
        match self {
            Self::Incomplete
            | Self::MoreThanOneBatch
            | Self::OldMagic(_)
            | Self::BaseOffset(_)
            | Self::RecordCount { .. }
            | Self::Control
            | Self::NegativeSequence(_)
            | Self::MalformedRecord { .. }
            | Self::OffsetDelta { .. }
            | Self::TrailingBytes => ResponseError::InvalidRecord,
            Self::Length(_) | Self::UnknownMagic(_) | Self::Crc => ResponseError::CorruptMessage,
            Self::ZstdNotAllowed => ResponseError::UnsupportedCompressionType,
            Self::Transactional => ResponseError::TransactionalIdAuthorizationFailed,
            Self::TooLarge { .. } | Self::TooLargeAs { .. } | Self::InflatesTooLarge => {
                ResponseError::MessageTooLarge
            }
            Self::Records {
                has_bad_timestamp: true,
                ..
            } => ResponseError::InvalidTimestamp,
            Self::Records { .. } => ResponseError::InvalidRecord,
            // Kafka has no code of its own for these. Clients do not retry this one, which is right.
            Self::ShorterThanHeader(_)
            | Self::UnknownCompression(_)
            | Self::Decompression { .. } => ResponseError::UnknownServerError,
        }
    }

    /// The records to blame, for Produce version 8 and later. Empty when the whole batch is at fault.
    pub fn record_errors(&self) -> Vec<BatchIndexAndErrorMessage> {
        let Self::Records { faults, .. } = self else {
            return Vec::new();
        };
        let describe = |(index, fault): &(i32, RecordFault)| {
            BatchIndexAndErrorMessage::default()
                .with_batch_index(*index)
                .with_batch_index_error_message(Some(StrBytes::from_string(fault.to_string())))
        };
        faults.iter().map(describe).collect()
    }
}
