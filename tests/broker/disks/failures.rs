//! One data directory of several fails, stays away, comes back or is replaced.

use std::fs;
use std::path::Path;

use kafka_protocol::ResponseError::KafkaStorageError;
use kafka_protocol::messages::DescribeLogDirsRequest;

use crate::support::batch::{Batch, Record, assert_same_records, numbered};
use crate::support::broker::Broker;
use crate::support::client::Client;
use crate::support::cluster::{Cluster, NO_LEADER, sorted};
use crate::support::disk::Disk;
use crate::support::requests::{self, LATEST, Topic};
use crate::support::{wait_to_see, wait_until};

fn records(end: i64) -> Vec<Record> {
    numbered(0..end, 100)
}

/// Gives the broker `other` as its first directory, before its own.
fn add_dir(broker: &mut Broker, other: &Path) {
    let dirs = format!("log.dirs={},{}", other.display(), broker.data().display());
    broker.set(&dirs);
}

fn giving_up(dir: &Path) -> String {
    let stamp = fs::read(dir.join("tailrace.json")).unwrap();
    let stamp: serde_json::Value = serde_json::from_slice(&stamp).unwrap();
    let id = stamp["directory_id"].as_str().unwrap();
    format!("lost.directory.ids={id}")
}

/// The topic's partitions that DescribeLogDirs has in a directory, or its error code.
fn described(client: &mut Client, dir: &Path, topic: &str) -> Result<Vec<i32>, i16> {
    let answer = client.call(&DescribeLogDirsRequest::default().with_topics(None));
    let mut results = answer.results.into_iter();
    let result = results.find(|result| Path::new(result.log_dir.as_str()) == dir);
    let result = result.expect("every directory is described");
    let topics = result.topics.iter().filter(|it| it.name.as_str() == topic);
    let indexes = topics.flat_map(|it| it.partitions.iter().map(|it| it.partition_index));
    match result.error_code {
        0 => Ok(sorted(indexes.collect())),
        code => Err(code),
    }
}

/// Waits until Metadata has broker `id` offline in exactly these partitions, and not leading them.
#[track_caller]
fn await_offline(client: &mut Client, topic: &Topic, id: i32, partitions: &[i32]) {
    let look = || {
        let mut answer = client.call(&requests::metadata(&[&topic.name]));
        let mut states = answer.topics.remove(0).partitions;
        states.retain(|state| state.offline_replicas.contains(&id.into()));
        assert!(states.iter().all(|state| state.leader_id.0 != id));
        sorted(states.iter().map(|state| state.partition_index).collect())
    };
    wait_to_see("offline replicas", look, |seen| seen == partitions);
}

#[track_caller]
fn assert_offline(client: &mut Client, topic: &Topic, id: i32, partitions: &[i32]) {
    await_offline(client, topic, id, partitions);
    for &index in partitions {
        let ends = client.call(&requests::list_offsets(topic, [(index, LATEST)]));
        let codes = [
            ends.topics[0].partitions[0].error_code,
            client.fetch(topic, index, 0).error_code,
            (client.produce(topic, index, &Batch::numbered(0..1, 10))).error_code,
        ];
        assert_eq!(codes, [KafkaStorageError.code(); 3], "partition {index}");
    }
}

#[track_caller]
fn assert_holds(client: &mut Client, topic: &Topic, partitions: &[i32], end: i64) {
    for &index in partitions {
        assert_same_records(&client.records(topic, index), &records(end), &topic.name);
    }
}

#[test]
fn a_disk_that_dies_takes_only_its_own_partitions_until_it_is_back() {
    let disk = Disk::xfs();
    let (dying, mut broker) = (disk.path().join("data"), Broker::new(2));
    add_dir(&mut broker, &dying);
    broker.start();
    let mut client = broker.client();
    // Flushed, so that the dying disk keeps its records, and its journals' pages are clean.
    let flushed = client.create_topic("flushed", 4, &["flush.messages=1"]);
    let [plain, unwritten, _] =
        ["plain", "unwritten", "again"].map(|name| client.create_topic(name, 4, &[]));
    let [lost, kept] =
        [&dying, broker.data()].map(|dir| described(&mut client, dir, "plain").unwrap());
    assert_eq!((lost.len(), kept.len()), (2, 2));
    for topic in [&plain, &flushed] {
        (0..4).for_each(|index| client.append(topic, index, &records(5)));
    }

    disk.cut_power();
    // This write to the mapped journal is the first to learn of it, as a rule.
    let unlucky = client.produce(&flushed, lost[0], &Batch::numbered(5..6, 100));
    assert_ne!(unlucky.error_code, 0);
    for &index in &kept {
        client.append(&plain, index, &records(8)[5..]);
    }
    await_offline(&mut client, &plain, 1, &lost);
    client.delete_topic("again");
    let again = client.create_topic("again", 3, &[]);
    (0..3).for_each(|index| client.append(&again, index, &records(2)));
    let mut producer = client.producer_id();

    let assert_degraded = |broker: &Broker| {
        let client = &mut broker.client();
        for (topic, end) in [(&flushed, 5), (&plain, 8), (&unwritten, 0)] {
            assert_offline(client, topic, 1, &lost);
            assert_holds(client, topic, &kept, end);
        }
        assert_holds(client, &again, &[0, 1, 2], 2);
        let error = Err(KafkaStorageError.code());
        assert_eq!(described(client, &dying, "plain"), error);
        assert_eq!(described(client, broker.data(), "plain"), Ok(kept.clone()));
    };
    assert_degraded(&broker);
    for end in [Broker::kill, Broker::stop] {
        end(&mut broker);
        broker.start();
        assert_degraded(&broker);
        let next = broker.client().producer_id();
        assert!(next > producer);
        producer = next;
    }

    broker.stop();
    disk.remount();
    broker.start();
    let client = &mut broker.client();
    await_offline(client, &flushed, 1, &[]);
    assert_holds(client, &flushed, &[0, 1, 2, 3], 5);
    assert_holds(client, &plain, &kept, 8);
    assert_holds(client, &again, &[0, 1, 2], 2);
    client.append(&flushed, lost[0], &records(6)[5..]);
    assert!(client.producer_id() > producer);
}

