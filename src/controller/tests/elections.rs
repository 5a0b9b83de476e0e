//! Brokers fail and return, and leaders propose.

use std::time::Duration;

use super::*;
use crate::metadata::IsrIntent::{Change, Resign};
use crate::metadata::{BrokerStatus, LeaderEpoch};

const UNCLEAN: (&str, &str) = ("unclean.leader.election.enable", "true");

fn end(last_epoch: i32, offset: i64) -> Option<LogEnd> {
    Some(LogEnd { last_epoch, offset })
}

/// Brokers 2 and 3 were the last in sync, and all three are down.
fn all_down(settings: &[(&str, &str)]) -> Controller {
    let mut controller = with_partition(&[1, 2, 3], settings);
    controller.fence_all(&[1, 2, 3]);
    assert_eq!(controller.roles(), "none elr 23");
    controller
}

#[test]
fn only_a_new_process_gets_a_new_epoch() {
    let mut controller = controller(1);
    let first = controller.epoch_of(1);
    controller.take_records();
    controller.register(&registration(1));
    assert_eq!(controller.take_records(), []);
    controller.fence(BrokerId(1));
    controller.register(&registration(1));
    assert!(controller.image.is_live(BrokerId(1)) && controller.epoch_of(1) == first);
    controller.restart(1, true);
    assert!(controller.epoch_of(1) > first);
}

#[test]
fn the_first_replica_in_sync_follows_a_fenced_leader() {
    let mut controller = with_partition(&[1, 4, 3, 2], &[]);
    controller.propose(Change, &[1, 2, 3]);
    controller.fence(BrokerId(1));
    assert_eq!(controller.roles(), "3 isr 32");
    assert_eq!(controller.state().leader_epoch, LeaderEpoch(1));
    controller.fence(BrokerId(2));
    assert_eq!(controller.roles(), "3 isr 3 elr 2");
    assert_eq!(controller.state().leader_epoch, LeaderEpoch(1));
}

#[test]
fn a_failure_records_only_the_partitions_that_it_changes() {
    let mut controller = controller(3);
    let topic = controller
        .create(assigned(&[(0, &[1, 2]), (1, &[2, 3]), (2, &[2, 1])]))
        .unwrap();
    controller.take_records();
    controller.fence(BrokerId(3));
    let [Record::Broker(broker), Record::Partition(id, _)] = &controller.take_records()[..] else {
        panic!("one broker and one partition change");
    };
    assert_eq!((broker.status, id.index), (BrokerStatus::Fenced, 1));
    // The topic was copied because it was shared, and now that it is not, it is not copied again.
    let address = |it: &Controller| Arc::as_ptr(it.image.topic(topic.id).unwrap());
    let copy = address(&controller);
    controller.fence(BrokerId(1));
    assert!(copy != Arc::as_ptr(&topic) && copy == address(&controller));
}

#[test]
fn an_eligible_replica_leads_and_one_that_fell_behind_does_not() {
    let mut controller = all_down(&[]);
    controller.register(&registration(1));
    assert_eq!(controller.answer(Instant::now(), |_| end(0, 9)), [0; 0]);
    assert_eq!(controller.roles(), "none elr 23");
    controller.restart(2, true);
    assert_eq!(controller.roles(), "2 isr 2 elr 3");
    controller.propose(Change, &[2, 1]);
    assert_eq!(controller.roles(), "2 isr 21");
}

#[test]
fn eligibility_follows_the_leaders_minimum_unless_the_topic_has_one() {
    for (settings, roles) in [
        (&[][..], "1 isr 1"),
        (&[("min.insync.replicas", "2")], "1 isr 1 elr 2"),
    ] {
        let mut controller = with_partition(&[1, 2], settings);
        controller.register(&Registration {
            min_insync_replicas: 1,
            ..registration(1)
        });
        controller.propose(Change, &[1]);
        assert_eq!(controller.roles(), roles);
    }
}

