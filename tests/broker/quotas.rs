//! Throttling. A slow machine only lowers a rate, so these check that none is too high. The `quota`
//! job of `perf/compare` shows that a client gets all of its quota.

use std::thread;
use std::time::{Duration, Instant};

use kafka_protocol::messages::*;

use crate::support::batch::{Batch, numbered};
use crate::support::broker::Broker;
use crate::support::client::{Client, batches_in};
use crate::support::requests::{self, Topic};
use crate::support::{KIB, sasl};

const RATE: usize = 500 * KIB;
const BATCH_BYTES: usize = 50 * KIB;
const CONNECTIONS: usize = 10;
const BATCHES_EACH: usize = 3;

/// `orders` has the quota, and `billing` has none.
fn broker(quota: &str) -> (Broker, Topic) {
    let broker = Broker::new(2).with(&[
        "listeners=SASL_PLAINTEXT://127.0.0.1:0",
        "sasl.enabled.mechanisms=PLAIN",
        &sasl::plain_users("sasl_plaintext", &["orders", "billing"]),
    ]);
    let broker = broker.started();
    let mut admin = client(&broker, "billing");
    admin.set_quota(&["user=orders"], &[quota]);
    let topic = admin.create_topic("events", 2, &[]);
    (broker, topic)
}

fn client(broker: &Broker, user: &str) -> Client {
    let mut client = broker.client();
    client.log_in("PLAIN", user);
    client
}

fn produce(topic: &Topic) -> ProduceRequest {
    requests::produce(topic, [(0, Batch::numbered(0..1, BATCH_BYTES).encode())])
}

/// Runs `work` on many connections at once. It gives each moment at which a batch had passed.
fn assert_held(broker: &Broker, work: impl Fn(Client) -> Vec<Instant> + Sync) {
    let clients = [(); CONNECTIONS].map(|()| client(broker, "orders"));
    let started = Instant::now();
    let mut moments: Vec<Instant> = thread::scope(|scope| {
        let runs = clients.map(|client| scope.spawn(|| work(client)));
        runs.into_iter()
            .flat_map(|run| run.join().unwrap())
            .collect()
    });
    assert!(moments.len() >= CONNECTIONS * BATCHES_EACH);
    moments.sort();
    for (before, moment) in moments.into_iter().enumerate() {
        let allowed = RATE as f64 * ((moment - started).as_secs_f64() + 0.5);
        assert!(
            (before * BATCH_BYTES) as f64 <= allowed,
            "batch {before} at {:?}",
            moment - started
        );
    }
}

#[test]
fn pipelined_producers_on_all_shards_share_one_quota_and_another_user_is_not_throttled() {
    let (broker, topic) = broker(&format!("producer_byte_rate={RATE}"));
    assert_held(&broker, |mut held| {
        (0..BATCHES_EACH).for_each(|_| held.send(&produce(&topic)));
        assert_eq!(
            client(&broker, "billing")
                .call(&produce(&topic))
                .throttle_time_ms,
            0
        );
        let receive = |_| {
            let answer = held.receive::<ProduceRequest>();
            assert_eq!(answer.responses[0].partition_responses[0].error_code, 0);
            // At most one request of each connection is charged ahead.
            assert!(
                answer.throttle_time_ms < 1500,
                "{}",
                answer.throttle_time_ms
            );
            Instant::now()
        };
        (0..BATCHES_EACH).map(receive).collect()
    });
}

#[test]
fn consumers_take_turns_at_one_quota_and_get_whole_batches_of_each_partition() {
    let (broker, topic) = broker(&format!("consumer_byte_rate={RATE}"));
    let mut free = client(&broker, "billing");
    for partition in 0..2 {
        free.append_in_batches(&topic, partition, &numbered(0..10, BATCH_BYTES), 1);
    }
    assert_held(&broker, |mut held| {
        let (mut moments, mut offsets, mut session) = (Vec::new(), [0; 2], (0, 0));
        while moments.len() < BATCHES_EACH || offsets.contains(&0) {
            let request = requests::fetch(&topic, (0..).zip(offsets));
            let answer = held.call(
                &request
                    .with_session_id(session.0)
                    .with_session_epoch(session.1),
            );
            assert_eq!(answer.error_code, 0);
            session = (
                answer.session_id,
                if answer.session_id == 0 {
                    0
                } else {
                    session.1 + 1
                },
            );
            let before = moments.len();
            for data in answer.responses.iter().flat_map(|it| &it.partitions) {
                let batches = batches_in(data);
                let whole: usize = batches.iter().map(|batch| batch.encode().len()).sum();
                assert_eq!(data.records.as_ref().unwrap().len(), whole);
                offsets[data.partition_index as usize] += batches.len() as i64;
                moments.extend(batches.iter().map(|_| Instant::now()));
            }
            assert!(moments.len() > before || answer.throttle_time_ms > 0);
        }
        moments
    });
    assert_eq!(
        free.call(&requests::fetch(&topic, [(0, 0)]))
            .throttle_time_ms,
        0
    );
}

