//! Java, librdkafka and franz-go groups of every kind go through joins, leaves and the death of their coordinator,
//! while records keep coming. All the groups share one cluster and take each step together.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use kafka_protocol::messages::leave_group_request::MemberIdentity;
use kafka_protocol::messages::*;

use super::writer::Writer;
use crate::clients::Library;
use crate::members::{Group, Members};
use crate::support::client::{Client, newest};
use crate::support::cluster::Cluster;
use crate::support::requests::{self, text};
use crate::support::wait_to_see;

const LIBRARIES: [Library; 3] = [Library::Java, Library::ConfluentKafka, Library::FranzGo];
const SETTINGS: [&str; 3] = [
    // So that one broker coordinates every group.
    "offsets.topic.num.partitions=1",
    "group.consumer.min.heartbeat.interval.ms=500",
    "group.consumer.heartbeat.interval.ms=500",
];
const WRITE_INTERVAL: Duration = Duration::from_millis(500);
/// Where the groups begin in the first topic. A group whose offsets were lost would read from 0.
const START: i64 = 5;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Kind {
    Eager,
    Cooperative,
    Static,
    Consumer,
    ConsumerStatic,
    Pattern,
    /// Member `a` is classic, and the others are not.
    Converted,
}

impl Kind {
    const ALL: [Kind; 7] = [
        Kind::Eager,
        Kind::Cooperative,
        Kind::Static,
        Kind::Consumer,
        Kind::ConsumerStatic,
        Kind::Pattern,
        Kind::Converted,
    ];

    fn protocol(self, member: char) -> &'static str {
        match (self, member) {
            (Kind::Eager | Kind::Static, _) => "range",
            (Kind::Cooperative, _) | (Kind::Converted, 'a') => "cooperative-sticky",
            _ => "consumer",
        }
    }

    fn is_static(self) -> bool {
        matches!(self, Kind::Static | Kind::ConsumerStatic)
    }

    fn reads(self, topic: &str) -> bool {
        topic == "orders" || self == Kind::Pattern
    }
}

/// The index of its library, its name and its kind, for each group.
fn groups() -> impl Iterator<Item = (usize, String, Kind)> {
    let of =
        |(index, library)| Kind::ALL.map(|kind| (index, format!("{library:?}-{kind:?}"), kind));
    LIBRARIES.into_iter().enumerate().flat_map(of)
}

/// By group and `TOPIC[PARTITION]`.
type ByPlace<T> = BTreeMap<(String, String), T>;

struct Scene {
    libraries: [Members; 3],
    cluster: Cluster,
    writers: Vec<Writer>,
    written: Instant,
    /// How many records had been read when the groups last settled, and the offset that was committed by then.
    settled: ByPlace<(usize, i64)>,
}

impl Scene {
    fn start() -> Scene {
        let cluster = Cluster::new(&[1, 2, 1]).with(&SETTINGS).started();
        let replicas: [&[i32]; 4] = [&[1, 2, 3], &[2, 3, 1], &[3, 1, 2], &[1, 3, 2]];
        let mut writer = Writer::to(&cluster, "orders", &replicas, &[]);
        writer.write(&cluster, 1, 0);
        let mut coordinator = cluster[cluster.coordinator("any")].client();
        let mut settled = ByPlace::new();
        for (_, group, _) in groups() {
            for partition in 0..writer.topic.partitions {
                coordinator.commit(&group, &writer.topic, partition, START);
                settled.insert((group.clone(), format!("orders[{partition}]")), (0, START));
            }
        }
        Scene {
            libraries: LIBRARIES.map(|library| Members::start(library, &cluster.bootstrap())),
            cluster,
            writers: vec![writer],
            written: Instant::now(),
            settled,
        }
    }

    fn coordinator(&self) -> Client {
        self.cluster[self.cluster.coordinator("any")].client()
    }

    fn kill_coordinator(&mut self) -> i32 {
        let victim = self.cluster.coordinator("any");
        self.cluster[victim].kill();
        victim
    }

