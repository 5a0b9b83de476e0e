//! One broker's disk fills up or hangs, and the others carry on.

use std::fs;

use super::writer::Writer;
use crate::support::broker::Broker;
use crate::support::cluster::Cluster;
use crate::support::disk::Disk;
use crate::support::{KIB, MIB, requests, wait_until};

/// Broker 3 is on `disk`.
fn cluster_on(disk: &Disk, settings: &[&str]) -> Cluster {
    let mut cluster = Cluster::new(&[1, 1]);
    cluster.add(Broker::new(1).with_data(&disk.path().join("data")));
    cluster.with(settings).started()
}

#[test]
fn a_broker_whose_disk_is_full_leaves_its_isrs_until_it_has_room() {
    let disk = Disk::ext4(96 * MIB);
    let mut cluster = cluster_on(&disk, &["log.disk.reserve.bytes=33554432"]);
    let mut writer = Writer::to(&cluster, "full", &[&[3, 1, 2], &[1, 2, 3]], &[]);
    writer.write(&cluster, 2, KIB);

    let filler = disk.path().join("filler");
    fs::write(&filler, vec![1; 48 * MIB]).unwrap();
    // It trusts its last measurement for a moment.
    wait_until("the full broker to leave", || {
        writer.write(&cluster, 1, KIB);
        cluster
            .states("full")
            .iter()
            .all(|state| state.isr == [1, 2])
    });

    fs::remove_file(filler).unwrap();
    cluster.await_in_sync("full");
    writer.assert_kept(&cluster);
    cluster.stop_and_compare_replicas(&["full"]);
}

#[test]
fn a_leader_whose_disk_hangs_gives_way_to_its_followers() {
    let disk = Disk::ext4(96 * MIB);
    let settings = ["replica.lag.time.max.ms=1000", "log.disk.reserve.bytes=0"];
    let mut cluster = cluster_on(&disk, &settings);
    let mut writer = Writer::to(&cluster, "hung", &[&[3, 1, 2]], &[]);
    writer.write(&cluster, 1, 50 * KIB);
    cluster.await_in_sync("hung");

    let frozen = disk.freeze();
    // Too large for the journal, so it waits for its segment.
    let batch = writer.next(10, 50 * KIB).encode();
    let mut producer = cluster[3].client();
    producer.send(&requests::produce(&writer.topic, [(0, batch)]));
    cluster.await_isr("hung", &[1, 2]);
    writer.send_last(&cluster);

    drop(frozen);
    cluster.await_in_sync("hung");
    writer.assert_kept(&cluster);
    cluster.stop_and_compare_replicas(&["hung"]);
}
