//! Produce to topics whose settings refuse or change batches.

use std::thread::sleep;
use std::time::Duration;

use kafka_protocol::messages::*;

use super::Probe;
use crate::support::batch::{Batch, Codec, Record, numbered};
use crate::support::client::batches_in;
use crate::support::now_ms;
use crate::support::requests::{self, MAX_TIMESTAMP, Topic};

const FAR_FUTURE: i64 = 1 << 60;

fn send(probe: &mut Probe, case: &str, topic: &Topic, batch: &Batch) {
    probe.ask(case, requests::produce(topic, [(0, batch.encode())]));
}

/// Notes what a partition holds, apart from how its records were compressed.
fn note_stored(probe: &mut Probe, case: &str, topic: &Topic, time: impl Fn(i64) -> i64) {
    let mut answer = probe.client.call(&requests::fetch(topic, [(0, 0)]));
    let data = &mut answer.responses[0].partitions[0];
    let digest = |batch: Batch| {
        let records = format!("{:?}", batch.records());
        let plain = Batch {
            max_timestamp: time(batch.max_timestamp),
            body: Default::default(),
            ..batch
        };
        format!("{plain:?} {:x}", crc32c::crc32c(records.as_bytes()))
    };
    let digests: String = batches_in(data).into_iter().map(digest).collect();
    data.records = Some(digests.into());
    probe.note::<FetchRequest>(case, 18, Ok(answer));
}

pub fn keys(probe: &mut Probe) {
    let topic = probe.topic("keyed", 1, &["cleanup.policy=compact,delete"]);
    let bent = |bend: fn(&mut [Record])| {
        let mut records = numbered(0..3, 10);
        bend(&mut records);
        Batch::of(&records)
    };
    let keyless = bent(|records| (records[0].key, records[2].key) = (None, None));
    let also_late = bent(|records| (records[0].key, records[1].timestamp) = (None, FAR_FUTURE));
    let both_in_one = bent(|records| (records[1].key, records[1].timestamp) = (None, FAR_FUTURE));
    for (case, batch) in [
        ("keyless", keyless.clone()),
        ("keyless, compressed", keyless.compressed(Codec::Lz4)),
        ("keyless, and another late", also_late),
        ("keyless and late", both_in_one),
        ("empty key", bent(|it| it[0].key = Some(Default::default()))),
        ("tombstone", bent(|it| it[0].value = None)),
    ] {
        send(probe, case, &topic, &batch);
    }
    note_stored(probe, "what a compacted topic took", &topic, |time| time);
}

pub fn append_time(probe: &mut Probe) {
    let settings = [
        "message.timestamp.type=LogAppendTime",
        "message.timestamp.before.max.ms=1",
    ];
    let topic = probe.topic("dated", 1, &settings);
    let good = || Batch::numbered(0..3, 10);
    let at = |timestamp| {
        Batch::of(&[Record {
            timestamp,
            ..Record::default()
        }])
    };
    let claiming = Batch {
        attributes: 0x08,
        ..good()
    };
    // Each broker reads its own clock, so a time is noted as the number of the request it fell in.
    let mut spans = Vec::new();
    let number = |spans: &[(i64, i64)], time: i64| {
        let is_during = |span: &(i64, i64)| (span.0..=span.1).contains(&time);
        spans.iter().position(is_during).map_or(time, |n| n as i64)
    };
    let version = probe.version::<ProduceRequest>();
    for (case, batch) in [
        ("dated", good()),
        ("dated, idempotent", good().by(77, 0, 0)),
        ("dated, from the future", at(FAR_FUTURE)),
        ("dated, with no time", at(-1)),
        ("dated by the client", claiming),
        ("dated, the next", good().by(77, 0, 3)),
        ("dated, retried", good().by(77, 0, 0)),
        ("dated, compressed", good().compressed(Codec::Gzip)),
    ] {
        sleep(Duration::from_millis(2));
        let (request, began) = (requests::produce(&topic, [(0, batch.encode())]), now_ms());
        let mut answer = probe.client.call_at(version, &request);
        spans.push((began, now_ms()));
        let time = &mut answer.responses[0].partition_responses[0].log_append_time_ms;
        *time = number(&spans, *time);
        probe.note::<ProduceRequest>(case, version, Ok(answer));
    }
    note_stored(probe, "what was dated", &topic, |time| number(&spans, time));
    for (case, timestamp) in [
        ("the first append time", 0),
        ("the second append time", spans[1].0),
        ("a refused batch's time", spans[4].0),
        ("a time that only a client gave", FAR_FUTURE),
        ("the last append time", MAX_TIMESTAMP),
    ] {
        let request = requests::list_offsets(&topic, [(0, timestamp)]);
        let mut answer = probe.client.call(&request);
        let time = &mut answer.topics[0].partitions[0].timestamp;
        *time = number(&spans, *time);
        probe.note::<ListOffsetsRequest>(case, 11, Ok(answer));
    }
}

pub fn compression(probe: &mut Probe) {
    let mut zeros = numbered(0..1, 0);
    zeros[0].value = Some(vec![0; 30_000].into());
    let zeros = Batch::of(&zeros).compressed(Codec::Gzip);
    for (name, level) in [
        ("uncompressed", "compression.gzip.level=9"),
        ("gzip", "compression.gzip.level=1"),
        ("snappy", "compression.zstd.level=22"),
        ("lz4", "compression.lz4.level=12"),
        ("zstd", "compression.zstd.level=-5"),
    ] {
        let codec = format!("compression.type={name}");
        let topic = probe.topic(name, 1, &[&codec, level, "max.message.bytes=20000"]);
        for (codec, producer) in Codec::ALL.into_iter().zip(100..) {
            let batch = Batch::numbered(0..3, 40).compressed(codec);
            let case = format!("{} to {name}", codec.name());
            send(probe, &case, &topic, &batch.by(producer, 2, 0));
        }
        send(probe, &format!("zeros to {name}"), &topic, &zeros);
        note_stored(probe, &format!("stored as {name}"), &topic, |time| time);
    }
    let level_0 = requests::creatable(&probe.name("level"), 1, &["compression.gzip.level=0"]);
    probe.ask("gzip level 0", requests::create_topics(vec![level_0]));
}
