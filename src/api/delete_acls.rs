//! DeleteAcls. Replies once the removals are stored and in force on every shard of this broker.

use std::sync::Arc;

use kafka_protocol::messages::delete_acls_response::{
    DeleteAclsFilterResult, DeleteAclsMatchingAcl,
};
use kafka_protocol::messages::{DeleteAclsRequest, DeleteAclsResponse};

use super::Context;
use super::acls::{decide, filter};
use crate::controller::{Command, Reply};
use crate::metadata::Acl;

pub(super) async fn handle(cx: Context, request: DeleteAclsRequest) -> DeleteAclsResponse {
    let asked = request.filters.iter().map(|it| {
        filter(
            [
                it.resource_type_filter,
                it.pattern_type_filter,
                it.operation,
                it.permission_type,
            ],
            [
                &it.resource_name_filter,
                &it.principal_filter,
                &it.host_filter,
            ],
        )
    });
    let results = |reply: Reply| Ok(reply.into_acls()?.into_iter().map(Ok).collect());
    let decided = decide(&cx.node, asked, Command::DeleteAcls, results).await;
    let decided = decided.unwrap_or_else(|refusal| vec![Err(refusal); request.filters.len()]);
    let results = decided.into_iter().map(|result: Result<Vec<Arc<Acl>>, _>| {
        let answer = DeleteAclsFilterResult::default();
        match result {
            Ok(acls) => answer
                .with_error_message(None)
                .with_matching_acls(acls.iter().map(|acl| matching(acl)).collect()),
            Err(refusal) => answer
                .with_error_code(refusal.code)
                .with_error_message(refusal.message.map(Into::into)),
        }
    });
    DeleteAclsResponse::default().with_filter_results(results.collect())
}

fn matching(acl: &Acl) -> DeleteAclsMatchingAcl {
    DeleteAclsMatchingAcl::default()
        .with_error_message(None)
        .with_resource_type(acl.resource_type as i8)
        .with_resource_name(acl.name.clone().into())
        .with_pattern_type(acl.pattern_type as i8)
        .with_principal(acl.principal.to_string().into())
        .with_host(acl.host.clone().into())
        .with_operation(acl.operation as i8)
        .with_permission_type(acl.permission as i8)
}
