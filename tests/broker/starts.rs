//! Starts that must be refused, with the cause named and no data touched, and settings that must take effect.

use std::fs;
use std::net::TcpListener;

use crate::support::batch::{Batch, assert_same_records, numbered};
use crate::support::broker::{Broker, TAILRACE, cpus, proc_status};
use crate::support::process::command;
use crate::support::{files, kafka, requests};

/// A broker that was killed with records in its journal, so that any start has something to write.
fn crashed() -> Broker {
    let mut broker = Broker::new(2).started();
    let topic = broker.client().create_topic("kept", 1, &[]);
    broker.client().append(&topic, 0, &numbered(0..10, 100));
    broker.kill();
    broker
}

fn assert_kept(broker: &Broker) {
    let topic = broker.client().topic("kept");
    assert_same_records(
        &broker.client().records(&topic, 0),
        &numbered(0..10, 100),
        "kept",
    );
}

#[track_caller]
pub fn assert_refused(broker: &Broker, words: &[&str]) {
    let before = (broker.data().exists(), files::fingerprint(broker.data()));
    let message = broker.refusal();
    assert!(
        words.iter().all(|word| message.contains(word)),
        "expected {words:?} in: {message}"
    );
    assert_eq!(
        (broker.data().exists(), files::fingerprint(broker.data())),
        before,
        "after: {message}"
    );
}

/// Checks a cause of refusal on a directory that holds records, and on one that does not exist yet.
#[track_caller]
fn assert_refused_on_old_and_new(old: &Broker, words: &[&str], cause: impl Fn(&mut Broker)) {
    for mut broker in [Broker::new(1).with_data(old.data()), Broker::new(1)] {
        cause(&mut broker);
        assert_refused(&broker, words);
    }
}

#[test]
fn bad_settings_are_named() {
    let broker = crashed();
    let cases: [(&str, &[&str]); 9] = [
        ("num.partitons=3", &["num.partitons", "num.partitions"]),
        ("num.partitions=three", &["num.partitions", "three"]),
        ("log.segment.bytes=-1", &["log.segment.bytes", "-1"]),
        ("shard.cpus=1000", &["shard.cpus", "1000"]),
        ("shard.7.ring.depth=64", &["shard.7.ring.depth"]),
        ("listeners=SSL://127.0.0.1:0", &["ssl.keystore.location"]),
        ("authorizer.class.name=Strict", &["authorizer.class.name"]),
        ("log.cleanup.policy=shred", &["log.cleanup.policy"]),
        ("no-equals-sign", &["has no =", "KEY=VALUE"]),
    ];
    for (setting, words) in cases {
        assert_refused_on_old_and_new(&broker, words, |broker| broker.set(setting));
    }
    assert_kept(&broker.started());
}

#[test]
fn a_taken_port_is_named() {
    let broker = crashed();
    let (other, listener) = (
        Broker::new(2).started(),
        TcpListener::bind("127.0.0.1:0").unwrap(),
    );
    for address in [listener.local_addr().unwrap(), other.address()] {
        let setting = format!("listeners=PLAINTEXT://{address}");
        assert_refused_on_old_and_new(&broker, &[&address.to_string(), "in use"], |broker| {
            broker.set(&setting)
        });
    }
    assert_kept(&broker.started());
}

#[test]
fn blocked_io_uring_is_named() {
    let broker = crashed();
    // What a container's seccomp profile gives, and what a kernel without io_uring does.
    for error in ["EPERM", "ENOSYS"] {
        let fault = format!("inject=io_uring_setup:error={error}");
        let options = [
            "-o",
            "/dev/null",
            "-e",
            "trace=io_uring_setup",
            "-e",
            &fault,
        ];
        assert_refused_on_old_and_new(&broker, &["io_uring", "seccomp"], |broker| {
            broker.set_strace(&options)
        });
    }
    assert_kept(&broker.started());
}

#[test]
fn a_low_locked_memory_limit_is_named() {
    let words = ["locked-memory", "ulimit -l"];
    assert_refused_on_old_and_new(&crashed(), &words, |broker| {
        broker.set_limit("--memlock=65536")
    });
}

#[test]
fn a_directory_in_use_is_refused() {
    let mut first = crashed().started();
    first.stop();
    first.start();
    // Stopped, so that it changes nothing itself while the directory is compared.
    first.freeze();
    assert_refused(
        &Broker::new(1).with_data(first.data()),
        &[first.data().to_str().unwrap(), "in use"],
    );
    first.thaw();
    assert_kept(&first);
}

#[test]
fn directories_of_other_products_are_refused() {
    let kafkas = Broker::new(1);
    kafka::format(kafkas.data(), &[]);
    assert_refused(&kafkas, &[kafkas.data().to_str().unwrap(), "Apache Kafka"]);

    let foreign = Broker::new(1);
    fs::create_dir(foreign.data()).unwrap();
    fs::write(foreign.data().join("PG_VERSION"), "15\n").unwrap();
    assert_refused(&foreign, &[foreign.data().to_str().unwrap(), "PG_VERSION"]);
}

#[test]
fn directories_of_other_nodes_and_newer_versions_are_refused() {
    let broker = crashed();
    assert_refused(
        &Broker::new(1).with(&["node.id=2"]).with_data(broker.data()),
        &["node.id"],
    );

    let stamp = broker.data().join("tailrace.json");
    let mut contents: serde_json::Value =
        serde_json::from_slice(&fs::read(&stamp).unwrap()).unwrap();
    contents["format"] = 99.into();
    fs::write(&stamp, contents.to_string()).unwrap();
    assert_refused(&broker, &["format 99"]);
}

