//! What consumer groups do over time and across restarts. The differential test covers each request's answers.

use kafka_protocol::ResponseError::{RebalanceInProgress, UnknownMemberId};
use kafka_protocol::messages::*;

use crate::support::broker::Broker;
use crate::support::requests::{self, heartbeat, join_group, sync_group};
use crate::support::wait_until;

/// The last version that admits a member in one request.
const ONE_STEP: i16 = 3;

fn join(member: &str) -> JoinGroupRequest {
    join_group("group", member, &[("range", "topics")])
}

#[test]
fn a_silent_member_is_removed_and_the_rest_rebalance() {
    let broker = Broker::new(2)
        .with(&["group.min.session.timeout.ms=1"])
        .started();
    let (mut steady, mut silent) = (broker.client(), broker.client());
    steady.await_coordinator("group");
    let first = steady.call_at(ONE_STEP, &join(""));
    silent
        .try_send(ONE_STEP, &join("").with_session_timeout_ms(1000))
        .unwrap();
    let mut await_rebalance_and_rejoin = |joined: &JoinGroupResponse| {
        wait_until("a rebalance", || {
            steady.call(&heartbeat("group", joined)).error_code == RebalanceInProgress.code()
        });
        steady.call(&join(&joined.member_id))
    };
    let both = await_rebalance_and_rejoin(&first);
    assert_eq!(both.members.len(), 2);
    let alone = await_rebalance_and_rejoin(&both);
    assert_eq!(
        (alone.members.len(), alone.generation_id),
        (1, both.generation_id + 1)
    );
    let removed = silent.receive::<JoinGroupRequest>();
    assert_eq!(
        silent.call(&heartbeat("group", &removed)).error_code,
        UnknownMemberId.code()
    );
}

#[test]
fn a_stable_group_carries_on_after_a_crash() {
    let mut broker = Broker::new(2).started();
    let mut client = broker.client();
    client.await_coordinator("group");
    let joined = client.call_at(ONE_STEP, &join(""));
    assert_eq!(
        client
            .call(&sync_group(
                "group",
                &joined,
                &[(&joined.member_id, "mine")]
            ))
            .error_code,
        0
    );
    broker.kill();
    broker.set_shards(3);
    broker.start();
    let mut client = broker.client();
    client.await_coordinator("group");
    assert_eq!(client.call(&heartbeat("group", &joined)).error_code, 0);
    assert_eq!(
        client.call(&sync_group("group", &joined, &[])).assignment,
        "mine"
    );
}

#[test]
fn old_commits_survive_many_newer_ones_retention_and_restarts() {
    let settings = [
        "offsets.topic.num.partitions=1",
        "offsets.topic.segment.bytes=1048576",
        "log.retention.ms=1",
        "log.retention.check.interval.ms=50",
    ];
    let mut broker = Broker::new(2).with(&settings).started();
    let mut client = broker.client();
    let topic = client.create_topic("read", 10, &[]);
    client.commit("quiet", &topic, 0, 42);
    for offset in 0..150 {
        let mut request =
            requests::offset_commit("busy", &topic, (0..10).map(|partition| (partition, offset)));
        for partition in &mut request.topics[0].partitions {
            partition.committed_metadata = Some(requests::text(&"m".repeat(3000)));
        }
        assert!(
            client.call(&request).topics[0]
                .partitions
                .iter()
                .all(|answer| answer.error_code == 0)
        );
    }
    for (shards, restart) in [(1, Broker::kill as fn(&mut Broker)), (3, Broker::stop)] {
        restart(&mut broker);
        broker.set_shards(shards);
        broker.start();
        let mut client = broker.client();
        assert_eq!(
            [
                client.committed("quiet", &topic, 0),
                client.committed("busy", &topic, 9)
            ],
            [42, 149]
        );
    }
}
