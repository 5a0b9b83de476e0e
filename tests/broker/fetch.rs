//! Long polls, byte limits and sessions, over partitions of several shards.
//!
//! Polls wait far longer than a test would, so an answer at all shows that the broker woke it.

use kafka_protocol::ResponseError::FetchSessionIdNotFound;
use kafka_protocol::messages::*;

use crate::support::batch::{Batch, Record, assert_same_records, numbered, records_of};
use crate::support::broker::Broker;
use crate::support::client::{Client, batches_in};
use crate::support::requests::{self, Topic};
use crate::support::{KIB, MIB, files, wait_until};

const PARTITIONS: i32 = 6;

fn start() -> (Broker, Client, Topic) {
    let broker = Broker::new(3).started();
    let mut client = broker.client();
    let topic = client.create_topic("fetched", PARTITIONS, &["segment.bytes=1048576"]);
    (broker, client, topic)
}

fn poll(
    topic: &Topic,
    from: impl IntoIterator<Item = (i32, i64)>,
    min_bytes: usize,
) -> FetchRequest {
    requests::fetch(topic, from)
        .with_min_bytes(min_bytes as i32)
        .with_max_wait_ms(i32::MAX)
}

fn all_from(offset: i64) -> impl Iterator<Item = (i32, i64)> {
    (0..PARTITIONS).map(move |partition| (partition, offset))
}

/// The partitions that have whole batches in an answer, with their records.
fn delivered(answer: &FetchResponse) -> Vec<(i32, Vec<Record>)> {
    assert_eq!(answer.error_code, 0);
    let partitions = answer.responses.iter().flat_map(|topic| &topic.partitions);
    let records = partitions.map(|data| {
        let records = records_of(&batches_in(data));
        assert_eq!(data.error_code, 0);
        assert!(
            records
                .iter()
                .all(|record| record.offset < data.high_watermark)
        );
        (data.partition_index, records)
    });
    records.filter(|(_, records)| !records.is_empty()).collect()
}

#[test]
fn a_poll_is_woken_by_any_of_its_partitions() {
    let (broker, mut producer, topic) = start();
    let mut consumers = [(); 3].map(|()| broker.client());
    for partition in 0..PARTITIONS {
        let request = poll(
            &topic,
            (0..PARTITIONS).map(|other| (other, i64::from(other < partition))),
            1,
        );
        consumers
            .iter_mut()
            .for_each(|consumer| consumer.send(&request));
        consumers[0].assert_silent();
        producer.append(&topic, partition, &numbered(0..1, 10));
        for consumer in &mut consumers {
            assert_eq!(
                delivered(&consumer.receive::<FetchRequest>()),
                [(partition, numbered(0..1, 10))]
            );
        }
    }
}

#[test]
fn no_wake_up_is_lost_when_the_poll_and_the_record_race() {
    let (broker, mut producer, topic) = start();
    let mut consumer = broker.client();
    for offset in 0..150 {
        for partition in 0..3 {
            consumer.send(&poll(&topic, [(partition, offset), (partition + 3, 0)], 1));
            producer.append(&topic, partition, &numbered(offset..offset + 1, 10));
            assert_eq!(delivered(&consumer.receive::<FetchRequest>()).len(), 1);
        }
    }
}

#[test]
fn a_poll_waits_until_its_partitions_together_have_min_bytes() {
    let (broker, mut producer, topic) = start();
    let mut consumer = broker.client();
    let records = numbered(0..1, KIB);
    producer.append(&topic, 0, &records);
    consumer.send(&poll(&topic, all_from(0), 4 * KIB));
    for partition in 1..4 {
        consumer.assert_silent();
        producer.append(&topic, partition, &records);
    }
    let expected: Vec<_> = (0..4)
        .map(|partition| (partition, records.clone()))
        .collect();
    assert_eq!(delivered(&consumer.receive::<FetchRequest>()), expected);
}

#[test]
fn a_poll_that_runs_out_gives_what_there_is_and_holds_later_answers_back() {
    let (_broker, mut client, topic) = start();
    client.append(&topic, 4, &numbered(0..1, 10));
    client.send(&poll(&topic, all_from(0), MIB).with_max_wait_ms(200));
    client.send(&requests::metadata(&[]));
    assert_eq!(
        delivered(&client.receive::<FetchRequest>()),
        [(4, numbered(0..1, 10))]
    );
    assert_eq!(client.receive::<MetadataRequest>().brokers.len(), 1);
}

#[test]
fn a_poll_behind_the_active_segment_does_not_wait() {
    let (_broker, mut client, topic) = start();
    client.append_in_batches(&topic, 0, &numbered(0..12, 100 * KIB), 1);
    // The first segment ends with this record, so it can never give more.
    let answer = client.call(&poll(&topic, [(0, 9)], 150 * KIB));
    assert_eq!(delivered(&answer)[0].1[0].offset, 9);
}

#[test]
fn deleting_the_topic_ends_a_poll() {
    let (broker, mut admin, topic) = start();
    let mut consumer = broker.client();
    consumer.send(&poll(&topic, all_from(0), 1));
    consumer.assert_silent();
    admin.delete_topic(&topic.name);
    let answer = consumer.receive::<FetchRequest>();
    assert!(
        answer.responses[0]
            .partitions
            .iter()
            .any(|data| data.error_code != 0),
        "{answer:?}"
    );
}

