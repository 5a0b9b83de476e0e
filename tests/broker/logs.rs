//! Rolling, retention, lookups by time, and the cache of open files.

use std::fs;

use kafka_protocol::ResponseError::OffsetOutOfRange;

use crate::support::batch::{Batch, Codec, Record, assert_same_records, numbered};
use crate::support::broker::Broker;
use crate::support::client::Client;
use crate::support::requests::{self, EARLIEST, LATEST, MAX_TIMESTAMP, Topic};
use crate::support::{KIB, MIB, START_MS, files, wait_until};

const SMALL_SEGMENTS: &str = "segment.bytes=1048576";
const CHECK_OFTEN: &str = "log.retention.check.interval.ms=50";
const DAY_MS: i64 = 86_400_000;

fn base_offsets(broker: &Broker, topic: &Topic) -> Vec<i64> {
    broker
        .segments(&topic.name, 0)
        .iter()
        .map(|segment| files::base_offset(segment))
        .collect()
}

fn aged(mut records: Vec<Record>, days: i64) -> Vec<Record> {
    records
        .iter_mut()
        .for_each(|record| record.timestamp -= days * DAY_MS);
    records
}

#[test]
fn segments_roll_by_size_and_hold_the_batches_as_they_were_sent() {
    let mut broker = Broker::new(1).started();
    let topic = broker.client().create_topic("rolled", 1, &[SMALL_SEGMENTS]);
    let records = numbered(0..350, 10 * KIB);
    broker.client().append_in_batches(&topic, 0, &records, 10);
    broker.stop();

    assert_eq!(base_offsets(&broker, &topic), [0, 100, 200, 300]);
    for (segment, records) in broker.segments("rolled", 0).iter().zip(records.chunks(100)) {
        let stored = |batch: &[Record]| {
            Batch {
                base_offset: batch[0].offset,
                leader_epoch: 0,
                ..Batch::of(batch)
            }
            .encode()
        };
        let expected: Vec<_> = records.chunks(10).map(stored).collect();
        assert!(
            fs::read(segment).unwrap() == expected.concat(),
            "{} has other bytes",
            segment.display()
        );
    }
}

#[test]
fn segments_roll_by_the_age_of_their_first_record() {
    let mut broker = Broker::new(1).started();
    let topic =
        broker
            .client()
            .create_topic("rolled", 1, &[&format!("segment.ms={}", DAY_MS * 3 / 2)]);
    for (offset, days) in (0..).zip([5, 4, 3, 3, 2, 0]) {
        broker
            .client()
            .append(&topic, 0, &aged(numbered(offset..offset + 1, 10), days));
    }
    broker.stop();
    assert_eq!(base_offsets(&broker, &topic), [0, 2, 5]);
}

/// Waits for retention to reach `start`, and checks what is left, also after a crash.
fn assert_retains(broker: &mut Broker, topic: &Topic, start: i64, records: &[Record]) {
    wait_until("retention", || {
        broker.client().offset_at(topic, 0, EARLIEST) >= start
    });
    wait_until("the files to go", || {
        base_offsets(broker, topic).first() == Some(&start)
    });
    for _ in 0..2 {
        let mut client = broker.client();
        client.topic(&topic.name);
        assert_eq!(
            [EARLIEST, LATEST].map(|which| client.offset_at(topic, 0, which)),
            [start, records.len() as i64]
        );
        assert_eq!(
            client.fetch(topic, 0, start - 1).error_code,
            OffsetOutOfRange.code()
        );
        assert_eq!(client.fetch(topic, 0, start).log_start_offset, start);
        assert_same_records(
            &client.records(topic, 0),
            &records[start as usize..],
            "retained",
        );
        broker.kill();
        broker.start();
    }
}

#[test]
fn retention_by_size_keeps_at_least_the_limit() {
    let mut broker = Broker::new(2).with(&[CHECK_OFTEN]).started();
    let topic = broker.client().create_topic(
        "sized",
        1,
        &[SMALL_SEGMENTS, &format!("retention.bytes={}", 2 * MIB)],
    );
    let records = numbered(0..550, 10 * KIB);
    broker.client().append_in_batches(&topic, 0, &records, 10);
    assert_retains(&mut broker, &topic, 300, &records);
}

