//! Kafka Connect in distributed mode, with its own file connectors.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::Write;
use std::path::Path;
use std::thread;
use std::time::Duration;

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use super::kill;
use super::observe::{Isolation, has_open_transaction, read};
use crate::support::broker::Broker;
use crate::support::port::Port;
use crate::support::process::{Process, installed, jvm};
use crate::support::{PATIENCE, wait_until};

/// What Connect and MirrorMaker 2 are given, for one broker and a quick start.
pub const WORKER_SETTINGS: &str = "config.storage.replication.factor=1
offset.storage.replication.factor=1
status.storage.replication.factor=1
offset.storage.partitions=2
status.storage.partitions=1
offset.flush.interval.ms=1000
scheduled.rebalance.max.delay.ms=0
plugin.discovery=service_load";

/// Runs one of Connect's classes on a file of `settings`, which it writes in `home`.
pub fn start(class: &str, home: &Path, settings: &str) -> Process {
    let file = home.join("worker.properties");
    fs::write(&file, settings).unwrap();
    let classpath = fs::read_to_string(installed().join("connect-classpath")).unwrap();
    let class = format!("org.apache.kafka.connect.{class}");
    Process::spawn(jvm(&classpath, &class).arg(file))
}

/// Sets a connector up through the REST API, once the worker is ready for that.
fn configure(worker: &mut Process, rest: &Port, name: &str, settings: &Value) {
    let agent = ureq::Agent::config_builder().proxy(None);
    let agent = ureq::Agent::from(agent.timeout_global(Some(PATIENCE)).build());
    let url = format!("http://{}/connectors/{name}/config", rest.address());
    wait_until("the worker to take a connector", || {
        worker.assert_running();
        let request = agent.put(&url).content_type("application/json");
        let is_taken = request.send(settings.to_string()).is_ok();
        if !is_taken {
            thread::sleep(Duration::from_millis(500));
        }
        is_taken
    });
}

/// The source's file, whose lines count from 0.
struct Source {
    file: File,
    lines: Vec<String>,
}

impl Source {
    fn grow(&mut self) {
        for _ in 0..20 {
            let line = format!("line {}\n", self.lines.len());
            self.file.write_all(line.as_bytes()).unwrap();
            self.lines.push(line.trim_end().to_owned());
        }
    }

    /// Returns with the worker suspended in a transaction.
    fn freeze_in_transaction(&mut self, worker: &mut Process, broker: &Broker) {
        let is_open = || has_open_transaction(&mut broker.client(), "lines");
        wait_until("the worker to be caught in a transaction", || {
            worker.assert_running();
            worker.signal(Signal::SIGCONT);
            self.grow();
            is_open() && {
                worker.signal(Signal::SIGSTOP);
                // A commit that was on its way has this long to land.
                thread::sleep(Duration::from_secs(1));
                is_open()
            }
        });
    }
}

#[test]
fn a_source_is_exact_and_a_sink_complete_though_the_worker_and_the_broker_are_killed() {
    let (port, rest) = (Port::reserve(), Port::reserve());
    let listener = format!("listeners=PLAINTEXT://{}", port.address());
    let mut broker = Broker::new(2).with(&[&listener]).started();
    let home = broker.home().to_owned();
    let settings = format!(
        "{WORKER_SETTINGS}
bootstrap.servers={}
listeners=http://{}
group.id=connect
config.storage.topic=connect-configs
offset.storage.topic=connect-offsets
status.storage.topic=connect-status
key.converter=org.apache.kafka.connect.storage.StringConverter
value.converter=org.apache.kafka.connect.storage.StringConverter
exactly.once.source.support=enabled
consumer.isolation.level=read_committed
consumer.session.timeout.ms=10000",
        port.address(),
        rest.address()
    );
    let start_worker = || start("cli.ConnectDistributed", &home, &settings);
    let (input, output) = (home.join("input"), home.join("output"));
    let mut source = Source {
        file: File::create(&input).unwrap(),
        lines: Vec::new(),
    };
    source.grow();

    let mut worker = start_worker();
    let from_file = json!({
        "connector.class": "org.apache.kafka.connect.file.FileStreamSourceConnector",
        "file": input,
        "topic": "lines",
        "exactly.once.support": "required",
        "transaction.boundary": "interval",
        "transaction.boundary.interval.ms": "2000",
        "topic.creation.default.partitions": "1",
        "topic.creation.default.replication.factor": "-1",
    });
    let to_file = json!({
        "connector.class": "org.apache.kafka.connect.file.FileStreamSinkConnector",
        "file": output,
        "topics": "lines",
    });
    configure(&mut worker, &rest, "from-file", &from_file);
    configure(&mut worker, &rest, "to-file", &to_file);
    let await_sink = |worker: &mut Process, source: &Source| {
        let last = format!("{}\n", source.lines.last().unwrap());
        wait_until("the last line to reach the sink", || {
            worker.assert_running();
            fs::read_to_string(&output).is_ok_and(|text| text.ends_with(&last))
        });
    };
    await_sink(&mut worker, &source);

    source.freeze_in_transaction(&mut worker, &broker);
    broker.kill();
    broker.start();
    worker.signal(Signal::SIGCONT);
    await_sink(&mut worker, &source);

    // The next worker finds the connectors, and the source's place, in Connect's topics.
    source.freeze_in_transaction(&mut worker, &broker);
    kill(&mut worker);
    source.grow();
    let mut worker = start_worker();
    await_sink(&mut worker, &source);

    let lines = |isolation| read(broker.address(), "lines", isolation, "%s");
    assert_eq!(lines(Isolation::Committed), source.lines);
    assert!(lines(Isolation::Uncommitted).len() > source.lines.len());
    // A file takes no part in transactions, so the sink may repeat lines.
    let (sunk, mut seen) = (fs::read_to_string(&output).unwrap(), BTreeSet::new());
    let firsts: Vec<_> = sunk.lines().filter(|line| seen.insert(*line)).collect();
    assert_eq!(firsts, source.lines);
}
