//! The users who log in with SCRAM. Their passwords are not kept, only what checks them.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::RangeInclusive;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

/// As in Kafka.
pub const SCRAM_ITERATIONS: RangeInclusive<u32> = 4096..=16_384;

/// Of a user or a client id.
pub const CLIENT_NAME_BYTES_MAX: usize = 512;

/// Numbered as on the wire.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ScramMechanism {
    Sha256 = 1,
    Sha512 = 2,
}

impl ScramMechanism {
    pub const ALL: [Self; 2] = [Self::Sha256, Self::Sha512];

    pub fn name(self) -> &'static str {
        match self {
            Self::Sha256 => "SCRAM-SHA-256",
            Self::Sha512 => "SCRAM-SHA-512",
        }
    }

    pub fn from_name(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|one| one.name() == name)
    }

    pub fn code(self) -> i8 {
        self as i8
    }

    pub fn from_code(code: i8) -> Option<Self> {
        Self::ALL.into_iter().find(|one| one.code() == code)
    }
}

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ScramCredential {
    pub salt: Vec<u8>,
    pub iterations: u32,
    pub stored_key: Vec<u8>,
    pub server_key: Vec<u8>,
}

/// The keys would let a reader test guesses at the password.
impl fmt::Debug for ScramCredential {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("ScramCredential(..)")
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ScramUser {
    pub credentials: BTreeMap<ScramMechanism, ScramCredential>,
    /// A broker's settings have named it as the initial user. It is then kept even without
    /// credentials, so that those settings do not bring it back once it has been deleted.
    pub is_initial: bool,
}

impl ScramUser {
    pub fn is_empty(&self) -> bool {
        self.credentials.is_empty() && !self.is_initial
    }
}

/// By name.
pub type ScramUsers = BTreeMap<Arc<str>, Arc<ScramUser>>;
