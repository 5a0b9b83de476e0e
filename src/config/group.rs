//! The settings of the group coordinator.

use std::time::Duration;

use super::ConfigError;
use super::sources::Sources;
use super::value::list;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GroupConfig {
    pub initial_rebalance_delay: Duration,
    pub min_session_timeout: Duration,
    pub max_session_timeout: Duration,
    pub max_size: usize,
    pub offset_metadata_max_bytes: usize,
    pub offsets_retention_ms: i64,
    pub offsets_retention_check_interval: Duration,
    pub consumer: ConsumerGroupConfig,
}

/// For groups of the consumer protocol.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ConsumerGroupConfig {
    pub session_timeout: Duration,
    pub heartbeat_interval: Duration,
    pub assignment_interval: Duration,
    pub max_size: usize,
    /// Never empty. The first is for groups that ask for none.
    pub assignors: Vec<Assignor>,
    pub may_upgrade: bool,
    pub may_downgrade: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Assignor {
    Uniform,
    Range,
}

impl Assignor {
    pub fn name(self) -> &'static str {
        match self {
            Self::Uniform => "uniform",
            Self::Range => "range",
        }
    }

    pub fn named(name: &str) -> Option<Self> {
        let mut all = [Self::Uniform, Self::Range].into_iter();
        all.find(|assignor| assignor.name() == name)
    }
}

/// Each key may be no higher than the one after it.
const ORDERS: [&[&str]; 3] = [
    &[
        "group.min.session.timeout.ms",
        "group.max.session.timeout.ms",
    ],
    &[
        "group.consumer.min.session.timeout.ms",
        "group.consumer.session.timeout.ms",
        "group.consumer.max.session.timeout.ms",
    ],
    &[
        "group.consumer.min.heartbeat.interval.ms",
        "group.consumer.heartbeat.interval.ms",
        "group.consumer.max.heartbeat.interval.ms",
    ],
];

pub(super) fn read(sources: &Sources) -> Result<GroupConfig, ConfigError> {
    // The table's ranges make each of the casts below exact.
    let int = |key: &str| sources.value(key).int();
    let millis = |key: &str| Duration::from_millis(int(key) as u64).min(super::DURATION_MAX);
    for pair in ORDERS.iter().flat_map(|keys| keys.windows(2)) {
        let (lower, higher) = (pair[0], pair[1]);
        if int(lower) > int(higher) {
            let reason = format!("it is above {higher}, which is {}", int(higher));
            return Err(sources.invalid(lower, reason));
        }
    }
    let session_timeout = millis("group.consumer.session.timeout.ms");
    let heartbeat_interval = millis("group.consumer.heartbeat.interval.ms");
    if heartbeat_interval >= session_timeout {
        let reason = "it must be below group.consumer.session.timeout.ms";
        return Err(sources.invalid("group.consumer.heartbeat.interval.ms", reason));
    }
    let (may_upgrade, may_downgrade) = migration_policy(sources)?;
    Ok(GroupConfig {
        initial_rebalance_delay: millis("group.initial.rebalance.delay.ms"),
        min_session_timeout: millis("group.min.session.timeout.ms"),
        max_session_timeout: millis("group.max.session.timeout.ms"),
        max_size: int("group.max.size") as usize,
        offset_metadata_max_bytes: int("offset.metadata.max.bytes") as usize,
        offsets_retention_ms: int("offsets.retention.minutes") * 60_000,
        offsets_retention_check_interval: millis("offsets.retention.check.interval.ms"),
        consumer: ConsumerGroupConfig {
            session_timeout,
            heartbeat_interval,
            assignment_interval: millis("group.consumer.assignment.interval.ms"),
            max_size: int("group.consumer.max.size") as usize,
            assignors: assignors(sources)?,
            may_upgrade,
            may_downgrade,
        },
    })
}

fn migration_policy(sources: &Sources) -> Result<(bool, bool), ConfigError> {
    const KEY: &str = "group.consumer.migration.policy";
    match sources.value(KEY).to_string().to_lowercase().as_str() {
        "bidirectional" => Ok((true, true)),
        "upgrade" => Ok((true, false)),
        "downgrade" => Ok((false, true)),
        "disabled" => Ok((false, false)),
        _ => Err(sources.invalid(
            KEY,
            "String must be one of: bidirectional, upgrade, downgrade, disabled",
        )),
    }
}

fn assignors(sources: &Sources) -> Result<Vec<Assignor>, ConfigError> {
    const KEY: &str = "group.consumer.assignors";
    let parse = |item: &str| match item.strip_prefix("org.apache.kafka.coordinator.group.") {
        Some("assignor.UniformAssignor") => Some(Assignor::Uniform),
        Some("assignor.RangeAssignor") => Some(Assignor::Range),
        _ => Assignor::named(item),
    };
    let assignors: Option<Vec<_>> = list(&sources.value(KEY).to_string()).map(parse).collect();
    assignors
        .filter(|assignors| !assignors.is_empty())
        .ok_or_else(|| sources.invalid(KEY, "it must name uniform, range or both"))
}
