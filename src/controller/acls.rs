//! Creates and deletes ACLs.

use std::sync::Arc;

use kafka_protocol::ResponseError;

use super::{Controller, Record, Refusal};
use crate::metadata::{Acl, AclFilter, CLUSTER_NAME, Permission, ResourceType, Subnet};

pub const ACLS_MAX: usize = 100_000;

/// As in Kafka.
pub const ACLS_PER_REQUEST_MAX: usize = 10_000;

/// For each of an ACL's name, principal and host. The longest group id fits.
const TEXT_BYTES_MAX: usize = 1024;

/// For the names, principals and hosts of all ACLs together.
const ALL_TEXT_BYTES_MAX: usize = 32 << 20;

/// ACLs that the filters of one request may be tried on. One with no name or principal is tried on all.
const COMPARISONS_MAX: usize = 100 * ACLS_MAX;

impl Controller {
    /// Denials are stored first, so no prefix of the records grants more than all of them do.
    pub(super) fn create_acls(&mut self, acls: &[Arc<Acl>]) -> Vec<Result<(), Refusal>> {
        let mut results = vec![Ok(()); acls.len()];
        for permission in [Permission::Deny, Permission::Allow] {
            let asked = acls.iter().zip(&mut results);
            for (acl, result) in asked.filter(|(acl, _)| acl.permission == permission) {
                *result = self.create_acl(acl);
            }
        }
        results
    }

    fn create_acl(&mut self, acl: &Arc<Acl>) -> Result<(), Refusal> {
        if let Some(fault) = fault(acl) {
            return Err(Refusal::invalid(&fault));
        }
        let held = &self.image.settings().acls;
        if held.contains(acl) {
            return Ok(());
        } else if held.count() >= ACLS_MAX
            || held.text_bytes() + acl.text_bytes() > ALL_TEXT_BYTES_MAX
        {
            let message = format!(
                "A cluster holds at most {ACLS_MAX} ACLs, with {ALL_TEXT_BYTES_MAX} bytes of text."
            );
            return Err(Refusal::new(ResponseError::PolicyViolation, message));
        }
        self.record(Record::Acl(acl.clone()));
        Ok(())
    }

    /// What each filter selected. Past a limit, nothing is deleted.
    pub(super) fn delete_acls(
        &mut self,
        filters: &[AclFilter],
    ) -> Result<Vec<Vec<Arc<Acl>>>, Refusal> {
        let held = &self.image.settings().acls;
        let (mut selections, mut compared, mut selected) = (Vec::new(), 0, 0);
        for filter in filters {
            let candidates = held.candidates(filter);
            compared += candidates.len();
            let selection = candidates.into_iter().filter(|acl| filter.selects(acl));
            let selection: Vec<Arc<Acl>> = selection.cloned().collect();
            selected += selection.len();
            if selected > ACLS_PER_REQUEST_MAX {
                let message = format!("A request can delete at most {ACLS_PER_REQUEST_MAX} ACLs.");
                return Err(Refusal::invalid(&message));
            } else if compared > COMPARISONS_MAX {
                return Err(Refusal::invalid(
                    "Too many of the filters name no resource or principal.",
                ));
            }
            selections.push(selection);
        }
        let mut doomed: Vec<&Arc<Acl>> = selections.iter().flatten().collect();
        // Denials go last, for the same reason that they come first.
        doomed.sort_by_key(|acl| acl.permission == Permission::Deny);
        for acl in doomed {
            if self.image.settings().acls.contains(acl) {
                self.record(Record::AclDeleted(acl.clone()));
            }
        }
        Ok(selections)
    }
}

fn fault(acl: &Acl) -> Option<String> {
    let texts = [&acl.name, acl.principal.as_str(), &acl.host];
    Some(
        if texts
            .iter()
            .any(|text| text.is_empty() || text.len() > TEXT_BYTES_MAX)
        {
            format!("An ACL's name, principal and host each have from 1 to {TEXT_BYTES_MAX} bytes.")
        } else if acl.resource_type == ResourceType::Cluster && acl.name != CLUSTER_NAME {
            format!("The only valid name for the CLUSTER resource is {CLUSTER_NAME}")
        } else if acl.host.contains('/') && Subnet::parse(&acl.host).is_none() {
            format!("Invalid CIDR notation '{}'", acl.host)
        } else {
            return None;
        },
    )
}
