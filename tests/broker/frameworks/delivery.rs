//! The examples in docs/delivery.md. Each is killed just after it has processed one record, and started again.

use std::collections::BTreeSet;

use super::observe::{Isolation, await_open_transaction, read, write};
use super::{Application, python};
use crate::support::broker::Broker;
use crate::support::wait_until;

const RECORDS: usize = 300;
const KEYS: usize = 10;
/// In the middle of an example's second batch.
const FATAL: usize = 150;

fn line(number: usize) -> String {
    format!("key-{} n{number}", number % KEYS)
}

fn broker_with_input() -> Broker {
    let broker = Broker::new(2).started();
    broker.client().create_topic("in", 1, &[]);
    let lines: Vec<_> = (0..RECORDS).map(line).collect();
    // As one batch, which a consumer is given all at once.
    let options = [
        "-X",
        "linger.ms=30000",
        "-X",
        &format!("batch.num.messages={RECORDS}"),
    ];
    write(broker.address(), "in", &lines, &options);
    broker
}

fn start(broker: &Broker, example: &str, fatal: usize, more: &[&str]) -> Application {
    let arguments = [
        example,
        &format!("n{fatal}"),
        &broker.address().to_string(),
        "in",
    ];
    Application::start(python("crash.py").args(arguments).args(more))
}

/// Lets it reach the fatal record, and die once `meanwhile` is done.
fn crash(mut application: Application, meanwhile: impl FnOnce()) -> Vec<usize> {
    wait_until("the example to reach the fatal record", || {
        application.process.assert_running();
        application.process.stderr().contains("crashing")
    });
    meanwhile();
    drop(application.cues);
    assert_eq!(application.process.wait().code(), None);
    numbers(&application.process.stdout())
}

fn numbers(printed: &str) -> Vec<usize> {
    let number = |line: &str| line.split_once(" n").unwrap().1.parse().unwrap();
    printed.lines().map(number).collect()
}

/// The numbers that an example processed before its crash, and after it.
fn processed(example: &str) -> [Vec<usize>; 2] {
    let broker = broker_with_input();
    let before = crash(start(&broker, example, FATAL, &[]), || {});
    let mut again = start(&broker, example, RECORDS, &[]);
    again.await_word(&line(RECORDS - 1), 1);
    let mut client = broker.client();
    let topic = client.topic("in");
    wait_until("the example to commit the last record", || {
        client.committed(&example.replace('_', "-"), &topic, 0) == RECORDS as i64
    });
    [before, numbers(&again.process.stdout())]
}

#[test]
fn at_most_once_skips_records_and_repeats_none() {
    let [before, after] = processed("at_most_once");
    assert_eq!(before, Vec::from_iter(0..=FATAL));
    assert!(after[0] > FATAL + 1, "{after:?}");
    assert_eq!(after, Vec::from_iter(after[0]..RECORDS));
}

#[test]
fn at_least_once_repeats_records_and_skips_none() {
    let [before, after] = processed("at_least_once");
    assert_eq!(before, Vec::from_iter(0..=FATAL));
    assert!((1..=FATAL).contains(&after[0]), "{after:?}");
    assert_eq!(after, Vec::from_iter(after[0]..RECORDS));
}

#[test]
fn threads_keep_the_order_of_each_key_and_skip_nothing() {
    let runs = processed("keyed_threads");
    assert_eq!(BTreeSet::from_iter(runs.concat()).len(), RECORDS);
    assert!(runs[1].contains(&FATAL));
    for run in runs {
        assert!(!run.is_sorted(), "no thread overtook another");
        for key in 0..KEYS {
            let of_key: Vec<_> = run.iter().filter(|number| *number % KEYS == key).collect();
            let is_in_order = of_key.is_sorted_by(|a, b| **a + KEYS == **b);
            assert!(is_in_order, "{of_key:?}");
        }
    }
}

#[test]
fn exactly_once_leaves_each_record_once_though_it_wrote_some_twice() {
    let (broker, more) = (broker_with_input(), ["out", "only-instance"]);
    broker.client().create_topic("out", 1, &[]);
    let output = |isolation| read(broker.address(), "out", isolation, "%k %s");
    crash(start(&broker, "exactly_once", FATAL, &more), || {
        wait_until("the records before the fatal one to be written", || {
            output(Isolation::Uncommitted).len() == FATAL
        });
        await_open_transaction(&mut broker.client(), "out");
    });
    let mut again = start(&broker, "exactly_once", RECORDS, &more);
    wait_until("the whole input to be transformed", || {
        again.process.assert_running();
        output(Isolation::Committed).len() >= RECORDS
    });
    let expected = (0..RECORDS).map(|number| line(number).replace(" n", " N"));
    assert_eq!(output(Isolation::Committed), Vec::from_iter(expected));
    assert!(output(Isolation::Uncommitted).len() > RECORDS);
}
