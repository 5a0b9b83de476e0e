//! Sends finished batches to their leaders, several requests ahead of the answers.
//!
//! After any failure it lets the requests in flight end, finds the leaders again, and sends all that
//! is unacknowledged once more. Sequence numbers let the brokers drop what they already have.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::thread;
use std::time::{Duration, Instant};

use kafka_protocol::ResponseError;
use kafka_protocol::messages::{ProduceRequest, ProduceResponse, TopicName};

use super::lane::{IN_FLIGHT_MAX, Lane};
use super::request;
use crate::client::batches::NAMED_VERSION_MAX;
use crate::client::{Client, ClientError, Metadata, RETRY_BACKOFF, check};
use crate::records::ValidBatch;

/// A request takes no more batches once it has this much.
const REQUEST_BYTES: usize = 1 << 20;
/// So that the unread responses always fit a socket's buffer.
const BATCHES_PER_REQUEST: usize = 500;

pub struct Sender {
    /// It asks for metadata only while nothing is in flight.
    client: Client,
    topic: TopicName,
    metadata: Metadata,
    /// The partitions that have batches to send.
    unsent: BTreeSet<usize>,
    /// By broker address: the partitions in each unanswered request, sorted. No queue is empty.
    in_flight: BTreeMap<String, VecDeque<Vec<usize>>>,
    /// The brokers whose last answer was over a quota, and when they will read again.
    throttled: BTreeMap<String, Instant>,
    /// The partitions whose oldest batch was refused for its size.
    too_large: Vec<usize>,
    /// The first failure since the last recovery.
    failure: Option<ClientError>,
    /// When a recovery was first needed, with nothing acknowledged since.
    stalled_since: Option<Instant>,
    pub acknowledged: u64,
}

impl Sender {
    pub fn new(client: Client, metadata: Metadata) -> Self {
        Self {
            client,
            topic: metadata.topics[0].name.clone(),
            metadata,
            unsent: BTreeSet::new(),
            in_flight: BTreeMap::new(),
            throttled: BTreeMap::new(),
            too_large: Vec::new(),
            failure: None,
            stalled_since: None,
            acknowledged: 0,
        }
    }

    pub fn note_unsent(&mut self, index: usize) {
        self.unsent.insert(index);
    }

    pub fn has_leader(&self, index: usize) -> bool {
        self.leader(index).is_some()
    }

    fn leader(&self, index: usize) -> Option<&str> {
        Some(self.metadata.leader(&self.topic, index as i32)?.1)
    }

    fn subject(&self, index: usize) -> String {
        format!("producing to {}-{index}", self.topic.0)
    }

    /// Returns once every finished batch is on its way.
    pub fn send(&mut self, lanes: &mut [Lane]) -> Result<(), ClientError> {
        loop {
            if self.failure.is_some() || !self.too_large.is_empty() {
                self.recover(lanes)?;
            }
            let Some(&first) = self.unsent.first() else {
                return Ok(());
            };
            let Some(address) = self.leader(first).map(str::to_owned) else {
                let code = ResponseError::LeaderNotAvailable.code();
                self.failure = check(code, &self.subject(first), None).err();
                continue;
            };
            let partitions = self.gather(&address, lanes);
            if partitions.is_empty() {
                self.receive(&address, lanes);
            } else if let Err(error) = self.request(&address, &partitions) {
                self.hang_up(&address, error);
            }
        }
    }

    /// Returns once every finished batch is acknowledged.
    pub fn settle(&mut self, lanes: &mut [Lane]) -> Result<(), ClientError> {
        loop {
            self.send(lanes)?;
            if self.in_flight.is_empty() {
                lanes.iter_mut().for_each(Lane::rewind);
                return Ok(());
            }
            self.drain(lanes);
        }
    }

    /// The batches for a broker's next request. None means that an answer has to come first.
    fn gather(&mut self, address: &str, lanes: &mut [Lane]) -> Vec<(usize, ValidBatch)> {
        let (mut partitions, mut bytes) = (Vec::new(), 0);
        // A session is renewed between requests, so those in flight must end first.
        let must_log_in = (self.client.connections.get(address)).is_some_and(|it| it.must_log_in());
        // A write to a broker that is not reading could time out.
        let is_throttled = self.throttled.contains_key(address);
        let window = if must_log_in || is_throttled {
            1
        } else {
            IN_FLIGHT_MAX
        };
        if self.in_flight.get(address).map_or(0, VecDeque::len) >= window {
            return partitions;
        }
        for &index in &self.unsent {
            if bytes >= REQUEST_BYTES || partitions.len() == BATCHES_PER_REQUEST {
                break;
            }
            if self.leader(index) == Some(address)
                && let Some(batch) = lanes[index].take()
            {
                bytes += batch.header().size();
                partitions.push((index, batch));
            }
        }
        for &(index, _) in &partitions {
            if !lanes[index].has_unsent() {
                self.unsent.remove(&index);
            }
        }
        partitions
    }