#[test]
fn a_connection_is_muted_until_its_quota_is_lifted_and_an_old_client_waits_for_its_answer() {
    let (broker, topic) = broker("producer_byte_rate=100");
    let (mut new, mut old) = (client(&broker, "orders"), client(&broker, "billing"));
    let time = new.call(&produce(&topic)).throttle_time_ms;
    assert!((400_000..520_000).contains(&time), "{time}");
    new.send(&requests::metadata(&[]));
    new.assert_silent();

    let mut admin = client(&broker, "billing");
    admin.set_quota(&["client-id"], &["producer_byte_rate=100"]);
    old.try_send(5, &produce(&topic)).unwrap();
    old.assert_silent();
    for entity in ["user=orders", "client-id"] {
        admin.set_quota(&[entity], &["producer_byte_rate"]);
    }
    assert_eq!(new.receive::<MetadataRequest>().throttle_time_ms, 0);
    assert!(old.receive::<ProduceRequest>().throttle_time_ms > 0);
}

#[test]
fn a_producer_that_is_minutes_ahead_gets_nothing_through_on_a_new_connection() {
    let (broker, topic) = broker("producer_byte_rate=100");
    client(&broker, "orders").call(&produce(&topic));
    let mut again = client(&broker, "orders");
    again.send(&produce(&topic));
    again.assert_closed("a request far over the quota");
    let end = client(&broker, "billing").offset_at(&topic, 0, requests::LATEST);
    assert_eq!(end, 1);
}

#[test]
fn reconnecting_does_not_end_a_pause_for_time_spent() {
    let (broker, _) = broker("request_percentage=0.00001");
    let [mut first, mut again] = [(); 2].map(|()| client(&broker, "orders"));
    assert!(first.call(&requests::metadata(&[])).throttle_time_ms > 5000);
    again.send(&requests::metadata(&[]));
    again.assert_silent();
    client(&broker, "billing").set_quota(&["user=orders"], &["request_percentage"]);
    assert_eq!(again.receive::<MetadataRequest>().error_code, 0);
}

#[test]
fn time_spent_on_any_request_is_throttled() {
    let (broker, _) = broker("request_percentage=0.1");
    let mut held = client(&broker, "orders");
    let mut times = (0..100_000).map(|_| {
        let asked = Instant::now();
        (
            asked,
            held.call(&requests::metadata(&["events"])).throttle_time_ms,
        )
    });
    let (asked, time) = times.find(|(_, time)| *time > 0).unwrap();
    held.call(&requests::metadata(&[]));
    assert!(asked.elapsed() >= Duration::from_millis(time as u64 - 1));
    let mut free = client(&broker, "billing");
    assert_eq!(free.call(&requests::metadata(&[])).throttle_time_ms, 0);
}

#[test]
fn quotas_that_are_not_enforced_are_refused() {
    let (broker, _) = broker("producer_byte_rate=1");
    let mut admin = client(&broker, "billing");
    let long_name = format!("client-id={}", "x".repeat(513));
    for (entity, edit) in [
        ("user", "controller_mutation_rate=5"),
        ("ip", "connection_creation_rate=5"),
        ("user", "request_percentage=NaN"),
        (&long_name, "producer_byte_rate=5"),
    ] {
        let answer = admin.call(&sasl::set_quota(&[entity], &[edit]));
        assert_eq!(answer.entries[0].error_code, 42, "{edit}");
    }
    let all = admin.call(&DescribeClientQuotasRequest::default());
    assert_eq!(all.entries.unwrap().len(), 1);
}
