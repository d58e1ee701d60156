//! Leadership and the placement of replicas.

use crate::{ErrorCode, Str};

structs! {
    /// What a client sends for ElectLeaders.
    struct ElectLeadersRequest {
        election_type: i8 [1..],
        topic_partitions: Option<Vec<ElectLeadersTopic>> = Some(Vec::new()),
        timeout_ms: i32 = 60000,
    }

    /// An element of [`ElectLeadersRequest::topic_partitions`].
    struct ElectLeadersTopic {
        topic: Str,
        partitions: Vec<i32>,
    }

    /// The answer to [`ElectLeadersRequest`].
    struct ElectLeadersResponse {
        throttle_time_ms: i32,
        error_code: ErrorCode [1..],
        replica_election_results: Vec<ReplicaElectionResult>,
    }

    /// An element of [`ElectLeadersResponse::replica_election_results`].
    struct ReplicaElectionResult {
        topic: Str,
        partition_result: Vec<ElectLeadersPartitionResult>,
    }

    /// An element of [`ReplicaElectionResult::partition_result`].
    struct ElectLeadersPartitionResult {
        partition_id: i32,
        error_code: ErrorCode,
        error_message: Option<Str>,
    }

    /// What a client sends for AlterPartitionReassignments.
    struct AlterPartitionReassignmentsRequest {
        timeout_ms: i32 = 60000,
        allow_replication_factor_change: bool [1..] = true,
        topics: Vec<ReassignableTopic>,
    }

    /// An element of [`AlterPartitionReassignmentsRequest::topics`].
    struct ReassignableTopic {
        name: Str,
        partitions: Vec<ReassignablePartition>,
    }

    /// An element of [`ReassignableTopic::partitions`].
    struct ReassignablePartition {
        partition_index: i32,
        replicas: Option<Vec<i32>>,
    }

    /// The answer to [`AlterPartitionReassignmentsRequest`].
    struct AlterPartitionReassignmentsResponse {
        throttle_time_ms: i32,
        allow_replication_factor_change: bool [1..] = true,
        error_code: ErrorCode,
        error_message: Option<Str>,
        responses: Vec<ReassignableTopicResponse>,
    }

    /// An element of [`AlterPartitionReassignmentsResponse::responses`].
    struct ReassignableTopicResponse {
        name: Str,
        partitions: Vec<ReassignablePartitionResponse>,
    }

    /// An element of [`ReassignableTopicResponse::partitions`].
    struct ReassignablePartitionResponse {
        partition_index: i32,
        error_code: ErrorCode,
        error_message: Option<Str>,
    }

    /// What a client sends for ListPartitionReassignments.
    struct ListPartitionReassignmentsRequest {
        timeout_ms: i32 = 60000,
        topics: Option<Vec<ListPartitionReassignmentsTopics>>,
    }

    /// An element of [`ListPartitionReassignmentsRequest::topics`].
    struct ListPartitionReassignmentsTopics {
        name: Str,
        partition_indexes: Vec<i32>,
    }

    /// The answer to [`ListPartitionReassignmentsRequest`].
    struct ListPartitionReassignmentsResponse {
        throttle_time_ms: i32,
        error_code: ErrorCode,
        error_message: Option<Str>,
        topics: Vec<OngoingTopicReassignment>,
    }

    /// An element of [`ListPartitionReassignmentsResponse::topics`].
    struct OngoingTopicReassignment {
        name: Str,
        partitions: Vec<OngoingPartitionReassignment>,
    }

    /// An element of [`OngoingTopicReassignment::partitions`].
    struct OngoingPartitionReassignment {
        partition_index: i32,
        replicas: Vec<i32>,
        adding_replicas: Vec<i32>,
        removing_replicas: Vec<i32>,
    }

    /// What a client sends for DescribeLogDirs.
    struct DescribeLogDirsRequest {
        topics: Option<Vec<DescribableLogDirTopic>> = Some(Vec::new()),
    }

    /// An element of [`DescribeLogDirsRequest::topics`].
    struct DescribableLogDirTopic {
        topic: Str,
        partitions: Vec<i32>,
    }

    /// The answer to [`DescribeLogDirsRequest`].
    struct DescribeLogDirsResponse {
        throttle_time_ms: i32,
        error_code: ErrorCode [3..],
        results: Vec<DescribeLogDirsResult>,
    }

    /// An element of [`DescribeLogDirsResponse::results`].
    struct DescribeLogDirsResult {
        error_code: ErrorCode,
        log_dir: Str,
        topics: Vec<DescribeLogDirsTopic>,
        total_bytes: i64 [4..] = -1,
        usable_bytes: i64 [4..] = -1,
        is_cordoned: bool [5..],
    }

    /// An element of [`DescribeLogDirsResult::topics`].
    struct DescribeLogDirsTopic {
        name: Str,
        partitions: Vec<DescribeLogDirsPartition>,
    }

    /// An element of [`DescribeLogDirsTopic::partitions`].
    struct DescribeLogDirsPartition {
        partition_index: i32,
        partition_size: i64,
        offset_lag: i64,
        is_future_key: bool,
    }

    /// What a client sends for AlterReplicaLogDirs.
    struct AlterReplicaLogDirsRequest {
        dirs: Vec<AlterReplicaLogDir>,
    }

    /// An element of [`AlterReplicaLogDirsRequest::dirs`].
    struct AlterReplicaLogDir {
        path: Str,
        topics: Vec<AlterReplicaLogDirTopic>,
    }

    /// An element of [`AlterReplicaLogDir::topics`].
    struct AlterReplicaLogDirTopic {
        name: Str,
        partitions: Vec<i32>,
    }

    /// The answer to [`AlterReplicaLogDirsRequest`].
    struct AlterReplicaLogDirsResponse {
        throttle_time_ms: i32,
        results: Vec<AlterReplicaLogDirTopicResult>,
    }

    /// An element of [`AlterReplicaLogDirsResponse::results`].
    struct AlterReplicaLogDirTopicResult {
        topic_name: Str,
        partitions: Vec<AlterReplicaLogDirPartitionResult>,
    }

    /// An element of [`AlterReplicaLogDirTopicResult::partitions`].
    struct AlterReplicaLogDirPartitionResult {
        partition_index: i32,
        error_code: ErrorCode,
    }
}
