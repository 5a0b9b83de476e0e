//! The ISR, the high watermark, and followers that have to catch up.

use std::fs;

use kafka_protocol::ResponseError::{
    NotCoordinator, NotEnoughReplicas, NotLeaderOrFollower, OutOfOrderSequenceNumber,
};
use kafka_protocol::messages::*;

use super::writer::{Writer, write_to_leader_alone};
use crate::support::batch::{Batch, assert_same_records, numbered, records_of};
use crate::support::client::batches_in;
use crate::support::cluster::Cluster;
use crate::support::requests::{self, EARLIEST, LATEST};
use crate::support::{KIB, files, wait_to_see, wait_until};

#[test]
fn nothing_is_acknowledged_or_shown_until_the_whole_isr_has_it() {
    let mut cluster = Cluster::new(&[1, 2, 1]).started();
    let mut writer = Writer::to(&cluster, "held", &[&[2, 1, 3]], &[]);
    let topic = writer.topic.clone();
    writer.write(&cluster, 1, 100);
    let refused = cluster[1]
        .client()
        .produce(&topic, 0, &Batch::numbered(0..1, 10));
    assert_eq!(refused.error_code, NotLeaderOrFollower.code());

    cluster[3].freeze();
    assert_eq!(
        write_to_leader_alone(&cluster, &topic, &writer.next(5, 100)),
        10
    );
    let waiting = requests::produce(&topic, [(0, writer.next(5, 100).encode())]);
    // The second is a retry, which has to wait like its original.
    let mut producers = [cluster[2].client(), cluster[2].client()];
    for producer in &mut producers {
        producer.send(&waiting);
        producer.assert_silent();
    }
    let mut consumer = cluster[2].client();
    assert_eq!(consumer.offset_at(&topic, 0, LATEST), 10);
    let beyond = consumer.fetch(&topic, 0, 10);
    assert_eq!((beyond.error_code, batches_in(&beyond)), (0, vec![]));

    cluster[3].thaw();
    for producer in &mut producers {
        let answer = producer.receive::<ProduceRequest>();
        let answer = &answer.responses[0].partition_responses[0];
        assert_eq!((answer.error_code, answer.base_offset), (0, 15));
    }
    writer.assert_kept(&cluster);
    cluster.stop_and_compare_replicas(&["held"]);
}

#[test]
fn a_follower_that_lags_leaves_the_isr_and_returns_when_it_has_caught_up() {
    let settings = ["replica.lag.time.max.ms=1000"];
    let mut cluster = Cluster::new(&[2, 1, 3]).with(&settings).started();
    let mut writer = Writer::to(&cluster, "lagging", &[&[1, 2, 3], &[2, 3, 1]], &[]);
    writer.write(&cluster, 2, 100);
    let before = cluster.await_in_sync("lagging");

    // The controller's own timeout is far away, so only the leaders can notice.
    cluster[3].freeze();
    writer.write(&cluster, 20, 20 * KIB);
    cluster.await_isr("lagging", &[1, 2]);
    cluster[3].thaw();
    assert_eq!(cluster.await_in_sync("lagging"), before);

    writer.write(&cluster, 2, 100);
    writer.assert_kept(&cluster);
    cluster.stop_and_compare_replicas(&["lagging"]);
}

#[test]
fn below_min_insync_replicas_writes_are_refused_and_nothing_is_committed() {
    let mut cluster = Cluster::new(&[1, 1, 2]).started();
    let mut writer = Writer::to(&cluster, "usual", &[&[1, 2, 3]], &[]);
    let mut strict = Writer::to(
        &cluster,
        "strict",
        &[&[1, 2, 3]],
        &["min.insync.replicas=3"],
    );
    let mut lax = Writer::to(&cluster, "lax", &[&[1, 2, 3]], &["min.insync.replicas=1"]);
    let assert_refused = |cluster: &Cluster, writer: &Writer, isr: &[i32]| {
        cluster.await_isr(&writer.topic.name, isr);
        let unwanted = Batch::numbered(900..901, 10);
        let answer = cluster[1].client().produce(&writer.topic, 0, &unwanted);
        assert_eq!(
            (answer.error_code, answer.base_offset),
            (NotEnoughReplicas.code(), -1)
        );
    };

    cluster[3].kill();
    assert_refused(&cluster, &strict, &[1, 2]);
    writer.write(&cluster, 1, 100);

    cluster[2].kill();
    assert_refused(&cluster, &writer, &[1]);
    lax.write(&cluster, 1, 100);
    let alone = writer.next(5, 100);
    assert_eq!(write_to_leader_alone(&cluster, &writer.topic, &alone), 10);
    cluster.assert_records(&writer.topic, 0, &writer.sent[..10]);

    cluster.start(2);
    writer.assert_kept(&cluster);
    cluster.start(3);
    for writer in [&mut writer, &mut strict, &mut lax] {
        writer.write(&cluster, 1, 100);
        writer.assert_kept(&cluster);
    }
    cluster.stop_and_compare_replicas(&["usual", "strict", "lax"]);
}

