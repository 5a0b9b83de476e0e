//! Three brokers, with the default timeouts. Broker 1 starts first, and so is the controller.

use std::time::Duration;

use uuid::Uuid;

use super::{Member, Rig, STORE_SESSION, creation, deletion};
use crate::cluster::{ClusterError, OpenError};
use crate::config::Config;
use crate::controller::Command;
use crate::metadata::{BrokerId, BrokerStatus, ClusterId};

/// Far below any timeout.
const AT_ONCE: Duration = Duration::from_millis(100);
const BROKER_SESSION: Duration = Duration::from_secs(2);
const SECOND: Duration = Duration::from_secs(1);

fn start_as(
    rig: &Rig,
    machine: usize,
    id: usize,
    stamped: Option<ClusterId>,
) -> Result<Member, OpenError> {
    let (io, listener, store) = rig.boot(machine);
    let config = Config::with(&[&format!("node.id={id}"), "zookeeper.connect=localhost:2181"]);
    let member = rig.join((machine, io, Some(listener), store), config, stamped)?;
    rig.wait(member.running.joined());
    Ok(member)
}

fn three() -> (Rig, [Member; 3]) {
    let rig = Rig::new(0);
    let members = [1, 2, 3].map(|id| start_as(&rig, id, id, None).unwrap());
    rig.ask(&members[2], creation("t", 6)).unwrap().unwrap();
    rig.run_for(SECOND);
    assert!(members.iter().all(|member| member.controller() == 1));
    (rig, members)
}

impl Member {
    fn controller(&self) -> i32 {
        self.served.members.borrow().controller.unwrap().0
    }

    fn status_of(&self, id: i32) -> BrokerStatus {
        self.served.members.borrow().brokers[&BrokerId(id)].status
    }

    fn sees_all_live(&self) -> bool {
        (1..=3).all(|id| self.status_of(id) == BrokerStatus::Live)
    }

    /// Whether every partition has a leader, and none has `id` in its ISR.
    fn sees_failed_over(&self, id: i32) -> bool {
        let topic = self.served.topic("t").unwrap();
        (topic.partitions.iter()).all(|it| it.leader.is_some() && !it.isr.contains(&BrokerId(id)))
    }
}

fn controller_epoch(rig: &Rig) -> i32 {
    let node = rig.wait(rig.ensemble.observer().get("/controller_epoch"));
    node.unwrap().unwrap().version
}

#[test]
fn a_dead_broker_or_controller_is_replaced_without_waiting_for_a_timeout() {
    for dead in [1, 2] {
        let (rig, [.., third]) = three();
        rig.kill(dead);
        assert!(rig.until(|| third.sees_failed_over(dead as i32)) < AT_ONCE);
        let node = rig.wait(rig.ensemble.observer().get("/controller"));
        let holder: serde_json::Value =
            serde_json::from_slice(&node.unwrap().unwrap().data).unwrap();
        assert!(holder["brokerid"] == third.controller() && holder["brokerid"] != dead);
        assert_eq!(controller_epoch(&rig), i32::from(dead == 1));
    }
}

#[test]
fn a_restart_replaces_its_own_nodes_at_once_and_gets_a_new_epoch() {
    let (rig, [first, ..]) = three();
    (1..=3).for_each(|machine| rig.kill(machine));
    let killed_at = rig.world.now();
    let again = start_as(&rig, 1, 1, Some(first.cluster_id)).unwrap();
    assert!(rig.world.now() - killed_at < AT_ONCE);
    assert!(again.served.own_epoch.get() > first.served.own_epoch.get());
}

#[test]
fn a_broker_with_a_stuck_shard_is_fenced_until_it_recovers() {
    let (rig, [first, second, _]) = three();
    let epoch = second.served.own_epoch.get();
    second.served.stall(true);
    let took = rig.until(|| first.sees_failed_over(2));
    assert!(took.abs_diff(BROKER_SESSION) < BROKER_SESSION / 4);
    let writes = rig.ensemble.writes();
    rig.run_for(10 * SECOND);
    assert_eq!(rig.ensemble.writes(), writes);
    second.served.stall(false);
    rig.until(|| first.sees_all_live() && second.sees_failed_over(2));
    assert_eq!(second.served.own_epoch.get(), epoch);
}

#[test]
fn a_controller_that_pauses_briefly_fences_nobody() {
    let (rig, [first, ..]) = three();
    let writes = rig.ensemble.writes();
    rig.pause(1, true);
    rig.run_for(STORE_SESSION - SECOND);
    rig.pause(1, false);
    rig.run_for(5 * SECOND);
    assert!(first.sees_all_live() && rig.ensemble.writes() == writes);
}

#[test]
fn a_controller_that_wakes_up_deposed_stores_nothing_and_follows() {
    let (rig, [first, second, _]) = three();
    rig.pause(1, true);
    let late = first.handle.submit(creation("late", 1));
    assert!(rig.until(|| second.sees_failed_over(1)) < STORE_SESSION + SECOND);
    rig.pause(1, false);
    let is_created = rig.wait(late).is_ok();
    rig.until(|| first.controller() != 1 && second.sees_all_live());
    rig.run_for(SECOND);
    assert_eq!(
        *first.served.topics.borrow(),
        *second.served.topics.borrow()
    );
    assert_eq!(second.served.topic("late").is_some(), is_created);
    assert_eq!(controller_epoch(&rig), 1);
}

