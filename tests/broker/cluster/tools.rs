//! Kafka's own command-line tools.

use std::fs;

use super::writer::Writer;
use crate::support::broker::Broker;
use crate::support::cluster::Cluster;
use crate::support::process::{java, run};
use crate::support::{requests, wait_until};

#[track_caller]
fn tool(cluster: &Cluster, class: &str, arguments: &str) -> String {
    let mut tool = java(&format!("org.apache.kafka.tools.{class}"));
    tool.current_dir(cluster[1].home())
        .args(arguments.split(' '));
    let awake = cluster.awake().pop().unwrap();
    run(tool.args(["--bootstrap-server", &cluster[awake].address().to_string()]))
}

#[track_caller]
pub fn elect(cluster: &Cluster, arguments: &str) {
    let output = tool(cluster, "LeaderElectionCommand", arguments);
    assert!(output.contains("Successfully completed"), "{output}");
}

/// Carries out a plan in the reassignment tool's format, to its end.
#[track_caller]
pub fn reassign(cluster: &Cluster, plan: &str) {
    fs::write(cluster[1].home().join("plan.json"), plan).unwrap();
    let output = reassignments(cluster, "--execute --reassignment-json-file plan.json");
    assert!(output.contains("Successfully started"), "{output}");
    wait_until("the tool to find the plan complete", || {
        let verify = "--verify --preserve-throttles --reassignment-json-file plan.json";
        let output = reassignments(cluster, verify);
        let mut verdicts = output
            .lines()
            .skip(1)
            .filter(|line| !line.is_empty())
            .peekable();
        verdicts.peek().is_some() && verdicts.all(|line| line.ends_with("is completed."))
    });
}

#[track_caller]
fn reassignments(cluster: &Cluster, arguments: &str) -> String {
    tool(cluster, "reassign.ReassignPartitionsCommand", arguments)
}

#[test]
fn topics_leader_election_and_reassign_partitions_work() {
    let mut cluster = Cluster::new(&[1, 2, 1]).started();
    let topics = |cluster: &Cluster, arguments| tool(cluster, "TopicCommand", arguments);
    let id = cluster.client().call(&requests::metadata(&[])).cluster_id;
    assert!(tool(&cluster, "ClusterTool", "cluster-id").contains(id.unwrap().as_str()));

    topics(
        &cluster,
        "--create --topic managed --partitions 2 --config retention.ms=-1",
    );
    topics(&cluster, "--alter --topic managed --partitions 6");
    assert_eq!(topics(&cluster, "--list"), "managed\n");
    assert_eq!(cluster.await_isr("managed", &[1, 2, 3]).len(), 6);
    let mut writer = Writer::new(&cluster, cluster.topic("managed"));
    writer.write(&cluster, 2, 100);

    cluster[2].stop();
    cluster.start(2);
    let states = cluster.await_in_sync("managed");
    assert!(states.iter().all(|state| state.leader != 2), "{states:?}");
    elect(&cluster, "--election-type preferred --all-topic-partitions");
    for state in cluster.states("managed") {
        assert_eq!(state.leader, state.replicas[0]);
    }

    let fourth = cluster.add(Broker::new(1));
    cluster.start(fourth);
    let wanted = r#"{"version": 1, "topics": [{"topic": "managed"}]}"#;
    fs::write(cluster[1].home().join("topics.json"), wanted).unwrap();
    let generate = "--generate --topics-to-move-json-file topics.json --broker-list 2,3,4";
    let output = reassignments(&cluster, generate);
    reassign(&cluster, output.lines().last().unwrap());
    cluster.await_isr("managed", &[2, 3, 4]);
    assert_eq!(
        reassignments(&cluster, "--list"),
        "No partition reassignments found.\n"
    );
    writer.write(&cluster, 1, 100);
    writer.assert_kept(&cluster);

    topics(&cluster, "--delete --topic managed");
    for id in cluster.ids() {
        cluster[id].client().await_deletion("managed");
    }
}
