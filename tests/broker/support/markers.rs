//! Ending transactions by hand, and reading as a `read_committed` consumer does.

use std::collections::BTreeSet;

use kafka_protocol::messages::describe_producers_request::TopicRequest;
use kafka_protocol::messages::write_txn_markers_request::{
    WritableTxnMarker, WritableTxnMarkerTopic,
};
use kafka_protocol::messages::{DescribeProducersRequest, WriteTxnMarkersRequest};

use super::batch::Batch;
use super::client::Client;
use super::requests::{self, EARLIEST, Topic, text};
use super::transactions::{TRANSACTIONAL, Transactor};
use super::wait_to_see;

pub const CONTROL: i16 = 0x20;

pub fn describe_producers(topic: &str, partitions: &[i32]) -> DescribeProducersRequest {
    let topic = TopicRequest::default()
        .with_name(text(topic))
        .with_partition_indexes(partitions.to_vec());
    DescribeProducersRequest::default().with_topics(vec![topic])
}

pub fn write_markers(markers: impl Into<Vec<WritableTxnMarker>>) -> WriteTxnMarkersRequest {
    WriteTxnMarkersRequest::default().with_markers(markers.into())
}

impl Transactor {
    /// Of the older protocol and coordinator epoch 0.
    pub fn marker(&self, topic: &str, partitions: &[i32], is_commit: bool) -> WritableTxnMarker {
        let topic = WritableTxnMarkerTopic::default()
            .with_name(text(topic))
            .with_partition_indexes(partitions.to_vec());
        WritableTxnMarker::default()
            .with_producer_id(self.id.into())
            .with_producer_epoch(self.epoch)
            .with_transaction_result(is_commit)
            .with_topics(vec![topic])
    }
}

impl Client {
    /// One record to partition 0, once the coordinator allows it. Gives its offset.
    #[track_caller]
    pub fn transact(&mut self, producer: &Transactor, topic: &Topic, sequence: i32) -> i64 {
        let request = producer.produce(topic, 0, sequence);
        let send = || (self.call(&request).responses.remove(0).partition_responses).remove(0);
        wait_to_see("a transactional write", send, |it| it.error_code == 0).base_offset
    }

    /// Ends the producer's transaction in partition 0, behind its coordinator's back.
    #[track_caller]
    pub fn mark(&mut self, producer: &Transactor, topic: &Topic, is_commit: bool) {
        let answer = self.call(&write_markers([producer.marker(
            &topic.name,
            &[0],
            is_commit,
        )]));
        assert_eq!(answer.markers[0].topics[0].partitions[0].error_code, 0);
    }

    /// The base offsets of partition 0's batches with records to hand on, by the Java consumer's rules.
    #[track_caller]
    pub fn read_committed(&mut self, topic: &Topic, max_bytes: i32) -> Vec<i64> {
        let (mut offset, mut shown) = (self.offset_at(topic, 0, EARLIEST), Vec::new());
        loop {
            let request = requests::fetch(topic, [(0, offset)]).with_isolation_level(1);
            let mut answer = self.call(&request.with_max_bytes(max_bytes));
            let data = answer.responses.remove(0).partitions.remove(0);
            assert_eq!(data.error_code, 0, "at {offset}");
            if offset == data.last_stable_offset {
                return shown;
            }
            let mut ahead = data.aborted_transactions.unwrap().into_iter().peekable();
            let mut aborting = BTreeSet::new();
            for batch in Batch::split_all(&mut data.records.unwrap()) {
                offset = batch.next_offset();
                while let Some(aborted) = ahead.next_if(|it| it.first_offset < offset) {
                    aborting.insert(aborted.producer_id.0);
                }
                let is_aborted =
                    batch.attributes & TRANSACTIONAL != 0 && aborting.contains(&batch.producer_id);
                if batch.count > 0 && batch.attributes & CONTROL != 0 {
                    if batch.records()[0].key.as_deref() == Some(&[0; 4]) {
                        aborting.remove(&batch.producer_id);
                    }
                } else if batch.count > 0 && !is_aborted {
                    shown.push(batch.base_offset);
                }
            }
        }
    }
}
