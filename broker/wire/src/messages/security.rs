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

    /// What a client sends for CreateAcls.
    struct CreateAclsRequest {
        creations: Vec<AclCreation>,
    }

    /// An element of [`CreateAclsRequest::creations`].
    struct AclCreation {
        resource_type: i8,
        resource_name: Str,
        resource_pattern_type: i8 = 3,
        principal: Str,
        host: Str,
        operation: i8,
        permission_type: i8,
    }

    /// The answer to [`CreateAclsRequest`].
    struct CreateAclsResponse {
        throttle_time_ms: i32,
        results: Vec<AclCreationResult>,
    }

    /// An element of [`CreateAclsResponse::results`].
    struct AclCreationResult {
        error_code: ErrorCode,
        error_message: Option<Str>,
    }

    /// What a client sends for DeleteAcls. Each filter has the fields of a DescribeAcls request.
    struct DeleteAclsRequest {
        filters: Vec<DescribeAclsRequest>,
    }

    /// The answer to [`DeleteAclsRequest`].
    struct DeleteAclsResponse {
        throttle_time_ms: i32,
        filter_results: Vec<DeleteAclsFilterResult>,
    }

    /// An element of [`DeleteAclsResponse::filter_results`].
    struct DeleteAclsFilterResult {
        error_code: ErrorCode,
        error_message: Option<Str>,
        matching_acls: Vec<DeleteAclsMatchingAcl>,
    }

    /// An element of [`DeleteAclsFilterResult::matching_acls`].
    struct DeleteAclsMatchingAcl {
        error_code: ErrorCode,
        error_message: Option<Str>,
        resource_type: i8,
        resource_name: Str,
        pattern_type: i8 = 3,
        principal: Str,
        host: Str,
        operation: i8,
        permission_type: i8,
    }

    /// What a client sends for DescribeUserScramCredentials.
    struct DescribeUserScramCredentialsRequest {
        users: Option<Vec<UserName>>,
    }

    /// An element of [`DescribeUserScramCredentialsRequest::users`].
    struct UserName {
        name: Str,
    }

    /// The answer to [`DescribeUserScramCredentialsRequest`].
    struct DescribeUserScramCredentialsResponse {
        throttle_time_ms: i32,
        error_code: ErrorCode,
        error_message: Option<Str>,
        results: Vec<DescribeUserScramCredentialsResult>,
    }

    /// An element of [`DescribeUserScramCredentialsResponse::results`].
    struct DescribeUserScramCredentialsResult {
        user: Str,
        error_code: ErrorCode,
        error_message: Option<Str>,
        credential_infos: Vec<CredentialInfo>,
    }

    /// An element of [`DescribeUserScramCredentialsResult::credential_infos`].
    struct CredentialInfo {
        mechanism: i8,
        iterations: i32,
    }

    /// What a client sends for AlterUserScramCredentials.
    struct AlterUserScramCredentialsRequest {
        deletions: Vec<ScramCredentialDeletion>,
        upsertions: Vec<ScramCredentialUpsertion>,
    }

    /// An element of [`AlterUserScramCredentialsRequest::deletions`].
    struct ScramCredentialDeletion {
        name: Str,
        mechanism: i8,
    }

    /// An element of [`AlterUserScramCredentialsRequest::upsertions`].
    struct ScramCredentialUpsertion {
        name: Str,
        mechanism: i8,
        iterations: i32,
        salt: Bytes,
        salted_password: Bytes,
    }

    /// The answer to [`AlterUserScramCredentialsRequest`].
    struct AlterUserScramCredentialsResponse {
        throttle_time_ms: i32,
        results: Vec<AlterUserScramCredentialsResult>,
    }

    /// An element of [`AlterUserScramCredentialsResponse::results`].
    struct AlterUserScramCredentialsResult {
        user: Str,
        error_code: ErrorCode,
        error_message: Option<Str>,
    }
}
