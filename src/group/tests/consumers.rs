//! Groups of the consumer protocol.

use std::time::Duration;

use kafka_protocol::ResponseError::*;

use super::requests::{beat, commit, fetch_all};
use super::{REBALANCE, World};
use crate::group::limits::{HELD_BYTES_MAX, PARTITION_BYTES, PATTERNS_MAX, SUBSCRIBED_TOPICS_MAX};
use crate::group::{Commit, ConsumerHeartbeat, copy_text};

const SESSION: Duration = Duration::from_secs(45);
const SECOND: Duration = Duration::from_secs(1);

fn joining(id: &str) -> ConsumerHeartbeat {
    beat(id, 0, &["orders"], &[])
}

fn as_instance(mut beat: ConsumerHeartbeat) -> ConsumerHeartbeat {
    beat.request.instance_id = Some(copy_text("instance"));
    beat
}

fn matching(id: &str, epoch: i32, pattern: &str) -> ConsumerHeartbeat {
    let mut beat = beat(id, epoch, &[], &[]);
    beat.request.subscribed_topic_regex = Some(copy_text(pattern));
    beat
}

fn commit_by(id: &str, epoch: i32, partition: i32) -> Commit {
    let mut commit = commit("orders", partition, 1);
    commit.request.member_id = copy_text(id);
    commit.request.generation_id_or_member_epoch = epoch;
    commit
}

/// `a` has been told to give up partition 2, for `b`.
fn revoking() -> World {
    let mut world = World::new();
    assert_eq!(world.beat("a", 0, &[]), (2, vec![0, 1, 2]));
    assert_eq!(world.beat("b", 0, &[]), (3, vec![]));
    assert_eq!(world.beat("a", 2, &[0, 1, 2]), (2, vec![0, 1]));
    world
}

#[test]
fn a_partition_moves_only_once_its_owner_has_let_go_even_across_a_restart() {
    let mut world = revoking();
    world.restart();
    assert_eq!(world.beat("a", 2, &[0, 1, 2]), (2, vec![0, 1]));
    assert_eq!(world.beat("b", 3, &[]), (3, vec![]));
    assert_eq!(world.listed(), ["consumer Reconciling"]);
    assert_eq!(world.beat("a", 2, &[0, 1]), (3, vec![0, 1]));
    assert_eq!(world.beat("b", 3, &[]), (3, vec![2]));
    assert_eq!(world.listed(), ["consumer Stable"]);
    let written = world.log.len();
    world.beat("b", 3, &[2]);
    assert_eq!(world.log.len(), written);
}

#[test]
fn a_member_that_does_not_let_go_is_removed() {
    let mut world = revoking();
    for _ in 0..2 {
        world.beat("a", 2, &[0, 1, 2]);
        world.beat("b", 3, &[]);
        world.pass(REBALANCE / 2);
    }
    assert_eq!(world.beat("b", 3, &[]), (4, vec![0, 1, 2]));
    assert_eq!(
        world.error(beat("a", 2, &["orders"], &[])),
        Some(UnknownMemberId)
    );
}

#[test]
fn a_group_has_its_own_timing_and_a_waiting_member_asks_again_soon() {
    let mut world = revoking();
    let interval = |world: &mut World, id| {
        world
            .ask(beat(id, 3, &["orders"], &[]))
            .heartbeat_interval_ms
    };
    assert_eq!(interval(&mut world, "b"), 500);
    world.beat("a", 2, &[0, 1]);
    assert_eq!(interval(&mut world, "a"), 5000);
    world
        .settings
        .insert("consumer.heartbeat.interval.ms", 7 * SECOND);
    world
        .settings
        .insert("consumer.session.timeout.ms", SESSION + SECOND);
    assert_eq!(interval(&mut world, "b"), 7000);
    world.pass(SESSION);
    assert_eq!(world.described().members.len(), 1);
    world.pass(SECOND);
    assert_eq!(world.listed(), ["consumer Empty"]);
}

