use std::fs;
use std::path::Path;

use serde_json::{Value, json};

use super::{Cli, column};
use crate::support::batch::{Batch, HEADER_BYTES, LENGTH_AT, numbered};
use crate::support::broker::Broker;
use crate::support::{files, wait_until};

const VALUE_BYTES: usize = 10_000;

pub fn verify(path: &Path) -> Value {
    Cli::offline().json(&format!("log verify {}", path.display()))
}

pub fn dump(path: &Path, options: &str, kind: &str) -> Value {
    let lines = Cli::offline().json_lines(&format!("log dump {} {options}", path.display()));
    lines.into_iter().filter(|it| it["kind"] == kind).collect()
}

/// Changes a file, expects both commands to name the place, and puts the file back.
#[track_caller]
pub fn assert_found(target: &Path, file: &Path, change: impl FnOnce(&mut Vec<u8>), place: &str) {
    let original = fs::read(file).unwrap();
    let mut changed = original.clone();
    change(&mut changed);
    fs::write(file, changed).unwrap();
    for name in ["verify", "dump"] {
        let line = format!("log {name} {}", target.display());
        Cli::offline().fails(&line, &format!("{}{place}", file.display()));
    }
    fs::write(file, original).unwrap();
}

#[test]
fn a_stopped_brokers_files_are_shown_and_any_damage_is_placed() {
    let mut broker = Broker::new(1).started();
    let mut client = broker.client();
    let topic = client.create_topic("orders", 1, &["segment.bytes=1048576"]);
    for offset in (0..300).step_by(10) {
        client.append(&topic, 0, &numbered(offset..offset + 10, VALUE_BYTES));
    }
    broker.stop();
    let (data, dir) = (broker.data(), broker.partition_dir("orders", 0));
    let (segments, before) = (broker.segments("orders", 0), files::fingerprint(data));
    for (path, records) in [(data, 300), (&dir, 300), (&segments[1], 100)] {
        let report = verify(path);
        assert_eq!(
            (&report["records"], &report["findings"]),
            (&json!(records), &json!([]))
        );
    }
    assert_eq!(
        column(&dump(&dir, "--records", "record"), "offset"),
        Value::from_iter(0..300)
    );
    assert_eq!(dump(&dir, "", "checkpoint")[0]["end_offset"], 300);
    let (segment, second) = (
        &segments[0],
        Batch::numbered(0..10, VALUE_BYTES).encode().len(),
    );
    let entry = &dump(&segment.with_extension("index"), "", "index")[0];
    assert_eq!(
        (&entry["offset"], &entry["batch_position"]),
        (&json!(19), &json!(second))
    );
    let text = Cli::offline().ok(&format!("log dump {}", segment.display()));
    assert!(text.contains(&format!(
        "\nbatch position={second} base_offset=10 last_offset=19 records=10 "
    )));
    assert_eq!(files::fingerprint(data), before);

    let place = format!(" at byte {second}: ");
    // The base offset, the length, the magic, the checksum and a record.
    for at in [7, LENGTH_AT, LENGTH_AT + 3, 16, 17, HEADER_BYTES + 500] {
        assert_found(data, segment, |bytes| bytes[second + at] ^= 1, &place);
    }
    for cut in [second, second + 100] {
        assert_found(&dir, segment, |bytes| bytes.truncate(cut), &place);
    }
    assert_found(
        data,
        &segment.with_extension("index"),
        |bytes| bytes[15] ^= 1,
        " at byte 8: ",
    );
    assert_found(
        data,
        &segment.with_extension("timeindex"),
        |bytes| bytes[7] ^= 1,
        " at byte 0: ",
    );
    assert_found(
        data,
        &dir.join("checkpoint"),
        |bytes| bytes[9] ^= 1,
        ": its checksum",
    );
    assert_found(
        data,
        &dir.join("partition.metadata"),
        |bytes| bytes[0] ^= 1,
        ": it gives no",
    );

    let copy = broker.home().join("copy.log");
    fs::copy(&segments[1], &copy).unwrap();
    assert_eq!(verify(&copy)["records"], 100);
    assert_found(
        &copy,
        &copy,
        |bytes| bytes.truncate(100),
        " at byte 0: the file ends inside",
    );
    fs::remove_file(&segments[1]).unwrap();
    let cli = Cli::offline();
    cli.fails(
        &format!("log verify {}", data.display()),
        &format!("{}: it is missing", segments[1].display()),
    );
    cli.fails(
        &format!("log verify {}", broker.home().display()),
        "not a data directory",
    );
    cli.fails("log dump /missing", "/missing");
}

#[test]
fn records_that_only_a_journal_has_are_counted_and_are_no_loss() {
    let mut broker = Broker::new(1).started();
    let mut client = broker.client();
    let topic = client.create_topic("orders", 2, &[]);
    // The writes behind the journal are aligned, so the segment ends inside a batch.
    for offset in 0..40 {
        client.append(&topic, 0, &numbered(offset..offset + 1, VALUE_BYTES));
    }
    wait_until("a segment", || files::log_bytes(broker.data()) > 0);
    for offset in 0..3 {
        client.append(&topic, 1, &numbered(offset..offset + 1, 10));
    }
    broker.freeze();
    assert_eq!(
        column(&verify(broker.data())["findings"], "kind"),
        json!(["warning"])
    );
    broker.kill();

    let data = broker.data();
    let report = verify(data);
    assert_eq!(
        (&report["records"], &report["findings"]),
        (&json!(43), &json!([]))
    );
    assert_eq!(verify(&broker.partition_dir("orders", 0))["records"], 40);
    let batches = dump(data, "", "batch");
    let journaled = batches.as_array().unwrap().iter();
    let journaled = Vec::from_iter(journaled.filter(|it| it["only_in_journal"] == true));
    assert_eq!(report["only_in_journals"], journaled.len());
    let [.., first, _, _] = journaled[..] else {
        panic!("{journaled:?}");
    };
    assert_eq!(
        (&first["partition"], &first["base_offset"]),
        (&json!("orders-1"), &json!(0))
    );

    let journal = &files::journals(data)[0];
    let at = first["position"].as_u64().unwrap() as usize;
    let place = format!(" at byte {}: the entry cannot be read", at - 36);
    assert_found(
        data,
        journal,
        |bytes| bytes[at + HEADER_BYTES + 5] ^= 1,
        &place,
    );
    assert_found(
        data,
        journal,
        |bytes| bytes[13] ^= 1,
        " at byte 0: its header",
    );
}

#[test]
fn a_compacted_log_is_intact() {
    let mut broker = Broker::new(1)
        .with(&["log.cleaner.backoff.ms=50"])
        .started();
    let cli = Cli::of(&broker);
    cli.ok("topic create state -p 1 -c cleanup.policy=compact -c segment.bytes=1048576 -c min.cleanable.dirty.ratio=0.01");
    let line = |n| format!("{}:{}\n", n % 50, "x".repeat(1000));
    cli.feed("produce state -K :", String::from_iter((0..4000).map(line)));
    wait_until("a compaction", || cli.ok("consume state -n 1 -f %o") != "0");
    broker.stop();
    let report = verify(broker.data());
    assert_eq!(report["findings"], json!([]));
    assert!((50..4000).contains(&report["records"].as_u64().unwrap()));
}
