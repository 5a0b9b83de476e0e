//! Turns one setting's text into a checked value.

use std::fmt;

use super::Secret;
use super::secret::HIDDEN;
use super::table::{self, Setting, Support};
use super::throttle::parse_replicas;

/// As in Kafka. The older versions of its APIs cannot carry a longer one.
const VALUE_BYTES_MAX: usize = i16::MAX as usize;

#[derive(Clone, Copy)]
pub(super) enum Kind {
    /// Between these bounds, inclusive.
    Int(i64, i64),
    Bool,
    /// From 0 to 1.
    Ratio,
    Choice(&'static [&'static str]),
    /// Any of these, separated by commas.
    List(&'static [&'static str]),
    /// `*`, or `PARTITION:BROKER` separated by commas.
    Replicas,
    Text,
    /// Text that is never shown.
    Secret,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Value {
    Int(i64),
    Bool(bool),
    Text(String),
    Secret(Secret),
}

impl Value {
    pub fn int(&self) -> i64 {
        match self {
            Value::Int(number) => *number,
            other => panic!("the table does not make {other} a number"),
        }
    }
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Value::Int(number) => number.fmt(f),
            Value::Bool(flag) => flag.fmt(f),
            Value::Text(text) => text.fmt(f),
            Value::Secret(secret) => secret.fmt(f),
        }
    }
}

/// What is wrong with one key or its value. Range errors are worded as Kafka words them.
#[derive(Clone, Debug, thiserror::Error, PartialEq, Eq)]
pub enum SettingError {
    #[error("Unknown setting {key:?}{}", hint(*nearest))]
    Unknown {
        key: String,
        nearest: Option<&'static str>,
    },
    #[error(
        "Unknown setting. It is not quoted, as it may hold part of a secret. Is a = missing, or a \\ \
         at the end of the line before?"
    )]
    Unquotable,
    #[error("Unknown topic config name: {key}{}", hint(*nearest))]
    UnknownForTopic {
        key: String,
        nearest: Option<&'static str>,
    },
    #[error("Unknown group config name: {key}{}", hint(*nearest))]
    UnknownForGroup {
        key: String,
        nearest: Option<&'static str>,
    },
    #[error("Cannot update {key} dynamically{}", hint(*nearest))]
    NotDynamic {
        key: String,
        nearest: Option<&'static str>,
    },
    #[error("The value of {0} is longer than {VALUE_BYTES_MAX} bytes")]
    TooLong(String),
    #[error("Invalid value {value} for configuration {key}: {reason}")]
    Invalid {
        key: String,
        value: String,
        reason: String,
    },
    /// Leaves out the value, which may be a password.
    #[error("{key} cannot be honoured: {reason}. Remove it{}", or_set(*allowed))]
    Unsupported {
        key: String,
        reason: String,
        allowed: Option<&'static str>,
    },
}

fn hint(nearest: Option<&str>) -> String {
    nearest.map_or_else(String::new, |key| format!("; did you mean {key}?"))
}

fn or_set(allowed: Option<&str>) -> String {
    allowed.map_or_else(String::new, |value| format!(", or set it to {value}"))
}

impl SettingError {
    /// A line that has lost its `=`, or that was meant to continue a secret, reads as a key.
    pub(super) fn unknown(key: &str, nearest: Option<&'static str>) -> Self {
        let is_plain = |c: char| c.is_ascii_alphanumeric() || ".-_".contains(c);
        let is_like_a_key = key.contains('.') && key.chars().all(is_plain);
        let secrets = table::SETTINGS.iter().filter(|row| row.is_secret());
        let runs_on = (secrets.flat_map(|row| row.broker))
            .any(|secret| key.split_once(secret).is_some_and(|it| !it.1.is_empty()));
        if runs_on || !(is_like_a_key || nearest.is_some()) {
            return Self::Unquotable;
        }
        Self::Unknown {
            key: key.to_owned(),
            nearest,
        }
    }

    pub(super) fn invalid(key: &str, value: &str, reason: impl Into<String>) -> Self {
        // A stray backslash joins the next line to a value, and a key can be pasted in the wrong place.
        let lower = value.to_ascii_lowercase();
        let is_secret = ["password", "secret", "jaas", "-----begin"]
            .iter()
            .any(|it| lower.contains(it));
        let value = match value {
            _ if is_secret => HIDDEN.to_owned(),
            "" => "\"\"".to_owned(),
            _ => value.escape_debug().to_string(),
        };
        Self::Invalid {
            key: key.to_owned(),
            value,
            reason: reason.into(),
        }
    }