#[test]
fn a_broker_that_returns_with_an_empty_disk_copies_everything_and_can_lead() {
    let mut cluster = Cluster::new(&[1, 3, 2]).started();
    let replicas: [&[i32]; 3] = [&[1, 2, 3], &[2, 3, 1], &[3, 1, 2]];
    let mut writer = Writer::to(&cluster, "copied", &replicas, &["segment.bytes=1048576"]);
    writer.write(&cluster, 15, 20 * KIB);
    writer.write(&cluster, 5, 100);
    let mut coordinator = cluster[cluster.coordinator("group")].client();
    coordinator.commit("group", &writer.topic, 0, 42);

    // In the end no broker has the disk that it began with. The first is the controller.
    for id in cluster.ids() {
        if id == 2 {
            cluster[id].stop();
        } else {
            cluster[id].kill();
        }
        fs::remove_dir_all(cluster[id].data()).unwrap();
        cluster.start(id);
        cluster.await_in_sync("__consumer_offsets");
        cluster.move_leaders("copied", &[id; 3]);
        writer.send_last(&cluster);
        writer.write(&cluster, 1, 100);
        writer.assert_kept(&cluster);
    }
    let mut coordinator = cluster[cluster.coordinator("group")].client();
    assert_eq!(coordinator.committed("group", &writer.topic, 0), 42);
    cluster.stop_and_compare_replicas(&["copied", "__consumer_offsets"]);
}

#[test]
fn a_broker_that_returns_behind_retention_starts_again_where_the_leader_does() {
    let settings = ["log.retention.check.interval.ms=50"];
    let mut cluster = Cluster::new(&[1, 1, 2]).with(&settings).started();
    let retention = ["segment.bytes=1048576", "retention.bytes=2097152"];
    let mut writer = Writer::to(&cluster, "trimmed", &[&[1, 2, 3]], &retention);
    let topic = writer.topic.clone();
    writer.write(&cluster, 3, 10 * KIB);
    cluster[3].stop();
    // Segments hold 100 records, and just under 1 MiB.
    writer.write(&cluster, 52, 10 * KIB);
    let start = |cluster: &Cluster| cluster.leader(&topic, 0).offset_at(&topic, 0, EARLIEST);
    wait_to_see("retention", || start(&cluster), |&start| start == 300);

    cluster.start(3);
    cluster.move_leaders("trimmed", &[3]);
    writer.send_last(&cluster);
    cluster.assert_records(&topic, 0, &writer.sent[300..]);
    wait_until("the old segment to go", || {
        files::base_offset(&cluster[3].segments("trimmed", 0)[0]) == 300
    });
    // The gap in its log must not look like damage at the next start.
    cluster[3].kill();
    cluster.start(3);
    cluster.await_in_sync("trimmed");
    cluster.stop();
    let stored = records_of(&cluster.stored(3, "trimmed", 0));
    assert_same_records(&stored, &writer.sent[300..], "on broker 3");
}

