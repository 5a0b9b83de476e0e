//! Acknowledgements, pipelining and idempotence.

use std::io::Write;

use kafka_protocol::ResponseError::{
    InvalidProducerEpoch, InvalidTimestamp, OutOfOrderSequenceNumber, RequestTimedOut,
};
use kafka_protocol::messages::*;

use crate::support::batch::{Batch, Codec, assert_same_records, numbered};
use crate::support::broker::Broker;
use crate::support::client::{Client, batches_in, frame};
use crate::support::requests::{self, LATEST, Topic};
use crate::support::{KIB, MIB, wait_until};

#[test]
fn every_acks_setting_stores_and_only_0_gets_no_answer() {
    let broker = Broker::new(2).started();
    let mut client = broker.client();
    let topic = client.create_topic("acks", 2, &[]);
    for (offset, acks) in (0..).zip([0, 1, 0, 0, -1]) {
        let batches =
            [0, 1].map(|partition| (partition, Batch::numbered(offset..offset + 1, 10).encode()));
        client.send(&requests::produce(&topic, batches).with_acks(acks));
        if acks == 0 {
            client.expect_no_answer();
            continue;
        }
        let answers = client
            .receive::<ProduceRequest>()
            .responses
            .remove(0)
            .partition_responses;
        assert_eq!(
            answers
                .iter()
                .map(|answer| (answer.error_code, answer.base_offset))
                .collect::<Vec<_>>(),
            [(0, offset); 2]
        );
    }
    for partition in [0, 1] {
        assert_same_records(
            &client.records(&topic, partition),
            &numbered(0..5, 10),
            "acks",
        );
    }
}

#[test]
fn an_error_with_acks_0_closes_the_connection() {
    let broker = Broker::new(1).started();
    let mut client = broker.client();
    client.send(
        &requests::produce(
            &Topic::absent("unknown"),
            [(0, Batch::numbered(0..1, 10).encode())],
        )
        .with_acks(0),
    );
    client.assert_closed("acks=0 to an unknown topic");
}

#[test]
fn records_sent_with_acks_0_just_before_a_close_are_stored() {
    let broker = Broker::new(2).started();
    let mut client = broker.client();
    let topic = client.create_topic("parting", 2, &[]);
    let request = |offset| {
        let batches =
            [0, 1].map(|partition| (partition, Batch::numbered(offset..offset + 1, KIB).encode()));
        frame(9, &requests::produce(&topic, batches).with_acks(0))
    };
    broker
        .client()
        .socket
        .write_all(&(0..300).flat_map(request).collect::<Vec<_>>())
        .unwrap();
    for partition in [0, 1] {
        wait_until("the records", || {
            client.offset_at(&topic, partition, LATEST) == 300
        });
        assert_same_records(
            &client.records(&topic, partition),
            &numbered(0..300, KIB),
            "parting",
        );
    }
}

#[test]
fn pipelined_requests_are_applied_and_answered_in_order() {
    const ROUNDS: i64 = 60;
    let broker = Broker::new(3).started();
    let mut client = broker.client();
    // Answers for the first topic wait for the disk, so those for the second are ready before them.
    let topics = [
        client.create_topic("slow", 3, &["flush.messages=1"]),
        client.create_topic("quick", 3, &[]),
    ];
    let record = |offset| {
        numbered(
            offset..offset + 1,
            if offset % 7 == 3 { 200 * KIB } else { 50 },
        )
    };
    let places = || {
        topics
            .iter()
            .flat_map(|topic| (0..3).map(move |partition| (topic, partition)))
    };
    for offset in 0..ROUNDS {
        for (topic, partition) in places() {
            client.send(&requests::produce(
                topic,
                [(partition, Batch::of(&record(offset)).encode())],
            ));
        }
        if offset % 10 == 0 {
            client.send(&requests::fetch(&topics[0], [(2, offset)]));
        }
    }
    for offset in 0..ROUNDS {
        for _ in places() {
            let answer = client
                .receive::<ProduceRequest>()
                .responses
                .remove(0)
                .partition_responses
                .remove(0);
            assert_eq!((answer.error_code, answer.base_offset), (0, offset));
        }
        if offset % 10 == 0 {
            let fetched = batches_in(&client.receive::<FetchRequest>().responses[0].partitions[0]);
            assert_eq!(
                fetched.first().map(Batch::records),
                Some(record(offset)),
                "a fetch sees the produce before it"
            );
        }
    }
    let expected: Vec<_> = (0..ROUNDS).flat_map(record).collect();
    places().for_each(|(topic, partition)| {
        assert_same_records(&client.records(topic, partition), &expected, &topic.name)
    });
}

