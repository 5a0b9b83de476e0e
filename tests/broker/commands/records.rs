use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::process::Stdio;

use serde_json::json;

use super::{Cli, Outcome, assert_same_lines, column, lines};
use crate::support::batch::{Codec, numbered};
use crate::support::broker::Broker;
use crate::support::process::{run, tool};
use crate::support::{MIB, START_MS, requests, wait_for, wait_until};

pub fn round_trips(broker: &Broker) {
    let cli = Cli::of(broker);
    cli.ok("topic create bulk small -p 1");
    let text = lines(0..30_000) + &"x".repeat(900_000) + "\n\nlast\n";
    for codec in Codec::ALL {
        let said = cli.feed(&format!("produce bulk -z {}", codec.name()), &text);
        assert_eq!(said, "Produced 30003 records to bulk.\n");
    }
    assert!(cli.ok("consume bulk --to-end") == text.repeat(Codec::ALL.len()));

    cli.feed(
        "produce small -K : -H a=1 -H b= --tombstones",
        "\u{feff}k:v:w\r\n \r\ngone:\r\n",
    );
    cli.feed(r"produce small -d \xff\0 -k fixed", b"\x80\r\n\xff\0");
    cli.feed("produce small --whole-file", "one\ntwo\n");
    let records = json!(cli.json_lines("consume small -e"));
    assert_eq!(column(&records, "key"), json!(["k", "gone", "fixed", null]));
    let values = json!(["v:w", null, {"base64": "gA0K"}, "one\ntwo\n"]);
    assert_eq!(column(&records, "value"), values);
    let headers = json!([{"key": "a", "value": "1"}, {"key": "b", "value": ""}]);
    assert_eq!(records[0]["headers"], headers);
    let formatted = cli.ok(r"consume small -n 3 -f %t/%p/%o\t%k=%v{hex}(%V)%h%%\n");
    let expected =
        "small/0/0\tk=763a77(3)a=1,b=%\nsmall/0/1\tgone=(-1)a=1,b=%\nsmall/0/2\tfixed=800d0a(3)%\n";
    assert_eq!(formatted, expected);
    assert_eq!(
        cli.run("consume small -o 2 -n 1 -f %v", b"").stdout,
        b"\x80\r\n"
    );

    // Batches are split until they fit, and only a record that cannot fit is refused.
    cli.ok("topic create narrow -p 1 -c max.message.bytes=5000");
    cli.feed("produce narrow", lines(0..100_000));
    let too_long = format!("before\n{}\nafter\n", "x".repeat(6000));
    cli.run("produce narrow", too_long.as_bytes())
        .failure("max.message.bytes (1 record acknowledged)");
    assert!(cli.ok("consume narrow -e") == lines(0..100_000) + "before\n");
}

pub fn positions(broker: &Broker) {
    let (cli, mut client) = (Cli::of(broker), broker.client());
    let topic = client.create_topic("timed", 2, &[]);
    client.append(&topic, 0, &numbered(0..10, 1));
    let keys = |options: &str| cli.ok(&format!("consume timed -e -f %k, {options}"));
    assert_eq!(keys("--count 3"), "0,1,2,");
    assert_eq!(keys("--from 7 --partition 0"), "7,8,9,");
    assert_eq!(keys("--from -2"), "8,9,");
    assert_eq!(keys(&format!("--from @{}", *START_MS + 6)), "6,7,8,9,");
    assert_eq!(keys("--from -1d --count 1"), "0,");
    for options in [
        "--from end",
        "--from 2999-01-01",
        "--partition 1",
        "--count 0",
    ] {
        assert_eq!(keys(options), "", "{options}");
    }
    client.call(&requests::delete_records("timed", &[(0, 8)]));
    assert_eq!(keys("--from 3 -p 0"), "8,9,");
    cli.fails(
        "consume timed --from 11 -p 0",
        "past the end of timed-0, which is 10",
    );
    cli.fails("consume timed -p 2", "no partition 2");
    cli.fails("produce timed -p 2", "no partition 2");
    for line in ["consume timid", "produce timid"] {
        cli.fails(line, "\"timid\" does not exist");
    }
}

#[test]
fn what_is_produced_is_consumed_whole() {
    round_trips(&Broker::new(1).started());
}

#[test]
fn consuming_starts_and_stops_where_it_is_told() {
    positions(&Broker::new(2).started());
}

#[test]
fn keys_go_where_other_clients_put_them() {
    let broker = Broker::new(2).started();
    let cli = Cli::of(&broker);
    cli.ok("topic create ours theirs -p 7");
    let file = broker.home().join("keyed");
    fs::write(
        &file,
        String::from_iter((0..500).map(|n| format!("user-{n}:{n}\n"))),
    )
    .unwrap();
    cli.ok(&format!("produce ours -K : {}", file.display()));
    let options = [
        "-P",
        "-K:",
        "-Xpartitioner=murmur2_random",
        "-ttheirs",
        "-b",
    ];
    run(tool("kcat")
        .args(options)
        .arg(broker.address().to_string())
        .arg("-l")
        .arg(&file));
    let [ours, theirs] =
        ["ours", "theirs"].map(|it| cli.ok(&format!(r"consume {it} -e -f %k/%p\n")));
    assert_eq!(ours.lines().count(), 500);
    assert_same_lines(&ours, &theirs);
}

