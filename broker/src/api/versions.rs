//! ApiVersions.

use bytes::Bytes;
use paceline_wire::{ApiKey, ApiVersion, ApiVersionsRequest, ApiVersionsResponse, DecodeError, ErrorCode};

use super::{Call, PendingReply, Reply, SERVED};

pub fn start(call: Call, body: &Bytes) -> Result<PendingReply, DecodeError> {
    if ApiKey::ApiVersions.versions().contains(&call.version) {
        return super::start(call, body, handle);
    }
    // A client that is too new learns our range from the one encoding that every client can read.
    let api_keys = vec![range(ApiKey::ApiVersions)];
    let response = ApiVersionsResponse { error_code: ErrorCode::UNSUPPORTED_VERSION, api_keys, ..Default::default() };
    Ok(Box::pin(std::future::ready(Reply::of(call.correlation_id, 0, &response))))
}

async fn handle(_: Call, _: ApiVersionsRequest) -> ApiVersionsResponse {
    let api_keys = ApiKey::ALL.iter().filter(|key| SERVED.contains(key)).copied().map(range).collect();
    ApiVersionsResponse { api_keys, ..Default::default() }
}

fn range(key: ApiKey) -> ApiVersion {
    let (min_version, max_version) = key.advertised_versions().into_inner();
    ApiVersion { api_key: key as i16, min_version, max_version }
}
