//! Members with a `group.instance.id`.

use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::{HeartbeatRequest, JoinGroupResponse};

use super::World;
use super::requests::{heartbeat, join_static, leave, share, sync};
use crate::group::{Join, copy_text};

fn pair(world: &mut World) -> [JoinGroupResponse; 2] {
    world.form([join_static("", "a"), join_static("", "b")])
}

fn heartbeat_as(member: &JoinGroupResponse, instance_id: &str) -> HeartbeatRequest {
    heartbeat(member).with_group_instance_id(Some(copy_text(instance_id)))
}

#[test]
fn a_new_process_takes_over_its_share_and_fences_the_old_one() {
    let mut world = World::new();
    let [leader, old] = pair(&mut world);
    let new = world.ask(join_static("", "b"));
    assert_eq!(world.ask(sync(&new)).assignment, share(&old.member_id, 1));
    for _ in 0..2 {
        assert_eq!(world.error(heartbeat_as(&leader, "a")), None);
        assert_eq!(world.error(heartbeat_as(&new, "b")), None);
        assert_eq!(world.error(heartbeat_as(&old, "b")), Some(FencedInstanceId));
        world.restart();
    }
}

#[test]
fn a_returning_leader_is_kept_from_assigning() {
    let mut world = World::new();
    pair(&mut world);
    let modern = world.ask(join_static("", "a"));
    assert!(modern.skip_assignment);
    assert_eq!(
        (&modern.leader, modern.members.len()),
        (&modern.member_id, 2)
    );

    let dated = world.ask(Join {
        version: 8,
        ..join_static("", "a")
    });
    assert!(!dated.skip_assignment);
    assert_eq!((&dated.leader, dated.members.len()), (&modern.member_id, 0));
}

#[test]
fn an_id_given_during_a_rebalance_survives_a_restart() {
    let mut world = World::new();
    let [leader, _] = pair(&mut world);
    world.send(join_static(&leader.member_id, "a"));
    world.log_is_slow = true;
    let joined = world.send(join_static("", "b"));
    assert!(world.is_waiting(joined));
    world.finish_append(Ok(()));
    let new = world.reply::<Join>(joined);

    world.restart();
    assert_eq!(
        world.error(heartbeat_as(&new, "b")),
        Some(IllegalGeneration)
    );
}

#[test]
fn an_administrator_removes_a_member_by_its_instance_id() {
    let mut world = World::new();
    let [leader, removed] = pair(&mut world);
    let mut request = leave(&JoinGroupResponse::default());
    request.members[0].group_instance_id = Some(copy_text("b"));
    assert_eq!(world.error(request), None);
    assert_eq!(
        world.error(heartbeat_as(&removed, "b")),
        Some(UnknownMemberId)
    );
    assert_eq!(
        world.error(heartbeat_as(&leader, "a")),
        Some(RebalanceInProgress)
    );
}
