//! Which CPUs get a shard, and each shard's settings: `shard.N.KEY` over `shard.KEY`.

use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

use nix::sched::{CpuSet, sched_getaffinity};
use nix::unistd::Pid;

use super::ConfigError;
use super::sources::{Sources, row};
use super::value::list;

pub const SHARDS_MAX: usize = 1024;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ShardConfig {
    pub cpu: usize,
    /// Bounds the requests being read. Always holds one request of the largest size.
    pub memory_bytes: usize,
    pub journal_bytes: usize,
    pub ring_depth: u32,
    pub busy_poll: Duration,
    pub log_dir: Option<PathBuf>,
}

/// The CPUs that this process may run on.
pub(super) fn usable_cpus() -> Result<Vec<usize>, ConfigError> {
    let set = sched_getaffinity(Pid::from_raw(0)).map_err(ConfigError::Host)?;
    Ok((0..CpuSet::count())
        .filter(|&cpu| set.is_set(cpu) == Ok(true))
        .collect())
}

/// Splits `shard.3.ring.depth` into 3 and `shard.ring.depth`.
pub(super) fn split_key(key: &str) -> Option<(usize, String)> {
    let (digits, rest) = key.strip_prefix("shard.")?.split_once('.')?;
    let shard: usize = digits.parse().ok()?;
    // "03" would pass the check and then never be looked up.
    (shard.to_string() == digits && rest != "cpus").then(|| (shard, format!("shard.{rest}")))
}

pub(super) fn read(sources: &Sources, usable: &[usize]) -> Result<Vec<ShardConfig>, ConfigError> {
    let cpus = match sources.given("shard.cpus") {
        None | Some("") => usable.to_vec(),
        Some(text) => parse_cpus(text, usable).map_err(|why| sources.invalid("shard.cpus", why))?,
    };
    let is_missing = |key: &&str| split_key(key).is_some_and(|(shard, _)| shard >= cpus.len());
    if let Some(key) = sources.keys().find(is_missing) {
        let last = cpus.len() - 1;
        let reason = format!("there is no such shard; they are numbered from 0 to {last}");
        return Err(sources.invalid(key, reason));
    }
    let shards = cpus.iter().enumerate();
    shards
        .map(|(shard, &cpu)| read_one(sources, shard, cpu))
        .collect()
}

fn read_one(sources: &Sources, shard: usize, cpu: usize) -> Result<ShardConfig, ConfigError> {
    let given = |name: &str| {
        let general = format!("shard.{name}");
        let setting = row(&general);
        let keys = [format!("shard.{shard}.{name}"), general];
        keys.into_iter()
            .find_map(|key| Some((sources.given_value(setting, &key)?, key)))
    };
    let value = |name: &str| {
        given(name).map_or_else(
            || sources.value(&format!("shard.{name}")),
            |(value, _)| value,
        )
    };
    let request_max = sources.value("socket.request.max.bytes").int();
    if let Some((memory, key)) = given("memory.bytes")
        && memory.int() < request_max
    {
        let reason = format!(
            "a shard must be able to hold one request; raise it, or lower socket.request.max.bytes ({request_max})"
        );
        return Err(sources.invalid(&key, reason));
    }
    let log_dir = value("log.dir").to_string();
    Ok(ShardConfig {
        cpu,
        memory_bytes: value("memory.bytes").int().max(request_max) as usize,
        journal_bytes: value("journal.bytes").int() as usize,
        ring_depth: value("ring.depth").int() as u32,
        busy_poll: Duration::from_micros(value("busy.poll.us").int() as u64),
        log_dir: (!log_dir.is_empty()).then(|| log_dir.into()),
    })
}

/// Reads a list such as `2-7,10`, which is the kernel's form too.
pub fn cpu_ranges(text: &str) -> Option<Vec<RangeInclusive<usize>>> {
    let range = |item: &str| {
        let (first, last) = item.split_once('-').unwrap_or((item, item));
        let range = first.trim().parse().ok()?..=last.trim().parse().ok()?;
        (!range.is_empty()).then_some(range)
    };
    list(text).map(range).collect()
}

fn parse_cpus(text: &str, usable: &[usize]) -> Result<Vec<usize>, String> {
    const SYNTAX: &str = "expected CPU numbers and rising ranges, such as 2-7,10";
    let mut cpus = Vec::new();
    for range in cpu_ranges(text).ok_or(SYNTAX)? {
        for cpu in range {
            if !usable.contains(&cpu) {
                return Err(format!(
                    "this process may not use CPU {cpu}, only {usable:?}"
                ));
            }
            if cpus.len() == SHARDS_MAX {
                return Err(format!("there can be at most {SHARDS_MAX} shards"));
            }
            cpus.push(cpu);
        }
    }
    if cpus.is_empty() {
        Err(SYNTAX.into())
    } else {
        Ok(cpus)
    }
}
