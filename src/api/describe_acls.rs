//! DescribeAcls. Answers from this shard's copy of the ACLs.

use std::collections::BTreeMap;

use kafka_protocol::messages::describe_acls_response::{AclDescription, DescribeAclsResource};
use kafka_protocol::messages::{DescribeAclsRequest, DescribeAclsResponse};

use super::Context;
use super::acls::{check_enabled, filter};

/// After this many, the shard's other work has a turn.
const ACLS_PER_TURN: usize = 1024;

pub(super) async fn handle(cx: Context, request: DescribeAclsRequest) -> DescribeAclsResponse {
    let DescribeAclsRequest {
        resource_type_filter: kind,
        pattern_type_filter: pattern,
        operation,
        permission_type,
        resource_name_filter: name,
        principal_filter: principal,
        host_filter: host,
        ..
    } = request;
    let codes = [kind, pattern, operation, permission_type];
    let filter = check_enabled(&cx.node).and_then(|()| filter(codes, [&name, &principal, &host]));
    let response = DescribeAclsResponse::default();
    let filter = match filter {
        Ok(filter) => filter,
        Err(refusal) => {
            return response
                .with_error_code(refusal.code)
                .with_error_message(refusal.message.map(Into::into));
        }
    };
    let acls = cx.node.shard.settings().acls.clone();
    let mut by_resource = BTreeMap::<_, Vec<AclDescription>>::new();
    for some in acls.candidates(&filter).chunks(ACLS_PER_TURN) {
        for acl in some.iter().filter(|acl| filter.selects(acl)) {
            let described = AclDescription::default()
                .with_principal(acl.principal.to_string().into())
                .with_host(acl.host.clone().into())
                .with_operation(acl.operation as i8)
                .with_permission_type(acl.permission as i8);
            let resource = (acl.resource_type, &acl.name, acl.pattern_type);
            by_resource.entry(resource).or_default().push(described);
        }
        cx.node.shard.io.yield_now().await;
    }
    let resources = by_resource
        .into_iter()
        .map(|((kind, name, pattern), acls)| {
            DescribeAclsResource::default()
                .with_resource_type(kind as i8)
                .with_resource_name(name.clone().into())
                .with_pattern_type(pattern as i8)
                .with_acls(acls)
        });
    response.with_resources(resources.collect())
}
