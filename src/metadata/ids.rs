//! A type for each kind of id, and Kafka's text form of a UUID.

use std::fmt;
use std::str::FromStr;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

#[derive(Debug, thiserror::Error, PartialEq, Eq)]
#[error("{0:?} is not an id: expected 22 characters of URL-safe base64")]
pub struct IdError(String);

macro_rules! uuid_id {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[serde(into = "String", try_from = "String")]
        pub struct $name(pub Uuid);

        impl $name {
            pub fn random() -> Self {
                Self::generate(|| Uuid::new_v4().as_u128())
            }

            /// From a source of random bits that the caller chooses.
            pub fn generate(random: impl FnMut() -> u128) -> Self {
                Self(generate_uuid(random))
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(&URL_SAFE_NO_PAD.encode(self.0))
            }
        }

        impl fmt::Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                fmt::Display::fmt(self, f)
            }
        }

        impl FromStr for $name {
            type Err = IdError;

            fn from_str(text: &str) -> Result<Self, IdError> {
                parse_uuid(text).map(Self)
            }
        }

        impl From<$name> for String {
            fn from(id: $name) -> String {
                id.to_string()
            }
        }

        impl TryFrom<String> for $name {
            type Error = IdError;

            fn try_from(text: String) -> Result<Self, IdError> {
                text.parse()
            }
        }
    };
}

uuid_id! {
    /// Never zero, which on the wire means "no id".
    TopicId
}
uuid_id! {
    /// Chosen when a cluster first starts, and reported by all its nodes.
    ClusterId
}
uuid_id! {
    /// Names a data directory wherever it is mounted.
    DirectoryId
}

/// The version bits rule out Kafka's reserved ids, zero and one. Like Kafka, this avoids a text
/// form that starts with a dash, which tools would take for an option.
fn generate_uuid(mut random: impl FnMut() -> u128) -> Uuid {
    loop {
        let uuid = uuid::Builder::from_random_bytes(random().to_be_bytes()).into_uuid();
        if !URL_SAFE_NO_PAD.encode(uuid).starts_with('-') {
            return uuid;
        }
    }
}

fn parse_uuid(text: &str) -> Result<Uuid, IdError> {
    let bytes = URL_SAFE_NO_PAD.decode(text).ok();
    bytes
        .and_then(|bytes| Uuid::from_slice(&bytes).ok())
        .ok_or_else(|| IdError(text.to_owned()))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct PartitionId {
    pub topic: TopicId,
    pub index: i32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct BrokerId(pub i32);

impl fmt::Display for BrokerId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// Rises with each start of a broker's process, so that what was known of one run says nothing
/// of the next.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct BrokerEpoch(pub i64);

/// Starts at zero, and rises whenever a partition's leader takes over.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct LeaderEpoch(pub i32);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_are_written_as_kafka_writes_them() {
        let one = TopicId(Uuid::from_u128(1));
        assert_eq!(one.to_string(), "AAAAAAAAAAAAAAAAAAAAAQ");
        assert_eq!("AAAAAAAAAAAAAAAAAAAAAQ".parse(), Ok(one));
        assert_eq!(TopicId(Uuid::max()).to_string(), "_____________________w");
    }

    #[test]
    fn other_text_is_not_an_id() {
        for text in [
            "",
            "AAAA",
            "AAAAAAAAAAAAAAAAAAAAAQ==",
            "AAAAAAAAAAAAAAAAAAAA/Q",
        ] {
            assert!(text.parse::<TopicId>().is_err(), "{text}");
        }
    }

    #[test]
    fn random_ids_round_trip_and_never_look_like_options() {
        for _ in 0..1000 {
            let id = TopicId::random();
            assert!(!id.0.is_nil() && !id.to_string().starts_with('-'));
            assert_eq!(id.to_string().parse(), Ok(id));
        }
    }
}
