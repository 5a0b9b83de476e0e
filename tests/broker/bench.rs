//! `tailrace bench` against the broker.

use std::process::Command;
use std::time::Duration;
use std::{io, thread};

use serde_json::Value;

use crate::support::broker::{Broker, TAILRACE};
use crate::support::cluster::Cluster;
use crate::support::process::{Process, command};
use crate::support::wait_until;

fn bench(broker: &Broker, arguments: &str) -> Command {
    let bootstrap = broker.address().to_string();
    let mut bench = command(TAILRACE);
    bench.arg("bench").args(arguments.split(' ')).args([
        "--json",
        "--timeout",
        "50",
        "--bootstrap",
        &bootstrap,
    ]);
    bench
}

/// Returns once the measured window has begun.
fn started(bench: &mut Command) -> Process {
    let mut bench = Process::spawn(bench);
    wait_until("the run to start", || {
        bench.assert_running();
        bench.stdout().contains("start")
    });
    bench
}

fn result(broker: &Broker, arguments: &str) -> Value {
    result_of(Process::spawn(&mut bench(broker, arguments)))
}

fn result_of(mut bench: Process) -> Value {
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
fn commits_of_many_groups_are_read_back() {
    let broker = Broker::new(2).started();
    let result = result(
        &broker,
        "commit --groups 20 --partitions 3 --warmup 0 --duration 1",
    );
    assert!(result["commits"].as_u64().unwrap() > 0, "{result}");
    assert_eq!(result["checked_offsets"], 60);
}

#[test]
fn a_group_settles_in_either_protocol() {
    let broker = Broker::new(2).started();
    for protocol in ["classic", "consumer"] {
        let arguments = format!("join --members 5 --partitions 12 --protocol {protocol}");
        assert_eq!(result(&broker, &arguments)["members"], 5);
    }
}

#[test]
fn created_partitions_each_take_a_record_and_are_not_created_twice() {
    let broker = Broker::new(2).started();
    let arguments = "create --topic made --topics 3 --partitions 4";
    assert_eq!(result(&broker, arguments)["partitions"], 12);
    let mut again = Process::spawn(&mut bench(&broker, arguments));
    assert_eq!(again.wait().code(), Some(1));

    let mut client = broker.client();
    let topic = client.topic("made-2");
    assert_eq!(client.records(&topic, 3).len(), 1);
}

#[test]
fn compaction_is_timed_until_one_record_of_each_key_is_left() {
    let broker = Broker::new(1)
        .with(&["log.cleaner.backoff.ms=50"])
        .started();
    let result = result(&broker, "compact --keys 10000");
    assert_eq!(
        [&result["records_before"], &result["records_after"]],
        [20_000, 10_000]
    );
    let bytes = |name| result[name].as_f64().unwrap();
    assert!(
        bytes("bytes_after") < 0.51 * bytes("bytes_before"),
        "{result}"
    );
}

#[test]
fn transactions_are_checked_in_either_version_with_and_without_aborts() {
    let cluster = Cluster::new(&[2, 1, 1]).started();
    let alone = Broker::new(2).started();
    for broker in [&alone, &cluster[2]] {
        for (options, version, aborts) in [
            ("--abort-percent 30", 2, true),
            ("--abort-percent 30 --old-protocol", 1, true),
            ("--rate 2000", 2, false),
        ] {
            // A producer's input takes two fetches.
            let shape = "--producers 3 --records 590 --transaction-records 10 --record-size 6000";
            let result = result(broker, &format!("transactions {shape} {options}"));
            let counts = [
                "records",
                "checked_records",
                "transactions",
                "transaction_version",
            ];
            assert_eq!(counts.map(|name| &result[name]), [600, 600, 60, version]);
            let figure = |name| result[name].as_f64().unwrap();
            assert_eq!(figure("aborted_transactions") > 0.0, aborts, "{result}");
            assert!(aborts || figure("records_per_second") < 2100.0, "{result}");
            assert!(
                0.0 < figure("commit_p50_us")
                    && figure("commit_p99_us") <= figure("transaction_p99_us"),
                "{result}"
            );
        }
    }
    let mut too_large = Process::spawn(&mut bench(&alone, "transactions --record-size 20000"));
    assert_eq!(too_large.wait().code(), Some(2));
    assert!(too_large.stderr().contains("lower --transaction-records"));
}

#[test]
fn a_run_whose_broker_dies_is_void() {
    let mut broker = Broker::new(1).started();
    let mut bench = started(&mut bench(
        &broker,
        "end-to-end --rate 100 --warmup 0 --duration 1000",
    ));
    broker.kill();
    assert_eq!(bench.wait().code(), Some(1));
    assert!(!bench.stdout().contains("result"));
}

#[test]
fn with_retries_a_run_rides_through_failovers_and_reports_the_pause() {
    const HANG: Duration = Duration::from_millis(500);
    let mut cluster = Cluster::new(&[1, 1, 1]).started();
    for (topic, options) in [
        ("paced", "--rate 2000"),
        ("flat-out", "--records-per-request 10"),
    ] {
        let (input, open_input) = io::pipe().unwrap();
        let arguments = format!(
            "end-to-end --retry --until-eof --warmup 0.2 --keyed --record-size 50 --producers 2 --topic {topic} {options}"
        );
        let run = started(bench(&cluster[1], &arguments).stdin(input));
        // The hang leaves requests in flight for the kill to fail.
        cluster[1].freeze();
        thread::sleep(HANG);
        cluster[1].kill();
        cluster.await_isr(topic, &[2, 3]);
        cluster.start(1);
        cluster.await_in_sync(topic);
        cluster[2].stop();
        cluster.start(2);
        cluster.await_in_sync(topic);
        drop(open_input);

        let result = result_of(run);
        let figure = |name| result[name].as_f64().unwrap();
        assert!(figure("retried_records") > 0.0, "{result}");
        assert!(
            figure("longest_pause_us") > HANG.as_micros() as f64 / 2.0,
            "{result}"
        );
        assert_eq!(result["checked_records"], result["offered_records"]);
    }
}
