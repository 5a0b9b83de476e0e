//! Settings as clients are told of them: each value, where it comes from, and what it hides.

use std::borrow::Cow;

use super::dynamic::Layers;
use super::group_overrides::GROUP_SETTINGS;
use super::sources::row;
use super::table::{SETTINGS, Setting};
use super::value::{Kind, Value};
use crate::metadata::Overrides;

/// Numbered as on the wire.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    Topic = 1,
    Broker = 2,
    Cluster = 3,
    /// Or `--set`.
    File = 4,
    Default = 5,
    Group = 8,
}

/// Numbered as on the wire.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ValueType {
    Boolean = 1,
    String = 2,
    Int = 3,
    Short = 4,
    Long = 5,
    Double = 6,
    List = 7,
    Password = 9,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Described {
    pub name: &'static str,
    pub value: Option<String>,
    pub value_type: ValueType,
    pub is_read_only: bool,
    pub source: Source,
    /// The value that decides, and then those that would without it.
    pub synonyms: Vec<Synonym>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Synonym {
    pub name: &'static str,
    /// `None` for a secret.
    pub value: Option<String>,
    pub source: Source,
}

impl Described {
    fn new(name: &'static str, setting: &Setting, synonyms: Vec<Synonym>) -> Described {
        Described {
            name,
            value: synonyms.first().and_then(|first| first.value.clone()),
            value_type: value_type(name, setting),
            is_read_only: false,
            source: synonyms.first().map_or(Source::Default, |it| it.source),
            synonyms,
        }
    }
}

/// The settings of every topic, or of every group, that has none of its own.
pub struct Defaults {
    settings: Vec<Described>,
    own_source: Source,
}

impl Defaults {
    /// All the settings of one that has these of its own.
    pub fn under(&self, overrides: &Overrides) -> impl Iterator<Item = Cow<'_, Described>> {
        self.settings.iter().map(move |default| {
            let mut setting = Cow::Borrowed(default);
            if let Some(value) = overrides.get(default.name) {
                let own = Synonym {
                    name: default.name,
                    value: Some(value.clone()),
                    source: self.own_source,
                };
                let setting = setting.to_mut();
                (setting.value, setting.source) = (Some(value.clone()), own.source);
                setting.synonyms.insert(0, own);
            }
            setting
        })
    }
}

impl Layers<'_> {
    pub fn describe_topics(&self) -> Defaults {
        let describe = |setting: &Setting| {
            let mut synonyms = self.synonyms(setting);
            // Kafka does not list a default that it keeps in another unit, unless something hides it.
            if matches!(&synonyms[..], [only] if only.name != setting.broker[0]) {
                synonyms.clear();
            }
            Some(Described {
                value: Some(self.value(setting).to_string()),
                ..Described::new(setting.topic?, setting, synonyms)
            })
        };
        let of_topics = SETTINGS.iter().filter(|setting| setting.topic.is_some());
        let mut settings: Vec<Described> = of_topics.filter_map(describe).collect();
        settings.sort_unstable_by_key(|setting| setting.name);
        Defaults {
            settings,
            own_source: Source::Topic,
        }
    }

    pub fn describe_groups(&self) -> Defaults {
        let settings = GROUP_SETTINGS.map(|group| {
            let setting = row(group.broker);
            Described::new(group.key, setting, self.synonyms(setting))
        });
        Defaults {
            settings: settings.into(),
            own_source: Source::Group,
        }
    }

    /// Every key of this broker. One that is not set itself and has no default has no value.
    pub fn describe_broker(&self) -> Vec<Described> {
        let mut described = Vec::new();
        for setting in SETTINGS {
            let all = self.synonyms(setting);
            for &key in setting.broker {
                let synonyms = all.iter().skip_while(|synonym| synonym.name != key);
                let mut one = Described::new(key, setting, synonyms.cloned().collect());
                one.is_read_only = setting.dynamic_key() != Some(key);
                // Both names of a setting that has no units show what is in force.
                if setting.topic.is_none() && setting.broker.len() > 1 {
                    (one.value, one.source) = (all[0].value.clone(), all[0].source);
                }
                described.push(one);
            }
        }
        described.sort_unstable_by_key(|setting| setting.name);
        described
    }

    /// Only what is stored for the whole cluster.
    pub fn describe_cluster(&self) -> Vec<Described> {
        let describe = |setting: &Setting| {
            let mut synonyms = self.synonyms(setting);
            synonyms.retain(|synonym| synonym.source == Source::Cluster);
            Some(Described::new(synonyms.first()?.name, setting, synonyms))
        };
        SETTINGS.iter().filter_map(describe).collect()
    }

    fn synonyms(&self, setting: &Setting) -> Vec<Synonym> {
        let (sources, mut synonyms) = (&self.config.sources, Vec::new());
        let mut add = |name, value: Option<&str>, source| {
            synonyms.extend(value.map(|value| Synonym {
                name,
                value: (!setting.is_secret()).then(|| value.to_owned()),
                source,
            }));
        };
        for (layer, source) in [(self.own, Source::Broker), (self.cluster, Source::Cluster)] {
            for &key in setting.broker {
                add(key, layer.get(key).map(String::as_str), source);
            }
        }
        for &key in setting.broker {
            add(key, sources.given(key), Source::File);
        }
        // The last key is the one that has the default, in its own unit.
        if let Some(&key) = setting.broker.last() {
            let default = match sources.default_of(setting) {
                Value::Int(number) => (number / setting.unit_ms(key)).to_string(),
                Value::Secret(_) => String::new(),
                other => other.to_string(),
            };
            let default = Some(default.as_str()).filter(|text| !text.is_empty());
            add(key, default, Source::Default);
        }
        synonyms
    }
}

/// As Kafka declares it.
fn value_type(key: &str, setting: &Setting) -> ValueType {
    match (key, setting.kind) {
        ("offsets.topic.replication.factor" | "transaction.state.log.replication.factor", _) => {
            ValueType::Short
        }
        (
            "listeners" | "advertised.listeners" | "ssl.cipher.suites" | "log.dirs" | "log.dir",
            _,
        ) => ValueType::List,
        ("leader.imbalance.check.interval.seconds", _) => ValueType::Long,
        (_, Kind::Int(_, max)) if max > i32::MAX.into() && setting.unit_ms(key) == 1 => {
            ValueType::Long
        }
        (_, Kind::Int(..)) => ValueType::Int,
        (_, Kind::Secret) => ValueType::Password,
        (_, Kind::Bool) => ValueType::Boolean,
        (_, Kind::Ratio) => ValueType::Double,
        (_, Kind::List(_) | Kind::Replicas) => ValueType::List,
        (_, Kind::Choice(_) | Kind::Text) => ValueType::String,
    }
}
