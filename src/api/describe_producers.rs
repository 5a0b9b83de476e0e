//! DescribeProducers (61). Any replica answers, from its own log.

use std::rc::Rc;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_producers_response::{
    PartitionResponse, ProducerState, TopicResponse,
};
use kafka_protocol::messages::{DescribeProducersRequest, DescribeProducersResponse};

use super::Context;
use crate::log::SHARD_PRODUCERS_MAX;
use crate::metadata::{PartitionId, TopicName};
use crate::replica::Producer;
use crate::shard::{ByOwner, Shard, log_error_code};

/// Partitions and producers that are listed before the shard's other work gets a turn.
const WORK_PER_TURN: usize = 4096;

/// The topic's and the partition's places in the response.
type Place = (usize, usize);
type Answer = (Place, Result<Vec<ProducerState>, ResponseError>);

pub(super) async fn handle(
    cx: Context,
    request: DescribeProducersRequest,
) -> DescribeProducersResponse {
    let shard = &cx.node.shard;
    let mut orders = ByOwner::new(&shard.mesh, 0);
    let (mut topics, mut answers) = (Vec::new(), Vec::<Answer>::new());
    for topic in request.topics {
        let absence = match TopicName::new(&topic.name) {
            Ok(_) => ResponseError::UnknownTopicOrPartition,
            Err(_) => ResponseError::InvalidTopicException,
        };
        let (route, mut partitions) = (shard.route_by_name(&topic.name), Vec::new());
        for index in topic.partition_indexes {
            let place = (topics.len(), partitions.len());
            match route.as_ref().map_or(Err(absence), |it| it.locate(index)) {
                Ok((owner, id)) => orders.push(owner, (place, id)),
                Err(error) => answers.push((place, Err(error))),
            }
            partitions.push(PartitionResponse::default().with_partition_index(index));
        }
        let topic = TopicResponse::default().with_name(topic.name);
        topics.push(topic.with_partitions(partitions));
    }
    answers.extend(orders.call(&shard.mesh, list_all).await);
    for ((topic, partition), answer) in answers {
        let response = &mut topics[topic].partitions[partition];
        match answer {
            Ok(producers) => response.active_producers = producers,
            Err(error) => response.error_code = error.code(),
        }
    }
    DescribeProducersResponse::default().with_topics(topics)
}

async fn list_all(shard: Rc<Shard>, orders: Vec<(Place, PartitionId)>) -> Vec<Answer> {
    let mut answers = Vec::with_capacity(orders.len());
    // A request may name a partition any number of times.
    let (mut room, mut work) = (SHARD_PRODUCERS_MAX, 0);
    for (place, id) in orders {
        let answer = list(&shard, id, room);
        let count = answer.as_ref().map_or(0, Vec::len);
        answers.push((place, answer));
        (room, work) = (room - count, work + count + 1);
        if work >= WORK_PER_TURN {
            work = 0;
            shard.io.yield_now().await;
        }
    }
    answers
}

fn list(shard: &Shard, id: PartitionId, room: usize) -> Result<Vec<ProducerState>, ResponseError> {
    let partition = (shard.partition(id)).ok_or_else(|| shard.absence(id).code())?;
    (partition.log.check_readable()).map_err(|error| log_error_code(&error))?;
    let producers = partition.log.producers();
    if producers.len() > room {
        return Err(ResponseError::PolicyViolation);
    }
    Ok(producers.list().into_iter().map(describe).collect())
}

fn describe((id, producer): (i64, &Producer)) -> ProducerState {
    ProducerState::default()
        .with_producer_id(id.into())
        .with_producer_epoch(producer.epoch.into())
        .with_last_sequence(producer.last_sequence())
        .with_last_timestamp(producer.last_timestamp)
        .with_coordinator_epoch(producer.coordinator_epoch)
        .with_current_txn_start_offset(producer.transaction.map_or(-1, |start| start.offset))
}
