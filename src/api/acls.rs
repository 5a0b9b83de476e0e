//! What the APIs that describe, create and delete ACLs have in common.

use kafka_protocol::ResponseError;
use kafka_protocol::protocol::StrBytes;

use super::Node;
use super::topics::{CONTROLLER_WAIT_MS, ask_controller};
use crate::controller::{ACLS_PER_REQUEST_MAX, Command, Refusal, Reply};
use crate::metadata::{AclFilter, Operation, PatternFilter, PatternType, Permission, ResourceType};

/// In a filter, for each of its codes.
const ANY: i8 = 1;
/// In a filter, for the pattern type.
const MATCH: i8 = 2;

pub(super) fn check_enabled(node: &Node) -> Result<(), Refusal> {
    let message = "No authorizer is configured on the broker: set authorizer.class.name.";
    match node.shard.config.access.is_enabled {
        true => Ok(()),
        false => Err(Refusal::new(ResponseError::SecurityDisabled, message)),
    }
}

/// Gives the controller those of `asked` that are valid, and returns a result for each in order.
pub(super) async fn decide<T, R>(
    node: &Node,
    asked: impl ExactSizeIterator<Item = Result<T, Refusal>>,
    command: impl FnOnce(Vec<T>) -> Command,
    results: impl FnOnce(Reply) -> Result<Vec<Result<R, Refusal>>, Refusal>,
) -> Result<Vec<Result<R, Refusal>>, Refusal> {
    check_enabled(node)?;
    if asked.len() > ACLS_PER_REQUEST_MAX {
        let message = format!("A request can name at most {ACLS_PER_REQUEST_MAX} ACLs or filters.");
        return Err(Refusal::new(ResponseError::PolicyViolation, message));
    }
    let mut valid = Vec::new();
    let screened: Vec<_> = asked.map(|it| it.map(|it| valid.push(it))).collect();
    let reply = ask_controller(node, CONTROLLER_WAIT_MS, command(valid)).await?;
    let mut decided = results(reply)?.into_iter();
    let lost = || Err(Refusal::bare(ResponseError::UnknownServerError));
    let merged = screened.into_iter();
    Ok((merged.map(|it| it.and_then(|()| decided.next().unwrap_or_else(lost)))).collect())
}

pub(super) fn known<T>(field: &str, code: i8, parse: fn(i8) -> Option<T>) -> Result<T, Refusal> {
    parse(code).ok_or_else(|| Refusal::invalid(&format!("Invalid {field} {code}")))
}

fn unless_any<T>(field: &str, code: i8, parse: fn(i8) -> Option<T>) -> Result<Option<T>, Refusal> {
    (code != ANY).then(|| known(field, code, parse)).transpose()
}

pub(super) fn filter(
    [resource_type, pattern_type, operation, permission]: [i8; 4],
    texts: [&Option<StrBytes>; 3],
) -> Result<AclFilter, Refusal> {
    let [name, principal, host] = texts.map(|text| text.as_deref().map(str::to_owned));
    Ok(AclFilter {
        resource_type: unless_any("resource type", resource_type, ResourceType::from_code)?,
        pattern: match pattern_type {
            ANY => PatternFilter::Any,
            MATCH => PatternFilter::Match,
            code => PatternFilter::Only(known("pattern type", code, PatternType::from_code)?),
        },
        name,
        principal,
        host,
        operation: unless_any("operation", operation, Operation::from_code)?,
        permission: unless_any("permission type", permission, Permission::from_code)?,
    })
}