#[test]
fn bad_input_stops_the_producer_after_the_records_before_it() {
    let broker = Broker::new(1).started();
    let cli = Cli::of(&broker);
    cli.ok("topic create plain -p 1");
    let keyless = cli.run("produce plain -K :", b"a:1\nb\nc:3\n");
    keyless.failure("record 2 of standard input: it has no key delimiter (1 record acknowledged)");
    cli.run("produce plain", b"\xff\xfea\0\n\0")
        .failure("UTF-16");
    cli.run("produce plain", b"a\rb\r").failure("CR alone");
    cli.run("produce plain", &vec![b'x'; 65 * MIB])
        .failure("it is longer than");
    assert_eq!(cli.ok("consume plain -e"), "1\n");
    cli.ok("topic create keyed -c cleanup.policy=compact");
    cli.run("produce keyed", b"no key\n")
        .failure("without a key (0 records acknowledged)");
}

#[test]
fn each_line_arrives_as_it_is_typed_and_new_partitions_are_followed() {
    let broker = Broker::new(1).started();
    let cli = Cli::of(&broker);
    cli.ok("topic create chat -p 1");
    let (consumer, _) = cli.start("consume chat");
    let (mut producer, mut keyboard) = cli.start("produce chat");
    for count in 1..=3 {
        writeln!(keyboard, "{}", count - 1).unwrap();
        wait_until("the line to arrive", || {
            consumer.stdout() == lines(0..count)
        });
    }
    drop(keyboard);
    producer.succeed();
    cli.ok("topic add-partitions chat -n 1");
    cli.feed("produce chat -p 1", "3\n");
    wait_until("the new partition's line", || {
        consumer.stdout() == lines(0..4)
    });
}

#[test]
fn a_broker_that_goes_away_fails_both_ends() {
    let mut broker = Broker::new(1).started();
    let cli = Cli::of(&broker);
    cli.ok("topic create chat -p 1");
    let (mut consumer, _) = cli.start("consume chat --timeout 2");
    let (mut producer, mut keyboard) = cli.start("produce chat --timeout 2");
    writeln!(keyboard, "0").unwrap();
    wait_until("the line to arrive", || consumer.stdout() == lines(0..1));
    broker.kill();
    writeln!(keyboard, "lost").unwrap();
    drop(keyboard);
    Outcome::of(&mut producer).failure(" acknowledged)");
    Outcome::of(&mut consumer).failure("127.0.0.1");
}

#[test]
fn a_closed_pipe_ends_the_consumer_quietly() {
    let broker = Broker::new(1).started();
    let cli = Cli::of(&broker);
    for (topic, count) in [("quiet", 1), ("busy", 200_000)] {
        cli.ok(&format!("topic create {topic} -p 1"));
        cli.feed(&format!("produce {topic}"), lines(0..count));
        let mut consume = cli.command(&format!("consume {topic}"));
        let mut child = consume
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        let first = BufReader::new(child.stdout.take().unwrap()).lines().next();
        assert_eq!(first.unwrap().unwrap(), "0");
        wait_for("the consumer to end", || child.try_wait().unwrap());
        let mut said = String::new();
        child
            .stderr
            .take()
            .unwrap()
            .read_to_string(&mut said)
            .unwrap();
        assert_eq!((child.wait().unwrap().code(), &*said), (Some(0), ""));
    }
}

#[test]
fn control_characters_never_reach_a_terminal() {
    let broker = Broker::new(1).started();
    let cli = Cli::of(&broker);
    cli.ok("topic create tricks -p 1");
    let trick = "é\x1b[2J\x07\u{9b}";
    cli.feed(
        &format!("produce tricks -k {trick} -H {trick}={trick}"),
        trick,
    );
    assert_eq!(cli.ok("consume tricks -e"), format!("{trick}\n"));
    let shown = cli
        .on_a_terminal("consume tricks -e -f %k,%v,%h", &[])
        .success();
    assert_eq!(shown, "%,%,%=%".replace('%', r"é\x1b[2J\x07\u{9b}"));

    cli.ok(&format!("consume tricks -e --group {trick}"));
    let (data, offline) = (broker.data().display(), Cli::offline());
    for shown in [
        cli.ok("consume tricks -e --json"),
        cli.ok("group list"),
        cli.ok("group list --json"),
        cli.ok(&format!("group describe {trick}")),
        offline.ok(&format!("log dump {data} --records")),
    ] {
        assert!(shown.contains("[2J"), "{shown}");
        assert!(!shown.contains(['\x1b', '\x07', '\u{9b}']), "{shown:?}");
    }
}