#[test]
fn a_request_that_arrives_a_byte_at_a_time_is_served() {
    let broker = Broker::new(1).started();
    let mut client = broker.client();
    let topic = client.create_topic("trickle", 1, &[]);
    for byte in frame(
        9,
        &requests::produce(&topic, [(0, Batch::numbered(0..2, 20).encode())]),
    ) {
        client.socket.write_all(&[byte]).unwrap();
        std::thread::sleep(std::time::Duration::from_millis(1));
    }
    client.read_frame().unwrap();
    assert_same_records(&client.records(&topic, 0), &numbered(0..2, 20), "trickle");
}

#[test]
fn retries_after_a_restart_get_their_first_offsets() {
    let mut broker = Broker::new(2).started();
    let topic = broker
        .client()
        .create_topic("retried", 1, &["segment.bytes=1048576"]);
    let mut ids = vec![broker.client().producer_id()];
    let producer = ids[0];
    // The five batches that are remembered span segments.
    let batch = |number: i64| {
        Batch::numbered(
            number * 3..number * 3 + 3,
            if number % 2 == 0 { 150 * KIB } else { 10 },
        )
        .by(producer, 1, number as i32 * 3)
    };
    let mut sent = 0;
    for (shards, restart) in [
        (1, Broker::kill as fn(&mut Broker)),
        (3, Broker::stop),
        (2, Broker::kill),
    ] {
        for number in sent..sent + 6 {
            assert_eq!(
                broker
                    .client()
                    .produce(&topic, 0, &batch(number))
                    .base_offset,
                number * 3
            );
        }
        sent += 6;
        restart(&mut broker);
        broker.set_shards(shards);
        broker.start();

        let mut client = broker.client();
        client.topic("retried");
        for number in sent - 5..sent {
            let answer = client.produce(&topic, 0, &batch(number));
            assert_eq!((answer.error_code, answer.base_offset), (0, number * 3));
        }
        assert_eq!(
            client.produce(&topic, 0, &batch(sent + 1)).error_code,
            OutOfOrderSequenceNumber.code()
        );
        assert_eq!(
            client
                .produce(
                    &topic,
                    0,
                    &Batch {
                        producer_epoch: 0,
                        ..batch(sent)
                    }
                )
                .error_code,
            InvalidProducerEpoch.code()
        );
        assert_eq!(client.offset_at(&topic, 0, LATEST), sent * 3);
        let id = client.producer_id();
        assert!(!ids.contains(&id), "producer id {id} was handed out again");
        ids.push(id);
    }
}

#[test]
fn the_same_batch_on_two_connections_at_once_is_stored_once() {
    let broker = Broker::new(3).started();
    let mut clients = [(); 3].map(|()| broker.client());
    let topic = clients[0].create_topic("raced", 1, &["flush.messages=1"]);
    let producer = clients[0].producer_id();
    for offset in 0..50 {
        let batch = Batch::numbered(offset..offset + 1, 10).by(producer, 0, offset as i32);
        clients
            .iter_mut()
            .for_each(|client| client.send(&requests::produce(&topic, [(0, batch.encode())])));
        for client in &mut clients {
            assert_eq!(
                client.receive::<ProduceRequest>().responses[0].partition_responses[0].base_offset,
                offset
            );
        }
    }
    assert_same_records(
        &clients[0].records(&topic, 0),
        &numbered(0..50, 10),
        "raced",
    );
}

