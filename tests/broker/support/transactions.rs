//! A transactional producer's requests, for tests to send as they are or to bend.

use kafka_protocol::messages::add_partitions_to_txn_request::{
    AddPartitionsToTxnTopic, AddPartitionsToTxnTransaction,
};
use kafka_protocol::messages::describe_transactions_response::TransactionState;
use kafka_protocol::messages::txn_offset_commit_request::{
    TxnOffsetCommitRequestPartition, TxnOffsetCommitRequestTopic,
};
use kafka_protocol::messages::*;

use super::batch::Batch;
use super::client::{Client, newest};
use super::requests::{self, Topic, text};
use super::{wait_for, wait_to_see};

pub const TRANSACTIONAL: i16 = 0x10;

#[derive(Clone, Debug, PartialEq)]
pub struct Transactor {
    pub name: String,
    pub id: i64,
    pub epoch: i16,
}

pub fn find_coordinator(version: i16, name: &str) -> FindCoordinatorRequest {
    requests::find_coordinator(version, name).with_key_type(1)
}

pub fn init(name: &str) -> InitProducerIdRequest {
    requests::init_producer_id().with_transactional_id(Some(text(name)))
}

pub fn describe(names: &[&str]) -> DescribeTransactionsRequest {
    let ids = names.iter().map(|name| text(name));
    DescribeTransactionsRequest::default().with_transactional_ids(ids.collect())
}

impl Transactor {
    pub fn of(name: &str, answer: &InitProducerIdResponse) -> Transactor {
        Transactor {
            name: name.to_owned(),
            id: answer.producer_id.0,
            epoch: answer.producer_epoch,
        }
    }

    /// Takes the id over, on the broker that coordinates it.
    #[track_caller]
    pub fn start(client: &mut Client, name: &str, timeout_ms: i32) -> Transactor {
        client.transaction_coordinator(name);
        let request = init(name).with_transaction_timeout_ms(timeout_ms);
        let answer = wait_to_see(
            "a producer id",
            || client.call(&request),
            |it| it.error_code == 0,
        );
        Transactor::of(name, &answer)
    }

    pub fn at(&self, epoch: i16) -> Transactor {
        Transactor {
            epoch,
            ..self.clone()
        }
    }

    /// Asks for its next epoch.
    pub fn renew(&self) -> InitProducerIdRequest {
        init(&self.name)
            .with_producer_id(self.id.into())
            .with_producer_epoch(self.epoch)
    }

    pub fn add(
        &self,
        version: i16,
        topic: &Topic,
        partitions: &[i32],
    ) -> AddPartitionsToTxnRequest {
        let topic = AddPartitionsToTxnTopic::default()
            .with_name(text(&topic.name))
            .with_partitions(partitions.to_vec());
        let request = AddPartitionsToTxnRequest::default();
        if version < 4 {
            return request
                .with_v3_and_below_transactional_id(text(&self.name))
                .with_v3_and_below_producer_id(self.id.into())
                .with_v3_and_below_producer_epoch(self.epoch)
                .with_v3_and_below_topics(vec![topic]);
        }
        let transaction = AddPartitionsToTxnTransaction::default()
            .with_transactional_id(text(&self.name))
            .with_producer_id(self.id.into())
            .with_producer_epoch(self.epoch)
            .with_topics(vec![topic]);
        request.with_transactions(vec![transaction])
    }

    pub fn add_offsets(&self, group: &str) -> AddOffsetsToTxnRequest {
        AddOffsetsToTxnRequest::default()
            .with_transactional_id(text(&self.name))
            .with_producer_id(self.id.into())
            .with_producer_epoch(self.epoch)
            .with_group_id(text(group))
    }

    /// One record.
    pub fn produce(&self, topic: &Topic, partition: i32, sequence: i32) -> ProduceRequest {
        let batch = Batch {
            attributes: TRANSACTIONAL,
            ..Batch::numbered(0..1, 10).by(self.id, self.epoch, sequence)
        };
        requests::produce(topic, [(partition, batch.encode())])
            .with_transactional_id(Some(text(&self.name)))
    }

    /// Each offset is `(partition, offset)`.
    pub fn commit_offsets(
        &self,
        group: &str,
        topic: &Topic,
        offsets: &[(i32, i64)],
    ) -> TxnOffsetCommitRequest {
        let partition = |&(index, offset): &(i32, i64)| {
            TxnOffsetCommitRequestPartition::default()
                .with_partition_index(index)
                .with_committed_offset(offset)
        };
        let committed = TxnOffsetCommitRequestTopic::default()
            .with_name(text(&topic.name))
            .with_topic_id(topic.id)
            .with_partitions(offsets.iter().map(partition).collect());
        TxnOffsetCommitRequest::default()
            .with_transactional_id(text(&self.name))
            .with_group_id(text(group))
            .with_producer_id(self.id.into())
            .with_producer_epoch(self.epoch)
            .with_topics(vec![committed])
    }

    pub fn end(&self, is_commit: bool) -> EndTxnRequest {
        EndTxnRequest::default()
            .with_transactional_id(text(&self.name))
            .with_producer_id(self.id.into())
            .with_producer_epoch(self.epoch)
            .with_committed(is_commit)
    }
}

impl Client {
    #[track_caller]
    pub fn transaction_coordinator(&mut self, name: &str) -> i32 {
        let find = find_coordinator(newest::<FindCoordinatorRequest>(), name);
        wait_for("a transaction coordinator", || {
            let found = self.call(&find).coordinators.remove(0);
            (found.error_code == 0).then_some(found.node_id.0)
        })
    }

    /// Waits until the id's state has a name that starts so.
    #[track_caller]
    pub fn await_transaction(&mut self, name: &str, state: &str) -> TransactionState {
        let look = || self.call(&describe(&[name])).transaction_states.remove(0);
        wait_to_see(state, look, |it| it.transaction_state.starts_with(state))
    }

    /// Waits until a partition has no open transaction. Gives its end, and where aborted ones began.
    #[track_caller]
    pub fn await_stable(&mut self, topic: &Topic, partition: i32) -> (i64, Vec<i64>) {
        let fetch = requests::fetch(topic, [(partition, 0)]).with_isolation_level(1);
        let look = || self.call(&fetch).responses.remove(0).partitions.remove(0);
        let data = wait_to_see("a stable partition", look, |it| {
            it.error_code == 0
                && it.high_watermark > 0
                && it.last_stable_offset == it.high_watermark
        });
        let aborted = data.aborted_transactions.iter().flatten();
        (
            data.high_watermark,
            aborted.map(|it| it.first_offset).collect(),
        )
    }
}
