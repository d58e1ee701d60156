//! ApiVersions.

use bytes::Bytes;
use paceline_wire::*;

use super::{Call, PendingReply, Reply, SERVED};

pub fn start(call: Call, body: Bytes) -> PendingReply {
    if ApiKey::ApiVersions.versions().contains(&call.version) {
        return super::start(call, body, handle);
    }
    // A client that is too new learns our range from the one encoding that every client can read.
    let api_keys = vec![range(ApiKey::ApiVersions)];
    let response = ApiVersionsResponse { error_code: ErrorCode::UNSUPPORTED_VERSION, api_keys, ..Default::default() };
    Box::pin(std::future::ready(Ok(Reply::of(call.correlation_id, 0, &response))))
}

async fn handle(call: Call, _: ApiVersionsRequest) -> ApiVersionsResponse {
    served_versions(call.version)
}

/// Also the answer to a client that has not logged in yet.
pub fn served_versions(version: i16) -> ApiVersionsResponse {
    let api_keys = ApiKey::ALL.iter().filter(|key| SERVED.contains(key)).copied().map(range).collect();
    // Level 2 has newer clients take a new producer epoch for every transaction (KIP-890).
    let name = || Str::from_static("transaction.version");
    ApiVersionsResponse {
        api_keys,
        // Before version 4, clients reject a range that starts at 0.
        supported_features: vec![SupportedFeatureKey {
            name: name(),
            min_version: (version < 4).into(),
            max_version: 2,
        }],
        // Clients believe the broker with the highest epoch, so it must rise if the features ever change.
        finalized_features_epoch: 1,
        finalized_features: vec![FinalizedFeatureKey { name: name(), max_version_level: 2, min_version_level: 2 }],
        ..Default::default()
    }
}

fn range(key: ApiKey) -> ApiVersion {
    let (min_version, max_version) = key.advertised_versions().into_inner();
    ApiVersion { api_key: key as i16, min_version, max_version }
}
