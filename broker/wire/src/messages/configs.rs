//! Reading and changing configs.

use crate::{ErrorCode, Str};

structs! {
    /// What a client sends for DescribeConfigs.
    struct DescribeConfigsRequest {
        resources: Vec<DescribeConfigsResource>,
        include_synonyms: bool,
        include_documentation: bool [3..],
    }

    /// An element of [`DescribeConfigsRequest::resources`].
    struct DescribeConfigsResource {
        resource_type: i8,
        resource_name: Str,
        configuration_keys: Option<Vec<Str>> = Some(Vec::new()),
    }

    /// The answer to [`DescribeConfigsRequest`].
    struct DescribeConfigsResponse {
        throttle_time_ms: i32,
        results: Vec<DescribeConfigsResult>,
    }

    /// An element of [`DescribeConfigsResponse::results`].
    struct DescribeConfigsResult {
        error_code: ErrorCode,
        error_message: Option<Str>,
        resource_type: i8,
        resource_name: Str,
        configs: Vec<DescribeConfigsResourceResult>,
    }

    /// An element of [`DescribeConfigsResult::configs`].
    struct DescribeConfigsResourceResult {
        name: Str,
        value: Option<Str>,
        read_only: bool,
        config_source: i8 = -1,
        is_sensitive: bool,
        synonyms: Vec<DescribeConfigsSynonym>,
        config_type: i8 [3..],
        documentation: Option<Str> [3..],
    }

    /// An element of [`DescribeConfigsResourceResult::synonyms`].
    struct DescribeConfigsSynonym {
        name: Str,
        value: Option<Str>,
        source: i8,
    }

    /// What a client sends for AlterConfigs.
    struct AlterConfigsRequest {
        resources: Vec<AlterConfigsResource>,
        validate_only: bool,
    }

    /// An element of [`AlterConfigsRequest::resources`].
    struct AlterConfigsResource {
        resource_type: i8,
        resource_name: Str,
        configs: Vec<AlterableConfig>,
    }

    /// An element of [`AlterConfigsResource::configs`].
    struct AlterableConfig {
        name: Str,
        value: Option<Str>,
    }

    /// The answer to [`AlterConfigsRequest`].
    struct AlterConfigsResponse {
        throttle_time_ms: i32,
        responses: Vec<AlterConfigsResourceResponse>,
    }

    /// An element of [`AlterConfigsResponse::responses`].
    struct AlterConfigsResourceResponse {
        error_code: ErrorCode,
        error_message: Option<Str>,
        resource_type: i8,
        resource_name: Str,
    }

    /// What a client sends for IncrementalAlterConfigs.
    struct IncrementalAlterConfigsRequest {
        resources: Vec<IncrementalAlterConfigsResource>,
        validate_only: bool,
    }

    /// An element of [`IncrementalAlterConfigsRequest::resources`].
    struct IncrementalAlterConfigsResource {
        resource_type: i8,
        resource_name: Str,
        configs: Vec<IncrementalAlterableConfig>,
    }

    /// An element of [`IncrementalAlterConfigsResource::configs`].
    struct IncrementalAlterableConfig {
        name: Str,
        config_operation: i8,
        value: Option<Str>,
    }

    /// The answer to [`IncrementalAlterConfigsRequest`].
    struct IncrementalAlterConfigsResponse {
        throttle_time_ms: i32,
        responses: Vec<AlterConfigsResourceResponse>,
    }

    /// What a client sends for ListConfigResources.
    struct ListConfigResourcesRequest {
        resource_types: Vec<i8> [1..],
    }

    /// The answer to [`ListConfigResourcesRequest`].
    struct ListConfigResourcesResponse {
        throttle_time_ms: i32,
        error_code: ErrorCode,
        config_resources: Vec<ConfigResource>,
    }

    /// An element of [`ListConfigResourcesResponse::config_resources`].
    struct ConfigResource {
        resource_name: Str,
        resource_type: i8 [1..] = 16,
    }
}
