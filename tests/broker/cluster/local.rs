//! `perf/local-cluster`.

use std::net::{TcpListener, TcpStream};
use std::os::unix::process::CommandExt;
use std::path::Path;

use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;

use crate::support::batch::{assert_same_records, numbered};
use crate::support::broker::TAILRACE;
use crate::support::client::Client;
use crate::support::port::Port;
use crate::support::process::{Process, repository, tool};
use crate::support::{files, requests, wait_for, wait_until};

fn spawn(dir: &Path, ports: &[Port; 4]) -> Process {
    let ports = ports
        .each_ref()
        .map(|port| port.address().port().to_string());
    // A shell cannot catch SIGINT if it was started with that ignored, as under a background job.
    let mut script = tool("env");
    script
        .arg("--default-signal=INT")
        .arg(repository().join("perf/local-cluster"));
    script.args(["--binary", TAILRACE, "--ports", &ports.join(","), "--dir"]);
    Process::spawn(script.arg(dir).process_group(0))
}

#[test]
fn it_runs_three_brokers_until_ctrl_c_and_keeps_their_data() {
    let (home, ports) = (files::scratch(), [(); 4].map(|()| Port::reserve()));
    let dir = home.path().join("with space");
    let records = numbered(0..20, 100);
    for round in [0, 1] {
        let mut script = spawn(&dir, &ports);
        wait_until("the cluster to be ready", || {
            script.assert_running();
            script.stdout().contains("Ready at ")
        });
        let describe = requests::metadata(&["tried"]).with_allow_auto_topic_creation(true);
        let leader = wait_for("three replicas in sync", || {
            let answer = Client::connect(ports[3].address()).call(&describe);
            let partition = answer.topics[0].partitions.first()?;
            (partition.isr_nodes.len() == 3).then_some(partition.leader_id.0)
        });
        let mut client = Client::connect(ports[leader as usize].address());
        let topic = client.topic("tried");
        client.append(&topic, 0, &records[round * 10..][..10]);
        assert_same_records(
            &client.records(&topic, 0),
            &records[..10 + round * 10],
            "tried",
        );

        // As a terminal does it.
        killpg(Pid::from_raw(script.id() as i32), Signal::SIGINT).unwrap();
        script.succeed();
        for port in &ports {
            assert!(TcpStream::connect(port.address()).is_err());
        }
        for id in 1..=3 {
            assert!(dir.join(format!("broker-{id}/clean-shutdown")).exists());
        }
    }

    let _taken = TcpListener::bind(ports[0].address()).unwrap();
    let mut script = spawn(&dir, &ports);
    assert_eq!(script.wait().code(), Some(1));
    assert!(
        script
            .stderr()
            .contains(&format!("{} is in use", ports[0].address().port()))
    );
}
