//! Deleting groups and offsets, and letting them expire.

use std::time::Duration;

use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::OffsetDeleteRequest;
use kafka_protocol::messages::offset_delete_request::{
    OffsetDeleteRequestPartition, OffsetDeleteRequestTopic,
};

use super::World;
use super::requests::{beat, commit, group_id, heartbeat, join, leave, subscribe};
use crate::group::{Delete, Join, copy_text};

const MINUTE: Duration = Duration::from_secs(60);
const MOMENT: Duration = Duration::from_secs(1);

fn delete() -> Delete {
    Delete(group_id())
}

fn delete_offset(topic: &str) -> OffsetDeleteRequest {
    let topic = OffsetDeleteRequestTopic::default()
        .with_name(copy_text(topic).into())
        .with_partitions(vec![OffsetDeleteRequestPartition::default()]);
    OffsetDeleteRequest::default()
        .with_group_id(group_id())
        .with_topics(vec![topic])
}

/// Offsets last a minute, and `orders` and `refunds` have one each.
fn committed() -> World {
    let mut world = World::with(&["offsets.retention.minutes=1"]);
    world.create_topic("refunds");
    world.ask(commit("orders", 0, 1));
    world.ask(commit("refunds", 0, 1));
    world
}

impl World {
    fn topics_after_sweep(&mut self) -> Vec<String> {
        self.sweep();
        self.offsets().into_iter().map(|offset| offset.0).collect()
    }

    #[track_caller]
    fn assert_no_trace(&mut self) {
        assert_eq!(self.listed(), [""; 0]);
        assert_eq!(self.groups.held_bytes(), 0);
        self.compact(self.log.len(), false);
        assert!(self.log.is_empty());
    }
}

#[test]
fn only_an_empty_group_is_deleted_and_nothing_of_it_stays() {
    let mut world = committed();
    world.beat("a", 0, &[]);
    assert_eq!(world.error(delete()), Some(NonEmptyGroup));
    world.ask(beat("a", -1, &[], &[]));
    world.log_is_slow = true;
    world.send(commit("orders", 1, 1));
    world.log_is_slow = false;
    assert_eq!(world.error(delete()), None);
    world.assert_no_trace();
    assert_eq!(world.error(delete()), Some(GroupIdNotFound));
}

#[test]
fn a_deletion_that_the_log_refuses_deletes_nothing() {
    let mut world = committed();
    world.log_is_slow = true;
    for ticket in [world.send(delete()), world.send(delete_offset("orders"))] {
        world.finish_append(Err(CoordinatorNotAvailable));
        assert_eq!(world.error_of(ticket), Some(CoordinatorNotAvailable));
    }
    assert_eq!(world.offsets().len(), 2);
}

#[test]
fn a_group_with_more_offsets_than_one_write_holds_is_deleted_whole() {
    let mut world = World::new();
    let id = || copy_text(&"g".repeat(1024)).into();
    for topic in ["a", "b"] {
        world.create_topic(topic);
        world.grow_topic(topic, 10_000);
        let mut commit = commit(topic, 0, 1);
        commit.request.group_id = id();
        let partitions = &mut commit.request.topics[0].partitions;
        *partitions = (0..10_000)
            .map(|index| partitions[0].clone().with_partition_index(index))
            .collect();
        assert_eq!(world.error(commit), None);
    }
    assert_eq!(world.error(Delete(id())), None);
    assert_eq!(world.log.len(), 4);
    world.assert_no_trace();
}

#[test]
fn an_offset_is_deleted_only_if_no_member_may_be_using_it() {
    let mut world = committed();
    let [member] = world.form([join("")]);
    assert_eq!(
        world.error(delete_offset("refunds")),
        Some(GroupSubscribedToTopic)
    );
    world.ask(leave(&member));
    let mut joining = beat("a", 0, &[], &[]);
    joining.request.subscribed_topic_regex = Some(copy_text("o.*"));
    world.heard(joining);
    assert_eq!(
        world.error(delete_offset("orders")),
        Some(GroupSubscribedToTopic)
    );
    assert_eq!(world.error(delete_offset("refunds")), None);
    world.restart();
    assert_eq!(world.offsets(), [("orders".into(), 0, 1)]);
}

