//! Who leads once the ISR has run out, and what becomes of records that only the old leader had.

use std::fs;

use kafka_protocol::ResponseError::{FencedLeaderEpoch, NotLeaderOrFollower, UnknownLeaderEpoch};

use super::tools;
use super::writer::{Writer, write_to_leader_alone};
use crate::support::batch::{Batch, numbered};
use crate::support::cluster::{Cluster, NO_LEADER};
use crate::support::requests;
use crate::tools::runner::Tools;

#[test]
fn an_eligible_replica_takes_over_and_the_old_leader_drops_what_it_alone_had() {
    let mut cluster = Cluster::new(&[1, 2, 1]).started();
    let mut writer = Writer::to(&cluster, "forked", &[&[2, 3]], &[]);
    let topic = writer.topic.clone();
    writer.write(&cluster, 2, 100);
    cluster[3].stop();
    let old = cluster.await_isr("forked", &[2])[0].epoch;
    // It has the sequence numbers that the producer uses next, so the leader has to forget those too.
    let doomed = Batch::numbered(900..910, 300).by(writer.id, 0, 20);
    assert_eq!(write_to_leader_alone(&cluster, &topic, &doomed), 20);
    let more = Batch::numbered(910..950, 300);
    assert_eq!(write_to_leader_alone(&cluster, &topic, &more), 30);
    cluster[2].kill();

    cluster.start(3);
    let new = cluster.await_leaders("forked")[0].epoch;
    let other = writer.next(10, 100);
    assert_eq!(write_to_leader_alone(&cluster, &topic, &other), 20);
    let end_of = |id: i32, epoch, current| {
        let mut request = requests::epoch_ends(&topic, [(0, epoch)]);
        request.topics[0].partitions[0].current_leader_epoch = current;
        let answer = cluster[id].client().call(&request);
        let end = &answer.topics[0].partitions[0];
        (end.error_code, end.leader_epoch, end.end_offset)
    };
    assert_eq!(end_of(3, old, new), (0, old, 20));
    assert_eq!(end_of(3, new, new), (0, new, 30));
    assert_eq!(end_of(3, old, old), (FencedLeaderEpoch.code(), -1, -1));
    assert_eq!(end_of(3, old, new + 1), (UnknownLeaderEpoch.code(), -1, -1));
    assert_eq!(end_of(1, old, new), (NotLeaderOrFollower.code(), -1, -1));

    cluster.start(2);
    cluster.await_in_sync("forked");
    // What it dropped must not come back from its journal.
    cluster[2].kill();
    cluster.start(2);
    cluster.move_leaders("forked", &[2]);
    writer.send_last(&cluster);
    writer.write(&cluster, 1, 100);
    writer.assert_kept(&cluster);
    cluster.stop_and_compare_replicas(&["forked"]);
}

#[test]
fn the_last_replica_standing_does_not_lead_with_an_empty_disk() {
    let mut cluster = Cluster::new(&[1, 1, 1]).started();
    let mut writer = Writer::to(&cluster, "wiped", &[&[2, 3]], &[]);
    writer.write(&cluster, 3, 100);
    cluster[3].kill();
    cluster.await_isr("wiped", &[2]);
    cluster[2].kill();
    fs::remove_dir_all(cluster[2].data()).unwrap();

    cluster.start(2);
    // Once this is served, the controller has had every chance to elect broker 2.
    Writer::to(&cluster, "later", &[&[2]], &[]).write(&cluster, 1, 100);
    assert_eq!(cluster.states("wiped")[0].leader, NO_LEADER);

    cluster.start(3);
    assert_eq!(cluster.await_in_sync("wiped")[0].leader, 3);
    writer.assert_kept(&cluster);
    cluster.stop_and_compare_replicas(&["wiped"]);
}

