//! The settings that a consumer group can have of its own.

use super::Config;
use super::sources::row;
use super::table;
use super::value::SettingError;
use crate::metadata::Overrides;

pub(super) struct GroupSetting {
    pub key: &'static str,
    /// The broker's key for a group that has no value.
    pub broker: &'static str,
    /// The broker's keys for the lowest and the highest value.
    bounds: [&'static str; 2],
}

const HEARTBEAT_INTERVAL: GroupSetting = GroupSetting {
    key: "consumer.heartbeat.interval.ms",
    broker: "group.consumer.heartbeat.interval.ms",
    bounds: [
        "group.consumer.min.heartbeat.interval.ms",
        "group.consumer.max.heartbeat.interval.ms",
    ],
};

const SESSION_TIMEOUT: GroupSetting = GroupSetting {
    key: "consumer.session.timeout.ms",
    broker: "group.consumer.session.timeout.ms",
    bounds: [
        "group.consumer.min.session.timeout.ms",
        "group.consumer.max.session.timeout.ms",
    ],
};

pub(super) const GROUP_SETTINGS: [GroupSetting; 2] = [HEARTBEAT_INTERVAL, SESSION_TIMEOUT];

impl Config {
    /// Checks a group's settings, and returns them in canonical form.
    pub fn check_group(&self, overrides: &Overrides) -> Result<Overrides, SettingError> {
        let keys = GROUP_SETTINGS.map(|setting| setting.key);
        if let Some(key) = overrides.keys().find(|key| !keys.contains(&key.as_str())) {
            return Err(SettingError::UnknownForGroup {
                nearest: table::nearest(key, keys.into_iter()),
                key: key.clone(),
            });
        }
        let mut checked = Overrides::new();
        let mut millis = |setting: GroupSetting| {
            let Some(text) = overrides.get(setting.key) else {
                return Ok(self.sources.value(setting.broker).int());
            };
            let ms = row(setting.broker).parse(setting.key, text)?.int();
            let [min, max] = setting.bounds.map(|key| self.sources.value(key).int());
            if !(min..=max).contains(&ms) {
                let [low, high] = setting.bounds;
                let reason = format!("it must be from {min} ({low}) to {max} ({high})");
                return Err(SettingError::invalid(setting.key, text, reason));
            }
            checked.insert(setting.key.to_owned(), ms.to_string());
            Ok(ms)
        };
        let (interval, timeout) = (millis(HEARTBEAT_INTERVAL)?, millis(SESSION_TIMEOUT)?);
        if timeout <= interval {
            let reason = format!("it must be above the heartbeat interval, which is {interval}");
            let (key, text) = (SESSION_TIMEOUT.key, timeout.to_string());
            return Err(SettingError::invalid(key, &text, reason));
        }
        Ok(checked)
    }
}
