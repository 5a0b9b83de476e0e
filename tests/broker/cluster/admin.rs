//! Placement, racks, reassignment, and topics that change while a broker is away.

use std::collections::BTreeSet;

use kafka_protocol::messages::*;

use super::traffic::Traffic;
use super::writer::Writer;
use crate::clients::Library;
use crate::support::batch::{assert_same_records, records_of};
use crate::support::client::batches_in;
use crate::support::cluster::{Cluster, sorted};
use crate::support::process::run;
use crate::support::requests::{self, text};
use crate::support::{KIB, files, wait_to_see, wait_until};

#[test]
fn replicas_are_spread_over_racks_and_consumers_read_in_their_own() {
    let selector =
        "replica.selector.class=org.apache.kafka.common.replica.RackAwareReplicaSelector";
    let mut cluster = Cluster::new(&[1, 2, 1, 2]).with(&[selector]);
    let rack = |id: i32| if id <= 2 { "east" } else { "west" };
    for id in cluster.ids() {
        cluster[id].set(&format!("broker.rack={}", rack(id)));
    }
    let cluster = cluster.started();
    let described = cluster.client().call(&DescribeClusterRequest::default());
    assert_eq!(described.controller_id.0, cluster.controller());
    assert_eq!(described.brokers.len(), 4);
    for broker in described.brokers {
        let (id, address) = (
            broker.broker_id.0,
            format!("{}:{}", broker.host, broker.port),
        );
        assert_eq!(broker.rack.as_deref(), Some(rack(id)));
        assert_eq!(address, cluster[id].address().to_string());
    }

    cluster.create(requests::creatable("spread", 12, &[]).with_replication_factor(2));
    let states = cluster.await_in_sync("spread");
    for state in &states {
        let racks: BTreeSet<_> = state.replicas.iter().map(|&id| rack(id)).collect();
        assert_eq!((state.replicas.len(), racks.len()), (2, 2), "{state:?}");
    }
    for id in cluster.ids() {
        let led = states.iter().filter(|state| state.leader == id).count();
        let held = states
            .iter()
            .filter(|state| state.replicas.contains(&id))
            .count();
        assert_eq!((led, held), (3, 6), "broker {id} in {states:?}");
    }

    let mut writer = Writer::to(&cluster, "near", &[&[1, 2, 4]], &[]);
    writer.write(&cluster, 3, 0);
    let fetch = |id: i32, rack: &str| {
        let request = requests::fetch(&writer.topic, [(0, 0)]).with_rack_id(text(rack));
        let mut answer = cluster[id].client().call(&request);
        let data = answer.responses.remove(0).partitions.remove(0);
        assert_eq!(data.error_code, 0);
        (
            data.preferred_read_replica.0,
            records_of(&batches_in(&data)),
        )
    };
    assert_eq!(fetch(1, "west"), (4, vec![]));
    for rack in ["east", "north", ""] {
        assert_eq!(fetch(1, rack), (-1, writer.sent.clone()), "{rack}");
    }
    // No further write brings the follower the high watermark.
    wait_until("the follower to show everything", || {
        fetch(4, "west").1.len() == 30
    });
    assert_same_records(&fetch(4, "west").1, &writer.sent, "from the follower");

    let mut kcat = Library::Kcat.at(&cluster.bootstrap());
    let output = run(kcat.args(["-C", "-e", "-J", "-t", "near", "-X", "client.rack=west"]));
    let source = |line| serde_json::from_str::<serde_json::Value>(line).unwrap()["broker"].clone();
    assert_eq!(output.lines().map(source).collect::<Vec<_>>(), [4; 30]);
}

/// The replicas being added and removed, for each partition that is moving.
fn moves(cluster: &Cluster, topic: &str) -> Vec<(Vec<i32>, Vec<i32>)> {
    let all = ListPartitionReassignmentsRequest::default().with_topics(None);
    let list = || cluster.client().call(&all);
    let answer = wait_to_see("the list of moves", list, |answer| answer.error_code == 0);
    let plain = |ids: &[BrokerId]| sorted(ids.iter().map(|id| id.0).collect());
    let topics = answer
        .topics
        .iter()
        .filter(|one| one.name.as_str() == topic);
    let partitions = topics.flat_map(|topic| &topic.partitions);
    partitions
        .map(|one| (plain(&one.adding_replicas), plain(&one.removing_replicas)))
        .collect()
}