#[test]
fn producers_and_groups_carry_on_with_the_next_leader() {
    let settings = ["offsets.topic.num.partitions=1"];
    let mut cluster = Cluster::new(&[2, 3, 1]).with(&settings).started();
    let mut writer = Writer::to(&cluster, "kept", &[&[1, 2, 3]], &[]);
    let topic = writer.topic.clone();
    let mut client = cluster[cluster.coordinator("group")].client();
    let join = requests::join_group("group", "", &[("range", "topics")]);
    let joined = client.call_at(3, &join.with_session_timeout_ms(600_000));
    let sync = requests::sync_group("group", &joined, &[(&joined.member_id, "mine")]);
    assert_eq!(client.call(&sync).error_code, 0);

    let mut producer_ids = vec![writer.id];
    // The fourth round returns to a broker that has coordinated the group before.
    for victim in [1, 2, 3, 1] {
        cluster.move_leaders("kept", &[victim]);
        cluster.move_leaders("__consumer_offsets", &[victim]);
        writer.write(&cluster, 2, 100);
        let commit = requests::offset_commit("group", &topic, [(0, writer.end())])
            .with_generation_id_or_member_epoch(joined.generation_id)
            .with_member_id(joined.member_id.clone());
        let answer = cluster[cluster.coordinator("group")].client().call(&commit);
        assert_eq!(answer.topics[0].partitions[0].error_code, 0);
        cluster[victim].kill();

        writer.send_last(&cluster);
        let gap = Batch::numbered(0..1, 10).by(writer.id, 0, writer.end() as i32 + 1);
        let answer = cluster.leader(&topic, 0).produce(&topic, 0, &gap);
        assert_eq!(answer.error_code, OutOfOrderSequenceNumber.code());
        let mut client = cluster[cluster.coordinator("group")].client();
        assert_eq!(client.committed("group", &topic, 0), writer.end());
        assert_eq!(
            client
                .call(&requests::heartbeat("group", &joined))
                .error_code,
            0
        );
        assert_eq!(
            client
                .call(&requests::sync_group("group", &joined, &[]))
                .assignment,
            "mine"
        );

        cluster.start(victim);
        for id in cluster.ids() {
            let new = cluster[id].client().producer_id();
            assert!(!producer_ids.contains(&new), "{new} was handed out twice");
            producer_ids.push(new);
        }
    }
    writer.assert_kept(&cluster);
    cluster.stop_and_compare_replicas(&["kept", "__consumer_offsets"]);
}

#[test]
fn a_new_leader_waits_for_the_first_batch_of_a_producer_that_it_does_not_know() {
    let mut cluster = Cluster::new(&[1, 1, 1]).started();
    let mut writer = Writer::to(&cluster, "ordered", &[&[2, 1, 3]], &[]);
    let batches = [writer.next(10, 100), writer.next(10, 100)];
    // The first went down with the old leader, and the producer does not know that yet.
    cluster[2].kill();
    let mut client = cluster.leader(&writer.topic, 0);
    let mut send = |index: usize| {
        let answer = client.produce(&writer.topic, 0, &batches[index]);
        (answer.error_code, answer.base_offset)
    };
    assert_eq!(
        [send(1), send(0), send(1)],
        [(NotEnoughReplicas.code(), -1), (0, 0), (0, 10)]
    );
    writer.assert_kept(&cluster);
}

#[test]
fn a_coordinator_that_cannot_commit_lets_its_members_go_and_later_has_what_the_log_has() {
    let settings = ["offsets.topic.num.partitions=1"];
    let mut cluster = Cluster::new(&[1, 1, 1]).with(&settings).started();
    let topic = cluster.create_topic("read", &[&[1]], &[]);
    cluster.coordinator("group");
    cluster.move_leaders("__consumer_offsets", &[1]);
    let mut client = cluster[cluster.coordinator("group")].client();
    cluster[3].freeze();
    let answer = client.call(&requests::offset_commit("group", &topic, [(0, 7)]));
    assert_eq!(
        answer.topics[0].partitions[0].error_code,
        NotCoordinator.code()
    );
    cluster[3].thaw();
    let mut client = cluster[cluster.coordinator("group")].client();
    assert_eq!(client.committed("group", &topic, 0), 7);
}

#[test]
fn a_replica_that_starts_past_a_producers_batches_still_knows_their_retries() {
    let settings = ["log.retention.check.interval.ms=50"];
    let mut cluster = Cluster::new(&[1, 1, 1]).with(&settings).started();
    let retention = ["segment.bytes=1048576", "retention.bytes=1"];
    let mut writer = Writer::to(&cluster, "retried", &[&[1, 2, 3]], &retention);
    let topic = writer.topic.clone();
    cluster[3].stop();
    writer.write(&cluster, 2, 100);
    for first in [20, 30, 40] {
        cluster
            .leader(&topic, 0)
            .append(&topic, 0, &numbered(first..first + 10, 60 * KIB));
    }
    let start = || cluster.leader(&topic, 0).offset_at(&topic, 0, EARLIEST);
    wait_to_see("retention", start, |&start| start >= 20);

    cluster.start(3);
    cluster.move_leaders("retried", &[3]);
    let answer = cluster[3]
        .client()
        .produce(&topic, 0, writer.last.as_ref().unwrap());
    assert_eq!((answer.error_code, answer.base_offset), (0, 10));
}
