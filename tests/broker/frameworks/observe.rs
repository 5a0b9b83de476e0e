//! What a test sees of topics that transactions write. Records come through kcat, so that a real client decides
//! which of them were committed.

use std::fs;
use std::net::SocketAddr;

use kafka_protocol::messages::DescribeProducersRequest;
use kafka_protocol::messages::describe_producers_request::TopicRequest;

use crate::clients::Library;
use crate::support::client::Client;
use crate::support::process::run;
use crate::support::{files, requests, wait_until};

#[derive(Clone, Copy)]
pub enum Isolation {
    Committed,
    Uncommitted,
}

/// A line in kcat's `format` for each record that is there now. Those of a partition are in order.
#[track_caller]
pub fn read(broker: SocketAddr, topic: &str, isolation: Isolation, format: &str) -> Vec<String> {
    let level = match isolation {
        Isolation::Committed => "isolation.level=read_committed",
        Isolation::Uncommitted => "isolation.level=read_uncommitted",
    };
    let mut kcat = Library::Kcat.at(&broker.to_string());
    kcat.args(["-C", "-e", "-q", "-t", topic, "-f", &format!("{format}\n")]);
    kcat.args(["-X", level, "-X", "fetch.wait.max.ms=1"]);
    run(&mut kcat).lines().map(str::to_owned).collect()
}

/// Sends a record for each `KEY VALUE`.
#[track_caller]
pub fn write(broker: SocketAddr, topic: &str, lines: &[String], options: &[&str]) {
    let home = files::scratch();
    let file = home.path().join("records");
    fs::write(&file, lines.join("\n") + "\n").unwrap();
    let mut kcat = Library::Kcat.at(&broker.to_string());
    kcat.args([
        "-P",
        "-t",
        topic,
        "-K",
        " ",
        "-X",
        "enable.idempotence=true",
    ]);
    run(kcat.args(options).arg("-l").arg(file));
}

/// Whether a leader of one of the topic's partitions knows of an open transaction there.
pub fn has_open_transaction(client: &mut Client, topic: &str) -> bool {
    let metadata = client.call(&requests::metadata(&[topic]));
    metadata.topics[0].partitions.iter().any(|partition| {
        let mut brokers = metadata.brokers.iter();
        let Some(leader) = brokers.find(|broker| broker.node_id == partition.leader_id) else {
            return false;
        };
        let wanted = TopicRequest::default()
            .with_name(requests::text(topic))
            .with_partition_indexes(vec![partition.partition_index]);
        let address = format!("{}:{}", leader.host, leader.port).parse().unwrap();
        let request = DescribeProducersRequest::default().with_topics(vec![wanted]);
        let answer = Client::connect(address).call(&request);
        let mut producers = answer.topics[0].partitions[0].active_producers.iter();
        producers.any(|producer| producer.current_txn_start_offset >= 0)
    })
}

#[track_caller]
pub fn await_open_transaction(client: &mut Client, topic: &str) {
    wait_until(&format!("an open transaction in {topic}"), || {
        has_open_transaction(client, topic)
    });
}