#[test]
fn a_single_node_never_serves_an_empty_log_in_place_of_one_on_a_replaced_disk() {
    let mut broker = Broker::new(2);
    let replaced = broker.home().join("replaced");
    add_dir(&mut broker, &replaced);
    broker.start();
    let mut client = broker.client();
    let topic = client.create_topic("t", 2, &[]);
    (0..2).for_each(|index| client.append(&topic, index, &records(5)));
    // These hash to each of the three partitions of the offsets topic.
    let groups = ["a", "b", "c"];
    for group in groups {
        client.await_coordinator(group);
        client.commit(group, &topic, 0, 3);
    }
    assert_eq!(described(&mut client, &replaced, "t"), Ok(vec![0]));
    let lost_groups = described(&mut client, &replaced, "__consumer_offsets").unwrap();
    assert!(!lost_groups.is_empty());
    let give_up = giving_up(&replaced);
    broker.kill();
    fs::remove_dir_all(&replaced).unwrap();

    for is_given_up in [false, true, true] {
        if is_given_up {
            broker.set(&give_up);
        }
        broker.start();
        let client = &mut broker.client();
        assert_offline(client, &topic, 1, &[0]);
        assert_holds(client, &topic, &[1], 5);
        assert_eq!(replaced.exists(), is_given_up);
        assert_eq!(described(client, &replaced, "t").is_ok(), is_given_up);
        wait_until("the groups that are left", || {
            let offset_of = |group| {
                let answer =
                    client.call_at(7, &requests::offset_fetch(7, group, Some((&topic, &[0]))));
                (answer.error_code == 0).then(|| answer.topics[0].partitions[0].committed_offset)
            };
            let offsets: Vec<_> = groups.into_iter().filter_map(offset_of).collect();
            assert!(offsets.iter().all(|offset| *offset == 3), "{offsets:?}");
            offsets.len() == groups.len() - lost_groups.len()
        });
        broker.stop();
    }

    // The operator accepts the loss.
    fs::create_dir(replaced.join("t-0")).unwrap();
    broker.start();
    broker.client().append(&topic, 0, &records(1));
}

#[test]
fn in_a_cluster_other_replicas_take_over_and_a_lost_disk_is_copied_again() {
    let disk = Disk::xfs();
    let (dying, mut cluster) = (disk.path().join("data"), Cluster::new(&[1, 2, 1]));
    add_dir(&mut cluster[2], &dying);
    let mut cluster = cluster.started();
    let replicas: [&[i32]; 4] = [&[2, 1, 3], &[2, 1, 3], &[1, 2, 3], &[1, 2, 3]];
    let topic = cluster.create_topic("t", &replicas, &[]);
    let append = |cluster: &Cluster, offsets| {
        let records = numbered(offsets, 100);
        (0..4).for_each(|index| {
            cluster
                .leader(&topic, index)
                .append(&topic, index, &records)
        });
    };
    append(&cluster, 0..5);
    // One that it leads, and one that it follows.
    let lost = [0, 2];
    assert_eq!(
        described(&mut cluster[2].client(), &dying, "t"),
        Ok(lost.into())
    );
    let give_up = giving_up(&dying);

    let await_degraded = |cluster: &Cluster| {
        let isrs = || -> Vec<_> { cluster.states("t").into_iter().map(|it| it.isr).collect() };
        let expected = [&[1, 3][..], &[1, 2, 3], &[1, 3], &[1, 2, 3]];
        wait_to_see("the ISRs", isrs, |isrs| *isrs == expected);
        await_offline(&mut cluster[3].client(), &topic, 2, &lost);
        assert_offline(&mut cluster[2].client(), &topic, 2, &lost);
        assert!(cluster.states("t").iter().all(|it| it.leader != NO_LEADER));
    };
    disk.cut_power();
    await_degraded(&cluster);
    assert_eq!(cluster.states("t")[1].leader, 2);
    append(&cluster, 5..8);

    cluster[2].kill();
    cluster.await_isr("t", &[1, 3]);
    cluster.start(2);
    await_degraded(&cluster);
    append(&cluster, 8..10);

    cluster[2].stop();
    let own = format!("log.dirs={}", cluster[2].data().display());
    [own, give_up].iter().for_each(|it| cluster[2].set(it));
    cluster.start(2);
    cluster.await_in_sync("t");
    await_offline(&mut cluster[2].client(), &topic, 2, &[]);
    (0..4).for_each(|index| cluster.assert_records(&topic, index, &records(10)));
    cluster.stop_and_compare_replicas(&["t"]);
}
