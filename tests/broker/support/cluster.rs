//! Brokers around a ZooKeeper. They are numbered from 1, and keep their ports across restarts.

use std::collections::BTreeSet;
use std::fmt::Debug;
use std::fs;
use std::net::SocketAddr;
use std::ops::{Index, IndexMut};

use kafka_protocol::ResponseError::TopicAlreadyExists;
use kafka_protocol::messages::metadata_response::MetadataResponsePartition;
use kafka_protocol::messages::*;

use super::batch::{Batch, Record, assert_same_records, records_of};
use super::broker::Broker;
use super::client::{Client, newest};
use super::port::Port;
use super::requests::{self, Topic};
use super::zookeeper::ZooKeeper;
use super::{wait_for, wait_to_see};

/// Every timeout is longer than any test waits. So a slow machine fails nothing over, and a failover that does
/// happen did not wait for a timeout. A test shortens those that it is about.
const SETTINGS: [&str; 4] = [
    "zookeeper.session.timeout.ms=300000",
    "broker.session.timeout.ms=300000",
    "replica.lag.time.max.ms=300000",
    "auto.leader.rebalance.enable=false",
];

pub const NO_LEADER: i32 = -1;

/// A partition, as Metadata describes it.
#[derive(Clone, Debug, PartialEq)]
pub struct State {
    pub leader: i32,
    pub epoch: i32,
    pub replicas: Vec<i32>,
    /// Sorted.
    pub isr: Vec<i32>,
}

impl State {
    fn of(partition: &MetadataResponsePartition) -> State {
        let plain = |ids: &[BrokerId]| ids.iter().map(|id| id.0).collect();
        State {
            leader: partition.leader_id.0,
            epoch: partition.leader_epoch,
            replicas: plain(&partition.replica_nodes),
            isr: sorted(plain(&partition.isr_nodes)),
        }
    }

    pub fn is_in_sync(&self) -> bool {
        self.leader != NO_LEADER && self.isr == sorted(self.replicas.clone())
    }
}

pub fn sorted(mut ids: Vec<i32>) -> Vec<i32> {
    ids.sort();
    ids
}

struct Member {
    broker: Broker,
    client: Port,
    replication: Port,
}

pub struct Cluster {
    members: Vec<Member>,
    pub zookeeper: ZooKeeper,
    chroot: String,
}

impl Index<i32> for Cluster {
    type Output = Broker;

    fn index(&self, id: i32) -> &Broker {
        &self.members[id as usize - 1].broker
    }
}

impl IndexMut<i32> for Cluster {
    fn index_mut(&mut self, id: i32) -> &mut Broker {
        &mut self.members[id as usize - 1].broker
    }
}

impl Cluster {
    /// A running ZooKeeper, and brokers with these numbers of shards that are not started yet.
    pub fn new(shards: &[usize]) -> Cluster {
        Cluster::under("", shards)
    }

    pub fn under(chroot: &str, shards: &[usize]) -> Cluster {
        let mut cluster = Cluster {
            members: Vec::new(),
            zookeeper: ZooKeeper::started(),
            chroot: chroot.to_owned(),
        };
        for &count in shards {
            cluster.add(Broker::new(count));
        }
        cluster
    }

    /// Gives a broker that is not running the next id and a member's settings.
    pub fn add(&mut self, broker: Broker) -> i32 {
        let id = self.members.len() as i32 + 1;
        let (client, replication) = (Port::reserve(), Port::reserve());
        let broker = broker.with(&SETTINGS).with(&[
            &format!("node.id={id}"),
            &self.zookeeper.setting(&self.chroot),
            &format!("listeners=PLAINTEXT://{}", client.address()),
            &format!("replication.listener={}", replication.address()),
        ]);
        self.members.push(Member {
            broker,
            client,
            replication,
        });
        id
    }

    pub fn with(mut self, settings: &[&str]) -> Cluster {
        for member in &mut self.members {
            settings.iter().for_each(|one| member.broker.set(one));
        }
        self
    }

    /// Broker 1 is the first controller.
    pub fn started(mut self) -> Cluster {
        self.ids().into_iter().for_each(|id| self.start(id));
        self
    }

    /// Returns once the brokers that are awake all list each other.
    #[track_caller]
    pub fn start(&mut self, id: i32) {
        self[id].start();
        self.await_members();
    }

    pub fn ids(&self) -> Vec<i32> {
        (1..=self.members.len() as i32).collect()
    }

    pub fn others(&self, not: &[i32]) -> Vec<i32> {
        let mut ids = self.ids();
        ids.retain(|id| !not.contains(id));
        ids
    }

    /// The brokers that run and are not frozen.
    pub fn awake(&self) -> Vec<i32> {
        let mut ids = self.ids();
        ids.retain(|&id| self[id].is_awake());
        ids
    }

