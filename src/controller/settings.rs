//! Changes the settings of topics, brokers and groups. Checks run in Kafka's order.

use std::collections::BTreeSet;

use kafka_protocol::ResponseError;
use serde::{Deserialize, Serialize};

use super::{Controller, Record, Refusal, TopicError};
use crate::config::{
    MIN_INSYNC_REPLICAS, SettingError, UNCLEAN_ELECTION, check_dynamic, check_overrides, list,
};
use crate::metadata::{Overrides, Scope, TopicName};

/// The keys and values that all topics together override.
pub const TOPIC_SETTINGS_BYTES_MAX: usize = 64 << 20;

/// Groups that have settings of their own.
pub const CONFIGURED_GROUPS_MAX: usize = 10_000;

const ELECTION_KEYS: [&str; 2] = [MIN_INSYNC_REPLICAS, UNCLEAN_ELECTION];

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Resource {
    Topic(String),
    Scope(Scope),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Edit {
    Set(String),
    Delete,
    /// Adds these items to a list, unless they are there.
    Append(String),
    Subtract(String),
}

/// A change as a client asks for it. It takes effect whole or not at all.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Alteration {
    pub resource: Resource,
    pub edits: Vec<(String, Edit)>,
    /// Whether the settings that it does not name are deleted.
    pub replaces: bool,
}

impl Alteration {
    /// `inherited_list` gives what a list is where `old` lacks it, and `None` for any other key.
    fn applied_to(
        &self,
        old: &Overrides,
        inherited_list: impl Fn(&str) -> Option<String>,
    ) -> Result<Overrides, Refusal> {
        let mut new = match self.replaces {
            true => Overrides::new(),
            false => old.clone(),
        };
        for (key, edit) in &self.edits {
            let inherited = inherited_list(key);
            let items = || {
                let default = inherited.as_deref().ok_or_else(|| {
                    invalid_config(format!("{key} is not a list; set it as a whole."))
                })?;
                Ok::<_, Refusal>(list(old.get(key).map_or(default, String::as_str)))
            };
            let value = match edit {
                Edit::Set(value) => value.clone(),
                Edit::Delete => {
                    new.remove(key);
                    continue;
                }
                Edit::Append(more) => without(items()?.chain(list(more)), BTreeSet::new()),
                Edit::Subtract(fewer) => without(items()?, list(fewer).collect()),
            };
            new.insert(key.clone(), value);
        }
        Ok(new)
    }
}

/// The list of `items`, each once, less those that are `unwanted`.
fn without<'a>(items: impl Iterator<Item = &'a str>, mut unwanted: BTreeSet<&'a str>) -> String {
    let kept: Vec<&str> = items.filter(|item| unwanted.insert(item)).collect();
    kept.join(",")
}

fn invalid_config(message: impl ToString) -> Refusal {
    Refusal::new(ResponseError::InvalidConfig, message)
}

/// Whether partitions have to be settled again. A lower minimum lets a leader commit without the
/// eligible replicas, so they must be forgotten in the commit that stores it.
fn affects_elections(old: &Overrides, new: &Overrides) -> bool {
    ELECTION_KEYS
        .into_iter()
        .any(|key| old.get(key) != new.get(key))
}

pub(super) fn size(overrides: &Overrides) -> usize {
    let sizes = overrides.iter().map(|(key, value)| key.len() + value.len());
    sizes.sum()
}

impl Controller {
    pub(super) fn alter(
        &mut self,
        alteration: &Alteration,
        validate_only: bool,
    ) -> Result<(), Refusal> {
        match &alteration.resource {
            Resource::Topic(name) => self.alter_topic(name, alteration, validate_only),
            Resource::Scope(scope) => self.alter_scope(scope, alteration, validate_only),
        }
    }

    fn alter_topic(
        &mut self,
        name: &str,
        alteration: &Alteration,
        validate_only: bool,
    ) -> Result<(), Refusal> {
        TopicName::new(name).map_err(TopicError::from)?;
        let (topic, none) = (self.image.topic_named(name), Overrides::new());
        let old = topic.map_or(&none, |topic| &topic.overrides);
        let layers = self.config.layers(self.image.settings());
        let new = alteration.applied_to(old, |key| layers.topic_list(key))?;
        let new = check_overrides(&new).map_err(invalid_config)?;
        let topic = topic.ok_or(TopicError::UnknownName)?;
        if self.config.internal_topic(name).is_some()
            && new.get("cleanup.policy") != old.get("cleanup.policy")
        {
            return Err(invalid_config(format!(
                "{name} must keep cleanup.policy=compact, or its coordinator would lose what it has stored."
            )));
        }
        self.check_room_for_settings(size(&new).saturating_sub(size(old)))?;
        if validate_only || new == *old {
            return Ok(());
        }
        let unsettled = affects_elections(old, &new).then(|| topic.partition_ids());
        self.record(Record::TopicSettings(topic.id, new));
        for id in unsettled.into_iter().flatten() {
            self.change(id, |_| {});
        }
        Ok(())
    }

    pub(super) fn check_room_for_settings(&self, bytes: usize) -> Result<(), TopicError> {
        let room = TOPIC_SETTINGS_BYTES_MAX.saturating_sub(self.image.topic_settings_bytes());
        (bytes <= room)
            .then_some(())
            .ok_or(TopicError::SettingsFull)
    }

    fn alter_scope(
        &mut self,
        scope: &Scope,
        alteration: &Alteration,
        validate_only: bool,
    ) -> Result<(), Refusal> {
        let old = self.image.settings().of(scope);
        let new = match scope {
            Scope::Group(_) => self.group_settings(old, alteration)?,
            _ => self.broker_settings(scope, old, alteration)?,
        };
        if validate_only || new == *old {
            return Ok(());
        }
        let is_unsettled = affects_elections(old, &new);
        self.record(Record::Settings(scope.clone(), new));
        if is_unsettled {
            self.change_where(|_| true, |_| {});
        }
        Ok(())
    }

    fn group_settings(&self, old: &Overrides, edits: &Alteration) -> Result<Overrides, Refusal> {
        let new = edits.applied_to(old, |_| None)?;
        let new = self.config.check_group(&new).map_err(invalid_config)?;
        let is_full = self.image.settings().groups().len() >= CONFIGURED_GROUPS_MAX;
        if is_full && old.is_empty() && !new.is_empty() {
            return Err(Refusal::new(
                ResponseError::PolicyViolation,
                format!("At most {CONFIGURED_GROUPS_MAX} groups can have settings of their own."),
            ));
        }
        Ok(new)
    }

    fn broker_settings(
        &self,
        scope: &Scope,
        old: &Overrides,
        alteration: &Alteration,
    ) -> Result<Overrides, Refusal> {
        let layers = self.config.cluster_layers(self.image.settings());
        let new = alteration.applied_to(old, |key| layers.broker_list(key))?;
        let invalid = |error: SettingError| Refusal::invalid(&error.to_string());
        let new = check_dynamic(&new).map_err(invalid)?;
        // A partition's promise must not depend on which broker happens to lead, or to control.
        let mut keys = alteration.edits.iter().map(|(key, _)| key.as_str());
        if *scope != Scope::Cluster
            && let Some(key) = keys.find(|key| ELECTION_KEYS.contains(key))
        {
            return Err(invalid_config(format!(
                "{key} can be changed for a topic or for the whole cluster, and not for one broker."
            )));
        }
        Ok(new)
    }
}
