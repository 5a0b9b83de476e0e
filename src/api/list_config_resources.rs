//! ListConfigResources. Names the topics, the brokers, and the groups that have settings.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::list_config_resources_response::ConfigResource;
use kafka_protocol::messages::{ListConfigResourcesRequest, ListConfigResourcesResponse};

use super::Context;
use super::brokers::Brokers;
use super::configs::{BROKER, BROKER_LOGGER, CLIENT_METRICS, GROUP, TOPIC};

const KINDS: [i8; 5] = [TOPIC, BROKER, BROKER_LOGGER, CLIENT_METRICS, GROUP];

pub(super) async fn handle(
    cx: Context,
    request: ListConfigResourcesRequest,
) -> ListConfigResourcesResponse {
    let mut response = ListConfigResourcesResponse::default();
    let asked = match &request.resource_types[..] {
        // All that this version can ask for.
        _ if cx.version == 0 => &[CLIENT_METRICS],
        [] => &KINDS[..],
        asked => asked,
    };
    if !asked.iter().all(|kind| KINDS.contains(kind)) {
        return response.with_error_code(ResponseError::UnsupportedVersion.code());
    }
    for kind in KINDS.into_iter().filter(|kind| asked.contains(kind)) {
        let resources = names(&cx, kind).into_iter().map(|name| {
            ConfigResource::default()
                .with_resource_type(kind)
                .with_resource_name(name.into())
        });
        response.config_resources.extend(resources);
    }
    response
}

fn names(cx: &Context, kind: i8) -> Vec<String> {
    let node = &cx.node;
    let mut names: Vec<String> = match kind {
        TOPIC => (node.shard.route_table().all())
            .map(|route| route.topic.name.to_string())
            .collect(),
        BROKER => (Brokers::of(cx).all())
            .filter(|broker| !broker.is_fenced)
            .map(|broker| broker.id.to_string())
            .collect(),
        GROUP => node.shard.settings().groups().map(str::to_owned).collect(),
        // There are no loggers and no subscriptions to client metrics.
        _ => Vec::new(),
    };
    names.sort_unstable();
    names
}
