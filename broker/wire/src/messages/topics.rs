//! Creating, growing, trimming and deleting topics.

use crate::{ErrorCode, Str};

structs! {
    /// What a client sends for CreateTopics.
    struct CreateTopicsRequest {
        topics: Vec<CreatableTopic>,
        timeout_ms: i32 = 60000,
        validate_only: bool,
    }

    /// An element of [`CreateTopicsRequest::topics`].
    struct CreatableTopic {
        name: Str,
        num_partitions: i32,
        replication_factor: i16,
        assignments: Vec<CreatableReplicaAssignment>,
        configs: Vec<CreatableTopicConfig>,
    }

    /// An element of [`CreatableTopic::assignments`].
    struct CreatableReplicaAssignment {
        partition_index: i32,
        broker_ids: Vec<i32>,
    }

    /// An element of [`CreatableTopic::configs`].
    struct CreatableTopicConfig {
        name: Str,
        value: Option<Str>,
    }

    /// The answer to [`CreateTopicsRequest`].
    struct CreateTopicsResponse {
        throttle_time_ms: i32,
        topics: Vec<CreatableTopicResult>,
    }

    /// An element of [`CreateTopicsResponse::topics`].
    struct CreatableTopicResult {
        name: Str,
        topic_id: u128 [7..],
        error_code: ErrorCode,
        error_message: Option<Str>,
        num_partitions: i32 [5..] = -1,
        replication_factor: i16 [5..] = -1,
        configs: Option<Vec<CreatableTopicConfigs>> [5..] = Some(Vec::new()),
    } tagged {
        0 => topic_config_error_code: ErrorCode [5..],
    }

    /// An element of [`CreatableTopicResult::configs`].
    struct CreatableTopicConfigs {
        name: Str,
        value: Option<Str>,
        read_only: bool,
        config_source: i8 = -1,
        is_sensitive: bool,
    }

    /// What a client sends for DeleteTopics.
    struct DeleteTopicsRequest {
        topics: Vec<DeleteTopicState> [6..],
        topic_names: Vec<Str> [..=5],
        timeout_ms: i32,
    }

    /// An element of [`DeleteTopicsRequest::topics`].
    struct DeleteTopicState {
        name: Option<Str>,
        topic_id: u128,
    }

    /// The answer to [`DeleteTopicsRequest`].
    struct DeleteTopicsResponse {
        throttle_time_ms: i32,
        responses: Vec<DeletableTopicResult>,
    }

    /// An element of [`DeleteTopicsResponse::responses`].
    struct DeletableTopicResult {
        name: Option<Str> {null from 6},
        topic_id: u128 [6..],
        error_code: ErrorCode,
        error_message: Option<Str> [5..],
    }

    /// What a client sends for CreatePartitions.
    struct CreatePartitionsRequest {
        topics: Vec<CreatePartitionsTopic>,
        timeout_ms: i32,
        validate_only: bool,
    }

    /// An element of [`CreatePartitionsRequest::topics`].
    struct CreatePartitionsTopic {
        name: Str,
        count: i32,
        assignments: Option<Vec<CreatePartitionsAssignment>> = Some(Vec::new()),
    }

    /// An element of [`CreatePartitionsTopic::assignments`].
    struct CreatePartitionsAssignment {
        broker_ids: Vec<i32>,
    }

    /// The answer to [`CreatePartitionsRequest`].
    struct CreatePartitionsResponse {
        throttle_time_ms: i32,
        results: Vec<CreatePartitionsTopicResult>,
    }

    /// An element of [`CreatePartitionsResponse::results`].
    struct CreatePartitionsTopicResult {
        name: Str,
        error_code: ErrorCode,
        error_message: Option<Str>,
    }

    /// What a client sends for DeleteRecords.
    struct DeleteRecordsRequest {
        topics: Vec<DeleteRecordsTopic>,
        timeout_ms: i32,
    }

    /// An element of [`DeleteRecordsRequest::topics`].
    struct DeleteRecordsTopic {
        name: Str,
        partitions: Vec<DeleteRecordsPartition>,
    }

    /// An element of [`DeleteRecordsTopic::partitions`].
    struct DeleteRecordsPartition {
        partition_index: i32,
        offset: i64,
    }

    /// The answer to [`DeleteRecordsRequest`].
    struct DeleteRecordsResponse {
        throttle_time_ms: i32,
        topics: Vec<DeleteRecordsTopicResult>,
    }

    /// An element of [`DeleteRecordsResponse::topics`].
    struct DeleteRecordsTopicResult {
        name: Str,
        partitions: Vec<DeleteRecordsPartitionResult>,
    }

    /// An element of [`DeleteRecordsTopicResult::partitions`].
    struct DeleteRecordsPartitionResult {
        partition_index: i32,
        low_watermark: i64,
        error_code: ErrorCode,
    }
}
