//! Scripts for the APIs about settings, and for DescribeTopicPartitions.

use kafka_protocol::messages::*;

use super::probe::Probe;
use crate::support::configs::{
    BROKER, CLUSTER, GROUP, Resource, TOPIC, describe, edit, page, replace, source,
};
use crate::support::wait_until;

const NODE: Resource = (BROKER, "1");

const GROUP_KEYS: [&str; 2] = [
    "consumer.session.timeout.ms",
    "consumer.heartbeat.interval.ms",
];

/// Those that both brokers have, with the same value, in this test.
const BROKER_KEYS: &str = "auto.create.topics.enable auto.leader.rebalance.enable broker.rack \
    compression.type connections.max.idle.ms delete.topic.enable group.initial.rebalance.delay.ms \
    group.max.size leader.imbalance.check.interval.seconds log.cleaner.min.cleanable.ratio \
    log.cleanup.policy log.flush.interval.messages log.flush.interval.ms \
    log.retention.bytes log.retention.check.interval.ms log.retention.hours log.retention.minutes \
    log.retention.ms log.roll.hours log.roll.jitter.hours log.roll.ms log.segment.bytes \
    max.request.partition.size.limit message.max.bytes min.insync.replicas \
    offsets.retention.minutes offsets.topic.num.partitions socket.request.max.bytes \
    unclean.leader.election.enable";

/// Kafka applies a change a little after it has answered, and in order. This makes one more, and waits for it.
fn settle(probe: &mut Probe) {
    let (marker, key) = ((GROUP, "marker"), GROUP_KEYS[0]);
    let last: i32 = probe.client.settings(marker)[key].0.parse().unwrap();
    let next = format!("{key}={}", last + 1);
    probe.client.configure(marker, &[&next]);
    probe.client.await_setting(marker, &next, source::GROUP);
}

/// Kafka stores this at its first start.
fn store_minimum(probe: &mut Probe) {
    probe.client.configure(CLUSTER, &["min.insync.replicas=1"]);
}

/// Forgets what a script has stored for the broker and the cluster.
fn reset(probe: &mut Probe) {
    probe.client.call(&replace(&[NODE], &[]));
    probe
        .client
        .call(&replace(&[CLUSTER], &["min.insync.replicas=1"]));
    wait_until("the settings to go", || {
        let own = |(_, from): &(String, i8)| *from == source::BROKER;
        probe.client.settings(CLUSTER).len() == 1 && !probe.client.settings(NODE).values().any(own)
    });
}

pub fn describe_configs(probe: &mut Probe) {
    store_minimum(probe);
    let own = ["retention.ms=5000", "segment.bytes=1073741824"];
    let topic = probe.topic("configured", 1, &own).name;
    let (topic, group) = ((TOPIC, topic.as_str()), probe.name("configured"));
    let (group, broker_keys) = ((GROUP, &*group), Vec::from_iter(BROKER_KEYS.split(' ')));
    probe
        .client
        .configure(group, &["consumer.session.timeout.ms=50000"]);
    settle(probe);

    probe.ask("a topic", describe(&[topic], &[]));
    probe.ask(
        "no synonyms",
        describe(&[topic], &[]).with_include_synonyms(false),
    );
    probe.ask(
        "documentation",
        describe(&[topic], &["retention.ms"]).with_include_documentation(true),
    );
    probe.ask(
        "some keys",
        describe(&[topic], &["retention.ms", "unknown"]),
    );
    probe.ask("the broker", describe(&[NODE], &broker_keys));
    probe.ask("the cluster", describe(&[CLUSTER], &[]));
    probe.ask(
        "groups",
        describe(&[group, (GROUP, "unknown")], &GROUP_KEYS),
    );
    probe.ask("nothing", describe(&[], &[]));
    for (case, resource) in [
        ("unknown topic", (TOPIC, "unknown")),
        ("bad topic name", (TOPIC, "a/b")),
        ("empty topic name", (TOPIC, "")),
        ("another broker", (BROKER, "2")),
        ("broker that is no number", (BROKER, "one")),
        ("empty group name", (GROUP, "")),
        ("unknown type", (99, "name")),
    ] {
        probe.ask(case, describe(&[resource], &[]));
    }

    let layered = [
        "log.retention.ms=700000000",
        "message.max.bytes=2000000",
        "log.roll.ms=9000000",
    ];
    probe.client.configure(CLUSTER, &layered);
    probe.client.configure(NODE, &["message.max.bytes=3000000"]);
    probe
        .client
        .await_setting(NODE, "message.max.bytes=3000000", source::BROKER);
    probe.ask("a topic over stored defaults", describe(&[topic], &[]));
    probe.ask(
        "the broker with stored values",
        describe(&[NODE], &broker_keys),
    );
    probe.ask("the cluster with stored values", describe(&[CLUSTER], &[]));
    reset(probe);
}

