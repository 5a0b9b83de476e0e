//! The deterministic simulator: whole brokers on one thread, over a fake clock, disk, network and
//! store. A seed decides everything. docs/simulator.md says how to run it.

mod check;
mod clients;
mod faults;
mod machine;
mod membership;
mod profile;
mod run;
mod server;
mod tests;
mod trace;
mod world;

use std::panic::{AssertUnwindSafe, catch_unwind};

use check::{Invariant, Violation};
use profile::Profile;
use run::{Sim, Verdict};

/// Runs `script` and lets the cluster settle. Gives the run's fingerprint.
fn simulate(
    seed: u64,
    profile: Profile,
    script: impl FnOnce(&mut Sim) -> Verdict,
) -> Result<u64, Violation> {
    let run = || {
        let mut sim = Sim::new(seed, profile);
        script(&mut sim)?;
        sim.settle()?;
        for host in sim.hosts() {
            sim.kill(host, Default::default());
        }
        sim.world.verdict().map(|()| sim.world.fingerprint())
    };
    catch_unwind(AssertUnwindSafe(run)).unwrap_or_else(|panic| {
        let text = panic.downcast_ref::<&str>().map(|text| (*text).to_owned());
        Err(Violation {
            invariant: Invariant::NoPanic,
            detail: text
                .or_else(|| panic.downcast_ref().cloned())
                .unwrap_or_default(),
        })
    })
}

fn simulate_seed(seed: u64) -> Result<u64, Violation> {
    simulate(seed, Profile::random(seed), Sim::wreak_havoc)
}
