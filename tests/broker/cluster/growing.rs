//! A single node becomes a cluster.

use kafka_protocol::ResponseError::InvalidReplicationFactor;
use serde_json::json;

use super::tools;
use super::writer::Writer;
use crate::starts::assert_refused;
use crate::support::broker::{Broker, TAILRACE};
use crate::support::cluster::Cluster;
use crate::support::configs::{CLUSTER, source};
use crate::support::process::{Process, command};
use crate::support::{KIB, files, requests};
use crate::tools::runner::Tools;

/// `tailrace cluster adopt`, with the settings that the broker would be started with.
fn adopt(broker: &Broker) -> Process {
    let serve = broker.command();
    let settings = serve.get_args().skip_while(|word| *word != "serve").skip(1);
    Process::spawn(command(TAILRACE).args(["cluster", "adopt"]).args(settings))
}

#[track_caller]
fn assert_not_adopted(broker: &Broker, word: &str) {
    let mut adoption = adopt(broker);
    assert_eq!(adoption.wait().code(), Some(1));
    assert!(adoption.stderr().contains(word), "{}", adoption.stderr());
}

#[test]
fn a_single_node_moves_into_zookeeper_and_grows_to_three_replicas() {
    let mut single = Broker::new(2).started();
    let mut client = single.client();
    let cluster_id = client.call(&requests::metadata(&[])).cluster_id;
    let topic = client.create_topic("grown", 2, &["segment.bytes=1048576"]);
    let mut writer = Writer {
        topic: topic.clone(),
        id: client.producer_id(),
        sent: Vec::new(),
        last: None,
    };
    for _ in 0..15 {
        let batch = writer.next(10, 10 * KIB);
        for partition in [0, 1] {
            assert_eq!(client.produce(&topic, partition, &batch).error_code, 0);
        }
    }
    client.commit("group", &topic, 1, 42);
    let stored = "log.retention.ms=999999999";
    client.configure(CLUSTER, &[stored]);
    // Some of its records are only in its journals.
    single.kill();

    let mut cluster = Cluster::under("/grown", &[]);
    cluster.add(single);
    assert_refused(&cluster[1], &["cluster adopt"]);

    let other = [
        &cluster.zookeeper.setting("/taken"),
        "replication.listener=127.0.0.1:0",
    ];
    let other = Broker::new(1).with(&other).started();
    let contents = || {
        let mut all = files::fingerprint(cluster[1].data());
        // Opening the embedded store writes to it.
        all.retain(|path, _| !path.ends_with("metadata.redb"));
        all
    };
    let before = contents();
    let misled = Broker::new(2).with_data(cluster[1].data());
    assert_not_adopted(
        &misled.with(&[&cluster.zookeeper.setting("/taken")]),
        "already holds cluster",
    );
    drop(other);
    assert_eq!(contents(), before);

    adopt(&cluster[1]).succeed();
    assert_refused(
        &Broker::new(2).with_data(cluster[1].data()),
        &["zookeeper.connect"],
    );
    cluster.start(1);
    assert_not_adopted(&cluster[1], "in use");
    assert_eq!(
        cluster.client().call(&requests::metadata(&[])).cluster_id,
        cluster_id
    );
    assert_eq!(cluster.topic("grown").id, topic.id);
    assert_ne!(cluster.client().producer_id(), writer.id);
    writer.send_last(&cluster);
    writer.write(&cluster, 1, 100);

    // The default is now three replicas, and does not shrink to fit.
    let usual = requests::creatable("usual", 1, &[]).with_replication_factor(-1);
    let answer = cluster.client().call(&requests::create_topics(vec![usual]));
    assert_eq!(answer.topics[0].error_code, InvalidReplicationFactor.code());

    for shards in [1, 3] {
        let id = cluster.add(Broker::new(shards));
        cluster.start(id);
    }
    (cluster.client()).await_setting(CLUSTER, stored, source::CLUSTER);
    let topics = [("grown", 2), ("__consumer_offsets", 3)];
    let partitions = topics.iter().flat_map(|&(name, count)| {
        (0..count)
            .map(move |index| json!({"topic": name, "partition": index, "replicas": [1, 2, 3]}))
    });
    let plan = json!({"version": 1, "partitions": partitions.collect::<Vec<_>>()});
    tools::reassign(&mut Tools::start(), &cluster, &plan.to_string());

    cluster[1].kill();
    writer.send_last(&cluster);
    writer.write(&cluster, 1, 100);
    writer.assert_kept(&cluster);
    let mut coordinator = cluster[cluster.coordinator("group")].client();
    assert_eq!(coordinator.committed("group", &topic, 1), 42);
    cluster.start(1);
    cluster.stop_and_compare_replicas(&["grown", "__consumer_offsets"]);
}
