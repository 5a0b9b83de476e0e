//! IncrementalAlterConfigs. Changes the settings that it names, and leaves the rest.

use kafka_protocol::messages::incremental_alter_configs_request::AlterableConfig;
use kafka_protocol::messages::incremental_alter_configs_response::AlterConfigsResourceResponse;
use kafka_protocol::messages::{IncrementalAlterConfigsRequest, IncrementalAlterConfigsResponse};

use super::Context;
use super::configs::{Asked, alter, required};
use super::topics::wire_error;
use crate::controller::{Edit, Refusal};

pub(super) async fn handle(
    cx: Context,
    request: IncrementalAlterConfigsRequest,
) -> IncrementalAlterConfigsResponse {
    let asked = request.resources.into_iter().map(|resource| Asked {
        kind: resource.resource_type,
        edits: resource.configs.iter().map(edit).collect(),
        name: resource.resource_name,
    });
    let mut response = IncrementalAlterConfigsResponse::default();
    for altered in alter(&cx.node, asked, false, request.validate_only).await {
        let (code, message) = wire_error(altered.result);
        let answer = AlterConfigsResourceResponse::default()
            .with_resource_type(altered.kind)
            .with_resource_name(altered.name)
            .with_error_code(code)
            .with_error_message(message);
        response.responses.push(answer);
    }
    response
}

fn edit(setting: &AlterableConfig) -> Result<(String, Edit), Refusal> {
    let value = || required(&setting.name, setting.value.as_ref());
    let edit = match setting.config_operation {
        0 => Edit::Set(value()?),
        1 => Edit::Delete,
        2 => Edit::Append(value()?),
        3 => Edit::Subtract(value()?),
        other => return Err(Refusal::invalid(&format!("Unknown operation {other}"))),
    };
    Ok((setting.name.to_string(), edit))
}
