//! Reading records, and finding where to read from.

use super::{LeaderIdAndEpoch, NodeEndpoint};
use crate::{ErrorCode, Records, Str};

/// The `isolation_level` that hides open and aborted transactions.
pub const READ_COMMITTED: i8 = 1;
/// The `timestamp` with which ListOffsets asks for a log's end.
pub const LATEST_TIMESTAMP: i64 = -1;
/// The one with which it asks for a log's start.
pub const EARLIEST_TIMESTAMP: i64 = -2;

structs! {
    /// What a client sends for Fetch.
    struct FetchRequest {
        replica_id: i32 [..=14] = -1,
        max_wait_ms: i32,
        min_bytes: i32,
        max_bytes: i32 = i32::MAX,
        isolation_level: i8,
        session_id: i32 [7..],
        session_epoch: i32 [7..] = -1,
        topics: Vec<FetchTopic>,
        forgotten_topics_data: Vec<ForgottenTopic> [7..],
        rack_id: Str [11..],
    } tagged {
        0 => cluster_id: Option<Str> [12..],
        1 => replica_state: ReplicaState [15..],
    }

    /// The value of [`FetchRequest::replica_state`].
    struct ReplicaState {
        replica_id: i32 = -1,
        replica_epoch: i64 = -1,
    }

    /// An element of [`FetchRequest::topics`].
    struct FetchTopic {
        topic: Str [..=12],
        topic_id: u128 [13..],
        partitions: Vec<FetchPartition>,
    }

    /// An element of [`FetchTopic::partitions`].
    struct FetchPartition {
        partition: i32,
        current_leader_epoch: i32 [9..] = -1,
        fetch_offset: i64,
        last_fetched_epoch: i32 [12..] = -1,
        log_start_offset: i64 [5..] = -1,
        partition_max_bytes: i32,
    } tagged {
        0 => replica_directory_id: u128 [17..],
        1 => high_watermark: i64 [18..] = i64::MAX,
    }

    /// An element of [`FetchRequest::forgotten_topics_data`].
    struct ForgottenTopic {
        topic: Str [..=12],
        topic_id: u128 [13..],
        partitions: Vec<i32>,
    }

    /// The answer to [`FetchRequest`].
    struct FetchResponse {
        throttle_time_ms: i32,
        error_code: ErrorCode [7..],
        session_id: i32 [7..],
        responses: Vec<FetchableTopicResponse>,
    } tagged {
        0 => node_endpoints: Vec<NodeEndpoint> [16..],
    }

    /// An element of [`FetchResponse::responses`].
    struct FetchableTopicResponse {
        topic: Str [..=12],
        topic_id: u128 [13..],
        partitions: Vec<FetchPartitionData>,
    }

    /// An element of [`FetchableTopicResponse::partitions`].
    struct FetchPartitionData {
        partition_index: i32,
        error_code: ErrorCode,
        high_watermark: i64,
        last_stable_offset: i64 = -1,
        log_start_offset: i64 [5..] = -1,
        aborted_transactions: Option<Vec<AbortedTransaction>> = Some(Vec::new()),
        preferred_read_replica: i32 [11..] = -1,
        records: Records,
    } tagged {
        0 => diverging_epoch: DivergingEpoch [12..],
        1 => current_leader: LeaderIdAndEpoch [12..],
        2 => snapshot_id: SnapshotId [12..],
    }

    /// The value of [`FetchPartitionData::diverging_epoch`].
    struct DivergingEpoch {
        epoch: i32 = -1,
        end_offset: i64 = -1,
    }

    /// The value of [`FetchPartitionData::snapshot_id`].
    struct SnapshotId {
        end_offset: i64 = -1,
        epoch: i32 = -1,
    }

    /// An element of [`FetchPartitionData::aborted_transactions`].
    struct AbortedTransaction {
        producer_id: i64,
        first_offset: i64,
    }

    /// What a client sends for ListOffsets.
    struct ListOffsetsRequest {
        replica_id: i32,
        isolation_level: i8 [2..],
        topics: Vec<ListOffsetsTopic>,
        timeout_ms: i32 [10..],
    }

    /// An element of [`ListOffsetsRequest::topics`].
    struct ListOffsetsTopic {
        name: Str,
        partitions: Vec<ListOffsetsPartition>,
    }

    /// An element of [`ListOffsetsTopic::partitions`].
    struct ListOffsetsPartition {
        partition_index: i32,
        current_leader_epoch: i32 [4..] = -1,
        timestamp: i64,
    }

    /// The answer to [`ListOffsetsRequest`].
    struct ListOffsetsResponse {
        throttle_time_ms: i32 [2..],
        topics: Vec<ListOffsetsTopicResponse>,
    }

    /// An element of [`ListOffsetsResponse::topics`].
    struct ListOffsetsTopicResponse {
        name: Str,
        partitions: Vec<ListOffsetsPartitionResponse>,
    }

    /// An element of [`ListOffsetsTopicResponse::partitions`].
    struct ListOffsetsPartitionResponse {
        partition_index: i32,
        error_code: ErrorCode,
        timestamp: i64 = -1,
        offset: i64 = -1,
        leader_epoch: i32 [4..] = -1,
    }

    /// What a client sends for OffsetForLeaderEpoch.
    struct OffsetForLeaderEpochRequest {
        replica_id: i32 [3..] = -2,
        topics: Vec<OffsetForLeaderTopic>,
    }

    /// An element of [`OffsetForLeaderEpochRequest::topics`].
    struct OffsetForLeaderTopic {
        topic: Str,
        partitions: Vec<OffsetForLeaderPartition>,
    }

    /// An element of [`OffsetForLeaderTopic::partitions`].
    struct OffsetForLeaderPartition {
        partition: i32,
        current_leader_epoch: i32 = -1,
        leader_epoch: i32,
    }

    /// The answer to [`OffsetForLeaderEpochRequest`].
    struct OffsetForLeaderEpochResponse {
        throttle_time_ms: i32,
        topics: Vec<OffsetForLeaderTopicResult>,
    }

    /// An element of [`OffsetForLeaderEpochResponse::topics`].
    struct OffsetForLeaderTopicResult {
        topic: Str,
        partitions: Vec<EpochEndOffset>,
    }

    /// An element of [`OffsetForLeaderTopicResult::partitions`].
    struct EpochEndOffset {
        error_code: ErrorCode,
        partition: i32,
        leader_epoch: i32 = -1,
        end_offset: i64 = -1,
    }
}
