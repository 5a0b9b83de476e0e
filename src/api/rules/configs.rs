//! The APIs that describe and change settings.

use kafka_protocol::messages::describe_configs_response::DescribeConfigsResult;
use kafka_protocol::messages::{
    AlterConfigsRequest, AlterConfigsResponse, DescribeConfigsRequest, DescribeConfigsResponse,
    IncrementalAlterConfigsRequest, IncrementalAlterConfigsResponse, ListConfigResourcesRequest,
    ListConfigResourcesResponse, alter_configs_response, incremental_alter_configs_response,
};
use kafka_protocol::protocol::StrBytes;

use super::changes::{Change, listed, setting};
use super::{Gate, Handler};
use crate::api::configs::{GROUP, TOPIC};
use crate::metadata::Operation::{self, AlterConfigs, DescribeConfigs};
use crate::metadata::ResourceType::{Group, Topic};

/// Whatever is neither a topic nor a group belongs to the cluster.
fn refusal(gate: &Gate, operation: Operation, kind: i8, name: &str) -> Option<i16> {
    match kind {
        TOPIC => gate.refusal(operation, Topic, name),
        GROUP => gate.refusal(operation, Group, name),
        _ => gate.cluster_refusal(operation),
    }
}

fn change(kind: i8, name: &StrBytes, detail: String) -> ((i8, StrBytes), Change) {
    let change = match kind {
        TOPIC => Change::of(Topic, name, detail),
        GROUP => Change::of(Group, name, detail),
        _ if name.is_empty() => Change::of("BROKER", "<default>", detail),
        _ => Change::of("BROKER", name, detail),
    };
    ((kind, name.clone()), change)
}

/// Needs DESCRIBE_CONFIGS on each resource.
pub(in crate::api) async fn describe_configs(
    gate: &Gate,
    mut request: DescribeConfigsRequest,
    handler: impl Handler<DescribeConfigsRequest>,
) -> DescribeConfigsResponse {
    let refused = gate.split(
        &mut request.resources,
        |it| refusal(gate, DescribeConfigs, it.resource_type, &it.resource_name),
        |it, code| {
            DescribeConfigsResult::default()
                .with_resource_type(it.resource_type)
                .with_resource_name(it.resource_name.clone())
                .with_error_code(code)
                .with_error_message(Some("Authorization failed.".into()))
        },
    );
    let mut response = handler.run(request).await;
    response.results.extend(refused);
    response
}

/// Needs DESCRIBE_CONFIGS on the cluster.
pub(in crate::api) async fn list_config_resources(
    gate: &Gate,
    request: ListConfigResourcesRequest,
    handler: impl Handler<ListConfigResourcesRequest>,
) -> ListConfigResourcesResponse {
    match gate.cluster_refusal(DescribeConfigs) {
        Some(code) => ListConfigResourcesResponse::default().with_error_code(code),
        None => handler.run(request).await,
    }
}

/// Needs ALTER_CONFIGS on each resource.
pub(in crate::api) async fn alter_configs(
    gate: &Gate,
    mut request: AlterConfigsRequest,
    handler: impl Handler<AlterConfigsRequest>,
) -> AlterConfigsResponse {
    let refused = gate.split(
        &mut request.resources,
        |it| refusal(gate, AlterConfigs, it.resource_type, &it.resource_name),
        |it, code| {
            alter_configs_response::AlterConfigsResourceResponse::default()
                .with_resource_type(it.resource_type)
                .with_resource_name(it.resource_name.clone())
                .with_error_code(code)
                .with_error_message(None)
        },
    );
    let asked = request.resources.iter().filter(|_| !request.validate_only);
    let changes = gate.changes(asked.map(|resource| {
        let settings = resource.configs.iter();
        let settings = settings.map(|it| setting(&it.name, "=", it.value.as_deref()));
        change(
            resource.resource_type,
            &resource.resource_name,
            listed(settings),
        )
    }));
    let mut response = handler.run(request).await;
    let results = response.responses.iter();
    changes.settle(results.map(|it| ((it.resource_type, it.resource_name.clone()), it.error_code)));
    response.responses.extend(refused);
    response
}

/// Needs ALTER_CONFIGS on each resource.
pub(in crate::api) async fn incremental_alter_configs(
    gate: &Gate,
    mut request: IncrementalAlterConfigsRequest,
    handler: impl Handler<IncrementalAlterConfigsRequest>,
) -> IncrementalAlterConfigsResponse {
    let refused = gate.split(
        &mut request.resources,
        |it| refusal(gate, AlterConfigs, it.resource_type, &it.resource_name),
        |it, code| {
            incremental_alter_configs_response::AlterConfigsResourceResponse::default()
                .with_resource_type(it.resource_type)
                .with_resource_name(it.resource_name.clone())
                .with_error_code(code)
                .with_error_message(None)
        },
    );
    let asked = request.resources.iter().filter(|_| !request.validate_only);
    let changes = gate.changes(asked.map(|resource| {
        let edits = resource.configs.iter().map(|it| match it.config_operation {
            1 => setting(&it.name, " deleted", None),
            2 => setting(&it.name, "+=", it.value.as_deref()),
            3 => setting(&it.name, "-=", it.value.as_deref()),
            _ => setting(&it.name, "=", it.value.as_deref()),
        });
        change(
            resource.resource_type,
            &resource.resource_name,
            listed(edits),
        )
    }));
    let mut response = handler.run(request).await;
    let results = response.responses.iter();
    changes.settle(results.map(|it| ((it.resource_type, it.resource_name.clone()), it.error_code)));
    response.responses.extend(refused);
    response
}
