//! The parts of Kafka's wire format that the data path reads and writes by hand: request headers,
//! Produce, and the Fetch response; and our own format between followers and leaders.
//! The `kafka-protocol` crate has every other message.

mod fetch;
mod header;
mod leaders;
mod produce;
mod pull;
mod throttle;
mod wire;

pub use fetch::{AbortedTransaction, FetchReply, FetchedPartition, PartitionOffsets};
pub use header::{RequestHeader, ResponseFrames};
pub use leaders::LeaderHint;
pub use produce::{ProduceError, ProduceRequest, Produced};
pub use pull::{Ending, Feed, FloorOrder, FloorReport, Pull};
pub use wire::{DecodeError, Reader, Writer};

use kafka_protocol::ResponseError;
use kafka_protocol::protocol::StrBytes;

use crate::metadata::TopicId;

/// The isolation level of a Fetch or a ListOffsets.
pub const READ_COMMITTED: i8 = 1;

/// A topic as a request names it. Newer versions use ids.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum TopicKey {
    Name(StrBytes),
    Id(TopicId),
}

impl TopicKey {
    /// A copy that does not keep the request's frame in memory.
    #[must_use]
    pub fn detached(&self) -> TopicKey {
        match self {
            TopicKey::Name(name) => TopicKey::Name(StrBytes::from_string(name.to_string())),
            TopicKey::Id(id) => TopicKey::Id(*id),
        }
    }

    /// The error for a topic that does not exist.
    pub fn unknown(&self) -> ResponseError {
        match self {
            TopicKey::Name(_) => ResponseError::UnknownTopicOrPartition,
            TopicKey::Id(_) => ResponseError::UnknownTopicId,
        }
    }
}
