//! `tailrace topic copy`, and the commands of docs/backlog.md.

use std::collections::BTreeMap;
use std::fs;
use std::ops::Range;

use bytes::Bytes;
use nix::sys::signal::Signal;
use serde_json::json;

use super::{Cli, Outcome, assert_same_lines, column, lines, security, transactions};
use crate::support::batch::{Batch, Codec, Record, numbered};
use crate::support::broker::Broker;
use crate::support::client::Client;
use crate::support::cluster::Cluster;
use crate::support::port::Port;
use crate::support::process::{Process, repository};
use crate::support::requests::{Topic, delete_records};
use crate::support::sasl::{self, SCRAM};
use crate::support::wait_until;

const COPY: &str = "topic copy orders wide";

/// Fills the partitions in turn, so that each key is in all of them, in the order of its timestamps.
fn fill(topic: &Topic, count: i64, mut leader: impl FnMut(i32) -> Client) -> Vec<Record> {
    let mut records = numbered(0..count, 1000);
    for (number, record) in records.iter_mut().enumerate() {
        record.offset /= i64::from(topic.partitions);
        record.key = (number % 50 != 0).then(|| format!("key {}", number % 499).into());
        record.value.take_if(|_| number % 17 == 0);
        let headers = [
            (&b"\xff"[..], None),
            (b"n", Some(number.to_string().into())),
        ];
        record.headers = headers.map(|(key, value)| (Bytes::from(key), value))[..number % 3].into();
    }
    for partition in 0..topic.partitions {
        let own = records.iter().skip(partition as usize);
        let own = Vec::from_iter(own.step_by(topic.partitions as usize).cloned());
        let mut client = leader(partition);
        for (batch, codec) in own.chunks(70).zip([Codec::None, Codec::Lz4].iter().cycle()) {
            let batch = Batch::of(batch).compressed(*codec);
            assert_eq!(client.produce(topic, partition, &batch).error_code, 0);
        }
    }
    records
}

fn by_key(records: impl IntoIterator<Item = Record>) -> BTreeMap<Option<Bytes>, Vec<Record>> {
    let mut keys = BTreeMap::<_, Vec<_>>::new();
    for mut record in records {
        record.offset = 0;
        keys.entry(record.key.clone()).or_default().push(record);
    }
    keys.entry(None).or_default().sort_by_key(|it| it.timestamp);
    keys
}

/// Reads all that is stored, committed or not.
fn assert_copied(target: &Topic, expected: Vec<Record>, mut leader: impl FnMut(i32) -> Client) {
    let (mut found, mut homes) = (Vec::new(), BTreeMap::new());
    for partition in 0..target.partitions {
        let records = leader(partition).records(target, partition);
        assert!(!records.is_empty(), "partition {partition} got nothing");
        for key in records.iter().filter_map(|it| it.key.clone()) {
            assert_eq!(*homes.entry(key).or_insert(partition), partition);
        }
        found.extend(records);
    }
    assert_eq!(found.len(), expected.len());
    assert!(by_key(found) == by_key(expected));
}

fn stored(cli: &Cli, topic: &str) -> i64 {
    let ends = column(
        &cli.json(&format!("topic describe {topic}"))["partitions"],
        "end_offset",
    );
    let ends = ends.as_array().unwrap().iter();
    ends.filter_map(|end| end.as_i64()).sum()
}

/// Starts a copy, and returns once it has added records.
fn under_way(cli: &Cli, line: &str) -> Process {
    let before = stored(cli, "wide");
    let (mut copy, _) = cli.start(line);
    wait_until("the copy to get on", || {
        copy.assert_running();
        stored(cli, "wide") > before
    });
    copy
}

fn kill(mut copy: Process) {
    copy.signal(Signal::SIGKILL);
    assert!(!copy.wait().success());
}

fn throttle(client: &mut Client, rate: Option<u32>) {
    let edit = rate.map_or(String::new(), |rate| format!("={rate}"));
    client.set_quota(&["client-id"], &[&format!("producer_byte_rate{edit}")]);
}