#[test]
fn a_replica_that_lacks_records_leads_only_in_an_unclean_election() {
    let settings = ["min.insync.replicas=1"];
    let mut cluster = Cluster::new(&[1, 1, 2]).with(&settings).started();
    let topics: [(&str, &[&str]); 3] = [
        ("off", &[]),
        ("on", &["unclean.leader.election.enable=true"]),
        ("forced", &[]),
    ];
    let mut writers = topics.map(|(name, own)| Writer::to(&cluster, name, &[&[2, 3]], own));
    for writer in &mut writers {
        writer.write(&cluster, 1, 100);
    }
    cluster[3].stop();
    for writer in &mut writers {
        writer.write(&cluster, 2, 100);
    }
    let [off, on, forced] = writers;
    let old = cluster.states("on")[0].epoch;
    cluster[2].kill();

    cluster.start(3);
    assert_eq!(cluster.await_leaders("on")[0].leader, 3);
    assert_eq!(cluster.states("forced")[0].leader, NO_LEADER);
    tools::elect(
        &mut Tools::start(),
        &cluster,
        "--election-type unclean --topic forced --partition 0",
    );
    let replacement = numbered(10..15, 7);
    for writer in [&on, &forced] {
        (cluster.leader(&writer.topic, 0)).append(&writer.topic, 0, &replacement);
    }
    assert_eq!(cluster.states("off")[0].leader, NO_LEADER);
    let refused = cluster[3]
        .client()
        .produce(&off.topic, 0, &Batch::numbered(0..1, 10));
    assert_eq!(refused.error_code, NotLeaderOrFollower.code());

    // A consumer that had read the lost records is told where the histories part.
    let mut resumed = requests::fetch(&on.topic, [(0, 12)]);
    resumed.topics[0].partitions[0].last_fetched_epoch = old;
    let answer = cluster[3].client().call(&resumed);
    let fork = &answer.responses[0].partitions[0].diverging_epoch;
    assert_eq!((fork.epoch, fork.end_offset), (old, 10));

    cluster.start(2);
    off.assert_kept(&cluster);
    for writer in [&on, &forced] {
        cluster.assert_records(
            &writer.topic,
            0,
            &[&writer.sent[..10], &replacement].concat(),
        );
    }
    cluster.stop_and_compare_replicas(&["off", "on", "forced"]);
}

#[test]
fn leaders_return_to_their_preferred_replicas() {
    let settings = [
        "auto.leader.rebalance.enable=true",
        "leader.imbalance.check.interval.seconds=1",
    ];
    let mut cluster = Cluster::new(&[1, 1, 1]).with(&settings).started();
    let mut writer = Writer::to(&cluster, "even", &[&[1, 2, 3], &[2, 3, 1], &[3, 1, 2]], &[]);
    for id in [2, 1] {
        cluster[id].kill();
        writer.write(&cluster, 2, 100);
        cluster.start(id);
        cluster.await_all("even", "preferred leaders", |state| {
            state.is_in_sync() && state.leader == state.replicas[0]
        });
    }
    writer.write(&cluster, 1, 100);
    writer.assert_kept(&cluster);
}

#[test]
fn a_broker_that_dies_while_zookeeper_is_down_is_replaced_when_that_returns() {
    let mut cluster = Cluster::new(&[1, 1, 1]).started();
    let mut spared = Writer::to(&cluster, "spared", &[&[1, 3]], &[]);
    let mut hit = Writer::to(&cluster, "hit", &[&[2, 1, 3], &[3, 2, 1]], &[]);
    hit.write(&cluster, 1, 100);
    let before = cluster.states("hit");

    cluster.zookeeper.kill();
    cluster[2].kill();
    spared.write(&cluster, 2, 100);
    // This broker has served no producer yet.
    assert_ne!(cluster[1].client().producer_id(), spared.id);
    // Its leader may not stop waiting for broker 2 until a smaller ISR is stored.
    let mut producer = cluster[3].client();
    let batch = hit.next(10, 100).encode();
    producer.send(&requests::produce(&hit.topic, [(1, batch)]));
    producer.assert_silent();
    assert_eq!(cluster.states("hit"), before);

    cluster.zookeeper.start();
    hit.send_last(&cluster);
    cluster.start(2);
    hit.assert_kept(&cluster);
    spared.assert_kept(&cluster);
    cluster.stop_and_compare_replicas(&["hit", "spared"]);
}
