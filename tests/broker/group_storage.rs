//! What groups leave in `__consumer_offsets`: who can read it, and what a new coordinator makes of it.

use kafka_protocol::messages::{
    ConsumerGroupDescribeRequest, DeleteGroupsRequest, JoinGroupResponse, ListGroupsRequest,
};

use crate::support::broker::Broker;
use crate::support::client::Client;
use crate::support::cluster::Cluster;
use crate::support::process::{java, run};
use crate::support::requests::{
    Topic, consumer_heartbeat, join_as_consumer, offset_commit, sync_as_consumer, text,
};
use crate::support::{wait_for, wait_until};

const OFFSETS: &str = "__consumer_offsets";
const GROUP: &str = "billing";
const SETTINGS: [&str; 2] = [
    "offsets.topic.num.partitions=1",
    "group.consumer.assignment.interval.ms=0",
];

/// The member's epoch and partitions.
#[track_caller]
fn beat(client: &mut Client, member: (&str, i32), topic: &Topic, owned: &[i32]) -> (i32, Vec<i32>) {
    let answer = client.call(&consumer_heartbeat(GROUP, member, topic, owned));
    assert_eq!(answer.error_code, 0, "{answer:?}");
    let topics = answer
        .assignment
        .into_iter()
        .flat_map(|it| it.topic_partitions);
    (
        answer.member_epoch,
        topics.flat_map(|it| it.partitions).collect(),
    )
}

/// With a retention of its own, as only old clients can ask.
fn commit_for(client: &mut Client, topic: &Topic, retention_ms: i64) {
    client.await_coordinator(GROUP);
    let request = offset_commit(GROUP, topic, [(1, 43)]).with_retention_time_ms(retention_ms);
    assert_eq!(
        client.call_at(2, &request).topics[0].partitions[0].error_code,
        0
    );
}

