//! CreateAcls. Replies once the ACLs are stored and in force on every shard of this broker.

use std::sync::Arc;

use kafka_protocol::messages::create_acls_request::AclCreation;
use kafka_protocol::messages::create_acls_response::AclCreationResult;
use kafka_protocol::messages::{CreateAclsRequest, CreateAclsResponse};

use super::Context;
use super::acls::{decide, known};
use crate::controller::{Command, Refusal, Reply};
use crate::metadata::{Acl, Operation, PatternType, Permission, Principal, ResourceType};

pub(super) async fn handle(cx: Context, request: CreateAclsRequest) -> CreateAclsResponse {
    let asked = request.creations.iter().map(acl);
    let decided = decide(&cx.node, asked, Command::CreateAcls, Reply::into_settings).await;
    let decided = decided.unwrap_or_else(|refusal| vec![Err(refusal); request.creations.len()]);
    let results = decided.into_iter().map(|result| match result {
        Ok(()) => AclCreationResult::default(),
        Err(refusal) => AclCreationResult::default()
            .with_error_code(refusal.code)
            .with_error_message(refusal.message.map(Into::into)),
    });
    CreateAclsResponse::default().with_results(results.collect())
}

fn acl(asked: &AclCreation) -> Result<Arc<Acl>, Refusal> {
    let principal = Principal::parse(&asked.principal).ok_or_else(|| {
        let text = asked.principal.as_str();
        Refusal::invalid(&format!("A principal is written User:NAME, not {text:?}."))
    })?;
    Ok(Arc::new(Acl {
        resource_type: known(
            "resource type",
            asked.resource_type,
            ResourceType::from_code,
        )?,
        pattern_type: known(
            "pattern type",
            asked.resource_pattern_type,
            PatternType::from_code,
        )?,
        name: asked.resource_name.to_string(),
        principal,
        host: asked.host.to_string(),
        operation: known("operation", asked.operation, Operation::from_code)?,
        permission: known(
            "permission type",
            asked.permission_type,
            Permission::from_code,
        )?,
    }))
}
