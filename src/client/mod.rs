//! A small blocking client for any Kafka-protocol cluster: connections, metadata, topics, offsets,
//! groups, users, ACLs, a producer and a consumer. It owns finding the right broker and retrying.

mod admin;
mod assignor;
mod batches;
mod committer;
mod connection;
mod connector;
mod consumer_group;
mod epochs;
mod fetched;
mod fetcher;
mod group;
mod group_admin;
mod issuer;
mod metadata;
mod offsets;
mod partitioner;
mod producer;
mod sasl;
mod security;
mod topics;
mod transactor;

use std::collections::hash_map::Entry;
use std::io;
use std::thread;
use std::time::{Duration, Instant};

use kafka_protocol::ResponseError;
use kafka_protocol::messages::{InitProducerIdRequest, TopicName};
use kafka_protocol::protocol::{Request, StrBytes};
use rustc_hash::FxHashMap;

pub use assignor::decode_embedded;
pub use committer::Committer;
pub use connection::{Connection, RESPONSE_BYTES_MAX, Versions, encode_header};
pub use connector::Connector;
pub use consumer_group::ConsumerMember;
pub use fetched::Fetched;
pub use fetcher::{Event, Fetcher};
pub use group::{Member, TopicPartition};
pub use group_admin::{Group, GroupMember};
pub use issuer::fetch_keys;
pub use metadata::{Leader, Metadata, Topic};
pub use offsets::{Edge, Isolation, Offsets, Position};
pub use partitioner::partition_of;
pub use producer::{Producer, Producing};
pub use sasl::{HANDSHAKE_VERSION, Login, Progress, Sasl};
pub use security::Credential;
pub use topics::{NewTopic, setting_in};
pub use transactor::{GroupMetadata, Step, TransactionVersion, Transactor};

/// The pause before another attempt, as the Java client's `retry.backoff.ms`.
pub const RETRY_BACKOFF: Duration = Duration::from_millis(100);

#[derive(Debug, thiserror::Error)]
pub enum ClientError {
    #[error("{address}: {cause}")]
    Io { address: String, cause: io::Error },
    #[error("{subject}: {error}{}", .message.as_ref().map_or(String::new(), |m| format!(": {m}")))]
    Refused {
        subject: String,
        error: ResponseError,
        message: Option<StrBytes>,
    },
    #[error("{0}")]
    Protocol(String),
}

impl ClientError {
    /// The broker's error code, if it answered with one.
    pub fn code(&self) -> Option<ResponseError> {
        match self {
            Self::Refused { error, .. } => Some(*error),
            Self::Io { .. } | Self::Protocol(_) => None,
        }
    }

    pub fn is_retriable(&self) -> bool {
        match self {
            Self::Io { .. } => true,
            Self::Refused { error, .. } => error.is_retriable(),
            Self::Protocol(_) => false,
        }
    }
}

/// Turns a response's error code into a result.
fn check(code: i16, subject: &str, message: Option<StrBytes>) -> Result<(), ClientError> {
    match ResponseError::try_from_code(code) {
        None => Ok(()),
        Some(error) => Err(ClientError::Refused {
            subject: subject.to_owned(),
            error,
            message,
        }),
    }
}

/// As a record's timestamp.
pub fn now_ms() -> i64 {
    jiff::Timestamp::now().as_millisecond()
}

pub fn topic_name(name: &str) -> TopicName {
    TopicName(StrBytes::from_string(name.to_owned()))
}

/// Connections to one cluster, opened on demand and kept until they fail.
pub struct Client {
    connector: Connector,
    /// The bootstrap addresses and every broker learned since; the first one answered last.
    seeds: Vec<String>,
    connections: FxHashMap<String, Connection>,
    timeout: Duration,
    request_timeout: Duration,
}

impl Client {
    /// Fails at once if no bootstrap address answers. `timeout` bounds each operation's retries.
    pub fn connect(
        connector: Connector,
        bootstrap: &[String],
        timeout: Duration,
        request_timeout: Duration,
    ) -> Result<Self, ClientError> {
        let mut client = Self {
            connector,
            seeds: bootstrap.to_vec(),
            connections: FxHashMap::default(),
            timeout,
            request_timeout,
        };
        client.any_broker()?;
        Ok(client)
    }

    pub fn connector(&self) -> &Connector {
        &self.connector
    }

    /// A client for the same cluster with connections of its own, for another thread.
    pub fn sibling(&self) -> Self {
        self.with_timeout(self.timeout)
    }

    /// A sibling with another timeout.
    pub fn with_timeout(&self, timeout: Duration) -> Self {
        Self {
            connector: self.connector.clone(),
            seeds: self.seeds.clone(),
            connections: FxHashMap::default(),
            timeout,
            request_timeout: self.request_timeout.min(timeout),
        }
    }

    /// Puts later questions that any broker can answer to another one.
    pub fn turn_to_next_broker(&mut self) {
        self.seeds.rotate_left(1);
    }

    /// Sends one request, built for the newest version that both sides speak.
    pub fn call<R: Request>(
        &mut self,
        address: &str,
        build: impl FnOnce(i16) -> R,
    ) -> Result<R::Response, ClientError> {
        self.call_up_to(address, R::VERSIONS.max, build)
    }

    fn call_up_to<R: Request>(
        &mut self,
        address: &str,
        version_max: i16,
        build: impl FnOnce(i16) -> R,
    ) -> Result<R::Response, ClientError> {
        let connection = self.connection(address)?;
        let version = connection.versions().newest::<R>(version_max)?;
        let response = connection.call(version, &build(version));
        if response.is_err() {
            self.connections.remove(address);
        }
        response
    }

    /// Asks for the id and epoch of a new idempotent producer.
    pub fn init_producer(&mut self) -> Result<(i64, i16), ClientError> {
        self.retry(|client| {
            let address = client.any_broker()?;
            let response = client.call(&address, |_| {
                InitProducerIdRequest::default()
                    .with_transactional_id(None)
                    .with_transaction_timeout_ms(i32::MAX)
            })?;
            check(response.error_code, "getting a producer id", None)?;
            Ok((response.producer_id.0, response.producer_epoch))
        })
    }

    /// Repeats `attempt` until it succeeds, fails for good or runs out of time.
    pub fn retry<T>(
        &mut self,
        mut attempt: impl FnMut(&mut Self) -> Result<T, ClientError>,
    ) -> Result<T, ClientError> {
        let deadline = Instant::now() + self.timeout;
        loop {
            match attempt(self) {
                Err(error) if error.is_retriable() && Instant::now() < deadline => {
                    thread::sleep(RETRY_BACKOFF);
                }
                outcome => return outcome,
            }
        }
    }

    fn timeout_ms(&self) -> i32 {
        i32::try_from(self.request_timeout.as_millis()).unwrap_or(i32::MAX)
    }

    fn connection(&mut self, address: &str) -> Result<&mut Connection, ClientError> {
        Ok(match self.connections.entry(address.to_owned()) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => entry.insert(Connection::open(
                &self.connector,
                address,
                self.request_timeout,
            )?),
        })
    }

    /// The address of some broker that accepts a connection.
    fn any_broker(&mut self) -> Result<String, ClientError> {
        let mut failure = ClientError::Protocol("no bootstrap address was given".to_owned());
        for _ in 0..self.seeds.len() {
            let address = self.seeds[0].clone();
            match self.connection(&address) {
                Ok(_) => return Ok(address),
                Err(error) => failure = error,
            }
            self.turn_to_next_broker();
        }
        Err(failure)
    }
}
