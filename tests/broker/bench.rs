//! `tailrace bench` against the broker.

use serde_json::Value;

use crate::support::broker::{Broker, TAILRACE};
use crate::support::process::{Process, command};

fn spawn(broker: &Broker, arguments: &str) -> Process {
    let bootstrap = broker.address().to_string();
    Process::spawn(
        command(TAILRACE)
            .arg("bench")
            .args(arguments.split(' '))
            .args(["--json", "--timeout", "50", "--bootstrap", &bootstrap]),
    )
}

fn result(broker: &Broker, arguments: &str) -> Value {
    let mut bench = spawn(broker, arguments);
    bench.succeed();
    let events: Vec<Value> = bench
        .stdout()
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect();
    assert_eq!(
        events
            .iter()
            .map(|event| &event["event"])
            .collect::<Vec<_>>(),
        ["start", "end", "result"]
    );
    events[2].clone()
}

#[test]
fn the_counts_that_it_reports_are_what_the_broker_holds() {
    let broker = Broker::new(2).started();
    let produced = result(
        &broker,
        "produce --topic counted --partitions 3 --producers 2 --records 5000 --record-size 200 --keyed --payload json --compression lz4",
    );
    assert_eq!(
        [&produced["records"], &produced["ack_latency_us"]["count"]],
        [5000, 5000]
    );

    let mut client = broker.client();
    let topic = client.topic("counted");
    let records: Vec<_> = (0..3)
        .flat_map(|partition| client.records(&topic, partition))
        .collect();
    assert_eq!(records.len(), 5000);
    assert!(
        records
            .iter()
            .all(|record| record.key.is_some() && record.value.as_ref().unwrap().len() == 200)
    );

    let consumed = result(&broker, "consume --topic counted --groups 2 --consumers 2");
    assert_eq!(consumed["checked_records"], 10_000);
}

#[test]
fn end_to_end_runs_at_a_fixed_and_at_the_maximum_rate() {
    let broker = Broker::new(3).started();
    for options in [
        "--rate 4000 --acks 1",
        "--groups 2 --topic-config flush.messages=1",
        "--topics 5 --acks 0 --threads 2 --producers 4",
    ] {
        let result = result(&broker, &format!("end-to-end --records 2000 {options}"));
        assert_eq!(result["records"], 2000, "{options}");
        let latency = |name| result["end_to_end_latency_us"][name].as_f64().unwrap();
        assert!(
            latency("count") >= 2000.0 && 0.0 < latency("p50") && latency("p50") <= latency("max"),
            "{result}"
        );
    }
}

#[test]
fn a_run_whose_broker_dies_is_void() {
    let mut broker = Broker::new(1).started();
    let mut bench = spawn(&broker, "end-to-end --rate 100 --warmup 0 --duration 1000");
    crate::support::wait_until("the run to start", || {
        bench.assert_running();
        bench.stdout().contains("start")
    });
    broker.kill();
    assert_eq!(bench.wait().code(), Some(1));
    assert!(!bench.stdout().contains("result"));
}
