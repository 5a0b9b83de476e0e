//! Full disks, failed disks and power cuts, on file systems of the tests' own.

mod failures;

use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::path::PathBuf;

use kafka_protocol::ResponseError::{KafkaStorageError, RequestTimedOut};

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

/// An idempotent producer of small and large batches, which sends each again until it is acknowledged.
struct Writer<'a> {
    topic: &'a Topic,
    id: i64,
    batches: usize,
    acknowledged: i64,
}

impl Writer<'_> {
    fn new<'a>(client: &mut Client, topic: &'a Topic) -> Writer<'a> {
        Writer {
            topic,
            id: client.producer_id(),
            batches: 0,
            acknowledged: 0,
        }
    }

    /// Gives the error code.
    fn write(&mut self, client: &mut Client) -> i16 {
        let offsets = self.acknowledged..self.acknowledged + [1, 2, 12][self.batches % 3];
        let batch =
            Batch::numbered(offsets.clone(), VALUE_BYTES).by(self.id, 0, offsets.start as i32);
        let answer = client.produce(self.topic, 0, &batch);
        if answer.error_code == 0 {
            assert_eq!(answer.base_offset, offsets.start);
            self.batches += 1;
            self.acknowledged = offsets.end;
        }
        answer.error_code
    }

    fn write_until_refused(&mut self, client: &mut Client) {
        let mut codes = (0..2000)
            .map(|_| self.write(client))
            .filter(|code| *code != 0);
        // A batch that was taken just as the disk filled may yet be stored, which this code says.
        let first = codes.next().filter(|code| *code != RequestTimedOut.code());
        assert_eq!(
            first.or_else(|| codes.next()),
            Some(KafkaStorageError.code())
        );
    }

    fn await_room(&mut self, client: &mut Client) {
        wait_until("writes to be taken again", || self.write(client) == 0);
    }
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

    let mut writer = Writer::new(&mut client, &topic);
    writer.write_until_refused(&mut client);
    let end = writer.acknowledged;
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
    writer.await_room(&mut client);
    broker.stop();
    broker.set(NO_RETENTION_CHECKS);
    broker.start();
    assert!(broker.client().offset_at(&topic, 0, EARLIEST) > 0);
    assert_reads(&mut broker.client(), &topic, writer.acknowledged);
}

#[test]
fn retention_frees_a_segment_whose_end_found_no_room() {
    let disk = Disk::ext4(48 * MIB);
    let mut broker = broker_on(&disk);
    broker.stop();
    broker.set("log.retention.check.interval.ms=4000");
    broker.start();
    let mut client = broker.client();
    let topic = client.create_topic("stuck", 1, &["retention.ms=1"]);
    let mut writer = Writer::new(&mut client, &topic);
    // The last batch is a small one, which stays in the journal.
    (0..121).for_each(|_| assert_eq!(writer.write(&mut client), 0));
    fill(&disk);
    wait_until("the segment to go", || {
        client.offset_at(&topic, 0, EARLIEST) == writer.acknowledged
    });
    writer.await_room(&mut client);
}

#[test]
fn a_disk_that_another_program_fills_loses_nothing() {
    let disk = Disk::ext4(48 * MIB);
    let mut broker = broker_on(&disk);
    let mut client = broker.client();
    let topic = client.create_topic("full", 1, &[]);
    let mut writer = Writer::new(&mut client, &topic);
    assert_eq!([(); 2].map(|()| writer.write(&mut client)), [0, 0]);

    let filler = fill(&disk);
    writer.write_until_refused(&mut client);
    assert_reads(&mut client, &topic, writer.acknowledged);
    fs::remove_file(filler).unwrap();
    writer.await_room(&mut client);

    let filler = fill(&disk);
    writer.write_until_refused(&mut client);
    broker.kill();
    fs::remove_file(filler).unwrap();
    broker.start();
    assert_reads(&mut broker.client(), &topic, writer.acknowledged);
    writer.await_room(&mut broker.client());
    assert_reads(&mut broker.client(), &topic, writer.acknowledged);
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

#[test]
fn compaction_that_lacks_room_leaves_the_reserve_alone_and_waits() {
    let disk = Disk::ext4(96 * MIB);
    let mut broker = broker_on(&disk);
    let settings = ["cleanup.policy=compact", "max.compaction.lag.ms=1"];
    let topic = broker.client().create_topic("tight", 1, &settings);
    let mut records = numbered(0..800, VALUE_BYTES);
    for record in &mut records {
        record.key = Some((record.offset % 799).to_string().into());
    }
    broker.set("log.cleaner.enable=false");
    broker.stop();
    broker.start();
    broker.client().topic(&topic.name);
    broker.client().append_in_batches(&topic, 0, &records, 10);
    broker.stop();
    // The segment would fit, but only with some of the reserve.
    let filler = File::options().write(true).open(fill(&disk)).unwrap();
    let len = filler.metadata().unwrap().len();
    filler.set_len(len - 22 * MIB as u64).unwrap();
    filler.sync_all().unwrap();
    broker.set("log.cleaner.enable=true");
    broker.set("log.cleaner.backoff.ms=20");
    broker.start();

    let mut client = broker.client();
    let other = client.create_topic("other", 1, &[]);
    let mut writer = Writer::new(&mut client, &other);
    let mut failures = || broker.process().stderr().matches("cannot compact").count();
    wait_until("a pass to run out of room", || failures() > 0);
    for _ in 0..10 {
        assert_eq!(writer.write(&mut client), 0);
        std::thread::sleep(std::time::Duration::from_millis(50));
    }
    assert_eq!(failures(), 1);

    filler.set_len(0).unwrap();
    filler.sync_all().unwrap();
    wait_until("compaction", || {
        let first = &Batch::split_all(&mut client.fetch(&topic, 0, 0).records.unwrap())[0];
        first.records()[0].offset == 1
    });
}
