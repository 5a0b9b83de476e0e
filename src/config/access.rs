//! The settings of the authorizer and the audit log.

use std::collections::BTreeSet;
use std::path::PathBuf;

use super::ConfigError;
use super::sources::Sources;
use super::value::Value;
use crate::metadata::Principal;

/// Kafka's own, of KRaft and of ZooKeeper. They decide alike.
const AUTHORIZERS: [&str; 3] = [
    "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
    "kafka.security.authorizer.AclAuthorizer",
    "kafka.security.auth.SimpleAclAuthorizer",
];

#[derive(Debug)]
pub struct AccessConfig {
    /// Whether ACLs are enforced.
    pub is_enabled: bool,
    pub super_users: BTreeSet<Principal>,
    /// Whether a resource that no ACL covers is open to all.
    pub allows_without_acls: bool,
    /// `None` for the broker's own log.
    pub audit_file: Option<PathBuf>,
}

pub(super) fn read(sources: &Sources) -> Result<AccessConfig, ConfigError> {
    const CLASS: &str = "authorizer.class.name";
    const SUPER_USERS: &str = "super.users";
    const OPEN: &str = "allow.everyone.if.no.acl.found";
    let text = |key| sources.value(key).to_string();
    let class = text(CLASS);
    let is_enabled = AUTHORIZERS.contains(&class.as_str());
    if !is_enabled && !class.is_empty() {
        let reason = format!("Java plugins cannot be loaded; use {}", AUTHORIZERS[0]);
        return Err(sources.invalid(CLASS, reason));
    }
    let super_users: BTreeSet<Principal> = (text(SUPER_USERS).split(';').map(str::trim))
        .filter(|user| !user.is_empty())
        .map(Principal::parse)
        .collect::<Option<_>>()
        .ok_or_else(|| sources.invalid(SUPER_USERS, "write each as User:NAME, with ; between"))?;
    let allows_without_acls = sources.value(OPEN) == Value::Bool(true);
    if !is_enabled {
        let reason = "without authorizer.class.name every client may do everything";
        if !super_users.is_empty() {
            return Err(sources.invalid(SUPER_USERS, reason));
        } else if sources.given(OPEN).is_some() && !allows_without_acls {
            return Err(sources.invalid(OPEN, reason));
        }
    }
    let audit_file = Some(text("audit.log.file")).filter(|path| !path.is_empty());
    Ok(AccessConfig {
        is_enabled,
        super_users,
        allows_without_acls,
        audit_file: audit_file.map(PathBuf::from),
    })
}
