use super::{Leadership, OwnLog, TICK};
use crate::metadata::*;

const A: BrokerId = BrokerId(1);
const B: BrokerId = BrokerId(2);
const C: BrokerId = BrokerId(3);
const LIFE: BrokerEpoch = BrokerEpoch(7);
const LAG_TICKS: u32 = 4;

fn state(isr: &[BrokerId]) -> PartitionState {
    PartitionState {
        isr: isr.to_vec(),
        ..PartitionState::new(vec![A, B, C])
    }
}

/// Elected with a log that ends at 10.
fn leader(isr: &[BrokerId]) -> Leadership {
    let id = PartitionId {
        topic: TopicId(uuid::Uuid::from_u128(5)),
        index: 0,
    };
    Leadership::new(id, &state(isr), 2, TICK * LAG_TICKS, 10)
}

fn members() -> Members {
    let broker = |id| {
        let info = BrokerInfo {
            id,
            epoch: LIFE,
            status: BrokerStatus::Live,
            incarnation: uuid::Uuid::nil(),
            listeners: Default::default(),
            replication: None,
            rack: None,
            directories: Vec::new(),
            min_insync_replicas: 2,
        };
        (id, info)
    };
    Members {
        controller: None,
        brokers: [A, B, C].map(broker).into(),
    }
}

fn log(high_watermark: i64, end_offset: i64) -> OwnLog {
    OwnLog {
        high_watermark,
        settled_offset: end_offset,
        end_offset,
        deleted_below: 0,
        has_failed: false,
        lacks_room: false,
    }
}

fn proposed(leader: &mut Leadership, log: OwnLog) -> Option<Vec<BrokerId>> {
    leader.propose(log, &members()).map(|proposal| proposal.isr)
}

#[test]
fn records_are_replicated_as_far_as_the_slowest_in_the_isr_and_not_below_the_minimum() {
    let mut leader = leader(&[A, B, C]);
    leader.on_progress(B, LIFE, 20, 0);
    assert!(leader.replicated() <= 0);
    leader.on_progress(C, LIFE, 15, 0);
    assert_eq!(leader.replicated(), 15);
    leader.on_state(&state(&[A, B]), 2);
    assert_eq!(leader.replicated(), 20);
    leader.on_state(&state(&[A]), 2);
    assert_eq!(leader.replicated(), 0);
}

#[test]
fn a_laggard_is_waited_for_until_its_removal_is_stored() {
    let mut leader = leader(&[A, B, C]);
    leader.on_progress(B, LIFE, 20, 0);
    leader.on_progress(C, LIFE, 15, 0);
    for _ in 0..=LAG_TICKS {
        assert_eq!(proposed(&mut leader, log(15, 20)), None);
        assert!(leader.wants_ticks(log(15, 20)));
        leader.on_tick(log(15, 20));
    }
    assert_eq!(proposed(&mut leader, log(15, 20)), Some(vec![A, B]));
    assert_eq!(leader.replicated(), 15);
    assert!(
        (0..2).filter_map(|_| leader.on_tick(log(15, 20))).count() == 1,
        "it is sent again"
    );
    leader.on_state(&state(&[A, B]), 2);
    assert!(!leader.wants_ticks(log(20, 20)));
}

#[test]
fn a_follower_joins_only_in_its_current_life_and_with_all_that_may_be_committed() {
    let mut leader = leader(&[A, B]);
    leader.on_progress(B, LIFE, 30, 0);
    leader.on_progress(C, BrokerEpoch(6), 30, 5);
    assert_eq!(proposed(&mut leader, log(5, 30)), None);
    leader.on_progress(C, LIFE, 9, 5);
    assert_eq!(proposed(&mut leader, log(5, 30)), None);
    leader.on_progress(C, LIFE, 10, 5);
    assert_eq!(proposed(&mut leader, log(5, 30)), Some(vec![A, B, C]));
    assert_eq!(leader.replicated(), 10);
}

#[test]
fn under_steady_writes_the_high_watermark_briefly_waits_for_a_follower_that_is_close() {
    let mut leader = leader(&[A, B]);
    leader.on_progress(B, LIFE, 90, 0);
    leader.on_progress(C, LIFE, 20, 40);
    assert_eq!(leader.replicated(), 90);
    leader.on_progress(C, LIFE, 40, 60);
    assert_eq!(leader.replicated(), 40);
    (0..2).for_each(|_| drop(leader.on_tick(log(60, 90))));
    assert_eq!(leader.replicated(), 90);
}

#[test]
fn a_leader_hands_over_once_its_successor_has_everything() {
    let mut leader = leader(&[A, B]);
    leader.on_state(
        &PartitionState {
            successor: Some(B),
            ..state(&[A, B])
        },
        2,
    );
    leader.on_progress(B, LIFE, 15, 0);
    assert_eq!(leader.propose(log(15, 20), &members()), None);
    leader.on_progress(B, LIFE, 20, 15);
    assert_eq!(
        leader.propose(log(20, 20), &members()).unwrap().intent,
        IsrIntent::HandOver
    );
}

#[test]
fn a_leader_whose_disk_hangs_or_is_full_blames_no_follower_and_resigns_if_it_can_be_spared() {
    let hung = OwnLog {
        end_offset: 30,
        ..log(20, 20)
    };
    let full = OwnLog {
        lacks_room: true,
        ..log(20, 20)
    };
    for (isr, expected) in [(&[A, B, C][..], Some(vec![B, C])), (&[A, B], None)] {
        for own in [hung, full] {
            let mut leader = leader(isr);
            for &follower in &isr[1..] {
                leader.on_progress(follower, LIFE, 20, 0);
            }
            assert_eq!(proposed(&mut leader, own), None);
            assert_eq!(leader.wants_ticks(own), expected.is_some());
            (0..=LAG_TICKS).for_each(|_| drop(leader.on_tick(own)));
            assert_eq!(proposed(&mut leader, own), expected);
        }
    }
}

#[test]
fn a_follower_that_reports_a_failure_leaves_at_once_and_returns_with_progress() {
    let mut leader = leader(&[A, B, C]);
    leader.on_progress(B, LIFE, 20, 0);
    leader.on_progress(C, LIFE, 15, 0);
    // Neither a report from an earlier life counts, nor one from a follower that has everything.
    leader.on_failed(C, BrokerEpoch(6), log(15, 20));
    leader.on_failed(B, LIFE, log(15, 20));
    assert_eq!(proposed(&mut leader, log(15, 20)), None);
    leader.on_failed(C, LIFE, log(15, 20));
    assert_eq!(proposed(&mut leader, log(15, 20)), Some(vec![A, B]));
    leader.on_state(&state(&[A, B]), 2);
    leader.on_progress(C, LIFE, 20, 20);
    assert_eq!(proposed(&mut leader, log(20, 20)), Some(vec![A, B, C]));
}

#[test]
fn the_high_watermark_waits_for_no_follower_that_is_stopping_or_has_just_restarted() {
    let mut leader = leader(&[A, B]);
    leader.on_progress(B, LIFE, 90, 0);
    leader.on_progress(C, LIFE, 20, 40);
    leader.on_progress(C, LIFE, 40, 60);
    let mut members = members();
    members.brokers.get_mut(&C).unwrap().status = BrokerStatus::Stopping;
    leader.await_only_live(&members);
    assert_eq!(leader.replicated(), 90);
    leader.on_progress(C, BrokerEpoch(8), 60, 80);
    assert_eq!(leader.replicated(), 90);
}
