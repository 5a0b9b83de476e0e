//! Committing and fetching offsets, and their records.

use kafka_protocol::ResponseError::*;

use super::requests::{commit, fetch, fetch_all, heartbeat, join, offsets_in, sent_by};
use super::{SESSION, WALL_MS, World};
use crate::group::limits::{COMMIT_BYTES_MAX, GROUPS_MAX, REPLY_BYTES_MAX};
use crate::group::{Commit, Fetch, Groups, RecordError, copy_text, partition_for};
use crate::records::{Decoder, Record};

fn orders(partition: i32, offset: i64) -> (String, i32, i64) {
    ("orders".into(), partition, offset)
}

fn annotated(metadata: &str) -> Commit {
    let mut commit = commit("orders", 1, 42);
    let partition = &mut commit.request.topics[0].partitions[0];
    partition.committed_metadata = Some(copy_text(metadata));
    partition.committed_leader_epoch = 7;
    commit
}

#[test]
fn a_group_has_the_partition_that_kafka_gives_it() {
    // Java hashes these to 99162322, -1268878963 and the one number with no absolute value.
    assert_eq!(partition_for("hello", 50), 22);
    assert_eq!(partition_for("foobar", 50), 13);
    assert_eq!(partition_for("polygenelubricants", 50), 0);
}

#[test]
fn a_commit_comes_back_whole_after_a_restart() {
    let mut world = World::new();
    assert_eq!(world.error(annotated("naïve")), None);
    world.restart();
    let response = world.ask(fetch("orders", vec![1, 2]));
    let answers = response.topics[0].partitions.iter();
    let answers: Vec<_> = answers
        .map(|it| {
            (
                it.committed_offset,
                it.committed_leader_epoch,
                it.metadata.as_deref(),
            )
        })
        .collect();
    assert_eq!(answers, [(42, 7, Some("naïve")), (-1, -1, Some(""))]);
    assert_eq!(world.groups.next_deadline(), None);
}

#[test]
fn an_offset_is_stored_in_kafkas_format() {
    let mut world = World::new();
    world.ask(annotated("hi"));
    let (batch, mut decoder) = (&world.log[0], Decoder::new());
    let record = decoder
        .records(batch.header(), batch.body())
        .unwrap()
        .next()
        .unwrap()
        .unwrap();
    assert_eq!(
        record.key.unwrap(),
        b"\0\x01\0\x07billing\0\x06orders\0\0\0\x01"
    );
    let value = b"\0\x03\0\0\0\0\0\0\0\x2a\0\0\0\x07\0\x02hi";
    assert_eq!(
        record.value.unwrap(),
        [&value[..], &WALL_MS.to_be_bytes()].concat()
    );

    let mut groups = Groups::new(world.config.clone());
    let mut replay = |value| {
        groups.replay(
            &Record {
                value: Some(value),
                ..record.clone()
            },
            None,
        )
    };
    assert_eq!(replay(value), Err(RecordError::Malformed));
    assert_eq!(replay(b"\0\x09"), Err(RecordError::ValueVersion(9)));
}

#[test]
fn a_commit_and_a_fetch_behind_it_wait_for_the_log() {
    let mut world = World::new();
    world.log_is_slow = true;
    let kept = world.send(commit("orders", 0, 5));
    let lost = world.send(commit("orders", 0, 6));
    let fetched = world.send(fetch_all());
    assert!(world.is_waiting(kept));
    world.finish_append(Ok(()));
    assert_eq!(world.error_of(kept), None);
    assert!(world.is_waiting(fetched));
    world.finish_append(Err(CoordinatorNotAvailable));
    assert_eq!(world.error_of(lost), Some(CoordinatorNotAvailable));
    assert_eq!(offsets_in(&world.reply::<Fetch>(fetched)), [orders(0, 5)]);
}

