//! Compaction and DeleteRecords on real files. The simulator has the power cuts and the replicas.

use std::collections::BTreeMap;
use std::fs;
use std::ops::Range;

use kafka_protocol::ResponseError::OffsetOutOfRange;

use crate::support::batch::{Batch, Codec, Record, assert_same_records, numbered, records_of};
use crate::support::broker::Broker;
use crate::support::process::{run, tool};
use crate::support::requests::{self, EARLIEST, LATEST, MAX_TIMESTAMP, Topic};
use crate::support::{KIB, files, kafka, now_ms, wait_until};

const OFTEN: &str = "log.cleaner.backoff.ms=20";
/// Compacts whatever has been written, the active segment too.
const EAGER: [&str; 3] = [
    "cleanup.policy=compact",
    "segment.bytes=1048576",
    "max.compaction.lag.ms=1",
];

/// One in seven is a tombstone.
fn keyed(offsets: Range<i64>, keys: u32, value_bytes: usize) -> Vec<Record> {
    let mut rng = fastrand::Rng::with_seed(offsets.start as u64);
    let mut records = numbered(offsets, value_bytes);
    for record in &mut records {
        record.key = Some(format!("key {}", rng.u32(..keys)).into());
        record.value.take_if(|_| rng.u8(..7) == 0);
    }
    records
}

fn latest(records: &[Record]) -> Vec<Record> {
    let by_key: BTreeMap<_, _> = records.iter().map(|record| (&record.key, record)).collect();
    let mut latest: Vec<_> = by_key.into_values().cloned().collect();
    latest.sort_by_key(|record| record.offset);
    latest
}

/// With no check that the batches follow each other.
fn batches(broker: &Broker, topic: &Topic) -> Vec<Batch> {
    let (mut client, mut batches) = (broker.client(), Vec::<Batch>::new());
    client.topic(&topic.name);
    loop {
        let offset = batches.last().map_or(0, Batch::next_offset);
        let data = client.fetch(topic, 0, offset);
        assert_eq!(data.error_code, 0);
        if offset == data.high_watermark {
            return batches;
        }
        let before = batches.len();
        batches.extend(Batch::split_all(&mut data.records.unwrap()));
        assert!(batches[before].next_offset() > offset);
    }
}

fn await_records(broker: &Broker, topic: &Topic, expected: &[Record]) {
    let read = || records_of(&batches(broker, topic));
    wait_until("compaction", || read().len() <= expected.len());
    assert_same_records(&read(), expected, "compacted");
}

fn staged_files(broker: &Broker, topic: &Topic) -> usize {
    files::with_extension(&broker.partition_dir(&topic.name, 0), "cleaned").len()
}

