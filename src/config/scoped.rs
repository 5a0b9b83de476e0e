//! Settings that a prefix can override: `listener.name.NAME.KEY` comes before `KEY`.

use super::sources::{Sources, row};
use super::value::Value;
use super::{ConfigError, Secret, foreign, table};

const LISTENER_PREFIX: &str = "listener.name.";

/// Besides `ssl.*` and `sasl.*`.
const OTHER_LISTENER_KEYS: &[&str] = &[
    "connections.max.reauth.ms",
    "max.connection.creation.rate",
    "max.connections",
    "num.network.threads",
    "principal.builder.class",
];

/// Splits `listener.name.SCOPE.KEY`, where the scope is `NAME` or `NAME.MECHANISM`.
pub(super) fn split_listener_key(key: &str) -> Option<(&str, &str)> {
    let rest = key.strip_prefix(LISTENER_PREFIX)?;
    let splits = (rest.match_indices('.')).map(|(at, _)| (&rest[..at], &rest[at + 1..]));
    let mut splits = splits.filter(|(_, key)| {
        key.starts_with("ssl.") || key.starts_with("sasl.") || OTHER_LISTENER_KEYS.contains(key)
    });
    splits.find(|(_, key)| table::by_broker_key(key).is_some() || foreign::check(key, "").is_some())
}

/// The settings as one listener, or one of its SASL mechanisms, has them.
#[derive(Clone)]
pub(super) struct Scoped<'a> {
    sources: &'a Sources,
    /// The first under which a key is given decides.
    prefixes: Vec<String>,
}

impl Sources {
    pub fn unscoped(&self) -> Scoped<'_> {
        self.under("")
    }

    /// Only the keys that start with `prefix`.
    pub fn under(&self, prefix: &str) -> Scoped<'_> {
        Scoped {
            sources: self,
            prefixes: vec![prefix.to_owned()],
        }
    }

    pub fn of_listener(&self, name: &str) -> Scoped<'_> {
        self.unscoped().narrow(&format!("{LISTENER_PREFIX}{name}"))
    }
}

impl<'a> Scoped<'a> {
    pub fn of_mechanism(&self, mechanism: &str) -> Scoped<'a> {
        self.narrow(mechanism)
    }

    fn narrow(&self, name: &str) -> Scoped<'a> {
        let mut narrower = self.clone();
        let prefix = format!("{}{}.", self.prefixes[0], name.to_ascii_lowercase());
        narrower.prefixes.insert(0, prefix);
        narrower
    }

    /// Without the values that it would inherit.
    pub fn own(&self) -> Scoped<'a> {
        self.sources.under(&self.prefixes[0])
    }

    /// The whole key that decides, or the widest if none is given.
    pub fn key(&self, key: &str) -> String {
        let mut whole = String::new();
        for prefix in &self.prefixes {
            whole = format!("{prefix}{key}");
            if self.sources.given(&whole).is_some() {
                break;
            }
        }
        whole
    }

    pub fn is_given(&self, key: &str) -> bool {
        self.sources.given(&self.key(key)).is_some()
    }

    pub fn value(&self, key: &str) -> Value {
        let given = self.sources.given_value(row(key), &self.key(key));
        given.unwrap_or_else(|| self.sources.default_of(row(key)))
    }

    pub fn text(&self, key: &str) -> String {
        self.value(key).to_string()
    }

    /// `None` if it is empty.
    pub fn secret(&self, key: &str) -> Option<Secret> {
        match self.value(key) {
            Value::Secret(secret) => Some(secret).filter(|secret| !secret.expose().is_empty()),
            _ => panic!("the table does not make {key} a secret"),
        }
    }

    /// Leaves the value out.
    pub fn refuse(&self, key: &str, reason: &str) -> ConfigError {
        self.sources.refuse(&self.key(key), reason)
    }

    pub fn invalid(&self, key: &str, reason: impl Into<String>) -> ConfigError {
        self.sources.invalid(&self.key(key), reason)
    }
}
