//! DescribeCluster. Answers from this shard's copy of the brokers.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_cluster_response::DescribeClusterBroker;
use kafka_protocol::messages::{DescribeClusterRequest, DescribeClusterResponse};

use super::Context;
use super::brokers::Brokers;

const BROKER_ENDPOINT: i8 = 1;
const CONTROLLER_ENDPOINT: i8 = 2;

pub(super) async fn handle(
    cx: Context,
    request: DescribeClusterRequest,
) -> DescribeClusterResponse {
    let response = DescribeClusterResponse::default();
    if request.endpoint_type != BROKER_ENDPOINT {
        let error = match request.endpoint_type {
            CONTROLLER_ENDPOINT => ResponseError::MismatchedEndpointType,
            _ => ResponseError::UnsupportedEndpointType,
        };
        return response
            .with_error_code(error.code())
            .with_error_message(Some("This cluster has only broker endpoints.".into()));
    }
    let brokers = Brokers::of(&cx);
    let wanted =
        (brokers.all()).filter(|broker| request.include_fenced_brokers || !broker.is_fenced);
    let described = wanted.map(|broker| {
        DescribeClusterBroker::default()
            .with_broker_id(broker.id.0.into())
            .with_host(broker.host.clone())
            .with_port(broker.port)
            .with_rack(broker.rack.clone())
            .with_is_fenced(broker.is_fenced)
    });
    response
        .with_cluster_id(cx.node.cluster_id.to_string().into())
        .with_controller_id(brokers.controller.0.into())
        .with_brokers(described.collect())
}