#[test]
fn every_reader_finds_the_latest_values_across_the_gaps() {
    // Far too small for the keys, so it takes several passes.
    let small_map = "log.cleaner.dedupe.buffer.size=4096";
    let mut broker = Broker::new(1).with(&["log.cleaner.enable=false"]).started();
    let topic = broker.client().create_topic("compacted", 1, &EAGER);
    let (mut client, records) = (broker.client(), keyed(0..4000, 500, 2 * KIB));
    let producer = client.producer_id();
    let sent = records.chunks(8).enumerate().map(|(index, records)| {
        let batch = Batch::of(records).by(producer, 0, records[0].offset as i32);
        batch.compressed(Codec::ALL[(index % 10).saturating_sub(5)])
    });
    let sent: Vec<_> = sent.collect();
    for batch in &sent {
        assert_eq!(client.produce(&topic, 0, batch).error_code, 0);
    }
    broker.stop();
    let originals = broker.segments(&topic.name, 0).into_iter();
    let originals: Vec<_> = originals.map(|it| (fs::read(&it).unwrap(), it)).collect();
    assert!(originals.len() > 3);
    for setting in ["log.cleaner.enable=true", OFTEN, small_map] {
        broker.set(setting);
    }
    broker.start();
    let expected = latest(&records);
    await_records(&broker, &topic, &expected);
    // Another round merges what is left of the last segments.
    let more = [&records[..], &keyed(4000..4001, 1, 10)].concat();
    broker.client().append(&topic, 0, &more[4000..]);
    let expected = latest(&more);
    await_records(&broker, &topic, &expected);

    let read = run(tool("kcat")
        .args(["-b", &broker.address().to_string()])
        .args(["-C", "-e", "-q", "-t", &topic.name, "-f", "%o\n"]));
    let offsets = read.lines().map(|line| line.parse::<i64>().unwrap());
    assert!(offsets.eq(expected.iter().map(|record| record.offset)));

    broker.stop();
    let dir = broker.partition_dir(&topic.name, 0);
    assert!(broker.segments(&topic.name, 0).len() <= 3);
    assert_eq!(
        kafka::dump_log_segments(std::slice::from_ref(&dir)),
        expected.len()
    );

    let indexes = files::with_extension(&dir, "index");
    for lost in [Vec::new(), indexes, vec![dir.join("checkpoint")]] {
        lost.iter().for_each(|file| fs::remove_file(file).unwrap());
        // As after a crash before the merged segments were removed.
        for (bytes, path) in originals.iter().filter(|(_, path)| !path.exists()) {
            fs::write(path, bytes).unwrap();
        }
        broker.start();
        await_records(&broker, &topic, &expected);
        let mut client = broker.client();
        for probe in more.iter().step_by(97) {
            let next = expected.iter().find(|it| it.timestamp >= probe.timestamp);
            assert_eq!(
                client.offset_at(&topic, 0, probe.timestamp),
                next.unwrap().offset
            );
            let found =
                Batch::split_all(&mut client.fetch(&topic, 0, probe.offset).records.unwrap());
            let next = expected
                .iter()
                .find(|it| it.offset >= probe.offset)
                .unwrap();
            assert!(found[0].next_offset() > probe.offset && found[0].base_offset <= next.offset);
        }
        let retried = client.produce(&topic, 0, &sent[sent.len() - 5]);
        assert_eq!((retried.error_code, retried.base_offset), (0, 3960));
        broker.stop();
    }
}

#[test]
fn a_kill_during_compaction_loses_no_latest_value() {
    let mut broker = Broker::new(1).with(&[OFTEN]).started();
    let topic = broker.client().create_topic("killed", 1, &EAGER);
    let (mut records, mut interrupted) = (Vec::new(), 0);
    while interrupted < 3 {
        assert!(records.len() < 100_000, "no kill came during a compaction");
        let end = records.len() as i64;
        let more = keyed(end..end + 1000, 2000, KIB);
        broker.client().append_in_batches(&topic, 0, &more, 200);
        records.extend(more);
        (0..20_000).find(|_| staged_files(&broker, &topic) > 0);
        broker.kill();
        interrupted += usize::from(staged_files(&broker, &topic) > 0);
        broker.start();
        let found = records_of(&batches(&broker, &topic));
        assert_same_records(&latest(&found), &latest(&records), "after a kill");
    }
    await_records(&broker, &topic, &latest(&records));
    broker.stop();
    assert_eq!(staged_files(&broker, &topic), 0);
}

#[test]
fn the_settings_decide_what_goes_and_when() {
    let broker = Broker::new(1).with(&[OFTEN]).started();
    let (mut client, mut records) = (broker.client(), keyed(0..300, 40, 10 * KIB));
    let now = now_ms();
    records.iter_mut().for_each(|record| record.timestamp = now);
    let mut filled = |name, settings: &[&str]| {
        let topic = client.create_topic(name, 1, &[&EAGER[..2], settings].concat());
        client.append_in_batches(&topic, 0, &records, 10);
        topic
    };
    let young = filled("young", &["min.compaction.lag.ms=3600000"]);
    let choosy = filled("choosy", &["min.cleanable.dirty.ratio=1"]);
    let kept = filled("kept", &[EAGER[2], "retention.ms=1"]);
    let purged = filled("purged", &[EAGER[2], "delete.retention.ms=100"]);

    let mut expected = latest(&records);
    await_records(&broker, &kept, &expected);
    assert!(expected.extract_if(.., |it| it.value.is_none()).count() > 0);
    await_records(&broker, &purged, &expected);
    await_records(&broker, &kept, &latest(&records));
    await_records(&broker, &young, &records);
    await_records(&broker, &choosy, &records);
}

