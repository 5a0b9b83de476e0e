//! DeleteRecords (21).

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::delete_records_response::{
    DeleteRecordsPartitionResult, DeleteRecordsTopicResult,
};
use kafka_protocol::messages::{DeleteRecordsRequest, DeleteRecordsResponse};

use super::Context;
use crate::metadata::PartitionId;
use crate::shard::{ByOwner, Shard};

/// The topic's and the partition's places in the response.
type Place = (usize, usize);
type Answer = (Place, Result<i64, ResponseError>);

pub(super) async fn handle(cx: Context, request: DeleteRecordsRequest) -> DeleteRecordsResponse {
    let shard = &cx.node.shard;
    // As in Kafka, a partition that is named twice is answered once, for its last offset.
    let mut wanted = BTreeMap::<_, BTreeMap<_, _>>::new();
    for topic in request.topics.iter().filter(|it| !it.partitions.is_empty()) {
        let offsets = topic.partitions.iter();
        let offsets = offsets.map(|partition| (partition.partition_index, partition.offset));
        wanted.entry(&topic.name).or_default().extend(offsets);
    }

    let mut orders = ByOwner::new(&shard.mesh, 0);
    let (mut topics, mut answers) = (Vec::new(), Vec::<Answer>::new());
    for (name, offsets) in wanted {
        let (route, mut partitions) = (shard.route_by_name(name), Vec::new());
        let locate = |index| {
            let route = route
                .as_ref()
                .filter(|it| it.topic.partition(index).is_some());
            match route.ok_or(ResponseError::UnknownTopicOrPartition)? {
                route if route.topic.is_internal() => Err(ResponseError::InvalidTopicException),
                route => route.locate(index),
            }
        };
        for (index, offset) in offsets {
            let place = (topics.len(), partitions.len());
            match locate(index) {
                Ok((owner, id)) => orders.push(owner, (place, id, offset)),
                Err(error) => answers.push((place, Err(error))),
            }
            partitions.push(DeleteRecordsPartitionResult::default().with_partition_index(index));
        }
        let topic = DeleteRecordsTopicResult::default().with_name(name.clone());
        topics.push(topic.with_partitions(partitions));
    }

    let timeout = Duration::from_millis(request.timeout_ms.max(0) as u64);
    let deleted = orders.call(&shard.mesh, move |shard, orders| {
        delete_all(shard, orders, timeout)
    });
    for ((topic, partition), answer) in answers.into_iter().chain(deleted.await) {
        let result = &mut topics[topic].partitions[partition];
        result.low_watermark = answer.unwrap_or(-1);
        result.error_code = answer.err().map_or(0, |error| error.code());
    }
    DeleteRecordsResponse::default().with_topics(topics)
}

/// All are begun before any is awaited, so that their syncs overlap.
async fn delete_all(
    shard: Rc<Shard>,
    orders: Vec<(Place, PartitionId, i64)>,
    timeout: Duration,
) -> Vec<Answer> {
    let begin = |id, offset| {
        let partition = shard
            .partition(id)
            .ok_or_else(|| shard.absence(id).code())?;
        partition
            .delete_records(offset)
            .map(|deletion| (partition, deletion))
    };
    let begun = orders
        .into_iter()
        .map(|(place, id, offset)| (place, begin(id, offset)));
    let mut answers = Vec::new();
    for (place, begun) in begun.collect::<Vec<_>>() {
        let answer = match begun {
            Ok((partition, deletion)) => partition.await_deletion(deletion, timeout).await,
            Err(error) => Err(error),
        };
        answers.push((place, answer));
    }
    answers
}
