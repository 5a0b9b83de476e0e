mod compaction;
mod machine;
mod rules;
mod transactions;

use std::ops::Range;
use std::rc::Rc;

use super::check::Violation;
use super::machine::Host;
use super::profile::Profile;
use super::run::{Sim, Verdict};
use super::{simulate, simulate_seed, trace};
use crate::metadata::{PartitionId, PartitionState};
use crate::shard::Partition;

const SEEDS_VARIABLE: &str = "TAILRACE_SIM_SEEDS";
const QUICK_SEEDS: Range<u64> = 0..60;
/// A script meets other timings with each of these.
const SCRIPT_SEEDS: Range<u64> = 0..4;

/// `FIRST..END`, or one seed.
fn parse_seeds(text: &str) -> Option<Range<u64>> {
    let seeds = match text.split_once("..") {
        Some((first, end)) => first.parse().ok()?..end.parse().ok()?,
        None => text.parse().ok().map(|seed: u64| seed..seed + 1)?,
    };
    (!seeds.is_empty()).then_some(seeds)
}

fn seeds_or(quick: Range<u64>) -> Range<u64> {
    std::env::var(SEEDS_VARIABLE).map_or(quick, |text| {
        let seeds = parse_seeds(&text);
        seeds.unwrap_or_else(|| panic!("{SEEDS_VARIABLE} takes 7 or 0..100, not {text:?}"))
    })
}

/// Runs each seed, and the first that fails once more, to print its trace.
fn assert_pass(seeds: Range<u64>, run: impl Fn(u64) -> Result<u64, Violation>) {
    let failed = |seed| Some((seed, run(seed).err()?));
    let failures: Vec<_> = seeds.clone().filter_map(failed).collect();
    let Some((first, _)) = failures.first() else {
        return;
    };
    trace::printed(|| run(*first)).ok();
    for (seed, violation) in &failures {
        println!("seed {seed}: {violation}");
    }
    let count = failures.len();
    panic!("{count} of the seeds {seeds:?} fail; the trace above is of seed {first}");
}

fn assert_script_passes(profile: &Profile, script: fn(&mut Sim) -> Verdict) {
    assert_pass(SCRIPT_SEEDS, |seed| simulate(seed, profile.clone(), script));
}

/// For scripts, which have one partition besides the internal ones.
impl Sim {
    fn partition(&self) -> &PartitionState {
        self.checker
            .stored()
            .partition(self.partition_id())
            .unwrap()
    }

    fn partition_id(&self) -> PartitionId {
        let mut ids = self.checker.stored().partitions().map(|(id, _)| id);
        ids.find(|id| !self.checker.history(*id).is_internal)
            .unwrap()
    }

    /// If the broker is running.
    fn replica_on(&self, host: Host) -> Option<Rc<Partition>> {
        let running = self.servers[host - 1].running.as_ref()?;
        let mut shards =
            (0..running.process.threads.len() - 1).filter_map(|index| running.shard(index));
        shards.find_map(|it| it.partition(self.partition_id()))
    }

    /// A broker that neither leads nor is the controller.
    fn bystander(&self) -> Host {
        let mut followers = self.others(self.leader()).into_iter();
        let bystander = followers.find(|host| Some(*host) != self.controller());
        bystander.unwrap()
    }

    fn leader(&self) -> Host {
        self.partition().leader.unwrap().0 as Host
    }

    fn is_in_isr(&self, host: Host) -> bool {
        self.partition().isr.iter().any(|id| id.0 as Host == host)
    }

    fn others(&self, host: Host) -> Vec<Host> {
        let hosts = self.hosts().into_iter();
        hosts.filter(|other| *other != host).collect()
    }

    /// Runs until every replica is in the ISR and some more batches are committed.
    fn run_healthy(&mut self) -> Verdict {
        let wanted = self.checker.committed_batches() + 8;
        self.run_until("batches are committed on every replica", |sim| {
            sim.checker.committed_batches() >= wanted
                && sim.partition().isr.len() == sim.partition().replicas.len()
        })
    }

    /// Gives the leader, which is then not the controller.
    fn lead_apart_from_controller(&mut self) -> Result<Host, Violation> {
        self.lead_apart_from(Sim::controller)
    }

    fn lead_apart_from(&mut self, other: fn(&Sim) -> Option<Host>) -> Result<Host, Violation> {
        self.run_healthy()?;
        while other(self) == Some(self.leader()) {
            let (leader, id) = (self.leader(), self.partition_id());
            let mut replicas = self.partition().replicas.clone();
            replicas.rotate_left(1);
            let topic = self.checker.stored().topic(id.topic).unwrap();
            self.clients.reassign(topic, id.index, Some(replicas));
            self.run_healthy()?;
            self.clients.elect_preferred_leaders();
            self.run_until("the leader has moved", |sim| sim.leader() != leader)?;
            self.run_healthy()?;
        }
        Ok(self.leader())
    }
}

#[test]
fn random_faults_break_no_invariant() {
    assert_pass(seeds_or(QUICK_SEEDS), simulate_seed);
}

#[test]
fn a_seed_replays_exactly() {
    let run = || (100..108).map(simulate_seed).collect::<Vec<_>>();
    // Another thread has other keys for its hash maps, and nothing left over from the first runs.
    let (mut first, second) = (run(), std::thread::spawn(run).join().unwrap());
    assert_eq!(first, second);
    first.dedup();
    assert_eq!(first.len(), second.len(), "each seed has a run of its own");
}
