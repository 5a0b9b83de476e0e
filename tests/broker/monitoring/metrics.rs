//! What `/metrics` says, on one node and in a cluster.

use std::collections::BTreeMap;
use std::ops::Range;

use super::http::{Series, Web, total};
use super::{ANY_PORT, watched};
use crate::support::batch::{Batch, Codec, Record};
use crate::support::broker::Broker;
use crate::support::cluster::Cluster;
use crate::support::requests::{self, Topic};
use crate::support::transactions::Transactor;
use crate::support::{now_ms, wait_to_see, wait_until};

const HOUR_MS: i64 = 3_600_000;

/// Records from offset 0 on, that were made so many hours ago.
fn aged(hours: &[i64]) -> Vec<Record> {
    let record = |(offset, hours): (i64, &i64)| Record {
        timestamp: now_ms() - hours * HOUR_MS,
        ..Record::numbered(offset, 100)
    };
    (0..).zip(hours).map(record).collect()
}

/// In records, and in whole hours.
fn lag(series: &Series, group: &str, topic: &str) -> Option<(i64, i64)> {
    let labels = format!(r#"{{group="{group}",topic="{topic}"}}"#);
    let of = |unit| series.get(&format!("tailrace_consumer_lag_{unit}{labels}"));
    Some((
        *of("records")? as i64,
        (of("seconds")? / 3600.0).round() as i64,
    ))
}

#[track_caller]
fn await_lag(web: &Web, group: &str, topic: &Topic, wanted: Option<(i64, i64)>) {
    let look = || lag(&web.series(), group, &topic.name);
    wait_to_see("the lag", look, |lag| *lag == wanted);
}

#[test]
fn traffic_requests_and_errors_are_counted_and_a_deleted_topic_goes() {
    let mut broker = watched(2).started();
    let (web, mut client) = (Web::of(&mut broker), broker.client());
    let topic = client.create_topic("orders", 4, &[]);
    let batch = Batch::numbered(0..10, 100);
    for partition in 0..4 {
        assert_eq!(client.produce(&topic, partition, &batch).error_code, 0);
    }
    assert_ne!(client.produce(&topic, 4, &batch).error_code, 0);
    client.fetch(&topic, 1, 0);
    assert_ne!(client.fetch(&topic, 1, 99).error_code, 0);

    let (series, size) = (web.series(), batch.encode().len() as f64);
    for (name, value) in [
        (r#"topic_produced_records_total{topic="orders"}"#, 40.0),
        (r#"topic_produced_bytes_total{topic="orders"}"#, 4.0 * size),
        (r#"topic_fetched_bytes_total{topic="orders"}"#, size),
        (r#"topic_size_bytes{topic="orders"}"#, 4.0 * size),
        (r#"request_duration_seconds_count{api="Produce"}"#, 5.0),
        (r#"request_duration_seconds_count{api="Fetch"}"#, 2.0),
        (r#"request_duration_seconds_count{api="CreateTopics"}"#, 1.0),
        (
            r#"partition_errors_total{api="Produce",error="UnknownTopicOrPartition"}"#,
            1.0,
        ),
        (
            r#"partition_errors_total{api="Fetch",error="OffsetOutOfRange"}"#,
            1.0,
        ),
        (r#"brokers{status="live"}"#, 1.0),
    ] {
        let found = series.get(&format!("tailrace_{name}")).copied();
        assert_eq!(found, Some(value), "{name}");
    }
    let total_of = |name| total(&series, &format!("tailrace_{name}"));
    assert_eq!(total_of("partition_errors_total"), 2.0);
    assert_eq!(total_of("shard_connections"), 1.0);
    assert_eq!(total_of("shard_leaders"), 4.0);
    assert_eq!(total_of("controller_active"), 1.0);
    assert!(series[r#"tailrace_request_duration_seconds_sum{api="Produce"}"#] > 0.0);
    assert!(total_of("shard_cpu_seconds_total") > 0.0);
    assert!(total_of("disk_free_bytes") <= total_of("disk_size_bytes"));

    assert_eq!(total_of("shard_throttled_seconds_total"), 0.0);
    client.set_quota(&["user=ANONYMOUS"], &["producer_byte_rate=200000"]);
    client.produce(&topic, 0, &Batch::numbered(0..1, 500_000));
    assert!(total(&web.series(), "tailrace_shard_throttled_seconds_total") > 0.0);

    client.delete_topic("orders");
    drop(client);
    let open = || total(&web.series(), "tailrace_shard_connections");
    wait_until("the connection to close", || open() == 0.0);
    assert!(!web.text("/metrics").contains("orders"));
    assert_eq!(
        total(&web.series(), "tailrace_shard_produced_records_total"),
        41.0
    );
}

#[test]
fn lag_in_seconds_is_the_age_of_the_oldest_unread_record() {
    let mut broker = watched(2).started();
    let (web, mut client) = (Web::of(&mut broker), broker.client());
    let topic = client.create_topic("orders", 2, &[]);
    let batch = Batch::of(&aged(&[9, 7, 5, 3])).compressed(Codec::Zstd);
    assert_eq!(client.produce(&topic, 0, &batch).error_code, 0);
    client.append_in_batches(&topic, 1, &aged(&[6, 4]), 1);
    for (partition, offset, wanted) in [
        (0, 0, (4, 9)),
        (0, 2, (2, 5)),
        (1, 0, (4, 6)),
        (1, 2, (2, 5)),
        (0, 4, (0, 0)),
        (0, 99, (0, 0)),
        (0, 1, (3, 7)),
    ] {
        client.commit("billing", &topic, partition, offset);
        await_lag(&web, "billing", &topic, Some(wanted));
    }
    client.call(&requests::delete_records("orders", &[(0, 3)]));
    await_lag(&web, "billing", &topic, Some((1, 3)));

    // Now the records are in files, and the group has yet to be loaded.
    broker.stop();
    broker.start();
    let web = Web::of(&mut broker);
    await_lag(&web, "billing", &topic, Some((1, 3)));
    broker.client().delete_topic("orders");
    await_lag(&web, "billing", &topic, None);
}

#[test]
fn a_marker_is_no_lag_and_only_committed_records_are_browsed() {
    let mut broker = watched(1).started();
    let (web, mut client) = (Web::of(&mut broker), broker.client());
    let topic = client.create_topic("orders", 1, &[]);
    let mut transactor = Transactor::start(&mut client, "checkout", 60_000);
    let open = || total(&web.series(), "tailrace_shard_open_transactions");
    for is_commit in [false, true] {
        client.call(&transactor.produce(&topic, 0, 0));
        assert_eq!(open(), 1.0);
        transactor.epoch = client.call(&transactor.end(is_commit)).producer_epoch;
        client.await_transaction("checkout", "Complete");
        assert_eq!(open(), 0.0);
    }
    for (offset, records) in [(1, 3), (3, 0)] {
        client.commit("billing", &topic, 0, offset);
        await_lag(&web, "billing", &topic, Some((records, 0)));
    }
    let offsets = web.column("/api/records?name=orders", "/offset");
    assert_eq!(offsets, serde_json::json!([2]));
}

#[test]
fn a_group_on_many_partitions_is_measured_whole() {
    let mut broker = watched(2).started();
    let (web, mut client) = (Web::of(&mut broker), broker.client());
    let (batch, partitions) = (Batch::of(&aged(&[2])).encode(), 1100);
    client.await_coordinator("billing");
    for name in ["first", "second", "third"] {
        let topic = client.create_topic(name, partitions, &[]);
        let written = (0..partitions)
            .step_by(100)
            .map(|index| (index, batch.clone()));
        client.call(&requests::produce(&topic, written));
        let offsets = (0..partitions).map(|index| (index, 0));
        client.call(&requests::offset_commit("billing", &topic, offsets));
        await_lag(&web, "billing", &topic, Some((11, 2)));
    }
    let group = web.json("/api/group?name=billing");
    assert_eq!(
        (&group["total"], &group["lag"]["records"]),
        (&3300.into(), &33.into())
    );
    assert_eq!(group["rows"].as_array().unwrap().len(), 50);
}

/// Each group, named by its number, commits on every partition of the topic.
fn commit_all(broker: &Broker, groups: Range<usize>, topic: &Topic) {
    let mut client = broker.client();
    let name = |group: usize| group.to_string();
    (groups.clone().take(20)).for_each(|group| {
        client.await_coordinator(&name(group));
    });
    for group in groups {
        let offsets = (0..topic.partitions).map(|index| (index, 0));
        let answer = client.call(&requests::offset_commit(&name(group), topic, offsets));
        assert_eq!(answer.topics[0].partitions[0].error_code, 0);
    }
}

/// How many groups have series, how many lags, and whether the scrape says that some are missing.
#[track_caller]
fn await_coverage(web: &Web, wanted: (usize, usize, bool)) {
    let look = || {
        let text = web.text("/metrics");
        let count = |start| text.lines().filter(|it| it.starts_with(start)).count();
        let is_cut = count("tailrace_group_series_incomplete 1") == 1;
        (
            count("tailrace_group_members{"),
            count("tailrace_consumer_lag_seconds{"),
            is_cut,
        )
    };
    wait_to_see("the groups' series", look, |it| *it == wanted);
}

#[test]
fn offsets_past_the_limit_have_no_series_and_the_scrape_says_so() {
    let mut broker = watched(1).started();
    let (web, topic) = (
        Web::of(&mut broker),
        broker.client().create_topic("orders", 2000, &[]),
    );
    commit_all(&broker, 0..100, &topic);
    await_coverage(&web, (100, 100, false));
    commit_all(&broker, 100..101, &topic);
    await_coverage(&web, (101, 100, true));
}

#[test]
fn groups_past_the_limit_have_no_series_and_the_scrape_says_so() {
    let mut broker = watched(1).started();
    let (web, topic) = (
        Web::of(&mut broker),
        broker.client().create_topic("orders", 1, &[]),
    );
    commit_all(&broker, 0..20_001, &topic);
    await_coverage(&web, (20_000, 20_000, true));
}

#[test]
fn in_a_cluster_one_broker_exports_each_lag_and_health_follows_a_failure() {
    let mut cluster = Cluster::new(&[1, 2, 1]).with(&[ANY_PORT]).started();
    let ids = cluster.ids().into_iter();
    let webs: BTreeMap<_, _> = ids.map(|id| (id, Web::of(&mut cluster[id]))).collect();
    let topic = cluster.create_topic("orders", &[&[1, 2, 3], &[2, 3, 1], &[3, 1, 2]], &[]);
    let coordinator = cluster.coordinator("billing");
    let lone = cluster.create_topic("lone", &[&[coordinator]], &[]);
    for (partition, hours) in [(0, 2), (1, 3), (2, 4)] {
        let mut leader = cluster.leader(&topic, partition);
        leader.append(&topic, partition, &aged(&[9, hours]));
        (cluster[coordinator].client()).commit("billing", &topic, partition, 1);
    }
    cluster[coordinator].client().commit("billing", &lone, 0, 0);
    let await_only = |cluster: &Cluster, exporter: i32| {
        for id in cluster.awake() {
            await_lag(
                &webs[&id],
                "billing",
                &topic,
                (id == exporter).then_some((3, 4)),
            );
        }
    };
    let await_health = |cluster: &Cluster, wanted: [f64; 4]| {
        let look = || {
            let all: Vec<_> = cluster.awake().iter().map(|id| webs[id].series()).collect();
            [
                "tailrace_controller_active",
                "tailrace_offline_partitions",
                "tailrace_under_replicated_partitions",
                "tailrace_consumer_unmeasured_partitions",
            ]
            .map(|name| all.iter().map(|series| total(series, name)).sum::<f64>())
        };
        wait_to_see("the health", look, |health| *health == wanted);
    };
    await_only(&cluster, coordinator);
    await_health(&cluster, [1.0, 0.0, 0.0, 0.0]);
    assert!(webs.values().all(|web| web.get("/ready").status == 200));

    cluster[coordinator].stop();
    await_only(&cluster, cluster.coordinator("billing"));
    // Three partitions each of `orders` and of the offsets topic lack a replica.
    await_health(&cluster, [1.0, 1.0, 6.0, 1.0]);
    let web = &webs[&cluster.coordinator("billing")];
    assert_eq!(lag(&web.series(), "billing", "lone"), None);
    assert_eq!(web.json("/api/topics?unhealthy=true")["total"], 3);
}
