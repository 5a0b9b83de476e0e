//! Leaders and replicas that move by plan.

use std::time::Duration;

use super::*;
use crate::metadata::IsrIntent::{Change, HandOver};
use crate::metadata::LeaderEpoch;

/// Broker 2 leads, and broker 1, which is preferred, is back but not yet in sync.
fn after_failover() -> Controller {
    let mut controller = with_partition(&[1, 2, 3], &[]);
    controller.restart(1, false);
    controller
}

#[test]
fn a_stopping_broker_leaves_as_a_follower_and_hands_over_as_a_leader() {
    let mut controller = with_partition(&[1, 2, 3, 4], &[]);
    controller.begin_shutdown(BrokerId(2));
    controller.begin_shutdown(BrokerId(1));
    assert_eq!(controller.roles(), "1 to 3 isr 134");
    controller.fence(BrokerId(3));
    assert_eq!(controller.roles(), "1 to 4 isr 14");
    assert!(controller.image.is_handing_over(BrokerId(1)));
    controller.propose(HandOver, &[]);
    assert_eq!(controller.roles(), "4 isr 4 elr 1");
    assert_eq!(controller.state().leader_epoch, LeaderEpoch(1));
    assert!(!controller.image.is_handing_over(BrokerId(1)));
}

#[test]
fn a_stopping_leader_stays_while_nobody_can_follow_it() {
    let mut controller = with_partition(&[1, 2], &[]);
    controller.propose(Change, &[1]);
    controller.register(&Registration {
        stopping: true,
        ..registration(1)
    });
    assert_eq!(controller.roles(), "1 isr 1 elr 2");
    controller.propose(Change, &[1, 2]);
    assert_eq!(controller.roles(), "1 to 2 isr 12");
}

#[test]
fn a_move_is_forced_at_its_deadline_under_a_new_controller_too() {
    let (mut old, now) = (with_partition(&[1, 2, 3], &[]), Instant::now());
    old.begin_shutdown(BrokerId(1));
    let new = Controller::new(old.config.clone(), old.image.clone());
    for mut controller in [old, new] {
        controller.tick(now);
        controller.tick(now + HAND_OVER_TIME_MAX / 2);
        assert_eq!(controller.roles(), "1 to 2 isr 123");
        controller.tick(now + HAND_OVER_TIME_MAX);
        assert_eq!(controller.roles(), "2 isr 23");
        assert!(controller.moves.is_empty());
    }
}

#[test]
fn the_preferred_leader_is_elected_on_request_once_it_is_in_sync() {
    let mut controller = after_failover();
    assert_eq!(
        controller.hold(Election::Preferred),
        Err(Code::PreferredLeaderNotAvailable)
    );
    controller.propose(Change, &[1, 2, 3]);
    let all = Command::ElectLeaders {
        election: Election::Preferred,
        partitions: None,
    };
    assert_eq!(controller.ask_of_partition(all), Ok(()));
    controller.propose(HandOver, &[]);
    assert_eq!(controller.roles(), "1 isr 231");
    assert_eq!(
        controller.hold(Election::Preferred),
        Err(Code::ElectionNotNeeded)
    );
}

#[test]
fn leadership_returns_at_the_next_check_unless_that_is_off() {
    let (mut on, now) = (after_failover(), Instant::now());
    on.propose(Change, &[1, 2, 3]);
    let config = Config::with(&[
        "auto.leader.rebalance.enable=false",
        "leader.imbalance.check.interval.seconds=60",
    ]);
    let off = Controller::new(config, on.image.clone());
    for (mut controller, successor) in [(on, Some(BrokerId(1))), (off, None)] {
        controller.tick(now);
        controller.tick(now + Duration::from_secs(59));
        assert_eq!(controller.state().successor, None);
        controller.tick(now + Duration::from_secs(60));
        assert_eq!(controller.state().successor, successor);
    }
}

#[test]
fn a_reassignment_grows_catches_up_hands_over_and_then_shrinks() {
    let mut controller = with_partition(&[1, 2, 3], &[]);
    controller.move_to(Some(&[4, 5, 3])).unwrap();
    assert_eq!(controller.state().replicas, ids(&[4, 5, 3, 1, 2]));
    controller.propose(Change, &[1, 2, 3, 4]);
    assert_eq!(controller.roles(), "1 isr 1234 adding 45 removing 12");
    controller.propose(Change, &[1, 2, 3, 4, 5]);
    assert_eq!(controller.roles(), "1 to 4 isr 12345 adding 45 removing 12");
    controller.propose(HandOver, &[]);
    assert_eq!(controller.roles(), "4 isr 345");
    assert_eq!(controller.state().replicas, ids(&[4, 5, 3]));
}

#[test]
fn a_replica_is_removed_in_a_new_epoch_and_never_below_the_minimum() {
    let mut controller = with_partition(&[1, 2, 3], &[]);
    controller.propose(Change, &[1, 3]);
    controller.move_to(Some(&[1, 2])).unwrap();
    assert_eq!(controller.roles(), "1 isr 13 removing 3");
    controller.propose(Change, &[1, 2, 3]);
    assert_eq!(controller.roles(), "1 isr 12");
    assert_eq!(controller.state().leader_epoch, LeaderEpoch(1));
}

#[test]
fn a_dead_broker_can_be_replaced() {
    let mut controller = with_partition(&[1, 2], &[]);
    controller.fence(BrokerId(2));
    controller.move_to(Some(&[1, 3])).unwrap();
    controller.propose(Change, &[1, 3]);
    assert_eq!(controller.roles(), "1 isr 13");
    assert_eq!(controller.state().replicas, ids(&[1, 3]));
}

#[test]
fn a_reassignment_can_be_redirected_and_cancelled() {
    let mut controller = with_partition(&[1, 2], &[]);
    assert_eq!(
        controller.move_to(None),
        Err(Code::NoReassignmentInProgress)
    );
    controller.move_to(Some(&[1, 3])).unwrap();
    controller.move_to(Some(&[4, 5])).unwrap();
    controller.propose(Change, &[1, 2, 4]);
    assert_eq!(controller.roles(), "1 isr 124 adding 45 removing 12");
    controller.move_to(None).unwrap();
    assert_eq!(controller.roles(), "1 isr 12");
    assert_eq!(controller.state().replicas, ids(&[1, 2]));
}

#[test]
fn a_cancellation_keeps_a_new_copy_until_it_can_be_spared() {
    let mut controller = with_partition(&[1, 2], &[]);
    controller.move_to(Some(&[3, 4])).unwrap();
    controller.propose(Change, &[1, 3]);
    controller.move_to(None).unwrap();
    assert_eq!(controller.roles(), "1 isr 13 adding 3 removing 3");
    controller.propose(Change, &[1, 2, 3]);
    assert_eq!(controller.roles(), "1 isr 12");
}

#[test]
fn a_bad_reassignment_changes_nothing() {
    let mut controller = with_partition(&[1, 2], &[]);
    let before = controller.image.clone();
    for target in [&[][..], &[1, 1], &[1, 9]] {
        assert_eq!(
            controller.move_to(Some(target)),
            Err(Code::InvalidReplicaAssignment)
        );
    }
    let larger = Command::Reassign {
        targets: vec![("t".into(), vec![(0, Some(ids(&[1, 2, 3])))])],
        allow_factor_change: false,
    };
    assert_eq!(
        controller.ask_of_partition(larger),
        Err(Code::InvalidReplicationFactor)
    );
    assert_eq!(controller.image, before);
}