#[test]
fn abandoned_polls_free_their_sockets_and_waiting_ones_do_not_delay_a_stop() {
    let (mut broker, mut client, topic) = start();
    let descriptors = || files::count(&broker.proc_dir().join("fd"));
    let before = descriptors();
    let mut consumers: Vec<_> = (0..50).map(|_| broker.client()).collect();
    consumers
        .iter_mut()
        .for_each(|consumer| consumer.send(&poll(&topic, all_from(0), 1)));
    wait_until("the sockets to be accepted", || {
        descriptors() >= before + 40
    });
    drop(consumers);
    wait_until("the sockets to be closed", || descriptors() <= before);

    client.send(&poll(&topic, all_from(0), 1));
    client.assert_silent();
    broker.stop();
}

#[test]
fn byte_limits_hold_and_only_the_first_batch_may_exceed_them() {
    let (mut broker, mut client, topic) = start();
    for partition in 1..PARTITIONS {
        client.append_in_batches(&topic, partition, &numbered(0..40, 10 * KIB), 2);
    }
    // From the journal first, and then from the segment files.
    for _ in 0..2 {
        let mut client = broker.client();
        client.topic(&topic.name);
        let mut sizes = |max_bytes: usize, partition_max_bytes: usize| {
            let mut request = requests::fetch(&topic, all_from(0)).with_max_bytes(max_bytes as i32);
            request.topics[0]
                .partitions
                .iter_mut()
                .for_each(|wanted| wanted.partition_max_bytes = partition_max_bytes as i32);
            let answer = client.call(&request);
            let bytes: Vec<_> = answer.responses[0]
                .partitions
                .iter()
                .map(|data| data.records.as_ref().unwrap().len())
                .collect();
            let first = Batch::numbered(0..2, 10 * KIB).encode().len();
            assert!(
                bytes.iter().sum::<usize>() <= max_bytes.max(first),
                "{bytes:?}"
            );
            assert!(
                bytes
                    .iter()
                    .all(|&size| size <= partition_max_bytes.max(first)),
                "{bytes:?}"
            );
            delivered(&answer)
                .iter()
                .map(|(partition, records)| (*partition, records.len()))
                .collect::<Vec<_>>()
        };
        assert_eq!(sizes(1, MIB), [(1, 2)]);
        assert_eq!(sizes(MIB, 1), [(1, 2)]);
        assert_eq!(
            sizes(MIB, 50 * KIB),
            [1, 2, 3, 4, 5].map(|partition| (partition, 4))
        );
        assert_eq!(sizes(850 * KIB, MIB), [(1, 40), (2, 40), (3, 4)]);
        broker.stop();
        broker.start();
    }
}

#[test]
fn the_brokers_own_limit_caps_an_answer() {
    let broker = Broker::new(1).with(&["fetch.max.bytes=10000"]).started();
    let mut client = broker.client();
    let topic = client.create_topic("capped", 1, &[]);
    client.append_in_batches(&topic, 0, &numbered(0..20, 3000), 1);
    assert_eq!(batches_in(&client.fetch(&topic, 0, 0)).len(), 3);
}

#[test]
fn a_session_reports_only_what_changed_and_does_not_outlive_the_broker() {
    let (mut broker, mut producer, topic) = start();
    let mut consumer = broker.client();
    let id = consumer
        .call(&requests::fetch(&topic, all_from(0)).with_session_epoch(0))
        .session_id;
    assert_ne!(id, 0);
    let next = |epoch, moved: Option<(i32, i64)>| {
        poll(&topic, moved, 1)
            .with_session_id(id)
            .with_session_epoch(epoch)
    };
    let mut moved = None;
    for partition in 0..PARTITIONS {
        consumer.send(&next(partition + 1, moved));
        producer.append(&topic, partition, &numbered(0..2, 10));
        let answer = consumer.receive::<FetchRequest>();
        assert_eq!(
            (answer.session_id, answer.responses[0].partitions.len()),
            (id, 1)
        );
        assert_eq!(delivered(&answer), [(partition, numbered(0..2, 10))]);
        moved = Some((partition, 2));
    }
    broker.stop();
    broker.start();
    assert_eq!(
        broker
            .client()
            .call(&next(PARTITIONS + 1, moved))
            .error_code,
        FetchSessionIdNotFound.code()
    );
}

#[test]
fn a_session_with_a_tight_limit_serves_its_partitions_in_turn() {
    let (_broker, mut client, topic) = start();
    let id = client
        .call(&requests::fetch(&topic, all_from(0)).with_session_epoch(0))
        .session_id;
    (0..PARTITIONS).for_each(|partition| {
        client.append_in_batches(&topic, partition, &numbered(0..10, KIB), 1)
    });
    let (mut served, mut moved) = (Vec::new(), None);
    for epoch in 1..=PARTITIONS {
        let request = poll(&topic, moved, 1)
            .with_max_bytes(1)
            .with_session_id(id)
            .with_session_epoch(epoch);
        let (partition, records) = delivered(&client.call(&request)).remove(0);
        served.push(partition);
        moved = Some((partition, records.last().unwrap().offset + 1));
    }
    served.sort();
    assert_eq!(served, (0..PARTITIONS).collect::<Vec<_>>());
}

#[test]
fn records_that_have_left_the_page_cache_are_served() {
    let (mut broker, mut client, topic) = start();
    let records = numbered(0..1000, 5 * KIB);
    client.append_in_batches(&topic, 0, &records, 7);
    broker.stop();
    broker.start();
    broker
        .segments(&topic.name, 0)
        .iter()
        .for_each(|segment| files::uncache(segment));
    assert_same_records(&broker.client().records(&topic, 0), &records, "cold");
}