#[test]
fn a_producer_carries_on_in_a_new_topic_but_cannot_overtake_its_refused_batch() {
    let broker = Broker::new(2).started();
    let mut client = broker.client();
    let producer = client.producer_id();
    let error_of = |client: &mut Client, sequence: i32| {
        let batch = Batch::numbered(0..1, 10).by(producer, 0, sequence).encode();
        let answer = client.call_at(12, &requests::produce(&Topic::absent("anew"), [(0, batch)]));
        answer.responses[0].partition_responses[0].error_code
    };
    assert_ne!(error_of(&mut client, 100), 0);
    client.create_topic("anew", 1, &[]);
    let errors = [101, 100, 101].map(|sequence| error_of(&mut client, sequence));
    assert_eq!(errors, [OutOfOrderSequenceNumber.code(), 0, 0]);
}

#[test]
fn a_response_blames_a_bounded_number_of_records() {
    let broker = Broker::new(1).started();
    let mut client = broker.client();
    let topic = client.create_topic("late", 30, &[]);
    let mut records = numbered(0..100, 1);
    records
        .iter_mut()
        .for_each(|record| record.timestamp = i64::MAX / 2);
    let batches = (0..30).map(|partition| (partition, Batch::of(&records).encode()));
    let answers = client
        .call(&requests::produce(&topic, batches))
        .responses
        .remove(0)
        .partition_responses;
    assert!(
        answers
            .iter()
            .all(|answer| answer.error_code == InvalidTimestamp.code())
    );
    assert_eq!(
        answers
            .iter()
            .map(|answer| answer.record_errors.len())
            .sum::<usize>(),
        1000
    );
}

#[test]
fn a_retry_is_told_its_originals_append_time_after_a_crash_and_after_a_stop() {
    let mut broker = Broker::new(2).started();
    let settings = ["message.timestamp.type=LogAppendTime"];
    let topic = broker.client().create_topic("dated", 1, &settings);
    let batch = Batch::numbered(0..3, 10).by(5, 0, 0);
    let original = broker.client().produce(&topic, 0, &batch);
    let stored = broker.client().batches(&topic, 0);
    assert_eq!(original.log_append_time_ms, stored[0].max_timestamp);
    for end in [Broker::kill, Broker::stop] {
        end(&mut broker);
        broker.start();
        assert_eq!(broker.client().produce(&topic, 0, &batch), original);
        assert_eq!(broker.client().batches(&topic, 0), stored);
    }
}

#[test]
fn a_small_request_that_inflates_past_the_memory_limit_gets_through_by_retries() {
    let broker = Broker::new(1)
        .with(&[
            "shard.memory.bytes=8388608",
            "socket.request.max.bytes=1048576",
        ])
        .started();
    let mut client = broker.client();
    let topic = client.create_topic("inflated", 12, &["compression.type=uncompressed"]);
    let mut records = numbered(0..1, 0);
    records[0].value = Some(vec![0; MIB - KIB].into());
    let batch = Batch::of(&records).compressed(Codec::Zstd).encode();
    let mut unsent: Vec<i32> = (0..12).collect();
    for left in [8, 4, 0] {
        let request = requests::produce(&topic, unsent.iter().map(|&n| (n, batch.clone())));
        let mut answers = client
            .call(&request)
            .responses
            .remove(0)
            .partition_responses;
        answers.retain(|answer| answer.error_code != 0);
        let codes: Vec<_> = answers.iter().map(|answer| answer.error_code).collect();
        assert_eq!(codes, vec![RequestTimedOut.code(); left]);
        unsent = answers.iter().map(|answer| answer.index).collect();
    }
    for partition in 0..12 {
        assert_eq!(client.batches(&topic, partition)[0].codec(), Codec::None);
        assert_same_records(&client.records(&topic, partition), &records, "inflated");
    }
}