#[test]
fn a_reassignment_under_load_is_throttled_outlives_the_controller_and_can_be_cancelled() {
    let mut cluster = Cluster::new(&[1, 2, 2, 1]);
    // At this rate the copy would take hours.
    cluster[3].set("follower.replication.throttled.rate=1024");
    cluster[4].set("follower.replication.throttled.rate=4194304");
    let mut cluster = cluster.started();
    let mut bulk = Writer::to(&cluster, "bulk", &[&[1, 2]], &["segment.bytes=4194304"]);
    bulk.write(&cluster, 24, 50 * KIB);
    // Broker 3 is an ordinary follower here, so its throttle must not hold these writes up.
    let mut traffic = Traffic::start(&cluster, Library::FranzGo, &[&[1, 2, 3], &[3, 2, 1]]);
    let busy = traffic.topic.name.clone();

    cluster.reassign("bulk", &[Some(&[3, 2])]);
    cluster[1].kill();
    traffic.await_writes();
    cluster.start(1);
    bulk.write(&cluster, 2, KIB);
    traffic.await_writes();
    assert_eq!(moves(&cluster, "bulk"), [(vec![3], vec![1])]);
    cluster.await_isr("bulk", &[1, 2]);

    cluster.reassign("bulk", &[None]);
    assert_eq!(moves(&cluster, "bulk"), []);
    assert_eq!(
        sorted(cluster.await_in_sync("bulk").remove(0).replicas),
        [1, 2]
    );

    cluster[3].stop();
    cluster[3].set("follower.replication.throttled.rate=4194304");
    cluster.start(3);
    cluster.reassign("bulk", &[Some(&[4, 3])]);
    cluster.reassign(&busy, &[Some(&[4, 3, 2]), Some(&[4, 3, 2])]);
    wait_until("the moves to end", || {
        bulk.write(&cluster, 1, 100);
        moves(&cluster, "bulk").is_empty() && moves(&cluster, &busy).is_empty()
    });
    assert_eq!(cluster.await_in_sync("bulk")[0].replicas, [4, 3]);
    cluster.await_isr(&busy, &[2, 3, 4]);
    wait_until("the old replicas to be removed", || {
        [1, 2]
            .iter()
            .all(|&id| !cluster[id].partition_dir("bulk", 0).exists())
    });

    traffic.await_writes();
    bulk.send_last(&cluster);
    bulk.assert_kept(&cluster);
    traffic.finish(&cluster);
    cluster.stop_and_compare_replicas(&["bulk", &busy]);
}

#[test]
fn a_broker_learns_what_was_deleted_recreated_and_moved_while_it_was_away() {
    let mut cluster = Cluster::new(&[1, 1, 2]).started();
    let mut writers = ["deleted", "recreated", "moved"]
        .map(|name| Writer::to(&cluster, name, &[&[3, 1, 2]], &[]));
    for writer in &mut writers {
        writer.write(&cluster, 3, 20 * KIB);
    }
    cluster[3].kill();
    cluster.await_isr("moved", &[1, 2]);

    // The default of three replicas does not shrink to fit.
    cluster.create(requests::creatable("usual", 1, &[]).with_replication_factor(-1));

    cluster.client().delete_topic("deleted");
    cluster.client().delete_topic("recreated");
    let mut recreated = Writer::to(&cluster, "recreated", &[&[1, 2, 3]], &[]);
    recreated.write(&cluster, 1, 10);
    cluster.reassign("moved", &[Some(&[1, 2])]);
    // The next controller has only ZooKeeper to tell it all this.
    cluster[1].kill();
    cluster.start(1);

    cluster.start(3);
    cluster.move_leaders("recreated", &[3]);
    recreated.assert_kept(&cluster);
    writers[2].assert_kept(&cluster);
    wait_until("the deleted topic's files to go", || {
        let is_left = |file: &std::path::PathBuf| file.to_string_lossy().contains("deleted-0");
        !files::walk(cluster[3].data()).iter().any(is_left)
    });
    assert_eq!(cluster.await_in_sync("usual")[0].isr, [1, 2, 3]);
    cluster.stop_and_compare_replicas(&["recreated", "moved"]);
}