/// Changes that both APIs can ask for: a case, and what it sets.
fn settings<'a>(
    topic: Resource<'a>,
    group: Resource<'a>,
) -> Vec<(&'static str, Resource<'a>, &'static [&'static str])> {
    vec![
        (
            "a topic",
            topic,
            &["retention.ms=1234", "cleanup.policy=compact"],
        ),
        ("another key", topic, &["max.message.bytes= 5000 "]),
        (
            "throttled replicas",
            topic,
            &[
                "leader.replication.throttled.replicas=0:1, 1:2",
                "follower.replication.throttled.replicas=*",
            ],
        ),
        (
            "bad throttled replicas",
            topic,
            &["leader.replication.throttled.replicas=*,0:1"],
        ),
        ("unknown key", topic, &["retention.ms=1", "retention.mss=1"]),
        ("no number", topic, &["retention.ms=soon"]),
        ("out of range", topic, &["segment.bytes=1"]),
        ("unknown policy", topic, &["cleanup.policy=shred"]),
        (
            "lags that cross",
            topic,
            &["min.compaction.lag.ms=9", "max.compaction.lag.ms=8"],
        ),
        ("a key twice", topic, &["retention.ms=1", "retention.ms=2"]),
        ("unknown topic", (TOPIC, "unknown"), &["retention.ms=1"]),
        (
            "bad value for an unknown topic",
            (TOPIC, "unknown"),
            &["retention.ms=soon"],
        ),
        ("bad topic name", (TOPIC, "a/b"), &["retention.ms=1"]),
        ("empty topic name", (TOPIC, ""), &["retention.ms=1"]),
        ("the broker", NODE, &["log.retention.ms=800000000"]),
        (
            "a throttle",
            NODE,
            &["leader.replication.throttled.rate=1000"],
        ),
        (
            "negative throttle",
            NODE,
            &["follower.replication.throttled.rate=-1"],
        ),
        ("read-only key", NODE, &["auto.create.topics.enable=false"]),
        ("key in hours", NODE, &["log.retention.hours=1"]),
        ("unknown broker key", NODE, &["log.retention.mss=1"]),
        ("bad broker value", NODE, &["log.segment.bytes=1"]),
        ("no retention for a broker", NODE, &["log.retention.ms=0"]),
        ("minimum for one broker", NODE, &["min.insync.replicas=1"]),
        ("another broker", (BROKER, "2"), &["log.retention.ms=1"]),
        (
            "broker that is no number",
            (BROKER, "one"),
            &["log.retention.ms=1"],
        ),
        (
            "the cluster",
            CLUSTER,
            &["log.roll.ms=9000000", "min.insync.replicas=1"],
        ),
        ("read-only key for the cluster", CLUSTER, &["node.id=1"]),
        ("a group", group, &["consumer.session.timeout.ms=50000"]),
        (
            "another group key",
            group,
            &["consumer.heartbeat.interval.ms=6000"],
        ),
        (
            "short session",
            group,
            &["consumer.session.timeout.ms=1000"],
        ),
        (
            "slow heartbeat",
            group,
            &["consumer.heartbeat.interval.ms=20000"],
        ),
        (
            "unknown group key",
            group,
            &["consumer.session.timeout=50000"],
        ),
        (
            "empty group name",
            (GROUP, ""),
            &["consumer.session.timeout.ms=50000"],
        ),
        ("unknown type", (99, "name"), &["key=value"]),
    ]
}

/// Notes what is stored after the change called `case`.
fn note_outcome(probe: &mut Probe, api: &str, case: &str, resource: Resource) {
    let keys: &[&str] = match resource.0 {
        GROUP => &GROUP_KEYS,
        BROKER => &["log.retention.ms", "log.roll.ms", "log.cleanup.policy"],
        TOPIC => &[],
        _ => return,
    };
    settle(probe);
    probe.ask(&format!("after {api}: {case}"), describe(&[resource], keys));
}

pub fn alter(probe: &mut Probe) {
    store_minimum(probe);
    let (topic, group) = (
        probe.topic("replaced", 1, &["segment.ms=99999"]).name,
        probe.name("replaced"),
    );
    let (topic, group) = ((TOPIC, topic.as_str()), (GROUP, group.as_str()));
    let own: [(_, _, &[&str]); 2] = [
        ("null value", topic, &["retention.ms"]),
        ("no settings", topic, &[]),
    ];
    for (case, resource, settings) in settings(topic, group).into_iter().chain(own) {
        probe.ask(case, replace(&[resource], settings));
        note_outcome(probe, "replacing", case, resource);
    }
    let good = ["retention.ms=7"];
    probe.ask(
        "only validating",
        replace(&[topic, (TOPIC, "unknown")], &good).with_validate_only(true),
    );
    note_outcome(probe, "replacing", "nothing", topic);
    probe.ask("no resources", replace(&[], &[]));
    reset(probe);
}

