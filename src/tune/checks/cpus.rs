//! The frequency and the memory of the shards' CPUs.

use std::collections::BTreeSet;

use super::{Checker, Status};
use crate::tune::Change;

const FASTEST: &str = "performance";

pub(super) fn governor(checker: &mut Checker) {
    let host = checker.host;
    let (mut found, mut changes, mut is_offered) = (BTreeSet::new(), Vec::new(), true);
    for cpu in &checker.shard_cpus {
        let dir = format!("/sys/devices/system/cpu/cpu{cpu}/cpufreq");
        let path = format!("{dir}/scaling_governor");
        let Some(governor) = host.read(&path) else {
            continue;
        };
        if governor != FASTEST {
            let offered = host.read(&format!("{dir}/scaling_available_governors"));
            is_offered &= offered.is_some_and(|names| names.split(' ').any(|it| it == FASTEST));
            changes.push(Change::of(&path, &governor, FASTEST));
        }
        found.insert(governor);
    }
    let found = Vec::from_iter(found).join(", ");
    if found.is_empty() {
        checker.absent("governor");
    } else if is_offered {
        checker.tune("governor", found, FASTEST, changes);
    } else {
        let wanted = "performance, which the kernel does not offer";
        checker.report("governor", found, Some((Status::Warn, wanted)));
    }
}

pub(super) fn numa(checker: &mut Checker) {
    let topology = checker.topology;
    let nodes = topology.nodes().count();
    checker.report("nodes", nodes, None);
    if nodes == 1 {
        return;
    }
    checker.sysctl("kernel.numa_balancing", |_| 0);
    checker.sysctl("vm.zone_reclaim_mode", |_| 0);
    for card in &topology.cards {
        if let Some(node) = card.node {
            let is_far = topology
                .cpus_on(Some(node))
                .is_disjoint(&checker.shard_cpus);
            let fault = is_far.then_some((Status::Warn, "shard.cpus on the card's node"));
            checker.report(&card.name, format!("on node {node}"), fault);
        }
    }
}
