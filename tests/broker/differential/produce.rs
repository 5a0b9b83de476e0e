//! Scripts for Produce and InitProducerId.

mod topic_settings;

use bytes::BufMut;
use kafka_protocol::messages::*;

use super::probe::Probe;
use crate::support::bad_batches::bad_batches;
use crate::support::batch::{Batch, Codec, Record, numbered, xerial_snappy};
use crate::support::requests::{self, Topic, text};
use crate::support::wait_until;

/// These versions are advertised, because old librdkafka looks for them, and are not served.
pub fn retired_version(probe: &mut Probe) {
    let mut body = Vec::new();
    body.put_i16(1);
    body.put_i32(1000);
    body.put_i32(0);
    probe.ask_with_body::<ProduceRequest>("retired version", probe.step(), &body);
}

pub fn produce(probe: &mut Probe) {
    let topic = probe.topic("produced", 4, &["max.message.bytes=20000"]);
    good_batches(probe, &topic);
    // Kafka takes two of these, so they have a partition that is not compared.
    let overtaking = Batch::numbered(0..1, 10).by(900, 0, 4).encode();
    probe.ask(
        "first sequence above 0 in a new log",
        requests::produce(&topic, [(3, overtaking)]),
    );
    for (case, bytes) in bad_batches() {
        probe.ask(&case, requests::produce(&topic, [(3, bytes)]));
    }
    addressing(probe, &topic);
    idempotence(probe, &topic);
    // Each of these makes topics, which takes Kafka a while.
    if [6, 8, 13].contains(&probe.step()) {
        topic_settings::keys(probe);
        topic_settings::append_time(probe);
        topic_settings::compression(probe);
    }
    // What was stored has to be the same too, byte for byte.
    let stored = probe
        .client
        .try_call(&requests::fetch(&topic, [(0, 0), (1, 0), (2, 0)]));
    probe.note::<FetchRequest>("what Produce stored", 18, stored);
}

fn good_batches(probe: &mut Probe, topic: &Topic) {
    let good = || Batch::numbered(0..3, 40);
    let mut send =
        |case: &str, batch: Batch| probe.ask(case, requests::produce(topic, [(0, batch.encode())]));
    for codec in Codec::ALL {
        send(&codec.name(), good().compressed(codec));
    }
    send(
        "log append time",
        Batch {
            attributes: 0x08,
            ..good()
        },
    );
    send(
        "snappy in blocks",
        good().with_body(Codec::Snappy, xerial_snappy(&good().body)),
    );
    send(
        "a leader epoch",
        Batch {
            leader_epoch: 7,
            ..good()
        },
    );
    send(
        "no max timestamp",
        Batch {
            max_timestamp: -1,
            ..good()
        },
    );
    send(
        "no max timestamp, compressed",
        Batch {
            max_timestamp: -1,
            ..good().compressed(Codec::Gzip)
        },
    );
    send(
        "no timestamp",
        Batch::of(&[Record {
            timestamp: -1,
            ..Record::default()
        }]),
    );
    send(
        "over the topic's size limit",
        Batch::of(&numbered(0..1, 20_000)),
    );
}

fn addressing(probe: &mut Probe, topic: &Topic) {
    let batch = || Batch::numbered(0..1, 10).encode();
    let plain = || requests::produce(topic, [(1, batch())]);
    probe.ask("acks 1", plain().with_acks(1));
    probe.ask("acks 2", plain().with_acks(2));
    probe.ask("no topics", plain().with_topic_data(Vec::new()));
    probe.ask("no partitions", requests::produce(topic, []));
    probe.ask(
        "unknown topic",
        requests::produce(&Topic::absent("unknown"), [(0, batch())]),
    );
    probe.ask(
        "bad topic name",
        requests::produce(&Topic::absent("a/b"), [(0, batch())]),
    );
    probe.ask(
        "known and unknown partitions",
        requests::produce(topic, [(4, batch()), (1, batch()), (-1, batch())]),
    );
    probe.ask(
        "good and bad batches",
        requests::produce(
            topic,
            [
                (
                    0,
                    Batch {
                        count: 9,
                        ..Batch::numbered(0..1, 1)
                    }
                    .encode(),
                ),
                (1, batch()),
            ],
        ),
    );
    let internal = probe.client.topic("__consumer_offsets");
    probe.ask(
        "internal topic",
        requests::produce(&internal, [(0, batch())]),
    );

    let strict = probe.topic(
        "strict",
        1,
        &[
            "min.insync.replicas=2",
            "message.timestamp.before.max.ms=1000",
        ],
    );
    let recent = Batch::of(&[Record {
        timestamp: crate::support::now_ms() + 1_800_000,
        ..Record::default()
    }]);
    probe.ask(
        "more replicas required than there are",
        requests::produce(&strict, [(0, recent.encode())]),
    );
    probe.ask(
        "timestamp too old",
        requests::produce(&strict, [(0, batch())]).with_acks(1),
    );
}

fn idempotence(probe: &mut Probe, topic: &Topic) {
    let mut send = |case: &str, producer, epoch, sequence, count| {
        let batch = Batch::numbered(0..count, 10).by(producer, epoch, sequence);
        probe.ask(case, requests::produce(topic, [(2, batch.encode())]));
    };
    send("first sequence", 1000, 0, 0, 2);
    send("next sequence", 1000, 0, 2, 2);
    send("retry of the last batch", 1000, 0, 2, 2);
    send("retry of an earlier batch", 1000, 0, 0, 2);
    send("retry of another length", 1000, 0, 2, 1);
    send("sequence gap", 1000, 0, 9, 1);
    for sequence in 4..9 {
        send(&format!("sequence {sequence}"), 1000, 0, sequence, 1);
    }
    send("retry from five batches back", 1000, 0, 4, 1);
    send("retry from six batches back", 1000, 0, 2, 2);
    send("new epoch, old sequence", 1000, 1, 9, 1);
    send("new epoch", 1000, 1, 0, 1);
    send("old epoch", 1000, 0, 9, 1);
    send("unknown producer in mid-sequence", 1001, 3, i32::MAX - 1, 2);
    send("sequence wraps", 1001, 3, 0, 1);
    send("producer without a sequence", 1002, 0, -1, 1);
}

pub fn init_producer_id(probe: &mut Probe) {
    let plain = requests::init_producer_id;
    // Kafka asks its controller for a block of ids first.
    wait_until("producer ids", || {
        probe.client.call(&plain()).error_code == 0
    });
    let first = probe.ask("first", plain());
    probe.ask("second", plain());
    probe.ask("no timeout", plain().with_transaction_timeout_ms(-1));
    probe.ask(
        "renewing",
        plain()
            .with_producer_id(first.producer_id)
            .with_producer_epoch(0),
    );
    probe.ask(
        "id without epoch",
        plain().with_producer_id(first.producer_id),
    );
    probe.ask("epoch without id", plain().with_producer_epoch(0));
    probe.ask(
        "empty transactional id",
        plain().with_transactional_id(Some(text(""))),
    );
    probe.ask(
        "transactional id",
        plain().with_transactional_id(Some(text("transaction"))),
    );
}