#[test]
fn a_damaged_batch_stops_compaction_and_replaces_nothing() {
    let mut broker = Broker::new(1).with(&["log.cleaner.enable=false"]).started();
    let topic = broker.client().create_topic("damaged", 1, &EAGER);
    let records = keyed(0..300, 40, 10 * KIB);
    broker.client().append_in_batches(&topic, 0, &records, 10);
    broker.stop();
    let segments = broker.segments(&topic.name, 0);
    let mut bytes = fs::read(&segments[1]).unwrap();
    *bytes.last_mut().unwrap() ^= 1;
    fs::write(&segments[1], bytes).unwrap();
    let contents = || Vec::from_iter(segments.iter().map(|path| fs::read(path).unwrap()));
    let before = contents();

    broker.set("log.cleaner.enable=true");
    broker.set(OFTEN);
    broker.start();
    wait_until("the error", || {
        broker.process().stderr().contains("fails its checksum")
    });
    broker.client().append(&topic, 0, &keyed(300..301, 1, 10));
    assert!(contents()[..2] == before[..2]);
}

#[test]
fn the_offsets_topic_keeps_only_the_last_commit() {
    let settings = [
        OFTEN,
        "offsets.topic.num.partitions=1",
        "log.cleaner.max.compaction.lag.ms=1",
    ];
    let mut broker = Broker::new(1).with(&settings).started();
    let mut client = broker.client();
    let topic = client.create_topic("read", 1, &[]);
    client.await_coordinator("group");
    (0..=300).for_each(|offset| client.commit("group", &topic, 0, offset));
    let offsets = client.topic("__consumer_offsets");
    wait_until("compaction", || {
        records_of(&batches(&broker, &offsets)).len() <= 2
    });
    broker.kill();
    broker.start();
    broker.client().await_coordinator("group");
    assert_eq!(broker.client().committed("group", &topic, 0), 300);
}

#[test]
fn deleted_records_stay_deleted_and_free_their_segments() {
    let mut broker = Broker::new(2).started();
    let topic = broker.client().create_topic("trimmed", 1, &[EAGER[1]]);
    let mut records = numbered(0..350, 10 * KIB);
    records[203].timestamp += 9000;
    records[208].timestamp += 8000;
    records[225].timestamp += 6000;
    broker.client().append_in_batches(&topic, 0, &records, 10);
    let delete = |broker: &Broker, offset| {
        let request = requests::delete_records(&topic.name, &[(0, offset)]);
        let answer = &broker.client().call(&request).topics[0].partitions[0];
        (answer.error_code, answer.low_watermark)
    };
    let first_segment = |broker: &Broker| files::base_offset(&broker.segments(&topic.name, 0)[0]);

    assert_eq!(delete(&broker, 205), (0, 205));
    wait_until("the segments to go", || first_segment(&broker) == 200);
    for _ in 0..2 {
        let mut client = broker.client();
        client.topic(&topic.name);
        let offsets = [EARLIEST, 0, MAX_TIMESTAMP].map(|at| client.offset_at(&topic, 0, at));
        assert_eq!(offsets, [205, 205, 208]);
        assert_eq!(
            client.fetch(&topic, 0, 204).error_code,
            OffsetOutOfRange.code()
        );
        assert_eq!(client.fetch(&topic, 0, 205).log_start_offset, 205);
        broker.kill();
        broker.start();
    }
    broker.client().topic(&topic.name);
    assert_eq!(delete(&broker, 209), (0, 209));
    assert_eq!(broker.client().offset_at(&topic, 0, MAX_TIMESTAMP), 225);
    assert_eq!(delete(&broker, LATEST), (0, 350));
    wait_until("the segments to go", || first_segment(&broker) == 350);
    broker.client().append(&topic, 0, &numbered(350..351, 10));
}