#[test]
fn a_restart_is_unclean_with_an_old_marker_or_a_new_directory() {
    let edits: [fn(&mut Registration); 3] = [
        |run| run.clean_epoch = None,
        |run| run.clean_epoch = Some(BrokerEpoch(0)),
        |run| run.directories = vec![DirectoryId(Uuid::from_u128(2))],
    ];
    for edit in edits {
        let mut controller = all_down(&[]);
        let mut run = controller.next_run(3, true);
        edit(&mut run);
        controller.register(&run);
        assert_eq!(controller.roles(), "none elr 2 known 3");
    }
}

#[test]
fn a_restart_that_nobody_saw_costs_the_seats_before_the_broker_is_stored() {
    let mut controller = with_partition(&[1, 2, 3], &[]);
    controller.take_records();
    controller.restart(1, false);
    assert_eq!(controller.roles(), "2 isr 23");
    let records = controller.take_records();
    assert!(matches!(
        records[..],
        [Record::Partition(..), Record::Broker(_)]
    ));
}

#[test]
fn a_new_controller_finishes_a_failover_that_was_half_stored() {
    let mut controller = with_partition(&[1, 2, 3], &[]);
    let mut stored = controller.image.clone();
    controller.take_records();
    controller.fence(BrokerId(1));
    apply_all(&mut stored, &controller.take_records()[..1]);
    assert_eq!(
        Controller::new(controller.config.clone(), stored).image,
        controller.image
    );
}

#[test]
fn recovery_hears_all_of_the_last_known_and_elects_the_latest_log() {
    let (mut controller, now) = (all_down(&[]), Instant::now());
    controller.restart(3, false);
    assert_eq!(controller.answer(now, |_| end(0, 0)), [0; 0]);
    controller.restart(2, false);
    let [second, third] = &controller.log_end_queries(now)[..] else {
        panic!("both are asked");
    };
    controller.log_ends(second, &[end(0, 90)]);
    assert_eq!(controller.roles(), "none known 32");
    assert_eq!(controller.log_end_queries(now), []);
    let repeated = controller.log_end_queries(now + Duration::from_secs(1));
    assert_eq!(repeated, std::slice::from_ref(third));
    controller.log_ends(third, &[end(1, 50)]);
    assert_eq!(controller.roles(), "3 isr 3 known 2");
}

#[test]
fn a_log_end_from_an_earlier_run_does_not_count() {
    let (mut controller, now) = (all_down(&[]), Instant::now());
    controller.restart(2, false);
    controller.restart(3, false);
    let queries = controller.log_end_queries(now);
    controller.log_ends(&queries[0], &[end(0, 90)]);
    controller.restart(2, false);
    controller.log_ends(&queries[0], &[end(0, 90)]);
    controller.log_ends(&queries[1], &[end(0, 50)]);
    assert_eq!(controller.answer(now, |_| end(0, 10)), [2]);
    assert_eq!(controller.roles(), "3 isr 3 known 2");
}

#[test]
fn a_leader_whose_log_failed_resigns_and_is_not_elected() {
    let mut controller = with_partition(&[1, 2, 3], &[("min.insync.replicas", "1")]);
    controller.propose(Resign, &[]);
    assert_eq!(controller.roles(), "2 isr 23");
    controller.propose(Change, &[2]);
    controller.propose(Resign, &[]);
    controller.answer(Instant::now(), |broker| {
        end(0, broker.into()).filter(|_| broker != 2)
    });
    assert_eq!(controller.roles(), "none known 2");
    assert_eq!(controller.hold(Election::Unclean), Ok(()));
    assert_eq!(controller.roles(), "3 isr 3");
}

