//! AlterConfigs. Replaces all the settings of each resource that it names.

use kafka_protocol::messages::alter_configs_request::{AlterConfigsResource, AlterableConfig};
use kafka_protocol::messages::alter_configs_response::AlterConfigsResourceResponse;
use kafka_protocol::messages::{AlterConfigsRequest, AlterConfigsResponse};

use super::Context;
use super::configs::{Altered, Asked, alter, required};
use super::topics::wire_error;
use crate::controller::Edit;

pub(super) async fn handle(cx: Context, request: AlterConfigsRequest) -> AlterConfigsResponse {
    let asked = request.resources.into_iter().map(asked);
    let altered = alter(&cx.node, asked, true, request.validate_only).await;
    AlterConfigsResponse::default().with_responses(altered.into_iter().map(answer).collect())
}

fn asked(resource: AlterConfigsResource) -> Asked {
    let edit = |setting: &AlterableConfig| {
        let value = required(&setting.name, setting.value.as_ref())?;
        Ok((setting.name.to_string(), Edit::Set(value)))
    };
    Asked {
        kind: resource.resource_type,
        edits: resource.configs.iter().map(edit).collect(),
        name: resource.resource_name,
    }
}

fn answer(altered: Altered) -> AlterConfigsResourceResponse {
    let mut answer = AlterConfigsResourceResponse::default();
    (answer.error_code, answer.error_message) = wire_error(altered.result);
    (answer.with_resource_type(altered.kind)).with_resource_name(altered.name)
}
