//! What partitions make of transactions, on real files. The simulator has the power cuts.

use std::fs;

use kafka_protocol::ResponseError::{InvalidRequest, KafkaStorageError};
use kafka_protocol::messages::FetchRequest;

use crate::support::batch::{Batch, numbered};
use crate::support::broker::Broker;
use crate::support::client::batches_in;
use crate::support::cluster::Cluster;
use crate::support::markers::{CONTROL, describe_producers, write_markers};
use crate::support::requests::{self, LATEST};
use crate::support::transactions::Transactor;
use crate::support::{KIB, files, wait_to_see, wait_until};

const ONE_COORDINATOR: &str = "transaction.state.log.num.partitions=1";
const TIMEOUT_MS: i32 = 600_000;
const ALL_BYTES: i32 = i32::MAX;

#[test]
fn a_fetch_lists_only_the_aborts_near_it_through_crashes_and_lost_indexes() {
    let mut broker = Broker::new(1).with(&[ONE_COORDINATOR]).started();
    let mut client = broker.client();
    let topic = client.create_topic("aborts", 1, &["segment.bytes=1048576"]);
    let [long, short] = ["long", "short"].map(|it| Transactor::start(&mut client, it, TIMEOUT_MS));
    // One transaction stays open around all the others, which fill several pages of two indexes.
    client.transact(&long, &topic, 0);
    let mut committed = Vec::new();
    for sequence in 0..900 {
        let offset = client.transact(&short, &topic, sequence);
        client.mark(&short, &topic, sequence % 7 == 0);
        committed.extend((sequence % 7 == 0).then_some(offset));
        if sequence == 500 {
            client.append(&topic, 0, &numbered(offset + 2..offset + 3, 1000 * KIB));
            committed.push(offset + 2);
        }
    }
    assert_eq!(client.read_committed(&topic, ALL_BYTES), [0; 0]);
    let restart = |broker: &mut Broker| {
        broker.start();
        let mut client = broker.client();
        client.topic(&topic.name);
        client
    };
    broker.kill();
    let mut client = restart(&mut broker);
    let described = client.call(&describe_producers(&topic.name, &[0]));
    let producers = described.topics[0].partitions[0].active_producers.iter();
    assert_eq!(
        Vec::from_iter(producers.map(|it| it.current_txn_start_offset)),
        [0, -1]
    );
    client.mark(&long, &topic, false);

    let near = requests::fetch(&topic, [(0, 401)]).with_isolation_level(1);
    let near = near.with_max_bytes(KIB as i32);
    let dir = broker.partition_dir(&topic.name, 0);
    for round in 0..3 {
        for max_bytes in [3000, ALL_BYTES] {
            assert_eq!(
                client.read_committed(&topic, max_bytes),
                committed,
                "round {round}"
            );
        }
        let answer = client.call(&near).responses.remove(0).partitions.remove(0);
        let listed = answer.aborted_transactions.unwrap();
        assert!(listed[0].first_offset == 0 && listed[1].first_offset == 401 && listed.len() < 40);
        broker.stop();
        let index = files::with_extension(&dir, "abortindex").remove(0);
        if round == 0 {
            let mut bytes = fs::read(&index).unwrap();
            bytes[175 * 32] ^= 1;
            fs::write(&index, bytes).unwrap();
            let answer = restart(&mut broker).call(&near);
            assert_eq!(
                answer.responses[0].partitions[0].error_code,
                KafkaStorageError.code()
            );
            broker.stop();
            fs::remove_file(index).unwrap();
        }
        client = restart(&mut broker);
    }
}

#[test]
fn a_waiting_fetch_of_a_session_is_woken_by_the_marker_and_not_before() {
    let broker = Broker::new(2).with(&[ONE_COORDINATOR]).started();
    let (mut client, mut reader) = (broker.client(), broker.client());
    let topic = client.create_topic("awaited", 1, &[]);
    let producer = Transactor::start(&mut client, "awaited", TIMEOUT_MS);
    client.transact(&producer, &topic, 0);
    let first = requests::fetch(&topic, [(0, 0)]).with_isolation_level(1);
    let session_id = reader.call(&first.with_session_epoch(0)).session_id;
    let next = |epoch, level| {
        let request = FetchRequest::default().with_isolation_level(level);
        let request = request.with_min_bytes(1).with_max_wait_ms(TIMEOUT_MS);
        request
            .with_session_id(session_id)
            .with_session_epoch(epoch)
    };
    let uncommitted = reader.call(&next(1, 0));
    assert_eq!(batches_in(&uncommitted.responses[0].partitions[0]).len(), 1);

    reader.send(&next(2, 1));
    client.append(&topic, 0, &numbered(1..2, 10));
    reader.assert_silent();
    assert_eq!(client.call(&producer.end(true)).error_code, 0);
    let woken = &reader.receive::<FetchRequest>().responses[0].partitions[0];
    assert_eq!((woken.last_stable_offset, batches_in(woken).len()), (3, 3));
}

