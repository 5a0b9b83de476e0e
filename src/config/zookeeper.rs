//! How the connection to ZooKeeper, and the nodes there, are protected.

use super::sources::Sources;
use super::tls::refuse_unused;
use super::value::Value;
use super::{ConfigError, Secret, TlsConfig};

const ENABLE: &str = "zookeeper.ssl.client.enable";
const USER: &str = "zookeeper.sasl.username";
const PASSWORD: &str = "zookeeper.sasl.password";
const SET_ACL: &str = "zookeeper.set.acl";

#[derive(Clone, Debug)]
pub struct ZooKeeperSecurity {
    pub tls: Option<TlsConfig>,
    /// A user and a password, for SASL's DIGEST-MD5.
    pub login: Option<(String, Secret)>,
    /// Whether only this identity may read and write the cluster's nodes.
    pub is_private: bool,
}

impl ZooKeeperSecurity {
    pub(super) fn read(sources: &Sources) -> Result<ZooKeeperSecurity, ConfigError> {
        let is_on = |key| sources.value(key) == Value::Bool(true);
        let mut tls = None;
        if is_on(ENABLE) {
            tls = Some(TlsConfig::of_client(&sources.under("zookeeper."))?);
        } else {
            let mut keys = sources.keys().filter(|key| key.starts_with("zookeeper."));
            keys.try_for_each(|key| refuse_unused(sources, key, &format!("{ENABLE} is false")))?;
        }
        let user = Some(sources.value(USER).to_string()).filter(|user| !user.is_empty());
        let login = match (user, sources.unscoped().secret(PASSWORD)) {
            (Some(_), None) => return Err(sources.invalid(USER, format!("{PASSWORD} is missing"))),
            (None, Some(_)) => return Err(sources.invalid(PASSWORD, format!("{USER} is missing"))),
            (user, password) => user.zip(password),
        };
        let has_certificate = tls.as_ref().is_some_and(|tls| tls.keystore.is_some());
        if is_on(SET_ACL) && login.is_none() && !has_certificate {
            let reason = format!(
                "ZooKeeper has to know the broker; set {USER} and {PASSWORD}, or zookeeper.ssl.keystore.location"
            );
            return Err(sources.invalid(SET_ACL, reason));
        }
        Ok(ZooKeeperSecurity {
            tls,
            login,
            is_private: is_on(SET_ACL),
        })
    }
}
