//! One instance of a transactional producer, and the requests that it makes.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use kafka_protocol::ResponseError::{self, *};
use kafka_protocol::messages::add_partitions_to_txn_request::AddPartitionsToTxnTopic;
use kafka_protocol::messages::txn_offset_commit_request::{
    TxnOffsetCommitRequestPartition, TxnOffsetCommitRequestTopic,
};
use kafka_protocol::messages::{
    AddOffsetsToTxnRequest, AddPartitionsToTxnRequest, AddPartitionsToTxnResponse, EndTxnRequest,
    FindCoordinatorRequest, GroupId, InitProducerIdRequest, ProduceRequest, ProduceResponse,
    TransactionalId, TxnOffsetCommitRequest, TxnOffsetCommitResponse,
};
use kafka_protocol::protocol::Request;

use super::offsets::TOPIC;
use super::{Clients, Connection};
use crate::client::topic_name;
use crate::metadata::PartitionId;
use crate::records::{BatchBuilder, Compression, ValidBatch};
use crate::sim::check::{History, Transaction};
use crate::sim::machine::Host;

/// After any of these a producer starts afresh, which aborts what it has open.
const ENDINGS: [ResponseError; 6] = [
    ProducerFenced,
    InvalidProducerEpoch,
    InvalidProducerIdMapping,
    InvalidTxnState,
    TransactionAbortable,
    OutOfOrderSequenceNumber,
];
/// Of a thousand requests that may safely arrive twice.
const LATE_COPIES: u32 = 60;

#[derive(Clone, Copy)]
pub enum Peer<'a> {
    Transactions,
    Group,
    Leader(&'a History),
}

/// A request's `None` means that the instance can go no further.
pub struct Session {
    pub clients: Rc<Clients>,
    /// Its transactional id, and its group's.
    pub name: String,
    /// It uses transaction version 2.
    pub bumps_epoch: bool,
    /// Some request got no answer, and may yet arrive.
    pub has_stray: bool,
    producer: (i64, i16),
    sequences: BTreeMap<PartitionId, i32>,
    coordinators: [Option<Host>; 2],
    connections: BTreeMap<Host, Connection>,
}

impl Session {
    /// Fences the instances before it. `known` is the id and epoch of the one that it carries on.
    pub async fn start(
        clients: &Rc<Clients>,
        (name, bumps_epoch): (&str, bool),
        known: Option<(i64, i16)>,
    ) -> Option<Session> {
        let mut session = Session {
            clients: clients.clone(),
            name: name.to_owned(),
            bumps_epoch,
            has_stray: false,
            producer: known.unwrap_or((-1, -1)),
            sequences: BTreeMap::new(),
            coordinators: [None; 2],
            connections: BTreeMap::new(),
        };
        let request = InitProducerIdRequest::default()
            .with_transactional_id(Some(session.id()))
            .with_transaction_timeout_ms(clients.load.transaction_timeout.as_millis() as i32)
            .with_producer_id(session.producer.0.into())
            .with_producer_epoch(session.producer.1);
        let version = session.version(4, 5);
        let asked = session.ask(Peer::Transactions, version, &request, |it| it.error_code);
        let answer = asked.await?;
        (session.producer, session.has_stray) =
            ((answer.producer_id.0, answer.producer_epoch), false);
        tracing::debug!("{name} is {:?}", session.producer);
        Some(session)
    }

    pub fn producer(&self) -> (i64, i16) {
        self.producer
    }

    fn id(&self) -> TransactionalId {
        TransactionalId(self.name.clone().into())
    }

    pub fn group(&self) -> GroupId {
        GroupId(self.name.clone().into())
    }

    fn version(&self, older: i16, newer: i16) -> i16 {
        if self.bumps_epoch { newer } else { older }
    }

    pub async fn add_partition(&mut self, history: &History) -> Option<()> {
        let topic = AddPartitionsToTxnTopic::default()
            .with_name(topic_name(&history.topic))
            .with_partitions(vec![history.id.index]);
        let request = AddPartitionsToTxnRequest::default()
            .with_v3_and_below_transactional_id(self.id())
            .with_v3_and_below_producer_id(self.producer.0.into())
            .with_v3_and_below_producer_epoch(self.producer.1)
            .with_v3_and_below_topics(vec![topic]);
        let code = |answer: &AddPartitionsToTxnResponse| {
            answer.results_by_topic_v3_and_below[0].results_by_partition[0].partition_error_code
        };
        (self.ask(Peer::Transactions, 3, &request, code).await).map(drop)
    }

    fn next_batch(
        &mut self,
        history: &History,
        transaction: &Rc<Transaction>,
    ) -> (ValidBatch, ProduceRequest) {
        let sequence = self.sequences.entry(history.id).or_default();
        let mut builder = BatchBuilder::new(Compression::None);
        builder.producer(self.producer.0, self.producer.1, *sequence);
        builder.transactional(true);
        let batch = self
            .clients
            .new_batch(&mut builder, history, Some(transaction));
        *sequence += batch.header().record_count();
        let mut request = self.clients.request(history, &batch, -1);
        request.topic_data[0].name = topic_name(&history.topic);
        (batch, request.with_transactional_id(Some(self.id())))
    }

    pub async fn produce(&mut self, history: &History, within: &Rc<Transaction>) -> Option<()> {
        let (batch, request) = self.next_batch(history, within);
        let (peer, version) = (Peer::Leader(history), self.version(11, 13));
        if self.clients.world.chance(LATE_COPIES) {
            self.send_late(peer, version, request.clone()).await;
        }
        let code = |it: &ProduceResponse| it.responses[0].partition_responses[0].error_code;
        let answer = self.ask(peer, version, &request, code).await?;
        let offset = answer.responses[0].partition_responses[0].base_offset;
        history.on_acknowledged(batch.header(), offset);
        Some(())
    }

