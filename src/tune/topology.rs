//! A host's cores, NUMA nodes and network cards.

use std::collections::BTreeSet;

use anyhow::{Context, Result};

use super::Host;
use crate::config::cpu_ranges;

const CPUS: &str = "/sys/devices/system/cpu";
const NODES: &str = "/sys/devices/system/node";
const CARDS: &str = "/sys/class/net";

/// The most that Linux can be built for.
const CPUS_MAX: usize = 8192;

pub(super) type Cpus = BTreeSet<usize>;

pub struct Topology {
    /// Sorted by node, and then by CPU.
    pub(super) cores: Vec<Core>,
    pub(super) cards: Vec<Card>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Core {
    pub node: usize,
    /// Its hardware threads that are online.
    pub cpus: Cpus,
}

pub(super) struct Card {
    pub name: String,
    pub node: Option<usize>,
    pub interrupts: Vec<u32>,
}

impl Topology {
    pub fn of(host: &Host) -> Result<Topology> {
        let path = format!("{CPUS}/online");
        let online = read_cpus(host, &path).filter(|cpus| !cpus.is_empty());
        let online = online
            .with_context(|| format!("cannot read the CPUs in {}", host.locate(&path).display()))?;
        let node = |name: String| {
            let cpus = read_cpus(host, &format!("{NODES}/{name}/cpulist"))?;
            Some((name.strip_prefix("node")?.parse().ok()?, cpus))
        };
        let nodes: Vec<(usize, Cpus)> = host.list(NODES).into_iter().filter_map(node).collect();
        let core = |cpu: &usize| {
            let path = format!("{CPUS}/cpu{cpu}/topology/thread_siblings_list");
            let home = nodes.iter().find(|(_, cpus)| cpus.contains(cpu));
            Core {
                node: home.map_or(0, |(node, _)| *node),
                cpus: read_cpus(host, &path).map_or([*cpu].into(), |threads| &threads & &online),
            }
        };
        let cores: BTreeSet<Core> = online.iter().map(core).collect();
        let cards = host.list(CARDS).into_iter();
        Ok(Topology {
            cores: cores.into_iter().collect(),
            cards: cards.filter_map(|name| card(host, name)).collect(),
        })
    }

    pub fn cpus(&self) -> Vec<usize> {
        Vec::from_iter(self.cpus_on(None))
    }

    /// Those of one node, or of all.
    pub(super) fn cpus_on(&self, node: Option<usize>) -> Cpus {
        let cores = (self.cores.iter()).filter(|core| node.is_none_or(|node| core.node == node));
        cpus_of(cores)
    }

    pub(super) fn nodes(&self) -> impl Iterator<Item = &[Core]> {
        self.cores.chunk_by(|a, b| a.node == b.node)
    }
}

pub(super) fn cpus_of<'a>(cores: impl IntoIterator<Item = &'a Core>) -> Cpus {
    let cores = cores.into_iter();
    cores.flat_map(|core| &core.cpus).copied().collect()
}

/// `None` for one that is down, or has no hardware.
fn card(host: &Host, name: String) -> Option<Card> {
    let device = format!("{CARDS}/{name}/device");
    let state = host.read(&format!("{CARDS}/{name}/operstate"))?;
    // A virtio card's interrupts belong to the PCI device above it.
    let places = ["msi_irqs", "../msi_irqs"].map(|dir| host.list(&format!("{device}/{dir}")));
    let names = places.into_iter().find(|names| !names.is_empty())?;
    let mut interrupts: Vec<u32> = names.iter().filter_map(|it| it.parse().ok()).collect();
    interrupts.sort_unstable();
    (state != "down").then(|| Card {
        node: host.node_of(&device),
        name,
        interrupts,
    })
}

pub(super) fn read_cpus(host: &Host, path: &str) -> Option<Cpus> {
    let ranges = cpu_ranges(&host.read(path)?)?;
    let is_real = ranges.iter().all(|range| *range.end() < CPUS_MAX);
    is_real.then(|| ranges.into_iter().flatten().collect())
}

/// Such as `2-7,10`, in the order given.
pub(super) fn cpu_list<'a>(cpus: impl IntoIterator<Item = &'a usize>) -> String {
    let cpus: Vec<usize> = cpus.into_iter().copied().collect();
    let runs = cpus.chunk_by(|a, b| a + 1 == *b).map(|run| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    });
    runs.collect::<Vec<_>>().join(",")
}
