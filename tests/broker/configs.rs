//! Settings that change while a single node runs.

use kafka_protocol::ResponseError::{
    InvalidConfig, InvalidRequest, MessageTooLarge, PolicyViolation,
};

use crate::support::batch::{Batch, numbered};
use crate::support::broker::Broker;
use crate::support::client::Client;
use crate::support::configs::{
    BROKER, CLUSTER, GROUP, Resource, TOPIC, describe, edit, page, replace, source,
};
use crate::support::requests::{self, EARLIEST, Topic};
use crate::support::{KIB, wait_until};

const NODE: Resource = (BROKER, "1");

/// The partition takes a batch a little below the limit, and refuses one above.
#[track_caller]
pub fn assert_size_limit(client: &mut Client, topic: &Topic, partition: i32, limit: usize) {
    for (bytes, code) in [(limit - 500, 0), (limit, MessageTooLarge.code())] {
        let answer = client.produce(topic, partition, &Batch::numbered(0..1, bytes));
        assert_eq!(answer.error_code, code, "{bytes} bytes");
    }
}

#[test]
fn each_layer_takes_effect_at_once_hides_those_below_and_survives_a_crash() {
    let mut broker = Broker::new(2).with(&["message.max.bytes=1000"]).started();
    let topic = broker.client().create_topic("sized", 2, &[]);
    let assert_in_force = |broker: &Broker, limit: usize, from: i8| {
        // Connections go to the shards in turn.
        for mut client in [broker.client(), broker.client()] {
            (0..2).for_each(|index| assert_size_limit(&mut client, &topic, index, limit));
            let found = &client.settings((TOPIC, "sized"))["max.message.bytes"];
            assert_eq!(*found, (limit.to_string(), from));
        }
    };
    let layers = [
        (CLUSTER, "message.max.bytes", 2000, source::CLUSTER),
        (NODE, "message.max.bytes", 3000, source::BROKER),
        ((TOPIC, "sized"), "max.message.bytes", 4000, source::TOPIC),
    ];
    assert_in_force(&broker, 1000, source::FILE);
    for (resource, key, limit, from) in layers {
        broker
            .client()
            .configure(resource, &[&format!("{key}={limit}")]);
        assert_in_force(&broker, limit, from);
    }
    let (group, timeout) = ((GROUP, "a/b"), "consumer.session.timeout.ms=50000");
    broker.client().configure(group, &[timeout]);
    broker.kill();
    broker.start();
    broker.client().await_setting(group, timeout, source::GROUP);
    for (resource, key, limit, from) in layers.into_iter().rev() {
        assert_in_force(&broker, limit, from);
        broker.client().configure(resource, &[key]);
    }
    assert_in_force(&broker, 1000, source::FILE);
    broker.stop();
    broker.start();
    assert_in_force(&broker, 1000, source::FILE);
    broker
        .client()
        .await_setting((TOPIC, "sized"), "retention.bytes=-1", source::DEFAULT);
}

#[test]
fn a_stored_retention_holds_from_the_start_and_its_removal_frees_the_log() {
    let settings = ["log.retention.ms=1", "log.retention.check.interval.ms=1"];
    let mut broker = Broker::new(1).with(&settings).started();
    let mut client = broker.client();
    client.configure(CLUSTER, &["log.retention.ms=-1"]);
    let kept = client.create_topic("kept", 1, &["segment.bytes=1048576"]);
    let records = numbered(0..30, 100 * KIB);
    client.append_in_batches(&kept, 0, &records, 5);
    broker.stop();
    broker.start();

    let mut client = broker.client();
    let witness = client.create_topic("witness", 1, &["retention.ms=1"]);
    client.append(&witness, 0, &records[..1]);
    wait_until("retention to run", || {
        client.offset_at(&witness, 0, EARLIEST) == 1
    });
    assert_eq!(client.offset_at(&kept, 0, EARLIEST), 0);
    client.configure(CLUSTER, &["log.retention.ms"]);
    wait_until("the records to go", || {
        client.offset_at(&kept, 0, EARLIEST) == 30
    });
}

