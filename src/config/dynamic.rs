//! The broker settings that change without a restart. A broker's own stored value comes first,
//! then the cluster's, then its files, then the default.

use super::sources::row;
use super::table::{self, SETTINGS, Setting};
use super::topic::{check_broker_retention, check_compaction_lags};
use super::value::{Kind, SettingError, Value};
use super::{Config, Side};
use crate::metadata::{Overrides, Scope, StoredSettings};

/// Topics and brokers have the same key for each of these.
pub const MIN_INSYNC_REPLICAS: &str = "min.insync.replicas";
pub const UNCLEAN_ELECTION: &str = "unclean.leader.election.enable";

/// One broker's settings as they stand.
#[derive(Clone, Copy)]
pub struct Layers<'a> {
    pub(super) config: &'a Config,
    pub(super) own: &'a Overrides,
    pub(super) cluster: &'a Overrides,
}

impl Config {
    /// Without any one broker's stored values.
    pub fn cluster_layers<'a>(&'a self, stored: &'a StoredSettings) -> Layers<'a> {
        static NONE: Overrides = Overrides::new();
        Layers {
            own: &NONE,
            ..self.layers(stored)
        }
    }

    pub fn layers<'a>(&'a self, stored: &'a StoredSettings) -> Layers<'a> {
        Layers {
            config: self,
            own: stored.of(&Scope::Broker(self.node_id)),
            cluster: stored.of(&Scope::Cluster),
        }
    }
}

impl Setting {
    /// The key under which it can be stored. As in Kafka, that is only the one with the finest unit.
    pub(super) fn dynamic_key(&self) -> Option<&'static str> {
        let key = *self.broker.first()?;
        let is_rate = Side::BOTH.iter().any(|side| side.rate_key() == key);
        (self.topic.is_some() || is_rate).then_some(key)
    }
}

impl Layers<'_> {
    fn stored(&self, setting: &Setting) -> Option<Value> {
        let key = setting.dynamic_key()?;
        let text = self.own.get(key).or_else(|| self.cluster.get(key))?;
        setting.parse(key, text).ok()
    }

    pub(super) fn value(&self, setting: &Setting) -> Value {
        (self.stored(setting)).unwrap_or_else(|| self.config.sources.value_of(setting))
    }

    /// The stored values that a topic takes unless it has its own, under the topic's keys.
    pub fn topic_defaults(&self) -> Overrides {
        let stored = |row: &Setting| Some((row.topic?.to_owned(), self.stored(row)?.to_string()));
        SETTINGS.iter().filter_map(stored).collect()
    }

    /// What a topic inherits for `key`, if that is a list.
    pub fn topic_list(&self, key: &str) -> Option<String> {
        self.list(table::by_topic_key(key)?)
    }

    pub fn broker_list(&self, key: &str) -> Option<String> {
        self.list(table::by_broker_key(key)?)
    }

    fn list(&self, setting: &Setting) -> Option<String> {
        let is_list = matches!(setting.kind, Kind::List(_) | Kind::Replicas);
        is_list.then(|| self.value(setting).to_string())
    }

    /// In bytes a second. `None` means no limit.
    pub fn throttled_rate(&self, side: Side) -> Option<u64> {
        let rate = self.value(row(side.rate_key())).int();
        (rate != i64::MAX).then_some(rate as u64)
    }

    /// For a topic with these settings of its own.
    pub fn allows_unclean_election(&self, overrides: &Overrides) -> bool {
        let stored = [overrides, self.cluster];
        (stored.iter())
            .find_map(|layer| layer.get(UNCLEAN_ELECTION)?.parse().ok())
            .unwrap_or(self.config.log.unclean_leader_election)
    }
}

/// Checks the stored settings of a broker or of the cluster, and returns them in canonical form.
pub fn check_dynamic(overrides: &Overrides) -> Result<Overrides, SettingError> {
    let check = |(key, text): (&String, &String)| {
        let setting = table::by_broker_key(key).filter(|row| row.dynamic_key() == Some(key));
        let value = setting.ok_or_else(|| not_dynamic(key))?.parse(key, text)?;
        if key == "log.retention.ms" {
            check_broker_retention(&value).map_err(|why| SettingError::invalid(key, text, why))?;
        }
        Ok((key.clone(), value.to_string()))
    };
    let checked = overrides.iter().map(check).collect::<Result<_, _>>()?;
    check_compaction_lags(&checked, "log.cleaner.")?;
    Ok(checked)
}

fn not_dynamic(key: &str) -> SettingError {
    let keys = SETTINGS.iter().filter_map(Setting::dynamic_key);
    let nearest = match table::by_broker_key(key).or_else(|| table::by_topic_key(key)) {
        Some(setting) => setting.dynamic_key(),
        None => table::nearest(key, keys),
    };
    SettingError::NotDynamic {
        key: key.to_owned(),
        nearest,
    }
}
