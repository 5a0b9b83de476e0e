//! What a run is asked to do.

use std::time::Duration;

use kafka_protocol::messages::TopicName;

use super::Payload;
use crate::client::Connector;
use crate::client::NewTopic;
use crate::records::Compression;

/// The Java client's `max.request.size`.
pub const REQUEST_BYTES_MAX: usize = 1 << 20;

/// With retries, the wait before a partition or a broker that failed is tried again, and between
/// requests for metadata. It is short so that a pause is the cluster's and not the generator's.
pub const BACKOFF: Duration = Duration::from_millis(20);

/// Each producer and each group keeps a little state for each partition. This bounds the products.
pub const STREAMS_MAX: usize = 10_000_000;

/// The cluster and the topics of a run.
pub struct Target {
    pub connector: Connector,
    pub bootstrap: Vec<String>,
    pub topics: Vec<TopicName>,
    pub delete_topics: bool,
}

pub struct Plan {
    pub target: Target,
    pub load: Load,
}

pub struct Load {
    pub producing: Option<Producing>,
    pub consuming: Option<Consuming>,
    /// Records a second: over all producers, or for each group if nothing is produced.
    pub rate: Option<u64>,
    pub warmup: Duration,
    /// The measured window ends at whichever of these two it meets first.
    pub duration: Option<Duration>,
    pub records: Option<u64>,
    pub threads: usize,
    /// How long a request, or the run as a whole, may go without progress.
    pub timeout: Duration,
    /// Whether to ride through failed brokers and leader changes.
    pub retry: bool,
}

pub struct Producing {
    pub new_topic: NewTopic,
    pub producers: usize,
    pub shape: Shape,
    pub acks: Acks,
    pub linger: Duration,
    pub max_in_flight: usize,
    /// At the maximum rate, producers pause while a group is further behind than this.
    pub max_lag_bytes: u64,
}

/// The discriminants are the values on the wire.
#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Acks {
    #[value(name = "0")]
    None = 0,
    #[value(name = "1")]
    Leader = 1,
    #[value(alias = "-1")]
    All = -1,
}

/// What goes into a batch.
#[derive(Clone, Copy)]
pub struct Shape {
    pub record_bytes: usize,
    pub batch_bytes: usize,
    pub records_per_request: Option<u32>,
    pub keyed: bool,
    pub payload: Payload,
    pub compression: Compression,
}

#[derive(Clone, Copy)]
pub struct Consuming {
    pub groups: usize,
    pub consumers_per_group: usize,
}

impl Load {
    /// With retries, a silent broker is given up in time to try another.
    pub(super) fn request_timeout(&self) -> Duration {
        self.timeout / if self.retry { 3 } else { 1 }
    }

    pub(super) fn producers(&self) -> usize {
        self.producing.as_ref().map_or(0, |p| p.producers)
    }

    pub(super) fn groups(&self) -> usize {
        self.consuming.map_or(0, |c| c.groups)
    }
}