    pub(super) fn unsupported(key: &str, reason: &str, allowed: &'static str) -> Self {
        Self::Unsupported {
            key: key.to_owned(),
            reason: reason.to_owned(),
            allowed: Some(allowed).filter(|value| !value.is_empty()),
        }
    }
}

impl Kind {
    fn parse(self, text: &str) -> Result<Value, String> {
        match self {
            Kind::Int(min, max) => match text.parse::<i64>() {
                Ok(number) if number < min => Err(format!("Value must be at least {min}")),
                Ok(number) if number > max => Err(format!("Value must be no more than {max}")),
                Ok(number) => Ok(Value::Int(number)),
                Err(_) if max > i32::MAX.into() => Err("Not a number of type LONG".into()),
                Err(_) => Err("Not a number of type INT".into()),
            },
            Kind::Bool => (text.to_ascii_lowercase().parse().map(Value::Bool))
                .map_err(|_| "Expected value to be either true or false".into()),
            Kind::Ratio => match text.parse::<f64>() {
                Ok(ratio) if (0.0..=1.0).contains(&ratio) => Ok(Value::Text(format!("{ratio:?}"))),
                _ => Err("Value must be a number from 0 to 1".into()),
            },
            Kind::Choice(choices) if !choices.contains(&text) => {
                Err(format!("String must be one of: {}", choices.join(", ")))
            }
            Kind::List(_) if text.is_empty() => Ok(Value::Text(String::new())),
            Kind::List(choices) => {
                let mut items = Vec::new();
                for item in text.split(',').map(str::trim) {
                    Kind::Choice(choices).parse(item)?;
                    if !items.contains(&item) {
                        items.push(item);
                    }
                }
                Ok(Value::Text(items.join(",")))
            }
            Kind::Replicas => parse_replicas(text).map(Value::Text),
            Kind::Secret => Ok(Value::Secret(Secret::new(text.to_owned()))),
            Kind::Choice(_) | Kind::Text => Ok(Value::Text(text.to_owned())),
        }
    }
}

impl Setting {
    pub(super) fn is_secret(&self) -> bool {
        matches!(self.kind, Kind::Secret)
    }

    pub(super) fn default_value(&self) -> Value {
        (self.kind.parse(self.default)).expect("the table's defaults are valid")
    }

    /// Checks `text`, given under `key`, and converts a later key's minutes or hours to milliseconds.
    pub(super) fn parse(&self, key: &str, text: &str) -> Result<Value, SettingError> {
        // A secret is never sent to a client, and may be a long list of certificates or users.
        if text.len() > VALUE_BYTES_MAX && !self.is_secret() {
            return Err(SettingError::TooLong(key.to_owned()));
        }
        let text = text.trim();
        let value = (self.kind.parse(text)).map_err(|why| SettingError::invalid(key, text, why))?;
        if key == "compression.gzip.level" && value == Value::Int(0) {
            let reason = "Value must be between 1 and 9 or equal to -1";
            return Err(SettingError::invalid(key, text, reason));
        }
        let value = match value {
            Value::Int(count @ 1..) => Value::Int(count.saturating_mul(self.unit_ms(key))),
            value => value,
        };
        match self.support {
            Support::DefaultOnly(reason) if value != self.default_value() => {
                Err(SettingError::unsupported(key, reason, self.default))
            }
            _ => Ok(value),
        }
    }

    /// What a number under `key` is multiplied by, to be in the unit of the first key.
    pub(super) fn unit_ms(&self, key: &str) -> i64 {
        match key
            .rsplit('.')
            .next()
            .filter(|_| self.broker.first() != Some(&key))
        {
            Some("minutes") => 60_000,
            Some("hours") => 3_600_000,
            _ => 1,
        }
    }
}

/// The items of a comma-separated value.
pub fn list(text: &str) -> impl Iterator<Item = &str> {
    text.split(',')
        .map(str::trim)
        .filter(|item| !item.is_empty())
}