    fn join(&mut self, member: char, among: fn(Kind) -> bool) {
        for (library, group, kind) in groups().filter(|group| among(group.2)) {
            let (topic, protocol) = ("orders", kind.protocol(member));
            let how = match kind {
                Kind::Pattern => format!("^{topic}.* {protocol}"),
                _ if kind.is_static() => format!("{topic} {protocol} {member}"),
                _ => format!("{topic} {protocol}"),
            };
            self.libraries[library].join(&group, member, &how);
        }
    }

    /// Closes a member's client. A static member keeps its place in the group.
    #[track_caller]
    fn close(&mut self, member: char, among: fn(Kind) -> bool) {
        for (library, group, _) in groups().filter(|group| among(group.2)) {
            self.libraries[library].leave(&group, member);
        }
        self.await_all("clients to close", |_, kind, group| {
            !among(kind) || !group.members.contains_key(&member)
        });
    }

    /// Static members are removed as an operator would, rather than after their session timeout.
    #[track_caller]
    fn leave(&mut self, member: char) {
        self.close(member, |_| true);
        for (_, group, _) in groups().filter(|group| group.2.is_static()) {
            let instance = Some(text(&member.to_string()));
            let request = LeaveGroupRequest::default()
                .with_group_id(text(&group))
                .with_members(vec![
                    MemberIdentity::default().with_group_instance_id(instance),
                ]);
            let answer = self.coordinator().call(&request);
            assert_eq!(answer.members[0].error_code, 0, "{group}: {answer:?}");
        }
    }

    /// Keeps writing until something holds for every group.
    #[track_caller]
    fn await_all(&mut self, what: &str, holds: impl Fn(&str, Kind, &Group) -> bool) {
        let look = || {
            if self.written.elapsed() >= WRITE_INTERVAL {
                for writer in &mut self.writers {
                    writer.next(1, 0);
                    writer.send_last(&self.cluster);
                }
                self.written = Instant::now();
            }
            self.libraries.iter_mut().for_each(Members::catch_up);
            let late = groups().filter_map(|(library, name, kind)| {
                let group = &self.libraries[library].groups[&name];
                (!holds(&name, kind, group)).then(|| format!("{name} {:?}", group.members))
            });
            late.collect::<Vec<_>>()
        };
        wait_to_see(what, look, Vec::is_empty);
    }

    /// Waits until each group has shared out its partitions, and has read and committed newer records in them all.
    /// Since it last settled, it must have skipped no record, and gone back to none that it had committed.
    #[track_caller]
    fn settle(&mut self) {
        let ends = |scene: &Scene, kind: Kind| -> BTreeMap<String, i64> {
            let topics = scene.writers.iter();
            let read = topics.filter(|writer| kind.reads(&writer.topic.name));
            let partitions = read.flat_map(|writer| {
                let place = |index| format!("{}[{index}]", writer.topic.name);
                (0..writer.topic.partitions).map(move |index| (place(index), writer.end()))
            });
            partitions.collect()
        };
        let places = Kind::ALL.map(|kind| ends(self, kind));
        self.await_all("partitions to be shared", |_, kind, group| {
            let shares = || group.members.values().map(|member| &member.owned);
            let (owned, sizes) = (shares().flatten(), || shares().map(BTreeSet::len));
            let is_even = sizes().max() <= sizes().min().map(|least| least + 1);
            is_even && BTreeSet::from_iter(owned) == places[kind as usize].keys().collect()
        });

        // These ends are beyond all that was written before the partitions were shared.
        let places = Kind::ALL.map(|kind| ends(self, kind));
        let address = self.cluster[self.cluster.coordinator("any")].address();
        let ids: BTreeMap<_, _> = (self.writers.iter())
            .map(|writer| (writer.topic.id, writer.topic.name.clone()))
            .collect();
        self.await_all("new records to be committed", |name, kind, group| {
            let is_read =
                |place, end| group.read.get(place).and_then(|all| all.last()) >= Some(end);
            let ends = &places[kind as usize];
            ends.iter().all(|(place, end)| is_read(place, end)) && {
                let all = requests::offset_fetch(newest::<OffsetFetchRequest>(), name, None);
                let topics = Client::connect(address).call(&all).groups.remove(0).topics;
                let is_committed =
                    |topic, index, offset| offset > ends[&format!("{}[{index}]", ids[topic])];
                let committed = topics.iter().flat_map(|topic| {
                    let partitions = topic.partitions.iter();
                    partitions.filter(|one| {
                        is_committed(&topic.topic_id, one.partition_index, one.committed_offset)
                    })
                });
                committed.count() == ends.len()
            }
        });

        for (library, name, kind) in groups() {
            for (place, read) in &self.libraries[library].groups[&name].read {
                let settled = self.settled.entry((name.clone(), place.clone()));
                let (checked, committed) = settled.or_default();
                let mut next = read[..*checked]
                    .iter()
                    .max()
                    .map_or(*committed, |last| last + 1);
                for &offset in &read[*checked..] {
                    assert!(offset <= next, "{name} skipped {next} of {place}: {read:?}");
                    assert!(
                        offset >= *committed,
                        "{name} lost its commit {committed} of {place}: {read:?}"
                    );
                    next = next.max(offset + 1);
                }
                (*checked, *committed) = (read.len(), places[kind as usize][place] + 1);
            }
        }
    }