#[test]
fn defaults_give_a_shard_for_each_cpu_data_in_the_working_directory_and_topics_on_first_use() {
    let mut broker = Broker::new(1);
    let mut serve = command(TAILRACE);
    serve
        .current_dir(broker.home())
        .args(["serve", "--set", "listeners=PLAINTEXT://127.0.0.1:0"]);
    broker.start_with(serve);
    assert_eq!(
        shard_cpus(&broker),
        cpus().iter().map(usize::to_string).collect::<Vec<_>>()
    );

    let mut client = broker.client();
    client.call(&requests::metadata(&["new"]).with_allow_auto_topic_creation(true));
    let topic = client.topic("new");
    client.append(&topic, 0, &numbered(0..1, 10));
    broker.stop();
    assert_eq!((topic.partitions, broker.segments("new", 0).len()), (1, 1));
}

/// The CPUs that each shard's thread may run on.
fn shard_cpus(broker: &Broker) -> Vec<String> {
    let threads = fs::read_dir(broker.proc_dir().join("task"))
        .unwrap()
        .flatten();
    let describe = |thread: fs::DirEntry| {
        let shard: usize = proc_status(&thread.path(), "Name")?
            .strip_prefix("shard-")?
            .parse()
            .ok()?;
        Some((shard, proc_status(&thread.path(), "Cpus_allowed_list")?))
    };
    // An executor's helper threads inherit its name, and must share its CPU.
    let found: std::collections::BTreeSet<_> = threads.filter_map(describe).collect();
    found.into_iter().map(|(_, cpus)| cpus).collect()
}

#[test]
fn files_and_per_shard_settings_take_effect() {
    let mut broker = Broker::new(1).with_defaults();
    let (first, last) = (cpus()[0], cpus().pop().unwrap());
    let (file, own) = (
        broker.home().join("server.properties"),
        broker.home().join("own"),
    );
    let lines = [
        "# As saved on Windows".to_owned(),
        "num.partitions = 9".into(),
        "num.io.threads=8".into(),
        String::new(),
        format!("shard.cpus={last},{first},{last}"),
        "shard.journal.bytes=4194304 ".into(),
        "shard.1.journal.bytes=8388608".into(),
        format!("shard.2.log.dir={}", own.display()),
    ];
    fs::write(&file, lines.join("\r\n")).unwrap();
    broker.set("num.partitions=6");
    let mut serve = broker.command();
    serve.arg("--config").arg(&file);
    broker.start_with(serve);

    assert_eq!(
        shard_cpus(&broker),
        [last, first, last].map(|cpu| cpu.to_string())
    );
    assert!(broker.process().stderr().contains("num.io.threads"));
    let mut client = broker.client();
    client.call(&requests::metadata(&["spread"]).with_allow_auto_topic_creation(true));
    let topic = client.topic("spread");
    assert_eq!(topic.partitions, 6);
    (0..6).for_each(|partition| client.append(&topic, partition, &numbered(0..1, 10)));
    broker.stop();

    let journal_mib = |dir| {
        files::journals(dir)
            .iter()
            .map(|journal| journal.metadata().unwrap().len() >> 20)
            .collect::<Vec<_>>()
    };
    assert_eq!(
        (journal_mib(broker.data()), journal_mib(&own)),
        (vec![4, 8], vec![4])
    );
    assert_eq!(files::with_extension(&own, "log").len(), 2);
}

#[test]
fn records_of_a_topic_that_a_restored_store_lacks_are_set_aside_and_deleted_ones_are_not() {
    let mut broker = crashed().started();
    let deleted = broker.client().create_topic("deleted", 1, &[]);
    broker.client().append(&deleted, 0, &numbered(0..5, 100));
    broker.client().delete_topic("deleted");
    broker.kill();
    let store = broker.data().join("metadata.redb");
    let backup = fs::read(&store).unwrap();

    broker.start();
    let newer = broker.client().create_topic("newer", 1, &[]);
    broker.client().append(&newer, 0, &numbered(0..7, 100));
    broker.kill();
    fs::write(&store, backup).unwrap();
    broker.start();

    assert_kept(&broker);
    let stray = fs::read_dir(broker.data().join("stray")).unwrap();
    let kept = stray
        .flatten()
        .filter_map(|file| fs::read(file.path()).ok());
    let batches = kept.flat_map(|bytes| Batch::split_all(&mut bytes.into()));
    let records: Vec<_> = batches.flat_map(|batch| batch.records()).collect();
    assert_same_records(&records, &numbered(0..7, 100), "set aside");
}

#[test]
fn only_a_clean_stop_leaves_its_marker_and_only_whole_logs_honour_it() {
    let mut broker = crashed().started();
    let marker = broker.data().join("clean-shutdown");
    broker.stop();
    assert!(marker.exists());
    broker.start();
    assert!(!marker.exists());
    assert!(!broker.process().stderr().contains("lost records"));

    broker.stop();
    fs::remove_dir_all(broker.partition_dir("kept", 0)).unwrap();
    broker.start();
    assert!(broker.process().stderr().contains("lost records"));
}