#[test]
fn a_reply_waits_for_the_log_and_a_failed_write_is_made_good_after_a_pause() {
    let mut world = revoking();
    world.log_is_slow = true;
    let released = world.send(beat(
        "a",
        2,
        &["orders"],
        &world.partitions("orders", &[0, 1]),
    ));
    let given = world.send(beat("b", 3, &["orders"], &[]));
    world.finish_append(Err(CoordinatorNotAvailable));
    let early = world.send(beat("b", 3, &["orders"], &[]));
    for ticket in [released, given, early] {
        assert_eq!(world.error_of(ticket), Some(CoordinatorNotAvailable));
    }
    assert!(world.uncommitted.is_empty());
    world.pass(SECOND);
    let given = world.send(beat("b", 3, &["orders"], &[]));
    assert!(world.is_waiting(given));
    world.finish_append(Ok(()));
    assert_eq!(world.error_of(given), None);
    world.log_is_slow = false;
    world.restart();
    assert_eq!(world.listed(), ["consumer Stable"]);
    assert_eq!(world.beat("a", 2, &[0, 1]), (3, vec![0, 1]));
}

#[test]
fn an_old_epoch_commits_only_what_the_member_has_had_ever_since() {
    let mut world = revoking();
    assert_eq!(world.error(commit_by("a", 2, 2)), None);
    world.beat("a", 2, &[0, 1]);
    assert_eq!(world.error(commit_by("a", 2, 0)), None);
    assert_eq!(world.error(commit_by("a", 2, 2)), Some(StaleMemberEpoch));
    world.ask(beat("b", -1, &[], &[]));
    assert_eq!(world.beat("a", 3, &[0, 1]), (4, vec![0, 1, 2]));
    world.restart();
    assert_eq!(world.error(commit_by("a", 2, 1)), None);
    assert_eq!(world.error(commit_by("a", 3, 2)), Some(StaleMemberEpoch));
    assert_eq!(world.error(commit_by("a", 5, 0)), Some(StaleMemberEpoch));
    assert_eq!(world.error(commit("orders", 0, 1)), Some(UnknownMemberId));
    let mut fetch = fetch_all();
    fetch.request.member_id = Some(copy_text("a"));
    fetch.request.member_epoch = 3;
    assert_eq!(world.error(fetch), Some(StaleMemberEpoch));
}

#[test]
fn a_static_member_comes_back_to_its_partitions_without_a_rebalance() {
    let mut world = World::new();
    let first = world.heard(as_instance(joining("a")));
    assert_eq!(world.heard(as_instance(joining("a"))), first);
    assert_eq!(
        world.error(as_instance(joining("b"))),
        Some(UnreleasedInstanceId)
    );
    assert_eq!(world.error(as_instance(beat("a", -2, &[], &[]))), None);
    world.restart();
    assert_eq!(world.heard(as_instance(joining("b"))), first);
    assert_eq!(
        world.error(as_instance(beat("a", 2, &[], &[]))),
        Some(FencedInstanceId)
    );
}

#[test]
fn a_pattern_follows_topics_as_they_come_grow_and_go() {
    let mut world = World::new();
    let assigned = |world: &mut World, epoch| world.heard(matching("a", epoch, "or.*s"));
    assert_eq!(assigned(&mut world, 0).1.len(), 3);
    world.create_topic("organs");
    world.create_topic("ordersx");
    assert_eq!(assigned(&mut world, 2).1.len(), 6);
    world.restart();
    world.grow_topic("organs", 4);
    assert_eq!(assigned(&mut world, 3).1.len(), 7);
    world.delete_topic("orders");
    let left = (5, world.partitions("organs", &[0, 1, 2, 3]));
    assert_eq!(assigned(&mut world, 4), left);
    world.create_topic("unrelated");
    assert_eq!(assigned(&mut world, 5), left);
}

#[test]
fn a_costly_pattern_is_matched_bit_by_bit_and_a_restart_takes_nothing_away_meanwhile() {
    let mut world = World::new();
    for number in 0..200 {
        world.create_topic(&format!("a-topic-with-a-long-name-{number}"));
    }
    let costly = |epoch| matching("a", epoch, "a-topic.*|x{1000}");
    assert_eq!(world.heard(costly(0)), (1, vec![]));
    world.pass(SECOND);
    let all = world.heard(costly(1));
    assert_eq!(all.1.len(), 600);
    world.restart();
    assert_eq!(world.heard(costly(2)), all);
    world.pass(SECOND);
    assert_eq!(world.heard(costly(2)), all);
}

