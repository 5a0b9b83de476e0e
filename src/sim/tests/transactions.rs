//! Transactions under faults. The checker reads each replica as a `read_committed` consumer would.

use std::cell::Cell;
use std::time::Duration;

use super::rules::assert_needed;
use super::{assert_pass, seeds_or};
use crate::metadata::{Rule, TRANSACTIONS_TOPIC};
use crate::records::{BatchBuilder, Compression};
use crate::replica::{PRODUCERS_MAX, Producers};
use crate::shard::Acks;
use crate::sim::check::{Invariant, Violation};
use crate::sim::clients::Plan;
use crate::sim::machine::Host;
use crate::sim::profile::Profile;
use crate::sim::run::Sim;
use crate::sim::simulate;

const SECOND: Duration = Duration::from_secs(1);

fn only(plans: &[Plan], bumps_epoch: bool) -> Profile {
    let mut profile = Profile::calm();
    let load = &mut profile.load;
    (load.producers, load.pause_max_ms) = (0, 40);
    (load.transactors, load.plans) = (vec![bumps_epoch], plans.into());
    profile
}

impl Sim {
    fn coordinator(&self) -> Option<Host> {
        let stored = self.checker.stored();
        let topic = stored.topics().find(|it| *it.name == *TRANSACTIONS_TOPIC)?;
        topic.partitions[0].leader.map(|id| id.0 as Host)
    }

    /// Gives the leader, which is then not the transactions' coordinator.
    fn lead_apart_from_coordinator(&mut self) -> Result<Host, Violation> {
        self.lead_apart_from(Sim::coordinator)
    }

    /// Whether its log has more than is committed, and no transaction open.
    fn has_uncommitted_marker(&self, host: Host) -> bool {
        self.replica_on(host).is_some_and(|partition| {
            let log = &partition.log;
            log.last_stable_offset() < log.committed_offset()
                && log.producers().first_unstable(i64::MAX).is_none()
        })
    }
}

#[test]
fn every_transaction_ends_whole_whatever_fails() {
    let counts = [0; 3].map(Cell::new);
    let seeds = seeds_or(2000..2030);
    assert_pass(seeds.clone(), |seed| {
        let profile = Profile::random(seed).transacting(seed);
        let profile = match seed % 3 {
            0 => profile.compacting(seed),
            _ => profile,
        };
        simulate(seed, profile, |sim| {
            sim.wreak_havoc()?;
            for (id, _) in sim.checker.stored().partitions() {
                let history = sim.checker.history(id);
                let [committed, aborted] = [true, false].map(|it| history.outcomes().count(it));
                let found = [committed, aborted, history.removed_on(1).aborted];
                (counts.iter().zip(found)).for_each(|(sum, found)| sum.update(|it| it + found));
            }
            Ok(())
        })
    });
    assert!(seeds.count() < 30 || counts.iter().all(|count| count.get() > 0));
}

#[test]
fn a_replica_that_ignores_the_loss_of_a_marker_shows_aborted_records() {
    let (rule, breaks) = (Rule::UndoTruncatedMarkers, Invariant::NoAbortedRead);
    assert_needed(rule, breaks, only(&[Plan::Abort], true), |sim| {
        let leader = sim.lead_apart_from_coordinator()?;
        let has_marker = |sim: &Sim| sim.has_uncommitted_marker(leader);
        sim.run_until("no marker is under way", |sim| !has_marker(sim))?;
        // The marker is still on its way to the followers when the leader is cut off for good.
        for follower in sim.others(leader) {
            sim.network.slow_down(leader, follower, SECOND / 100);
        }
        sim.run_until("the leader has a marker", has_marker)?;
        sim.isolate(leader, &sim.others(leader), SECOND * 4);
        sim.run_until("the leader is replaced", |sim| sim.leader() != leader)?;
        sim.run_healthy()
    });
}

#[test]
fn a_verification_that_outlives_its_transaction_lets_a_batch_into_the_next() {
    let profile = only(&[Plan::AbortHastily, Plan::Commit], false);
    let script = |sim: &mut Sim| {
        let leader = sim.lead_apart_from_coordinator()?;
        let coordinator = sim.coordinator().unwrap();
        // Now and then the coordinator's answer is overtaken by its marker.
        for _ in 0..50 {
            let mut ends = std::iter::from_fn(|| sim.network.pick_end());
            let (socket, ..) = ends
                .find(|it| (it.1, it.2) == (coordinator, leader))
                .unwrap();
            sim.network.hold(socket, SECOND / 10);
            let enough = sim.checker.committed_batches() + 12;
            sim.run_at_most(SECOND / 8, |sim| sim.checker.committed_batches() > enough)?;
        }
        Ok(())
    };
    let run = |seed| simulate(seed, profile.clone(), script);
    // The two cross by chance, so not with every seed.
    let out = Rule::CancelVerifications.take_out();
    let (seed, violation) = (0..100)
        .find_map(|seed| Some((seed, run(seed).err()?)))
        .unwrap();
    assert_eq!(violation.invariant, Invariant::NoTornTransaction);
    drop(out);
    assert_pass(seed..seed + 1, run);
}

#[test]
fn a_flood_of_producers_keeps_newcomers_out_only_until_it_has_been_idle_for_minutes() {
    let mut profile = Profile::calm();
    (profile.brokers, profile.min_isr, profile.is_single_node) = (1, 1, true);
    profile.load.producers = 0;
    let batch = |id| {
        let mut builder = BatchBuilder::new(Compression::None);
        builder.producer(id, 0, 0);
        builder.push(0, None, None, &[]);
        builder.finish()
    };
    let outcome = simulate(0, profile, |sim| {
        sim.run_for(SECOND)?;
        let (partition, now_ms) = (sim.replica_on(1).unwrap(), sim.world.wall_ms());
        let mut flood = Producers::default();
        for id in 0..PRODUCERS_MAX as i64 {
            let idle_ms = if id < 10 { 0 } else { 295_000 };
            flood.apply(batch(id).header(), &[], 0, now_ms - idle_ms);
        }
        let log = partition.log.clone();
        let fill = async move { log.restart_at(0, 0, flood).await.unwrap() };
        let running = sim.servers[0].running.as_ref().unwrap();
        let mut shards = (0..).map_while(|index| running.shard(index));
        shards
            .find(|it| it.partition(partition.id).is_some())
            .unwrap()
            .io
            .spawn(fill);
        sim.run_for(SECOND)?;

        let newcomer = batch(i64::MAX);
        (sim.checker.history(partition.id)).on_sent(newcomer.header(), None);
        let is_admitted = || (partition.append(newcomer.clone(), Acks::All, false)).is_ok();
        assert!(!is_admitted());
        sim.run_for(SECOND * 11)?;
        assert!(is_admitted() && partition.log.producers().len() == 11);
        drop(partition);
        // Only a follower starts afresh, so this leader has lost track of what is replicated.
        sim.crash(1, Duration::ZERO);
        Ok(())
    });
    outcome.unwrap();
}