pub fn incremental_alter(probe: &mut Probe) {
    store_minimum(probe);
    let (topic, group) = (
        probe.topic("edited", 1, &["segment.ms=99999"]).name,
        probe.name("edited"),
    );
    let (topic, group) = ((TOPIC, topic.as_str()), (GROUP, group.as_str()));
    let own: [(_, _, &[&str]); _] = [
        (
            "delete",
            topic,
            &["cleanup.policy", "retention.bytes", "unknown"],
        ),
        ("append to the default", topic, &["cleanup.policy+=compact"]),
        (
            "append what is there",
            topic,
            &["cleanup.policy+=delete,compact"],
        ),
        ("subtract", topic, &["cleanup.policy-=delete,absent"]),
        ("subtract the last", topic, &["cleanup.policy-=compact"]),
        ("append a bad item", topic, &["cleanup.policy+=shred"]),
        ("append to a number", topic, &["retention.ms+=1"]),
        ("subtract from an unknown key", topic, &["unknown-=1"]),
        (
            "append for the broker",
            NODE,
            &["log.cleanup.policy+=compact"],
        ),
        (
            "append to a broker's number",
            NODE,
            &["log.retention.ms+=1"],
        ),
        (
            "delete for the broker",
            NODE,
            &[
                "log.cleanup.policy",
                "replica.alter.log.dirs.io.max.bytes.per.second",
            ],
        ),
        (
            "delete the minimum of one broker",
            NODE,
            &["min.insync.replicas"],
        ),
        ("delete for a group", group, &GROUP_KEYS),
    ];
    for (case, resource, edits) in settings(topic, group).into_iter().chain(own) {
        probe.ask(case, edit(&[resource], edits));
        note_outcome(probe, "editing", case, resource);
    }
    let good = ["retention.ms=7"];
    let mut null = edit(&[topic], &good);
    null.resources[0].configs[0].value = None;
    probe.ask("null value", null);
    let mut unknown = edit(&[NODE], &["log.retention.ms=7"]);
    unknown.resources[0].configs[0].config_operation = 9;
    probe.ask("unknown operation", unknown);
    probe.ask(
        "only validating",
        edit(&[topic, (TOPIC, "unknown")], &good).with_validate_only(true),
    );
    note_outcome(probe, "editing", "nothing", topic);
    probe.ask("no resources", edit(&[], &[]));
    reset(probe);
}

pub fn list_resources(probe: &mut Probe) {
    let version = probe.version::<ListConfigResourcesRequest>();
    let name = probe.topic("listed-resource", 1, &[]).name;
    probe
        .client
        .configure((GROUP, &name), &["consumer.session.timeout.ms=50000"]);
    settle(probe);
    let cases: [(_, &[i8]); _] = [
        ("every type", &[]),
        ("topics", &[TOPIC]),
        ("brokers and groups", &[BROKER, GROUP]),
        ("client metrics", &[16]),
        ("unknown type", &[TOPIC, 99]),
    ];
    for (case, kinds) in cases.into_iter().take(if version == 0 { 1 } else { 5 }) {
        let request = ListConfigResourcesRequest::default().with_resource_types(kinds.to_vec());
        let mut answer = probe.client.call_at(version, &request);
        // Other scripts have left theirs, and only Kafka has loggers.
        let resources = &mut answer.config_resources;
        resources.retain(|one| one.resource_type == BROKER || one.resource_name.as_str() == name);
        resources.sort_by_key(|one| one.resource_type);
        probe.note::<ListConfigResourcesRequest>(case, version, Ok(answer));
    }
}

pub fn describe_partitions(probe: &mut Probe) {
    // These sort after every other topic.
    let [a, b, c] = [("zz-a", 3), ("zz-b", 2), ("zz-c", 1)]
        .map(|(stem, count)| probe.topic(stem, count, &[]).name);
    let all = [&*c, &*a, &*b];
    for (case, request) in [
        ("whole", page(&all, 2000, None)),
        ("a topic twice", page(&[&a, &a], 2000, None)),
        ("internal topic", page(&["__consumer_offsets"], 2000, None)),
        (
            "unknown and bad names",
            page(&["unknown", "a/b", &c], 2000, None),
        ),
        ("cut within a topic", page(&all, 4, None)),
        ("cut between topics", page(&all, 3, None)),
        ("an exact fit", page(&all, 6, None)),
        ("no limit", page(&all, 0, None)),
        ("negative limit", page(&all, -1, None)),
        ("from a cursor", page(&all, 2, Some((&b, 1)))),
        ("from past the end", page(&all, 2, Some((&a, 9)))),
        ("all topics from a cursor", page(&[], 3, Some((&a, 1)))),
        (
            "all topics from between two",
            page(&[], 9, Some(("zz-az", 5))),
        ),
        (
            "cursor that is not asked for",
            page(&[&a], 9, Some((&b, 0))),
        ),
        ("negative cursor", page(&[&a], 9, Some((&a, -1)))),
    ] {
        probe.ask(case, request);
    }
}