#[test]
fn only_members_of_the_current_generation_commit() {
    let mut world = World::new();
    let [old] = world.form([join("")]);
    assert_eq!(world.error(commit("orders", 0, 1)), Some(UnknownMemberId));
    world.send(join(""));
    // A member commits what it has read before it gives up its partitions.
    assert_eq!(world.error(sent_by(&old, commit("orders", 0, 2))), None);
    let new = world.ask(join(&old.member_id));
    assert_eq!(
        world.error(sent_by(&old, commit("orders", 0, 3))),
        Some(IllegalGeneration)
    );
    assert_eq!(
        world.error(sent_by(&new, commit("orders", 0, 4))),
        Some(RebalanceInProgress)
    );
    assert_eq!(world.offsets(), [orders(0, 2)]);
}

#[test]
fn a_commit_counts_as_a_heartbeat() {
    let mut world = World::new();
    let [member] = world.form([join("")]);
    world.pass(SESSION / 2);
    world.ask(sent_by(&member, commit("orders", 0, 1)));
    world.pass(SESSION / 2);
    assert_eq!(world.error(heartbeat(&member)), None);
}

#[test]
fn a_bad_commit_stores_nothing() {
    let mut world = World::new();
    assert_eq!(
        world.error(commit("orders", 3, 1)),
        Some(UnknownTopicOrPartition)
    );
    assert_eq!(
        world.error(commit("missing", 0, 1)),
        Some(UnknownTopicOrPartition)
    );
    assert_eq!(
        world.error(Commit {
            version: 10,
            ..commit("", 0, 1)
        }),
        Some(UnknownTopicId)
    );
    for (version, error) in [(8, IllegalGeneration), (9, GroupIdNotFound)] {
        let mut commit = Commit {
            version,
            ..commit("orders", 0, 1)
        };
        commit.request.generation_id_or_member_epoch = 1;
        assert_eq!(world.error(commit), Some(error));
    }
    assert_eq!(
        world.error(annotated(&"m".repeat(4097))),
        Some(OffsetMetadataTooLarge)
    );
    assert!(world.log.is_empty());
}

#[test]
fn a_recreated_topic_inherits_no_offsets_even_if_the_tombstones_were_lost() {
    let mut world = World::new();
    world.ask(commit("orders", 0, 5));
    world.ask(commit("orders", 1, 6));
    world.log_is_slow = true;
    world.delete_topic("orders");
    world.create_topic("orders");
    world.log_is_slow = false;
    world.restart();
    assert_eq!(
        offsets_in(&world.ask(fetch("orders", vec![0]))),
        [orders(0, -1)]
    );
    world.ask(commit("orders", 0, 1));
    world.restart();
    assert_eq!(world.offsets(), [orders(0, 1)]);
}

#[test]
fn a_full_partition_refuses_new_groups_and_serves_the_old() {
    let mut world = World::new();
    let mut commit_in = |group: usize| {
        let mut commit = commit("orders", 0, 1);
        commit.request.group_id = copy_text(&group.to_string()).into();
        world.error(commit)
    };
    assert_eq!((0..GROUPS_MAX).find_map(&mut commit_in), None);
    assert_eq!(commit_in(GROUPS_MAX), Some(InvalidCommitOffsetSize));
    assert_eq!(commit_in(0), None);
    assert_eq!(world.error(join("")), Some(GroupMaxSizeReached));
}

#[test]
fn a_fetch_that_repeats_a_large_offset_past_the_limit_is_refused() {
    let mut world = World::new();
    world.ask(annotated(&"m".repeat(4096)));
    assert_eq!(
        world.error(fetch("orders", vec![1; REPLY_BYTES_MAX / 4096])),
        Some(InvalidRequest)
    );
}

#[test]
fn a_commit_past_the_limit_is_refused_before_it_is_built() {
    let mut world = World::new();
    let mut commit = annotated(&"m".repeat(4096));
    let (most, partitions) = (
        COMMIT_BYTES_MAX / 4096,
        &mut commit.request.topics[0].partitions,
    );
    partitions.resize(2 * most, partitions[0].clone());
    let config = world.config.clone();
    world.event(|_, input, _| assert!(commit.plan(input, &config).changes.len() <= most));
    assert_eq!(world.error(commit), Some(InvalidCommitOffsetSize));
    assert!(world.log.is_empty());
}