#[test]
fn without_members_each_offset_expires_after_its_own_commit() {
    let mut world = committed();
    world.pass(MINUTE - MOMENT);
    world.ask(commit("orders", 0, 2));
    assert_eq!(world.topics_after_sweep(), ["orders", "refunds"]);
    world.pass(MOMENT);
    assert_eq!(world.topics_after_sweep(), ["orders"]);
    world.pass(MINUTE);
    world.sweep();
    world.assert_no_trace();
}

#[test]
fn a_subscribed_offset_lasts_until_the_group_has_long_been_empty() {
    for is_classic in [true, false] {
        let mut world = committed();
        let classic = is_classic.then(|| world.classic_consumer("orders"));
        for _ in 0..24 {
            match &classic {
                Some(member) => assert_eq!(world.error(heartbeat(member)), None),
                None => drop(world.beat("a", 0, &[])),
            }
            world.pass(5 * MOMENT);
        }
        assert_eq!(world.topics_after_sweep(), ["orders"]);
        match &classic {
            Some(member) => world.send(leave(member)),
            None => world.send(beat("a", -1, &[], &[])),
        };
        world.pass(MINUTE - MOMENT);
        world.restart();
        assert_eq!(world.topics_after_sweep(), ["orders"]);
        world.pass(MOMENT);
        world.sweep();
        world.assert_no_trace();
    }
}

#[test]
fn nothing_expires_in_a_rebalance_or_under_a_commit_that_is_on_its_way() {
    let mut world = committed();
    world.pass(MINUTE);
    world.log_is_slow = true;
    world.send(commit("orders", 0, 2));
    world.log_is_slow = false;
    assert_eq!(world.topics_after_sweep(), ["orders"]);
    world.pass(MINUTE);
    world.send(subscribe("", &["refunds"], &[]));
    assert_eq!(world.topics_after_sweep(), ["orders"]);
}

#[test]
fn an_old_client_sets_its_own_retention() {
    let mut world = committed();
    let mut kept = commit("orders", 0, 2);
    kept.request.retention_time_ms = 2 * MINUTE.as_millis() as i64;
    world.ask(kept);
    world.restart();
    world.pass(2 * MINUTE - MOMENT);
    assert_eq!(world.topics_after_sweep(), ["orders"]);
    world.pass(MOMENT);
    assert_eq!(world.topics_after_sweep(), [""; 0]);
}

#[test]
fn an_abandoned_classic_join_does_not_hasten_the_expiry_of_a_consumer_groups_offsets() {
    for (version, restarts) in [(9, false), (9, true), (3, true)] {
        let mut world = committed();
        world.pass(MINUTE);
        world.beat("a", 0, &[]);
        world.ask(beat("a", -1, &[], &[]));
        world.pass(MOMENT);
        world.send(Join {
            version,
            ..join("")
        });
        if restarts {
            world.restart();
        }
        world.pass(MINUTE - 2 * MOMENT);
        assert_eq!(world.topics_after_sweep(), ["orders", "refunds"]);
        world.pass(MOMENT);
        world.sweep();
        world.assert_no_trace();
    }
}

#[test]
fn an_abandoned_consumer_join_does_not_hasten_the_expiry_of_a_classic_groups_offsets() {
    for is_refused in [false, true] {
        let mut world = committed();
        world.pass(MINUTE);
        let [member] = world.form([join("")]);
        world.ask(leave(&member));
        let mut joining = beat("a", 0, &[], &[]);
        joining.request.subscribed_topic_regex =
            Some(copy_text(if is_refused { "(" } else { "o.*" }));
        assert_eq!(world.error(joining).is_some(), is_refused);
        world.restart();
        world.pass(MINUTE - MOMENT);
        assert_eq!(world.topics_after_sweep(), ["orders", "refunds"]);
    }
}