    pub fn bootstrap(&self) -> String {
        let address = |member: &Member| member.client.address().to_string();
        let addresses: Vec<_> = self.members.iter().map(address).collect();
        addresses.join(",")
    }

    pub fn replication_address(&self, id: i32) -> SocketAddr {
        self.members[id as usize - 1].replication.address()
    }

    /// To the last broker that is awake, which is seldom the controller.
    pub fn client(&self) -> Client {
        self[self.awake().pop().unwrap()].client()
    }

    /// Waits until every broker that is awake shows the same, and that is what is wanted.
    #[track_caller]
    fn await_agreement<T: Debug + PartialEq>(
        &self,
        what: &str,
        topics: &[&str],
        view: impl Fn(MetadataResponse) -> T,
        holds: impl Fn(&T) -> bool,
    ) -> T {
        let look = || -> Vec<T> {
            let ask = |id| view(self[id].client().call(&requests::metadata(topics)));
            self.awake().into_iter().map(ask).collect()
        };
        let agreed = |all: &Vec<T>| all.iter().all(|one| *one == all[0]) && holds(&all[0]);
        wait_to_see(what, look, agreed).remove(0)
    }

    #[track_caller]
    pub fn await_members(&self) {
        let listed = |answer: MetadataResponse| -> BTreeSet<i32> {
            answer.brokers.iter().map(|one| one.node_id.0).collect()
        };
        self.await_agreement("the brokers to list each other", &[], listed, |listed| {
            self.awake().iter().all(|id| listed.contains(id))
        });
    }

    /// Waits until a broker that is awake is the controller, both in ZooKeeper and in Metadata.
    #[track_caller]
    pub fn controller(&self) -> i32 {
        let path = format!("{}/controller", self.chroot);
        let named = |answer: MetadataResponse| answer.controller_id.0;
        self.await_agreement("a controller", &[], named, |id| {
            let is_stored = |(json, _): (serde_json::Value, i64)| json["brokerid"] == *id;
            self.awake().contains(id) && self.zookeeper.get(&path).is_some_and(is_stored)
        })
    }

    /// Waits for a controller that can write to ZooKeeper, by having it create a topic.
    #[track_caller]
    pub fn await_control(&self, topic: &str) {
        let create = requests::create_topics(vec![requests::creatable(topic, 1, &[])]);
        let look = || self.client().call(&create).topics.remove(0).error_code;
        wait_to_see("a topic to be created", look, |code| {
            [0, TopicAlreadyExists.code()].contains(code)
        });
        self.controller();
    }

    /// Waits until something holds for every partition of a topic, and returns them.
    #[track_caller]
    pub fn await_all(&self, topic: &str, what: &str, holds: impl Fn(&State) -> bool) -> Vec<State> {
        let states = |mut answer: MetadataResponse| -> Vec<State> {
            let mut partitions = answer.topics.remove(0).partitions;
            partitions.sort_by_key(|partition| partition.partition_index);
            partitions.iter().map(State::of).collect()
        };
        self.await_agreement(&format!("{what} in {topic}"), &[topic], states, |states| {
            !states.is_empty() && states.iter().all(&holds)
        })
    }

    #[track_caller]
    pub fn states(&self, topic: &str) -> Vec<State> {
        self.await_all(topic, "any state", |_| true)
    }

    #[track_caller]
    pub fn await_in_sync(&self, topic: &str) -> Vec<State> {
        self.await_all(topic, "every replica to be in sync", State::is_in_sync)
    }

    #[track_caller]
    pub fn await_isr(&self, topic: &str, isr: &[i32]) -> Vec<State> {
        self.await_all(topic, &format!("the ISR {isr:?}"), |state| {
            state.isr == sorted(isr.to_vec())
        })
    }

    #[track_caller]
    pub fn await_leaders(&self, topic: &str) -> Vec<State> {
        self.await_all(topic, "leaders that are awake", |state| {
            self.awake().contains(&state.leader)
        })
    }

    #[track_caller]
    pub fn leader(&self, topic: &Topic, partition: i32) -> Client {
        self[self.await_leaders(&topic.name)[partition as usize].leader].client()
    }

    /// With these replicas for each partition.
    #[track_caller]
    pub fn create_topic(&self, name: &str, replicas: &[&[i32]], settings: &[&str]) -> Topic {
        self.create(requests::assigned(name, replicas, settings))
    }

    #[track_caller]
    pub fn create(&self, topic: create_topics_request::CreatableTopic) -> Topic {
        let request = requests::create_topics(vec![topic]);
        let created = self.client().call(&request).topics.remove(0);
        assert_eq!(created.error_code, 0, "{created:?}");
        self.topic(&created.name)
    }

