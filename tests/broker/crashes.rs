//! `kill -9`, and the damage that a crash can leave in a partition's files.

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;

use crate::support::batch::{Batch, Record, assert_same_records, numbered};
use crate::support::broker::Broker;
use crate::support::load::Load;
use crate::support::requests::{LATEST, Topic};
use crate::support::{KIB, files, kafka};

#[test]
fn repeated_kills_under_load_lose_duplicate_and_reorder_nothing() {
    // Small journals and segments, so that kills also find journals wrapping and segments rolling.
    let mut broker = Broker::new(2)
        .with(&["shard.journal.bytes=4194304"])
        .started();
    let mut load = Load::new(&broker, 4, 250, &["segment.bytes=1048576"]);
    let topic = broker.client().topic("load0");
    let mut interrupted = 0;
    for (round, (shards, requests)) in
        (1..).zip([(3, 60), (1, 90), (4, 25), (2, 70), (2, 40), (3, 50)])
    {
        broker.client().await_coordinator("group");
        load.run_into(&mut broker, requests, |broker| {
            broker.client().commit("group", &topic, round as i32, round);
            broker.kill();
        });
        interrupted += load.unacknowledged_requests();
        broker.set_shards(shards);
        broker.start();
        load.assert_none_lost(&broker);
        for earlier in 1..=round {
            assert_eq!(
                broker.client().committed("group", &topic, earlier as i32),
                earlier
            );
        }
    }
    assert!(interrupted > 0, "no kill found a request in flight");
    load.run(&broker, 1);
    assert_eq!(load.assert_clean_prefixes(&broker), load.records_sent());

    broker.stop();
    let dirs =
        (0..4).flat_map(|topic| (0..250).map(move |partition| (format!("load{topic}"), partition)));
    let dirs: Vec<_> = dirs
        .map(|(topic, partition)| broker.partition_dir(&topic, partition))
        .collect();
    assert!(broker.segments("load0", 0).len() > 1);
    assert_eq!(kafka::dump_log_segments(&dirs), load.records_sent());
}

#[test]
fn kills_during_recovery_lose_nothing() {
    let mut broker = Broker::new(2).started();
    let mut load = Load::new(&broker, 1, 200, &[]);
    load.run_into(&mut broker, 40, Broker::kill);
    // Most of these partitions are only in the journal, so their directories show how far a replay has come.
    for (shards, dirs) in [(1, 20), (3, 60), (1, 110), (2, 160)] {
        broker.set_shards(shards);
        broker.kill_while_starting(dirs);
    }
    broker.start();
    load.assert_none_lost(&broker);
    load.run(&broker, 2);
    assert_eq!(load.assert_clean_prefixes(&broker), load.records_sent());
}

#[test]
fn a_clean_stop_under_load_leaves_segments_that_need_no_journal() {
    let mut broker = Broker::new(3).started();
    let mut load = Load::new(&broker, 2, 60, &[]);
    load.run_into(&mut broker, 30, Broker::stop);
    let journals = files::journals(broker.data());
    assert_eq!(journals.len(), 3);
    journals
        .iter()
        .for_each(|journal| fs::remove_file(journal).unwrap());
    broker.start();
    load.assert_none_lost(&broker);
    load.run(&broker, 1);
    assert_eq!(load.assert_clean_prefixes(&broker), load.records_sent());
}

const RECORDS: i64 = 1000;
const VALUE_BYTES: usize = 3 * KIB;

/// A stopped broker with one partition of three segments.
fn stopped_with_segments() -> (Broker, Topic) {
    let mut broker = Broker::new(1).started();
    let topic = broker
        .client()
        .create_topic("log", 1, &["segment.bytes=1048576"]);
    broker
        .client()
        .append_in_batches(&topic, 0, &numbered(0..RECORDS, VALUE_BYTES), 5);
    broker.stop();
    assert_eq!(broker.segments("log", 0).len(), 3);
    (broker, topic)
}

