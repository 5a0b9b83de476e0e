//! The APIs that manage ACLs, users and quotas. Each needs one right on the cluster.

use std::collections::BTreeSet;

use kafka_protocol::messages::alter_client_quotas_response::{EntityData, EntryData};
use kafka_protocol::messages::alter_user_scram_credentials_response::AlterUserScramCredentialsResult;
use kafka_protocol::messages::create_acls_response::AclCreationResult;
use kafka_protocol::messages::delete_acls_response::DeleteAclsFilterResult;
use kafka_protocol::messages::describe_user_scram_credentials_response::DescribeUserScramCredentialsResult;
use kafka_protocol::messages::{
    AlterClientQuotasRequest, AlterClientQuotasResponse, AlterUserScramCredentialsRequest,
    AlterUserScramCredentialsResponse, CreateAclsRequest, CreateAclsResponse, DeleteAclsRequest,
    DeleteAclsResponse, DescribeAclsRequest, DescribeAclsResponse, DescribeClientQuotasRequest,
    DescribeClientQuotasResponse, DescribeUserScramCredentialsRequest,
    DescribeUserScramCredentialsResponse,
};
use kafka_protocol::protocol::StrBytes;

use super::changes::{Change, leaves_doubt, listed};
use super::cluster::needs;
use super::{Gate, Handler};
use crate::api::topics::TOPICS_MAX;
use crate::metadata::Operation::{self, Alter, AlterConfigs, Describe, DescribeConfigs};
use crate::metadata::{PatternType, Permission, ResourceType, ScramMechanism};

/// Needs DESCRIBE.
pub(in crate::api) async fn describe_acls(
    gate: &Gate,
    request: DescribeAclsRequest,
    handler: impl Handler<DescribeAclsRequest>,
) -> DescribeAclsResponse {
    match gate.cluster_refusal(Describe) {
        Some(code) => DescribeAclsResponse::default()
            .with_error_code(code)
            .with_error_message(needs(Describe)),
        None => handler.run(request).await,
    }
}

/// Takes an ACL or a filter as it is on the wire: the codes of its resource type, pattern type,
/// operation and permission, and its name, principal and host.
fn acl_change(codes: [i8; 4], texts: [Option<&str>; 3]) -> Change {
    let [kind, pattern, operation, permission] = [
        ResourceType::from_code(codes[0]).map(ResourceType::as_str),
        PatternType::from_code(codes[1]).map(PatternType::as_str),
        Operation::from_code(codes[2]).map(Operation::as_str),
        Permission::from_code(codes[3]).map(Permission::as_str),
    ]
    .map(|word| word.unwrap_or("ANY"));
    let [name, principal, host] = texts.map(|text| text.unwrap_or("<any>"));
    let detail = format!("{pattern} {permission} {operation} from {host} for {principal}");
    Change::of(kind, name, detail)
}

/// Needs ALTER.
pub(in crate::api) async fn create_acls(
    gate: &Gate,
    request: CreateAclsRequest,
    handler: impl Handler<CreateAclsRequest>,
) -> CreateAclsResponse {
    if let Some(code) = gate.cluster_refusal(Alter) {
        let refused = AclCreationResult::default()
            .with_error_code(code)
            .with_error_message(needs(Alter));
        return CreateAclsResponse::default().with_results(vec![refused; request.creations.len()]);
    }
    let asked = request.creations.iter().map(|it| {
        acl_change(
            [
                it.resource_type,
                it.resource_pattern_type,
                it.operation,
                it.permission_type,
            ],
            [&it.resource_name, &it.principal, &it.host].map(|text| Some(text.as_str())),
        )
    });
    let changes = gate.changes(asked.enumerate());
    let response = handler.run(request).await;
    changes.settle(response.results.iter().map(|it| it.error_code).enumerate());
    response
}

/// Needs ALTER. The audit log gets the ACLs that went, or the filter if those are not known.
pub(in crate::api) async fn delete_acls(
    gate: &Gate,
    request: DeleteAclsRequest,
    handler: impl Handler<DeleteAclsRequest>,
) -> DeleteAclsResponse {
    if let Some(code) = gate.cluster_refusal(Alter) {
        let refused = DeleteAclsFilterResult::default()
            .with_error_code(code)
            .with_error_message(needs(Alter));
        return DeleteAclsResponse::default()
            .with_filter_results(vec![refused; request.filters.len()]);
    }
    let asked = request.filters.iter().map(|it| {
        acl_change(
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
            ]
            .map(|it| it.as_deref()),
        )
    });
    let changes = gate.changes(asked.enumerate());
    let response = handler.run(request).await;
    let results = response.filter_results.iter();
    let codes = results.clone().map(|it| it.error_code).enumerate();
    changes.settle(codes.filter(|(_, code)| leaves_doubt(*code)));
    for it in results.flat_map(|result| &result.matching_acls) {
        let change = acl_change(
            [
                it.resource_type,
                it.pattern_type,
                it.operation,
                it.permission_type,
            ],
            [&it.resource_name, &it.principal, &it.host].map(|text| Some(text.as_str())),
        );
        gate.audit(&change, "done");
    }
    response
}

