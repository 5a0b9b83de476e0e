//! The transaction coordinator through crashes and failovers, and at its edges.

use kafka_protocol::ResponseError::{
    InvalidProducerIdMapping, InvalidRequest, NotEnoughReplicas, TransactionalIdNotFound,
};
use kafka_protocol::messages::{ListTransactionsRequest, ProduceRequest, ProduceResponse};

use crate::support::broker::Broker;
use crate::support::client::Client;
use crate::support::cluster::Cluster;
use crate::support::markers::write_markers;
use crate::support::process::{java, run};
use crate::support::requests::{self, Topic};
use crate::support::transactions::{Transactor, describe};
use crate::support::{wait_to_see, wait_until};

const STATE: &str = "__transaction_state";
const LONG_MS: i32 = 600_000;

fn outcome(answer: ProduceResponse) -> (i16, i64) {
    let partition = &answer.responses[0].partition_responses[0];
    (partition.error_code, partition.base_offset)
}

/// Retries as a client does while the coordinator is on its way.
#[track_caller]
fn write(client: &mut Client, request: &ProduceRequest) -> i64 {
    wait_to_see("a write", || outcome(client.call(request)), |it| it.0 == 0).1
}

#[track_caller]
fn stage(client: &mut Client, by: &Transactor, topic: &Topic, offset: i64) {
    client.await_coordinator("readers");
    let request = by.commit_offsets("readers", topic, &[(0, offset)]);
    let look = || client.call(&request).topics[0].partitions[0].error_code;
    wait_to_see("offsets to be staged", look, |code| *code == 0);
}

/// Broker 1 controls and leads the groups, and broker 2 coordinates transactions.
fn cluster() -> Cluster {
    let cluster = Cluster::new(&[1, 2, 2]).started();
    cluster.create_topic(STATE, &[&[2, 1, 3]], &["min.insync.replicas=1"]);
    cluster.create_topic("__consumer_offsets", &[&[1]], &[]);
    cluster
}

#[test]
fn a_commit_that_its_coordinator_dies_in_is_finished_by_the_next() {
    let mut cluster = cluster();
    let topic = cluster.create_topic("orders", &[&[1], &[3]], &[]);
    let by = Transactor::start(&mut cluster[2].client(), "orders-service", LONG_MS);
    for partition in 0..2 {
        write(
            &mut cluster.leader(&topic, partition),
            &by.produce(&topic, partition, 0),
        );
    }
    stage(&mut cluster[1].client(), &by, &topic, 5);

    // One partition gets its marker from the first coordinator, and the other cannot.
    cluster[3].stop();
    let ended = cluster[2].client().call(&by.end(true));
    assert_eq!((ended.error_code, ended.producer_epoch), (0, by.epoch + 1));
    assert_eq!(cluster[1].client().await_stable(&topic, 0), (2, vec![]));
    cluster[2]
        .client()
        .await_transaction(&by.name, "PrepareCommit");
    cluster[2].kill();
    cluster.start(3);

    // Nobody has asked the new coordinator anything.
    assert_eq!(cluster[3].client().await_stable(&topic, 1), (2, vec![]));
    let mut heir = cluster[1].client();
    heir.await_transaction(&by.name, "CompleteCommit");
    assert_eq!(heir.committed("readers", &topic, 0), 5);
    assert_eq!(heir.call(&by.end(true)), ended);
    let next = by.at(ended.producer_epoch);
    assert_eq!(
        write(&mut cluster[3].client(), &next.produce(&topic, 1, 0)),
        2
    );
}

#[test]
fn a_transaction_that_nobody_asks_about_times_out_after_a_failover() {
    let mut cluster = cluster();
    let topic = cluster.create_topic("orders", &[&[3]], &[]);
    let by = Transactor::start(&mut cluster[2].client(), "orders-service", 5000);
    write(&mut cluster[3].client(), &by.produce(&topic, 0, 0));
    cluster[2].kill();
    assert_eq!(cluster[3].client().await_stable(&topic, 0).1, [0]);
}

