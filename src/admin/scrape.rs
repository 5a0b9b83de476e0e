//! Gathers what `/metrics` shows one caller.

use std::collections::HashSet;
use std::rc::Rc;
use std::time::Duration;

use futures::future::join3;
use kafka_protocol::protocol::StrBytes;
use rustc_hash::FxHashMap;

use super::exposition;
use super::failure::Failure;
use super::lag::{Lag, LagMeter};
use super::view::{Health, View};
use super::vitals::{self, Disk, ShardVitals};
use crate::api::Node;
use crate::coordinator::{self, Coordinator};
use crate::metadata::{BrokerId, BrokerStatus, ClusterId, ResourceType, TopicId, TopicName};
use crate::metrics::Traffic;

const PARTITIONS_PER_TURN: usize = 256;
/// On each shard. Groups past these have no series.
const GROUPS_MAX: usize = 20_000;
const OFFSETS_MAX: usize = 200_000;
/// Over all shards, since clients choose the names that every series of a group repeats.
const LABEL_BYTES_MAX: usize = 32 << 20;
/// What a series takes besides those names.
const SERIES_BYTES: usize = 64;

#[derive(Debug)]
pub struct Scrape {
    pub node_id: BrokerId,
    pub cluster_id: ClusterId,
    pub is_controller: bool,
    pub brokers: Vec<BrokerStatus>,
    pub shards: Vec<ShardScrape>,
    pub disks: Vec<Disk>,
    /// Of the partitions that this broker leads.
    pub led: Health,
    /// Of the cluster, if this is its controller.
    pub offline_partitions: usize,
    pub topics: Vec<TopicScrape>,
    /// Each with its state and its number of members.
    pub groups: Vec<(StrBytes, &'static str, usize)>,
    pub lags: Vec<(StrBytes, TopicName, Lag)>,
    pub lag_age: Option<Duration>,
    /// A limit has left some of `groups` or `lags` out.
    pub is_cut: bool,
}

#[derive(Debug)]
pub struct ShardScrape {
    pub vitals: ShardVitals,
    pub replicas: usize,
    pub offline_replicas: usize,
    pub leaders: usize,
    pub open_transactions: usize,
    traffic: FxHashMap<TopicId, Traffic>,
    sizes: Vec<(TopicId, u64)>,
}

#[derive(Debug)]
pub struct TopicScrape {
    pub name: TopicName,
    pub traffic: Traffic,
    pub bytes: u64,
    pub led: Health,
}

pub async fn run(view: View, meter: Rc<LagMeter>) -> Result<String, Failure> {
    view.check_cluster()?;
    let view = Rc::new(view);
    let lag = async {
        let census = view.shards.on_each(|node| {
            let coordinator = node.shard.mesh.service::<Coordinator>();
            coordinator.census(GROUPS_MAX, OFFSETS_MAX)
        });
        let (groups, cuts): (Vec<_>, Vec<_>) = census.await.into_iter().unzip();
        let groups = Rc::new(groups.into_iter().flatten().collect::<Vec<_>>());
        let lag = meter.read(view.clone(), groups.clone()).await;
        (groups, lag, cuts.contains(&true))
    };
    let disks = (view.shards).on_any(|node| async move { vitals::disks(&node) });
    let ((groups, lag, is_cut), shards, disks) =
        join3(lag, view.shards.on_each(survey), disks).await;

    let mut room = Room {
        bytes: LABEL_BYTES_MAX,
        is_cut,
    };
    let groups = (groups.iter())
        .filter(|it| view.may_describe(ResourceType::Group, &it.id) && room.takes(it.id.len()));
    let groups: Vec<_> = groups
        .map(|it| (it.id.clone(), it.state, it.members))
        .collect();
    // An earlier measurement may have groups that another broker has taken over.
    let shown: HashSet<_> = groups.iter().map(|(id, ..)| id).collect();
    let lags = lag.iter().flat_map(|measurement| &measurement.rows);
    let lags = lags.filter(|(group, topic, _)| {
        shown.contains(group)
            && view.may_describe(ResourceType::Topic, topic)
            && room.takes(group.len() + topic.len())
    });
    let lags = lags.cloned().collect();

    let (node_id, mut led, mut all) = (view.config.node_id, Health::default(), Health::default());
    for route in view.routes.values() {
        for state in &route.topic.partitions {
            all.add(&view, route, state);
            if state.leader == Some(node_id) {
                led.add(&view, route, state);
            }
        }
    }
    let is_controller = view.members.controller == Some(node_id);
    Ok(exposition::encode(Scrape {
        node_id,
        cluster_id: view.cluster_id,
        is_controller,
        brokers: view.members.brokers.values().map(|it| it.status).collect(),
        topics: topics(&view, &shards),
        shards,
        disks,
        led,
        offline_partitions: if is_controller { all.offline } else { 0 },
        groups,
        lags,
        lag_age: lag.map(|measurement| measurement.started.elapsed()),
        is_cut: room.is_cut,
    }))
}

/// What is left for the series of groups.
struct Room {
    bytes: usize,
    is_cut: bool,
}

impl Room {
    fn takes(&mut self, name_bytes: usize) -> bool {
        let left = self.bytes.checked_sub(name_bytes + SERIES_BYTES);
        self.bytes = left.unwrap_or(self.bytes);
        self.is_cut |= left.is_none();
        left.is_some()
    }
}

async fn survey(node: Rc<Node>) -> ShardScrape {
    let shard = &node.shard;
    let ids = shard.partition_ids();
    let mut scrape = ShardScrape {
        vitals: ShardVitals::of(shard),
        replicas: ids.len(),
        offline_replicas: 0,
        leaders: 0,
        open_transactions: coordinator::open_transactions(shard),
        traffic: shard.metrics.topics(),
        sizes: Vec::with_capacity(ids.len()),
    };
    for ids in ids.chunks(PARTITIONS_PER_TURN) {
        shard.io.yield_now().await;
        for partition in ids.iter().filter_map(|id| shard.partition(*id)) {
            scrape.offline_replicas += usize::from(partition.log.is_offline());
            scrape.leaders += usize::from(partition.is_leader());
            (scrape.sizes).push((partition.id.topic, partition.log.size_bytes()));
        }
    }
    scrape
}

/// Those that have a replica here.
fn topics(view: &View, shards: &[ShardScrape]) -> Vec<TopicScrape> {
    let mut sizes = FxHashMap::<TopicId, u64>::default();
    for (topic, bytes) in shards.iter().flat_map(|shard| &shard.sizes) {
        *sizes.entry(*topic).or_default() += bytes;
    }
    let topics = view.topics().into_iter().filter_map(|route| {
        let mut topic = TopicScrape {
            bytes: *sizes.get(&route.topic.id)?,
            name: route.topic.name.clone(),
            traffic: Traffic::default(),
            led: Health::default(),
        };
        for traffic in (shards.iter()).filter_map(|shard| shard.traffic.get(&route.topic.id)) {
            topic.traffic.add(traffic);
        }
        for state in &route.topic.partitions {
            if state.leader == Some(view.config.node_id) {
                topic.led.add(view, route, state);
            }
        }
        Some(topic)
    });
    topics.collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_name_that_finds_no_room_is_noted_and_keeps_no_short_one_out() {
        let mut room = Room {
            bytes: 2 * SERIES_BYTES + 20,
            is_cut: false,
        };
        assert!(room.takes(10) && !room.is_cut);
        assert_eq!(
            [11, 10, 0].map(|bytes| room.takes(bytes)),
            [false, true, false]
        );
        assert!(room.is_cut);
    }
}
