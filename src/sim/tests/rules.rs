//! For each rule, a script that passes with it and breaks an invariant without it, with every seed.

use std::time::Duration;

use super::{SCRIPT_SEEDS, assert_script_passes};
use crate::metadata::Rule;
use crate::sim::check::Invariant;
use crate::sim::profile::Profile;
use crate::sim::run::{Sim, Verdict};
use crate::sim::simulate;

const SECOND: Duration = Duration::from_secs(1);

pub fn assert_needed(
    rule: Rule,
    breaks: Invariant,
    profile: Profile,
    script: fn(&mut Sim) -> Verdict,
) {
    assert_script_passes(&profile, script);
    let _out = rule.take_out();
    for seed in SCRIPT_SEEDS {
        let outcome = simulate(seed, profile.clone(), script);
        let broken = outcome.as_ref().err().map(|violation| violation.invariant);
        assert_eq!(broken, Some(breaks), "seed {seed}: {outcome:?}");
    }
}

#[test]
fn truncating_to_the_high_watermark_drops_committed_records() {
    let (rule, breaks) = (Rule::TruncateByEpoch, Invariant::HoldersHaveAll);
    assert_needed(rule, breaks, Profile::calm(), |sim| {
        let leader = sim.lead_apart_from_controller()?;
        // The followers have the batch, and never hear that it is committed.
        for follower in sim.others(leader) {
            sim.network.slow_down(leader, follower, SECOND / 100);
        }
        sim.run_healthy()?;
        sim.drop_page_cache(leader, SECOND * 3);
        sim.run_healthy()
    });
}

#[test]
fn a_waiter_that_outlives_its_epoch_acknowledges_a_lost_write() {
    let mut profile = Profile::calm();
    profile.load.request_timeout = SECOND * 30;
    profile.load.has_careless_producer = true;
    let (rule, breaks) = (Rule::FailWaitersOnRoleChange, Invariant::NoLostWrite);
    assert_needed(rule, breaks, profile, |sim| {
        let leader = sim.lead_apart_from_controller()?;
        // Producers wait on the old leader, while others fill those offsets on the new one.
        sim.isolate(leader, &sim.others(leader), SECOND * 4);
        sim.run_until("the leader is replaced", |sim| sim.leader() != leader)?;
        sim.clients.serve(sim.checker.history(sim.partition_id()));
        sim.run_healthy()
    });
}

#[test]
fn acting_on_a_proposed_isr_leaves_a_stored_member_behind() {
    let (rule, breaks) = (Rule::WaitForProposedIsr, Invariant::HoldersHaveAll);
    assert_needed(rule, breaks, Profile::calm(), |sim| {
        let leader = sim.lead_apart_from_controller()?;
        sim.stop_store(SECOND * 4);
        sim.isolate(leader, &[sim.bystander()], SECOND * 4);
        sim.run_for(SECOND * 4)
    });
}

#[test]
fn a_late_proposal_admits_a_follower_that_has_since_lost_its_disk() {
    let mut profile = Profile::calm();
    profile.broker_timeout = SECOND * 20;
    let (rule, breaks) = (Rule::CheckBrokerEpochs, Invariant::HoldersHaveAll);
    assert_needed(rule, breaks, profile, |sim| {
        let leader = sim.lead_apart_from_controller()?;
        let (controller, follower) = (sim.controller().unwrap(), sim.bystander());
        sim.network.cut(leader, follower);
        sim.run_until("the follower is out", |sim| !sim.is_in_isr(follower))?;
        sim.run_for(SECOND / 10)?;

        // It catches up, and the proposal to take it back is held on its way.
        sim.network.cut(leader, controller);
        sim.network.mend(leader, follower);
        sim.run_for(SECOND / 2)?;
        sim.network.cut(leader, follower);
        sim.empty_disk(follower, Duration::ZERO);
        sim.ensemble.expire_sessions_of(follower);
        let has_joined = |sim: &Sim| sim.servers[follower - 1].epoch().is_some();
        sim.run_until("the follower has joined", has_joined)?;

        sim.network.mend(leader, controller);
        sim.run_for(SECOND)?;
        sim.network.mend(leader, follower);
        Ok(())
    });
}

#[test]
fn trusting_the_last_replica_standing_loses_what_it_had_not_synced() {
    let (rule, breaks) = (Rule::EligibleLeaders, Invariant::HoldersHaveAll);
    assert_needed(rule, breaks, Profile::calm(), |sim| {
        sim.run_healthy()?;
        let leader = sim.leader();
        for follower in sim.others(leader) {
            sim.crash(follower, SECOND * 5);
        }
        sim.run_until("the leader is alone", |sim| sim.partition().isr.len() == 1)?;
        sim.drop_page_cache(leader, Duration::ZERO);
        sim.run_for(SECOND * 5)
    });
}
