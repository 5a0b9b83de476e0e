//! Settings that change while a cluster runs.

use std::time::{Duration, Instant};

use kafka_protocol::ResponseError::NotEnoughReplicas;

use super::writer::Writer;
use crate::configs::assert_size_limit;
use crate::support::batch::Batch;
use crate::support::cluster::{Cluster, NO_LEADER};
use crate::support::configs::{BROKER, CLUSTER, GROUP, TOPIC, page, source};
use crate::support::{KIB, wait_to_see};

#[test]
fn settings_reach_every_broker_and_outlive_the_controller_and_a_restart() {
    let mut cluster = Cluster::new(&[1, 2, 1]).started();
    let replicas: [&[i32]; 3] = [&[1], &[2], &[3]];
    let [plain, own] = ["plain", "own"].map(|name| cluster.create_topic(name, &replicas, &[]));
    let timeout = "consumer.session.timeout.ms=50000";
    let assert_in_force = |cluster: &Cluster, of_cluster: usize| {
        for id in cluster.awake() {
            let mut client = cluster[id].client();
            let inherited = match id {
                2 => (3000, source::BROKER),
                _ => (of_cluster, source::CLUSTER),
            };
            for (topic, (limit, from)) in [(&plain, inherited), (&own, (4000, source::TOPIC))] {
                let setting = format!("max.message.bytes={limit}");
                client.await_setting((TOPIC, &topic.name), &setting, from);
                let leads = || client.fetch(topic, id - 1, 0).error_code;
                wait_to_see("the broker to lead", leads, |code| *code == 0);
                assert_size_limit(&mut client, topic, id - 1, limit);
            }
            client.await_setting((GROUP, "g"), timeout, source::GROUP);
        }
    };
    cluster
        .client()
        .configure(CLUSTER, &["message.max.bytes=2000"]);
    cluster[2]
        .client()
        .configure((BROKER, "2"), &["message.max.bytes=3000"]);
    cluster
        .client()
        .configure((TOPIC, "own"), &["max.message.bytes=4000"]);
    cluster.client().configure((GROUP, "g"), &[timeout]);
    assert_in_force(&cluster, 2000);

    cluster[1].kill();
    cluster.await_control("later");
    assert_in_force(&cluster, 2000);
    // Broker 1 misses this one.
    cluster
        .client()
        .configure(CLUSTER, &["message.max.bytes=5000"]);
    cluster.start(1);
    assert_in_force(&cluster, 5000);

    cluster.stop();
    assert_in_force(&cluster.started(), 5000);
}

#[track_caller]
fn await_eligible(cluster: &Cluster, topic: &str, wanted: &[i32]) {
    for id in cluster.awake() {
        let look = || -> Vec<i32> {
            let answer = cluster[id].client().call(&page(&[topic], 1, None));
            let eligible = &answer.topics[0].partitions[0].eligible_leader_replicas;
            eligible.iter().flatten().map(|id| id.0).collect()
        };
        wait_to_see("the eligible replicas", look, |found| found == wanted);
    }
}

#[test]
fn a_replica_that_a_lower_minimum_left_behind_leads_only_by_an_unclean_election() {
    let mut cluster = Cluster::new(&[1, 2, 1]).started();
    let mut writer = Writer::to(&cluster, "t", &[&[2, 3]], &[]);
    writer.write(&cluster, 1, 100);
    let assert_refuses = |cluster: &Cluster, writer: &Writer| {
        let batch = Batch::numbered(0..1, 10);
        let answer = cluster[2].client().produce(&writer.topic, 0, &batch);
        assert_eq!(answer.error_code, NotEnoughReplicas.code());
    };
    cluster[3].stop();
    await_eligible(&cluster, "t", &[3]);
    assert_refuses(&cluster, &writer);

    cluster[2]
        .client()
        .configure(CLUSTER, &["min.insync.replicas=1"]);
    await_eligible(&cluster, "t", &[]);
    writer.write(&cluster, 1, 100);
    cluster[2]
        .client()
        .configure((TOPIC, "t"), &["min.insync.replicas=2"]);
    assert_refuses(&cluster, &writer);

    cluster[2].stop();
    cluster.start(3);
    await_eligible(&cluster, "t", &[2]);
    assert_eq!(cluster.states("t")[0].leader, NO_LEADER);
    cluster
        .client()
        .configure((TOPIC, "t"), &["unclean.leader.election.enable=true"]);
    assert_eq!(cluster.await_leaders("t")[0].leader, 3);
}

#[test]
fn either_end_throttles_the_replicas_that_a_topic_lists_and_no_others() {
    let mut cluster = Cluster::new(&[1, 2, 2]).started();
    let mut bulk = Writer::to(&cluster, "bulk", &[&[2, 1]], &[]);
    let mut other = Writer::to(&cluster, "other", &[&[2, 3]], &[]);
    let configure = |cluster: &Cluster, id: i32, edit: &str| {
        (cluster[id].client()).configure((BROKER, &id.to_string()), &[edit]);
    };
    bulk.write(&cluster, 40, 10 * KIB);

    configure(&cluster, 2, "leader.replication.throttled.rate=0");
    for topic in ["bulk", "other"] {
        let listed = ["leader.replication.throttled.replicas=0:1,0:2"];
        cluster[2].client().configure((TOPIC, topic), &listed);
    }
    cluster.reassign("bulk", &[Some(&[2, 1, 3])]);
    // Replicas that are in sync go on, listed or not.
    other.write(&cluster, 20, 10 * KIB);
    bulk.write(&cluster, 1, 100);
    assert_eq!(cluster.states("bulk")[0].isr, [1, 2]);
    // Of the 4 MB, a batch has gone already and the last burst is not waited for.
    let start = Instant::now();
    configure(&cluster, 2, "leader.replication.throttled.rate=2000000");
    cluster.await_isr("bulk", &[1, 2, 3]);
    assert!(start.elapsed() > Duration::from_millis(1200));

    // A follower that is no newcomer is throttled only while it is listed.
    configure(&cluster, 2, "leader.replication.throttled.rate");
    configure(&cluster, 3, "follower.replication.throttled.rate=0");
    let listed = ["follower.replication.throttled.replicas=*"];
    cluster.client().configure((TOPIC, "bulk"), &listed);
    cluster[3].stop();
    cluster.await_isr("bulk", &[1, 2]);
    bulk.write(&cluster, 60, 10 * KIB);
    cluster.start(3);
    cluster.await_isr("other", &[2, 3]);
    other.write(&cluster, 60, 10 * KIB);
    assert_eq!(cluster.states("bulk")[0].isr, [1, 2]);
    cluster.client().configure(
        (TOPIC, "bulk"),
        &["follower.replication.throttled.replicas"],
    );
    cluster.stop_and_compare_replicas(&["bulk", "other"]);
}
