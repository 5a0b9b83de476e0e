//! Compaction and DeleteRecords under faults. The checker audits a replica's keys after each swap.

use std::cell::Cell;
use std::time::Duration;

use super::rules::assert_needed;
use super::{assert_pass, assert_script_passes, seeds_or};
use crate::metadata::{BrokerId, Rule};
use crate::sim::check::{Invariant, Removed, Violation};
use crate::sim::machine::Host;
use crate::sim::profile::Profile;
use crate::sim::run::{Sim, Verdict};
use crate::sim::simulate;

const SECOND: Duration = Duration::from_secs(1);

fn compacting() -> Profile {
    let mut profile = Profile::calm();
    profile.settings = vec!["log.cleaner.backoff.ms=200".to_owned()];
    let settings = [
        ("cleanup.policy", "compact"),
        ("segment.ms", "400"),
        ("delete.retention.ms", "200"),
        ("min.cleanable.dirty.ratio", "0.1"),
    ];
    profile.load.topic_settings = settings.map(|(key, value)| (key, value.to_owned())).into();
    profile
}

impl Sim {
    fn removed_on(&self, host: Host) -> Removed {
        self.checker.history(self.partition_id()).removed_on(host)
    }

    /// Asks again until it has effect, since a request may go to a broker that is down.
    fn move_to(&mut self, hosts: &[Host]) -> Verdict {
        let (id, replicas) = (
            self.partition_id(),
            hosts.iter().map(|host| BrokerId(*host as i32)),
        );
        let has_effect = |sim: &Sim| sim.partition().replicas.len() == hosts.len();
        for _ in 0..20 {
            let topic = self.checker.stored().topic(id.topic).unwrap();
            self.clients
                .reassign(topic, id.index, Some(replicas.clone().collect()));
            if self.run_at_most(SECOND / 4, has_effect)? {
                break;
            }
        }
        self.run_until("the replicas have changed", has_effect)
    }

    /// Gives a follower that has been killed, and stays down until [`Sim::bring_back`].
    fn lose_a_follower(&mut self) -> Result<Host, Violation> {
        self.run_healthy()?;
        self.run_for(SECOND * 2)?;
        let follower = self.bystander();
        self.crash(follower, SECOND * 1000);
        Ok(follower)
    }

    fn bring_back(&mut self, host: Host) {
        self.server(host).starts_at = self.world.now();
    }

    /// Its log's end and [`crate::replica::Floor::replaced_below`], if it is running.
    fn replaced_on(&self, host: Host) -> Option<(i64, i64)> {
        let partition = self.replica_on(host)?;
        let log = &partition.log;
        Some((log.log_end().offset, log.floor().replaced_below()))
    }

    fn run_until_purged_on(&mut self, host: Host, more: usize) -> Verdict {
        let wanted = self.removed_on(host).tombstones + more;
        self.run_until("tombstones are purged", |sim| {
            sim.removed_on(host).tombstones >= wanted
        })
    }
}

#[test]
fn after_any_mix_of_faults_each_key_has_its_latest_value() {
    let (replaced, tombstones) = (Cell::new(0), Cell::new(0));
    let seeds = seeds_or(1000..1030);
    assert_pass(seeds.clone(), |seed| {
        simulate(seed, Profile::random(seed).compacting(seed), |sim| {
            sim.wreak_havoc()?;
            sim.run_for(SECOND)?;
            for (id, _) in sim.checker.stored().partitions() {
                let removed = sim.checker.history(id).removed_on(1);
                replaced.update(|count| count + removed.replaced);
                tombstones.update(|count| count + removed.tombstones);
            }
            Ok(())
        })
    });
    assert!(seeds.count() < 10 || (replaced.get() > 0 && tombstones.get() > 0));
}

