//! Topic and producer-id requests at their limits, and where the answer is not Kafka's.

use std::collections::BTreeSet;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::{MetadataRequest, MetadataResponse};

use crate::support::broker::Broker;
use crate::support::requests::{self, creatable, create_topics, delete_topics};
use crate::support::wait_until;

fn first_use(names: &[&str]) -> MetadataRequest {
    requests::metadata(names).with_allow_auto_topic_creation(true)
}

fn partition_counts(response: MetadataResponse) -> Vec<usize> {
    response
        .topics
        .iter()
        .map(|topic| topic.partitions.len())
        .collect()
}

fn numbers(count: usize) -> Vec<String> {
    (0..count).map(|n| n.to_string()).collect()
}

#[test]
fn a_topic_made_on_first_use_is_there_for_the_next_request() {
    let broker = Broker::new(2).with(&["num.partitions=2"]).started();
    let request = first_use(&["new", "__consumer_offsets", "__share_group_state", "../out"]);
    assert_eq!(
        partition_counts(broker.client().call(&request)),
        [0, 0, 0, 0]
    );
    assert_eq!(
        partition_counts(broker.client().call(&request)),
        [2, 3, 0, 0]
    );
}

#[test]
fn the_log_says_once_why_a_topic_is_not_made_on_first_use() {
    let mut broker = Broker::new(1)
        .with(&["default.replication.factor=3"])
        .started();
    for _ in 0..3 {
        assert_eq!(
            partition_counts(broker.client().call(&first_use(&["new"]))),
            [0]
        );
    }
    let mut count = || {
        broker
            .process()
            .stderr()
            .matches("replication factor of 3")
            .count()
    };
    wait_until("the reason", || count() > 0);
    assert_eq!(count(), 1);
}

#[test]
fn a_topic_named_many_times_is_described_once() {
    let broker = Broker::new(1).started();
    let mut client = broker.client();
    client.create_topic("t", 100, &[]);
    assert_eq!(
        partition_counts(client.call(&requests::metadata(&vec!["t"; 200_000]))),
        [100]
    );
}

#[test]
fn requests_past_their_limits_are_refused_whole() {
    let broker = Broker::new(1).started();
    let mut client = broker.client();
    client.create_topic("0", 1, &[]);
    let names = numbers(200_001);
    let names: Vec<&str> = names.iter().map(String::as_str).collect();
    let policy = ResponseError::PolicyViolation.code();

    let described = client.call_at(9, &first_use(&names));
    assert!(described.topics.is_empty());
    let topics = names[..10_001].iter().map(|name| creatable(name, 1, &[]));
    let created = client.call(&create_topics(topics.collect()));
    assert_eq!(
        created
            .topics
            .iter()
            .filter(|topic| topic.error_code == policy)
            .count(),
        10_001
    );
    let deleted = client.call_at(5, &delete_topics(5, &names[..10_001]));
    assert_eq!(
        deleted
            .responses
            .iter()
            .filter(|topic| topic.error_code == policy)
            .count(),
        10_001
    );

    let all = MetadataRequest::default().with_topics(None);
    assert_eq!(partition_counts(client.call(&all)), [1]);
}

#[test]
fn an_error_that_quotes_the_longest_name_fits_an_old_response() {
    let broker = Broker::new(1).started();
    let name = "é".repeat(i16::MAX as usize / 2);
    let created = broker
        .client()
        .call_at(2, &create_topics(vec![creatable(&name, 1, &[])]));
    assert_eq!(
        created.topics[0].error_code,
        ResponseError::InvalidTopicException.code()
    );
}

#[test]
fn producer_ids_are_never_repeated_across_shards_blocks_or_crashes() {
    let mut broker = Broker::new(2);
    let mut ids = BTreeSet::new();
    for _ in 0..2 {
        broker.start();
        let mut clients = [broker.client(), broker.client()];
        for _ in 0..1001 {
            assert!(
                clients
                    .iter_mut()
                    .all(|client| ids.insert(client.producer_id()))
            );
        }
        broker.kill();
    }
}
