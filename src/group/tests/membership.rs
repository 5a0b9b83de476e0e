//! Joining, syncing, leaving and timing out.

use std::time::Duration;

use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::SyncGroupRequest;

use super::requests::{heartbeat, join, leave, offering, share, sync};
use super::{INITIAL_DELAY, REBALANCE, SESSION, World};
use crate::group::limits::{ID_BYTES_MAX, MEMBER_METADATA_BYTES_MAX};
use crate::group::{Join, copy_text};

const MOMENT: Duration = Duration::from_millis(1);

#[test]
fn the_first_generation_waits_while_members_keep_arriving() {
    let mut world = World::new();
    let first = world.send(join(""));
    world.pass(INITIAL_DELAY - MOMENT);
    let second = world.send(join(""));
    world.pass(INITIAL_DELAY);
    assert!(world.is_waiting(first));
    world.pass(MOMENT);

    let [leader, follower] = [first, second].map(|ticket| world.reply::<Join>(ticket));
    assert_eq!((leader.generation_id, follower.generation_id), (1, 1));
    assert_eq!(follower.leader, leader.member_id);
    assert_eq!((leader.members.len(), follower.members.len()), (2, 0));
}

#[test]
fn a_new_client_learns_its_id_before_it_waits() {
    let mut world = World::new();
    let told = world.ask(Join {
        version: 4,
        ..join("")
    });
    assert_eq!(told.error_code, MemberIdRequired.code());
    assert!(told.member_id.starts_with("app-"));
    let [member] = world.form([join(&told.member_id)]);
    assert_eq!(member.member_id, told.member_id);

    let unused = world.ask(Join {
        version: 4,
        ..join("")
    });
    world.pass(SESSION);
    assert_eq!(world.error(join(&unused.member_id)), Some(UnknownMemberId));
}

#[test]
fn shares_are_handed_out_only_once_they_are_in_the_log() {
    let mut world = World::new();
    let joins = [world.send(join("")), world.send(join(""))];
    world.pass(2 * INITIAL_DELAY);
    let [leader, follower] = joins.map(|ticket| world.reply::<Join>(ticket));
    world.log_is_slow = true;
    let syncs = [&follower, &leader].map(|member| (member, world.send(sync(member))));
    assert!(syncs.iter().all(|(_, ticket)| world.is_waiting(*ticket)));

    world.finish_append(Ok(()));
    for (member, ticket) in syncs {
        assert_eq!(
            world.reply::<SyncGroupRequest>(ticket).assignment,
            share(&member.member_id, 1)
        );
    }
}

#[test]
fn an_assignment_that_the_log_refuses_starts_a_rebalance() {
    let mut world = World::new();
    let [member] = world.form([join("")]);
    let member = world.ask(join(&member.member_id));
    world.log_is_slow = true;
    let synced = world.send(sync(&member));
    world.finish_append(Err(CoordinatorNotAvailable));
    assert_eq!(world.error_of(synced), Some(CoordinatorNotAvailable));
    assert_eq!(world.error(heartbeat(&member)), Some(RebalanceInProgress));
}

#[test]
fn when_the_leader_leaves_another_member_leads() {
    let mut world = World::new();
    let [leader, follower] = world.pair();
    assert_eq!(world.error(leave(&leader)), None);
    assert_eq!(world.error(leave(&leader)), Some(UnknownMemberId));
    assert_eq!(world.error(heartbeat(&follower)), Some(RebalanceInProgress));

    let next = world.ask(join(&follower.member_id));
    assert_eq!((next.generation_id, &next.leader), (2, &follower.member_id));
    assert_eq!(world.error(heartbeat(&follower)), Some(IllegalGeneration));
}

#[test]
fn a_silent_member_is_removed_when_its_session_ends() {
    let mut world = World::new();
    let [alive, silent] = world.pair();
    world.pass(SESSION - MOMENT);
    assert_eq!(world.error(heartbeat(&alive)), None);
    world.pass(MOMENT);
    assert_eq!(world.error(heartbeat(&alive)), Some(RebalanceInProgress));
    assert_eq!(world.error(heartbeat(&silent)), Some(UnknownMemberId));
}

#[test]
fn a_member_that_heartbeats_and_never_rejoins_is_removed() {
    let mut world = World::new();
    let [leader, stuck] = world.pair();
    let rejoined = world.send(join(&leader.member_id));
    for _ in 0..REBALANCE.as_secs() {
        assert!(world.is_waiting(rejoined));
        assert_eq!(world.error(heartbeat(&stuck)), Some(RebalanceInProgress));
        world.pass(Duration::from_secs(1));
    }
    assert_eq!(world.reply::<Join>(rejoined).members.len(), 1);
    assert_eq!(world.error(heartbeat(&stuck)), Some(UnknownMemberId));
}

