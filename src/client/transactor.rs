//! The requests of one consume-transform-produce loop, one at a time. Sending and receiving are
//! apart, so that one thread can drive many loops.

use std::os::fd::{AsRawFd, RawFd};

use bytes::Bytes;
use kafka_protocol::messages::add_partitions_to_txn_request::AddPartitionsToTxnTopic;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::txn_offset_commit_request::{
    TxnOffsetCommitRequestPartition, TxnOffsetCommitRequestTopic,
};
use kafka_protocol::messages::{
    AddOffsetsToTxnRequest, AddPartitionsToTxnRequest, ApiVersionsRequest, EndTxnRequest,
    FetchRequest, FetchResponse, FindCoordinatorRequest, GroupId, InitProducerIdRequest,
    ProduceRequest, ProducerId, TransactionalId, TxnOffsetCommitRequest,
};
use kafka_protocol::protocol::{Request, StrBytes};

use super::metadata::address;
use super::{Client, ClientError, Connection, Isolation, Metadata, Topic, check};

// The Java client's defaults.
const TRANSACTION_TIMEOUT_MS: i32 = 60_000;
const REQUEST_TIMEOUT_MS: i32 = 30_000;
const FETCH_BYTES: i32 = 1 << 20;
const FETCH_WAIT_MS: i32 = 500;

/// Among the kinds of key that have a coordinator.
const TRANSACTION_KEY: i8 = 1;

/// How a transaction learns of its partitions, and whether each end bumps the producer's epoch.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum TransactionVersion {
    /// The client adds partitions and groups to it.
    One = 1,
    /// The brokers do, and each end gives a new epoch.
    Two = 2,
}

/// Who commits offsets: a member of a group, in its present generation.
pub struct GroupMetadata {
    pub group: GroupId,
    pub coordinator: String,
    pub member_id: StrBytes,
    pub generation: i32,
}

#[derive(Clone)]
pub enum Step {
    /// Reads the input from this offset.
    Fetch(i64),
    AddPartition,
    Produce(Bytes),
    AddOffsets,
    /// Commits this offset of the input.
    CommitOffset(i64),
    End {
        commit: bool,
    },
}

/// A partition of the input, and that of the output with the same index.
pub struct Transactor {
    /// The consumer's, and then the producer's: one for each broker that it needs.
    connections: Vec<Connection>,
    /// Positions in `connections`.
    transaction_coordinator: usize,
    group_coordinator: usize,
    output_leader: usize,
    /// The connection and the highest version of the request under way.
    awaited: (usize, i16),
    version: TransactionVersion,
    id: TransactionalId,
    subject: String,
    producer: (ProducerId, i16),
    group: GroupMetadata,
    input: Topic,
    output: Topic,
    partition: i32,
}

impl Client {
    /// Version 2 if the cluster has finalized it, as the Java client decides.
    pub fn transaction_version(&mut self) -> Result<TransactionVersion, ClientError> {
        let seed = self.any_broker()?;
        let response = self.call_up_to(&seed, 3, |_| {
            ApiVersionsRequest::default()
                .with_client_software_name(StrBytes::from_static_str(env!("CARGO_PKG_NAME")))
                .with_client_software_version(StrBytes::from_static_str(env!("CARGO_PKG_VERSION")))
        })?;
        check(response.error_code, &seed, None)?;
        let mut features = response.finalized_features.iter();
        let has_two = features
            .any(|one| one.name.as_str() == "transaction.version" && one.max_version_level >= 2);
        Ok(if has_two {
            TransactionVersion::Two
        } else {
            TransactionVersion::One
        })
    }

    /// Returns the address of the id's coordinator, and the producer that now holds the id.
    fn init_transactions(
        &mut self,
        id: &TransactionalId,
        subject: &str,
    ) -> Result<(String, (ProducerId, i16)), ClientError> {
        let seed = self.any_broker()?;
        let found = self.call_up_to(&seed, 3, |_| {
            FindCoordinatorRequest::default()
                .with_key(id.0.clone())
                .with_key_type(TRANSACTION_KEY)
        })?;
        check(found.error_code, subject, found.error_message)?;
        let coordinator = address(&found.host, found.port);
        let response = self.call(&coordinator, |_| {
            InitProducerIdRequest::default()
                .with_transactional_id(Some(id.clone()))
                .with_transaction_timeout_ms(TRANSACTION_TIMEOUT_MS)
        })?;
        check(response.error_code, subject, None)?;
        Ok((coordinator, (response.producer_id, response.producer_epoch)))
    }