#[test]
fn lost_sessions_and_an_outage_of_the_store_fence_nobody() {
    let (rig, members) = three();
    let state = |member: &Member| (member.served.topic("t"), member.served.own_epoch.get());
    let before = members.each_ref().map(state);
    (1..=3).for_each(|machine| rig.ensemble.expire_sessions_of(machine));
    rig.run_for(3 * SECOND);
    rig.ensemble.begin_outage();
    rig.ask(&members[1], creation("u", 1)).unwrap_err();
    rig.run_for(5 * STORE_SESSION);
    let refused = rig.ask(&members[1], creation("v", 1));
    assert_eq!(refused, Err(ClusterError::NoController));
    rig.ensemble.end_outage();
    rig.run_for(2 * STORE_SESSION);
    rig.ask(&members[1], creation("v", 1)).unwrap().unwrap();
    assert_eq!(members.each_ref().map(state), before);
    assert_eq!(rig.stored("/brokers/ids"), ["1", "2", "3"]);
}

#[test]
fn a_controller_that_is_cut_off_from_the_others_resigns() {
    let (rig, [_, second, third]) = three();
    rig.network.cut(1, 2);
    rig.network.cut(1, 3);
    let took = rig.until(|| {
        assert!((2..=3).all(|id| second.status_of(id) == BrokerStatus::Live));
        third.sees_failed_over(1)
    });
    assert!(took < 2 * BROKER_SESSION);
    rig.run_for(20 * SECOND);
    assert_eq!(controller_epoch(&rig), 1);
}

#[test]
fn only_a_command_that_is_safe_to_repeat_outlives_a_controller_that_dies_with_it() {
    let (rig, [_, second, _]) = three();
    rig.pause(1, true);
    let delete = second.handle.submit(deletion("t"));
    let allocate = second.handle.submit(Command::AllocateProducerIds);
    rig.run_for(AT_ONCE);
    rig.kill(1);
    assert_eq!(rig.wait(delete), Err(ClusterError::Unanswered));
    rig.wait(allocate).unwrap();
    assert!(second.served.topic("t").is_some());
}

#[test]
fn a_deletion_is_remembered_until_every_replica_has_carried_it_out() {
    let (rig, [first, _, third]) = three();
    let id = first.served.topic("t").unwrap().id;
    rig.kill(3);
    rig.ask(&first, deletion("t")).unwrap().unwrap();
    rig.run_for(SECOND);
    let third = start_as(&rig, 3, 3, Some(third.cluster_id)).unwrap();
    assert_eq!(third.deleted, [id]);
    rig.until(|| rig.stored("/topics").is_empty());
}

#[test]
fn a_deletion_is_remembered_while_a_broker_still_has_its_directories() {
    let (rig, [first, second, _third]) = three();
    second.served.is_deleting.set(true);
    rig.ask(&first, deletion("t")).unwrap().unwrap();
    rig.run_for(SECOND);
    assert!(second.served.topic("t").is_none());
    assert_eq!(rig.stored("/topics").len(), 1);
    second.served.is_deleting.set(false);
    second.served.resumed.notify();
    rig.until(|| rig.stored("/topics").is_empty());
}

#[test]
fn a_stopping_controller_hands_over_its_partitions_and_then_its_role() {
    let (rig, [first, second, _]) = three();
    let epoch = first.served.own_epoch.get();
    assert_eq!(rig.wait(first.running.stop()), epoch);
    let topic = first.served.topic("t").unwrap();
    assert!((topic.partitions.iter()).all(|it| it.leader.is_some_and(|id| id.0 != 1)));
    assert_eq!(rig.stored("/brokers/ids"), ["2", "3"]);
    assert!(rig.until(|| second.status_of(1) == BrokerStatus::Fenced) < AT_ONCE);
}

#[test]
fn a_stop_ends_although_the_store_is_down() {
    let (rig, [first, ..]) = three();
    rig.ensemble.begin_outage();
    let began = rig.world.now();
    rig.wait(first.running.stop());
    assert!(rig.world.now() - began < 10 * SECOND);
}

#[test]
fn a_running_brokers_id_is_refused_a_dead_ones_is_taken_and_a_silent_ones_is_waited_out() {
    let (rig, [first, ..]) = three();
    let began = rig.world.now();
    let refusal = start_as(&rig, 4, 2, None).err().unwrap().to_string();
    assert!(refusal.contains("node.id 2") && refusal.contains("127.0.1.2:9192"));
    assert!(rig.world.now() - began < AT_ONCE && first.sees_all_live());
    // Its port refuses, so it is known to be gone.
    rig.kill(2);
    let _second = start_as(&rig, 4, 2, None).unwrap();
    assert!(rig.world.now() - began < SECOND);
    rig.pause(3, true);
    start_as(&rig, 2, 3, None).unwrap();
    assert!(rig.world.now() - began > STORE_SESSION - AT_ONCE);
}

#[test]
fn stamped_directories_are_refused_by_an_empty_store_and_by_another_clusters() {
    let rig = Rig::new(0);
    let stamped = Some(ClusterId(Uuid::from_u128(7)));
    let refusal = || start_as(&rig, 2, 2, stamped).err();
    assert!(matches!(refusal(), Some(OpenError::Empty { .. })));
    assert_eq!(rig.ensemble.writes(), 0);
    let _founder = start_as(&rig, 1, 1, None).unwrap();
    assert!(matches!(refusal(), Some(OpenError::OtherCluster { .. })));
}
