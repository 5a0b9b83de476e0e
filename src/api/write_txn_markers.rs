//! WriteTxnMarkers (27), with which an operator ends a transaction in some of its partitions.
//! Coordinators deliver their markers through calls between brokers.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use futures::future::join_all;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::write_txn_markers_response::{
    WritableTxnMarkerPartitionResult, WritableTxnMarkerResult, WritableTxnMarkerTopicResult,
};
use kafka_protocol::messages::{
    ProducerId, TopicName, WriteTxnMarkersRequest, WriteTxnMarkersResponse,
};

use super::Context;
use crate::coordinator::write_marker;
use crate::metadata::PartitionId;
use crate::records::Marker;
use crate::shard::{ByOwner, Shard};

/// In one request. Each partition of each transaction counts.
const MARKERS_MAX: usize = 10_000;
const EPOCH_BUMPS_FROM: i8 = 2;

type Key = (ProducerId, TopicName, i32);
type Answer = (Key, Result<(), ResponseError>);

struct Order {
    key: Key,
    id: PartitionId,
    marker: Marker,
    bumps_epoch: bool,
}

pub(super) async fn handle(
    cx: Context,
    request: WriteTxnMarkersRequest,
) -> WriteTxnMarkersResponse {
    let shard = &cx.node.shard;
    let topics = request.markers.iter().flat_map(|marker| &marker.topics);
    let count: usize = topics.map(|topic| topic.partition_indexes.len()).sum();
    let (mut orders, mut answers) = (ByOwner::new(&shard.mesh, 0), Vec::<Answer>::new());
    for wanted in &request.markers {
        let marker = Marker {
            producer_id: wanted.producer_id.0,
            producer_epoch: wanted.producer_epoch,
            coordinator_epoch: wanted.coordinator_epoch,
            is_commit: wanted.transaction_result,
        };
        let bumps_epoch = wanted.transaction_version >= EPOCH_BUMPS_FROM;
        let is_valid =
            count <= MARKERS_MAX && marker.producer_id >= 0 && marker.producer_epoch >= 0;
        let mut seen = BTreeSet::new();
        for topic in &wanted.topics {
            let route = shard.route_by_name(&topic.name);
            for &index in &topic.partition_indexes {
                let key = (wanted.producer_id, topic.name.clone(), index);
                let place = match &route {
                    _ if !is_valid => Err(ResponseError::InvalidRequest),
                    _ if !seen.insert(key.clone()) => continue,
                    Some(route) => route.locate(index),
                    None => Err(ResponseError::UnknownTopicOrPartition),
                };
                match place {
                    Ok((owner, id)) => orders.push(
                        owner,
                        Order {
                            key,
                            id,
                            marker,
                            bumps_epoch,
                        },
                    ),
                    Err(error) => answers.push((key, Err(error))),
                }
            }
        }
    }
    answers.extend(orders.call(&shard.mesh, write_all).await);
    respond(answers)
}

async fn write_all(shard: Rc<Shard>, orders: Vec<Order>) -> Vec<Answer> {
    let write = async |it: Order| {
        (
            it.key,
            write_marker(&shard, it.id, it.marker, it.bumps_epoch).await,
        )
    };
    join_all(orders.into_iter().map(write)).await
}

/// As in Kafka, a producer's partition is answered once, for its last marker.
fn respond(answers: Vec<Answer>) -> WriteTxnMarkersResponse {
    let mut producers = BTreeMap::<_, BTreeMap<_, BTreeMap<_, _>>>::new();
    for ((producer_id, name, index), result) in answers {
        let topic = producers.entry(producer_id).or_default().entry(name);
        (topic.or_default()).insert(index, result.err().map_or(0, |error| error.code()));
    }
    let partition = |(index, code)| {
        WritableTxnMarkerPartitionResult::default()
            .with_partition_index(index)
            .with_error_code(code)
    };
    let topic = |(name, partitions): (_, BTreeMap<_, _>)| {
        WritableTxnMarkerTopicResult::default()
            .with_name(name)
            .with_partitions(partitions.into_iter().map(partition).collect())
    };
    let producer = |(producer_id, topics): (_, BTreeMap<_, _>)| {
        WritableTxnMarkerResult::default()
            .with_producer_id(producer_id)
            .with_topics(topics.into_iter().map(topic).collect())
    };
    WriteTxnMarkersResponse::default().with_markers(producers.into_iter().map(producer).collect())
}
