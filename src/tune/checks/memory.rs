//! Write-back, swapping, and the limits on a process.

use indicatif::HumanBytes;
use procfs_core::process::{LimitValue, Limits};

use super::{Checker, Status, sysctl_path};
use crate::runtime::LOCKED_MEMORY_MIN_BYTES;
use crate::tune::Change;

/// About a second's work for a fast disk.
const BACKGROUND_BYTES_MAX: u64 = 1 << 30;
/// Kafka's advice too. It gives 35,000 connections and 58,000 open segment files.
const OPEN_FILES_MIN: u64 = 100_000;

/// A limit on dirty pages. Linux takes it in bytes or as a share of memory, and zeroes the other.
struct Threshold {
    bytes: u64,
    /// The sysctl that is in force.
    key: String,
    value: u64,
}

fn threshold(checker: &Checker, stem: &str) -> Option<Threshold> {
    let read = |unit| {
        let key = format!("{stem}_{unit}");
        Some((checker.host.value::<u64>(&sysctl_path(&key))?, key))
    };
    let (bytes, (value, key)) = match read("bytes")? {
        (0, _) => {
            let ratio = read("ratio")?;
            (checker.host.memory_bytes()? / 100 * ratio.0.min(100), ratio)
        }
        given => (given.0, given),
    };
    Some(Threshold { bytes, key, value })
}

pub(super) fn write_back(checker: &mut Checker) {
    const START: &str = "vm.dirty_background_bytes";
    match threshold(checker, "vm.dirty_background").zip(threshold(checker, "vm.dirty")) {
        None => checker.absent(START),
        Some((start, stall)) => {
            // Writers are slowed from halfway between the two, so they must be well apart.
            let wanted = start.bytes.min(BACKGROUND_BYTES_MAX).min(stall.bytes / 4);
            let change = (wanted < start.bytes && wanted > 0).then(|| {
                let mut change = Change::of(&sysctl_path(START), start.value, wanted);
                change.from.path = sysctl_path(&start.key);
                change
            });
            let (found, wanted) = (HumanBytes(start.bytes), HumanBytes(wanted).to_string());
            checker.tune(START, found, &wanted, Vec::from_iter(change));
        }
    }
    checker.sysctl("vm.swappiness", |value| value.min(1));
}

pub(super) fn limits(checker: &mut Checker) {
    match checker.host.parse::<Limits>("/proc/self/limits") {
        None => checker.absent("open files"),
        Some(limits) => {
            // The broker raises its own limit on files as far as the hard one.
            let files = limits.max_open_files.hard_limit;
            at_least(
                checker,
                "open files",
                files,
                OPEN_FILES_MIN,
                Status::Warn,
                "LimitNOFILE",
            );
            let locked = limits.max_locked_memory.soft_limit;
            at_least(
                checker,
                "locked memory",
                locked,
                LOCKED_MEMORY_MIN_BYTES,
                Status::Fail,
                "LimitMEMLOCK",
            );
        }
    }
    let Some(memory) = checker.host.memory_bytes() else {
        return checker.absent("memory");
    };
    let shards = checker.config.shards.iter();
    let taken: u64 = shards
        .map(|it| (it.memory_bytes + it.journal_bytes) as u64)
        .sum();
    let found = format!(
        "shards may take {} of {}",
        HumanBytes(taken),
        HumanBytes(memory)
    );
    let wanted = "half left for the page cache; see `tailrace tune generate`";
    checker.report(
        "memory",
        found,
        (taken > memory / 2).then_some((Status::Warn, wanted)),
    );
}

fn at_least(
    checker: &mut Checker,
    subject: &str,
    limit: LimitValue,
    least: u64,
    status: Status,
    key: &str,
) {
    let LimitValue::Value(limit) = limit else {
        return checker.report(subject, "unlimited", None);
    };
    let wanted = format!("at least {least}, by ulimit or systemd's {key}");
    checker.report(subject, limit, (limit < least).then_some((status, &wanted)));
}
