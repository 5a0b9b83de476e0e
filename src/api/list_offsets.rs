//! ListOffsets (2).

use std::collections::HashMap;
use std::rc::Rc;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::list_offsets_request::ListOffsetsPartition;
use kafka_protocol::messages::list_offsets_response::{
    ListOffsetsPartitionResponse, ListOffsetsTopicResponse,
};
use kafka_protocol::messages::{ListOffsetsRequest, ListOffsetsResponse};

use super::Context;
use crate::log::{LogError, TimedOffset};
use crate::metadata::PartitionId;
use crate::protocol::READ_COMMITTED;
use crate::records::NO_TIMESTAMP;
use crate::shard::{ByOwner, Partition, Shard, log_error_code};

/// Partitions that are looked up before the shard's other work gets a turn.
const PARTITIONS_PER_TURN: usize = 64;

#[derive(Clone, Copy)]
enum Target {
    Latest,
    Earliest,
    MaxTimestamp,
    /// A place in tiered storage, which there is none of.
    Tiered,
    Time(i64),
}

impl Target {
    fn parse(timestamp: i64, version: i16) -> Result<Target, ResponseError> {
        Ok(match (timestamp, version) {
            (0.., _) => Target::Time(timestamp),
            (-1, _) => Target::Latest,
            (-2, _) | (-4, 8..) => Target::Earliest,
            (-3, 7..) => Target::MaxTimestamp,
            (-5, 9..) | (-6, 11..) => Target::Tiered,
            _ => return Err(ResponseError::UnsupportedVersion),
        })
    }
}

struct Lookup {
    /// The topic's and the partition's places in the response.
    place: (usize, usize),
    id: PartitionId,
    leader_epoch: i32,
    target: Target,
    is_read_committed: bool,
    /// The retriable error that the client's version knows.
    not_yet: ResponseError,
}

type Answer = ((usize, usize), Result<Option<TimedOffset>, ResponseError>);

pub(super) async fn handle(cx: Context, request: ListOffsetsRequest) -> ListOffsetsResponse {
    let shard = &cx.node.shard;
    let mut mentions = HashMap::<_, HashMap<i32, usize>>::new();
    for topic in &request.topics {
        let counts = mentions.entry(&topic.name).or_default();
        topic
            .partitions
            .iter()
            .for_each(|partition| *counts.entry(partition.partition_index).or_default() += 1);
    }

    let not_yet = if cx.version >= 5 {
        ResponseError::OffsetNotAvailable
    } else {
        ResponseError::LeaderNotAvailable
    };
    let mut lookups = ByOwner::new(&shard.mesh, 0);
    let mut answers = Vec::new();
    let mut topics = Vec::new();
    for topic in &request.topics {
        let (route, counts) = (shard.route_by_name(&topic.name), &mentions[&topic.name]);
        let plan = |partition: &ListOffsetsPartition, place| {
            if counts[&partition.partition_index] > 1 {
                return Err(ResponseError::InvalidRequest);
            }
            let target = Target::parse(partition.timestamp, cx.version)?;
            let route = route
                .as_ref()
                .ok_or(ResponseError::UnknownTopicOrPartition)?;
            let (owner, id) = route.locate(partition.partition_index)?;
            Ok((
                owner,
                Lookup {
                    not_yet,
                    place,
                    id,
                    leader_epoch: partition.current_leader_epoch,
                    target,
                    is_read_committed: request.isolation_level == READ_COMMITTED,
                },
            ))
        };
        let mut partitions = Vec::new();
        for partition in &topic.partitions {
            let place = (topics.len(), partitions.len());
            match plan(partition, place) {
                Ok((owner, lookup)) => lookups.push(owner, lookup),
                Err(error) => answers.push((place, Err(error))),
            }
            partitions.push(
                ListOffsetsPartitionResponse::default()
                    .with_partition_index(partition.partition_index),
            );
        }
        topics.push(
            ListOffsetsTopicResponse::default()
                .with_name(topic.name.clone())
                .with_partitions(partitions),
        );
    }

    answers.extend(lookups.call(&shard.mesh, look_up_all).await);
    for ((topic, partition), answer) in answers {
        let response = &mut topics[topic].partitions[partition];
        match answer {
            Err(error) => response.error_code = error.code(),
            Ok(None) => {}
            Ok(Some(found)) => {
                (response.offset, response.timestamp) = (found.offset, found.timestamp);
                if cx.version >= 4 {
                    response.leader_epoch = found.leader_epoch;
                }
            }
        }
    }
    ListOffsetsResponse::default().with_topics(topics)
}

async fn look_up_all(shard: Rc<Shard>, lookups: Vec<Lookup>) -> Vec<Answer> {
    let mut answers = Vec::with_capacity(lookups.len());
    for lookup in lookups {
        let answer = async {
            let partition = shard
                .partition(lookup.id)
                .ok_or_else(|| shard.absence(lookup.id).code())?;
            partition.check_leader(lookup.leader_epoch)?;
            // A new leader must not name an end below one that its predecessor has named.
            if !matches!(lookup.target, Target::Earliest | Target::Tiered)
                && !partition.knows_high_watermark()
            {
                return Err(lookup.not_yet);
            }
            look_up(&partition, &lookup)
                .await
                .map_err(|error| log_error_code(&error))
        };
        answers.push((lookup.place, answer.await));
        if answers.len() % PARTITIONS_PER_TURN == 0 {
            shard.io.yield_now().await;
        }
    }
    answers
}

async fn look_up(partition: &Partition, lookup: &Lookup) -> Result<Option<TimedOffset>, LogError> {
    let (log, current_epoch) = (&partition.log, partition.leader_epoch().0);
    log.check_readable()?;
    let untimed = |offset, leader_epoch| {
        Some(TimedOffset {
            offset,
            timestamp: NO_TIMESTAMP,
            leader_epoch,
        })
    };
    let end = || match lookup.is_read_committed {
        true => log.last_stable_offset(),
        false => log.committed_offset(),
    };
    let is_visible = |found: &TimedOffset| found.offset < end();
    match lookup.target {
        Target::Latest => Ok(untimed(end(), current_epoch)),
        Target::Earliest => {
            let epoch = log
                .epoch_at(log.start_offset())
                .filter(|epoch| epoch.offset > log.start_offset());
            let epoch = epoch.map_or(current_epoch, |epoch| epoch.last_epoch);
            Ok(untimed(log.start_offset(), epoch))
        }
        Target::MaxTimestamp => match log.first_with_max_timestamp().await? {
            // Kafka names the first record if none has a timestamp.
            None => Ok((log.first_at_or_after(NO_TIMESTAMP).await?)
                .filter(|first| first.timestamp == NO_TIMESTAMP)
                .filter(is_visible)),
            found => Ok(found.filter(is_visible)),
        },
        Target::Tiered => Ok(None),
        Target::Time(timestamp) => Ok(log.first_at_or_after(timestamp).await?.filter(is_visible)),
    }
}
