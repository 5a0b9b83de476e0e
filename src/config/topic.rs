//! A topic's settings: its own overrides, over the broker's values, over the defaults.

use std::collections::BTreeMap;

use super::sources::Sources;
use super::table::{self, SETTINGS};
use super::value::{SettingError, Value, list};
use super::{Config, ConfigError};
use crate::records::{Compression, Encoding};

/// A topic's effective settings. `None` means no limit.
#[derive(Clone, Debug, PartialEq)]
pub struct LogConfig {
    pub segment_bytes: u64,
    pub segment_ms: i64,
    pub retention_ms: Option<i64>,
    pub retention_bytes: Option<u64>,
    pub flush_messages: Option<u64>,
    pub flush_ms: Option<u64>,
    pub index_interval_bytes: u64,
    pub max_message_bytes: usize,
    pub timestamp_before_max_ms: i64,
    pub timestamp_after_max_ms: i64,
    pub log_append_time: bool,
    /// `None` keeps the producer's.
    pub compression: Option<Encoding>,
    /// As set. `PartitionState::min_isr` caps it at the number of replicas.
    pub min_insync_replicas: usize,
    pub unclean_leader_election: bool,
    /// `cleanup.policy` has `compact`.
    pub compacts: bool,
    /// `cleanup.policy` has `delete`. Without it, retention removes nothing.
    pub deletes: bool,
    pub delete_retention_ms: i64,
    pub min_compaction_lag_ms: i64,
    pub max_compaction_lag_ms: i64,
    pub min_cleanable_ratio: f64,
}

impl LogConfig {
    pub fn has_flush_policy(&self) -> bool {
        self.flush_messages.is_some() || self.flush_ms.is_some()
    }
}

/// What each topic setting is when the topic does not override it, by topic key.
#[derive(Clone, Debug)]
pub(super) struct Inherited(BTreeMap<&'static str, Value>);

impl Inherited {
    pub fn read(sources: &Sources) -> Result<Self, ConfigError> {
        check_broker_retention(&sources.value("log.retention.ms"))
            .map_err(|reason| sources.invalid("log.retention.ms", reason))?;
        let rows = SETTINGS
            .iter()
            .filter_map(|setting| Some((setting.topic?, sources.value_of(setting))));
        Ok(Self(rows.collect()))
    }

    pub fn log_config(
        &self,
        overrides: &BTreeMap<String, String>,
    ) -> Result<LogConfig, SettingError> {
        let overrides = parse(overrides)?;
        let value = |key: &str| overrides.get(key).unwrap_or(&self.0[key]);
        let int = |key: &str| value(key).int();
        let unless_never = |key: &str| (int(key) != i64::MAX).then(|| int(key) as u64);
        let policies = value("cleanup.policy").to_string();
        let ratio = value("min.cleanable.dirty.ratio").to_string().parse();
        let encoding = |codec, level: Option<&str>| {
            let level = level.map(|key| int(key) as i32);
            Some(Encoding { codec, level })
        };
        let compression = match value("compression.type").to_string().as_str() {
            "uncompressed" => encoding(Compression::None, None),
            "snappy" => encoding(Compression::Snappy, None),
            "gzip" => encoding(Compression::Gzip, Some("compression.gzip.level")),
            "lz4" => encoding(Compression::Lz4, Some("compression.lz4.level")),
            "zstd" => encoding(Compression::Zstd, Some("compression.zstd.level")),
            _ => None,
        };
        Ok(LogConfig {
            segment_bytes: int("segment.bytes") as u64,
            segment_ms: int("segment.ms"),
            retention_ms: Some(int("retention.ms")).filter(|&ms| ms >= 0),
            retention_bytes: int("retention.bytes").try_into().ok(),
            flush_messages: unless_never("flush.messages"),
            flush_ms: unless_never("flush.ms"),
            index_interval_bytes: int("index.interval.bytes") as u64,
            max_message_bytes: int("max.message.bytes") as usize,
            timestamp_before_max_ms: int("message.timestamp.before.max.ms"),
            timestamp_after_max_ms: int("message.timestamp.after.max.ms"),
            log_append_time: value("message.timestamp.type").to_string() == "LogAppendTime",
            compression,
            min_insync_replicas: int("min.insync.replicas") as usize,
            unclean_leader_election: *value("unclean.leader.election.enable") == Value::Bool(true),
            compacts: list(&policies).any(|policy| policy == "compact"),
            deletes: list(&policies).any(|policy| policy == "delete"),
            delete_retention_ms: int("delete.retention.ms"),
            min_compaction_lag_ms: int("min.compaction.lag.ms"),
            max_compaction_lag_ms: int("max.compaction.lag.ms"),
            min_cleanable_ratio: ratio.expect("a ratio is checked when it is set"),
        })
    }
}

impl Config {
    pub fn log_config(
        &self,
        overrides: &BTreeMap<String, String>,
    ) -> Result<LogConfig, SettingError> {
        self.inherited.log_config(overrides)
    }
}

/// Kafka lets a topic have no retention at all, but not a whole broker.
pub(super) fn check_broker_retention(ms: &Value) -> Result<(), &'static str> {
    (ms.int() != 0)
        .then_some(())
        .ok_or("Value must be -1 (unlimited) or at least 1")
}

/// Checks a topic's overrides and returns them in canonical form.
pub fn check_overrides(
    overrides: &BTreeMap<String, String>,
) -> Result<BTreeMap<String, String>, SettingError> {
    let checked = parse(overrides)?
        .into_iter()
        .map(|(key, value)| (key.to_owned(), value.to_string()))
        .collect();
    check_compaction_lags(&checked, "")?;
    Ok(checked)
}

/// For values in canonical form, whose keys are a topic's after `prefix`.
pub(super) fn check_compaction_lags(
    checked: &BTreeMap<String, String>,
    prefix: &str,
) -> Result<(), SettingError> {
    let [min_key, max_key] = ["min", "max"].map(|end| format!("{prefix}{end}.compaction.lag.ms"));
    let lag = |key: &str| checked.get(key)?.parse::<i64>().ok();
    match (lag(&min_key), lag(&max_key)) {
        (Some(min), Some(max)) if min > max => {
            let reason = format!("it is above {max_key}, which is {max}");
            Err(SettingError::invalid(&min_key, &min.to_string(), reason))
        }
        _ => Ok(()),
    }
}

fn parse(overrides: &BTreeMap<String, String>) -> Result<BTreeMap<&str, Value>, SettingError> {
    let mut values = BTreeMap::new();
    for (key, text) in overrides {
        let setting = table::by_topic_key(key).ok_or_else(|| unknown(key))?;
        values.insert(key.as_str(), setting.parse(key, text)?);
    }
    Ok(values)
}

fn unknown(key: &str) -> SettingError {
    let broker_level = table::by_broker_key(key).and_then(|setting| setting.topic);
    let keys = SETTINGS.iter().filter_map(|setting| setting.topic);
    SettingError::UnknownForTopic {
        key: key.to_owned(),
        nearest: broker_level.or_else(|| table::nearest(key, keys)),
    }
}
