//! Full disks and power cuts, on file systems of the tests' own.

use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::path::PathBuf;

use kafka_protocol::ResponseError::KafkaStorageError;

use crate::support::batch::{Batch, assert_same_records, numbered};
use crate::support::broker::Broker;
use crate::support::client::Client;
use crate::support::disk::Disk;
use crate::support::load::Load;
use crate::support::requests::{EARLIEST, LATEST, Topic};
use crate::support::{KIB, MIB, wait_until};

const VALUE_BYTES: usize = 20 * KIB;
const NO_RETENTION_CHECKS: &str = "log.retention.check.interval.ms=86400000";

fn broker_on(disk: &Disk) -> Broker {
    let settings = [
        "shard.journal.bytes=4194304",
        "log.disk.reserve.bytes=8388608",
        NO_RETENTION_CHECKS,
    ];
    Broker::new(2)
        .with(&settings)
        .with_data(&disk.path().join("data"))
        .started()
}

/// Writes small and large batches until one is refused, and returns the offset that was reached.
fn write_until_refused(client: &mut Client, topic: &Topic, mut end: i64) -> i64 {
    for count in [1, 2, 12].into_iter().cycle().take(2000) {
        let answer = client.produce(topic, 0, &Batch::numbered(end..end + count, VALUE_BYTES));
        if answer.error_code != 0 {
            assert_eq!(
                (answer.error_code, answer.base_offset),
                (KafkaStorageError.code(), -1)
            );
            return end;
        }
        assert_eq!(answer.base_offset, end);
        end += count;
    }
    panic!("the disk took more than it can hold");
}

/// Takes every free block, as another program might.
fn fill(disk: &Disk) -> PathBuf {
    let path = disk.path().join("filler");
    let mut filler = File::create(&path).unwrap();
    for size in [MIB, 4 * KIB, KIB] {
        let error =
            std::iter::repeat_with(|| filler.write_all(&vec![1; size])).find_map(Result::err);
        assert_eq!(error.unwrap().kind(), ErrorKind::StorageFull);
        filler.sync_all().unwrap();
    }
    path
}

fn await_room(client: &mut Client, topic: &Topic) {
    wait_until("writes to be taken again", || {
        let end = client.offset_at(topic, 0, LATEST);
        client
            .produce(topic, 0, &Batch::numbered(end..end + 1, VALUE_BYTES))
            .error_code
            == 0
    });
}

/// The log reaches `acknowledged`, and every record that it retains is the right one.
fn assert_reads(client: &mut Client, topic: &Topic, acknowledged: i64) {
    let [start, end] = [EARLIEST, LATEST].map(|which| client.offset_at(topic, 0, which));
    assert!(
        end >= acknowledged,
        "{acknowledged} were acknowledged, and the log ends at {end}"
    );
    assert_same_records(
        &client.records(topic, 0),
        &numbered(start..end, VALUE_BYTES),
        &topic.name,
    );
}

#[test]
fn a_disk_that_producers_fill_refuses_writes_while_reads_commits_and_retention_go_on() {
    let disk = Disk::ext4(48 * MIB);
    let mut broker = broker_on(&disk);
    let mut client = broker.client();
    let topic = client.create_topic(
        "full",
        1,
        &["segment.bytes=1048576", "retention.bytes=4194304"],
    );
    client.await_coordinator("group");

    let end = write_until_refused(&mut client, &topic, 0);
    assert!(
        end as usize * VALUE_BYTES > 8 * MIB,
        "refused early, at {end}"
    );
    assert_eq!(
        [EARLIEST, LATEST].map(|which| client.offset_at(&topic, 0, which)),
        [0, end]
    );
    assert_reads(&mut client, &topic, end);
    client.commit("group", &topic, 0, end);

    // Not a block is free now, and only retention can change that.
    broker.stop();
    fill(&disk);
    broker.set("log.retention.check.interval.ms=100");
    broker.start();
    let mut client = broker.client();
    assert_eq!(client.committed("group", &topic, 0), end);
    await_room(&mut client, &topic);
    broker.stop();
    broker.set(NO_RETENTION_CHECKS);
    broker.start();
    assert!(broker.client().offset_at(&topic, 0, EARLIEST) > 0);
    assert_reads(&mut broker.client(), &topic, end + 1);
}