#[test]
fn a_leader_that_heartbeats_and_never_syncs_is_removed() {
    let mut world = World::new();
    let joins = world
        .pair()
        .map(|member| world.send(join(&member.member_id)));
    let [leader, follower] = joins.map(|ticket| world.reply::<Join>(ticket));
    let synced = world.send(sync(&follower));
    for _ in 0..REBALANCE.as_secs() {
        assert_eq!(world.error(heartbeat(&leader)), None);
        world.pass(Duration::from_secs(1));
    }
    assert_eq!(world.error_of(synced), Some(RebalanceInProgress));
    assert_eq!(world.error(heartbeat(&leader)), Some(UnknownMemberId));
}

#[test]
fn a_follower_causes_a_rebalance_only_with_new_terms() {
    let mut world = World::new();
    let [leader, follower] = world.pair();
    assert_eq!(world.ask(join(&follower.member_id)), follower);
    assert_eq!(world.error(heartbeat(&leader)), None);
    world.send(offering(&follower.member_id, &["sticky", "range"]));
    assert_eq!(world.error(heartbeat(&leader)), Some(RebalanceInProgress));
}

#[test]
fn members_vote_among_the_protocols_that_all_offer() {
    let mut world = World::new();
    let [leader, ..] = world.form([
        offering("", &["range", "sticky"]),
        offering("", &["own", "sticky", "range"]),
        offering("", &["sticky", "range"]),
    ]);
    assert_eq!(leader.protocol_name.as_deref(), Some("sticky"));
    assert!(
        leader
            .members
            .iter()
            .all(|member| member.metadata == "sticky")
    );
    assert_eq!(
        world.error(offering("", &["own"])),
        Some(InconsistentGroupProtocol)
    );
}

#[test]
fn a_bad_join_is_refused_and_disturbs_nobody() {
    let mut world = World::new();
    let [member] = world.form([join("")]);
    let mut refusal = |change: fn(&mut Join)| {
        let mut join = join("");
        change(&mut join);
        world.error(join).unwrap()
    };
    assert_eq!(
        refusal(|join| join.request.group_id = Default::default()),
        InvalidGroupId
    );
    assert_eq!(
        refusal(|join| join.request.group_id = copy_text(&"g".repeat(ID_BYTES_MAX + 1)).into()),
        InvalidGroupId
    );
    assert_eq!(
        refusal(|join| join.request.session_timeout_ms = 5999),
        InvalidSessionTimeout
    );
    assert_eq!(
        refusal(|join| join.request.member_id = copy_text("stranger")),
        UnknownMemberId
    );
    assert_eq!(
        refusal(|join| join.request.protocol_type = copy_text("connect")),
        InconsistentGroupProtocol
    );
    assert_eq!(
        refusal(|join| join.request.protocols.clear()),
        InconsistentGroupProtocol
    );
    assert_eq!(
        refusal(|join| join.request.protocols[0].metadata =
            vec![0; MEMBER_METADATA_BYTES_MAX + 1].into()),
        MessageTooLarge
    );
    assert_eq!(world.error(heartbeat(&member)), None);
}

#[test]
fn a_full_group_refuses_a_newcomer() {
    let mut world = World::new();
    let [member, ..] = world.form([join(""), join(""), join(""), join("")]);
    assert_eq!(world.error(join("")), Some(GroupMaxSizeReached));
    assert_eq!(world.error(heartbeat(&member)), None);
}

#[test]
fn a_restart_resumes_the_generation_with_fresh_sessions() {
    let mut world = World::new();
    let [leader, follower] = world.pair();
    world.pass(SESSION - MOMENT);
    world.restart();
    world.pass(SESSION - MOMENT);
    assert_eq!(world.error(heartbeat(&follower)), None);
    assert_eq!(
        world.ask(sync(&follower)).assignment,
        share(&follower.member_id, 1)
    );
    world.pass(MOMENT);
    assert_eq!(world.error(heartbeat(&leader)), Some(UnknownMemberId));
}

#[test]
fn an_empty_group_counts_on_until_it_is_forgotten() {
    let mut world = World::new();
    for generation in [1, 3] {
        let [member] = world.form([join("")]);
        assert_eq!(member.generation_id, generation);
        assert_eq!(world.error(leave(&member)), None);
        world.restart();
    }
    world.pass(world.config.offsets_retention_check_interval);
    world.restart();
    assert_eq!(world.groups.next_deadline(), None);
    assert_eq!(world.form([join("")])[0].generation_id, 1);
}
