//! Producers, each of one partition.

use std::collections::VecDeque;
use std::rc::Rc;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::{InitProducerIdRequest, ProduceRequest};

use super::{Clients, Connection};
use crate::records::{BatchBuilder, Compression, ValidBatch};
use crate::sim::check::{History, Transaction};

/// The first that names a topic by its id.
const VERSION: i16 = 13;
const IN_FLIGHT_MAX: usize = 5;

impl Clients {
    /// Idempotent, with acks=all. It retries each batch until that is acknowledged.
    pub(super) async fn produce(self: Rc<Self>, history: Rc<History>) {
        let (id, epoch) = self.new_producer().await;
        let mut builder = BatchBuilder::new(Compression::None);
        builder.producer(id, epoch, 0);
        // A broker that does not know a producer takes any sequence, so the first goes alone.
        let (mut burst, mut kept) = (1, None);
        loop {
            let is_last = self.is_winding_down.get();
            let batches = (0..burst).map(|_| self.new_batch(&mut builder, &history, None));
            let mut unacknowledged: VecDeque<_> = batches.collect();
            let mut failures = 0;
            while !unacknowledged.is_empty() && !history.is_over() {
                let attempt = self.attempt(&mut kept, &history, &mut unacknowledged);
                if attempt.await.is_none() {
                    self.back_off(&mut failures).await;
                }
            }
            if is_last || history.is_over() {
                return;
            }
            burst = self.world.pick(&[1, 1, 2, IN_FLIGHT_MAX]).unwrap();
            self.pause().await;
        }
    }

    async fn attempt(
        &self,
        kept: &mut Option<Connection>,
        history: &History,
        batches: &mut VecDeque<ValidBatch>,
    ) -> Option<()> {
        let leader = self.route(history.id)?.leader;
        let talk = async |connection: &mut Connection| {
            for batch in &*batches {
                let request = self.request(history, batch, -1);
                connection.send(VERSION, &request).await?;
            }
            while let Some(batch) = batches.front() {
                let response = connection.receive::<ProduceRequest>(VERSION).await?;
                let answer = &response.responses[0].partition_responses[0];
                // A deposed leader that has not heard of it lacks the batches before this one.
                let expected = [ResponseError::OutOfOrderSequenceNumber];
                self.check("Produce", answer.error_code, &expected)?;
                tracing::debug!("{history}: {leader} acknowledges {}", answer.base_offset);
                history.on_acknowledged(batch.header(), answer.base_offset);
                batches.pop_front();
            }
            Some(())
        };
        (self.with_connection(kept, leader, self.load.request_timeout, talk)).await
    }

    /// With acks=1 and no retries. What it writes may be lost, and so makes logs diverge.
    pub(super) async fn produce_carelessly(self: Rc<Self>, history: Rc<History>) {
        let (mut builder, mut kept) = (BatchBuilder::new(Compression::None), None);
        while !(self.is_winding_down.get() || history.is_over()) {
            if let Some(route) = self.route(history.id) {
                let request =
                    self.request(&history, &self.new_batch(&mut builder, &history, None), 1);
                let talk = async |to: &mut Connection| to.call(VERSION, &request).await;
                let timeout = self.load.request_timeout;
                (self.with_connection(&mut kept, route.leader, timeout, talk)).await;
            }
            self.pause().await;
        }
    }

    async fn new_producer(&self) -> (i64, i16) {
        let request = InitProducerIdRequest::default().with_transactional_id(None);
        let mut failures = 0;
        loop {
            if let Some(answer) = self.ask_any(4, &request).await
                && (self.check("InitProducerId", answer.error_code, &[])).is_some()
            {
                return (answer.producer_id.0, answer.producer_epoch);
            }
            self.back_off(&mut failures).await;
        }
    }

    /// No two are alike.
    pub(super) fn new_batch(
        &self,
        builder: &mut BatchBuilder,
        history: &History,
        within: Option<&Rc<Transaction>>,
    ) -> ValidBatch {
        let serial = self.batches_made.replace(self.batches_made.get() + 1);
        let is_large = self.world.chance(self.load.large_batches);
        let mut rng = self.world.rng();
        let mut sizes: Vec<_> = (0..rng.u8(1..4)).map(|_| rng.usize(..300)).collect();
        sizes.extend(is_large.then(|| rng.usize(16 << 10..160 << 10)));
        for size in sizes {
            // A key is in use for a while, and every other one ends with tombstones.
            let age = rng.u64(..32);
            let key = serial / 2 + 32 - age;
            let is_tombstone = (key.is_multiple_of(2) && age >= 16) || rng.u8(..10) == 0;
            let value = (!is_tombstone).then(|| vec![rng.u8(1..); size]);
            let headers = [("serial", Some(&serial.to_be_bytes()[..]))];
            builder.push(
                self.io.wall_ms(),
                Some(&key.to_be_bytes()),
                value.as_deref(),
                &headers,
            );
        }
        let batch = builder.finish();
        history.on_sent(batch.header(), within.cloned());
        batch
    }

    pub(super) fn request(
        &self,
        history: &History,
        batch: &ValidBatch,
        acks: i16,
    ) -> ProduceRequest {
        let partition = PartitionProduceData::default()
            .with_index(history.id.index)
            .with_records(Some(batch.to_bytes()));
        let topic = TopicProduceData::default()
            .with_topic_id(history.id.topic.0)
            .with_partition_data(vec![partition]);
        ProduceRequest::default()
            .with_acks(acks)
            .with_timeout_ms(self.load.request_timeout.as_millis() as i32 * 9 / 10)
            .with_topic_data(vec![topic])
    }
}