#[test]
fn kafkas_tools_read_every_kind_of_record() {
    let mut broker = Broker::new(1).with(&SETTINGS).started();
    let client = &mut broker.client();
    let topic = client.create_topic("orders", 2, &[]);
    client.commit(GROUP, &topic, 0, 42);
    commit_for(client, &topic, 60_000);
    let join = |member: &str, owned: &[i32]| join_as_consumer(GROUP, member, &topic, owned);
    let old: JoinGroupResponse = client.call_at(3, &join("", &[]));
    client.call(&sync_as_consumer(GROUP, &old, &topic));
    beat(client, ("!", 0), &topic, &[]);
    client.call(&join(&old.member_id, &[0, 1]));
    beat(client, ("!", -1), &topic, &[]);

    let offsets = client.topic(OFFSETS);
    let count = client.records(&offsets, 0).len();
    let formatted = |formatter: &str| {
        let output = java("org.apache.kafka.tools.consumer.ConsoleConsumer")
            .args(["--bootstrap-server", &broker.address().to_string()])
            .args(["--topic", OFFSETS, "--partition", "0"])
            .args(["--offset", "earliest", "--timeout-ms", "30000"])
            .args(["--max-messages", &count.to_string(), "--formatter"])
            .arg(format!("org.apache.kafka.tools.consumer.{formatter}"))
            .output();
        // It ends no line, so `run` would return nothing.
        String::from_utf8(output.unwrap().stdout).unwrap()
    };
    let (commits, generations) = (
        formatted("OffsetsMessageFormatter"),
        formatted("GroupMetadataMessageFormatter"),
    );
    broker.stop();
    let dump = run(java("org.apache.kafka.tools.DumpLogSegments")
        .args(["--offsets-decoder", "--files"])
        .arg(&broker.segments(OFFSETS, 0)[0]));

    let member = format!(r#""memberId":"{}""#, old.member_id);
    for (output, parts) in [
        (
            &commits,
            &[r#""offset":42,"leaderEpoch":-1"#, r#""expireTimestamp":"#][..],
        ),
        (
            &generations,
            &[
                r#""generation":1,"protocol":"range""#,
                r#""leader":null"#,
                &member,
            ],
        ),
        (
            &dump,
            &[
                r#""epoch":2,"metadataHash":"#,
                r#""assignmentEpoch":2,"assignmentTimestamp":"#,
                r#""subscribedTopicNames":["orders"]"#,
                r#""serverAssignor":"range""#,
                r#""classicMemberMetadata":{"sessionTimeoutMs":"#,
                r#""partitions":[1]}]"#,
                r#""memberEpoch":1,"previousMemberEpoch":1,"state":1"#,
                r#""partitions":[0],"assignmentEpochs":[1]"#,
                "<DELETE>",
            ],
        ),
    ] {
        for part in parts {
            assert!(output.contains(part), "{part} is not in {output}");
        }
    }
    assert_eq!(dump.matches(r#" key: {"type":"#).count(), count, "{dump}");
    assert!(
        !dump.contains("Error") && !dump.contains("Unknown"),
        "{dump}"
    );
}

#[test]
fn offsets_expire_in_a_partition_that_nobody_asks_for() {
    let mut broker = Broker::new(2).with(&SETTINGS).started();
    let topic = broker.client().create_topic("orders", 2, &[]);
    broker.client().commit(GROUP, &topic, 0, 42);
    commit_for(&mut broker.client(), &topic, 1);
    broker.kill();
    broker.set("offsets.retention.check.interval.ms=50");
    broker.start();

    let client = &mut broker.client();
    let offsets = client.topic(OFFSETS);
    wait_until("a tombstone", || client.records(&offsets, 0).len() == 3);
    assert_eq!(
        [0, 1].map(|index| client.committed(GROUP, &topic, index)),
        [42, -1]
    );
}

#[test]
fn a_compacted_log_gives_back_the_same_groups_and_offsets() {
    let compacting = [
        "offsets.topic.segment.bytes=1048576",
        "log.cleaner.backoff.ms=20",
        "log.cleaner.delete.retention.ms=0",
    ];
    let mut broker = Broker::new(2).with(&SETTINGS).with(&compacting).started();
    let client = &mut broker.client();
    let topic = client.create_topic("orders", 2, &[]);
    client.commit(GROUP, &topic, 0, 42);
    client.commit("deleted", &topic, 0, 1);
    let delete = DeleteGroupsRequest::default().with_groups_names(vec![text("deleted")]);
    assert_eq!(client.call(&delete).results[0].error_code, 0);
    for member in [("a", 0), ("gone", 0), ("gone", -1), ("b", 0)] {
        beat(client, member, &topic, &[]);
    }
    assert_eq!(beat(client, ("a", 2), &topic, &[0, 1]), (2, vec![0]));
    // This one is larger than a segment.
    let wide = client.create_topic("wide", 1, &[]);
    let mut large = offset_commit("busy", &wide, (0..600).map(|offset| (0, offset)));
    for partition in &mut large.topics[0].partitions {
        partition.committed_metadata = Some(text(&"m".repeat(4000)));
    }
    assert_eq!(client.call(&large).topics[0].partitions[0].error_code, 0);
    for offset in 0..300 {
        let mut request = offset_commit("busy", &topic, [(0, offset), (1, offset)]);
        for partition in &mut request.topics[0].partitions {
            partition.committed_metadata = Some(text(&"m".repeat(4000)));
        }
        client.call(&request);
    }
    let offsets = client.topic(OFFSETS);
    wait_until("compaction to drop the tombstones", || {
        let records = client.records(&offsets, 0);
        records.iter().all(|record| record.value.is_some())
    });
    let describe = ConsumerGroupDescribeRequest::default().with_group_ids(vec![text(GROUP)]);
    let before = client.call(&describe);
    broker.kill();
    broker.start();

    let client = &mut broker.client();
    assert_eq!(
        [GROUP, "busy"].map(|group| client.committed(group, &topic, 0)),
        [42, 299]
    );
    assert_eq!(client.committed("busy", &wide, 0), 599);
    assert_eq!(client.call(&describe), before);
    assert_eq!(client.call(&ListGroupsRequest::default()).groups.len(), 2);
}

#[test]
fn a_new_coordinator_lists_a_consumer_group_and_finishes_its_rebalance() {
    let mut cluster = Cluster::new(&[1, 2, 1]).with(&SETTINGS).started();
    let topic = cluster.create_topic("orders", &[&[1, 2, 3], &[2, 3, 1]], &[]);
    let first = cluster.coordinator(GROUP);
    cluster.await_in_sync(OFFSETS);
    let client = &mut cluster[first].client();
    assert_eq!(beat(client, ("a", 0), &topic, &[]), (2, vec![0, 1]));
    assert_eq!(beat(client, ("b", 0), &topic, &[]), (3, vec![]));
    assert_eq!(beat(client, ("a", 2), &topic, &[0, 1]), (2, vec![0]));
    cluster[first].kill();

    let listed = wait_for("the group to be listed", || {
        let list = |id: i32| {
            cluster[id]
                .client()
                .call(&ListGroupsRequest::default())
                .groups
        };
        let groups: Vec<_> = cluster.awake().into_iter().flat_map(list).collect();
        (!groups.is_empty()).then_some(groups)
    });
    let states: Vec<_> = listed
        .iter()
        .map(|group| group.group_state.as_str())
        .collect();
    assert_eq!(states, ["Reconciling"]);
    let client = &mut cluster[cluster.coordinator(GROUP)].client();
    assert_eq!(beat(client, ("b", 3), &topic, &[]), (3, vec![]));
    assert_eq!(beat(client, ("a", 2), &topic, &[0]), (3, vec![0]));
    assert_eq!(beat(client, ("b", 3), &topic, &[]), (3, vec![1]));
}
