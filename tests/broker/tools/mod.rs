//! Kafka's command-line tools print the same against Tailrace as against Apache Kafka.

pub mod runner;
mod script;

use std::fmt::Write;
use std::fs;
use std::net::SocketAddr;

use crate::support::acls::AUTHORIZER;
use crate::support::broker::Broker;
use crate::support::client::Client;
use crate::support::cluster::Cluster;
use crate::support::port::Port;
use crate::support::process::{Process, java, repository};
use crate::support::{files, kafka, requests, wait_until};
use runner::Tools;

const SETTINGS: [&str; 6] = [
    "group.initial.rebalance.delay.ms=0",
    "offsets.topic.num.partitions=1",
    "offsets.topic.replication.factor=1",
    "transaction.state.log.num.partitions=1",
    "auto.leader.rebalance.enable=false",
    "log.retention.ms=86400000",
];

fn assert_same(scripts: &[&str], kafka: SocketAddr, tailrace: SocketAddr) {
    let mut tools = Tools::start();
    // More than a throttled follower can get with its first requests.
    tools.write_file("bulk", &format!("{:01000}\n", 0).repeat(8000));
    let mut report = String::new();
    for name in scripts {
        let script =
            fs::read_to_string(repository().join("tests/broker/tools").join(name)).unwrap();
        let [theirs, ours] =
            [kafka, tailrace].map(|broker| script::play(&script, &mut tools, broker));
        for ((command, theirs), (_, ours)) in theirs.iter().zip(&ours) {
            if theirs != ours {
                writeln!(
                    report,
                    "$ {command}\n{ours}\n-- and with Kafka:\n{theirs}\n"
                )
                .unwrap();
            }
        }
    }
    assert!(
        report.is_empty(),
        "the tools print something else:\n{report}"
    );
}

#[test]
fn the_tools_print_the_same_on_one_node() {
    let [kafka, tailrace] =
        [Broker::kafka(), Broker::new(2)].map(|one| one.with(&SETTINGS).started());
    let scripts = [
        "topics.txt",
        "configs.txt",
        "records.txt",
        "groups.txt",
        "clients.txt",
        "transactions.txt",
    ];
    assert_same(&scripts, kafka.address(), tailrace.address());
}

#[test]
fn the_acls_tool_prints_the_same() {
    let settings = [AUTHORIZER, "super.users=User:ANONYMOUS"];
    let [kafka, tailrace] =
        [Broker::kafka(), Broker::new(2)].map(|one| one.with(&settings).started());
    assert_same(&["acls.txt"], kafka.address(), tailrace.address());
}

#[test]
fn the_tools_print_the_same_in_a_cluster() {
    // Two brokers are enough for a replica to move, and each of Kafka's costs seconds to start.
    let (home, ports) = (files::scratch(), [(); 3].map(|()| Port::reserve()));
    let [first, second, controller] = ports.each_ref().map(Port::address);
    let nodes = [
        format!("node.id=1\nlisteners=PLAINTEXT://{first},CONTROLLER://{controller}"),
        format!("node.id=2\nlisteners=PLAINTEXT://{second}\nprocess.roles=broker"),
    ];
    let start = |(index, node): (usize, String)| {
        let voters = format!("controller.quorum.voters=1@{controller}");
        let dir = home.path().join(index.to_string());
        fs::create_dir(&dir).unwrap();
        let (file, _) = kafka::format(&dir.join("data"), &[SETTINGS.join("\n"), voters, node]);
        Process::spawn(java("kafka.Kafka").arg(file))
    };
    let mut kafka: Vec<_> = nodes.into_iter().enumerate().map(start).collect();
    let cluster = Cluster::new(&[1, 2]).with(&SETTINGS).started();
    for address in [first, second] {
        wait_until("Kafka's brokers to list each other", || {
            kafka.iter_mut().for_each(Process::assert_running);
            let answer = Client::try_connect(address)
                .and_then(|mut client| client.try_call(&requests::metadata(&[])));
            answer.is_ok_and(|metadata| metadata.brokers.len() == 2)
        });
    }
    assert_same(&["cluster.txt"], second, cluster[2].address());
}
