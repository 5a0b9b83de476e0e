//! A stateful Kafka Streams application with `exactly_once_v2`.

use std::collections::BTreeMap;

use super::observe::{Isolation, await_open_transaction, read};
use super::{Application, crash_broker, kill};
use crate::clients::Library;
use crate::support::cluster::Cluster;
use crate::support::process::{Process, java};
use crate::support::requests::EARLIEST;
use crate::support::{files, wait_until};

const CHANGELOG: &str = "windowed-counts-changelog";
const REPARTITION: &str = "windowed-by-rest-repartition";
const TOPICS: [&str; 4] = [CHANGELOG, REPARTITION, "numbers", "counts"];
const WINDOW_MS: i64 = 30_000;

fn committed(cluster: &Cluster, topic: &str, format: &str) -> Vec<String> {
    let broker = cluster[cluster.awake()[0]].address();
    read(broker, topic, Isolation::Committed, format)
}

/// Waits for a transaction that wrote counts to commit from now on.
#[track_caller]
fn await_progress(cluster: &Cluster, application: &mut Application) {
    let topic = cluster.topic("counts");
    let stable = || cluster.leader(&topic, 0).fetch(&topic, 0, 0);
    let mut written = None;
    wait_until("more counts to be stable", || {
        application.process.assert_running();
        let data = stable();
        // Two more, since the marker of a transaction that timed out is one.
        data.error_code == 0
            && data.last_stable_offset > *written.get_or_insert(data.high_watermark) + 2
    });
}

#[test]
fn windowed_counts_are_exact_while_brokers_and_the_application_are_killed() {
    let mut cluster = Cluster::new(&[1, 2, 1]).started();
    let bootstrap = cluster.bootstrap();
    cluster.create_topic("numbers", &[&[1, 2, 3], &[2, 3, 1], &[3, 1, 2]], &[]);
    cluster.create_topic("counts", &[&[2, 3, 1]], &[]);
    // Each start has an empty state directory.
    let home = files::scratch();
    let start = |dir| {
        let state = home.path().join(dir);
        Application::start(java("WindowedCount").arg(&bootstrap).arg(state))
    };
    let mut first = start("first");
    wait_until("the application to make its topics", || {
        first.process.assert_running();
        first.process.stdout().contains("restored")
    });
    // The input flows from here to after the last kill, so every kill is in mid-stream.
    let mut feeder = Process::spawn(
        Library::FranzGo
            .at(&bootstrap)
            .args(["count", "numbers", "3"]),
    );
    await_progress(&cluster, &mut first);
    for id in [1, 2] {
        crash_broker(&mut cluster, id, &TOPICS, |cluster| {
            await_progress(cluster, &mut first);
        });
    }

    first.cue();
    first.await_word("holding", 1);
    await_open_transaction(&mut cluster.client(), CHANGELOG);
    kill(&mut first.process);
    let counted_by_first = committed(&cluster, "counts", "%k").len();
    let mut second = start("second");
    let restored = |application: &Application| -> Vec<usize> {
        let printed = application.process.stdout();
        let counts = printed.lines().filter_map(|l| l.strip_prefix("restored "));
        counts.map(|count| count.parse().unwrap()).collect()
    };
    wait_until("each partition's store to be restored", || {
        second.process.assert_running();
        restored(&second).len() >= 3
    });
    let restored: usize = restored(&second).iter().sum();
    assert!(
        restored >= counted_by_first && counted_by_first > 0,
        "{restored} of {counted_by_first}"
    );
    await_progress(&cluster, &mut second);
    crash_broker(&mut cluster, 3, &TOPICS, |cluster| {
        await_progress(cluster, &mut second);
    });
    feeder.stop();

    let input = committed(&cluster, "numbers", "%T %s");
    assert_eq!(input.len(), feeder.stdout().lines().count());
    let mut expected = BTreeMap::<String, Vec<usize>>::new();
    for line in &input {
        let (time, number) = line.split_once(' ').unwrap();
        let [time, number] = [time, number].map(|field| field.parse::<i64>().unwrap());
        let window = format!("{}@{}", number % 7, time - time % WINDOW_MS);
        let counts = expected.entry(window).or_default();
        counts.push(counts.len() + 1);
    }
    wait_until("the whole input to be counted", || {
        second.process.assert_running();
        committed(&cluster, "counts", "%k").len() >= input.len()
    });
    // Every count of a window, from 1 up, comes once and in order.
    let mut found = BTreeMap::<String, Vec<usize>>::new();
    for line in committed(&cluster, "counts", "%k %s") {
        let (window, count) = line.split_once(' ').unwrap();
        let counts = found.entry(window.to_owned()).or_default();
        counts.push(count.parse().unwrap());
    }
    assert_eq!(found, expected);

    let logged = read(
        cluster[1].address(),
        CHANGELOG,
        Isolation::Uncommitted,
        "%o",
    );
    assert_eq!(committed(&cluster, CHANGELOG, "%o").len(), input.len());
    assert!(logged.len() > input.len(), "the kill aborted nothing");
    let topic = cluster.topic(REPARTITION);
    wait_until("the application to purge what it has repartitioned", || {
        cluster.leader(&topic, 0).offset_at(&topic, 0, EARLIEST) > 0
    });
}
