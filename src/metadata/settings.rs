//! The settings that are changed while the cluster runs, other than a topic's own.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Acls, BrokerId, Quotas, ScramUsers};

/// Values by key, checked when they were set.
pub type Overrides = BTreeMap<String, String>;

static NONE: Overrides = Overrides::new();

/// What some settings apply to.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Scope {
    /// Every broker that has no value of its own.
    Cluster,
    Broker(BrokerId),
    Group(String),
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct StoredSettings {
    cluster: Overrides,
    brokers: BTreeMap<BrokerId, Overrides>,
    groups: BTreeMap<String, Overrides>,
    pub acls: Arc<Acls>,
    pub users: Arc<ScramUsers>,
    pub quotas: Arc<Quotas>,
}

impl StoredSettings {
    pub fn of(&self, scope: &Scope) -> &Overrides {
        match scope {
            Scope::Cluster => &self.cluster,
            Scope::Broker(id) => self.brokers.get(id).unwrap_or(&NONE),
            Scope::Group(id) => self.of_group(id),
        }
    }

    pub fn of_group(&self, id: &str) -> &Overrides {
        self.groups.get(id).unwrap_or(&NONE)
    }

    /// Those that have settings.
    pub fn groups(&self) -> impl ExactSizeIterator<Item = &str> {
        self.groups.keys().map(String::as_str)
    }

    /// Replaces all of the scope's settings.
    pub fn set(&mut self, scope: Scope, overrides: Overrides) {
        fn put<K: Ord>(map: &mut BTreeMap<K, Overrides>, key: K, overrides: Overrides) {
            match overrides.is_empty() {
                true => map.remove(&key),
                false => map.insert(key, overrides),
            };
        }
        match scope {
            Scope::Cluster => self.cluster = overrides,
            Scope::Broker(id) => put(&mut self.brokers, id, overrides),
            Scope::Group(id) => put(&mut self.groups, id, overrides),
        }
    }

    /// Every scope that has settings.
    pub fn all(&self) -> impl Iterator<Item = (Scope, &Overrides)> {
        let cluster = (!self.cluster.is_empty()).then_some((Scope::Cluster, &self.cluster));
        let brokers = (self.brokers.iter()).map(|(id, own)| (Scope::Broker(*id), own));
        let groups = (self.groups.iter()).map(|(id, own)| (Scope::Group(id.clone()), own));
        cluster.into_iter().chain(brokers).chain(groups)
    }
}