    fn request(
        &mut self,
        address: &str,
        partitions: &[(usize, ValidBatch)],
    ) -> Result<(), ClientError> {
        self.wait_out_throttle(address);
        let timeout_ms = self.client.timeout_ms();
        let encode = |version| request::encode(version, timeout_ms, &self.topic, partitions);
        let connection = self.client.connection(address)?;
        connection.start_in_pieces::<ProduceRequest>(NAMED_VERSION_MAX, encode)?;
        let requests = self.in_flight.entry(address.to_owned()).or_default();
        requests.push_back(partitions.iter().map(|(index, _)| *index).collect());
        Ok(())
    }

    fn wait_out_throttle(&self, address: &str) {
        if let Some(until) = self.throttled.get(address) {
            thread::sleep(until.saturating_duration_since(Instant::now()));
        }
    }

    fn drain(&mut self, lanes: &mut [Lane]) {
        while let Some(address) = self.in_flight.keys().next().cloned() {
            self.receive(&address, lanes);
        }
    }

    /// Waits for the answer to a broker's oldest request.
    fn receive(&mut self, address: &str, lanes: &mut [Lane]) {
        let requests = self
            .in_flight
            .get_mut(address)
            .expect("a batch waits for it");
        let indexes = requests.pop_front().expect("no queue is empty");
        if requests.is_empty() {
            self.in_flight.remove(address);
        }
        self.wait_out_throttle(address);
        let connection = self.client.connection(address);
        let response = connection.and_then(|it| it.finish::<ProduceRequest>(NAMED_VERSION_MAX));
        if let Err(error) = response.and_then(|it| self.on_response(address, it, &indexes, lanes)) {
            self.hang_up(address, error);
        }
    }

    fn on_response(
        &mut self,
        address: &str,
        response: ProduceResponse,
        indexes: &[usize],
        lanes: &mut [Lane],
    ) -> Result<(), ClientError> {
        let answers = response.responses.into_iter();
        let mut answers = Vec::from_iter(answers.flat_map(|topic| topic.partition_responses));
        answers.sort_by_key(|answer| answer.index);
        if !(answers.iter().map(|it| it.index as usize)).eq(indexes.iter().copied()) {
            let fault = "a Produce response does not match its request";
            return Err(ClientError::Protocol(fault.to_owned()));
        }
        for (answer, &index) in answers.into_iter().zip(indexes) {
            let lane = &mut lanes[index];
            match ResponseError::try_from_code(answer.error_code) {
                _ if lane.has_failed => {}
                None | Some(ResponseError::DuplicateSequenceNumber) => {
                    self.acknowledged += lane.acknowledge();
                    self.stalled_since = None;
                }
                Some(ResponseError::MessageTooLarge | ResponseError::RecordListTooLarge) => {
                    lane.has_failed = true;
                    self.too_large.push(index);
                }
                Some(error) => {
                    lane.has_failed = true;
                    // One record's own fault says more than the summary of them all.
                    let faults = answer.record_errors.into_iter();
                    let mut messages = faults.filter_map(|it| it.batch_index_error_message);
                    self.fail(ClientError::Refused {
                        subject: self.subject(index),
                        error,
                        message: messages.next().or(answer.error_message),
                    });
                }
            }
        }
        self.throttled.remove(address);
        if let Ok(throttle_ms @ 1..) = u64::try_from(response.throttle_time_ms) {
            let until = Instant::now() + Duration::from_millis(throttle_ms);
            self.throttled.insert(address.to_owned(), until);
        }
        Ok(())
    }

    fn hang_up(&mut self, address: &str, error: ClientError) {
        self.client.connections.remove(address);
        self.in_flight.remove(address);
        self.fail(error);
    }

    /// Keeps the first failure, or the first that is final.
    fn fail(&mut self, error: ClientError) {
        (self.failure).take_if(|first| first.is_retriable() && !error.is_retriable());
        self.failure.get_or_insert(error);
    }

    fn recover(&mut self, lanes: &mut [Lane]) -> Result<(), ClientError> {
        self.drain(lanes);
        if let Some(failure) = self.failure.take() {
            let stalled = self
                .stalled_since
                .get_or_insert_with(Instant::now)
                .elapsed();
            if !failure.is_retriable() || stalled >= self.client.timeout {
                return Err(failure);
            }
            thread::sleep(RETRY_BACKOFF);
            // A broker that is cut off from its cluster would name the same leaders for ever.
            self.client.turn_to_next_broker();
            match self.client.refresh(&mut self.metadata) {
                Err(error) if !error.is_retriable() => return Err(error),
                _ => {}
            }
        }
        for index in std::mem::take(&mut self.too_large) {
            lanes[index].split().map_err(|size| ClientError::Refused {
                subject: self.subject(index),
                error: ResponseError::MessageTooLarge,
                message: Some(
                    format!(
                        "a record takes {size} bytes, which is over the topic's max.message.bytes"
                    )
                    .into(),
                ),
            })?;
        }
        lanes.iter_mut().for_each(Lane::rewind);
        self.unsent = (0..lanes.len())
            .filter(|at| lanes[*at].has_unsent())
            .collect();
        Ok(())
    }
}