    fn take_connection(&mut self, address: &str) -> Result<Connection, ClientError> {
        self.connection(address)?;
        Ok(self
            .connections
            .remove(address)
            .expect("it was just opened"))
    }
}

impl Transactor {
    /// `metadata` describes the input and then the output.
    pub fn start(
        client: &mut Client,
        metadata: &Metadata,
        partition: i32,
        group: GroupMetadata,
        version: TransactionVersion,
    ) -> Result<Self, ClientError> {
        let (input, output) = (metadata.topics[0].clone(), metadata.topics[1].clone());
        let id = TransactionalId(format!("{}-{partition}", group.group.0).into());
        let subject = format!("transaction {}", id.0);
        let (coordinator, producer) =
            client.retry(|client| client.init_transactions(&id, &subject))?;

        let mut connections = vec![client.take_connection(leader(metadata, &input, partition))?];
        let mut addresses = vec![String::new()];
        let mut position_of = |address: &str| {
            if let Some(position) = addresses.iter().position(|known| known == address) {
                return Ok(position);
            }
            connections.push(client.take_connection(address)?);
            addresses.push(address.to_owned());
            Ok::<_, ClientError>(addresses.len() - 1)
        };
        Ok(Self {
            transaction_coordinator: position_of(&coordinator)?,
            group_coordinator: position_of(&group.coordinator)?,
            output_leader: position_of(leader(metadata, &output, partition))?,
            connections,
            awaited: (0, 0),
            version,
            id,
            subject,
            producer,
            group,
            input,
            output,
            partition,
        })
    }

    /// The answer to [`Self::send`] comes on one of these.
    pub fn sockets(&self) -> impl Iterator<Item = RawFd> {
        self.connections.iter().map(Connection::as_raw_fd)
    }

    /// The id and epoch for the next batch.
    pub fn producer(&self) -> (i64, i16) {
        (self.producer.0.0, self.producer.1)
    }

    /// Call [`Self::receive`] before the next.
    pub fn send(&mut self, step: &Step) -> Result<(), ClientError> {
        let (id, (producer_id, epoch)) = (self.id.clone(), self.producer);
        // A broker tells the transaction version from that of the request.
        let is_old = self.version == TransactionVersion::One;
        let newest_if_not = |old: i16| if is_old { old } else { i16::MAX };
        match step {
            Step::Fetch(offset) => {
                self.request(0, i16::MAX, &fetch(&self.input, self.partition, *offset))
            }
            Step::AddPartition => {
                let topic = AddPartitionsToTxnTopic::default()
                    .with_name(self.output.name.clone())
                    .with_partitions(vec![self.partition]);
                let request = AddPartitionsToTxnRequest::default()
                    .with_v3_and_below_transactional_id(id)
                    .with_v3_and_below_producer_id(producer_id)
                    .with_v3_and_below_producer_epoch(epoch)
                    .with_v3_and_below_topics(vec![topic]);
                self.request(self.transaction_coordinator, 3, &request)
            }
            Step::Produce(batch) => {
                let partition = PartitionProduceData::default()
                    .with_index(self.partition)
                    .with_records(Some(batch.clone()));
                let topic = TopicProduceData::default()
                    .with_name(self.output.name.clone())
                    .with_topic_id(self.output.id)
                    .with_partition_data(vec![partition]);
                let request = ProduceRequest::default()
                    .with_transactional_id(Some(id))
                    .with_acks(-1)
                    .with_timeout_ms(REQUEST_TIMEOUT_MS)
                    .with_topic_data(vec![topic]);
                self.request(self.output_leader, newest_if_not(11), &request)
            }
            Step::AddOffsets => {
                let request = AddOffsetsToTxnRequest::default()
                    .with_transactional_id(id)
                    .with_producer_id(producer_id)
                    .with_producer_epoch(epoch)
                    .with_group_id(self.group.group.clone());
                self.request(self.transaction_coordinator, i16::MAX, &request)
            }
            Step::CommitOffset(offset) => {
                let partition = TxnOffsetCommitRequestPartition::default()
                    .with_partition_index(self.partition)
                    .with_committed_offset(*offset);
                let topic = TxnOffsetCommitRequestTopic::default()
                    .with_name(self.input.name.clone())
                    .with_topic_id(self.input.id)
                    .with_partitions(vec![partition]);
                let request = TxnOffsetCommitRequest::default()
                    .with_transactional_id(id)
                    .with_producer_id(producer_id)
                    .with_producer_epoch(epoch)
                    .with_group_id(self.group.group.clone())
                    .with_member_id(self.group.member_id.clone())
                    .with_generation_id_or_member_epoch(self.group.generation)
                    .with_topics(vec![topic]);
                self.request(self.group_coordinator, newest_if_not(4), &request)
            }
            Step::End { commit } => {
                let request = EndTxnRequest::default()
                    .with_transactional_id(id)
                    .with_producer_id(producer_id)
                    .with_producer_epoch(epoch)
                    .with_committed(*commit);
                self.request(self.transaction_coordinator, newest_if_not(4), &request)
            }
        }
    }

