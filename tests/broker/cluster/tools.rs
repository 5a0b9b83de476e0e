//! Kafka's own command-line tools, on a cluster that changes under them.

use std::net::SocketAddr;

use super::writer::Writer;
use crate::support::broker::Broker;
use crate::support::cluster::Cluster;
use crate::support::{requests, wait_to_see};
use crate::tools::runner::Tools;

fn bootstrap(cluster: &Cluster) -> SocketAddr {
    cluster[cluster.awake().pop().unwrap()].address()
}

#[track_caller]
pub fn elect(tools: &mut Tools, cluster: &Cluster, arguments: &str) {
    let output = tools.run(bootstrap(cluster), &format!("leader-election {arguments}"));
    assert!(output.contains("Successfully completed"), "{output}");
}

/// Carries out a plan in the reassignment tool's format, to its end.
#[track_caller]
pub fn reassign(tools: &mut Tools, cluster: &Cluster, plan: &str) {
    tools.write_file("plan.json", plan);
    let mut run = |action| {
        let line = format!("reassign-partitions {action} --reassignment-json-file plan.json");
        tools.run(bootstrap(cluster), &line)
    };
    let output = run("--execute");
    assert!(output.contains("Successfully started"), "{output}");
    let output = wait_to_see(
        "the tool to find the plan complete",
        || run("--verify"),
        |output| output.contains("Clearing broker-level throttles"),
    );
    let completed = output.matches("is completed.").count();
    assert_eq!(completed, plan.matches("replicas").count(), "{output}");
}

#[test]
fn leaders_are_restored_after_a_restart_and_replicas_move_to_a_new_broker() {
    let mut cluster = Cluster::new(&[1, 2, 1]).started();
    let (mut tools, address) = (Tools::start(), bootstrap(&cluster));
    let id = cluster.client().call(&requests::metadata(&[])).cluster_id;
    assert!(
        tools
            .run(address, "cluster cluster-id")
            .contains(id.unwrap().as_str())
    );

    tools.run(
        address,
        "topics --create --topic managed --partitions 2 --config retention.ms=-1",
    );
    tools.run(address, "topics --alter --topic managed --partitions 6");
    assert_eq!(tools.run(address, "topics --list"), "managed\n");
    assert_eq!(cluster.await_isr("managed", &[1, 2, 3]).len(), 6);
    let mut writer = Writer::new(&cluster, cluster.topic("managed"));
    writer.write(&cluster, 2, 100);

    cluster[2].stop();
    cluster.await_isr("managed", &[1, 3]);
    let short = tools.run(address, "topics --describe --under-replicated-partitions");
    assert_eq!(short.matches("Topic: managed").count(), 6, "{short}");
    cluster.start(2);
    let states = cluster.await_in_sync("managed");
    assert!(states.iter().all(|state| state.leader != 2), "{states:?}");
    elect(
        &mut tools,
        &cluster,
        "--election-type preferred --all-topic-partitions",
    );
    for state in cluster.states("managed") {
        assert_eq!(state.leader, state.replicas[0]);
    }

    let fourth = cluster.add(Broker::new(1));
    cluster.start(fourth);
    tools.write_file(
        "topics.json",
        r#"{"version": 1, "topics": [{"topic": "managed"}]}"#,
    );
    let generate =
        "reassign-partitions --generate --topics-to-move-json-file topics.json --broker-list 2,3,4";
    let output = tools.run(address, generate);
    reassign(&mut tools, &cluster, output.lines().last().unwrap());
    cluster.await_isr("managed", &[2, 3, 4]);
    assert_eq!(
        tools.run(address, "reassign-partitions --list"),
        "No partition reassignments found.\n"
    );
    writer.write(&cluster, 1, 100);
    writer.assert_kept(&cluster);

    tools.run(address, "topics --delete --topic managed");
    for id in cluster.ids() {
        cluster[id].client().await_deletion("managed");
    }
}