#[test]
fn pipelined_batches_keep_their_order_while_another_broker_confirms_them() {
    let cluster = cluster();
    let topic = cluster.create_topic("orders", &[&[3], &[3]], &[]);
    let mut by = Transactor::start(&mut cluster[2].client(), "orders-service", LONG_MS);
    let mut client = cluster[3].client();
    for round in 0..3 {
        let batches = || (0..10).flat_map(|sequence| [(0, sequence), (1, sequence)]);
        for (partition, sequence) in batches() {
            client.send(&by.produce(&topic, partition, sequence));
        }
        for (_, sequence) in batches() {
            let offset = round * 11 + i64::from(sequence);
            assert_eq!(outcome(client.receive::<ProduceRequest>()), (0, offset));
        }
        by.epoch = cluster[2].client().call(&by.end(true)).producer_epoch;
        cluster[2]
            .client()
            .await_transaction(&by.name, "CompleteCommit");
    }
}

#[test]
fn an_open_transaction_and_its_offsets_survive_a_crash_in_records_that_kafka_reads() {
    let mut broker = Broker::new(2)
        .with(&["transaction.state.log.num.partitions=1"])
        .started();
    let mut client = broker.client();
    let topic = client.create_topic("orders", 1, &[]);
    let doomed = client.create_topic("doomed", 1, &[]);
    let by = Transactor::start(&mut client, "orders-service", LONG_MS);
    write(&mut client, &by.produce(&topic, 0, 0));
    write(&mut client, &by.produce(&doomed, 0, 0));
    stage(&mut client, &by, &topic, 5);
    broker.kill();
    broker.start();

    let mut client = broker.client();
    client.delete_topic("doomed");
    assert_eq!(client.committed("readers", &topic, 0), -1);
    assert_eq!(client.call(&by.end(true)).error_code, 0);
    client.await_transaction(&by.name, "CompleteCommit");
    assert_eq!(client.await_stable(&topic, 0), (2, vec![]));
    assert_eq!(client.committed("readers", &topic, 0), 5);
    let delete = requests::delete_topics(5, &[STATE]);
    assert_ne!(client.call_at(5, &delete).responses[0].error_code, 0);

    broker.stop();
    let mut dump = java("org.apache.kafka.tools.DumpLogSegments");
    dump.args(["--transaction-log-decoder", "--files"]);
    let text = run(dump.args(broker.segments(STATE, 0)));
    for part in [
        r#""transactionalId":"orders-service""#,
        r#"{"topic":"orders","partitionIds":[0]}"#,
        r#""transactionStatus":"CompleteCommit""#,
        r#""clientTransactionVersion":2"#,
    ] {
        assert!(text.contains(part), "{part} is not in {text}");
    }
}

#[test]
fn an_unused_id_expires_and_its_producer_gets_a_new_one() {
    let broker = Broker::new(1)
        .with(&["transactional.id.expiration.ms=1"])
        .started();
    let mut client = broker.client();
    let by = Transactor::start(&mut client, "orders-service", LONG_MS);
    wait_until("the id to expire", || {
        let state = client
            .call(&describe(&[&by.name]))
            .transaction_states
            .remove(0);
        state.error_code == TransactionalIdNotFound.code()
    });
    let added = client.call(&by.add_offsets("readers"));
    assert_eq!(added.error_code, InvalidProducerIdMapping.code());
    let renewed = client.call(&by.renew());
    assert_eq!((renewed.error_code, renewed.producer_epoch), (0, 0));
    assert_ne!(renewed.producer_id.0, by.id);
}

#[test]
fn a_coordinator_that_was_replaced_cannot_confirm_a_late_write() {
    let broker = Broker::new(2).started();
    let mut client = broker.client();
    let topic = client.create_topic("orders", 1, &[]);
    let by = Transactor::start(&mut client, "orders-service", LONG_MS);
    write(&mut client, &by.produce(&topic, 0, 0));
    // As its successor would send it.
    let marker = by.marker("orders", &[0], false).with_coordinator_epoch(9);
    client.call(&write_markers([marker]));
    let late = client.call_at(11, &by.produce(&topic, 0, 1));
    assert_eq!(outcome(late), (NotEnoughReplicas.code(), -1));
    assert_eq!(client.await_stable(&topic, 0), (2, vec![0]));
}

#[test]
fn questions_past_their_limits_are_refused_whole() {
    let broker = Broker::new(1).started();
    let mut client = broker.client();
    let states = client
        .call(&describe(&vec!["a"; 100_001]))
        .transaction_states;
    let codes: Vec<_> = states.iter().map(|it| it.error_code).collect();
    assert_eq!(codes, [InvalidRequest.code()]);
    let list = ListTransactionsRequest::default().with_producer_id_filters(vec![1.into(); 100_001]);
    assert_eq!(client.call(&list).error_code, InvalidRequest.code());
}
