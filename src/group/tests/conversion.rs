//! Live groups that change protocol, and classic members among the others.

use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::JoinGroupResponse;

use super::requests::{beat, deal, heartbeat, join, subscribe};
use super::{INITIAL_DELAY, REBALANCE, SESSION, World};
use crate::group::{Join, copy_text, embedded};

impl World {
    /// A classic consumer, alone in its group.
    pub(super) fn classic_consumer(&mut self, topic: &str) -> JoinGroupResponse {
        let ticket = self.send(subscribe("", &[topic], &[]));
        self.pass(2 * INITIAL_DELAY);
        let member = self.reply::<Join>(ticket);
        assert_eq!(self.share(&member), [0, 1, 2]);
        member
    }

    #[track_caller]
    fn share(&mut self, member: &JoinGroupResponse) -> Vec<i32> {
        let response = self.ask(deal(member, &self.topics));
        assert_eq!(response.error_code, 0);
        let share = embedded::assigned(&response.assignment, &self.topics).unwrap();
        share.iter().map(|id| id.index).collect()
    }

    fn rejoin(&mut self, member: &JoinGroupResponse, owned: &[i32]) -> JoinGroupResponse {
        self.ask(subscribe(&member.member_id, &["orders"], owned))
    }
}

/// The classic member has partitions 0 and 1, and `new` has 2.
fn mixed(sets: &[&str]) -> (World, JoinGroupResponse) {
    let mut world = World::with(sets);
    let old = world.classic_consumer("orders");
    assert_eq!(world.beat("new", 0, &[]), (2, vec![]));
    world.restart();
    assert_eq!(world.error(heartbeat(&old)), Some(RebalanceInProgress));
    let old = world.rejoin(&old, &[0, 1, 2]);
    assert_eq!((old.generation_id, world.share(&old)), (1, vec![0, 1]));
    assert_eq!(world.beat("new", 2, &[]), (2, vec![]));
    let old = world.rejoin(&old, &[0, 1]);
    assert_eq!((old.generation_id, world.share(&old)), (2, vec![0, 1]));
    assert_eq!(world.beat("new", 2, &[]), (2, vec![2]));
    assert_eq!(world.listed(), ["consumer Stable"]);
    (world, old)
}

#[test]
fn a_group_goes_back_when_its_last_new_member_leaves_and_a_restart_still_rebalances() {
    let (mut world, old) = mixed(&[]);
    world.ask(beat("new", -1, &[], &[]));
    assert_eq!(world.listed(), ["classic PreparingRebalance"]);
    world.restart();
    assert_eq!(world.error(heartbeat(&old)), Some(RebalanceInProgress));
    let old = world.rejoin(&old, &[0, 1]);
    assert_eq!((old.generation_id, world.share(&old)), (3, vec![0, 1, 2]));
    world.compact(world.log.len(), false);
    assert_eq!(world.log.len(), 1);
}

#[test]
fn a_downgrade_whose_tombstones_were_lost_stands() {
    let (mut world, _) = mixed(&[]);
    world.log_is_slow = true;
    world.send(beat("new", -1, &[], &[]));
    world.finish_append(Ok(()));
    world.log_is_slow = false;
    world.restart();
    assert_eq!(world.listed(), ["classic PreparingRebalance"]);
    world.compact(world.log.len(), false);
    assert_eq!(world.log.len(), 1);
}

#[test]
fn classic_members_carry_on_alone_where_a_group_may_not_go_back() {
    let (mut world, old) = mixed(&["group.consumer.migration.policy=upgrade"]);
    world.ask(beat("new", -1, &[], &[]));
    assert_eq!(world.error(heartbeat(&old)), Some(RebalanceInProgress));
    let old = world.rejoin(&old, &[0, 1]);
    assert_eq!(world.share(&old), [0, 1, 2]);
    assert_eq!(world.listed(), ["consumer Stable"]);
}

#[test]
fn a_classic_member_that_heartbeats_and_never_rejoins_is_removed() {
    let mut world = World::new();
    let old = world.classic_consumer("orders");
    for _ in 0..2 * REBALANCE.as_secs() / SESSION.as_secs() {
        assert_eq!(world.beat("new", 0, &[]), (2, vec![]));
        assert_eq!(world.error(heartbeat(&old)), Some(RebalanceInProgress));
        world.pass(SESSION / 2);
    }
    assert_eq!(world.beat("new", 2, &[]), (3, vec![0, 1, 2]));
}

#[test]
fn an_upgrade_in_a_rebalance_answers_the_waiting_and_respects_what_members_own() {
    let mut world = World::new();
    let old = world.classic_consumer("orders");
    world.send(subscribe("", &["orders"], &[]));
    world.rejoin(&old, &[0, 1, 2]);
    // Another join before the leader has assigned wipes the last assignment.
    let waiting = world.send(subscribe("", &["orders"], &[]));
    assert_eq!(world.beat("0", 0, &[]).1, [0; 0]);
    assert_eq!(world.error_of(waiting), Some(RebalanceInProgress));
    world.rejoin(&old, &[]);
    assert_eq!(world.beat("0", 3, &[]).1, [0]);
}

#[test]
fn a_static_member_that_restarts_as_classic_takes_its_group_back_undisturbed() {
    let mut world = World::new();
    let mut new = beat("new", 0, &["orders"], &[]);
    new.request.instance_id = Some(copy_text("instance"));
    world.heard(new);
    let mut old = subscribe("", &["orders"], &[]);
    old.request.group_instance_id = Some(copy_text("instance"));
    let old = world.ask(old);
    world.restart();
    assert_eq!(world.listed(), ["classic Stable"]);
    assert_eq!(world.share(&old), [0, 1, 2]);
}

#[test]
fn a_group_that_cannot_be_upgraded_is_left_alone() {
    let joining = || beat("new", 0, &["orders"], &[]);
    let mut opaque = World::new();
    opaque.form([join("")]);
    let mut forbidden = World::with(&["group.consumer.migration.policy=DISABLED"]);
    forbidden.classic_consumer("orders");
    let mut full = World::with(&["group.consumer.max.size=1"]);
    full.classic_consumer("orders");
    for (mut world, error) in [
        (opaque, GroupIdNotFound),
        (forbidden, GroupIdNotFound),
        (full, GroupMaxSizeReached),
    ] {
        let written = world.log.len();
        assert_eq!(world.error(joining()), Some(error));
        assert_eq!(world.listed(), ["classic Stable"]);
        assert_eq!(world.log.len(), written);
    }
}
