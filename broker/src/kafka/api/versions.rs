//! ApiVersions.

use bytes::Bytes;
use paceline_wire::*;

use super::{Call, PendingReply, Reply, SERVED};
use crate::replicas::view::View;

/// Each with its lowest level and the one in force.
const FEATURES: [(&str, i16, i16); 4] = [
    ("eligible.leader.replicas.version", 0, 1),
    ("group.version", 0, 1),
    // Kafka 4.0's. Consoles choose their requests by it, and later levels stand for share groups and Streams groups.
    ("metadata.version", 25, 25),
    // Level 2 has newer clients take a new producer epoch for every transaction (KIP-890).
    ("transaction.version", 0, 2),
];
/// Clients believe the broker with the highest epoch, so it must rise whenever the features change.
const FEATURES_EPOCH: i64 = 2;

pub fn start(call: Call, body: Bytes) -> PendingReply {
    if ApiKey::ApiVersions.versions().contains(&call.version) {
        return super::start(call, body, handle);
    }
    // A client that is too new learns our range from the one encoding that every client can read.
    let api_keys = vec![range(ApiKey::ApiVersions)];
    let response = ApiVersionsResponse { error_code: ErrorCode::UNSUPPORTED_VERSION, api_keys, ..Default::default() };
    Box::pin(std::future::ready(Ok(Reply::of(call.correlation_id, 0, &response))))
}

async fn handle(call: Call, request: ApiVersionsRequest) -> ApiVersionsResponse {
    answer(&call.view(), call.version, &request)
}

/// Also for a client that has not logged in yet.
pub fn answer(view: &View, version: i16, request: &ApiVersionsRequest) -> ApiVersionsResponse {
    // A client says whom it meant to reach, since an address may have passed to another broker (KIP-1242).
    let error_code = match (&request.cluster_id, request.node_id) {
        (None, -1) => ErrorCode::NONE,
        (None, _) | (_, -1) => ErrorCode::INVALID_REQUEST,
        (Some(cluster), node) if node == view.me.0 && **cluster == view.metadata.cluster.id.to_string() => {
            ErrorCode::NONE
        }
        _ => ErrorCode::REBOOTSTRAP_REQUIRED,
    };
    if error_code.is_err() {
        return ApiVersionsResponse { error_code, ..Default::default() };
    }
    let supported = FEATURES.map(|(name, least, level)| SupportedFeatureKey {
        name: Str::from_static(name),
        min_version: least,
        max_version: level,
    });
    let finalized = FEATURES.map(|(name, _, level)| FinalizedFeatureKey {
        name: Str::from_static(name),
        max_version_level: level,
        min_version_level: level,
    });
    ApiVersionsResponse {
        api_keys: ApiKey::ALL.iter().filter(|key| SERVED.contains(key)).copied().map(range).collect(),
        // Before version 4, clients reject a range that starts at 0.
        supported_features: supported.into_iter().filter(|feature| version >= 4 || feature.min_version > 0).collect(),
        finalized_features_epoch: FEATURES_EPOCH,
        finalized_features: finalized.into(),
        ..Default::default()
    }
}

fn range(key: ApiKey) -> ApiVersion {
    let (min_version, max_version) = key.advertised_versions().into_inner();
    ApiVersion { api_key: key as i16, min_version, max_version }
}
