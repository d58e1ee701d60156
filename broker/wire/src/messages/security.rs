//! Authentication and access rules.

use bytes::Bytes;

use crate::{ErrorCode, Str};

structs! {
    /// What a client sends for SaslHandshake.
    struct SaslHandshakeRequest {
        mechanism: Str,
    }

    /// The answer to [`SaslHandshakeRequest`].
    struct SaslHandshakeResponse {
        error_code: ErrorCode,
        mechanisms: Vec<Str>,
    }

    /// What a client sends for SaslAuthenticate.
    struct SaslAuthenticateRequest {
        auth_bytes: Bytes,
    }

    /// The answer to [`SaslAuthenticateRequest`].
    struct SaslAuthenticateResponse {
        error_code: ErrorCode,
        error_message: Option<Str>,
        auth_bytes: Bytes,
        session_lifetime_ms: i64 [1..],
    }

    /// What a client sends for DescribeAcls.
    struct DescribeAclsRequest {
        resource_type_filter: i8,
        resource_name_filter: Option<Str>,
        pattern_type_filter: i8 = 3,
        principal_filter: Option<Str>,
        host_filter: Option<Str>,
        operation: i8,
        permission_type: i8,
    }

    /// The answer to [`DescribeAclsRequest`].
    struct DescribeAclsResponse {
        throttle_time_ms: i32,
        error_code: ErrorCode,
        error_message: Option<Str>,
        resources: Vec<DescribeAclsResource>,
    }

    /// An element of [`DescribeAclsResponse::resources`].
    struct DescribeAclsResource {
        resource_type: i8,
        resource_name: Str,
        pattern_type: i8 = 3,
        acls: Vec<AclDescription>,
    }

    /// An element of [`DescribeAclsResource::acls`].
    struct AclDescription {
        principal: Str,
        host: Str,
        operation: i8,
        permission_type: i8,
    }
}
