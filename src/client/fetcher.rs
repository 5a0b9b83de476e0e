//! Reads partitions from their leaders. Each broker's next Fetch is on its way before the caller
//! gets the last one's records, so the network and the caller work at the same time.

use std::collections::BTreeMap;
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use kafka_protocol::ResponseError;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::{FetchRequest, FetchResponse};
use nix::poll::{PollFd, PollFlags, poll};

use super::batches::NAMED_VERSION_MAX;
use super::{
    Client, ClientError, Fetched, Isolation, Metadata, Offsets, Position, RETRY_BACKOFF,
    TopicPartition, check,
};

const RESPONSE_BYTES: i32 = 4 << 20;
const PARTITION_BYTES: i32 = 2 << 20;
/// The Java consumer's `fetch.max.wait.ms`.
const WAIT_MS: i32 = 500;
const POLL_MS: u8 = 100;
/// How soon new partitions are noticed.
const REFRESH_INTERVAL: Duration = Duration::from_secs(5);

pub enum Event {
    Records(Fetched),
    /// The offset was outside the log, and reading goes on from its nearer edge.
    Jump {
        partition: TopicPartition,
        from: i64,
        to: i64,
    },
}

struct Cursor {
    offset: i64,
    /// Nothing from here on is wanted.
    end: i64,
    /// When it last got records. Those that have waited longest are asked for first.
    served_at: Instant,
    paused_until: Instant,
    failing_since: Option<Instant>,
    is_held: bool,
}

struct Pending {
    sent_at: Instant,
    offsets: Offsets,
}

pub struct Fetcher {
    client: Client,
    /// Its connections carry nothing but Fetch.
    links: Client,
    metadata: Metadata,
    refresh_at: Instant,
    isolation: Isolation,
    partition_bytes: i32,
    cursors: BTreeMap<TopicPartition, Cursor>,
    /// By broker address.
    pending: BTreeMap<String, Pending>,
}

impl Fetcher {
    pub fn new(client: &Client, metadata: Metadata, isolation: Isolation) -> Self {
        Self {
            client: client.impatient(),
            links: client.impatient(),
            metadata,
            refresh_at: Instant::now() + REFRESH_INTERVAL,
            isolation,
            partition_bytes: PARTITION_BYTES,
            cursors: BTreeMap::new(),
            pending: BTreeMap::new(),
        }
    }

    pub fn metadata(&self) -> &Metadata {
        &self.metadata
    }

    /// Reads a partition from `offset`, and stops before `end`.
    pub fn add(&mut self, partition: TopicPartition, offset: i64, end: i64) {
        let now = Instant::now();
        let cursor = Cursor {
            offset,
            end,
            served_at: now,
            paused_until: now,
            failing_since: None,
            is_held: false,
        };
        self.cursors.insert(partition, cursor);
    }

    /// Asks for less of each partition at a time. A larger batch still comes whole.
    pub fn limit_partition_bytes(&mut self, bytes: usize) {
        self.partition_bytes = bytes.min(PARTITION_BYTES as usize) as i32;
    }

    /// A partition that is held is not asked for. What is on its way still comes.
    pub fn hold(&mut self, partition: &TopicPartition, is_held: bool) {
        if let Some(cursor) = self.cursors.get_mut(partition) {
            cursor.is_held = is_held;
        }
    }

    pub fn clear(&mut self) {
        self.cursors.clear();
    }

    pub fn is_done(&self) -> bool {
        self.cursors.values().all(|it| it.offset >= it.end)
    }

    /// Waits a moment for records. It fails once a partition has been failing for the timeout.
    pub fn poll(&mut self) -> Result<Vec<Event>, ClientError> {
        if Instant::now() >= self.refresh_at {
            // The broker that gave the metadata may be cut off from its cluster.
            if self.cursors.values().any(|it| it.failing_since.is_some()) {
                self.client.turn_to_next_broker();
            }
            match self.client.refresh(&mut self.metadata) {
                Err(error) if !error.is_retriable() => return Err(error),
                _ => self.refresh_at = Instant::now() + REFRESH_INTERVAL,
            }
        }
        self.send()?;
        let mut events = Vec::new();
        for (address, is_ready) in self.wait() {
            if !is_ready && self.pending[&address].sent_at.elapsed() < self.links.request_timeout {
                continue;
            }
            let asked = self.pending.remove(&address).expect("waited for").offsets;
            let response = match is_ready {
                true => (self.links.connection(&address))
                    .and_then(|it| it.finish::<FetchRequest>(NAMED_VERSION_MAX)),
                false => Err(ClientError::Io {
                    address: address.clone(),
                    cause: std::io::ErrorKind::TimedOut.into(),
                }),
            };
            let response =
                response.and_then(|it| check(it.error_code, "fetching", None).map(|()| it));
            match response {
                Ok(response) => self.on_response(response, &asked, &mut events)?,
                Err(error) => self.hang_up(&address, &asked, error)?,
            }
        }
        self.send()?;
        Ok(events)
    }

    /// The brokers that owe an answer, and whether it has come.
    fn wait(&self) -> Vec<(String, bool)> {
        let socket = |address: &String| self.links.connections[address].as_fd();
        let sockets = self.pending.keys().map(socket);
        let mut watched = Vec::from_iter(sockets.map(|fd| PollFd::new(fd, PollFlags::POLLIN)));
        // After an interruption none is ready, and the caller comes again.
        let _ = poll(&mut watched, POLL_MS);
        let ready = watched.iter().map(|it| it.any().unwrap_or(true));
        self.pending.keys().cloned().zip(ready).collect()
    }

