//! Who a client is, in Kafka's form: `User:orders-service`.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Principal(Arc<str>);

impl Principal {
    pub fn user(name: &str) -> Principal {
        Principal(format!("User:{name}").into())
    }

    /// A client that has neither logged in nor shown a certificate.
    pub fn anonymous() -> Principal {
        Principal::user("ANONYMOUS")
    }

    /// `None` unless `text` is `TYPE:NAME`.
    pub fn parse(text: &str) -> Option<Principal> {
        text.contains(':').then(|| Principal(text.into()))
    }

    /// Without its type.
    pub fn name(&self) -> &str {
        self.0.split_once(':').map_or(&self.0, |(_, name)| name)
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Principal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}
