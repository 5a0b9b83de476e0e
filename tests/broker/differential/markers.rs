//! The scripts for WriteTxnMarkers and DescribeProducers, and for reads that meet transactions.

use kafka_protocol::messages::{DescribeProducersRequest, FetchRequest, WriteTxnMarkersRequest};

use super::probe::Probe;
use crate::support::batch::{Batch, numbered};
use crate::support::markers::{CONTROL, describe_producers, write_markers};
use crate::support::requests::{self, LATEST, MAX_TIMESTAMP, Topic};
use crate::support::transactions::Transactor;

const TIMEOUT_MS: i32 = 600_000;

fn producers<const N: usize>(probe: &mut Probe, stems: [&str; N]) -> [Transactor; N] {
    stems.map(|stem| {
        let name = probe.name(stem);
        Transactor::start(&mut probe.client, &name, TIMEOUT_MS)
    })
}

/// Each broker has its own order of producers, and its own time for a marker.
fn describe(probe: &mut Probe, case: &str, topic: &Topic, time: i64) {
    let mut answer = probe.client.call(&describe_producers(&topic.name, &[0]));
    let producers = &mut answer.topics[0].partitions[0].active_producers;
    producers.sort_by_key(|producer| producer.producer_id);
    for producer in producers {
        producer.last_timestamp = (producer.last_timestamp == time).into();
    }
    probe.note::<DescribeProducersRequest>(case, 0, Ok(answer));
}

pub fn by_hand(probe: &mut Probe) {
    let topic = probe.topic("marked", 2, &[]);
    let [first, second] = producers(probe, ["marked-first", "marked-second"]);
    let time = Batch::numbered(0..1, 10).max_timestamp;
    for (producer, sequence) in [(&first, 0), (&second, 0), (&first, 1)] {
        probe.client.transact(producer, &topic, sequence);
    }
    let plain = Batch::numbered(0..1, 10).by(probe.client.producer_id(), 0, 0);
    probe.client.produce(&topic, 0, &plain);
    describe(probe, "open transactions", &topic, time);
    let outside = Batch::numbered(0..1, 10).by(first.id, first.epoch, 2);
    let outside = requests::produce(&topic, [(0, outside.encode())]);
    probe.ask("a plain batch inside a transaction", outside);

    let name = topic.name.as_str();
    let abort = |epoch, coordinator_epoch| {
        (first.at(epoch).marker(name, &[0], false)).with_coordinator_epoch(coordinator_epoch)
    };
    let version = probe.version::<WriteTxnMarkersRequest>();
    let bumped = |epoch| {
        let marker = second.at(epoch).marker(name, &[0], true);
        marker.with_transaction_version(if version >= 2 { 2 } else { 0 })
    };
    for (case, markers) in [
        ("abort", vec![abort(0, 3)]),
        ("repeated", vec![abort(0, 3)]),
        ("old coordinator", vec![abort(0, 2)]),
        ("next epoch", vec![abort(1, 3)]),
        ("old epoch", vec![abort(0, 3)]),
        ("epoch not raised", vec![bumped(0)]),
        ("epoch raised", vec![bumped(1)]),
        ("raised again", vec![bumped(1)]),
        ("two producers", vec![abort(1, 4), bumped(2)]),
        ("unknown topic", vec![first.marker("unknown", &[0], false)]),
        ("good and bad", vec![first.marker(name, &[1, 2, -1], true)]),
        ("no partitions", vec![first.marker(name, &[], false)]),
        ("nothing", vec![]),
    ] {
        probe.ask(case, write_markers(markers));
        describe(probe, &format!("after {case}"), &topic, time);
    }
    let ends = requests::list_offsets(&topic, [(0, LATEST), (1, LATEST)]);
    probe.ask("ends after markers", ends);

    let unused = probe.topic("unmarked", 1, &[]);
    for (case, name, partitions) in [
        ("no producers", unused.name.as_str(), &[0][..]),
        ("unknown partitions", &unused.name, &[1, -1, 0, 0]),
        ("no partitions", &unused.name, &[]),
        ("unknown topic", "unknown", &[0]),
        ("invalid topic", "a b", &[0]),
    ] {
        probe.ask(case, describe_producers(name, partitions));
    }
}

/// Batches carry each broker's own producer ids and times, so only the rest of them is compared.
fn fetch(probe: &mut Probe, case: &str, request: FetchRequest) {
    let version = probe.version::<FetchRequest>();
    let mut answer = probe.client.call_at(version, &request);
    let data = &mut answer.responses[0].partitions[0];
    let outline = |it: Batch| {
        let marker = (it.attributes & CONTROL != 0).then_some(&it.body[..]);
        let fields = (it.attributes, it.producer_epoch, it.base_sequence);
        format!("{} {fields:?} {marker:?}; ", it.base_offset)
    };
    let batches = Batch::split_all(&mut data.records.take().unwrap_or_default());
    data.records = Some(String::from_iter(batches.into_iter().map(outline)).into());
    // Kafka lists them as they ended.
    (data.aborted_transactions.iter_mut()).for_each(|list| list.sort_by_key(|it| it.first_offset));
    probe.note::<FetchRequest>(case, version, Ok(answer));
}

pub fn read_committed(probe: &mut Probe) {
    let topic = probe.topic("isolated", 1, &[]);
    let [early, late] = producers(probe, ["isolated-early", "isolated-late"]);
    let look = |probe: &mut Probe, stage: &str, offsets: &[i64]| {
        for level in 0..2 {
            for &offset in offsets {
                let request = requests::fetch(&topic, [(0, offset)]).with_isolation_level(level);
                fetch(
                    probe,
                    &format!("{stage}, level {level}, from {offset}"),
                    request,
                );
            }
            for timestamp in [LATEST, MAX_TIMESTAMP, 0] {
                let request = requests::list_offsets(&topic, [(0, timestamp)]);
                // A marker has the newest time.
                if timestamp != MAX_TIMESTAMP || stage == "open" {
                    let case = format!("{stage}, level {level}, time {timestamp}");
                    probe.ask(&case, request.with_isolation_level(level));
                }
            }
        }
    };
    probe.client.transact(&early, &topic, 0);
    probe.client.append(&topic, 0, &numbered(1..3, 10));
    probe.client.transact(&late, &topic, 0);
    probe.client.transact(&early, &topic, 1);
    look(probe, "open", &[0, 3, 5, 6]);
    probe.client.mark(&early, &topic, false);
    look(probe, "one aborted", &[0, 1, 3, 4]);
    probe.client.mark(&late, &topic, true);
    probe.client.transact(&early, &topic, 2);
    probe.client.mark(&early, &topic, false);
    look(probe, "all ended", &[0, 5, 6, 8, 9]);
}