#[test]
fn three_partitions_go_to_thirty_through_kills_and_a_broker_failure() {
    let mut cluster = Cluster::new(&[1, 1, 1]).started();
    let cli = Cli::at(&cluster.bootstrap());
    let source = cluster.create_topic("orders", &[&[1, 2, 3], &[2, 3, 1], &[3, 1, 2]], &[]);
    cli.ok("topic create wide -p 30 -r 3");
    let records = fill(&source, 18_000, |it| cluster.leader(&source, it));
    throttle(&mut cluster.client(), Some(400_000));
    for _ in 0..3 {
        kill(under_way(&cli, COPY));
    }
    let mut copy = under_way(&cli, &format!("{COPY} --json"));
    assert!(stored(&cli, "wide") < 15_000);
    let victim = cluster.others(&[cluster.controller()])[0];
    cluster[victim].kill();
    throttle(&mut cluster.client(), None);
    let report = Outcome::of(&mut copy).success();
    assert!(report.contains(r#""records":18000"#), "{report}");
    let target = cluster.topic("wide");
    assert_copied(&target, records, |it| cluster.leader(&target, it));
    assert_eq!(stored(&cli, "orders"), 18_000);
}

#[test]
fn copies_at_once_write_each_record_once() {
    let broker = Broker::new(1).started();
    let (cli, mut client) = (Cli::of(&broker), broker.client());
    let source = client.create_topic("orders", 3, &[]);
    let target = client.create_topic("wide", 7, &[]);
    let records = fill(&source, 9000, |_| broker.client());
    cli.ok(&format!("{COPY} --later"));
    throttle(&mut client, Some(2_000_000));
    let runs = [cli.start(COPY).0, under_way(&cli, COPY), cli.start(COPY).0];
    let outcomes = runs.map(|mut run| Outcome::of(&mut run));
    assert!(outcomes.iter().any(|it| it.status.success()));
    for outcome in outcomes.into_iter().filter(|it| !it.status.success()) {
        outcome.failure("another run of this copy");
    }
    let again = cli.run(COPY, b"");
    assert!(again.status.success() && again.stderr.contains("complete already"));
    assert_copied(&target, records, |_| broker.client());
}

#[test]
fn ranges_go_by_offset_and_time_and_leave_out_what_was_aborted() {
    let broker = Broker::new(1).started();
    let (cli, mut client) = (Cli::of(&broker), broker.client());
    let source = client.create_topic("orders", 1, &[]);
    let records = fill(&source, 300, |_| broker.client());
    let times = [100, 250].map(|at| records[at].timestamp);
    for (name, options, range) in [
        ("a", "--from 10 --to 95".to_owned(), 10..95),
        ("b", "--from -40".to_owned(), 260..300),
        (
            "c",
            format!("--from @{} --to @{}", times[0], times[1]),
            100..250,
        ),
    ] {
        // Batches have to be split, with their headers.
        let target = client.create_topic(name, 2, &["max.message.bytes=5000"]);
        let report = cli.json(&format!("topic copy orders {name} {options}"));
        assert_eq!(report["records"], range.len());
        assert_eq!(report["range"][0]["copied_to"], range.end);
        assert_copied(&target, records[range].into(), |_| broker.client());
    }
    transactions::only_committed_records(&broker);
    cli.ok("topic create settled -p 1");
    assert_eq!(cli.json("topic copy payments settled")["records"], 3);
    assert_eq!(
        cli.ok("consume settled -e --uncommitted"),
        cli.ok("consume payments -e")
    );
}

#[test]
fn a_wide_source_is_decoded_in_pieces_smaller_than_its_batches() {
    let broker = Broker::new(1).started();
    let cli = Cli::of(&broker);
    cli.ok("topic create orders -p 300");
    cli.ok("topic create wide -p 1");
    cli.feed("produce orders -p 7 -z zstd", lines(0..30_000));
    cli.feed("produce orders -p 299", lines(30_000..60_000));
    assert_eq!(cli.json(COPY)["records"], 60_000);
    assert!(cli.ok("consume wide -e") == lines(0..60_000));
}

/// Leaves a copy in the middle of a round, at a record that is too large for its target.
fn stopped_midway(broker: &Broker) -> (Topic, Vec<Record>) {
    let (cli, mut client) = (Cli::of(broker), broker.client());
    let source = client.create_topic("orders", 1, &[]);
    client.create_topic("wide", 1, &["max.message.bytes=5000"]);
    let mut records = numbered(0..100, 200);
    records[60] = Record::numbered(60, 6000);
    // Ten keys are overwritten before the stop, and ten after it.
    for (old, new) in (0..10).zip(40..).chain((10..20).zip(80..)) {
        records[new].key = records[old].key.clone();
    }
    client.append_in_batches(&source, 0, &records, 10);
    cli.fails(COPY, "max.message.bytes");
    assert_eq!(stored(&cli, "wide"), 60);
    cli.ok("topic alter wide --unset max.message.bytes");
    (source, records)
}

#[test]
fn a_source_that_is_compacted_during_an_interruption_loses_and_repeats_nothing() {
    let broker = Broker::new(1)
        .with(&["log.cleaner.backoff.ms=20"])
        .started();
    let cli = Cli::of(&broker);
    let (_, records) = stopped_midway(&broker);
    cli.ok("topic alter orders --set cleanup.policy=compact --set max.compaction.lag.ms=1 --yes");
    wait_until("compaction", || {
        cli.ok("consume orders -e -f x").len() == 80
    });
    cli.ok(COPY);
    assert_copied(&broker.client().topic("wide"), records, |_| broker.client());
}

#[test]
fn what_changes_under_a_copy_is_named() {
    let broker = Broker::new(1).started();
    let (cli, mut client) = (Cli::of(&broker), broker.client());
    let start_afresh = || {
        cli.ok("topic delete orders wide _copy-wide --yes");
        stopped_midway(&broker);
    };
    stopped_midway(&broker);
    cli.fails(
        &format!("{COPY} --from 5"),
        "the target of another copy, of `orders`",
    );
    client.call(&delete_records("orders", &[(0, 70)]));
    cli.fails(COPY, "took offsets 0 to 69 of orders-0");
    cli.ok("topic delete orders --yes");
    cli.ok("topic create orders -p 1");
    cli.feed("produce orders", lines(0..200));
    cli.fails(COPY, "orders was deleted and created again");
    assert_eq!(stored(&cli, "wide"), 60);

    start_afresh();
    cli.feed("produce wide", "other\n");
    cli.fails(COPY, "wide-0 holds other data");
    assert_eq!(stored(&cli, "wide"), 61);
    cli.ok("topic delete wide --yes");
    cli.ok("topic create wide -p 1");
    cli.fails(COPY, "delete topic _copy-wide");
}

#[test]
fn a_truncated_source_is_named_even_after_it_has_grown_again() {
    let mut cluster = Cluster::new(&[1, 1, 1]).started();
    let cli = Cli::at(&cluster.bootstrap());
    let steady = cluster.controller();
    let [first, second] = cluster.others(&[steady]).try_into().unwrap();
    let unclean = [
        "unclean.leader.election.enable=true",
        "min.insync.replicas=1",
    ];
    cluster.create_topic("orders", &[&[first, second]], &unclean);
    cluster.create_topic(
        "wide",
        &[&[steady, first, second]],
        &["min.insync.replicas=1"],
    );
    cli.feed("produce orders", lines(0..10));
    cli.ok("topic create _copy-wide -p 1 -r 3 -c min.insync.replicas=1");
    cluster[second].stop();
    cluster.await_isr("orders", &[first]);
    cli.feed("produce orders", lines(10..20));
    cli.ok(&format!("{COPY} --later"));
    cluster[first].kill();
    cluster.start(second);
    cluster.await_isr("orders", &[second]);
    cli.feed("produce orders", lines(100..130));
    cli.fails(COPY, "orders-0 was truncated to offset 10");
    assert_eq!(stored(&cli, "wide"), 0);
}

#[test]
fn bad_input_changes_nothing() {
    let broker = Broker::new(1).started();
    let (cli, mut client) = (Cli::of(&broker), broker.client());
    cli.ok("topic create orders wide used -p 1");
    cli.ok("topic create dated -c message.timestamp.type=LogAppendTime");
    cli.feed("produce orders", lines(0..10));
    cli.feed("produce used", "other\n");
    cli.ok("consume orders -g billing -n 2");
    let topics = cli.ok("topic list");
    for (words, cause) in [
        ("orders orders", "would write to its source"),
        ("orders missing", "\"missing\" does not exist"),
        ("missing wide", "\"missing\" does not exist"),
        ("orders used", "already holds other data"),
        ("orders dated", "would replace the records' timestamps"),
        ("orders wide --from 7 --to 3", "is empty"),
        ("orders wide --group biling", "\"biling\" does not exist"),
        ("used wide --group billing", "no offsets in topic used"),
        ("orders wide --skip", "--group"),
        ("orders wide --group billing --skip", "give --yes"),
    ] {
        cli.fails(&format!("topic copy {words}"), cause);
    }
    let (mut member, _) = cli.start("consume orders -g billing");
    wait_until("a member", || !member.stdout().is_empty());

    member.signal(Signal::SIGSTOP);
    cli.feed("produce orders", lines(10..20));
    cli.fails(
        &format!("{COPY} -g billing --skip --yes"),
        "stop its consumers",
    );
    kill(member);
    assert_eq!(cli.ok("topic list"), topics);
    assert_eq!(stored(&cli, "wide"), 0);

    let old = client.create_topic("old", 1, &["retention.ms=-1"]);
    let mut record = Record::numbered(0, 1);
    record.timestamp = 1000;
    client.append(&old, 0, &[record]);
    cli.fails("topic copy old wide", "raise its retention.ms");
    cli.ok("topic alter wide --set retention.ms=-1");
    assert_eq!(cli.json("topic copy old wide")["records"], 1);
}

#[test]
fn the_documented_rights_are_enough_and_progress_is_shown() {
    let port = Port::reserve();
    let broker = security::with_logins("SASL_PLAINTEXT", &port).started();
    let (admin, file) = (Cli::of(&broker), broker.home().join("properties"));
    admin.feed("user create billing", sasl::password("billing"));
    let login = sasl::client_properties(SCRAM[0], "billing");
    fs::write(&file, login + "\nsecurity.protocol=SASL_PLAINTEXT").unwrap();
    let mut cli = Cli::at(&port.address().to_string());
    cli.0.push(format!("--command-config={}", file.display()));
    admin.ok("topic create orders wide -p 2");
    admin.feed("produce orders", lines(0..10));
    admin.ok("consume orders -g billing -n 2");
    let line = format!("{COPY} --group billing --skip --yes");
    for (resource, operations) in [
        ("--topic orders", "read"),
        ("--group billing", "read"),
        ("--topic _copy-wide", "create read write"),
        ("--topic wide", "describe-configs read write"),
    ] {
        for operation in operations.split(' ') {
            cli.fails(&line, "AuthorizationFailed");
            admin.ok(&format!(
                "acl create --principal billing {resource} --operation {operation}"
            ));
        }
    }
    let shown = cli.on_a_terminal(&line, &[]).success();
    assert!(shown.contains(" of 8 offsets, "), "{shown:?}");
    assert_eq!(stored(&admin, "wide"), 8);
}

#[test]
fn the_page_drains_one_backlog_and_skips_and_replays_another() {
    let broker = Broker::new(1).started();
    let cli = Cli::of(&broker);
    let page = fs::read_to_string(repository().join("docs/backlog.md")).unwrap();
    let mut blocks = page.split("```sh\n").skip(1);
    // Gives what the block writes to a file.
    let mut run_block = || {
        let (block, _) = blocks.next().unwrap().split_once("```").unwrap();
        String::from_iter(block.lines().map(|line| {
            let line = line.strip_prefix("tailrace ").unwrap();
            let (line, file) = line.split_once(" > ").unwrap_or((line, ""));
            Some(cli.ok(line))
                .filter(|_| !file.is_empty())
                .unwrap_or_default()
        }))
    };
    let produce = |numbers: Range<usize>| {
        let keyed = String::from_iter(numbers.map(|it| format!("{}:{it}\n", it % 97)));
        cli.feed("produce orders -K :", keyed);
    };
    let billing_reads =
        |numbers| assert_same_lines(&cli.ok("consume orders -g billing -e"), &lines(numbers));
    cli.ok("topic create orders -p 3");
    produce(0..100);
    billing_reads(0..100);

    produce(100..1000);
    run_block();
    produce(1000..1100);
    assert_same_lines(&run_block(), &lines(100..1000));
    billing_reads(1000..1100);
    run_block();
    assert_eq!(column(&cli.json("topic list"), "name"), json!(["orders"]));

    produce(1100..2000);
    run_block();
    assert_eq!(stored(&cli, "orders-replay"), 0);
    produce(2000..2100);
    billing_reads(2000..2100);
    // Repeating the command neither takes a new range nor moves the group back.
    cli.ok("topic copy orders orders-replay --group billing --skip --later --yes");
    billing_reads(0..0);
    assert_same_lines(&run_block(), &lines(1100..2000));
    assert!(blocks.next().is_none());
}
