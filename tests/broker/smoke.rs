//! sarama, kafka-python and kafkajs each produce, consume in a group, commit and administer.

use std::process::Command;

use kafka_protocol::messages::ListGroupsRequest;

use crate::support::batch::{Codec, Record, records_of};
use crate::support::broker::Broker;
use crate::support::cluster::Cluster;
use crate::support::process::{command, installed, repository, run, tool};
use crate::support::requests::{self, Topic};

const LIBRARIES: [&str; 3] = ["sarama", "kafka-python", "kafkajs"];
const PARTITIONS: i32 = 3;
const RECORDS_PER_PARTITION: i64 = 10;

fn driver(library: &str) -> Command {
    let (mut driver, script) = match library {
        "sarama" => return command(installed().join("sarama")),
        "kafka-python" => (
            command(installed().join("python/bin/python")),
            "python/smoke.py",
        ),
        _ => (tool("node"), "node/smoke.js"),
    };
    driver.env("NODE_PATH", installed().join("node/node_modules"));
    driver.arg(repository().join("tests/clients").join(script));
    driver
}

/// Checks what a partition holds, and returns its records as the drivers print them.
fn stored_lines(leader: &Broker, topic: &Topic, partition: i32) -> Vec<String> {
    let batches = leader.client().batches(topic, partition);
    let records = records_of(&batches);
    assert_eq!(records.len() as i64, RECORDS_PER_PARTITION);
    // kafka-python leaves a batch plain when compressing would not shrink it.
    assert!(topic.name == "kafka-python" || batches.iter().all(|one| one.codec() == Codec::Gzip));
    let line = |(offset, record): (i64, Record)| {
        let number = offset * i64::from(PARTITIONS) + i64::from(partition);
        let [key, value] = ["key", "value"].map(|field| format!("{field}-{number}"));
        assert_eq!(record.key.unwrap(), key);
        assert_eq!(record.value.unwrap(), value);
        format!("record {partition} {offset} {key} {value}")
    };
    (0..).zip(records).map(line).collect()
}

/// `brokers` are in the order of their ids, from 1.
fn smoke(library: &str, brokers: &[&Broker]) {
    let bootstrap = brokers[0].address().to_string();
    let printed = run(driver(library).args([&bootstrap, "use", library]));

    let asked = requests::metadata(&[library]);
    let described = brokers[0].client().call(&asked).topics.remove(0);
    let topic = Topic {
        name: library.to_owned(),
        id: described.topic_id,
        partitions: PARTITIONS,
    };
    let mut expected = vec![
        "group Stable 1".to_owned(),
        format!("listed {library}"),
        format!("topic {PARTITIONS} 3600000"),
    ];
    for partition in described.partitions {
        let (leader, index) = (partition.leader_id.0, partition.partition_index);
        expected.extend(stored_lines(brokers[leader as usize - 1], &topic, index));
        expected.push(format!("committed {index} {RECORDS_PER_PARTITION}"));
    }
    let mut printed: Vec<_> = printed.lines().collect();
    printed.sort();
    expected.sort();
    assert_eq!(printed, expected, "{library}");

    run(driver(library).args([&bootstrap, "delete", library]));
    for broker in brokers {
        broker.client().await_deletion(library);
        let listed = broker.client().call(&ListGroupsRequest::default());
        assert_eq!((listed.error_code, listed.groups), (0, vec![]), "{library}");
    }
}

#[test]
fn more_libraries_work_on_one_node() {
    let broker = Broker::new(2).started();
    for library in LIBRARIES {
        smoke(library, &[&broker]);
    }
}

#[test]
fn more_libraries_work_in_a_cluster() {
    let cluster = Cluster::new(&[1, 2, 1]).started();
    for library in LIBRARIES {
        smoke(library, &[&cluster[1], &cluster[2], &cluster[3]]);
    }
}
