//! The decision of Kafka's StandardAuthorizer, over the ACLs of one moment.

use std::sync::{Arc, LazyLock};

use super::{Caller, audit};
use crate::config::{AccessConfig, Config};
use crate::metadata::{
    Acl, Acls, Binding, Operation, PatternType, Permission, Principal, ResourceType,
    StoredSettings, WILDCARD,
};

static EVERYONE: LazyLock<Principal> = LazyLock::new(|| Principal::user(WILDCARD));

/// With no authorizer configured, it allows everything.
#[derive(Clone)]
pub struct Authorizer(Option<(Arc<AccessConfig>, Arc<Acls>)>);

impl Authorizer {
    pub fn new(config: &Config, stored: &StoredSettings) -> Authorizer {
        let access = &config.access;
        Authorizer((access.is_enabled).then(|| (access.clone(), stored.acls.clone())))
    }

    pub fn is_enabled(&self) -> bool {
        self.0.is_some()
    }

    /// For leaving things out of a listing, which is no refusal.
    pub fn allows(
        &self,
        caller: &Caller,
        operation: Operation,
        kind: ResourceType,
        name: &str,
    ) -> bool {
        let Some((config, acls)) = self.binding_on(caller) else {
            return true;
        };
        let (mut has_acls, mut is_allowed) = (false, false);
        for binding in acls.covering(kind, name) {
            has_acls = true;
            for acl in applying(binding, caller, operation) {
                if acl.permission == Permission::Deny {
                    return false;
                }
                is_allowed = true;
            }
        }
        is_allowed || (!has_acls && config.allows_without_acls)
    }

    /// Like `allows`, but a refusal of `action` goes to the audit log.
    pub fn check(
        &self,
        caller: &Caller,
        action: &str,
        operation: Operation,
        kind: ResourceType,
        name: &str,
    ) -> bool {
        let is_allowed = self.allows(caller, operation, kind, name);
        if !is_allowed {
            audit::refusal(caller, action, operation, kind, name);
        }
        is_allowed
    }

    /// Whether there could be a resource of this type on which `operation` is allowed.
    pub fn allows_some(&self, caller: &Caller, operation: Operation, kind: ResourceType) -> bool {
        let Some((config, acls)) = self.binding_on(caller) else {
            return true;
        };
        let denies = |binding: &Binding| {
            applying(binding, caller, operation).any(|acl| acl.permission == Permission::Deny)
        };
        let literal = |name: &str| acls.binding(kind, PatternType::Literal, name);
        match literal(WILDCARD) {
            Some(binding) if denies(binding) => return false,
            None if config.allows_without_acls => return true,
            _ => {}
        }
        let is_overruled = |acl: &Acl| match acl.pattern_type {
            PatternType::Literal if acl.name == WILDCARD => false,
            PatternType::Literal => acls.covering(kind, &acl.name).any(denies),
            PatternType::Prefixed => acls.prefixes_of(kind, &acl.name).any(denies),
        };
        [&caller.principal, &EVERYONE]
            .into_iter()
            .flat_map(|principal| acls.of_principal(principal.as_str()))
            .filter(|acl| acl.resource_type == kind && applies(acl, caller, operation))
            .any(|acl| acl.permission == Permission::Allow && !is_overruled(acl))
    }

    /// `None` if the caller may do everything.
    fn binding_on(&self, caller: &Caller) -> Option<&(Arc<AccessConfig>, Arc<Acls>)> {
        (self.0.as_ref()).filter(|(config, _)| !config.super_users.contains(&caller.principal))
    }
}

fn applying<'a>(
    binding: &'a Binding,
    caller: &'a Caller,
    operation: Operation,
) -> impl Iterator<Item = &'a Arc<Acl>> {
    let named = binding.of(caller.principal.clone());
    named
        .chain(binding.of(EVERYONE.clone()))
        .filter(move |acl| applies(acl, caller, operation))
}

fn applies(acl: &Acl, caller: &Caller, operation: Operation) -> bool {
    acl.covers_operation(operation) && acl.covers_host(caller.address.ip())
}