/// Starts the broker, and checks that the log holds `end` records, finds them by offset and time, and goes on.
fn assert_recovers(broker: &mut Broker, topic: &Topic, end: i64) {
    broker.start();
    let mut client = broker.client();
    assert_eq!(client.offset_at(topic, 0, LATEST), end);
    for offset in (0..end).step_by(37) {
        assert_eq!(
            client.offset_at(topic, 0, Record::numbered(offset, 0).timestamp),
            offset
        );
        let mut records = client.fetch(topic, 0, offset).records.unwrap();
        assert_eq!(
            Batch::split_all(&mut records)[0].base_offset,
            offset - offset % 5
        );
    }
    client.append(topic, 0, &numbered(end..end + 5, VALUE_BYTES));
    assert_same_records(
        &client.records(topic, 0),
        &numbered(0..end + 5, VALUE_BYTES),
        "after recovery",
    );
    broker.stop();
}

fn append_to(file: &Path, bytes: &[u8]) {
    File::options()
        .append(true)
        .open(file)
        .unwrap()
        .write_all(bytes)
        .unwrap();
}

#[test]
fn a_torn_tail_is_cut_and_whole_batches_before_it_are_kept() {
    let (mut broker, topic) = stopped_with_segments();
    let stored = |base_offset, leader_epoch| {
        Batch {
            base_offset,
            leader_epoch,
            ..Batch::numbered(base_offset..base_offset + 5, VALUE_BYTES)
        }
        .encode()
    };
    let tears: [fn(Vec<u8>) -> Vec<u8>; 5] = [
        |batch| batch[..7].to_vec(),
        |batch| batch[..batch.len() - 1].to_vec(),
        |batch| vec![0; batch.len()],
        |batch| [&batch[..KIB], &vec![0; batch.len() - KIB]].concat(),
        |batch| [&7i64.to_be_bytes(), &batch[8..]].concat(),
    ];
    let mut end = RECORDS;
    for tear in tears {
        let active = broker.segments("log", 0).pop().unwrap();
        let batches = Batch::split_all(&mut fs::read(&active).unwrap().into());
        let epoch = batches.last().unwrap().leader_epoch;
        append_to(
            &active,
            &[stored(end, epoch), tear(stored(end + 5, epoch))].concat(),
        );
        assert_recovers(&mut broker, &topic, end + 5);
        end += 10;
    }
    assert_eq!(
        kafka::dump_log_segments(&[broker.partition_dir("log", 0)]),
        end as usize
    );
}

#[test]
fn lost_and_torn_indexes_are_rebuilt() {
    let (mut broker, topic) = stopped_with_segments();
    let dir = broker.partition_dir("log", 0);
    let damages: [fn(&Path); 4] = [
        |index| fs::remove_file(index).unwrap(),
        |index| fs::write(index, b"").unwrap(),
        |index| append_to(index, &[0xee; 29]),
        |index| {
            File::options()
                .write(true)
                .open(index)
                .unwrap()
                .set_len(13)
                .unwrap()
        },
    ];
    let mut end = RECORDS;
    for damage in damages {
        for extension in ["index", "timeindex"] {
            files::with_extension(&dir, extension)
                .iter()
                .for_each(|index| damage(index));
            assert_recovers(&mut broker, &topic, end);
            end += 5;
        }
    }
    fs::write(dir.join("checkpoint"), b"not a checkpoint").unwrap();
    assert_recovers(&mut broker, &topic, end);
    assert_eq!(kafka::dump_log_segments(&[dir]), end as usize + 5);
}

#[test]
fn overwritten_indexes_do_not_mislead_reads() {
    let (mut broker, topic) = stopped_with_segments();
    let mut end = RECORDS;
    for filler in [0x00, 0xee] {
        for extension in ["index", "timeindex"] {
            for index in files::with_extension(&broker.partition_dir("log", 0), extension) {
                fs::write(
                    &index,
                    vec![filler; fs::metadata(&index).unwrap().len() as usize],
                )
                .unwrap();
            }
        }
        assert_recovers(&mut broker, &topic, end);
        end += 5;
    }
}

#[test]
fn a_lost_segment_stops_the_start_and_is_not_taken_for_an_end() {
    let (mut broker, topic) = stopped_with_segments();
    let (middle, aside) = (
        broker.segments("log", 0).remove(1),
        broker.home().join("aside"),
    );
    fs::rename(&middle, &aside).unwrap();
    let before = files::fingerprint(&broker.partition_dir("log", 0));
    let message = broker.refusal();
    assert!(
        message.contains(middle.file_name().unwrap().to_str().unwrap()),
        "{message}"
    );
    assert_eq!(files::fingerprint(&broker.partition_dir("log", 0)), before);
    fs::rename(&aside, &middle).unwrap();
    assert_recovers(&mut broker, &topic, RECORDS);
}