#[test]
fn a_follower_whose_log_failed_is_offline_until_its_broker_restarts() {
    let mut controller = with_partition(&[1, 2, 3], &[]);
    let resignation = [controller.proposal(Resign, &[])];
    controller.propose_isr(BrokerId(3), &resignation);
    controller.propose(Change, &[1, 2, 3]);
    assert_eq!(controller.roles(), "1 isr 12");
    assert_eq!(controller.state().offline, [BrokerId(3)]);
    controller.restart(3, false);
    controller.propose_isr(BrokerId(3), &resignation);
    controller.propose(Change, &[1, 2, 3]);
    assert_eq!(controller.roles(), "1 isr 123");
    assert_eq!(controller.state().offline, []);
}

#[test]
fn an_unclean_election_needs_the_setting_or_a_request() {
    for settings in [&[][..], &[UNCLEAN]] {
        let mut controller = all_down(settings);
        assert_eq!(
            controller.hold(Election::Unclean),
            Err(Code::EligibleLeadersNotAvailable)
        );
        controller.register(&registration(1));
        if settings.is_empty() {
            assert_eq!(controller.hold(Election::Unclean), Ok(()));
        }
        assert_eq!(controller.answer(Instant::now(), |_| end(0, 1)), [1]);
        assert_eq!(controller.roles(), "1 isr 1");
        assert_eq!(
            controller.hold(Election::Unclean),
            Err(Code::ElectionNotNeeded)
        );
    }
}

#[test]
fn an_only_replica_leads_again_in_the_next_epoch_however_it_stopped() {
    let mut controller = with_partition(&[1], &[]);
    controller.restart(1, false);
    assert_eq!(controller.state().leader_epoch, LeaderEpoch(1));
    controller.propose(Resign, &[]);
    assert_eq!(controller.roles(), "none known 1");
    controller.restart(1, false);
    assert_eq!(controller.roles(), "1 isr 1");
}

#[test]
fn a_node_that_cannot_store_leads_in_the_stored_epochs() {
    let mut controller = with_partition(&[1], &[]);
    controller.fence(BrokerId(1));
    controller.take_records();
    let (stored, run) = (controller.state(), controller.next_run(1, false));
    controller.presume_registered(&run);
    assert_eq!(controller.roles(), "1 isr 1");
    assert_eq!(controller.state().leader_epoch, stored.leader_epoch);
    assert_eq!(
        controller.image.brokers()[&run.id].incarnation,
        run.incarnation
    );
    assert_eq!(controller.take_records(), []);
}

#[test]
fn a_proposal_from_another_epoch_or_broker_is_ignored() {
    let mut controller = with_partition(&[1, 2, 3], &[]);
    let (before, good) = (controller.state(), controller.proposal(Change, &[1, 2]));
    let stale = [
        IsrProposal {
            partition_epoch: 1,
            ..good.clone()
        },
        IsrProposal {
            leader_epoch: LeaderEpoch(1),
            ..good.clone()
        },
    ];
    controller.propose_isr(BrokerId(1), &stale);
    controller.propose_isr(BrokerId(2), std::slice::from_ref(&good));
    assert_eq!(controller.state(), before);
    controller.propose_isr(BrokerId(1), &[good.clone(), good]);
    assert_eq!(controller.roles(), "1 isr 12");
    assert_eq!(controller.state().partition_epoch, 1);
}

#[test]
fn a_refused_proposal_changes_only_the_partitions_epoch() {
    let unchanged: fn(&mut Controller) = |_| {};
    for (isr, meanwhile) in [
        (&[2][..], unchanged),
        (&[1, 2, 4], unchanged),
        (&[1, 3], |it| it.restart(3, true)),
        (&[1, 3], |it| it.fence(BrokerId(3))),
        (&[1, 3], |it| it.begin_shutdown(BrokerId(3))),
    ] {
        let mut controller = with_partition(&[1, 2, 3], &[]);
        controller.propose(Change, &[1, 2]);
        let (mut expected, proposal) = (controller.state(), controller.proposal(Change, isr));
        meanwhile(&mut controller);
        controller.propose_isr(BrokerId(1), &[proposal]);
        expected.partition_epoch += 1;
        assert_eq!(controller.state(), expected);
    }
}