#[test]
fn a_disk_that_another_program_fills_loses_nothing() {
    let disk = Disk::ext4(48 * MIB);
    let mut broker = broker_on(&disk);
    let mut client = broker.client();
    let topic = client.create_topic("full", 1, &[]);
    client.append_in_batches(&topic, 0, &numbered(0..10, VALUE_BYTES), 1);

    let filler = fill(&disk);
    let end = write_until_refused(&mut client, &topic, 10);
    assert_reads(&mut client, &topic, end);
    fs::remove_file(filler).unwrap();
    await_room(&mut client, &topic);

    let end = client.offset_at(&topic, 0, LATEST);
    let filler = fill(&disk);
    assert_reads(&mut client, &topic, end);
    broker.kill();
    fs::remove_file(filler).unwrap();
    broker.start();
    assert_reads(&mut broker.client(), &topic, end);
    await_room(&mut broker.client(), &topic);
}

/// Cuts the power in the thick of the load, and starts the broker again.
fn cut_power(load: &mut Load, broker: &mut Broker, disk: &Disk, requests: usize) {
    load.run_into(broker, requests, |broker| {
        disk.cut_power();
        broker.abandon();
    });
    disk.remount();
    broker.start();
}

#[test]
fn power_cuts_lose_nothing_acknowledged_with_flush_messages_1() {
    let disk = Disk::xfs();
    let mut broker = broker_on(&disk);
    let mut load = Load::new(
        &broker,
        2,
        50,
        &["flush.messages=1", "segment.bytes=1048576"],
    );
    for (shards, requests) in [(3, 20), (1, 90), (2, 40)] {
        broker.set_shards(shards);
        cut_power(&mut load, &mut broker, &disk, requests);
        load.assert_none_lost(&broker);
    }
    load.run(&broker, 1);
    assert_eq!(load.assert_clean_prefixes(&broker), load.records_sent());
}

#[test]
fn a_power_cut_without_flushes_keeps_what_a_clean_stop_stored_and_leaves_no_holes() {
    let disk = Disk::xfs();
    let mut broker = broker_on(&disk);
    let mut load = Load::new(&broker, 1, 50, &["segment.bytes=1048576"]);
    load.run(&broker, 10);
    broker.stop();
    disk.cut_power();
    disk.remount();
    broker.start();
    let stored = load.assert_clean_prefixes(&broker);
    assert_eq!(stored, load.records_sent());

    cut_power(&mut load, &mut broker, &disk, 60);
    assert!(load.assert_clean_prefixes(&broker) >= stored);
}

#[test]
fn a_power_cut_keeps_what_flush_messages_and_flush_ms_have_covered() {
    let disk = Disk::xfs();
    let mut broker = broker_on(&disk);
    let mut survivors = |name: &str, setting, pause_ms| {
        let topic = broker.client().create_topic(name, 1, &[setting]);
        broker
            .client()
            .append_in_batches(&topic, 0, &numbered(0..25, VALUE_BYTES), 1);
        std::thread::sleep(std::time::Duration::from_millis(pause_ms));
        disk.cut_power();
        broker.abandon();
        disk.remount();
        broker.start();
        assert_reads(&mut broker.client(), &topic, 0);
        broker.client().offset_at(&topic, 0, LATEST)
    };
    assert!(survivors("counted", "flush.messages=10", 0) >= 20);
    // A slow machine gets longer, but never the 30 seconds after which the kernel writes back by itself.
    let mut pauses = [200, 1000, 4000, 15_000].into_iter();
    assert!(pauses.any(|pause| survivors(&format!("timed{pause}"), "flush.ms=20", pause) == 25));
}