    #[track_caller]
    pub fn topic(&self, name: &str) -> Topic {
        let partitions = self.await_leaders(name).len() as i32;
        Topic {
            name: name.to_owned(),
            id: self.client().call(&requests::metadata(&[name])).topics[0].topic_id,
            partitions,
        }
    }

    /// Starts to move each partition to these replicas, or with `None` cancels its move.
    #[track_caller]
    pub fn reassign(&self, topic: &str, replicas: &[Option<&[i32]>]) {
        let answer = self.client().call(&requests::reassign(topic, replicas));
        let codes = answer.responses.iter().flat_map(|topic| &topic.partitions);
        let codes: Vec<_> = codes.map(|partition| partition.error_code).collect();
        assert_eq!(codes, vec![0; replicas.len()], "{answer:?}");
    }

    /// Hands each partition to one of its replicas, by making that the preferred one and electing it.
    #[track_caller]
    pub fn move_leaders(&self, topic: &str, leaders: &[i32]) {
        let mut states = self.await_in_sync(topic);
        for (state, leader) in states.iter_mut().zip(leaders) {
            state.replicas.sort_by_key(|id| id != leader);
        }
        let orders: Vec<_> = states.iter().map(|one| Some(&one.replicas[..])).collect();
        self.reassign(topic, &orders);
        let elect = requests::elect_preferred(topic, states.len() as i32);
        let look = || -> Vec<i32> {
            self.client().call(&elect);
            self.states(topic).iter().map(|one| one.leader).collect()
        };
        wait_to_see("the leaders to move", look, |found| found == leaders);
    }

    /// The broker that coordinates a group, once it has loaded the group.
    #[track_caller]
    pub fn coordinator(&self, group: &str) -> i32 {
        let find = requests::find_coordinator(newest::<FindCoordinatorRequest>(), group);
        let all = requests::offset_fetch(newest::<OffsetFetchRequest>(), group, None);
        wait_for("a coordinator that is awake", || {
            let id = self.client().call(&find).coordinators[0].node_id.0;
            let is_loaded = || self[id].client().call(&all).groups[0].error_code == 0;
            (self.awake().contains(&id) && is_loaded()).then_some(id)
        })
    }

    /// What a consumer gets from the leader, once that has committed as far as `end`.
    #[track_caller]
    pub fn records(&self, topic: &Topic, partition: i32, end: i64) -> Vec<Record> {
        let look = || {
            let data = self.leader(topic, partition).fetch(topic, partition, end);
            (data.error_code, data.high_watermark)
        };
        let what = format!("{}-{partition} to reach {end}", topic.name);
        wait_to_see(&what, look, |&(code, high)| code == 0 && high >= end);
        self.leader(topic, partition).records(topic, partition)
    }

    #[track_caller]
    pub fn assert_records(&self, topic: &Topic, partition: i32, expected: &[Record]) {
        let end = expected.last().map_or(0, |last| last.offset + 1);
        let context = format!("{}-{partition}", topic.name);
        assert_same_records(&self.records(topic, partition, end), expected, &context);
    }

    /// The batches in the segments of a broker that was stopped cleanly.
    pub fn stored(&self, id: i32, topic: &str, partition: i32) -> Vec<Batch> {
        let read = |segment| Batch::split_all(&mut fs::read(segment).unwrap().into());
        let segments = self[id].segments(topic, partition);
        segments.into_iter().flat_map(read).collect()
    }

    /// Lets the replicas catch up and stops every broker. Each replica's files must then hold the same batches,
    /// with the records that consumers were given, and no other broker may have any.
    #[track_caller]
    pub fn stop_and_compare_replicas(&mut self, topics: &[&str]) {
        let mut partitions = Vec::new();
        for &name in topics {
            let topic = self.topic(name);
            for (index, state) in (0..).zip(self.await_in_sync(name)) {
                let served = self.leader(&topic, index).records(&topic, index);
                partitions.push((name, index, state.replicas, served));
            }
        }
        self.stop();
        for (name, index, replicas, served) in partitions {
            let first = self.stored(replicas[0], name, index);
            assert_same_records(&records_of(&first), &served, &format!("{name}-{index}"));
            for id in self.ids() {
                let expected = if replicas.contains(&id) {
                    &first[..]
                } else {
                    &[]
                };
                let stored = self.stored(id, name, index);
                let context = format!("{name}-{index} on broker {id}");
                assert_same_records(&records_of(&stored), &records_of(expected), &context);
                assert!(stored == expected, "{context}: the batches differ");
            }
        }
    }

    /// Stops the brokers that are awake, one after another.
    #[track_caller]
    pub fn stop(&mut self) {
        for id in self.awake().into_iter().rev() {
            self[id].stop();
        }
    }
}
