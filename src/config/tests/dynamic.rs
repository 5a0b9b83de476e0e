//! Stored settings, and how settings are described.

use super::*;
use crate::metadata::{Scope, StoredSettings};

fn stored(cluster: (&str, &str), own: (&str, &str)) -> StoredSettings {
    let mut stored = StoredSettings::default();
    for (scope, (key, value)) in [(Scope::Cluster, cluster), (Scope::Broker(BrokerId(1)), own)] {
        stored.set(scope, check_dynamic(&overrides(key, value)).unwrap());
    }
    stored
}

#[test]
fn a_description_lists_what_decides_and_then_what_that_hides() {
    let config = with("log.retention.hours=2 log.roll.hours=1").unwrap();
    let stored = stored(("log.retention.ms", "4"), ("log.retention.ms", " +05"));
    let (defaults, own) = (
        config.layers(&stored).describe_topics(),
        overrides("retention.ms", "6"),
    );
    let find = |name| defaults.under(&own).find(|it| it.name == name).unwrap();
    let synonyms = find("retention.ms").into_owned().synonyms.into_iter();
    let synonyms: Vec<_> = synonyms
        .map(|it| format!("{}={} {:?}", it.name, it.value.as_ref().unwrap(), it.source))
        .collect();
    assert_eq!(
        synonyms,
        [
            "retention.ms=6 Topic",
            "log.retention.ms=5 Broker",
            "log.retention.ms=4 Cluster",
            "log.retention.hours=2 File",
            "log.retention.hours=168 Default",
        ]
    );
    let rolled = find("segment.ms");
    assert_eq!(
        (rolled.value.as_deref(), rolled.source),
        (Some("3600000"), Source::File)
    );
}

#[test]
fn another_brokers_values_do_not_count() {
    let stored = stored(
        ("log.retention.ms", "4"),
        ("leader.replication.throttled.rate", "5"),
    );
    for (sets, rate) in [("node.id=1", Some(5)), ("node.id=2", None)] {
        let config = with(sets).unwrap();
        let layers = config.layers(&stored);
        assert_eq!(layers.throttled_rate(Side::Leader), rate);
        assert_eq!(layers.topic_defaults(), overrides("retention.ms", "4"));
    }
}

#[test]
fn exactly_the_keys_that_are_not_described_as_read_only_can_be_stored() {
    let (config, stored) = (with("").unwrap(), StoredSettings::default());
    for setting in config.layers(&stored).describe_broker() {
        let value = config.sources.value(setting.name).to_string();
        let checked = check_dynamic(&overrides(setting.name, &value));
        assert_eq!(checked.is_err(), setting.is_read_only, "{}", setting.name);
    }
    for key in ["log.retention.hours", "retention.ms", "log.retention.m"] {
        let error = check_dynamic(&overrides(key, "1")).unwrap_err().to_string();
        assert!(error.ends_with("did you mean log.retention.ms?"), "{error}");
    }
}

#[test]
fn a_groups_heartbeats_must_come_within_its_session() {
    let config = with("group.consumer.min.session.timeout.ms=1").unwrap();
    let check = |ms| config.check_group(&overrides("consumer.session.timeout.ms", ms));
    assert_eq!(
        check(" 5001"),
        Ok(overrides("consumer.session.timeout.ms", "5001"))
    );
    assert!(check("5000").is_err() && check("60001").is_err());
}

#[test]
fn a_topic_lists_throttled_replicas_by_partition_and_broker() {
    let key = "leader.replication.throttled.replicas";
    let listed = |text, side| {
        let checked = check_overrides(&overrides(key, text)).ok()?;
        let replicas = ThrottledReplicas::of(&checked, side, BrokerId(1));
        Some([0, 1, 2].map(|index| replicas.has(index)))
    };
    assert_eq!(
        listed("0:1, 1:2,,2:1", Side::Leader),
        Some([true, false, true])
    );
    assert_eq!(listed(" * ", Side::Leader), Some([true; 3]));
    assert_eq!(listed("*", Side::Follower), Some([false; 3]));
    for bad in ["*,0:1", "0", "0:", "-1:1", "0:+1", "0:1:2", "9999999999:1"] {
        assert_eq!(listed(bad, Side::Leader), None, "{bad}");
    }
}

#[test]
fn a_brokers_least_compaction_lag_is_not_above_its_greatest() {
    for (min, is_valid) in [("9", true), ("10", true), ("11", false)] {
        let mut lags = overrides("log.cleaner.max.compaction.lag.ms", "10");
        lags.append(&mut overrides("log.cleaner.min.compaction.lag.ms", min));
        assert_eq!(check_dynamic(&lags).is_ok(), is_valid, "{min}");
    }
}