#[test]
fn a_crash_or_a_power_cut_at_any_step_of_a_swap_loses_nothing() {
    assert_pass(seeds_or(0..8), |seed| {
        let mut profile = compacting();
        profile.flushes_every_message = true;
        (profile.brokers, profile.min_isr, profile.is_single_node) = (1, 1, true);
        simulate(seed, profile, |sim| {
            for _ in 0..15 {
                let is_staging =
                    |sim: &Sim| sim.servers[0].volume.disk.borrow().is_naming(".cleaned");
                sim.run_until("the last swap is over", |sim| !is_staging(sim))?;
                sim.run_until("a segment is being compacted", is_staging)?;
                sim.run_for(sim.world.millis(0..25))?;
                if sim.world.chance(500) {
                    // Again, perhaps while the start finishes the swap.
                    sim.crash(1, Duration::ZERO);
                    sim.run_for(sim.world.millis(0..30))?;
                }
                sim.cut_power(1, Duration::ZERO);
            }
            sim.run_until_purged_on(1, 1)
        })
    });
}

#[test]
fn tombstones_wait_for_a_replica_that_is_offline() {
    let (rule, breaks) = (
        Rule::KeepTombstonesForReplicas,
        Invariant::DeletedStaysDeleted,
    );
    assert_needed(rule, breaks, compacting(), |sim| {
        let follower = sim.lose_a_follower()?;
        sim.run_for(SECOND * 3)?;
        let before = sim.removed_on(sim.leader());
        sim.run_for(SECOND * 3)?;
        let after = sim.removed_on(sim.leader());
        assert!(after.replaced > before.replaced);
        assert!(after.tombstones <= before.tombstones || !Rule::KeepTombstonesForReplicas.holds());
        sim.bring_back(follower);
        sim.run_until_purged_on(sim.leader(), 3)?;
        sim.run_until_purged_on(follower, 3)
    });
}

#[test]
fn a_replica_that_returns_with_a_log_from_before_a_purge_starts_again() {
    let (rule, breaks) = (
        Rule::KeepTombstonesForReplicas,
        Invariant::DeletedStaysDeleted,
    );
    assert_needed(rule, breaks, compacting(), |sim| {
        let follower = sim.lose_a_follower()?;
        sim.move_to(&sim.others(follower))?;
        sim.run_for(SECOND * 5)?;
        sim.move_to(&sim.hosts())?;
        sim.bring_back(follower);
        sim.run_healthy()
    });
}

#[test]
fn a_replica_that_was_copied_from_a_compacted_log_can_lead() {
    assert_script_passes(&compacting(), |sim| {
        sim.run_healthy()?;
        sim.run_until_purged_on(sim.leader(), 3)?;
        for _ in 0..3 {
            sim.empty_disk(sim.leader(), Duration::ZERO);
            sim.run_for(SECOND * 3)?;
            sim.run_healthy()?;
        }
        Ok(())
    });
}

#[test]
fn a_new_replica_knows_how_far_its_leader_compacted_before_it_has_any_record() {
    assert_script_passes(&compacting(), |sim| {
        sim.run_healthy()?;
        sim.run_until_purged_on(sim.leader(), 1)?;
        let follower = sim.bystander();
        let (_, compacted) = sim.replaced_on(sim.leader()).unwrap();
        sim.empty_disk(follower, Duration::ZERO);
        sim.run_until("it has copied something", |sim| {
            sim.replaced_on(follower).is_some_and(|(end, _)| end > 0)
        })?;
        let (_, known) = sim.replaced_on(follower).unwrap();
        assert!(
            compacted > 0 && known >= compacted,
            "{known} of {compacted}"
        );
        sim.run_healthy()
    });
}

#[test]
fn deleted_records_stay_deleted_when_every_broker_loses_power() {
    let mut profile = Profile::calm();
    profile.flushes_every_message = true;
    assert_script_passes(&profile, |sim| {
        sim.run_healthy()?;
        let history = sim.checker.history(sim.partition_id());
        for _ in 0..3 {
            let offset = history.end_offset() - 1;
            sim.clients.delete_records(history.clone(), offset);
            sim.run_until("they are deleted", |_| history.deleted_below() == offset)?;
            for host in sim.hosts() {
                sim.drop_page_cache(host, Duration::ZERO);
            }
            sim.run_healthy()?;
            sim.run_for(SECOND * 3)?;
        }
        Ok(())
    });
}