    /// Asks every broker that owes no answer.
    fn send(&mut self) -> Result<(), ClientError> {
        let now = Instant::now();
        let (mut wanted, mut leaderless) = (BTreeMap::<_, Vec<_>>::new(), Vec::new());
        for (key @ (name, index), cursor) in &self.cursors {
            match self.metadata.leader(name, *index) {
                _ if cursor.offset >= cursor.end || cursor.is_held || cursor.paused_until > now => {
                }
                None => leaderless.push(key.clone()),
                Some((_, address)) if self.pending.contains_key(address) => {}
                Some((leader, address)) => {
                    let led = wanted.entry(address).or_default();
                    led.push((key, cursor, leader.epoch));
                }
            }
        }
        let requests = wanted.into_iter().map(|(address, mut led)| {
            led.sort_by_key(|(_, cursor, _)| cursor.served_at);
            let offsets = led.iter().map(|&(key, it, _)| (key.clone(), it.offset));
            let offsets = Offsets::from_iter(offsets);
            let request = request(&led, self.isolation, self.partition_bytes);
            (address.to_owned(), request, offsets)
        });
        for (address, request, offsets) in Vec::from_iter(requests) {
            let connection = self.links.connection(&address);
            match connection.and_then(|it| it.start(NAMED_VERSION_MAX, &request)) {
                Err(error) => self.hang_up(&address, &offsets, error)?,
                Ok(()) => {
                    let sent_at = Instant::now();
                    self.pending.insert(address, Pending { sent_at, offsets });
                }
            }
        }
        for key in leaderless {
            self.on_refusal(&key, ResponseError::LeaderNotAvailable)?;
        }
        Ok(())
    }

    fn on_response(
        &mut self,
        response: FetchResponse,
        asked: &Offsets,
        events: &mut Vec<Event>,
    ) -> Result<(), ClientError> {
        let now = Instant::now();
        let throttle = Duration::from_millis(response.throttle_time_ms.max(0) as u64);
        // A throttled response may list no partition.
        for key in asked.keys().filter(|_| !throttle.is_zero()) {
            if let Some(cursor) = self.cursors.get_mut(key) {
                cursor.paused_until = now + throttle;
            }
        }
        for topic in response.responses {
            for data in topic.partitions {
                let key = (topic.topic.clone(), data.partition_index);
                // The partition may have been given up since, or read from a newer leader.
                let cursor = self.cursors.get_mut(&key);
                let Some(cursor) = cursor.filter(|it| asked.get(&key) == Some(&it.offset)) else {
                    continue;
                };
                match ResponseError::try_from_code(data.error_code) {
                    None => {
                        cursor.failing_since = None;
                        if let Some(fetched) = Fetched::new(key, cursor.offset..cursor.end, data)? {
                            (cursor.offset, cursor.served_at) = (fetched.offsets.end, now);
                            events.push(Event::Records(fetched));
                        }
                    }
                    Some(ResponseError::OffsetOutOfRange) => {
                        let (from, keys) = (cursor.offset, [key.clone()].into());
                        let to =
                            self.client
                                .resolve(&keys, Position::Offset(from), self.isolation)?[&key];
                        cursor.offset = to;
                        if to == from {
                            self.on_refusal(&key, ResponseError::OffsetNotAvailable)?;
                        } else {
                            events.push(Event::Jump {
                                partition: key,
                                from,
                                to,
                            });
                        }
                    }
                    Some(error) => self.on_refusal(&key, error)?,
                }
            }
        }
        Ok(())
    }

    fn on_refusal(
        &mut self,
        key: &TopicPartition,
        error: ResponseError,
    ) -> Result<(), ClientError> {
        let refusal = ClientError::Refused {
            subject: format!("fetching {}-{}", key.0.0, key.1),
            error,
            message: None,
        };
        self.back_off([key], refusal)
    }

    fn hang_up(
        &mut self,
        address: &str,
        asked: &Offsets,
        error: ClientError,
    ) -> Result<(), ClientError> {
        self.links.connections.remove(address);

        self.back_off(asked.keys(), error)
    }

    /// Has the partitions tried again with newer metadata, unless `error` is the end.
    fn back_off<'a>(
        &mut self,
        keys: impl IntoIterator<Item = &'a TopicPartition>,
        error: ClientError,
    ) -> Result<(), ClientError> {
        let now = Instant::now();
        self.refresh_at = self.refresh_at.min(now + RETRY_BACKOFF);
        for key in keys {
            if let Some(cursor) = self.cursors.get_mut(key) {
                cursor.paused_until = now + RETRY_BACKOFF;
                if now - *cursor.failing_since.get_or_insert(now) >= self.client.timeout {
                    return Err(error);
                }
            }
        }
        if error.is_retriable() {
            Ok(())
        } else {
            Err(error)
        }
    }
}

/// Each partition comes with its leader's epoch.
fn request(
    partitions: &[(&TopicPartition, &Cursor, i32)],
    isolation: Isolation,
    partition_bytes: i32,
) -> FetchRequest {
    let topics = partitions.chunk_by(|a, b| a.0.0 == b.0.0).map(|run| {
        let partitions = run.iter().map(|&((_, index), cursor, epoch)| {
            FetchPartition::default()
                .with_partition(*index)
                .with_current_leader_epoch(epoch)
                .with_fetch_offset(cursor.offset)
                .with_partition_max_bytes(partition_bytes)
        });
        FetchTopic::default()
            .with_topic(run[0].0.0.clone())
            .with_partitions(partitions.collect())
    });
    FetchRequest::default()
        .with_max_wait_ms(WAIT_MS)
        .with_min_bytes(1)
        .with_max_bytes(RESPONSE_BYTES)
        .with_isolation_level(isolation as i8)
        .with_topics(topics.collect())
}