    /// Waits for the answer to `step`. Returns the batches of a fetch, and otherwise nothing.
    pub fn receive(&mut self, step: &Step) -> Result<Bytes, ClientError> {
        let code = match step {
            Step::Fetch(_) => {
                let response = self.response::<FetchRequest>()?;
                return fetched(response, &self.subject);
            }
            Step::AddPartition => {
                let response = self.response::<AddPartitionsToTxnRequest>()?;
                let topic = response.results_by_topic_v3_and_below.first();
                topic.and_then(|one| Some(one.results_by_partition.first()?.partition_error_code))
            }
            Step::Produce(_) => {
                let response = self.response::<ProduceRequest>()?;
                let topic = response.responses.first();
                topic.and_then(|one| Some(one.partition_responses.first()?.error_code))
            }
            Step::AddOffsets => Some(self.response::<AddOffsetsToTxnRequest>()?.error_code),
            Step::CommitOffset(_) => {
                let response = self.response::<TxnOffsetCommitRequest>()?;
                let topic = response.topics.first();
                topic.and_then(|one| Some(one.partitions.first()?.error_code))
            }
            Step::End { .. } => {
                let response = self.response::<EndTxnRequest>()?;
                if response.error_code == 0 && response.producer_id.0 >= 0 {
                    self.producer = (response.producer_id, response.producer_epoch);
                }
                Some(response.error_code)
            }
        };
        check(code.ok_or_else(left_out)?, &self.subject, None)?;
        Ok(Bytes::new())
    }

    fn request<R: Request>(
        &mut self,
        position: usize,
        version_max: i16,
        request: &R,
    ) -> Result<(), ClientError> {
        self.awaited = (position, version_max);
        self.connections[position].start(version_max, request)
    }

    fn response<R: Request>(&mut self) -> Result<R::Response, ClientError> {
        let (position, version_max) = self.awaited;
        self.connections[position].finish::<R>(version_max)
    }
}

fn leader<'a>(metadata: &'a Metadata, topic: &Topic, partition: i32) -> &'a str {
    &metadata.brokers[&topic.leaders[partition as usize].broker]
}

fn fetch(topic: &Topic, partition: i32, offset: i64) -> FetchRequest {
    let partition = FetchPartition::default()
        .with_partition(partition)
        .with_fetch_offset(offset)
        .with_partition_max_bytes(FETCH_BYTES);
    let topic = FetchTopic::default()
        .with_topic(topic.name.clone())
        .with_topic_id(topic.id)
        .with_partitions(vec![partition]);
    FetchRequest::default()
        .with_isolation_level(Isolation::Committed as i8)
        .with_min_bytes(1)
        .with_max_wait_ms(FETCH_WAIT_MS)
        .with_max_bytes(FETCH_BYTES)
        .with_topics(vec![topic])
}

fn fetched(response: FetchResponse, subject: &str) -> Result<Bytes, ClientError> {
    check(response.error_code, subject, None)?;
    let mut partitions = response.responses.into_iter().flat_map(|t| t.partitions);
    let partition = partitions.next().ok_or_else(left_out)?;
    check(partition.error_code, subject, None)?;
    Ok(partition.records.unwrap_or_default())
}

fn left_out() -> ClientError {
    ClientError::Protocol("a response leaves out the partition that was asked for".to_owned())
}