#[test]
fn a_crowd_that_joins_at_once_costs_two_assignments() {
    let mut world = World::with(&["group.consumer.assignment.interval.ms=1000"]);
    world.grow_topic("orders", 10_000);
    let ids: Vec<String> = (0..500).map(|number| number.to_string()).collect();
    let mut heard: Vec<_> = ids.iter().map(|id| world.beat(id, 0, &[])).collect();
    assert!(heard.iter().all(|(epoch, _)| *epoch == 2));
    world.pass(SECOND);
    for _ in 0..2 {
        for (id, heard) in ids.iter().zip(&mut heard) {
            *heard = world.beat(id, heard.0, &heard.1);
        }
    }
    assert!(
        heard
            .iter()
            .all(|(epoch, owned)| (*epoch, owned.len()) == (501, 20))
    );
    assert_eq!(world.listed(), ["consumer Stable"]);
}

#[test]
fn a_dropped_topic_is_revoked_before_the_next_assignment_is_due() {
    let mut world = World::with(&["group.consumer.assignment.interval.ms=1000"]);
    let (epoch, owned) = world.heard(joining("a"));
    assert_eq!(world.heard(beat("a", epoch, &[], &owned)), (epoch, vec![]));
    assert_eq!(world.listed(), ["consumer Assigning"]);
}

#[test]
fn a_refused_join_changes_nothing() {
    let mut world = World::with(&[
        "group.consumer.max.size=101",
        "group.consumer.assignors=range",
    ]);
    let mut uniform = joining("a");
    uniform.request.server_assignor = Some(copy_text("uniform"));
    assert_eq!(world.error(uniform), Some(UnsupportedAssignor));
    assert_eq!(
        world.error(matching("a", 0, "(")),
        Some(InvalidRegularExpression)
    );
    assert_eq!(
        world.error(joining(&"a".repeat(1025))),
        Some(InvalidRequest)
    );
    let names = vec!["name"; 200_000];
    assert_eq!(world.error(beat("a", 0, &names, &[])), Some(InvalidRequest));
    assert!(world.log.is_empty() && world.listed().is_empty());

    for id in (0..PATTERNS_MAX).map(|number| number.to_string()) {
        world.heard(matching(&id, 0, &id));
    }
    // The second shows that nothing is compiled.
    for pattern in ["another", "("] {
        assert_eq!(
            world.error(matching("a", 0, pattern)),
            Some(GroupMaxSizeReached)
        );
    }
    world.heard(matching("a", 0, "7"));
    let before = world.described();
    assert_eq!(world.error(joining("b")), Some(GroupMaxSizeReached));
    assert_eq!(world.described(), before);
}

#[test]
fn a_group_with_no_room_for_more_partitions_keeps_those_it_has() {
    let mut world = World::new();
    let before = world.heard(matching("a", 0, ".*"));
    for name in (0..=HELD_BYTES_MAX / (10_000 * PARTITION_BYTES)).map(|number| number.to_string()) {
        world.create_topic(&name);
        world.grow_topic(&name, 10_000);
    }
    assert_eq!(world.heard(matching("a", 2, ".*")), before);
    world.topics.truncate(2);
    assert_eq!(world.heard(matching("a", 2, ".*")).1.len(), 10_003);
}

#[test]
fn a_group_that_names_too_many_topics_takes_only_subscriptions_that_it_has() {
    const EACH: usize = 10_000;
    let mut world = World::with(&["group.consumer.assignment.interval.ms=1000"]);
    let mut join = |id: usize, first: usize| {
        let names: Vec<_> = (first..first + EACH).map(|it| it.to_string()).collect();
        let names: Vec<_> = names.iter().map(String::as_str).collect();
        world.error(beat(&id.to_string(), 0, &names, &[]))
    };
    let most = SUBSCRIBED_TOPICS_MAX / EACH;
    assert_eq!((0..most).find_map(|id| join(id, id)), None);
    assert_eq!(join(most, most), Some(GroupMaxSizeReached));
    assert_eq!(join(most, 0), None);
}
