//! DescribeLogDirs (35): this broker's data directories, and the sizes of the replicas in each.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::rc::Rc;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_log_dirs_response::{
    DescribeLogDirsPartition, DescribeLogDirsResult, DescribeLogDirsTopic,
};
use kafka_protocol::messages::{DescribeLogDirsRequest, DescribeLogDirsResponse, TopicName};

use super::Context;
use crate::metadata::PartitionId;
use crate::shard::{ByOwner, Route, Shard};

/// A replica's data directory, topic, and description.
type Measured = (PathBuf, String, DescribeLogDirsPartition);

pub(super) async fn handle(
    cx: Context,
    request: DescribeLogDirsRequest,
) -> DescribeLogDirsResponse {
    let shard = &cx.node.shard;
    let mut wanted = BTreeSet::new();
    let mut want = |route: &Route, index| wanted.extend(route.locate(index));
    match request.topics {
        None => {
            for route in shard.routes() {
                (0..route.owners.len() as i32).for_each(|index| want(&route, index));
            }
        }
        Some(topics) => {
            for topic in topics {
                if let Some(route) = shard.route_by_name(&topic.topic) {
                    (topic.partitions.iter()).for_each(|&index| want(&route, index));
                }
            }
        }
    }
    let mut replicas = ByOwner::new(&shard.mesh, wanted.len());
    (wanted.into_iter()).for_each(|(owner, id)| replicas.push(owner, id));
    let measure_all = |shard: Rc<Shard>, ids: Vec<PartitionId>| async move {
        (ids.into_iter().filter_map(|id| measure(&shard, id))).collect()
    };
    let mut dirs: BTreeMap<PathBuf, BTreeMap<String, Vec<_>>> = BTreeMap::new();
    for (dir, topic, partition) in replicas.call(&shard.mesh, measure_all).await {
        let topics = dirs.entry(dir).or_default();
        topics.entry(topic).or_default().push(partition);
    }

    let describe = |dir: &PathBuf| {
        let result =
            DescribeLogDirsResult::default().with_log_dir(dir.display().to_string().into());
        let is_online = !shard.storage.has_failed(dir);
        let Some(Ok(space)) = is_online.then(|| shard.io.driver().space(dir)) else {
            return result.with_error_code(ResponseError::KafkaStorageError.code());
        };
        let topics = dirs.remove(dir).into_iter().flatten();
        let topics = topics.map(|(name, partitions)| {
            DescribeLogDirsTopic::default()
                .with_name(TopicName(name.into()))
                .with_partitions(partitions)
        });
        result
            .with_topics(topics.collect())
            .with_total_bytes(space.total_bytes as i64)
            .with_usable_bytes(space.free_bytes as i64)
    };
    DescribeLogDirsResponse::default()
        .with_results(cx.node.data_dirs.iter().map(describe).collect())
}

fn measure(shard: &Shard, id: PartitionId) -> Option<Measured> {
    let (route, partition) = (shard.route_by_id(id.topic)?, shard.partition(id)?);
    let log = &partition.log;
    log.check_readable().ok()?;
    let described = DescribeLogDirsPartition::default()
        .with_partition_index(id.index)
        .with_partition_size(log.size_bytes() as i64);
    let dir = log.dir().parent()?.to_owned();
    Some((dir, route.topic.name.to_string(), described))
}