    /// A library may fall back to the classic protocol without a word.
    #[track_caller]
    fn assert_protocols(&self) {
        let listed = self
            .coordinator()
            .call(&ListGroupsRequest::default())
            .groups;
        for (library, name, kind) in groups() {
            let mut members = self.libraries[library].groups[&name].members.keys();
            let is_new = members.any(|&member| kind.protocol(member) == "consumer");
            let found = listed.iter().find(|group| **group.group_id == *name);
            let expected = if is_new { "consumer" } else { "classic" };
            assert_eq!(found.unwrap().group_type.as_str(), expected, "{name}");
        }
    }

    /// For each group of these kinds, how often a member's partitions have changed.
    fn changes(&self, member: char, among: fn(Kind) -> bool) -> BTreeMap<String, usize> {
        let count = |(library, name, _): (usize, String, Kind)| {
            let changes = self.libraries[library].groups[&name].members[&member].changes;
            (name, changes)
        };
        groups().filter(|group| among(group.2)).map(count).collect()
    }
}

#[test]
fn groups_of_every_kind_skip_nothing_through_joins_leaves_and_kill_9_of_the_coordinator() {
    let mut scene = Scene::start();
    for member in ['a', 'b'] {
        scene.join(member, |_| true);
        scene.settle();
        scene.assert_protocols();
    }
    // It took four partitions, and gave up no more than the two that moved.
    let is_incremental = |kind| !matches!(kind, Kind::Eager | Kind::Static);
    for (group, changes) in scene.changes('a', is_incremental) {
        assert_eq!(changes, 4 + 2, "{group}");
    }

    // The coordinator dies in the middle of a rebalance, once the quickest newcomer has a partition.
    scene.join('c', |_| true);
    let has_begun = || {
        scene.libraries.iter_mut().for_each(Members::catch_up);
        scene.changes('c', |_| true).into_values().sum::<usize>()
    };
    wait_to_see("a rebalance to be under way", has_begun, |sum| *sum > 0);
    let victim = scene.kill_coordinator();
    scene.settle();
    scene.assert_protocols();
    scene.cluster.start(victim);

    // A static member comes back to its partitions, and a pattern finds a new topic.
    let before = scene.changes('c', Kind::is_static);
    scene.close('b', Kind::is_static);
    scene.join('b', Kind::is_static);
    let mut writer = Writer::to(&scene.cluster, "orders-new", &[&[1, 2, 3], &[2, 3, 1]], &[]);
    writer.write(&scene.cluster, 1, 0);
    scene.writers.push(writer);
    scene.settle();
    assert_eq!(scene.changes('c', Kind::is_static), before);

    scene.leave('b');
    scene.settle();

    // This time the groups are at rest, and their coordinator is the controller too.
    for topic in ["__consumer_offsets", "orders", "orders-new"] {
        scene.cluster.await_in_sync(topic);
    }
    scene
        .cluster
        .move_leaders("__consumer_offsets", &[scene.cluster.controller()]);
    scene.kill_coordinator();
    scene.settle();

    // A converted group is left with its classic member alone, and is converted back.
    scene.leave('c');
    scene.settle();
    scene.assert_protocols();
}
