//! Creating and deleting topics, across restarts.

use kafka_protocol::ResponseError::{
    InvalidTopicException, UnknownTopicId, UnknownTopicOrPartition,
};
use kafka_protocol::messages::*;

use crate::support::batch::{Batch, assert_same_records, numbered};
use crate::support::broker::Broker;
use crate::support::requests::{self, LATEST, creatable};
use crate::support::{KIB, files, wait_until};

#[test]
fn topics_keep_their_ids_and_settings_across_a_crash() {
    let mut broker = Broker::new(2).started();
    let topic = broker
        .client()
        .create_topic("kept", 5, &["max.message.bytes=1000"]);
    let cluster_id = broker.client().call(&requests::metadata(&[])).cluster_id;
    broker.kill();
    broker.start();
    let mut client = broker.client();
    let found = client.topic("kept");
    assert_eq!((found.id, found.partitions), (topic.id, 5));
    assert_eq!(client.call(&requests::metadata(&[])).cluster_id, cluster_id);
    assert_ne!(
        client
            .produce(&topic, 4, &Batch::numbered(0..1, 1000))
            .error_code,
        0
    );
    client.append(&topic, 4, &numbered(0..1, 900));
}

#[test]
fn a_recreated_topic_has_nothing_of_the_old_one() {
    let mut broker = Broker::new(2).started();
    let producer = broker.client().producer_id();
    let crash = |broker: &mut Broker| {
        broker.kill();
        broker.start();
    };
    let mut old_ids = Vec::new();
    // Each life is shorter than the last, so that a record brought back would show. Bits choose the crashes.
    for (life, end) in (0..8).zip((1..=8).rev()) {
        let topic = broker.client().create_topic("reborn", 3, &[]);
        assert!(!old_ids.contains(&topic.id));
        old_ids.push(topic.id);
        if life & 1 != 0 {
            crash(&mut broker);
        }
        let mut client = broker.client();
        client.topic("reborn");
        assert_eq!(client.committed("group", &topic, 0), -1, "life {life}");
        let records = |partition| numbered(0..end, [10, 100 * KIB, 10][partition as usize] + life);
        for partition in 0..3 {
            assert_eq!(client.offset_at(&topic, partition, LATEST), 0);
            assert_eq!(
                client
                    .produce(
                        &topic,
                        partition,
                        &Batch::of(&records(partition)).by(producer, 0, 0)
                    )
                    .base_offset,
                0
            );
        }
        client.commit("group", &topic, 0, end);
        if life & 2 != 0 {
            crash(&mut broker);
        }
        let mut client = broker.client();
        client.topic("reborn");
        (0..3).for_each(|partition| {
            assert_same_records(
                &client.records(&topic, partition),
                &records(partition),
                "reborn",
            )
        });
        client.delete_topic("reborn");
        if life & 4 != 0 {
            crash(&mut broker);
        }
        assert_eq!(
            broker.client().fetch(&topic, 0, 0).error_code,
            UnknownTopicId.code()
        );
    }
    let is_left = |file: &std::path::PathBuf| {
        file.to_string_lossy().contains("reborn")
            || file
                .metadata()
                .is_ok_and(|file| file.len() > 64 * KIB as u64)
                && file.extension().is_some_and(|extension| extension == "log")
    };
    wait_until("the topic's files to go", || {
        !files::walk(broker.data()).iter().any(is_left)
    });
}

#[test]
fn a_topic_can_be_deleted_and_recreated_under_pipelined_writes() {
    let mut broker = Broker::new(3).started();
    let (mut admin, mut producer) = (broker.client(), broker.client());
    let mut topic = admin.create_topic("churned", 3, &[]);
    for _ in 0..10 {
        for size in [10, 140 * KIB].repeat(10) {
            producer.send(&requests::produce(
                &topic,
                (0..3).map(|partition| (partition, Batch::numbered(0..1, size).encode())),
            ));
        }
        admin.delete_topic("churned");
        topic = admin.create_topic("churned", 3, &[]);
        (0..20).for_each(|_| drop(producer.receive::<ProduceRequest>()));
        // Those writes named the old id.
        (0..3).for_each(|partition| admin.append(&topic, partition, &numbered(0..1, 5)));
    }
    broker.kill();
    broker.start();
    (0..3).for_each(|partition| {
        assert_same_records(
            &broker.client().records(&topic, partition),
            &numbered(0..1, 5),
            "churned",
        )
    });
}

#[test]
fn a_topic_name_cannot_leave_the_data_directory() {
    let mut broker = Broker::new(1).started();
    let mut client = broker.client();
    let absolute = broker.home().join("escaped").display().to_string();
    for name in [
        "../escaped",
        "a/../../escaped",
        &absolute,
        ".",
        "..",
        "",
        "a\\b",
        "a\0b",
        "größe",
        &"n".repeat(250),
    ] {
        let created = client.call(&requests::create_topics(vec![creatable(name, 1, &[])]));
        assert_eq!(
            created.topics[0].error_code,
            InvalidTopicException.code(),
            "{name:?}"
        );
        let described =
            client.call(&requests::metadata(&[name]).with_allow_auto_topic_creation(true));
        assert_eq!(
            described.topics[0].error_code,
            InvalidTopicException.code(),
            "{name:?}"
        );
        let request = requests::produce(
            &requests::Topic::absent(name),
            [(0, Batch::numbered(0..1, 10).encode())],
        );
        assert_ne!(
            client.call_at(9, &request).responses[0].partition_responses[0].error_code,
            0
        );
    }
    // Odd, but legal, and near to the names of the broker's own files.
    let names = [
        "...",
        "-",
        "journal",
        "a-0",
        "a",
        "tailrace.json",
        &"n".repeat(249),
    ];
    let topics = names.map(|name| client.create_topic(name, 2, &[]));
    topics
        .iter()
        .for_each(|topic| client.append(topic, 0, &numbered(0..1, 10)));
    for restart in [Broker::kill, Broker::stop] {
        restart(&mut broker);
        broker.start();
        for topic in &topics {
            assert_same_records(
                &broker.client().records(topic, 0),
                &numbered(0..1, 10),
                &topic.name,
            );
        }
    }
    names
        .iter()
        .for_each(|name| broker.client().delete_topic(name));
    broker.stop();
    assert_eq!(
        files::count(broker.home()),
        1,
        "only the data directory is there"
    );
}

#[test]
fn automatic_creation_and_deletion_can_be_turned_off() {
    let broker = Broker::new(1)
        .with(&[
            "auto.create.topics.enable=false",
            "delete.topic.enable=false",
        ])
        .started();
    let mut client = broker.client();
    for _ in 0..2 {
        let answer =
            client.call(&requests::metadata(&["wanted"]).with_allow_auto_topic_creation(true));
        assert_eq!(answer.topics[0].error_code, UnknownTopicOrPartition.code());
    }
    let topic = client.create_topic("wanted", 1, &[]);
    assert_ne!(
        client
            .call(&requests::delete_topics(6, &["wanted"]))
            .responses[0]
            .error_code,
        0
    );
    client.append(&topic, 0, &numbered(0..1, 10));
}
