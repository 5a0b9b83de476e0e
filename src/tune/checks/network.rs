//! Network cards' interrupts, and sockets.

use std::collections::BTreeMap;

use super::{Checker, Status};
use crate::tune::Change;
use crate::tune::topology::{Card, Cpus, cpu_list, read_cpus};

/// Fills a 10 Gbit/s link whose round trip takes 10 ms.
const WINDOW_BYTES: u64 = 16 << 20;
const QUEUE_LENGTH: u64 = 4096;

pub(super) fn interrupts(checker: &mut Checker) {
    let (host, cards) = (checker.host, &checker.topology.cards);
    if cards.is_empty() {
        return checker.absent("network cards");
    }
    let mut load = BTreeMap::new();
    for card in cards {
        place_interrupts(checker, card, &mut load);
    }
    let is_balancer = |entry: &String| {
        (host.read(&format!("/proc/{entry}/comm"))).is_some_and(|name| name == "irqbalance")
    };
    if host.list("/proc").iter().any(is_balancer) {
        let wanted = "stopped, or it moves the interrupts back";
        checker.report("irqbalance", "running", Some((Status::Warn, wanted)));
    }
}

/// `load` counts the interrupts that each CPU has been given, over all cards.
fn place_interrupts(checker: &mut Checker, card: &Card, load: &mut BTreeMap<usize, usize>) {
    let (near, all) = (
        checker.topology.cpus_on(card.node),
        checker.topology.cpus_on(None),
    );
    let choices = [
        &near - &checker.shard_cpus,
        &all - &checker.shard_cpus,
        near,
        all,
    ];
    let targets = choices.into_iter().find(|cpus| !cpus.is_empty());
    let targets = targets.expect("a host has a CPU");
    let share = card.interrupts.len().div_ceil(targets.len());
    let (mut found, mut kept, mut misplaced) = (Cpus::new(), BTreeMap::new(), Vec::new());
    for interrupt in &card.interrupts {
        let path = format!("/proc/irq/{interrupt}/smp_affinity_list");
        let Some(cpus) = read_cpus(checker.host, &path) else {
            continue;
        };
        found.extend(&cpus);
        // The hardware delivers to one CPU, so only a list of one says which that is.
        let only = (cpus.first().copied()).filter(|cpu| cpus.len() == 1 && targets.contains(cpu));
        match only.filter(|cpu| *kept.entry(*cpu).or_insert(0) < share) {
            Some(cpu) => count(cpu, &mut kept, load),
            None => misplaced.push((path, cpus)),
        }
    }
    let mut changes = Vec::new();
    for (path, from) in misplaced {
        let busy = |cpu: &&usize| [&kept, &*load].map(|it| it.get(*cpu).copied().unwrap_or(0));
        let cpu = *targets.iter().min_by_key(busy).expect("it is not empty");
        count(cpu, &mut kept, load);
        changes.push(Change::of(&path, cpu_list(&from), cpu));
    }
    let wanted = format!("spread over CPUs {}", cpu_list(&targets));
    match found.is_empty() {
        true => checker.absent(&card.name),
        false => checker.tune(
            &card.name,
            format!("on CPUs {}", cpu_list(&found)),
            &wanted,
            changes,
        ),
    }
}

fn count(cpu: usize, of_card: &mut BTreeMap<usize, usize>, of_all: &mut BTreeMap<usize, usize>) {
    for counts in [of_card, of_all] {
        *counts.entry(cpu).or_insert(0) += 1;
    }
}

pub(super) fn sockets(checker: &mut Checker) {
    for key in [
        "net.core.somaxconn",
        "net.ipv4.tcp_max_syn_backlog",
        "net.core.netdev_max_backlog",
    ] {
        checker.sysctl(key, |length| length.max(QUEUE_LENGTH));
    }
    let config = checker.config;
    for (kind, fixed) in [
        ("rmem", config.socket_receive_buffer_bytes),
        ("wmem", config.socket_send_buffer_bytes),
    ] {
        checker.sysctl(&format!("net.ipv4.tcp_{kind}"), |bytes| {
            bytes.max(WINDOW_BYTES)
        });
        // The kernel cuts a fixed size down to this, and says nothing.
        if let Some(fixed) = fixed {
            checker.sysctl(&format!("net.core.{kind}_max"), |bytes| {
                bytes.max(fixed as u64)
            });
        }
    }
    checker.sysctl("net.ipv4.tcp_slow_start_after_idle", |_| 0);
}