    /// Sends a batch after the time that it gives. The transaction must then be aborted.
    pub async fn produce_late(&mut self, history: &History, within: &Rc<Transaction>) -> Duration {
        let (_, request) = self.next_batch(history, within);
        self.has_stray = true;
        (self.send_late(Peer::Leader(history), self.version(11, 13), request)).await
    }

    pub async fn commit_offset(&mut self, offset: i64) -> Option<()> {
        if !self.bumps_epoch {
            let request = AddOffsetsToTxnRequest::default()
                .with_transactional_id(self.id())
                .with_producer_id(self.producer.0.into())
                .with_producer_epoch(self.producer.1)
                .with_group_id(self.group());
            (self.ask(Peer::Transactions, 3, &request, |it| it.error_code)).await?;
        }
        let partition = TxnOffsetCommitRequestPartition::default().with_committed_offset(offset);
        let topic = TxnOffsetCommitRequestTopic::default()
            .with_name(topic_name(TOPIC))
            .with_partitions(vec![partition]);
        let request = TxnOffsetCommitRequest::default()
            .with_transactional_id(self.id())
            .with_group_id(self.group())
            .with_producer_id(self.producer.0.into())
            .with_producer_epoch(self.producer.1)
            .with_topics(vec![topic]);
        if self.bumps_epoch && self.clients.world.chance(LATE_COPIES) {
            self.send_late(Peer::Group, 5, request.clone()).await;
        }
        let code = |it: &TxnOffsetCommitResponse| it.topics[0].partitions[0].error_code;
        (self
            .ask(Peer::Group, self.version(3, 5), &request, code)
            .await)
            .map(drop)
    }

    pub async fn end(&mut self, is_commit: bool) -> Option<()> {
        let request = EndTxnRequest::default()
            .with_transactional_id(self.id())
            .with_producer_id(self.producer.0.into())
            .with_producer_epoch(self.producer.1)
            .with_committed(is_commit);
        if self.clients.world.chance(LATE_COPIES) {
            self.has_stray = true;
            (self.send_late(Peer::Transactions, self.version(3, 5), request.clone())).await;
        }
        let version = self.version(3, 5);
        let answer = (self.ask(Peer::Transactions, version, &request, |it| it.error_code)).await?;
        if self.bumps_epoch {
            self.producer = (answer.producer_id.0, answer.producer_epoch);
            self.sequences.clear();
        }
        Some(())
    }

    /// As if it had been held up on a connection that its client has given up.
    async fn send_late<R: Request + 'static>(
        &mut self,
        peer: Peer<'_>,
        version: i16,
        request: R,
    ) -> Duration {
        let (Some(host), clients) = (self.locate(peer).await, self.clients.clone()) else {
            return Duration::ZERO;
        };
        let limit_ms = clients.world.pick(&[1, 5, 50, 1500]).unwrap();
        let delay = clients.world.millis(0..limit_ms);
        (self.clients).must_finish("a late request".to_owned(), async move {
            clients.io.sleep(delay).await;
            let talk = async |to: &mut Connection| to.call(version, &request).await;
            let timeout = clients.load.request_timeout;
            (clients.with_connection(&mut None, host, timeout, talk)).await;
        });
        delay
    }

    pub async fn locate(&mut self, peer: Peer<'_>) -> Option<Host> {
        let key_type = match peer {
            Peer::Leader(history) => return Some(self.clients.route(history.id)?.leader),
            Peer::Group => 0,
            Peer::Transactions => 1,
        };
        if self.coordinators[key_type].is_none() {
            let request = FindCoordinatorRequest::default()
                .with_key(self.group().0)
                .with_key_type(key_type as i8);
            let answer = self.clients.ask_any(3, &request).await?;
            (self.clients).check("FindCoordinator", answer.error_code, &[])?;
            self.coordinators[key_type] = Some(answer.node_id.0 as Host);
        }
        self.coordinators[key_type]
    }

    pub async fn call<R: Request>(
        &mut self,
        host: Host,
        version: i16,
        request: &R,
    ) -> Option<R::Response> {
        let (mut kept, clients) = (self.connections.remove(&host), &self.clients);
        let talk = async |to: &mut Connection| to.call(version, request).await;
        let timeout = clients.load.request_timeout;
        let answer = (clients.with_connection(&mut kept, host, timeout, talk)).await;
        self.connections.extend(kept.map(|kept| (host, kept)));
        self.has_stray |= answer.is_none();
        answer
    }

    pub async fn back_off(&mut self, failures: &mut u32) {
        self.coordinators = [None; 2];
        self.clients.back_off(failures).await;
    }

    /// Retries what clients retry.
    async fn ask<R: Request>(
        &mut self,
        peer: Peer<'_>,
        version: i16,
        request: &R,
        code: impl Fn(&R::Response) -> i16,
    ) -> Option<R::Response> {
        let mut failures = 0;
        while !matches!(peer, Peer::Leader(history) if history.is_over()) {
            if let Some(host) = self.locate(peer).await
                && let Some(answer) = self.call(host, version, request).await
            {
                let what = format!("API {} of {} on {host}", R::KEY, self.name);
                let expected = [&ENDINGS[..], &[ConcurrentTransactions]].concat();
                if self
                    .clients
                    .check(&what, code(&answer), &expected)
                    .is_some()
                {
                    return Some(answer);
                } else if ENDINGS.iter().any(|error| error.code() == code(&answer)) {
                    return None;
                }
            }
            self.back_off(&mut failures).await;
        }
        None
    }
}