/// Needs DESCRIBE.
pub(in crate::api) async fn describe_user_scram_credentials(
    gate: &Gate,
    request: DescribeUserScramCredentialsRequest,
    handler: impl Handler<DescribeUserScramCredentialsRequest>,
) -> DescribeUserScramCredentialsResponse {
    let Some(code) = gate.cluster_refusal(Describe) else {
        return handler.run(request).await;
    };
    let refused = DescribeUserScramCredentialsResult::default()
        .with_error_code(code)
        .with_error_message(None);
    DescribeUserScramCredentialsResponse::default()
        .with_error_code(code)
        .with_error_message(needs(Describe))
        .with_results(vec![
            refused;
            request
                .users
                .map_or(0, |users| users.len().min(TOPICS_MAX))
        ])
}

/// Needs ALTER.
pub(in crate::api) async fn alter_user_scram_credentials(
    gate: &Gate,
    request: AlterUserScramCredentialsRequest,
    handler: impl Handler<AlterUserScramCredentialsRequest>,
) -> AlterUserScramCredentialsResponse {
    let deleted = (request.deletions.iter()).map(|it| (&it.name, it.mechanism, "deleted"));
    let set = (request.upsertions.iter()).map(|it| (&it.name, it.mechanism, "set"));
    let asked = deleted.chain(set);
    if let Some(code) = gate.cluster_refusal(Alter) {
        let users: BTreeSet<&StrBytes> = asked.take(TOPICS_MAX).map(|(user, ..)| user).collect();
        let results = users.into_iter().map(|user| {
            AlterUserScramCredentialsResult::default()
                .with_user(user.clone())
                .with_error_code(code)
                .with_error_message(needs(Alter))
        });
        return AlterUserScramCredentialsResponse::default().with_results(results.collect());
    }
    let changes = gate.changes(asked.map(|(user, mechanism, verb)| {
        let mechanism = ScramMechanism::from_code(mechanism).map_or("unknown", |it| it.name());
        let change = Change::of(ResourceType::User, user, format!("{mechanism} {verb}"));
        (user.clone(), change)
    }));
    let response = handler.run(request).await;
    changes.settle((response.results.iter()).map(|it| (it.user.clone(), it.error_code)));
    response
}

/// Needs DESCRIBE_CONFIGS.
pub(in crate::api) async fn describe_client_quotas(
    gate: &Gate,
    request: DescribeClientQuotasRequest,
    handler: impl Handler<DescribeClientQuotasRequest>,
) -> DescribeClientQuotasResponse {
    match gate.cluster_refusal(DescribeConfigs) {
        Some(code) => DescribeClientQuotasResponse::default()
            .with_error_code(code)
            .with_error_message(needs(DescribeConfigs))
            .with_entries(None),
        None => handler.run(request).await,
    }
}

/// The same text for an entity, in whatever order its parts come.
fn entity<'a>(parts: impl Iterator<Item = (&'a StrBytes, &'a Option<StrBytes>)>) -> String {
    let parts =
        parts.map(|(kind, name)| format!("{kind}={}", name.as_deref().unwrap_or("<default>")));
    listed(parts.collect::<BTreeSet<_>>())
}

/// Needs ALTER_CONFIGS.
pub(in crate::api) async fn alter_client_quotas(
    gate: &Gate,
    request: AlterClientQuotasRequest,
    handler: impl Handler<AlterClientQuotasRequest>,
) -> AlterClientQuotasResponse {
    if let Some(code) = gate.cluster_refusal(AlterConfigs) {
        let entries = request.entries.into_iter().take(TOPICS_MAX).map(|entry| {
            let parts = entry.entity.into_iter().map(|part| {
                EntityData::default()
                    .with_entity_type(part.entity_type)
                    .with_entity_name(part.entity_name)
            });
            EntryData::default()
                .with_entity(parts.collect())
                .with_error_code(code)
                .with_error_message(needs(AlterConfigs))
        });
        return AlterClientQuotasResponse::default().with_entries(entries.collect());
    }
    let asked = request.entries.iter().filter(|_| !request.validate_only);
    let changes = gate.changes(asked.map(|entry| {
        let name = entity((entry.entity.iter()).map(|it| (&it.entity_type, &it.entity_name)));
        let edits = entry.ops.iter().map(|op| match op.remove {
            true => format!("{} deleted", op.key),
            false => format!("{}={}", op.key, op.value),
        });
        let change = Change::of("QUOTA", &name, listed(edits));
        (name, change)
    }));
    let response = handler.run(request).await;
    changes.settle(response.entries.iter().map(|entry| {
        let parts = (entry.entity.iter()).map(|it| (&it.entity_type, &it.entity_name));
        (entity(parts), entry.error_code)
    }));
    response
}