#[test]
fn what_is_past_a_limit_or_would_lose_offsets_is_refused_and_changes_nothing() {
    let broker = Broker::new(1).started();
    let mut client = broker.client();
    client.create_topic("t", 1, &[]);
    client.await_coordinator("group");
    let (topic, offsets) = ((TOPIC, "t"), (TOPIC, "__consumer_offsets"));
    let before = [topic, offsets].map(|resource| client.settings(resource));

    let long = format!(
        "leader.replication.throttled.replicas={}",
        "0:1,".repeat(8192)
    );
    let long_name = "g".repeat(1025);
    for (resource, setting, error) in [
        (topic, long.as_str(), InvalidConfig),
        (offsets, "cleanup.policy+=delete", InvalidConfig),
        (offsets, "cleanup.policy", InvalidConfig),
        (
            (GROUP, &long_name),
            "consumer.session.timeout.ms=50000",
            InvalidRequest,
        ),
        (NODE, "num.io.threads=4", InvalidRequest),
    ] {
        let answer = client
            .call(&edit(&[resource], &[setting]))
            .responses
            .remove(0);
        assert_eq!(answer.error_code, error.code(), "{setting:.40}");
    }
    let answer = client.call(&replace(&[offsets], &[])).responses.remove(0);
    assert_eq!(answer.error_code, InvalidConfig.code());
    // Kafka 4.4 fails while it answers this.
    let answers = client
        .call(&edit(&[topic, topic], &["retention.ms=1"]))
        .responses;
    let codes: Vec<_> = answers.iter().map(|one| one.error_code).collect();
    assert_eq!(codes, [InvalidRequest.code(); 2]);

    let names: Vec<String> = (0..50_000).map(|number| number.to_string()).collect();
    let many = names.iter().map(|name| (TOPIC, name.as_str()));
    let many: Vec<Resource> = [topic].into_iter().chain(many).collect();
    let answers = client
        .call(&edit(&many[..10_001], &["retention.ms=1"]))
        .responses;
    assert_eq!(answers.len(), 10_001);
    assert!(
        answers
            .iter()
            .all(|one| one.error_code == PolicyViolation.code())
    );
    let answers = client.call(&describe(&many, &[])).results;
    assert_eq!(answers[0].error_code, PolicyViolation.code());
    let repeats = [topic, topic, NODE, (BROKER, "01")];
    assert_eq!(client.call(&describe(&repeats, &[])).results.len(), 2);

    assert_eq!(
        [topic, offsets].map(|resource| client.settings(resource)),
        before
    );
}

#[test]
fn pages_list_every_partition_once_and_in_order() {
    let broker = Broker::new(1)
        .with(&["max.request.partition.size.limit=4"])
        .started();
    let mut client = broker.client();
    let topics = (0..20).map(|number| (format!("t{number:02}"), [1, 1, 9, 1, 1, 1, 3][number % 7]));
    let creatable = topics
        .clone()
        .map(|(name, count)| requests::creatable(&name, count, &[]));
    client.call(&requests::create_topics(creatable.collect()));

    let (mut listed, mut cursor) = (Vec::new(), None::<(String, i32)>);
    loop {
        let from = cursor.as_ref().map(|(name, index)| (name.as_str(), *index));
        let (answer, before) = (client.call(&page(&[], 2000, from)), listed.len());
        for topic in answer.topics {
            let name = topic.name.unwrap().to_string();
            listed.extend(
                topic
                    .partitions
                    .iter()
                    .map(|one| (name.clone(), one.partition_index)),
            );
        }
        let Some(next) = answer.next_cursor else {
            break;
        };
        assert_eq!(listed.len() - before, 4);
        cursor = Some((next.topic_name.to_string(), next.partition_index));
    }
    let all = topics.flat_map(|(name, count)| (0..count).map(move |index| (name.clone(), index)));
    assert_eq!(listed, all.collect::<Vec<_>>());
}
