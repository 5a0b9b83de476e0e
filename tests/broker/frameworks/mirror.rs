//! MirrorMaker 2 between Tailrace and Apache Kafka, both ways at once and exactly once.

use super::connect::{WORKER_SETTINGS, start};
use super::observe::{Isolation, read, write};
use super::python;
use crate::support::broker::Broker;
use crate::support::configs::TOPIC;
use crate::support::port::Port;
use crate::support::process::run;
use crate::support::{requests, wait_until};

const MIRROR_SETTINGS: &str = "clusters=kafka,tailrace
kafka->tailrace.enabled=true
tailrace->kafka.enabled=true
dedicated.mode.enable.internal.rest=true
topics=orders
groups=billing
replication.factor=1
checkpoints.topic.replication.factor=1
heartbeats.topic.replication.factor=1
offset-syncs.topic.replication.factor=1
offset.lag.max=0
emit.checkpoints.interval.seconds=1
sync.group.offsets.enabled=true
sync.group.offsets.interval.seconds=1";

/// These count only after a cluster's name.
const CLUSTER_SETTINGS: &str = "exactly.once.source.support=enabled
consumer.isolation.level=read_committed";

/// Everything of a record that a copy keeps.
const FORMAT: &str = "%p %T %k %s %h";

fn records(broker: &Broker, topic: &str) -> Vec<String> {
    let mut lines = read(broker.address(), topic, Isolation::Committed, FORMAT);
    lines.sort_by_key(|line| line.as_bytes()[0]);
    lines
}

/// Gives a cluster 100 records with keys and a header, 2 that were aborted, 2 that were committed, and a group.
fn fill(name: &str, broker: &Broker) {
    let mut client = broker.client();
    let topic = client.create_topic("orders", 2, &["retention.ms=7200000"]);
    let lines: Vec<_> = (0..100).map(|n| format!("key-{n} {name}-{n}")).collect();
    write(broker.address(), "orders", &lines, &["-H", "origin=shop"]);
    for ending in ["abort", "commit"] {
        let address = broker.address().to_string();
        run(python("transact.py").args([&address, name, "orders", ending]));
    }
    let end = client.offset_at(&topic, 1, requests::LATEST);
    client.commit("billing", &topic, 1, end);
}

#[test]
fn records_settings_and_offsets_are_copied_to_and_from_kafka() {
    let clusters = [("kafka", Broker::kafka()), ("tailrace", Broker::new(2))];
    let clusters = clusters.map(|(name, broker)| (name, broker.started()));
    let rest = Port::reserve();
    let mut settings = format!("{MIRROR_SETTINGS}\nlisteners=http://{}\n", rest.address());
    for (name, broker) in &clusters {
        fill(name, broker);
        settings += &format!("{name}.bootstrap.servers={}\n", broker.address());
        for line in WORKER_SETTINGS.lines().chain(CLUSTER_SETTINGS.lines()) {
            settings += &format!("{name}.{line}\n");
        }
    }
    let mut mirror = start("mirror.MirrorMaker", clusters[1].1.home(), &settings);

    let [kafka, tailrace] = &clusters;
    for ((name, source), (_, target)) in [(kafka, tailrace), (tailrace, kafka)] {
        let (originals, copy) = (records(source, "orders"), format!("{name}.orders"));
        assert_eq!(originals.len(), 102);
        let mut client = target.client();
        wait_until("the copy to be created", || {
            mirror.assert_running();
            client.call(&requests::metadata(&[&copy])).topics[0].error_code == 0
        });
        let topic = client.topic(&copy);
        wait_until("the records to be copied", || {
            mirror.assert_running();
            records(target, &copy).len() >= originals.len()
        });
        assert_eq!(records(target, &copy), originals);
        let first = &client.batches(&topic, 1)[0];
        assert!(
            first.attributes & 0x10 != 0,
            "the copy is not transactional"
        );
        let settings = client.settings((TOPIC, &copy));
        assert_eq!(settings["retention.ms"].0, "7200000");

        // The group had read all of partition 1, and so it has in the copy.
        let copied = read(target.address(), &copy, Isolation::Committed, "%p %o");
        let last = copied.iter().rev().find_map(|line| line.strip_prefix("1 "));
        let end = last.unwrap().parse::<i64>().unwrap() + 1;
        wait_until("the group's offset to be translated", || {
            mirror.assert_running();
            client.committed("billing", &topic, 1) == end
        });
    }
}
