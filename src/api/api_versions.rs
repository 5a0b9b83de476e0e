//! ApiVersions (18).

use std::ops::RangeInclusive;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::api_versions_response::{
    ApiVersion, FinalizedFeatureKey, SupportedFeatureKey,
};
use kafka_protocol::messages::{ApiKey, ApiVersionsRequest, ApiVersionsResponse};

use super::Context;
use super::table::SERVED;

/// Clients that see it leave adding partitions to the broker, and expect a new epoch from EndTxn.
const TRANSACTION_FEATURE: (&str, i16) = ("transaction.version", 2);

pub(super) async fn handle(cx: Context, request: ApiVersionsRequest) -> ApiVersionsResponse {
    let refuse =
        |error: ResponseError| ApiVersionsResponse::default().with_error_code(error.code());
    let software = [
        &request.client_software_name,
        &request.client_software_version,
    ];
    if cx.version >= 3 && !software.iter().all(|text| is_software_label(text)) {
        return refuse(ResponseError::InvalidRequest);
    }
    if request.cluster_id.is_some() != (request.node_id != -1) {
        return refuse(ResponseError::InvalidRequest);
    }
    if let Some(cluster_id) = &request.cluster_id
        && (cluster_id.parse() != Ok(cx.node.cluster_id)
            || request.node_id != cx.node.shard.config.node_id.0)
    {
        return refuse(ResponseError::RebootstrapRequired);
    }
    let mut apis: Vec<_> = SERVED.iter().map(advertise).collect();
    apis.sort_unstable_by_key(|api| api.api_key);
    let (name, level) = TRANSACTION_FEATURE;
    let supported = SupportedFeatureKey::default()
        .with_name(name.into())
        .with_min_version(level)
        .with_max_version(level);
    let finalized = FinalizedFeatureKey::default()
        .with_name(name.into())
        .with_min_version_level(level)
        .with_max_version_level(level);
    ApiVersionsResponse::default()
        .with_api_keys(apis)
        .with_supported_features(vec![supported])
        .with_finalized_features_epoch(0)
        .with_finalized_features(vec![finalized])
}

/// The answer, in version 0, to a version that is too new. It tells the client which to try.
pub(super) fn too_new() -> ApiVersionsResponse {
    let own = SERVED.iter().filter(|(key, _)| *key == ApiKey::ApiVersions);
    let response =
        ApiVersionsResponse::default().with_error_code(ResponseError::UnsupportedVersion.code());
    response.with_api_keys(own.map(advertise).collect())
}

fn advertise((key, versions): &(ApiKey, RangeInclusive<i16>)) -> ApiVersion {
    // Like Kafka: older librdkafka compresses only if it sees Produce 0, which it never sends.
    let min_version = if *key == ApiKey::Produce {
        0
    } else {
        *versions.start()
    };
    ApiVersion::default()
        .with_api_key(*key as i16)
        .with_min_version(min_version)
        .with_max_version(*versions.end())
}

fn is_software_label(text: &str) -> bool {
    let is_plain = |letter: char| letter.is_ascii_alphanumeric();
    text.starts_with(is_plain)
        && text.ends_with(is_plain)
        && text
            .chars()
            .all(|letter| is_plain(letter) || "-.".contains(letter))
}