#[test]
fn retention_by_time_stops_at_the_first_segment_with_a_recent_record() {
    let mut broker = Broker::new(2).started();
    let topic = broker.client().create_topic(
        "timed",
        1,
        &[SMALL_SEGMENTS, &format!("retention.ms={DAY_MS}")],
    );
    let mut records = aged(numbered(0..450, 10 * KIB), 2);
    records[250].timestamp = *START_MS;
    broker.client().append_in_batches(&topic, 0, &records, 10);
    broker.kill();
    broker.set(CHECK_OFTEN);
    broker.start();
    assert_retains(&mut broker, &topic, 200, &records);
}

#[test]
fn a_log_that_expires_whole_keeps_its_end_offset() {
    let mut broker = Broker::new(1).with(&[CHECK_OFTEN]).started();
    let topic = broker
        .client()
        .create_topic("expired", 1, &[&format!("retention.ms={DAY_MS}")]);
    let records = aged(numbered(0..5, 10), 2);
    broker.client().append(&topic, 0, &records);
    assert_retains(&mut broker, &topic, 5, &records);
    broker.client().topic("expired");
    let answer = broker
        .client()
        .produce(&topic, 0, &Batch::numbered(5..6, 10));
    assert_eq!((answer.base_offset, answer.log_start_offset), (5, 5));
}

#[test]
fn a_time_lookup_finds_the_first_record_at_or_after_the_time() {
    let mut broker = Broker::new(2).started();
    let topic = broker
        .client()
        .create_topic("searched", 1, &[SMALL_SEGMENTS]);
    let mut random = fastrand::Rng::with_seed(3);
    let mut records = numbered(0..3000, KIB);
    // Rising on the whole, with repeats and steps back.
    records
        .iter_mut()
        .for_each(|record| record.timestamp += record.offset * 2 + random.i64(-60..60));
    for (batch, codec) in records.chunks(12).zip(Codec::ALL.into_iter().cycle()) {
        assert_eq!(
            broker
                .client()
                .produce(&topic, 0, &Batch::of(batch).compressed(codec))
                .error_code,
            0
        );
    }
    let newest = records.iter().map(|record| record.timestamp).max().unwrap();
    let assert_finds = |client: &mut Client, asked, time| {
        let found = client
            .call(&requests::list_offsets(&topic, [(0, asked)]))
            .topics
            .remove(0)
            .partitions
            .remove(0);
        let first = records.iter().find(|record| record.timestamp >= time);
        let (offset, timestamp) =
            first.map_or((-1, -1), |record| (record.offset, record.timestamp));
        assert_eq!(
            (found.error_code, found.offset, found.timestamp),
            (0, offset, timestamp),
            "at {asked}"
        );
    };
    for restart in [Broker::kill, Broker::stop, Broker::kill] {
        let mut client = broker.client();
        client.topic("searched");
        for time in (0..100)
            .map(|_| random.i64(*START_MS - 100..newest))
            .chain([0, newest, newest + 1])
        {
            assert_finds(&mut client, time, time);
        }
        assert_finds(&mut client, MAX_TIMESTAMP, newest);
        restart(&mut broker);
        broker.start();
    }
}

#[test]
fn more_partitions_than_file_descriptors_are_served() {
    let mut broker = Broker::new(2);
    broker.set_limit("--nofile=400");
    broker.start();
    let topic = broker.client().create_topic("wide", 500, &[]);
    for offset in 0..2 {
        let mut client = broker.client();
        (0..500).for_each(|partition| {
            client.append(&topic, partition, &numbered(offset..offset + 1, KIB))
        });
        broker.stop();
        broker.start();
        let answer = broker.client().call(&requests::fetch(
            &topic,
            (0..500).map(|partition| (partition, 0)),
        ));
        // A broker may leave some for the next fetch, but must not fail them.
        assert!(
            answer.responses[0]
                .partitions
                .iter()
                .all(|data| data.error_code == 0)
        );
        let mut client = broker.client();
        (0..500).for_each(|partition| {
            assert_same_records(
                &client.records(&topic, partition),
                &numbered(0..offset + 1, KIB),
                "wide",
            )
        });
    }
}
