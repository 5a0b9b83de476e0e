use std::io::Write;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use serde_json::{Value, json};

use super::{Cli, column};
use crate::support::broker::Broker;
use crate::support::cluster::Cluster;
use crate::support::wait_until;

pub fn one_broker(broker: &Broker) {
    let cli = Cli::of(broker);
    cli.ok("topic create spread -p 3");
    let status = cli.json("cluster status");
    let brokers = &status["brokers"];
    assert_eq!(
        column(brokers, "address"),
        json!([broker.address().to_string()])
    );
    assert_eq!(brokers[0]["id"], status["controller"]);
    assert_eq!(brokers[0]["leaders"], status["partitions"]);
    assert!(brokers[0]["free_disk_bytes"].as_u64() > Some(0));
    assert!(cli.ok("cluster status").contains("FREE-DISK"));
    assert!(cli.ok("cluster health").starts_with("HEALTHY  yes\n"));
}

#[test]
fn a_single_node_is_healthy() {
    one_broker(&Broker::new(1).started());
}

#[test]
fn records_survive_leader_changes_once_each_and_health_follows() {
    let mut cluster = Cluster::new(&[1, 1, 2]).started();
    let cli = Cli::at(&cluster.bootstrap());
    cluster.create_topic("ledger", &[&[2, 3, 1], &[3, 1, 2]], &[]);
    cli.ok("cluster health --wait");
    let (mut consumer, _) = cli.start(r"consume ledger -f %p:%k\n");
    let (mut producer, mut pipe) = cli.start("produce ledger -K :");
    let is_over = &AtomicBool::new(false);
    let count = thread::scope(|scope| {
        let writer = scope.spawn(move || {
            let (padding, mut count) = ("x".repeat(1000), 0);
            while !is_over.load(Ordering::SeqCst) && count < 200_000 {
                writeln!(pipe, "{count}:{padding}").unwrap();
                count += 1;
                if count % 20 == 0 {
                    thread::sleep(std::time::Duration::from_millis(1));
                }
            }
            count
        });
        let await_flow = || {
            let seen = consumer.stdout_bytes().len();
            wait_until("records to flow", || {
                consumer.stdout_bytes().len() > seen + 5000
            });
        };
        await_flow();
        cluster.move_leaders("ledger", &[3, 2]);
        await_flow();
        cluster[2].kill();
        await_flow();
        is_over.store(true, Ordering::SeqCst);
        writer.join().unwrap()
    });
    producer.succeed();
    assert_eq!(
        producer.stdout(),
        format!("Produced {count} records to ledger.\n")
    );
    wait_until("every record", || {
        consumer.stdout().lines().count() >= count
    });
    consumer.assert_running();
    let stored = cli.ok(r"consume ledger -e -f %p:%k\n");
    for read in [consumer.stdout(), stored] {
        let of = |partition| {
            let keys = read.lines().filter_map(|line| line.strip_prefix(partition));
            Vec::from_iter(keys.map(|key| key.parse::<usize>().unwrap()))
        };
        let partitions = ["0:", "1:"].map(of);
        assert!(partitions.iter().all(|keys| keys.is_sorted()));
        let mut keys = partitions.concat();
        keys.sort_unstable();
        assert!(keys.into_iter().eq(0..count));
    }

    cluster.await_isr("ledger", &[1, 3]);
    let report = cli.run("cluster health --json", b"").failure("not healthy");
    let report: Value = serde_json::from_str(&report).unwrap();
    assert_eq!(
        column(&report["problems"], "where"),
        json!(["2", "ledger-0", "ledger-1"])
    );
    cluster.start(2);
    cli.ok("cluster health --wait");
    assert_eq!(
        column(&cli.json("cluster status")["brokers"], "replicas"),
        json!([2, 2, 2])
    );
}