#[test]
fn compaction_waits_for_open_transactions_and_keeps_a_marker_as_long_as_its_records() {
    let settings = [ONE_COORDINATOR, "log.cleaner.backoff.ms=20"];
    let broker = Broker::new(1).with(&settings).started();
    let mut client = broker.client();
    let eager = [
        "cleanup.policy=compact",
        "max.compaction.lag.ms=1",
        "delete.retention.ms=0",
    ];
    let topic = client.create_topic("cleaned", 1, &eager);
    let producer = Transactor::start(&mut client, "cleaned", TIMEOUT_MS);
    let await_held = |expected: &[i64]| {
        let mut client = broker.client();
        let held = || {
            let (mut held, mut offset) = (Vec::new(), 0);
            while offset < client.offset_at(&topic, 0, LATEST) {
                let mut bytes = client.fetch(&topic, 0, offset).records.unwrap();
                for batch in Batch::split_all(&mut bytes) {
                    offset = batch.next_offset();
                    held.extend((batch.count > 0).then_some(batch.base_offset));
                }
            }
            held
        };
        wait_to_see("compaction", held, |held| held == expected);
    };
    // Every record has the same key. They are at the even offsets, and their markers at the odd.
    for (sequence, is_commit) in [(0, true), (1, true), (2, false)] {
        client.transact(&producer, &topic, sequence);
        client.mark(&producer, &topic, is_commit);
    }
    await_held(&[2, 3]);
    client.transact(&producer, &topic, 3);
    client.produce(&topic, 0, &Batch::numbered(0..1, 10));
    let segments = || broker.segments(&topic.name, 0);
    wait_until("a roll", || {
        segments().iter().any(|it| files::base_offset(it) == 8)
    });
    await_held(&[2, 3, 6, 7]);
    assert_eq!(client.read_committed(&topic, ALL_BYTES), [2]);
    client.mark(&producer, &topic, true);
    await_held(&[7]);
    assert_eq!(client.read_committed(&topic, ALL_BYTES), [7]);
}

#[test]
fn markers_of_no_producer_or_past_the_limit_are_refused_and_not_written() {
    let broker = Broker::new(1).started();
    let mut client = broker.client();
    let topic = client.create_topic("refused", 1, &[]);
    for (id, epoch, count) in [(-1, 0, 1), (1, -1, 1), (1, 0, 10_001)] {
        let name = String::new();
        let marker = Transactor { name, id, epoch }.marker(&topic.name, &vec![0; count], false);
        let answer = client.call(&write_markers([marker]));
        assert_eq!(
            answer.markers[0].topics[0].partitions[0].error_code,
            InvalidRequest.code()
        );
    }
    assert_eq!(client.offset_at(&topic, 0, LATEST), 0);
}

#[test]
fn a_replica_whose_committed_markers_an_unclean_election_took_opens_their_transaction_again() {
    let settings = [ONE_COORDINATOR, "min.insync.replicas=1"];
    let mut cluster = Cluster::new(&[1, 1, 1]).with(&settings).started();
    let unclean = ["unclean.leader.election.enable=true"];
    let topic = cluster.create_topic("forked", &[&[2, 3]], &unclean);
    let coordinator = cluster.client().transaction_coordinator("forked");
    let producer = Transactor::start(&mut cluster[coordinator].client(), "forked", TIMEOUT_MS);
    let mut leader = cluster.leader(&topic, 0);
    leader.transact(&producer, &topic, 0);
    leader.mark(&producer, &topic, false);
    leader.transact(&producer, &topic, 1);
    cluster[3].stop();
    cluster.await_isr("forked", &[2]);
    (0..2).for_each(|_| leader.mark(&producer, &topic, false));
    cluster[2].stop();

    cluster.start(3);
    assert_eq!(cluster.await_leaders("forked")[0].leader, 3);
    cluster
        .leader(&topic, 0)
        .append(&topic, 0, &numbered(3..4, 10));
    cluster.start(2);
    cluster.await_in_sync("forked");
    cluster.move_leaders("forked", &[2]);
    let mut leader = cluster.leader(&topic, 0);
    assert_eq!(leader.read_committed(&topic, ALL_BYTES), [0; 0]);
    leader.mark(&producer, &topic, true);
    assert_eq!(leader.read_committed(&topic, ALL_BYTES), [2, 3]);
    let batches = leader.batches(&topic, 0).into_iter();
    let markers = batches.filter(|batch| batch.attributes & CONTROL != 0);
    assert_eq!(Vec::from_iter(markers.map(|it| it.base_offset)), [1, 4]);
}
